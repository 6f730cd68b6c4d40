/* Tilings of random problems, carried out on the host with small integers, which sum exactly. */
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "cuda/pipeline/plan.h"
#include "random.h"

static float *at(gl_matrix x, int64_t index, int64_t i, int64_t j) {
    return (float *)gl_matrix_at(x, index, i, j).data;
}

static gl_matrix random_matrix(int64_t batch, int64_t rows, int64_t cols, bool may_broadcast) {
    int64_t size = batch * rows * cols;
    gl_matrix x = {malloc((size_t)(size + 1) * sizeof(float)), cols, 1, rows * cols,
                   .dtype = GL_F32};
    for (int64_t i = 0; i < size; i++) ((float *)x.data)[i] = (float)random_below(5) - 2;
    if (random_below(2)) x = (gl_matrix){x.data, 1, rows, x.bs, .dtype = GL_F32};
    if (rows == 1 || (may_broadcast && random_below(4) == 0)) x.rs = 0;
    if (cols == 1 || (may_broadcast && random_below(4) == 0)) x.cs = 0;
    if (batch == 1 || (may_broadcast && random_below(3) == 0)) x.bs = 0;
    return x;
}

static float output(const gl_gemm_problem *p, int64_t index, int64_t i, int64_t j) {
    const gl_epilogue *e = &p->epilogue;
    float sum = 0;
    for (int64_t l = 0; l < p->k; l++) sum += *at(p->a, index, i, l) * *at(p->b, index, l, j);
    sum *= (float)e->alpha;
    if (e->c.data) sum += (float)e->beta * *at(e->c, index, i, j);
    if (e->bias.data) sum += *at(e->bias, index, i, j);
    return e->activation == GL_RELU && sum < 0 ? 0 : sum;
}

static void multiply(const gl_gemm_problem *p, gl_matrix out) {
    for (int64_t e = 0; e < p->batch * p->m * p->n; e++) {
        int64_t index = e / p->n / p->m, i = e / p->n % p->m, j = e % p->n;
        *at(out, index, i, j) = output(p, index, i, j);
    }
}

static int64_t move(gl_tile_step *step, gl_role role) {
    gl_gemm_problem *p = &step->source;
    gl_matrix host = *gl_gemm_operand(p, role), tile = *gl_gemm_operand(&step->work, role);
    int64_t rows = gl_gemm_rows(p, role), cols = gl_gemm_cols(p, role);
    for (int64_t e = 0; e < p->batch * rows * cols; e++) {
        int64_t index = e / cols / rows, i = e / cols % rows, j = e % cols;
        *at(role == GL_OUT ? host : tile, index, i, j) =
            *at(role == GL_OUT ? tile : host, index, i, j);
    }
    return p->batch * rows * cols;
}

/* Returns the number of outputs written. The buffer has exactly the planned size, for ASan. */
static int64_t carry_out(const gl_tiling *t) {
    char *memory = malloc((size_t)t->bytes + 1);
    for (int64_t i = 0; i < t->bytes / 4; i++) ((float *)memory)[i] = NAN;
    int64_t written = 0;
    gl_tile_step step, before = {0};
    void *last_result = 0;
    for (int64_t i = 0; i < t->steps; i++, before = step) {
        gl_tiling_step(t, i, memory, &step);
        for (gl_role role = GL_A; role < GL_OUT; role++) {
            if (!gl_has_role(step.uploads, role)) continue;
            CHECK(gl_gemm_operand(&step.work, role)->data !=
                  gl_gemm_operand(&before.work, role)->data);
            move(&step, role);
        }
        gl_matrix out = step.work.epilogue.out;
        multiply(&step.work, out);
        if (step.download) {
            CHECK(out.data != last_result);
            last_result = out.data;
            written += move(&step, GL_OUT);
        } else if (out.data == step.source.epilogue.out.data) {
            written += step.work.batch * step.work.m * step.work.n;
        }
    }
    free(memory);
    return written;
}

static bool a_random_tiling_computes_the_product(void) {
    gl_gemm_problem p = {.m = 1 + random_below(90),
                         .n = 1 + random_below(90),
                         .k = random_below(90),
                         .batch = random_below(3) ? 1 : 1 + random_below(5),
                         .epilogue = {.alpha = 2, .beta = -3, .activation = GL_RELU}};
    for (gl_role role = p.k ? GL_A : GL_C; role < GL_ROLES; role++)
        *gl_gemm_operand(&p, role) =
            random_matrix(p.batch, gl_gemm_rows(&p, role), gl_gemm_cols(&p, role), role != GL_OUT);
    void *own_c = p.epilogue.c.data;
    gl_roles on_host = 1 + (gl_roles)random_below(31);
    if (random_below(2)) { /* in place, where applying beta twice would show */
        p.epilogue.c = p.epilogue.out;
        on_host = (on_host & ~(1u << GL_C)) | gl_has_role(on_host, GL_OUT) << GL_C;
    }
    int64_t size = p.batch * p.m * p.n,
            budget = 2000 + random_below(random_below(2) ? 30000 : 200000);
    gl_matrix wanted = p.epilogue.out;
    wanted.data = calloc((size_t)size, sizeof(float));
    multiply(&p, wanted);

    gl_tiling t;
    bool fits = gl_plan_tiling(&p, on_host, budget, &t);
    CHECK(fits || budget < 12000);
    if (fits) {
        CHECK(t.bytes <= budget);
        CHECK(carry_out(&t) == size);
        for (int64_t i = 0; i < size; i++)
            CHECK(((float *)p.epilogue.out.data)[i] == ((float *)wanted.data)[i]);
    }
    p.epilogue.c.data = own_c;
    for (gl_role role = GL_A; role < GL_ROLES; role++) free(gl_gemm_operand(&p, role)->data);
    free(wanted.data);
    return fits && t.k < p.k;
}

static void large_problems_fit_and_overlap(void) {
    static char somewhere;
    for (int64_t n = 4096; n <= 1 << 20; n *= 2) {
        gl_matrix x = {&somewhere, n, 1, 0, .dtype = GL_F32};
        gl_gemm_problem p = {
            n, n, n, 1, x, x, {.out = x, .alpha = 1}, .precision = GL_PRECISION_FULL};
        gl_tiling t;
        CHECK(gl_plan_tiling(&p, 31, 1 << 30, &t) && t.bytes <= 1 << 30 && t.steps >= 4);
        CHECK(n > 8192 || (t.n == n && t.k == n)); /* b is uploaded once */

        gl_symv_problem symv = gl_symv_problem_of(&p);
        gl_symv_tiling s;
        symv.r = 20;
        CHECK(gl_plan_symv_tiling(&symv, 31, 16 << 20, &s) && s.bytes <= 16 << 20);
        CHECK(s.height <= s.width && s.height <= n / 32);
    }
}

int main(void) {
    int split_k = 0;
    for (int round = 0; round < 400; round++) split_k += a_random_tiling_computes_the_product();
    CHECK(split_k > 50);
    large_problems_fit_and_overlap();
    return check_result();
}
