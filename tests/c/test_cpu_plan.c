/* The CPU planner, against invented processors. */
#include "cpu_operands.h"
#include "planning.h"

static const gl_cpu server = {16, 90, 64, 256, 2 << 20, NULL};

static gl_cpu_gemm_plan plan_on(const gl_cpu *cpu, gl_gemm_problem p) {
    gl_cpu_gemm_plan plan;
    CHECK(gl_plan_cpu_gemm(&p, cpu, NULL, &plan) == GL_OK);
    return plan;
}

static bool takes(const char *kernel, gl_gemm_problem p) {
    return strcmp(plan_on(&server, p).summary.kernel, kernel) == 0;
}

static void check_routes(void) {
    CHECK(takes("tiny", product(GL_F32, 1000000, 3, 3, 3)));
    CHECK(takes("packed", product(GL_F16, 1, 512, 512, 512)));
    CHECK(takes("skinny", product(GL_F32, 1, 1, 4096, 4096)));
    CHECK(takes("dot", product(GL_F64, 1, 4096, 1, 4096)));
    gl_gemm_problem by_columns = product(GL_F32, 1, 4096, 1, 4096);
    by_columns.a = gl_matrix_transposed(by_columns.a);
    CHECK(takes("skinny", by_columns) && !plan_on(&server, by_columns).pack_b);
    by_columns.a.rs = -1;
    CHECK(takes("skinny", by_columns) && !plan_on(&server, by_columns).pack_b);
    gl_gemm_problem mirrored = product(GL_F32, 1, 4096, 1, 4096);
    mirrored.a.cs = -1;
    CHECK(takes("dot", mirrored) && !plan_on(&server, mirrored).pack_a);
    gl_gemm_problem shared = product(GL_F32, 500, 1, 512, 512);
    shared.b.bs = 0;
    CHECK(takes("packed", shared) && plan_on(&server, shared).problem.batch == 1);

    gl_cpu_gemm_plan small = plan_on(&server, product(GL_F16, 1, 32, 32, 32));
    CHECK(small.threads == 1 && small.summary.workspace_bytes == 0);
    CHECK(plan_on(&server, product(GL_F32, 1, 16, 16, 1 << 22)).k_splits >= server.threads);
}

static gl_gemm_problem gram(gl_dtype type, int64_t n, int64_t k) {
    gl_gemm_problem p = product(type, 1, n, n, k);
    p.b = gl_matrix_transposed(p.a), p.symmetry = GL_SYMMETRIC;
    return p;
}

static void check_complex_and_symmetric_routes(void) {
    CHECK(takes("tiny", product(GL_C128, 1000, 32, 32, 32)));
    CHECK(takes("packed", product(GL_C64, 1, 512, 512, 512)));
    gl_gemm_problem gate = product(GL_C64, 1, 4, 1 << 20, 4),
                    vector = product(GL_C128, 1, 4096, 1, 4096);
    gate.b.conj = vector.a.conj = true;
    CHECK(takes("skinny", gate) && plan_on(&server, gate).summary.workspace_bytes == 0);
    CHECK(takes("dot", vector) && plan_on(&server, vector).summary.workspace_bytes == 0);
    vector.a.dtype = GL_F64, vector.a.conj = false;
    gl_cpu_gemm_plan as_real = plan_on(&server, vector);
    CHECK(!gl_is_complex(&as_real.problem) && !as_real.pack_a);

    CHECK(plan_on(&server, gram(GL_F32, 4096, 2)).problem.symmetry == GL_ASYMMETRIC);
    gl_cpu_gemm_plan large = plan_on(&server, gram(GL_F32, 2048, 2048));
    CHECK(large.problem.symmetry == GL_SYMMETRIC &&
          (2048 / large.task_m) * (2048 / large.task_n) >= 4 * server.threads);
}

static void check_vectors_and_duos(void) {
    gl_gemm_problem p = product(GL_C64, 1, 200, 1, 200);
    CHECK(takes("tiny", p) && !plan_on(&server, p).pack_a);
    p = product(GL_C64, 1, 1, 200, 200);
    CHECK(takes("tiny", p) && !plan_on(&server, p).pack_b);
    CHECK(plan_on(&server, product(GL_C64, 1, 1, 2000, 2000)).streams);
    CHECK(plan_on(&server, product(GL_F32, 1, 200000, 1, 3)).short_rows);
    CHECK(takes("tiny", product(GL_F32, 1000, 2, 300, 3)));

    gl_cpu cpu = server;
    cpu.with_duos = &gl_isa_portable; /* a planner only passes it on */
    p = product(GL_BF16, 1, 512, 512, 512);
    CHECK(plan_on(&cpu, p).with_duos && !plan_on(&server, p).with_duos);
    p.b.dtype = GL_F16;
    CHECK(!plan_on(&cpu, p).with_duos);

    static const gl_amx_kernels none;
    gl_isa with_amx = {.amx = &none};
    cpu.with_duos = &with_amx;
    gl_cpu_gemm_plan slabs = plan_on(&cpu, product(GL_BF16, 1, 3001, 2003, 1999));
    CHECK(slabs.task_m % GL_AMX_SIDE == 0 && slabs.step_m % GL_AMX_SIDE == 0 &&
          slabs.step_k % GL_AMX_SIDE == 0);
    CHECK(slabs.b_bytes >= slabs.task_n * gl_amx_pitch(slabs.step_k) * 4);
    CHECK(!plan_on(&cpu, product(GL_BF16, 1, 512, 512, 8)).with_duos);
}

static void check_refusals(void) {
    gl_gemm_problem p = product(GL_F32, 1, 33, 2, 2);
    gl_cpu_gemm_plan plan;
    CHECK(gl_plan_cpu_gemm(&p, &server, "tiny", &plan) == GL_BAD_VALUE);
    CHECK(strstr(gl_error_message(), "kernel 'tiny' cannot") == gl_error_message());
    CHECK(gl_cpu_force_isa("abacus") == GL_BAD_VALUE);
}

/* Sides of 1 to 2^20, evenly spread over the powers of two. */
static int64_t random_length(void) { return 1 + random_below((int64_t)1 << random_below(21)); }

static bool same_orientation(const gl_gemm_problem *p, const gl_gemm_problem *q) {
    return p->m == q->m && p->epilogue.out.rs == q->epilogue.out.rs;
}

static void check_any_shape(void) {
    gl_gemm_problem p = product(random_below(3) ? random_type() : random_complex_type(),
                                random_below(2) ? 1 : 1 + random_below(99), random_length(),
                                random_length(), random_length());
    if (random_below(2)) p.a.rs = 1, p.a.cs = p.m;
    if (random_below(2)) p.b.rs = 1, p.b.cs = p.k;
    if (random_below(4) == 0) p = gram(p.a.dtype, p.n, p.k);
    gl_cpu alone = server;
    alone.threads = 1;
    gl_cpu_gemm_plan one = plan_on(&alone, p), many = plan_on(&server, p);
    CHECK(one.route == many.route && same_orientation(&one.problem, &many.problem) &&
          one.dots == many.dots);
    CHECK(one.split_length == many.split_length && one.step_k == many.step_k &&
          one.problem.symmetry == many.problem.symmetry);

    /* Scratch has a bound that no size moves. */
    for (int growth = 0; growth < 3; growth++, p.m *= 10, p.n *= 10, p.k *= 10, p.batch *= 10) {
        if ((double)p.batch * (double)p.m * (double)p.n * (double)p.k > 0x1p60) break;
        CHECK(plan_on(&alone, p).summary.workspace_bytes <= 16 << 20);
        CHECK(plan_on(&server, p).summary.workspace_bytes <= server.threads * (8 << 20));
    }
}

int main(void) {
    check_routes();
    check_complex_and_symmetric_routes();
    check_vectors_and_duos();
    check_refusals();
    for (int i = 0; i < 20000; i++) check_any_shape();
    return check_result();
}
