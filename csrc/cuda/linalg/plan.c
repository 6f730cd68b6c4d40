#include "cuda/linalg/plan.h"

static int64_t letter_bytes(const gl_linalg_problem *p, int64_t rows) {
    return p->batch * p->cols * rows * 2 * gl_dtype_size(p->a.dtype);
}

/* How many blocks may share each right-hand side, or 0. All of them must run at once. The letters
 * leave most of the workspace to others. */
static int64_t bands_for(const gl_linalg_problem *p, int64_t side, const gl_gpu *gpu) {
    if (!gl_is_solve(p->task) || p->cols == 0 || p->batch == 0) return 0;
    int64_t bands = gl_min(gpu->multiprocessors / p->batch / p->cols, gl_ceil_div(p->n, side));
    return bands > 1 && 4 * letter_bytes(p, side * bands) <= gpu->memory_limit - 1024 ? bands : 0;
}

gl_leaves gl_plan_leaves(const gl_linalg_problem *p, const gl_gpu *gpu) {
    gl_dtype dtype = p->a.dtype;
    int64_t mailboxes = (int64_t)gpu->multiprocessors * GL_MAILBOX_BYTES;
    bool may_share = gl_makes_lu(p->task) && mailboxes <= gpu->memory_limit;
    int64_t most_rows =
        (may_share ? gpu->multiprocessors : 1) * gl_panel_threads(GL_PANEL_COLS, dtype, gpu);
    int cols = p->m <= most_rows ? GL_PANEL_COLS : GL_TILE_SIDE;
    int rows = gl_panel_threads(cols, dtype, gpu);
    /* Cholesky's leaf has a warp and a tile for each of its triangle. */
    int64_t side = gl_solve_side(dtype, gpu), tiles = side / GL_TILE_SIDE;
    int64_t bands = bands_for(p, side, gpu);
    int64_t letters = bands ? letter_bytes(p, side * bands) : 0;
    return (gl_leaves){.solve_side = side,
                       .cholesky_side = tiles * (tiles + 1) / 2 <= gl_warps_with(1, dtype, gpu)
                                            ? side
                                            : side - GL_TILE_SIDE,
                       .lu_cols = cols,
                       .lu_read_rows = rows,
                       .lu_read_cols = GL_MOVED_COLS,
                       .workspace_bytes = gl_max(letters, may_share && p->m > rows ? mailboxes : 0),
                       .vector_cols = bands ? p->cols : 0,
                       .vector_side = side * bands,
                       .granule = GL_TILE_SIDE,
                       .symmetric_side = 1024,
                       .column_time = 0.1,
                       .element_time = 4 * (double)gl_dtype_size(dtype) / gpu->bandwidth,
                       .has_slow_columns = true};
}
