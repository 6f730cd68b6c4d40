#include "cuda/linalg/plan.h"

gl_leaves gl_plan_leaves(const gl_linalg_problem *p, const gl_gpu *gpu) {
    gl_dtype dtype = p->a.dtype;
    int64_t mailboxes = (int64_t)gpu->multiprocessors * GL_MAILBOX_BYTES;
    bool may_share = gl_makes_lu(p->task) && mailboxes <= gpu->memory_limit;
    int64_t most_rows =
        (may_share ? gpu->multiprocessors : 1) * gl_panel_threads(GL_PANEL_COLS, dtype, gpu);
    int cols = p->m <= most_rows ? GL_PANEL_COLS : GL_TILE_SIDE;
    int rows = gl_panel_threads(cols, dtype, gpu);
    /* A leaf has two tiles for each of its side, or in Cholesky one for each of its triangle. */
    int64_t side = gl_min(GL_LEAF_SIDE, GL_TILE_SIDE * gl_warps_with(2, dtype, gpu)),
            tiles = side / GL_TILE_SIDE;
    return (gl_leaves){.solve_side = side,
                       .cholesky_side = tiles * (tiles + 1) / 2 <= gl_warps_with(1, dtype, gpu)
                                            ? side
                                            : side - GL_TILE_SIDE,
                       .lu_cols = cols,
                       .lu_whole_rows = rows,
                       .lu_bytes = may_share && p->m > rows ? mailboxes : 0,
                       .granule = GL_TILE_SIDE,
                       .symmetric_side = 1024,
                       .column_time = 0.1,
                       .element_time = 4 * (double)gl_dtype_size(dtype) / gpu->bandwidth,
                       .has_slow_columns = true};
}
