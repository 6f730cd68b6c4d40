/* Checked, normalised problems: all that planners, back ends and kernels see of a call.
 *
 * In a GEMM or SYMV problem every operand is plain (core/tensor.h) and of a float type or, in a
 * GEMM, a complex one; all are on one device; no length is 0, except a GEMM's k; and none has over
 * 2^56 elements. `out` overlaps neither itself nor any input, except that `c` may be the very same
 * view. */
#pragma once

#include "core/tensor.h"

/* Bit i stands for operand i. */
typedef unsigned gl_operand_set;

GL_INLINE bool gl_in_set(gl_operand_set set, int operand) { return set >> operand & 1; }

/* A loop with `i` at each member of a set, from the lowest. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define GL_FOR_EACH(i, set)                                                                        \
    for (int left_ = (int)(set), i; left_ && (i = __builtin_ctz(left_), true); left_ &= left_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The operands of a product. */
typedef enum { GL_A, GL_B, GL_C, GL_BIAS, GL_OUT, GL_ROLES } gl_role;

/* The same operands' roles in the transposed problem, where a and b change places. */
static inline gl_operand_set gl_swap_factors(gl_operand_set roles) {
    return (roles & ~3u) | (roles & 1) << 1 | (roles >> 1 & 1);
}

/* A batch of matrices. Element (i, j) of matrix `index` is data[index * bs + i * rs + j * cs].
 * Strides count elements, and may be negative or, in an input, 0. The stride of an axis of length 1
 * means nothing: ask gl_is_row_major, rather than comparing strides with 1. */
typedef struct {
    void *data;
    int64_t rs, cs, bs;
    gl_dtype dtype;
    bool conj; /* the values are the conjugates of those in memory; never so in `out`, or if real */
} gl_matrix;

/* out = activation(alpha * sum + beta * c + bias), in the sum type, rounded once to out's type.
 * `c` and `bias` are absent when their data is null; beta is 0 exactly when `c` is absent.
 * alpha and beta are already rounded to the sum type. The three types are independent, except that
 * `out` is complex if any operand or scalar is; there is then no activation. A part of a scalar
 * that is 0 multiplies nothing, so that it cannot make NaN of an infinity; except in cuBLAS. */
typedef struct {
    gl_matrix c, bias, out;
    double alpha, beta;
    gl_activation activation;
    double alpha_imag, beta_imag;
} gl_epilogue;

/* Unless a product is asymmetric, m is n, and b is a's own memory transposed; its sums must then be
 * exactly symmetric. A Hermitian one has a complex result and (unless they are real) one factor
 * conjugated; its sums must be exactly Hermitian, so real on the diagonal. */
typedef enum { GL_ASYMMETRIC, GL_SYMMETRIC, GL_HERMITIAN } gl_symmetry;

/* For SYRK and HERK: the only outputs that may be written, the diagonal included. The rest of `c`
 * may hold anything. So may the imaginary parts of its diagonal, if the product is Hermitian: those
 * of `out` become 0. */
typedef enum { GL_WHOLE, GL_UPPER, GL_LOWER } gl_triangle;

/* `batch` products of an m x k and a k x n matrix, whose types may differ. When k is 0, alpha is 0
 * and `a` and `b` must not be read; a call with alpha = 0 arrives as k = 0.
 *
 * A SYMV is one product whose `a` is symmetric. Only a(i, j) with i <= j holds data (a lower
 * triangle arrives with its strides swapped); the rest may be NaN. `b` and `c` are BLAS's x and y,
 * there is no bias or activation, and alpha is not 0. */
typedef struct {
    int64_t m, n, k, batch;
    gl_matrix a, b;
    gl_epilogue epilogue;
    gl_precision precision;
    gl_symmetry symmetry;
    gl_triangle triangle; /* whole if it is asymmetric, except as cuda/gemm/family.h says */
    /* An error need only be small beside the largest element of its row of `a` times that of its
     * column of `b`, and no sum need be exact. */
    bool is_normwise;
} gl_gemm_problem;

/* dst = src, rounded to nearest even; between equal types, a copy of the bits. The types are
 * equal, int32 to int64, or inexact and not complex to real. Imaginary parts change sign if the
 * sides differ in `conj`. Both sides have one shape, with at least one axis and one
 * element, and do not overlap. Axes are sorted so that dst's strides are positive and descend, and
 * are merged where both sides allow; src's strides are arbitrary. Unlike in the other problems,
 * either side may be unaligned or, on the CPU, byte-swapped. */
typedef struct {
    gl_tensor src, dst;
} gl_convert_problem;

GL_INLINE gl_dtype gl_gemm_sum_dtype(const gl_gemm_problem *p) {
    return gl_sum_dtype(p->a.dtype, p->b.dtype);
}

GL_INLINE double gl_multiply_adds(const gl_gemm_problem *p) {
    return (double)p->batch * (double)p->m * (double)p->n * (double)p->k;
}

/* Whether any operand is complex, as `out` then is. */
GL_INLINE bool gl_is_complex(const gl_gemm_problem *p) {
    return gl_dtype_is_complex(p->epilogue.out.dtype);
}

/* The type that holds whole sums: complex, if a factor is. */
GL_INLINE gl_dtype gl_dtype_of_sums(const gl_gemm_problem *p) {
    gl_dtype sum = gl_gemm_sum_dtype(p);
    bool is_complex = gl_dtype_is_complex(p->a.dtype) || gl_dtype_is_complex(p->b.dtype);
    return is_complex ? gl_complex_dtype(sum) : sum;
}

/* Whether `a` and `b` are of one 16-bit type, which tensor cores multiply as it is. */
GL_INLINE bool gl_has_half_inputs(const gl_gemm_problem *p) {
    return p->a.dtype == p->b.dtype && gl_dtype_is_half(p->a.dtype);
}

/* Whether `b` is a's own memory transposed, conjugated or not. */
GL_INLINE bool gl_is_gram_product(const gl_gemm_problem *p) {
    return p->m == p->n && p->a.data == p->b.data && p->a.dtype == p->b.dtype &&
           p->a.rs == p->b.cs && p->a.cs == p->b.rs && (p->batch == 1 || p->a.bs == p->b.bs);
}

/* Whether each row of a matrix with `cols` columns is contiguous. */
GL_INLINE bool gl_is_row_major(gl_matrix x, int64_t cols) { return cols == 1 || x.cs == 1; }

/* Whether an addend is present, and broadcast along neither axis. */
GL_INLINE bool gl_varies_both_ways(gl_matrix x) { return x.data && x.rs && x.cs; }

/* Whether one access can move the four elements from any multiple of four along a row. */
GL_INLINE bool gl_is_vectorized(gl_matrix x, int64_t batch, int64_t rows) {
    return x.cs == 1 && (uintptr_t)x.data % (uintptr_t)(4 * gl_dtype_size(x.dtype)) == 0 &&
           (rows == 1 || x.rs % 4 == 0) && (batch == 1 || x.bs % 4 == 0);
}

/* Whether it only scales the sums, and rounds them. */
GL_INLINE bool gl_only_scales(const gl_epilogue *e) {
    return !e->c.data && !e->bias.data && e->activation == GL_IDENTITY;
}

GL_INLINE gl_matrix gl_matrix_transposed(gl_matrix x) {
    gl_matrix t = {x.data, x.cs, x.rs, x.bs, x.dtype, x.conj};
    return t;
}

/* A complex matrix with contiguous rows, as a real one of twice the width. The caller must account
 * for `conj`. A real or absent matrix is returned unchanged. */
GL_INLINE gl_matrix gl_view_as_real(gl_matrix x) {
    gl_matrix real = {x.data, 2 * x.rs, 1, 2 * x.bs, gl_part_dtype(x.dtype), false};
    return x.data && gl_dtype_is_complex(x.dtype) ? real : x;
}

/* The view that starts at element (i, j) of matrix `index`. An absent matrix stays absent. */
GL_INLINE gl_matrix gl_matrix_at(gl_matrix x, int64_t index, int64_t i, int64_t j) {
    if (x.data)
        x.data = (char *)x.data + (index * x.bs + i * x.rs + j * x.cs) * gl_dtype_size(x.dtype);
    return x;
}

GL_INLINE gl_matrix gl_rows_reversed(gl_matrix x, int64_t rows) {
    x = gl_matrix_at(x, 0, rows - 1, 0);
    x.rs = -x.rs;
    return x;
}

GL_INLINE gl_epilogue gl_epilogue_at(gl_epilogue e, int64_t index, int64_t i, int64_t j) {
    e.c = gl_matrix_at(e.c, index, i, j);
    e.bias = gl_matrix_at(e.bias, index, i, j);
    e.out = gl_matrix_at(e.out, index, i, j);
    return e;
}

/* Whether the neighbours in the result's memory lie down its columns, not along its rows. */
GL_INLINE bool gl_runs_down_columns(const gl_gemm_problem *p) {
    return p->m > 1 && (p->n == 1 || gl_abs(p->epilogue.out.rs) < gl_abs(p->epilogue.out.cs));
}

/* The same work stated as out' = b' a'. */
GL_INLINE gl_gemm_problem gl_gemm_transposed(const gl_gemm_problem *p) {
    gl_gemm_problem t = *p;
    t.m = p->n;
    t.n = p->m;
    t.a = gl_matrix_transposed(p->b);
    t.b = gl_matrix_transposed(p->a);
    t.epilogue.c = gl_matrix_transposed(p->epilogue.c);
    t.epilogue.bias = gl_matrix_transposed(p->epilogue.bias);
    t.epilogue.out = gl_matrix_transposed(p->epilogue.out);
    if (p->triangle) t.triangle = p->triangle == GL_UPPER ? GL_LOWER : GL_UPPER;
    return t;
}

/* The part of `p` that starts at output (i, j) of matrix `index`, and has at most `batch` matrices
 * of m x n. Only a square on the diagonal keeps the symmetry and the triangle. */
GL_INLINE gl_gemm_problem gl_gemm_block(const gl_gemm_problem *p, int64_t index, int64_t i,
                                        int64_t j, int64_t batch, int64_t m, int64_t n) {
    gl_gemm_problem part = *p;
    part.batch = gl_min(batch, p->batch - index);
    part.m = gl_min(m, p->m - i);
    part.n = gl_min(n, p->n - j);
    part.a = gl_matrix_at(p->a, index, i, 0);
    part.b = gl_matrix_at(p->b, index, 0, j);
    part.epilogue = gl_epilogue_at(p->epilogue, index, i, j);
    if (i != j || part.m != part.n) part.symmetry = GL_ASYMMETRIC, part.triangle = GL_WHOLE;
    return part;
}

/* The part of `p` that has at most `length` terms of each sum, from `start` on. */
GL_INLINE gl_gemm_problem gl_gemm_slice(const gl_gemm_problem *p, int64_t start, int64_t length) {
    gl_gemm_problem part = *p;
    part.k = gl_min(length, p->k - start);
    part.a = gl_matrix_at(p->a, 0, 0, start);
    part.b = gl_matrix_at(p->b, 0, start, 0);
    return part;
}
