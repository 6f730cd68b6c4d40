/* The recursions of algo/linalg.c on invented GPUs. Nothing is computed: each step is only counted.
 */
#include <math.h>

#include "algo/tree.h"
#include "check.h"
#include "cuda/gemm/plan.h"
#include "cuda/linalg/plan.h"
#include "planning.h"

static double multiply_adds;
static int64_t widest_leaf, widest_panel;

static gl_status multiply(const gl_backend *b, const gl_gemm_problem *p, const void *leaf,
                          char *workspace) {
    (void)b, (void)leaf, (void)workspace;
    multiply_adds += gl_multiply_adds(p) / (p->triangle ? 2 : 1);
    return GL_OK;
}

static gl_status epilogue(const gl_backend *b, const gl_gemm_problem *p, const gl_sums *sums) {
    return (void)b, (void)p, (void)sums, GL_OK;
}

static gl_status pass(const gl_backend *b, const void *leaf) { return (void)b, (void)leaf, GL_OK; }

static gl_status triangle(const gl_backend *b, const void *leaf) {
    widest_leaf = gl_max(widest_leaf, ((const gl_leaf *)leaf)->rows);
    return (void)b, GL_OK;
}

static gl_status panel(const gl_backend *b, const void *leaf) {
    widest_panel = gl_max(widest_panel, ((const gl_leaf *)leaf)->count);
    return (void)b, GL_OK;
}

/* Plans and runs, and checks that the workspace keeps to the limit. */
static void run(const gl_gpu *gpu, gl_algorithm *algorithm, const void *problem) {
    gl_backend b = gl_gpu_planner(gpu, 0);
    b.multiply = multiply, b.epilogue = epilogue;
    GL_CLEANUP(gl_free_tree) gl_tree tree;
    multiply_adds = 0, widest_leaf = widest_panel = 0;
    CHECK(gl_plan_algorithm(&b, algorithm, problem, gpu->memory_limit, INFINITY, &tree) == GL_OK);
    CHECK(tree.summary.workspace_bytes <= gpu->memory_limit && tree.summary.microseconds > 0);
    CHECK(gl_run_tree(&b, problem, &tree, GL_UNALLOCATED) == GL_OK);
}

/* `cubes` is the task's multiply-adds, over n^3. */
static void products_do_the_work(gl_gpu gpu, gl_dtype dtype, gl_linalg_task task, double cubes) {
    const int64_t n = 5001;
    gl_linalg_problem p = {task,
                           GL_BY_BLOCKS,
                           1,
                           n,
                           n,
                           n,
                           .a = dense(0, dtype, 1, n, n),
                           .b = dense(1, dtype, 1, n, n),
                           .out = dense(2, dtype, 1, n, n),
                           .factor = dense(3, dtype, 1, n, n)};
    gl_blocked_problem blocked = {&p, gl_plan_leaves(&p, &gpu)};
    gl_leaves *l = &blocked.leaves;
    l->copy = l->identity = l->exchange_rows = l->inspect = l->finish = pass;
    l->solve_lower = l->cholesky = triangle, l->lu_panel = panel;
    run(&gpu, gl_linalg_steps, &blocked);
    double share = multiply_adds / (cubes * pow((double)n, 3));
    CHECK(share > 0.9 && share < 1.3);

    int64_t tile_bytes = GL_TILE_ROOM * gl_dtype_size(dtype);
    CHECK(2 * gl_ceil_div(widest_leaf, GL_TILE_SIDE) * tile_bytes <= gpu.shared_bytes);
    /* Without mailboxes so tall a panel is factored in memory, by a kernel of one tile's width. */
    CHECK(widest_panel <= (l->workspace_bytes ? GL_PANEL_COLS : GL_TILE_SIDE));
}

/* On any card, the blocks of a leaf run at once, and their letters fit the workspace. */
static void vectors_are_shared(gl_gpu gpu, gl_dtype dtype, int64_t batch, int64_t cols) {
    const int64_t n = 5001;
    gl_linalg_problem p = {GL_SOLVE_TRIANGULAR,
                           GL_BY_BLOCKS,
                           batch,
                           n,
                           n,
                           cols,
                           .a = dense(0, dtype, batch, n, n),
                           .b = dense(1, dtype, batch, n, cols),
                           .out = dense(2, dtype, batch, n, cols)};
    gl_blocked_problem blocked = {&p, gl_plan_leaves(&p, &gpu)};
    gl_leaves *l = &blocked.leaves;
    l->copy = l->inspect = l->finish = pass, l->solve_lower = triangle;
    run(&gpu, gl_linalg_steps, &blocked);
    int64_t vectors = batch * cols, blocks = vectors * gl_ceil_div(widest_leaf, l->solve_side);
    CHECK((blocks > vectors) == (gpu.memory_limit > 0 && 2 * vectors <= gpu.multiprocessors));
    if (blocks == vectors) return;
    CHECK(blocks <= gpu.multiprocessors);
    CHECK(vectors * widest_leaf * 2 * gl_dtype_size(dtype) <= l->workspace_bytes);
}

static gl_status one_product(gl_steps *s, const void *problem) { return s->multiply(s, problem); }

static void a_step_finds_its_plan(double alpha, double beta) {
    gl_matrix out = dense(2, GL_F32, 1, 64, 64);
    gl_gemm_problem p = {64,
                         64,
                         64,
                         1,
                         dense(0, GL_F32, 1, 64, 64),
                         dense(1, GL_F32, 1, 64, 64),
                         .epilogue = {.c = out, .out = out, .alpha = alpha, .beta = beta}};
    run(&hopper, one_product, &p);
    CHECK(multiply_adds == 64 * 64 * 64);
}

int main(void) {
    for (int i = 0; i < 2 * (CARD_COUNT + 1); i++) {
        gl_gpu gpu = *cards[i / 2 % CARD_COUNT];
        if (i / 2 == CARD_COUNT) gpu.memory_limit = 0;
        gl_dtype dtype = i % 2 ? GL_F64 : GL_F32;
        products_do_the_work(gpu, dtype, GL_CHOLESKY, 1.0 / 6);
        products_do_the_work(gpu, dtype, GL_LU_FACTOR, 1.0 / 3);
        products_do_the_work(gpu, dtype, GL_SOLVE_TRIANGULAR, 1.0 / 2);
        products_do_the_work(gpu, dtype, GL_INV, 4.0 / 3);
        for (int cols = 1; cols < 100; cols *= 4)
            vectors_are_shared(gpu, dtype, 1 + cols / 4 % 3, cols);
    }
    a_step_finds_its_plan(NAN, 1);
    a_step_finds_its_plan(1, NAN);
    return check_result();
}
