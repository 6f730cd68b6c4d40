/* Solves and factorisations on a GPU: the kernels, and the sizes that suit a card. */
#pragma once

#include "algo/linalg.h"
#include "cuda/gemm/family.h"

enum {
    GL_EXACT_SIDE = 8,      /* up to which each side has its own kernels for solves */
    GL_TILE_SIDE = 32,      /* leaves work in square tiles, a row to a thread */
    GL_TILE_ROOM = 32 * 36, /* elements, with the most padding */
    GL_LEAF_SIDE = 128,
    GL_PANEL_THREADS = 512,
    GL_PANEL_COLS = 64,
    GL_MOVED_COLS = 256,    /* of the longest rows that a panel exchanges itself */
    GL_MAILBOX_BYTES = 2304 /* of workspace, for each block of a panel of LU */
};

/* All but the kernels. */
gl_leaves gl_plan_leaves(const gl_linalg_problem *p, const gl_gpu *gpu);

/* How many warps of a block can each have so many tiles, beside the kernel's other shared memory.
 */
static inline int64_t gl_warps_with(int tiles, gl_dtype dtype, const gl_gpu *gpu) {
    return (gpu->shared_bytes - 8192) / (gl_dtype_size(dtype) * tiles * GL_TILE_ROOM);
}

/* Of the triangle that one block solves by. It needs two tiles for each of its side. */
static inline int64_t gl_solve_side(gl_dtype dtype, const gl_gpu *gpu) {
    return gl_min(GL_LEAF_SIDE, GL_TILE_SIDE * gl_warps_with(2, dtype, gpu));
}

/* The most rows of a panel of LU that one block holds. `cols` is 32 or 64. */
static inline int gl_panel_threads(int cols, gl_dtype dtype, const gl_gpu *gpu) {
    return (int)gl_min(GL_PANEL_THREADS >> (cols == GL_PANEL_COLS && dtype == GL_F64),
                       GL_WARP * gl_warps_with(cols / GL_TILE_SIDE, dtype, gpu));
}

/* Each takes the problems of GL_BY_STACK that algo/small gives to the function of its name. */
GL_LAUNCHER gl_launch_stack_cholesky(const gl_linalg_problem *p, gl_stream stream);
GL_LAUNCHER gl_launch_stack_solve(const gl_linalg_problem *p, gl_stream stream);
GL_LAUNCHER gl_launch_exact_solve(const gl_linalg_problem *p, gl_stream stream); /* part of that */
GL_LAUNCHER gl_launch_stack_eigh(const gl_linalg_problem *p, gl_stream stream);
GL_LAUNCHER gl_launch_stack_svd(const gl_linalg_problem *p, gl_stream stream);
GL_LAUNCHER gl_launch_stack_qr(const gl_linalg_problem *p, gl_stream stream);

/* The members of gl_leaves, except `copy`. */
#define GL_GPU_LEAVES(ROW)                                                                         \
    ROW(identity)                                                                                  \
    ROW(solve_lower)                                                                               \
    ROW(cholesky) ROW(lu_panel) ROW(exchange_rows) ROW(restore_rows) ROW(inspect) ROW(finish)
#define GL_DECLARE_LEAF(name)                                                                      \
    GL_LAUNCHER gl_launch_##name##_leaf(const gl_leaf *leaf, const gl_gpu *gpu, gl_stream stream);
GL_GPU_LEAVES(GL_DECLARE_LEAF)
