#include "cpu/gemm/epilogue.h"

#include <string.h>

#include "cpu/copy.h"
#include "cpu/simd/inline.h"
#include "cpu/threads.h"

enum { STAGE_BYTES = 4 << 10, ADDED_COLS = 1024 };

static bool is_usable(gl_matrix x, gl_dtype sum, int64_t cols) {
    bool repeats = x.cs == 0 && !gl_dtype_is_complex(sum);
    return !x.data || (x.dtype == sum && (repeats || gl_is_row_major(x, cols)));
}

/* An addend as the kernel takes it: in place, or converted into `stage`. */
static gl_matrix usable(const gl_isa *isa, gl_matrix x, void *stage, gl_dtype sum, int64_t rows,
                        int64_t cols) {
    if (is_usable(x, sum, cols)) return x;
    gl_matrix copy = gl_dense_matrix(stage, sum, rows, cols);
    if (x.rs == 0) rows = 1, copy.rs = 0;
    if (x.cs == 0 && !gl_dtype_is_complex(sum)) cols = 1, copy.cs = 0, copy.rs = copy.rs != 0;
    gl_copy_matrix(isa, copy, x, rows, cols);
    return copy;
}

static gl_dtype working_dtype(const gl_epilogue *e, gl_matrix sums) {
    if (gl_dtype_is_complex(e->out.dtype)) return gl_complex_dtype(sums.dtype);
    return sums.dtype;
}

/* All of c is read before any of out is written, as the two may be one view. */
static void finish_piece(const gl_isa *isa, gl_epilogue e, gl_matrix sums, int64_t rows,
                         int64_t cols) {
    _Alignas(64) char c[STAGE_BYTES], bias[STAGE_BYTES], result[STAGE_BYTES];
    sums = usable(isa, sums, result, working_dtype(&e, sums), rows, cols);
    gl_matrix out = e.out;
    bool direct = out.dtype == sums.dtype && gl_is_row_major(out, cols);
    e.c = usable(isa, e.c, c, sums.dtype, rows, cols);
    e.bias = usable(isa, e.bias, bias, sums.dtype, rows, cols);
    if (!direct) e.out = gl_dense_matrix(result, sums.dtype, rows, cols);
    gl_kernels_for(isa, sums.dtype)->combine(&e, &sums, rows, cols);
    if (!direct) gl_copy_matrix(isa, out, e.out, rows, cols);
}

static void finish_matrix(const gl_isa *isa, const gl_epilogue *e, gl_matrix sums, int64_t rows,
                          int64_t cols) {
    int64_t room = STAGE_BYTES / gl_dtype_size(working_dtype(e, sums));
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

void gl_finish_column(const gl_isa *isa, const gl_epilogue *e, void *sums, gl_dtype sum,
                      int64_t rows) {
    gl_matrix row = gl_dense_matrix(sums, sum, 1, rows);
    gl_epilogue t = {gl_matrix_transposed(e->c),
                     gl_matrix_transposed(e->bias),
                     gl_matrix_transposed(e->out),
                     e->alpha,
                     e->beta,
                     e->activation,
                     e->alpha_imag,
                     e->beta_imag};
    if (t.out.dtype == sum && t.out.cs == 1 && is_usable(t.c, sum, rows) &&
        is_usable(t.bias, sum, rows))
        gl_kernels_for(isa, sum)->combine(&t, &row, 1, rows);
    else
        gl_finish(isa, &t, row, 1, 1, rows);
}

static bool only_rounds(const gl_epilogue *e) {
    return gl_only_scales(e) && e->alpha == 1 && e->alpha_imag == 0;
}

/* ---- Symmetric products ---- */

typedef struct {
    const gl_isa *isa;
    const gl_gemm_problem *p;
    gl_matrix sums;
    gl_extent block;
} finishing;

static gl_matrix sums_at(const finishing *f, int64_t i, int64_t j) {
    return gl_matrix_at(f->sums, 0, i - f->block.i, j - f->block.j);
}

static void finish_or_copy(const finishing *f, const gl_epilogue *e, gl_matrix sums, int64_t rows,
                           int64_t cols) {
    if (only_rounds(e))
        gl_copy_matrices(f->isa, e->out, sums, f->block.batch, rows, cols);
    else
        gl_finish(f->isa, e, sums, f->block.batch, rows, cols);
}

/* Rows [top, bottom) and columns [left, right), and with `mirrored` their image too. */
static void finish_rectangle(const finishing *f, int64_t top, int64_t bottom, int64_t left,
                             int64_t right, bool mirrored) {
    if (top >= bottom || left >= right) return;
    gl_matrix sums = sums_at(f, top, left);
    gl_epilogue e = gl_epilogue_at(f->p->epilogue, f->block.index, top, left);
    finish_or_copy(f, &e, sums, bottom - top, right - left);
    if (!mirrored) return;
    e = gl_epilogue_at(gl_gemm_transposed(f->p).epilogue, f->block.index, top, left);
    sums.conj = f->p->symmetry == GL_HERMITIAN && gl_dtype_is_complex(sums.dtype);
    finish_or_copy(f, &e, sums, bottom - top, right - left);
}

/* Copies the lower triangle of square matrices over the upper one. With `conj`, it inverts the last
 * part's sign, which is in the top bit of the last word. */
INLINE void mirror_sized(int size, bool conj, gl_matrix x, int64_t batch, int64_t side) {
    for (int64_t index = 0; index < batch; index++) {
        char *matrix = (char *)x.data + index * x.bs * size;
        for (int64_t i = 1; i < side; i++)
            for (int64_t j = 0; j < i; j++) {
                uint64_t bits[2] = {0};
                memcpy(bits, matrix + (i * x.rs + j) * size, size);
                if (conj) bits[size / 16] ^= (uint64_t)1 << 63;
                memcpy(matrix + (j * x.rs + i) * size, bits, size);
            }
    }
}

static void make_diagonal_real(gl_matrix x, int64_t batch, int64_t side) {
    GL_ASSERT_CASES(GL_COMPLEX_DTYPES, 1 << GL_C64 | 1 << GL_C128);
    for (int64_t index = 0; index < batch; index++)
        for (int64_t i = 0; i < side; i++) {
            int64_t at = 2 * (index * x.bs + i * (x.rs + x.cs)) + 1;
            if (x.dtype == GL_C64) ((float *)x.data)[at] = 0;
            if (x.dtype == GL_C128) ((double *)x.data)[at] = 0;
        }
}

void gl_mirror(gl_matrix x, gl_symmetry symmetry, int64_t batch, int64_t side) {
    bool conj = symmetry == GL_HERMITIAN && gl_dtype_is_complex(x.dtype);
    switch (gl_dtype_size(x.dtype)) {
    case 4: mirror_sized(4, false, x, batch, side); break;
    case 8: mirror_sized(8, conj, x, batch, side); break;
    default: mirror_sized(16, conj, x, batch, side); break;
    }
    if (conj) make_diagonal_real(x, batch, side);
}

/* Rows and columns [first, end). */
static void finish_square(const finishing *f, int64_t first, int64_t end) {
    const gl_gemm_problem *p = f->p;
    if (!p->triangle) {
        gl_mirror(sums_at(f, first, first), p->symmetry, f->block.batch, end - first);
        finish_rectangle(f, first, end, first, end, false);
        return;
    }
    bool upper = p->triangle == GL_UPPER, hermitian = p->symmetry == GL_HERMITIAN;
    if (hermitian) make_diagonal_real(sums_at(f, first, first), f->block.batch, end - first);
    for (int64_t i = first; i < end; i++)
        finish_rectangle(f, i, i + 1, upper ? i : first, upper ? end : i + 1, false);
    if (hermitian)
        make_diagonal_real(gl_matrix_at(p->epilogue.out, f->block.index, first, first),
                           f->block.batch, end - first);
}

void gl_finish_block(const gl_isa *isa, const gl_gemm_problem *p, gl_matrix sums, gl_extent block) {
    if (!p->symmetry) {
        gl_epilogue e = gl_epilogue_at(p->epilogue, block.index, block.i, block.j);
        if (only_rounds(&e) && block.batch == 1 && e.out.cs == 1)
            gl_copy_matrix(isa, e.out, sums, block.rows, block.cols);
        else
            gl_finish(isa, &e, sums, block.batch, block.rows, block.cols);
        return;
    }
    finishing f = {isa, p, sums, block};
    int64_t top = block.i, bottom = top + block.rows, left = block.j, right = left + block.cols;
    /* The diagonal crosses rows [first, end), if any. */
    int64_t first = gl_max(top, left), end = gl_min(bottom, right);
    if (first < end) finish_square(&f, first, end);
    if (p->triangle == GL_UPPER) {
        finish_rectangle(&f, top, gl_min(first, bottom), left, right, false);
        finish_rectangle(&f, first, end, end, right, false);
    } else {
        finish_rectangle(&f, first, end, left, first, !p->triangle);
        finish_rectangle(&f, gl_max(end, top), bottom, left, right, !p->triangle);
    }
}

/* ---- The split-K reduction ---- */

typedef struct {
    const gl_isa *isa;
    gl_matrix partials; /* one to a row */
    int64_t count, length;
} addition;

/* The total is the product of a row of ones and the matrix of partials. */
static void add_columns(void *context, int64_t task, int worker) {
    (void)worker;
    static const float one_f32 = 1;
    static const double one_f64 = 1;
    const addition *w = context;
    gl_dtype sum = w->partials.dtype;
    int64_t left = task * ADDED_COLS;
    gl_block q = {.batch = 1,
                  .m = 1,
                  .n = gl_min(ADDED_COLS, w->length - left),
                  .k = w->count - 1,
                  .a.data = sum == GL_F64 ? (void *)&one_f64 : (void *)&one_f32,
                  .b = gl_matrix_at(w->partials, 0, 1, left),
                  .dst = gl_matrix_at(w->partials, 0, 0, left),
                  .b_panel = w->isa->tile_bytes / gl_dtype_size(sum),
                  .alpha = 1,
                  .add = true};
    gl_run_block(w->isa, sum, false, &q);
}

gl_status gl_add_partials(const gl_isa *isa, gl_matrix partials, int64_t count, int64_t length,
                          int threads) {
    if (count == 1) return GL_OK;
    addition w = {isa, partials, count, length};
    return gl_parallel_for(gl_ceil_div(length, ADDED_COLS), threads, add_columns, &w);
}
