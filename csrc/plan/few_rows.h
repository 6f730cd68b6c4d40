/* A few float32 rows times one large matrix, which goes straight from memory to registers. A block
 * keeps a slice of k of the rows in shared memory; a second kernel adds the slices in order. */
#pragma once

#include "core/problem.h"
#include "plan/gpu.h"

enum {
    GL_FEW_ROWS = 16,
    GL_FEW_ROWS_WARPS = 8,
    GL_FEW_ROWS_RESIDENTS = 2, /* blocks on a multiprocessor */
    GL_FEW_ROWS_COLS = 4,      /* of the large matrix, for each thread */
    GL_FEW_ROWS_ROUND = 8      /* steps of k whose loads are in flight together */
};

typedef struct {
    bool along_k; /* a warp's lanes, and the large matrix's contiguous axis, run along k */
    int32_t depth, slices;
    int32_t blocks; /* for each slice */
    int32_t shared_bytes, shared_limit;
    bool early_launch; /* the second kernel may be launched before the first ends */
    int64_t workspace_bytes;
} gl_few_rows_plan;

/* The columns that a warp takes at once, and the length of k that a block takes in a round. */
GL_INLINE int gl_few_rows_width(bool along_k) { return GL_FEW_ROWS_COLS * (along_k ? 1 : 32); }

GL_INLINE int gl_few_rows_round(bool along_k) {
    return GL_FEW_ROWS_ROUND * (along_k ? 32 : GL_FEW_ROWS_WARPS);
}

/* False unless `p` is one float32 product with m up to GL_FEW_ROWS, `b` has a stride of 1, and the
 * slices' sums fit the memory limit. */
bool gl_plan_few_rows(const gl_gemm_problem *p, const gl_gpu *gpu, gl_few_rows_plan *plan);
