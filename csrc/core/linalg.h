/* A checked solve or factorisation of a batch of matrices, as back ends see it. */
#pragma once

#include "core/problem.h"

enum {
    GL_STACK_SIDE = 32,         /* the longest side of a matrix that a stack kernel holds */
    GL_LONGEST_SQUARE = 1 << 20 /* a larger matrix fits no machine, and would take long to plan */
};

typedef enum {
    GL_CHOLESKY,         /* out = L, with zeros above it, from the lower triangle of a = L L' */
    GL_LU_FACTOR,        /* out = L and U, where row k changed places with row pivots[k] */
    GL_DET,              /* out = det a; or, with `values`, its sign, and values = log |det a| */
    GL_INV,              /* out = the solution of a x = I */
    GL_SOLVE,            /* out = the solution of a x = b */
    GL_CHO_SOLVE,        /* the same, where a is what GL_CHOLESKY gave */
    GL_LU_SOLVE,         /* the same, where a and pivots are what GL_LU_FACTOR gave */
    GL_SOLVE_TRIANGULAR, /* the same, for one triangle of a */
    GL_EIGH,             /* a = right diag(values) right', ascending, from the lower triangle */
    GL_SVD,              /* a = out diag(values) right, descending; m is at least n */
    GL_QR                /* a = out right, with LAPACK's signs and zeros below the diagonal */
} gl_linalg_task;

/* The operands, with results in the order that Python returns them. */
typedef enum {
    GL_LINALG_A,
    GL_LINALG_B,
    GL_LINALG_OUT,
    GL_LINALG_VALUES,
    GL_LINALG_RIGHT,
    GL_LINALG_PIVOTS,
    GL_LINALG_INFO,
    GL_LINALG_ROLES
} gl_linalg_role;

typedef enum {
    GL_BY_STACK,  /* one kernel, which holds each matrix whole */
    GL_BY_BLOCKS, /* algo/linalg.h */
    GL_BY_LIBRARY /* cuSOLVER or NumPy; no length is then 0 */
} gl_linalg_route;

/* A stack kernel can also do GL_QR in LAPACK's two parts. The first gives R in `out`, with the
 * reflectors below it, and their factors in `values`. The second takes those as `a` and `values`,
 * and gives Q in `out`. In both, `out` may start where `a` does, with the same strides. */
typedef enum { GL_WHOLE_QR, GL_TO_REFLECTORS, GL_FROM_REFLECTORS } gl_qr_part;

/* The negative codes: a given pivot is not a row's index; and a pivot of LU is infinite, which
 * would make part of a solution 0. */
enum { GL_BAD_PIVOT = -1, GL_INFINITE_PIVOT = -2 };

/* `a` is m x n, and square except in GL_LU_FACTOR, GL_SVD and GL_QR. Vectors are columns. An
 * operand that is absent or empty has null data; `out` is optional in GL_QR, `right` in GL_EIGH,
 * and the two together in GL_SVD. All are plain, of any strides, on one device and of one float
 * type, except that info is int32 and pivots are int32 or int64. Results overlap nothing, except
 * that `out` may be the very same view as `b`, or as `a` in GL_CHOLESKY and GL_LU_FACTOR.
 *
 * Each matrix has a code, which goes to gl_report_code. It is 0 for success; one of the two above;
 * k + 1 if pivot k is the first that is 0 or, in GL_CHOLESKY, not positive; and 1 if GL_EIGH or
 * GL_SVD has an entry that is not finite, or does not converge. Unless the code is 0, that matrix's
 * float results are all NaN. GL_DET and GL_QR never fail. */
typedef struct {
    gl_linalg_task task;
    gl_linalg_route route;
    int64_t batch, m, n;
    int64_t cols;              /* of `out`, in a solve, GL_INV, GL_SVD or GL_QR */
    bool upper, unit_diagonal; /* for GL_SOLVE_TRIANGULAR */
    gl_qr_part part;
    gl_matrix a, b, out, values, right, pivots, info;

    /* Null, or a word that starts as 0. Matrix i is number `index + i * index_step` of the call. */
    uint64_t *first_failure;
    int64_t index, index_step;

    /* Temporaries of GL_BY_BLOCKS: an int32 for each matrix and, if gl_keeps_factor, room for the
     * LU of `a`, which has `pivots` too. If a.bs is 0, there is one of each. */
    gl_matrix codes, factor;

    /* For a GPU's stand-ins for cuBLAS and cuSOLVER. `as_lapack` changes these rules:
     * - Pivots count from 1.
     * - Only GL_EIGH and GL_SVD fill a bad matrix's results with NaN. No code is negative. That of
     *   a solve is 0, as is that of GL_EIGH for a matrix with an infinity.
     * - Results replace `b`, or `a` in GL_CHOLESKY, GL_LU_FACTOR and GL_EIGH. Cholesky's upper
     *   triangle keeps its values. There are no temporaries, and no GL_DET or GL_SOLVE.
     * - GL_LU_SOLVE without `b` gives the inverse. */
    bool as_lapack;
    bool is_transposed;    /* GL_LU_SOLVE solves by the matrix's transpose; `a` is U' and L' */
    bool overlooks_nan;    /* so Cholesky has a code only for a pivot that is 0 or less, and GL_EIGH
                              and GL_SVD none */
    gl_operand_set listed; /* their `data` is an array with the address of each matrix */
} gl_linalg_problem;

GL_INLINE bool gl_is_solve(gl_linalg_task task) {
    return task >= GL_SOLVE && task <= GL_SOLVE_TRIANGULAR;
}

GL_INLINE bool gl_makes_lu(gl_linalg_task task) { return task >= GL_LU_FACTOR && task <= GL_SOLVE; }

GL_INLINE bool gl_has_lu(gl_linalg_task task) { return gl_makes_lu(task) || task == GL_LU_SOLVE; }

GL_INLINE bool gl_inverts(const gl_linalg_problem *p) {
    return p->task == GL_INV || (p->task == GL_LU_SOLVE && p->as_lapack && !p->b.data);
}

/* Whether a matrix's code tells of its pivots. */
GL_INLINE bool gl_judges_pivots(const gl_linalg_problem *p) {
    return !p->unit_diagonal && !(p->as_lapack && p->b.data);
}

/* Whether it needs an LU factorisation that is not among its results. */
GL_INLINE bool gl_keeps_factor(gl_linalg_task task) { return task >= GL_DET && task <= GL_SOLVE; }

GL_INLINE gl_matrix *gl_linalg_operand(const gl_linalg_problem *p, int role) {
    const gl_matrix *x = role == GL_LINALG_A        ? &p->a
                         : role == GL_LINALG_B      ? &p->b
                         : role == GL_LINALG_OUT    ? &p->out
                         : role == GL_LINALG_VALUES ? &p->values
                         : role == GL_LINALG_RIGHT  ? &p->right
                         : role == GL_LINALG_PIVOTS ? &p->pivots
                                                    : &p->info;
    return (gl_matrix *)x;
}

GL_INLINE int64_t gl_linalg_rows(const gl_linalg_problem *p, int role) {
    if (role == GL_LINALG_INFO || (p->task == GL_DET && role != GL_LINALG_A)) return 1;
    if (role == GL_LINALG_RIGHT) return p->task == GL_QR ? p->cols : p->n;
    return role <= GL_LINALG_OUT ? p->m : gl_min(p->m, p->n);
}

GL_INLINE int64_t gl_linalg_cols(const gl_linalg_problem *p, int role) {
    if (role == GL_LINALG_A || role == GL_LINALG_RIGHT) return p->n;
    if (role > GL_LINALG_OUT || p->task == GL_DET) return 1;
    return p->task <= GL_LU_FACTOR ? p->n : p->cols;
}

/* The part of `p` that has at most `length` matrices, from `first` on. */
GL_INLINE gl_linalg_problem gl_linalg_piece(const gl_linalg_problem *p, int64_t first,
                                            int64_t length) {
    gl_linalg_problem piece = *p;
    piece.batch = gl_min(length, p->batch - first);
    piece.index += first * p->index_step;
    for (int role = 0; role < GL_LINALG_ROLES; role++) {
        gl_matrix *x = gl_linalg_operand(&piece, role);
        if (gl_in_set(p->listed, role))
            x->data = (void **)x->data + first;
        else
            *x = gl_matrix_at(*x, first, 0, 0);
    }
    return piece;
}

/* Restates the SVD of a wide matrix as that of its transpose. */
GL_INLINE void gl_make_svd_tall(gl_linalg_problem *p) {
    if (p->m >= p->n) return;
    gl_linalg_problem wide = *p;
    p->m = wide.n, p->n = wide.m, p->a = gl_matrix_transposed(wide.a);
    p->out = gl_matrix_transposed(wide.right), p->right = gl_matrix_transposed(wide.out);
}

/* Sets the first element of matrix `index`. */
GL_INLINE void gl_store_scalar(gl_matrix x, int64_t index, double value) {
    if (x.dtype == GL_F64)
        ((double *)x.data)[index * x.bs] = value;
    else
        ((float *)x.data)[index * x.bs] = (float)value;
}

/* Pivot k of matrix `index`, or -1 if that is not the index of one of `rows` rows. */
GL_INLINE int gl_pivot_at(gl_matrix pivots, int64_t index, int64_t k, int64_t rows) {
    int64_t at = index * pivots.bs + k * pivots.rs;
    int64_t row = pivots.dtype == GL_I64 ? ((const int64_t *)pivots.data)[at]
                                         : ((const int32_t *)pivots.data)[at];
    return row >= 0 && row < rows ? (int)row : -1;
}

/* The same index, or a negative number, of a pivot that counts from `base`. */
GL_INLINE int gl_row_at(gl_matrix pivots, int64_t index, int64_t k, int64_t rows, int base) {
    return gl_pivot_at(pivots, index, k, rows + base) - base;
}

GL_INLINE void gl_set_pivot(gl_matrix pivots, int64_t index, int64_t k, int row) {
    int64_t at = index * pivots.bs + k * pivots.rs;
    if (pivots.dtype == GL_I64)
        ((int64_t *)pivots.data)[at] = row;
    else
        ((int32_t *)pivots.data)[at] = row;
}

/* Any thread may call this. `first_failure` keeps the greatest ~(4 * number - min(code, 0)). */
GL_INLINE void gl_report_code(const gl_linalg_problem *p, int64_t index, int code) {
    if (p->info.data) ((int32_t *)p->info.data)[index * p->info.bs] = code;
    if (!code || !p->first_failure) return;
    uint64_t word = ~(uint64_t)(4 * (p->index + index * p->index_step) - gl_min(code, 0));
#ifdef __CUDA_ARCH__
    atomicMax((unsigned long long *)p->first_failure, word);
#else
    uint64_t seen = 0;
    while (seen < word && !__atomic_compare_exchange_n(p->first_failure, &seen, word, true,
                                                       __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
}
