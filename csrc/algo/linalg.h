/* Triangular solves, Cholesky and LU of any size, by recursion over products and leaf kernels. */
#pragma once

#include "algo/steps.h"
#include "core/linalg.h"

/* The argument of a leaf kernel, for `batch` matrices. Each kernel says which fields it reads.
 * Views have any strides, negative ones too. `out` may be the very same view as `in`. */
typedef struct {
    const gl_linalg_problem *whole;
    int64_t batch, rows, cols;
    gl_matrix triangle, in, out, pivots;
    int64_t first, count;
    bool unit_diagonal;
    char *workspace; /* of the leaves' `workspace_bytes`, and the same for every leaf */
} gl_leaf;

/* A back end's leaf kernels, which each take a gl_leaf, and the sizes that suit them. */
typedef struct {
    /* out = in, which is rows x cols. */
    gl_step_kernel *copy;
    /* out = the rows x cols identity. */
    gl_step_kernel *identity;
    /* Solves L out = in, both rows x cols, for the lower triangle L of `triangle`. `rows` is at
     * most `solve_side` or `vector_side`. A diagonal of ones is implied by `unit_diagonal`. */
    gl_step_kernel *solve_lower;
    /* out = the Cholesky factor of the lower triangle of `in`, with zeros above it. The side,
     * `rows`, is at most `cholesky_side`. A pivot that is not positive leaves 0 or NaN on the
     * diagonal. */
    gl_step_kernel *cholesky;
    /* Factors `count` columns of `out`, at most `lu_cols`, from element (first, first) down. Sets
     * those pivots, counted from the top, and exchanges the whole rows of the rows x cols matrix. A
     * pivot of 0 divides nothing. */
    gl_step_kernel *lu_panel;
    /* Exchanges rows k and pivots[k] of `out`, for `count` values of k from `first` up. A pivot
     * that is not a row's index is passed over. */
    gl_step_kernel *exchange_rows;
    /* For `whole`: works out each matrix's code from the diagonal of `triangle` (`count` elements)
     * and from `pivots`, and stores it in whole->codes. For GL_DET it stores the results instead.
     */
    gl_step_kernel *inspect;
    /* For `whole`: reports the codes, and fills `out` with NaN where one is not 0. Elsewhere, if
     * `count` is not 0, it clears the upper triangle. */
    gl_step_kernel *finish;

    int64_t solve_side, cholesky_side, lu_cols, workspace_bytes;
    int64_t granule;        /* each cut is at a multiple of this */
    int64_t symmetric_side; /* a smaller update is computed whole, rather than as a triangle */
    /* A leaf's predicted microseconds: for each column of its triangle, and for each element. */
    double column_time, element_time;
    /* Up to this size, the first `lu_panel` reads the whole matrix from `in`. */
    int64_t lu_read_rows, lu_read_cols;
    int64_t vector_cols, vector_side; /* for up to so many columns, this stands for `solve_side` */

    /* `exchange_rows` with k going down. An inverse can then skip the identity's zeros, unless
     * columns are slow to exchange. */
    gl_step_kernel *restore_rows;
    bool has_slow_columns;
} gl_leaves;

typedef struct {
    const gl_linalg_problem *problem;
    gl_leaves leaves;
} gl_blocked_problem;

/* Takes a gl_blocked_problem. GL_SVD and GL_QR come here only if n is 0. */
gl_algorithm gl_linalg_steps;
