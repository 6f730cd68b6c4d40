/* The arguments of TRSM and of LAPACK's routines, which one table spells out. */
#pragma once

#include "dropin/blas/blas.h"

typedef struct {
    /* A letter for each, in order; - is one that is not needed.
     * - The options are Order, Side, Uplo, Trans, Diag, Range, the norM, and the Job, or J and K
     * for SVD's two sides.
     * - The integers are m, n, the number r of right-hand sides or reflectors, and the leading
     *   dimensions or lengths a, b, c, w and x of the arrays A, B, C, Work and X, a second Work.
     * - The rest are the Values, the Pivots or supports, the First and Last of a range and its
     *   Number, Info, and * for alpha or a norm. */
    const char *arguments;
    gl_linalg_task task; /* for a solver, the solve that its `a` allows */
    bool factors, inverts;
} gl_form;

const gl_form *gl_form_of(const gl_routine *routine);

/* Returns -1 if the routine lacks that argument. */
int gl_place_of(const gl_routine *routine, char letter);

enum { GL_JOB_NONE, GL_JOB_VECTORS, GL_JOB_SOME, GL_JOB_ALL, GL_JOB_OVERWRITE };
enum { GL_INFINITY_NORM = 2 };
enum { GL_RANGE_ALL, GL_RANGE_INDICES, GL_RANGE_VALUES };

/* Each option is the place of its value among CBLAS's or those above. Whatever the routine lacks is
 * 0, but m is then n, and alpha 1. */
typedef struct {
    int by_columns, on_right, lower, transposed, unit, range, job, right_job, norm;
    int64_t m, n, rights, lda, ldb, ldc, lwork, liwork;
    void *a, *b, *c, *work, *iwork, *values, *pivots, *first, *last, *number, *info;
    double alpha;
} gl_arguments;

/* Also sets the call's shape. Returns null, or why the call must be passed on. */
const char *gl_read_arguments(gl_blas_call *call, gl_arguments *x);

static inline gl_matrix gl_lapack_matrix(void *data, int64_t ld, bool by_columns, gl_dtype dtype) {
    return (gl_matrix){data, by_columns ? 1 : ld, by_columns ? ld : 1, .dtype = dtype};
}

static inline gl_matrix gl_lapack_integers(const gl_blas_call *call, void *data) {
    bool is_ilp64 = ((const gl_blas_info *)call->info)->is_ilp64;
    return (gl_matrix){data, .rs = 1, .dtype = is_ilp64 ? GL_I64 : GL_I32};
}

/* Submits the offer. It clears `info` if the call is taken, and runs the original if a matrix was
 * in doubt. */
gl_verdict gl_offer_lapack(gl_blas_call *call, const gl_arguments *x, gl_offer *offer);

/* A decoder's `probe` and `small_shape`. */
void *gl_probe_lapack(const gl_routine *routine, const gl_object *library);
gl_small_shape gl_small_in_lapack(const gl_routine *routine, const void *info,
                                  const gl_registers *registers, const intptr_t *stack);
