#include "cpu/epilogue.h"

#include "cpu/copy.h"
#include "cpu/threads.h"

enum { STAGE_BYTES = 4 << 10, ADDED_COLS = 1024 };

static bool is_usable(gl_matrix x, gl_dtype sum, int64_t cols) {
    return !x.data || (x.dtype == sum && (x.cs == 0 || gl_is_row_major(x, cols)));
}

/* An addend as the kernel takes it: in place, or converted into `stage`. */
static gl_matrix usable(const gl_isa *isa, gl_matrix x, void *stage, gl_dtype sum, int64_t rows,
                        int64_t cols) {
    if (is_usable(x, sum, cols)) return x;
    gl_matrix copy = gl_dense_matrix(stage, sum, rows, cols);
    if (x.rs == 0) rows = 1, copy.rs = 0;
    if (x.cs == 0) cols = 1, copy.cs = 0, copy.rs = copy.rs != 0;
    gl_copy_matrix(isa, copy, x, rows, cols);
    return copy;
}

/* All of c is read before any of out is written, as the two may be one view. */
static void finish_piece(const gl_isa *isa, gl_epilogue e, gl_matrix sums, int64_t rows,
                         int64_t cols) {
    _Alignas(64) char c[STAGE_BYTES], bias[STAGE_BYTES];
    gl_matrix out = e.out;
    bool direct = out.dtype == sums.dtype && gl_is_row_major(out, cols);
    e.c = usable(isa, e.c, c, sums.dtype, rows, cols);
    e.bias = usable(isa, e.bias, bias, sums.dtype, rows, cols);
    if (!direct) e.out = sums;
    gl_kernels_for(isa, sums.dtype)->combine(&e, sums, rows, cols);
    if (!direct) gl_copy_matrix(isa, out, sums, rows, cols);
}

static void finish_matrix(const gl_isa *isa, const gl_epilogue *e, gl_matrix sums, int64_t rows,
                          int64_t cols) {
    int64_t room = STAGE_BYTES / gl_dtype_size(sums.dtype);
    /* A piece of a transposed result is several rows high, so as to fill whole cache lines. */
    bool across = rows > 1 && gl_abs(e->out.rs) < gl_abs(e->out.cs);
    int64_t width = gl_min(cols, across ? room / gl_min(rows, 32) : room), height = room / width;
    for (int64_t i = 0; i < rows; i += height)
        for (int64_t j = 0; j < cols; j += width)
            finish_piece(isa, gl_epilogue_at(*e, 0, i, j), gl_matrix_at(sums, 0, i, j),
                         gl_min(height, rows - i), gl_min(width, cols - j));
}

/* Joins each matrix's rows into one where every operand allows, and lets the batch be the rows. */
static void join_rows(gl_matrix *const views[4], int64_t *batch, int64_t *rows, int64_t *cols) {
    for (int i = 0; i < 4; i++) {
        const gl_matrix *x = views[i];
        if (x->data && *rows > 1 && *cols > 1 && x->rs != *cols * x->cs) return;
    }
    if (*cols == 1 && *rows > 1 && views[0]->rs != 1) return; /* sums must stay contiguous */
    for (int i = 0; i < 4; i++) {
        if (*cols == 1 && *rows > 1) views[i]->cs = views[i]->rs;
        views[i]->rs = views[i]->bs;
    }
    *cols *= *rows, *rows = *batch, *batch = 1;
}

void gl_finish(const gl_isa *isa, const gl_epilogue *epilogue, gl_matrix sums, int64_t batch,
               int64_t rows, int64_t cols) {
    gl_epilogue e = *epilogue;
    gl_matrix *const views[4] = {&sums, &e.c, &e.bias, &e.out};
    join_rows(views, &batch, &rows, &cols);
    join_rows(views, &batch, &rows, &cols);
    if (rows < batch) { /* fewer calls with the two axes exchanged */
        for (int i = 0; i < 4; i++) gl_exchange(&views[i]->rs, &views[i]->bs);
        gl_exchange(&rows, &batch);
    }
    for (int64_t index = 0; index < batch; index++) {
        gl_epilogue one = gl_epilogue_at(e, index, 0, 0);
        finish_matrix(isa, &one, gl_matrix_at(sums, index, 0, 0), rows, cols);
    }
}

typedef struct {
    const gl_isa *isa;
    gl_matrix slices; /* one to a row */
    int64_t count, length;
} addition;

/* The total is the product of a row of ones and the matrix of slices. */
static void add_columns(void *context, int64_t task, int worker) {
    (void)worker;
    static const float one_f32 = 1;
    static const double one_f64 = 1;
    const addition *w = context;
    gl_dtype sum = w->slices.dtype;
    int64_t left = task * ADDED_COLS;
    gl_block q = {.batch = 1,
                  .m = 1,
                  .n = gl_min(ADDED_COLS, w->length - left),
                  .k = w->count - 1,
                  .a.data = sum == GL_F64 ? (void *)&one_f64 : (void *)&one_f32,
                  .b = gl_matrix_at(w->slices, 0, 1, left),
                  .dst = gl_matrix_at(w->slices, 0, 0, left),
                  .b_panel = w->isa->tile_bytes / gl_dtype_size(sum),
                  .alpha = 1,
                  .add = true};
    gl_run_block(w->isa, sum, false, &q);
}

gl_status gl_add_slices(const gl_isa *isa, gl_matrix slices, int64_t count, int64_t length,
                        int threads) {
    if (count == 1) return GL_OK;
    addition w = {isa, slices, count, length};
    return gl_parallel_for(gl_ceil_div(length, ADDED_COLS), threads, add_columns, &w);
}
