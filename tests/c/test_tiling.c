/* Tilings of random problems, carried out on the host. */
#include "cuda/pipeline/plan.h"
#include "exact_products.h"

static int64_t move(gl_tile_step *step, gl_role role) {
    gl_gemm_problem *p = &step->source;
    gl_matrix host = *gl_gemm_operand(p, role), tile = *gl_gemm_operand(&step->work, role);
    int64_t rows = gl_gemm_rows(p, role), cols = gl_gemm_cols(p, role);
    CHECK(host.conj == tile.conj);
    EACH_PLACE(at, p->batch, rows, cols) {
        if (role == GL_OUT)
            store(host, at, load(tile, at));
        else
            store(tile, at, tile.conj ? conj(load(host, at)) : load(host, at));
    }
    return p->batch * rows * cols;
}

static void upload(gl_tile_step *step, gl_tile_step *before) {
    for (gl_role role = GL_A; role < GL_OUT; role++) {
        if (!gl_in_set(step->uploads, role)) continue;
        CHECK(gl_gemm_operand(&step->work, role)->data !=
              gl_gemm_operand(&before->work, role)->data);
        move(step, role);
    }
    *before = *step;
}

static void carry_out(const gl_tiling *t, char *memory) {
    int64_t written = 0;
    gl_tile_step step, before = {0};
    void *last_result = 0;
    for (int64_t i = 0; i < t->steps; i++) {
        gl_tiling_step(t, i, memory, &step);
        upload(&step, &before);
        gl_matrix out = step.work.epilogue.out;
        multiply_plainly(&step.work);
        if (step.download) {
            CHECK(out.data != last_result);
            last_result = out.data;
            written += move(&step, GL_OUT);
        } else if (out.data == step.source.epilogue.out.data) {
            written += step.work.batch * step.work.m * step.work.n;
        }
    }
    CHECK(written == t->problem.batch * t->problem.m * t->problem.n);
}

/* The sums of a tile, and of its mirror image, go straight to the caller's `out`. */
static void carry_out_symmetric(const gl_tiling *t, char *memory) {
    const gl_gemm_problem *p = &t->problem;
    gl_tile_step step, before = {0};
    int64_t turn = 0;
    EACH_PLACE(at, gl_ceil_div(p->batch, t->tile.batch), gl_ceil_div(p->m, t->tile.m),
               gl_ceil_div(p->n, t->tile.n)) {
        if (at.i > at.j) continue;
        int64_t index = at.index * t->tile.batch, top = at.i * t->tile.m, left = at.j * t->tile.n;
        gl_gemm_problem tile =
                            gl_gemm_block(p, index, top, left, t->tile.batch, t->tile.m, t->tile.n),
                        image =
                            gl_gemm_block(p, index, left, top, t->tile.batch, t->tile.n, t->tile.m);
        for (int64_t depth = 0; depth < p->k; depth += t->tile.k) {
            gl_summing_step(t, &tile, depth, memory, turn++, &step);
            CHECK(top != left || !gl_in_set(step.uploads, GL_B));
            upload(&step, &before);
            multiply_plainly(&step.work);
        }
        gl_matrix sums = p->k ? gl_buffer_in(&t->sums, memory, 0) : (gl_matrix){0};
        if (top == left || p->triangle != GL_LOWER)
            epilogue_plainly(&tile, &(gl_sums){.values = sums});
        if (top != left && p->triangle != GL_UPPER)
            epilogue_plainly(&image, &(gl_sums){.values = gl_reflected(sums, p->symmetry)});
    }
}

/* Returns whether k was taken in parts. */
static bool a_random_tiling_computes_the_product(bool symmetric) {
    trial x =
        random_trial(random_below(3) ? 1 : 1 + random_below(4), 1 + random_below(60),
                     symmetric ? 0 : 1 + random_below(60), random_below(90), random_factor_type());
    const gl_gemm_problem *p = &x.p;
    gl_operand_set on_host = 1 + (gl_operand_set)random_below(31);
    if (p->epilogue.c.data == p->epilogue.out.data)
        on_host = (on_host & ~(1u << GL_C)) | gl_in_set(on_host, GL_OUT) << GL_C;
    if (symmetric) on_host = (on_host & ~(1u << GL_B)) | gl_in_set(on_host, GL_A) << GL_B;
    int64_t smallest = 3000 * gl_dtype_size(p->epilogue.out.dtype);
    int64_t budget = smallest / 6 + random_below(smallest * (random_below(3) ? 2 : 12));

    gl_tiling t;
    bool fits = gl_plan_tiling(p, on_host, budget, &t);
    CHECK(fits || budget < smallest);
    if (fits) {
        CHECK(t.bytes <= budget);
        char *memory = poisoned_bytes(t.bytes);
        (symmetric ? carry_out_symmetric : carry_out)(&t, memory);
        CHECK(came_out_right(&x));
        free(memory);
    }
    end_trial(&x);
    return fits && t.tile.k < p->k;
}

static void large_problems_fit_and_overlap(void) {
    static char somewhere;
    for (int64_t n = 4096; n <= 1 << 20; n *= 2) {
        gl_matrix x = {&somewhere, n, 1, 0, .dtype = GL_F32};
        gl_gemm_problem p = {
            n, n, n, 1, x, x, {.out = x, .alpha = 1}, .precision = GL_PRECISION_FULL};
        gl_tiling t;
        CHECK(gl_plan_tiling(&p, 31, 1 << 30, &t) && t.bytes <= 1 << 30 && t.steps >= 4);
        CHECK(n > 8192 || (t.tile.n == n && t.tile.k == n)); /* b is uploaded once */

        gl_gemm_problem gram = p;
        gram.b = gl_matrix_transposed(x), gram.symmetry = GL_SYMMETRIC;
        CHECK(gl_plan_tiling(&gram, 31, 1 << 30, &t) && t.bytes <= 1 << 30 && t.tile.k < n &&
              t.tile.m == t.tile.n);
        CHECK(n > 8192 || (t.tile.n == n && !t.buffers[GL_B].copies)); /* x is uploaded once */

        gl_gemm_problem symv = p;
        gl_tiling s;
        symv.n = 20;
        CHECK(gl_plan_symv_tiling(&symv, 31, 16 << 20, &s) && s.bytes <= 16 << 20);
        CHECK(s.tile.m <= s.tile.k && s.tile.m <= n / 32);
    }
}

/* No transfer bounds the steps of operands that are broadcast, or are on the GPU. */
static void steps_are_short_enough_for_ctrl_c(gl_operand_set on_host) {
    static char somewhere;
    const int64_t shapes[][4] = {{1, 2000, 2000, 1 << 28},
                                 {1, 1, 1, 1LL << 50},
                                 {1, 1 << 17, 1 << 17, 1 << 17},
                                 {1000, 64, 64, 1 << 30},
                                 {1, 1 << 20, 3, 1 << 24}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        int64_t batch = shapes[i][0], m = shapes[i][1], n = shapes[i][2], k = shapes[i][3];
        gl_matrix x = {&somewhere, .dtype = GL_C64},
                  out = {&somewhere, n, 1, m * n, .dtype = GL_C64};
        gl_gemm_problem p = {m, n, k, batch, x, x, .epilogue = {.out = out, .alpha = 1}};
        for (int symmetric = 0; symmetric <= (m == n); symmetric++) {
            p.symmetry = symmetric ? GL_HERMITIAN : GL_ASYMMETRIC;
            gl_tiling t;
            CHECK(gl_plan_tiling(&p, on_host, 1 << 30, &t));
            double work = 4 * (double)t.tile.batch * gl_step_work(t.tile.m, t.tile.n, t.tile.k);
            CHECK(work <= GL_STEP_WORK && t.tile.k <= 1 << 24);
            CHECK(work > GL_STEP_WORK / 16 || t.tile.k == 1 << 24);
        }
    }

    gl_matrix x = {&somewhere, .dtype = GL_F32}, out = {&somewhere, 1000, 1, .dtype = GL_F32};
    gl_gemm_problem symv = {1 << 22, 1000, 1 << 22, 1, x, x, .epilogue = {.out = out, .alpha = 1}};
    gl_tiling s;
    CHECK(gl_plan_symv_tiling(&symv, on_host, 1 << 30, &s));
    CHECK(gl_in_set(on_host, GL_A) ? gl_step_work(s.tile.m, s.tile.n, s.tile.k) <= GL_STEP_WORK
                                   : s.tile.n <= GL_SYMV_MAX_VECTORS);
}

int main(void) {
    for (int symmetric = 0; symmetric < 2; symmetric++) {
        int split_k = 0;
        for (int round = 0; round < (symmetric ? 120 : 400); round++)
            split_k += a_random_tiling_computes_the_product(symmetric);
        CHECK(split_k > (symmetric ? 20 : 50));
    }
    large_problems_fit_and_overlap();
    steps_are_short_enough_for_ctrl_c(31);
    steps_are_short_enough_for_ctrl_c(1 << GL_OUT);
    return check_result();
}
