/* Which tiny and skinny products leave cuBLAS, and with which method and tile. */
#include "plan/shapes.h"

#include <string.h>

#include "plan/shapes_box.h"

/* The thresholds, from sweeps against cuBLAS and an elementwise kernel on Hopper. */
enum {
    TINY_SIDE = 32,
    SKINNY_SIDE = 32,
    TALL_K = 64,
    DIRECT_MULTIPLICATIONS = 1 << 20,
    DIRECT_OUTPUTS = 1 << 16,
    SHORT_K_BOX_BYTES = 27 << 10,
    LONG_K_BOX_BYTES = 36 << 10,
    LONG_K_RUN_BYTES = 512,
    LIST_SIDE = 1024,
    LIST_MULTIPLICATIONS = 1 << 24
};

static bool has_tile(gl_shape_tile tile, gl_dtype dtype, const gl_gpu *gpu) {
    if (tile == GL_QUAD_8X4) return dtype == GL_F32;
    if (tile == GL_QUAD_4X4) return dtype != GL_F64;
    if (tile < GL_MMA_16X8) return true;
    return dtype == GL_F16 || (dtype == GL_BF16 && gpu->capability >= 80);
}

/* The tile that takes the fewest instructions, with a load from shared memory counted as three. */
static gl_shape_tile choose_tile(const gl_gemm_problem *p, const gl_gpu *gpu) {
    int64_t m = gl_min(p->m, 96), n = gl_min(p->n, 96), k = gl_min(p->k, 1024);
    int64_t load = gl_dtype_size(p->a.dtype) == 4 ? 3 : 4, least = INT64_MAX;
    gl_shape_tile best = GL_FMA_1X1;
    for (gl_shape_tile tile = 0; tile < GL_SHAPE_TILE_COUNT; tile++) {
        gl_access access[GL_IMAGE_COUNT];
        if (!has_tile(tile, p->a.dtype, gpu) || !gl_choose_access(p, tile, access)) continue;
        gl_tile_shape t = gl_shape_of_tile(tile);
        int64_t sums = t.rows * t.cols;
        int64_t per_k = (t.depth == 4 ? 1 : load) * (t.rows + t.cols) + (t.lanes > 1 ? 12 : sums);
        int64_t cost = gl_ceil_div(m, t.rows) * gl_ceil_div(n, t.cols) *
                       (gl_round_up(k, t.depth) * per_k + 7 * sums + 30 * t.lanes);
        if (cost < least) least = cost, best = tile;
    }
    return best;
}

static bool plan_boxes(const gl_gemm_problem *p, const gl_gpu *gpu, gl_shape_method method,
                       gl_shape_plan *plan) {
    gl_gemm_problem upright = p->m < p->n ? gl_gemm_transposed(p) : *p;
    gl_box_choice choice = {choose_tile(&upright, gpu), SHORT_K_BOX_BYTES, LONG_K_RUN_BYTES};
    if (method == GL_SHAPE_LONG_K) choice.box_bytes = LONG_K_BOX_BYTES;
    bool planned = method == GL_SHAPE_LONG_K ? gl_plan_long_k(&upright, gpu, choice, plan)
                                             : gl_plan_short_k(&upright, gpu, choice, plan);
    plan->transposed = p->m < p->n;
    return planned;
}

static bool plan_direct(const gl_gemm_problem *p, gl_shape_plan *plan) {
    plan->method = GL_SHAPE_DIRECT;
    plan->transposed = !gl_is_row_major(p->epilogue.out, p->n);
    plan->workspace_bytes = 0;
    plan->blocks = gl_ceil_div(p->batch * p->m * p->n, GL_SHORT_K_THREADS);
    return plan->blocks <= INT32_MAX;
}

static bool named(gl_shape_plan *plan, const char *kernel, const char *reason) {
    plan->kernel = kernel;
    plan->reason = reason;
    return true;
}

static bool is_tiny(const gl_gemm_problem *p) {
    return p->m <= TINY_SIDE && p->n <= TINY_SIDE && p->k <= TINY_SIDE;
}

static bool plan_forced(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                        gl_shape_plan *plan) {
    const char *reason = "asked for by name";
    if (!strcmp(kernel, "tiny"))
        return is_tiny(p) && (plan_boxes(p, gpu, GL_SHAPE_SHORT_K, plan) || plan_direct(p, plan)) &&
               named(plan, "tiny", reason);
    if (!strcmp(kernel, "tall"))
        return plan_boxes(p, gpu, GL_SHAPE_SHORT_K, plan) && named(plan, "tall", reason);
    if (!strcmp(kernel, "gram"))
        return plan_boxes(p, gpu, GL_SHAPE_LONG_K, plan) && named(plan, "gram", reason);
    if (!strcmp(kernel, "thin"))
        return plan_boxes(p, gpu, GL_SHAPE_LONG_K, plan) && named(plan, "thin", reason);
    return false;
}

bool gl_plan_shapes(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                    gl_shape_plan *plan) {
    if (p->a.dtype != p->b.dtype) return false;
    if (kernel) return plan_forced(p, gpu, kernel, plan);

    int64_t outputs = p->batch * p->m * p->n;
    if (is_tiny(p)) {
        if (outputs <= DIRECT_OUTPUTS && outputs * p->k <= DIRECT_MULTIPLICATIONS)
            return plan_direct(p, plan) &&
                   named(plan, "tiny", "so little work that the cheapest launch wins");
        return (plan_boxes(p, gpu, GL_SHAPE_SHORT_K, plan) || plan_direct(p, plan)) &&
               named(plan, "tiny", "no side is over 32, so a block takes many matrices at once");
    }
    if (gl_min(p->m, p->n) > (gl_dtype_size(p->a.dtype) == 2 ? SKINNY_SIDE : 16)) return false;
    if (p->k <= TALL_K)
        return plan_boxes(p, gpu, GL_SHAPE_SHORT_K, plan) &&
               named(plan, "tall", "one operand is small, so the other is streamed past it");
    if (!plan_boxes(p, gpu, GL_SHAPE_LONG_K, plan)) return false;
    if (gl_max(p->m, p->n) <= SKINNY_SIDE)
        return named(plan, "gram", "the result is small and k is long, so k is shared out");
    return named(plan, "thin", "one side is short, so the large operand is read just once");
}

static bool has_narrow_strides(gl_matrix x, int64_t rows, int64_t cols) {
    return !x.data ||
           ((rows == 1 || gl_abs(x.rs) <= INT32_MAX) && (cols == 1 || gl_abs(x.cs) <= INT32_MAX));
}

bool gl_fits_list_kernel(const gl_gemm_problem *p) {
    const gl_epilogue *e = &p->epilogue;
    return p->batch == 1 && p->k > 0 && gl_max(gl_max(p->m, p->n), p->k) <= LIST_SIDE &&
           p->m * p->n * p->k <= LIST_MULTIPLICATIONS && has_narrow_strides(p->a, p->m, p->k) &&
           has_narrow_strides(p->b, p->k, p->n) && has_narrow_strides(e->c, p->m, p->n) &&
           has_narrow_strides(e->bias, p->m, p->n) && has_narrow_strides(e->out, p->m, p->n);
}
