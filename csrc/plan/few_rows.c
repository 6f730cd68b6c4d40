#include "plan/few_rows.h"

enum {
    LONGEST_SIDE = 1 << 24, /* so that the kernel counts in 32 bits, and slices fit a grid */
    SHARED_BYTES_RESERVED = 1024,
    LEAST_DEPTH = 256,
    /* What starting and ending a slice costs, as a length of k. */
    SLICE_OVERHEAD = 128
};

bool gl_plan_few_rows(const gl_gemm_problem *p, const gl_gpu *gpu, gl_few_rows_plan *plan) {
    if (p->a.dtype != GL_F32 || p->b.dtype != GL_F32 || p->batch > 1 || p->m > GL_FEW_ROWS ||
        gl_max(p->n, p->k) > LONGEST_SIDE || (p->b.rs != 1 && p->b.cs != 1))
        return false;
    bool along_k = p->b.rs == 1;
    int64_t round = gl_few_rows_round(along_k), bytes_per_k = gl_round_up(p->m, 4) * 4;
    int64_t shared = gpu->shared_bytes / GL_FEW_ROWS_RESIDENTS - SHARED_BYTES_RESERVED;
    int64_t slots = (int64_t)gpu->multiprocessors * GL_FEW_ROWS_RESIDENTS;
    /* Along k a block's warps take different columns, and otherwise different steps of k. */
    int64_t groups =
        gl_ceil_div(p->n, gl_few_rows_width(along_k) * (along_k ? GL_FEW_ROWS_WARPS : 1));

    int64_t least = INT64_MAX,
            deepest = gl_min(shared / (GL_FEW_ROWS * 4), gl_round_up(p->k, round));
    for (int64_t depth = gl_min(LEAST_DEPTH, deepest); depth <= deepest; depth += round) {
        int64_t slices = gl_ceil_div(p->k, depth), workspace = slices * p->m * p->n * 4;
        int64_t blocks = along_k ? gl_min(groups, gl_max(slots / slices, 1)) : groups;
        int64_t turns = gl_ceil_div(groups, blocks);
        int64_t time = gl_ceil_div(blocks * slices, slots) * turns * (depth + SLICE_OVERHEAD);
        if (time > least || workspace > gpu->memory_limit || slices > UINT16_MAX) continue;
        least = time;
        int64_t warp_sums = GL_FEW_ROWS_WARPS * 4 * gl_few_rows_width(along_k) * 4;
        *plan = (gl_few_rows_plan){.along_k = along_k,
                                   .depth = (int32_t)depth,
                                   .slices = (int32_t)slices,
                                   .blocks = (int32_t)blocks,
                                   .shared_bytes = (int32_t)gl_max(depth * bytes_per_k, warp_sums),
                                   .shared_limit = (int32_t)shared,
                                   .early_launch = gpu->capability >= 90,
                                   .workspace_bytes = workspace};
    }
    return least < INT64_MAX;
}
