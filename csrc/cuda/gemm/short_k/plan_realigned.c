#include "cuda/gemm/short_k/plan_realigned.h"

#include "cuda/gemm/block_tile/plan.h"
#include "cuda/tuning/timing.h"

static bool has_lines(gl_matrix x) { return x.cs == 1 || x.rs == 1; }

static int32_t padded_side(int64_t length) {
    return (int32_t)gl_round_up(gl_even_side(length, GL_REALIGNED_SIDE, GL_REALIGNED_UNIT),
                                GL_REALIGNED_UNIT);
}

static int32_t tile_bytes(gl_matrix x, int32_t rows, int32_t cols) {
    return x.cs == 1 ? rows * gl_realigned_pitch(cols) : cols * gl_realigned_pitch(rows);
}

double gl_plan_realigned(const gl_gemm_problem *p, const gl_gpu *gpu, gl_realigned_plan *plan) {
    const gl_epilogue *e = &p->epilogue;
    if (!gl_has_half_inputs(p) || e->out.dtype != p->a.dtype || !gl_only_scales(e) ||
        gpu->capability < 80 || p->k > GL_REALIGNED_SIDE || gl_min(p->m, p->n) <= GL_SHORT_SIDE ||
        !has_lines(p->a) || !has_lines(p->b) || e->out.cs != 1)
        return INFINITY;
    if (p->symmetry && p->n > GL_REALIGNED_SIDE) return INFINITY; /* others leave out tiles */
    int32_t rows = padded_side(p->m), cols = padded_side(p->n), depth = padded_side(p->k);
    int32_t a_bytes =
        (int32_t)gl_max(tile_bytes(p->a, rows, depth), tile_bytes(e->out, rows, cols));
    double blocks =
        (double)p->batch * (double)gl_ceil_div(p->m, rows) * (double)gl_ceil_div(p->n, cols);
    int32_t shared = a_bytes + tile_bytes(p->b, depth, cols);
    if (blocks > INT32_MAX || shared > gpu->shared_bytes) return INFINITY;
    /* Rows about 128 bytes apart would share their banks, and aligned ones gain nothing. */
    bool is_compact =
        p->n <= cols && e->out.rs == p->n && (p->n + 1) % 64 > 2 && p->n % GL_REALIGNED_UNIT;
    int32_t limit = (int32_t)gpu->shared_bytes;
    *plan = (gl_realigned_plan){rows, cols, a_bytes, shared, limit, (int64_t)blocks, is_compact};

    const gl_realigned_costs *c = &gpu->tuning->realigned;
    double warps = (double)rows / GL_REALIGNED_UNIT,
           bytes = 2.0 * ((rows + cols) * depth + rows * cols);
    double block = warps * c->warp[is_compact] + bytes * c->byte[is_compact];
    return gpu->tuning->costs.short_k.start + bytes / warps * c->latency +
           gl_overlapped(ceil(blocks / gpu->multiprocessors) * block,
                         c->memory * gl_memory_microseconds(p, gpu));
}
