#include "offer/doubts.h"

#include <math.h>
#include <stdlib.h>

#include "cpu/threads.h"
#include "offer/scan.h"

enum { TASK_ELEMENTS = 1 << 15 };

/* A task walks along BAND rows together, which suits either order. Threads share a PANEL of them.
 */
enum { BAND = 16, PANEL = 16 * BAND };

typedef struct {
    /* A pivot must keep this much of the numbers that cancelled to leave it. In float64 that is
     * 2^16 rounding errors, and about one random matrix in 10^10 falls short. float32 can spare
     * 2^4. */
    double least_share;
    /* Within this range, a pivot's reciprocal and the product of two are normal numbers. */
    double least_pivot, largest_pivot;
} limits;

typedef struct {
    const gl_linalg_problem *p;
    int64_t cols, task_cols;
    atomic_bool *doubts;
} inspection;

static inline bool is_safe(const gl_linalg_problem *p, double pivot, double cancelled) {
    limits l = p->a.dtype == GL_F64 ? (limits){0x1p-36, 0x1p-500, 0x1p500}
                                    : (limits){0x1p-19, 0x1p-60, 0x1p60};
    return (pivot > l.least_share * cancelled) & (pivot > l.least_pivot) &
           (pivot < l.largest_pivot);
}

static inline double value_at(gl_matrix x, int64_t index, int64_t i, int64_t j) {
    int64_t at = index * x.bs + i * x.rs + j * x.cs;
    return x.dtype == GL_F64 ? ((const double *)x.data)[at] : ((const float *)x.data)[at];
}

static inline double size_at(gl_matrix x, int64_t index, int64_t i, int64_t j) {
    return fabs(value_at(x, index, i, j));
}

/* Of the first `rows` entries of column j. */
static inline double sum_of_sizes(gl_matrix x, int64_t index, int64_t rows, int64_t j) {
    double sum = 0;
    for (int64_t i = 0; i < rows; i++) sum += size_at(x, index, i, j);
    return sum;
}

typedef struct {
    gl_matrix factor;
    int64_t known, end; /* the panel's rows are those between */
    double *y;
} substitution;

/* Gives each y of a band the terms of those that are known. */
static void substitute(void *context, int64_t band, int worker) {
    (void)worker;
    const substitution s = *(const substitution *)context;
    int64_t first = s.known + band * BAND, rows = gl_min(BAND, s.end - first);
    double sums[BAND] = {0};
    for (int64_t j = 0; j < s.known; j++)
        for (int64_t i = 0; i < rows; i++) sums[i] -= value_at(s.factor, 0, first + i, j) * s.y[j];
    for (int64_t i = 0; i < rows; i++) s.y[first + i] = sums[i];
}

/* Small pivots magnify the errors of later ones. This estimates by how much: it solves L y = d,
 * where d holds the roots of the diagonal of `a`, with the signs that make y grow most. */
static bool magnified_pivots_are_safe(const gl_linalg_problem *p, int64_t index) {
    double few[GL_STACK_SIDE], *y = p->n <= GL_STACK_SIDE ? few : malloc((size_t)p->n * sizeof *y);
    bool safe = y;
    for (int64_t k = 0; safe && k < p->n; k++) {
        int64_t known = k / PANEL * PANEL;
        if (known && k == known) {
            substitution s = {gl_matrix_at(p->out, index, 0, 0), k, gl_min(k + PANEL, p->n), y};
            (void)gl_parallel_for(gl_ceil_div(s.end - k, BAND), gl_get_num_threads(), substitute,
                                  &s);
        }
        double sum = known ? y[k] : 0, pivot = size_at(p->out, index, k, k);
        for (int64_t j = known; j < k; j++) sum -= value_at(p->out, index, k, j) * y[j];
        sum += copysign(sqrt(size_at(p->a, index, k, k)), sum);
        safe = is_safe(p, pivot * pivot, sum * sum);
        y[k] = sum / pivot;
    }
    if (y != few) free(y);
    return safe;
}

/* Cholesky succeeds unless `a`, scaled to a unit diagonal, has a tiny eigenvalue. None is under a
 * third of that matrix's determinant, which is cheap, and settles most small matrices. */
static inline bool cholesky_is_safe(const gl_linalg_problem *p, int64_t index) {
    double determinant = 1;
    bool safe = true;
    for (int64_t k = 0; k < p->n; k++) {
        double pivot = size_at(p->out, index, k, k), diagonal = size_at(p->a, index, k, k);
        safe &= is_safe(p, pivot * pivot, diagonal);
        determinant *= pivot * pivot / diagonal;
    }
    return safe && (is_safe(p, determinant, 3) || magnified_pivots_are_safe(p, index));
}

/* No multiplier of LU exceeds 1. So the terms of a pivot are bounded by its column of U, and its
 * reciprocal by the sum along its row of the inverse. Values are sorted, so the largest in size is
 * at one end. */
static inline bool column_is_safe(const gl_linalg_problem *p, int64_t index, int64_t k) {
    if (p->task == GL_CHOLESKY) return cholesky_is_safe(p, index);
    if (gl_is_solve(p->task)) return isfinite(sum_of_sizes(p->out, index, p->n, k));
    if (p->task >= GL_EIGH && p->m > GL_STACK_SIDE)
        return isfinite(value_at(p->values, index, k, 0));
    if (p->task >= GL_EIGH)
        return is_safe(p, size_at(p->values, index, k, 0),
                       size_at(p->values, index, 0, 0) + size_at(p->values, index, p->n - 1, 0));
    if (p->task == GL_INV)
        return is_safe(p, 1 / sum_of_sizes(gl_matrix_transposed(p->out), index, p->n, k),
                       sum_of_sizes(p->a, index, p->n, k));
    return is_safe(p, size_at(p->out, index, k, k), sum_of_sizes(p->out, index, k, k));
}

/* A task takes some columns of one matrix, or those of several. Cholesky's count as one. */
static void inspect(void *context, int64_t task, int worker) {
    (void)worker;
    const inspection s = *(const inspection *)context;
    const gl_linalg_problem p = *s.p;
    int64_t first = task * s.task_cols, index = first / s.cols, k = first % s.cols;
    for (int64_t left = gl_min(s.task_cols, p.batch * s.cols - first); left > 0; left--) {
        gl_mark_if(!column_is_safe(&p, index, k), &s.doubts[index]);
        if (++k == s.cols) k = 0, index++;
    }
}

static bool has_specials(const gl_linalg_problem *p, int64_t cols) {
    return gl_scan(p->out, p->batch, p->m, cols, GL_WHOLE, GL_ANY_NORMAL) & GL_HAS_LARGE;
}

void gl_mark_doubts(const gl_linalg_problem *p, atomic_bool *doubts) {
    bool solves = gl_is_solve(p->task);
    if (solves && !has_specials(p, p->cols)) return;
    /* In a square LU, whatever is not finite reaches a pivot. */
    if (p->task == GL_LU_FACTOR && p->m != p->n && has_specials(p, p->n))
        for (int64_t index = 0; index < p->batch; index++) gl_mark_if(true, &doubts[index]);
    inspection s = {p,
                    solves                   ? p->cols
                    : p->task == GL_CHOLESKY ? 1
                                             : gl_min(p->m, p->n),
                    gl_max(TASK_ELEMENTS / p->n, 64), doubts};
    (void)gl_parallel_for(gl_ceil_div(p->batch * s.cols, s.task_cols), gl_get_num_threads(),
                          inspect, &s);
}

void gl_mark_pivots(const gl_linalg_problem *p, gl_matrix terms, atomic_bool *doubts) {
    for (int64_t index = 0; index < p->batch; index++)
        for (int64_t k = 0; k < p->n; k++)
            gl_mark_if(!is_safe(p, size_at(terms, index, k, 0), size_at(terms, index, k, 1)),
                       &doubts[index]);
}

typedef struct {
    gl_matrix x;
    int64_t rows, cols, bands;
    bool is_symmetric; /* so only its lower triangle is read */
    double *sums;      /* of the sizes along each row of each matrix */
} row_sums;

static void sum_band(void *context, int64_t task, int worker) {
    (void)worker;
    const row_sums s = *(const row_sums *)context;
    int64_t index = task / s.bands, first = task % s.bands * BAND;
    int64_t rows = gl_min(BAND, s.rows - first);
    double sums[BAND] = {0};
    for (int64_t j = 0; j < s.cols; j++)
        for (int64_t i = first; i < first + rows; i++)
            sums[i - first] +=
                s.is_symmetric && j > i ? size_at(s.x, index, j, i) : size_at(s.x, index, i, j);
    for (int64_t i = 0; i < rows; i++) s.sums[index * s.rows + first + i] = sums[i];
}

/* If both sides are scaled, the values spread as the square of the rows. */
static void mark_graded_rows(const gl_linalg_problem *p, gl_matrix x, int64_t rows, int64_t cols,
                             atomic_bool *doubts) {
    row_sums s = {x,
                  rows,
                  cols,
                  gl_ceil_div(rows, BAND),
                  p->task == GL_EIGH,
                  malloc((size_t)(p->batch * rows) * sizeof *s.sums)};
    if (s.sums) (void)gl_parallel_for(p->batch * s.bands, gl_get_num_threads(), sum_band, &s);
    for (int64_t index = 0; index < p->batch; index++) {
        double largest = 0, least = INFINITY, total = 0;
        for (int64_t i = 0; s.sums && i < rows; i++) {
            double sum = s.sums[index * rows + i];
            largest = fmax(largest, sum), least = fmin(least, sum), total += sum;
        }
        gl_mark_if(!isfinite(total) || !is_safe(p, least, largest * (largest / least)),
                   &doubts[index]);
    }
    free(s.sums);
}

void gl_mark_graded(const gl_linalg_problem *p, atomic_bool *doubts) {
    mark_graded_rows(p, p->a, p->m, p->n, doubts);
    if (p->task == GL_SVD) mark_graded_rows(p, gl_matrix_transposed(p->a), p->n, p->m, doubts);
}
