/* LAPACK works in place, and only it can say how a doubtful matrix fails. So the work is done in
 * temporaries, which replace the operands once nothing is in doubt. */
#include <stdlib.h>

#include "core/normalise.h"
#include "core/overlap.h"
#include "cpu/threads.h"
#include "offer/condition.h"
#include "offer/host_linalg.h"
#include "offer/linalg_call.h"
#include "offer/sides.h"
#include "offer/triangle.h"

enum { BAND = 64 }; /* the rows or columns of a task */

/* LAPACK estimates a condition number by about ten solves, on one thread. A GPU gains only once the
 * matrix is too large for that thread's cache. */
static const double ESTIMATE_SPEED = 0.04;
enum { LEAST_ESTIMATED = 1800 };

/* POTRS calls TRSM even for one vector, and that packs the whole triangle on one thread. */
static const double FEW_COLUMNS_SPEED = 0.17;

/* Each temporary that is needed has memory from malloc. These pivots count from 0. */
typedef struct {
    const gl_lapack_problem *p;
    gl_site *site;
    gl_matrix factor, x, pivots;
} job;

#define SHAPE(rows, cols) ((const int64_t[]){1, rows, cols})

/* An inverse is solved for by rows, which makes the same residual small as LAPACK does. */
static gl_matrix destination(const gl_lapack_problem *p) {
    return p->inverts ? gl_matrix_transposed(p->a) : p->b;
}

/* To the triangle of `a` that the routine names, from a matrix in the same order. */
static void copy_triangle(const gl_lapack_problem *p, gl_matrix from) {
    gl_matrix to = p->a;
    int64_t n = p->n - p->unit_diagonal, i = p->unit_diagonal && !p->upper;
    int64_t j = p->unit_diagonal && p->upper;
    bool by_rows = to.rs != 1;
    to = gl_matrix_at(to, 0, i, j), from = gl_matrix_at(from, 0, i, j);
    gl_tensor dst = gl_matrix_tensor(by_rows ? to : gl_matrix_transposed(to), GL_CPU, 1, n, n);
    gl_tensor src = gl_matrix_tensor(by_rows ? from : gl_matrix_transposed(from), GL_CPU, 1, n, n);
    if (n) (void)gl_write_triangle(by_rows != p->upper ? GL_LOWER : GL_UPPER, &dst, &src);
}

/* Returns false if one is then not the index of a row, counting from `first`. */
static bool copy_pivots(const gl_lapack_problem *p, gl_matrix to, gl_matrix from, int first) {
    for (int64_t k = 0; k < gl_min(p->m, p->n); k++) {
        int row = gl_pivot_at(from, 0, k, p->m + !first) - !first;
        if (row < 0) return false;
        gl_set_pivot(to, 0, k, row + first);
    }
    return true;
}

static double element(gl_matrix x) {
    return x.dtype == GL_F64 ? *(const double *)x.data : *(const float *)x.data;
}

static void in_bands(job *j, int64_t length, void (*task)(void *, int64_t, int)) {
    (void)gl_parallel_for(gl_ceil_div(length, BAND), gl_get_num_threads(), task, j);
}

/* Multiplies x by alpha, or sets it to the identity. */
static void fill_band(void *context, int64_t band, int worker) {
    (void)worker;
    const gl_lapack_problem p = *((const job *)context)->p;
    gl_matrix x = ((const job *)context)->x;
    bool by_rows = x.rs != 1;
    if (by_rows) x = gl_matrix_transposed(x);
    for (int64_t j = band * BAND; j < gl_min((band + 1) * BAND, by_rows ? p.n : p.cols); j++) {
        for (int64_t i = 0; i < (by_rows ? p.cols : p.n); i++) {
            gl_matrix at = gl_matrix_at(x, 0, i, j);
            gl_store_scalar(at, 0, p.inverts ? i == j : p.alpha * element(at));
        }
    }
}

/* Applies the row swaps, last first, to as many columns at a time as are adjacent in memory. */
static void undo_swaps(void *context, int64_t band, int worker) {
    (void)worker;
    const job t = *(const job *)context;
    int64_t n = t.p->n, end = gl_min((band + 1) * BAND, t.p->cols);
    int64_t width = t.x.rs == 1 ? 1 : end - band * BAND;
    for (int64_t first = band * BAND; first < end; first += width) {
        for (int64_t k = n - 1; k >= 0; k--) {
            int64_t other = gl_pivot_at(t.pivots, 0, k, n);
            for (int64_t j = first; j < first + width; j++) {
                gl_matrix here = gl_matrix_at(t.x, 0, k, j), there = gl_matrix_at(t.x, 0, other, j);
                double kept = element(here);
                gl_store_scalar(here, 0, element(there));
                gl_store_scalar(there, 0, kept);
            }
        }
    }
}

static gl_linalg_problem factoring(const gl_lapack_problem *p, gl_matrix out, gl_matrix pivots) {
    return (gl_linalg_problem){p->solve == GL_LU_SOLVE ? GL_LU_FACTOR : GL_CHOLESKY,
                               .batch = 1,
                               p->m,
                               p->n,
                               .a = p->a,
                               .out = out,
                               .pivots = pivots};
}

static gl_linalg_problem solving(const gl_lapack_problem *p, gl_matrix a, gl_matrix b,
                                 gl_matrix x) {
    return (gl_linalg_problem){p->solve, .batch = 1,       p->n,   p->n, p->cols,
                               p->upper, p->unit_diagonal, .a = a, b,    x};
}

/* The functions that return text give null, or why the call must be passed on. */

static const char *perform(const job *j, gl_linalg_problem step) {
    atomic_bool is_doubtful = false;
    const char *why = gl_perform_offered(j->site, &step, &is_doubtful);
    return why ? why : is_doubtful ? GL_DOUBTFUL : 0;
}

static const char *solve(job *j) {
    const gl_lapack_problem *p = j->p;
    if (!p->inverts) gl_copy_offered(j->x, p->b, SHAPE(p->n, p->cols));
    if (p->inverts || p->alpha != 1) in_bands(j, j->x.rs != 1 ? p->n : p->cols, fill_band);
    gl_linalg_problem step = solving(p, p->factors ? j->factor : p->a, j->x, j->x);
    if (p->solve == GL_CHO_SOLVE || !(p->is_transposed || p->inverts))
        return step.pivots = j->pivots, perform(j, step);
    step.task = GL_SOLVE_TRIANGULAR, step.a = gl_matrix_transposed(step.a);
    if (!j->pivots.data) return step.upper = !step.upper, perform(j, step);
    /* Whatever is not finite after the first solve stays so. */
    const char *why = gl_perform_offered(j->site, &step, 0);
    step.upper = step.unit_diagonal = true;
    if (!why) why = perform(j, step);
    if (!why) in_bands(j, p->cols, undo_swaps);
    return why;
}

static const char *compute(job *j) {
    const gl_lapack_problem *p = j->p;
    bool has_lu = p->solve == GL_LU_SOLVE;
    gl_matrix pivots = {.dtype = GL_I32};
    if ((p->factors && !gl_allocate_like(j->site, p->a, SHAPE(p->m, p->n), &j->factor)) ||
        (p->cols && !gl_allocate_like(j->site, destination(p), SHAPE(p->n, p->cols), &j->x)) ||
        (has_lu && !gl_allocate_like(j->site, pivots, SHAPE(gl_min(p->m, p->n), 1), &j->pivots)))
        return GL_NO_ROOM;
    if (has_lu && !p->factors && !copy_pivots(p, j->pivots, p->pivots, 0))
        return "a pivot is not the number of a row";
    const char *why = p->factors ? perform(j, factoring(p, j->factor, j->pivots)) : 0;
    return why || !p->cols ? why : solve(j);
}

static void deliver(const job *j) {
    const gl_lapack_problem *p = j->p;
    if (j->factor.data && !j->pivots.data) copy_triangle(p, j->factor);
    if (j->factor.data && j->pivots.data) {
        gl_copy_offered(p->a, j->factor, SHAPE(p->m, p->n));
        copy_pivots(p, p->pivots, j->pivots, 1);
    }
    if (p->inverts && !j->pivots.data)
        copy_triangle(p, gl_matrix_transposed(j->x));
    else if (p->cols)
        gl_copy_offered(destination(p), j->x, SHAPE(p->n, p->cols));
}

static const char *check(const gl_lapack_problem *p) {
    gl_tensor a, b, pivots;
    const char *why = gl_describe_offered(p->a, GL_CPU, 1, p->m, p->n, &a);
    if (!why) why = gl_describe_offered(p->b, GL_CPU, 1, p->n, p->cols, &b);
    if (!why) why = gl_describe_offered(p->pivots, GL_CPU, 1, gl_min(p->m, p->n), 1, &pivots);
    return why || !b.data || !gl_tensors_overlap(&a, &b) ? why : GL_OVERLAP;
}

/* Its larger step decides. The speeds are OpenBLAS's on 16 cores of a Xeon. */
static const char *choose_site(gl_site *site, const gl_offer *offer) {
    const gl_lapack_problem *p = offer->lapack;
    gl_linalg_problem step = solving(p, p->a, destination(p), destination(p));
    double speed = p->solve == GL_SOLVE_TRIANGULAR ? 4 : 2;
    if (p->inverts) speed *= p->solve == GL_LU_SOLVE ? 0.5 : 1.5;
    if (p->factors && 4 * p->cols < p->n) step = factoring(p, p->a, p->pivots), speed = 1.25;
    if (step.task == GL_CHO_SOLVE && p->cols <= GL_FEW_COLUMNS) speed = FEW_COLUMNS_SPEED;
    if (p->rcond.data) step.cols = 1, speed = ESTIMATE_SPEED;
    const char *why = p->rcond.data && p->n < LEAST_ESTIMATED
                          ? GL_TOO_SMALL
                          : gl_seek_gpu(site, offer, &step, speed);
    return offer->always ? 0 : why;
}

gl_verdict gl_take_lapack(const gl_offer *offer) {
    GL_CLEANUP(gl_leave_site) gl_site site = GL_CPU_SITE;
    job j = {offer->lapack, .site = &site};
    const char *why = check(j.p);
    if (!why) why = choose_site(&site, offer);
    if (!why) why = j.p->rcond.data ? gl_estimate_condition(&site, j.p) : compute(&j);
    if (!why) deliver(&j);
    free(j.factor.data), free(j.x.data), free(j.pivots.data);
    return why ? gl_pass(why) : gl_take(gl_is_on_gpu(&site) ? GL_ON_THE_GPU : GL_ON_THE_CPU);
}
