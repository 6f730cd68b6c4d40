/* A leaf that computes copies its block to the workspace, in the layout that its kernel needs. */
#include "cpu/linalg/leaves.h"

#include <math.h>

#include "core/caller.h"
#include "core/determinant.h"
#include "cpu/copy.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum {
    LINE_BYTES = 64,
    LEAF_SIDE = 256,     /* of a triangle to solve for or to factor */
    VECTOR_SIDE = 4096,  /* of a triangle with one right-hand side: long rows stream best */
    WHOLE_LU_ROWS = 128, /* a matrix this short is one panel */
    LU_COLS = 48,        /* any other panel is narrow, since one thread factors it */
    SOLVE_BYTES = LEAF_SIDE * 256, /* of each worker: a triangle's height of the widest tiles */
    L1_BLOCK_BYTES = 16 << 10,
    TASK_CYCLES = 30000,
    EXCHANGED_ROWS = 256, /* at a time */
    POLLED_ROWS = 4096,   /* a taller panel polls for an interrupt */
};

static int64_t size_of(const gl_leaf *leaf) { return gl_dtype_size(leaf->whole->a.dtype); }

static const gl_sum_kernels *kernels_of(const gl_leaf *leaf) {
    return gl_kernels_for(gl_isa_in_force(), leaf->whole->a.dtype);
}

/* ---- Sharing a leaf among threads ---- */

/* Does the work of a leaf whose `in` and `out` have been narrowed to the columns from `left`. */
typedef void band_kernel(const gl_leaf *band, int64_t left, int worker);

typedef struct {
    const gl_leaf *leaf;
    band_kernel *kernel;
    int64_t width;
} banding;

static void run_band(void *context, int64_t index, int worker) {
    const banding *w = context;
    gl_leaf band = *w->leaf;
    int64_t left = index * w->width;
    band.cols = gl_min(w->width, band.cols - left);
    band.in = gl_matrix_at(band.in, 0, 0, left), band.out = gl_matrix_at(band.out, 0, 0, left);
    w->kernel(&band, left, worker);
}

/* Each column takes about `cycles`. Bands are a multiple of `unit` wide. */
static gl_status in_bands(const gl_backend *b, const gl_leaf *leaf, band_kernel *kernel,
                          double cycles, int64_t unit) {
    if (leaf->rows == 0 || leaf->cols == 0) return GL_OK;
    double total = cycles * (double)leaf->cols;
    if (total <= TASK_CYCLES) {
        kernel(leaf, 0, 0);
        return GL_OK;
    }
    banding w = {leaf, kernel, gl_round_up((int64_t)(TASK_CYCLES / cycles) + 1, unit)};
    return gl_parallel_for(gl_ceil_div(leaf->cols, w.width), gl_threads_for(total, b->context),
                           run_band, &w);
}

static gl_leaf transposed(gl_leaf leaf) {
    leaf.in = gl_matrix_transposed(leaf.in), leaf.out = gl_matrix_transposed(leaf.out);
    gl_exchange(&leaf.rows, &leaf.cols);
    return leaf;
}

static bool runs_along_rows(gl_matrix x, int64_t rows, int64_t cols) {
    return rows == 1 || (cols > 1 && gl_abs(x.cs) < gl_abs(x.rs));
}

/* ---- Copying and filling ---- */

static void copy_band(const gl_leaf *band, int64_t left, int worker) {
    (void)left, (void)worker;
    gl_copy_matrix(gl_isa_in_force(), band->out, band->in, band->rows, band->cols);
}

/* Bands follow the memory of `out`, unless that would make them few and long. */
static gl_status copy(const gl_backend *b, const void *arguments) {
    gl_leaf leaf = *(const gl_leaf *)arguments;
    if (runs_along_rows(leaf.out, leaf.rows, leaf.cols)) leaf = transposed(leaf);
    if (leaf.rows > 16 * leaf.cols) leaf = transposed(leaf);
    return in_bands(b, &leaf, copy_band, (double)(leaf.rows * size_of(&leaf)) / 8, 32);
}

static gl_status copy_between(const gl_backend *b, const gl_leaf *leaf, gl_matrix out, gl_matrix in,
                              int64_t rows, int64_t cols) {
    return copy(b, &(gl_leaf){leaf->whole, 1, rows, cols, .in = in, out});
}

/* Sets rows [top, bottom) of column j. */
static void fill(gl_matrix x, int64_t j, int64_t top, int64_t bottom, double value) {
    if (top >= bottom) return;
    x = gl_matrix_at(x, 0, top, j), x.bs = x.rs;
    if (value == 0 && x.rs == 1)
        memset(x.data, 0, (bottom - top) * gl_dtype_size(x.dtype));
    else
        for (int64_t i = 0; i < bottom - top; i++) gl_store_scalar(x, i, value);
}

static void identity_band(const gl_leaf *band, int64_t left, int worker) {
    (void)worker;
    for (int64_t j = 0; j < band->cols; j++) {
        fill(band->out, j, 0, band->rows, 0);
        fill(band->out, j, left + j, gl_min(left + j + 1, band->rows), 1);
    }
}

static void nan_band(const gl_leaf *band, int64_t left, int worker) {
    (void)left, (void)worker;
    for (int64_t j = 0; j < band->cols; j++) fill(band->out, j, 0, band->rows, NAN);
}

static void clear_above_band(const gl_leaf *band, int64_t left, int worker) {
    (void)worker;
    for (int64_t j = 0; j < band->cols; j++) fill(band->out, j, 0, left + j, 0);
}

static void clear_below_band(const gl_leaf *band, int64_t left, int worker) {
    (void)worker;
    for (int64_t j = 0; j < band->cols; j++) fill(band->out, j, left + j + 1, band->rows, 0);
}

/* Runs `kernel`; or `mirrored` on the transpose, if that follows memory. */
static gl_status fill_by(const gl_backend *b, const gl_leaf *leaf, band_kernel *kernel,
                         band_kernel *mirrored) {
    bool flips = runs_along_rows(leaf->out, leaf->rows, leaf->cols);
    gl_leaf all = flips ? transposed(*leaf) : *leaf;
    return in_bands(b, &all, flips ? mirrored : kernel, (double)(all.rows * size_of(leaf)) / 16, 1);
}

static gl_status identity(const gl_backend *b, const void *arguments) {
    return fill_by(b, arguments, identity_band, identity_band);
}

/* ---- Solving and factoring ---- */

static gl_matrix matrix_of(const gl_leaf *leaf, gl_rows x) {
    return (gl_matrix){x.data, x.rs, 1, .dtype = leaf->whole->a.dtype};
}

/* Clears the cache line that holds element j of each row, and the next `more` lines. */
static void clear_lines(gl_rows x, int64_t size, int64_t j, int more) {
    char *line = (char *)x.data + j * size / LINE_BYTES * LINE_BYTES;
    for (int64_t i = 0; i < x.count; i++)
        for (int next = 0; next <= more; next++)
            memset(line + i * x.rs * size + next * LINE_BYTES, 0, LINE_BYTES);
}

/* The number of right-hand sides that are solved together: whole tiles, of whole cache lines. */
static int64_t solved_together(const gl_leaf *leaf) {
    int64_t unit = gl_max(gl_isa_in_force()->tile_bytes, LINE_BYTES);
    return gl_max(1, L1_BLOCK_BYTES / (leaf->rows * unit)) * unit / size_of(leaf);
}

static void solve_band(const gl_leaf *band, int64_t left, int worker) {
    (void)left;
    const gl_isa *isa = gl_isa_in_force();
    int64_t size = size_of(band), width = solved_together(band);
    gl_rows x = {band->workspace + worker * (int64_t)SOLVE_BYTES, .count = band->rows};
    for (int64_t j = 0; j < band->cols; j += width) {
        x.d = gl_min(width, band->cols - j), x.rs = gl_round_up(x.d * size, LINE_BYTES) / size;
        if (x.d < x.rs) clear_lines(x, size, x.d, 0);
        gl_copy_matrix(isa, matrix_of(band, x), gl_matrix_at(band->in, 0, 0, j), x.count, x.d);
        kernels_of(band)->substitute(band->triangle, band->unit_diagonal, &x);
        gl_copy_matrix(isa, gl_matrix_at(band->out, 0, 0, j), matrix_of(band, x), x.count, x.d);
    }
}

/* `step` is the triangle's stride of 1 or -1. */
static void solve_vector(const gl_leaf *leaf, int64_t step) {
    const gl_isa *isa = gl_isa_in_force();
    gl_matrix x = {leaf->workspace, 1, .dtype = leaf->whole->a.dtype};
    if (step < 0) x = gl_rows_reversed(x, leaf->rows);
    if (leaf->out.rs == step) x = leaf->out;
    if (x.data != leaf->in.data) gl_copy_matrix(isa, x, leaf->in, leaf->rows, 1);
    kernels_of(leaf)->substitute_one(leaf->triangle, leaf->unit_diagonal, x.data, step, leaf->rows);
    if (x.data != leaf->out.data) gl_copy_matrix(isa, leaf->out, x, leaf->rows, 1);
}

static gl_status solve_lower(const gl_backend *b, const void *arguments) {
    const gl_leaf *leaf = arguments;
    int64_t step = gl_abs(leaf->triangle.cs) == 1 ? leaf->triangle.cs : leaf->triangle.rs;
    if (leaf->cols == 1 && gl_abs(step) == 1) {
        solve_vector(leaf, step);
        return GL_OK;
    }
    const gl_cpu *cpu = b->context;
    double rows = (double)leaf->rows;
    double cycles = rows * (double)size_of(leaf) * (rows / (4 * cpu->vector_bytes) + 0.25);
    return in_bands(b, leaf, solve_band, cycles, solved_together(leaf));
}

/* The columns of `x`, as rows at the start of the workspace. */
static gl_status pack_columns(const gl_backend *b, const gl_leaf *leaf, gl_matrix x, int64_t rows,
                              int64_t cols, gl_rows *columns) {
    int64_t size = size_of(leaf);
    *columns = (gl_rows){leaf->workspace, gl_cpu_pitch(rows * size) / size, cols, .d = rows};
    clear_lines(*columns, size, rows - 1, 0);
    return copy_between(b, leaf, matrix_of(leaf, *columns), gl_matrix_transposed(x), cols, rows);
}

static gl_status cholesky(const gl_backend *b, const void *arguments) {
    const gl_leaf *leaf = arguments;
    gl_rows columns;
    GL_TRY(pack_columns(b, leaf, leaf->in, leaf->rows, leaf->rows, &columns));
    kernels_of(leaf)->cholesky(&columns);
    return copy_between(b, leaf, gl_matrix_transposed(leaf->out), matrix_of(leaf, columns),
                        leaf->rows, leaf->rows);
}

/* `step` is 1 to take the pivots in order, and -1 to take them from the last. */
static void exchange_in_turn(const gl_leaf *band, int64_t step) {
    int32_t pivots[EXCHANGED_ROWS];
    for (int64_t done = 0; done < band->count; done += EXCHANGED_ROWS) {
        int64_t start = band->first + (step > 0 ? done : band->count - 1 - done);
        int64_t count = gl_min(EXCHANGED_ROWS, band->count - done);
        for (int64_t k = 0; k < count; k++) {
            int row = gl_pivot_at(band->pivots, 0, start + step * k, band->rows);
            pivots[k] = (int32_t)(row < 0 ? k : step * (row - start));
        }
        gl_matrix x = gl_matrix_at(band->out, 0, start, 0);
        x.rs *= step;
        kernels_of(band)->exchange(x, band->cols, pivots, count);
    }
}

static void exchange_band(const gl_leaf *band, int64_t left, int worker) {
    (void)left, (void)worker;
    exchange_in_turn(band, 1);
}

static void restore_band(const gl_leaf *band, int64_t left, int worker) {
    (void)left, (void)worker;
    exchange_in_turn(band, -1);
}

static gl_status exchange_by(const gl_backend *b, const gl_leaf *leaf, band_kernel *kernel) {
    double cycles = (double)leaf->count * (leaf->out.cs == 1 ? (double)size_of(leaf) / 8 : 2);
    return in_bands(b, leaf, kernel, cycles, leaf->out.cs == 1 ? 512 : 16);
}

static gl_status exchange_rows(const gl_backend *b, const void *arguments) {
    return exchange_by(b, arguments, exchange_band);
}

static gl_status restore_rows(const gl_backend *b, const void *arguments) {
    return exchange_by(b, arguments, restore_band);
}

static int64_t top_pitch(int64_t cols, int64_t size) {
    return gl_cpu_pitch(cols * size + LINE_BYTES);
}

static gl_status lu_panel(const gl_backend *b, const void *arguments) {
    const gl_leaf *leaf = arguments;
    int64_t first = leaf->first, n = leaf->count, rows = leaf->rows - first, size = size_of(leaf);
    gl_matrix panel = gl_matrix_at(leaf->out, 0, first, first);
    gl_rows columns;
    GL_TRY(pack_columns(b, leaf, panel, rows, n, &columns));
    gl_rows top = {leaf->workspace + n * columns.rs * size, top_pitch(n, size) / size, n, .d = n};
    clear_lines(top, size, n - 1, 1);
    int32_t pivots[WHOLE_LU_ROWS];
    for (int64_t k = 0; k < n; k += GL_CPU_TILE_ROWS) {
        if (rows > POLLED_ROWS) GL_TRY(gl_poll_interrupt());
        kernels_of(leaf)->lu(&columns, &top, k, pivots);
    }
    for (int64_t k = 0; k < n; k++)
        gl_set_pivot(leaf->pivots, 0, first + k, (int)first + pivots[k]);
    GL_TRY(copy_between(b, leaf, panel, matrix_of(leaf, top), n, n));
    gl_matrix below = gl_matrix_at(gl_matrix_transposed(matrix_of(leaf, columns)), 0, n, 0);
    GL_TRY(copy_between(b, leaf, gl_matrix_at(panel, 0, n, 0), below, rows - n, n));

    gl_leaf left = *leaf, right = *leaf;
    left.cols = first;
    right.cols -= first + n, right.out = gl_matrix_at(leaf->out, 0, 0, first + n);
    GL_TRY(exchange_rows(b, &left));
    return exchange_rows(b, &right);
}

/* ---- Codes ---- */

static double diagonal_at(gl_matrix x, int64_t k) {
    int64_t at = k * (x.rs + x.cs);
    return x.dtype == GL_F64 ? ((const double *)x.data)[at] : ((const float *)x.data)[at];
}

static int code_of(const gl_leaf *leaf) {
    const gl_linalg_problem *p = leaf->whole;
    for (int64_t k = 0; gl_has_lu(p->task) && k < leaf->count; k++)
        if (isinf(diagonal_at(leaf->triangle, k))) return GL_INFINITE_PIVOT;
    for (int64_t k = 0; p->task == GL_LU_SOLVE && k < leaf->count; k++)
        if (gl_pivot_at(leaf->pivots, 0, k, p->n) < 0) return GL_BAD_PIVOT;
    for (int64_t k = 0; k < leaf->count; k++) {
        double pivot = diagonal_at(leaf->triangle, k);
        if (p->task == GL_CHOLESKY ? !(pivot > 0) : pivot == 0) return (int)k + 1;
    }
    return 0;
}

static gl_status inspect(const gl_backend *b, const void *arguments) {
    (void)b;
    const gl_leaf *leaf = arguments;
    const gl_linalg_problem *p = leaf->whole;
    if (p->task != GL_DET) {
        *(int32_t *)p->codes.data = code_of(leaf);
        return GL_OK;
    }
    gl_determinant d = {1, 0};
    for (int64_t k = 0; k < leaf->count; k++) {
        double pivot = diagonal_at(leaf->triangle, k);
        gl_multiply_determinant(&d, gl_pivot_at(leaf->pivots, 0, k, p->n) == k ? pivot : -pivot);
    }
    gl_store_determinant(p, 0, d);
    return GL_OK;
}

static gl_status finish(const gl_backend *b, const void *arguments) {
    const gl_leaf *leaf = arguments;
    int code = *(const int32_t *)leaf->whole->codes.data;
    gl_report_code(leaf->whole, 0, code);
    if (code) return fill_by(b, leaf, nan_band, nan_band);
    return leaf->count ? fill_by(b, leaf, clear_above_band, clear_below_band) : GL_OK;
}

gl_leaves gl_cpu_leaves(const gl_linalg_problem *p, const gl_cpu *cpu) {
    int64_t size = gl_dtype_size(p->a.dtype), side = gl_min(p->m, p->n);
    int64_t lu_cols = p->m <= WHOLE_LU_ROWS ? WHOLE_LU_ROWS : LU_COLS;
    int64_t to_solve =
        gl_max(cpu->threads * (int64_t)SOLVE_BYTES, gl_min(side, VECTOR_SIDE) * LINE_BYTES);
    int64_t to_factor = 0;
    if (p->task == GL_CHOLESKY) {
        side = gl_min(side, LEAF_SIDE);
        to_factor = side * gl_cpu_pitch(side * size);
    } else if (p->task <= GL_SOLVE) {
        side = gl_min(side, lu_cols);
        to_factor = side * (gl_cpu_pitch(p->m * size) + top_pitch(side, size));
    }
    return (gl_leaves){copy,
                       identity,
                       solve_lower,
                       cholesky,
                       lu_panel,
                       exchange_rows,
                       inspect,
                       finish,
                       .solve_side = LEAF_SIDE,
                       .cholesky_side = LEAF_SIDE,
                       .lu_cols = lu_cols,
                       .workspace_bytes = gl_max(to_solve, to_factor),
                       .granule = 16,
                       .symmetric_side = 192,
                       .vector_cols = 1,
                       .vector_side = VECTOR_SIDE,
                       .restore_rows = restore_rows};
}
