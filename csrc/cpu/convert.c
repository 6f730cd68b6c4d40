/* convert: two axes make a plane, and tiles of planes are dealt out to the threads. */
#include "cpu/copy.h"
#include "cpu/cpu.h"
#include "cpu/threads.h"

enum {
    THREAD_BYTES = 256 << 10, /* the least traffic that repays calling in another thread */
    LEAST_TASK_BYTES = 128 << 10,
    MOST_TASK_BYTES = 4 << 20, /* large enough that threads seldom fault in the same huge page */
    TRANSPOSE_SIDE = 256,
};

typedef struct {
    const gl_convert_problem *p;
    const gl_isa *isa;
    int row_axis; /* -1 if there is only one axis; the columns are always the last */
    int64_t rows, cols, tile_rows, tile_cols, row_tiles, col_tiles, tiles, task_tiles;
} work;

/* The axis along which src is contiguous, if that is not the last; else the one before the last. */
static int choose_row_axis(const gl_tensor *src) {
    int last = src->ndim - 1, best = last;
    for (int axis = 0; axis < last; axis++)
        if (src->strides[axis] != 0 && gl_abs(src->strides[axis]) < gl_abs(src->strides[best]))
            best = axis;
    return best == last ? last - 1 : best;
}

static gl_plane tile_of(const work *w, const gl_tensor *t, int64_t plane, int64_t i, int64_t j) {
    gl_plane x = {t->data, w->row_axis < 0 ? 0 : t->strides[w->row_axis], t->strides[t->ndim - 1],
                  t->dtype, t->swapped};
    x.data += i * x.rs + j * x.cs;
    for (int axis = t->ndim - 2; axis >= 0 && plane > 0; axis--) {
        if (axis == w->row_axis) continue;
        x.data += plane % t->shape[axis] * t->strides[axis];
        plane /= t->shape[axis];
    }
    return x;
}

static void run_task(void *context, int64_t task, int worker) {
    (void)worker;
    const work *w = context;
    int64_t first = task * w->task_tiles;
    for (int64_t tile = first; tile < gl_min(first + w->task_tiles, w->tiles); tile++) {
        int64_t j = tile % w->col_tiles * w->tile_cols, band = tile / w->col_tiles;
        int64_t i = band % w->row_tiles * w->tile_rows, plane = band / w->row_tiles;
        gl_copy_plane(w->isa, tile_of(w, &w->p->dst, plane, i, j),
                      tile_of(w, &w->p->src, plane, i, j), gl_min(w->tile_rows, w->rows - i),
                      gl_min(w->tile_cols, w->cols - j));
    }
}

gl_status gl_cpu_convert(const gl_convert_problem *p) {
    const gl_tensor *src = &p->src;
    int last = src->ndim - 1;
    work w = {.p = p,
              .isa = gl_isa_in_force(),
              .row_axis = choose_row_axis(src),
              .cols = src->shape[last]};
    w.rows = w.row_axis < 0 ? 1 : src->shape[w.row_axis];
    int64_t size = 1, pair = gl_dtype_size(src->dtype) + gl_dtype_size(p->dst.dtype);
    for (int axis = 0; axis <= last; axis++) size *= src->shape[axis];

    int threads = (int)gl_max(1, gl_min(gl_get_num_threads(), size / (THREAD_BYTES / pair)));
    int64_t task_size =
        gl_min(gl_max(size / (4 * threads), LEAST_TASK_BYTES / pair), MOST_TASK_BYTES / pair);
    task_size = gl_round_up(task_size, 64);
    bool across = w.rows > 1 && gl_abs(src->strides[w.row_axis]) < gl_abs(src->strides[last]);
    w.tile_cols = gl_min(w.cols, across ? task_size / gl_min(w.rows, TRANSPOSE_SIDE) : task_size);
    if (across && w.tile_cols < w.cols) w.tile_cols = gl_round_up(w.tile_cols, 32);
    w.tile_rows = gl_min(w.rows, gl_max(across ? TRANSPOSE_SIDE : 1, task_size / w.tile_cols));
    w.row_tiles = gl_ceil_div(w.rows, w.tile_rows);
    w.col_tiles = gl_ceil_div(w.cols, w.tile_cols);
    w.tiles = size / (w.rows * w.cols) * w.row_tiles * w.col_tiles;
    w.task_tiles = gl_max(1, task_size / (w.tile_rows * w.tile_cols));
    return gl_parallel_for(gl_ceil_div(w.tiles, w.task_tiles), threads, run_task, &w);
}
