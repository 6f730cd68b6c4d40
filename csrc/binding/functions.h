/* The table of Python's functions. The first line of a docstring is the function's signature: each
 * parameter is an operand or an option that the operation declares, or kernel, device or stream.
 * A parameter called x_and_y is a pair of operands. */
#pragma once

#include "ops/operations.h"

/* Function `name` runs gl_op_name, and its docstring is name_help. The second column says whether a
 * new 0-D NumPy result is returned as a scalar. The third is 0, or the named tuple in
 * gemmlet.linalg that holds several results. */
/* clang-format off */
#define GL_FUNCTIONS(ROW) \
    ROW(gemm, false, 0) ROW(gemm_batched, false, 0) ROW(matmul, true, 0) ROW(symv, false, 0) \
    ROW(syrk, false, 0) ROW(herk, false, 0) ROW(nearest, false, 0) \
    ROW(attention, false, 0) ROW(attention_into, false, 0) ROW(attention_backward, false, 0) \
    ROW(convert, false, 0) ROW(to_half, false, 0) ROW(from_half, false, 0) \
    ROW(cholesky, false, 0) ROW(cho_solve, false, 0) ROW(lu_factor, false, 0) \
    ROW(lu_solve, false, 0) ROW(solve, false, 0) ROW(solve_triangular, false, 0) \
    ROW(inv, false, 0) ROW(det, true, 0) ROW(slogdet, true, "SlogdetResult") \
    ROW(eigh, false, "EighResult") ROW(svd, false, "SVDResult") ROW(qr, false, "QRResult")
/* clang-format on */

#define GEMM_KEYWORDS                                                                              \
    "alpha=1.0, beta=None, trans_a=False, trans_b=False, trans_c=False, conj_a=False, "            \
    "conj_b=False, bias=None, activation=None, out=None, out_dtype=None, precision='full', "       \
    "kernel='auto', device=None, stream=None)\n--\n\n"

#define UPDATE_SIGNATURE                                                                           \
    "(a, c, out, *, alpha=1.0, beta=None, trans_a=False, lower=False, kernel='auto', "             \
    "device=None)\n--\n\n"

#define PLACEMENT_HELP                                                                             \
    "\n\nOperands may be NumPy, PyTorch, CuPy or JAX arrays, Tensors, or anything with\n"          \
    "__dlpack__ or __cuda_array_interface__. The result is `out`, or a new array of the\n"         \
    "caller's kind. `device` ('cpu', 'cuda', 'cuda:N') says where to compute; by default\n"        \
    "that is the operands' GPU, or for host arrays whichever device is predicted faster.\n"        \
    "A device result is asynchronous, on `stream` or the current PyTorch or CuPy stream."

static const char gemm_help[] =
    "gemm(a, b, c=None, *, " GEMM_KEYWORDS
    "activation(alpha * op(a) @ op(b) + beta * c + bias) for 2-D a and b, rounded once.\n\n"
    "If b is a's own memory transposed, their product is exactly symmetric or, with one\n"
    "of them conjugated, Hermitian.\n\n"
    "c, bias\n    Broadcast to the result. beta defaults to 1 with c; out=c works in place.\n"
    "trans_a, trans_b, trans_c\n    Transpose a, b, or the result together with c and bias.\n"
    "conj_a, conj_b\n    Conjugate a or b; with its trans flag, the conjugate transpose.\n"
    "activation\n    None, 'relu', 'silu', 'gelu' (by tanh) or 'gelu_exact' (by erf),\n"
    "    for a real result.\n"
    "out_dtype\n    A float or complex type; by default that of out, or of a and b, made complex\n"
    "    if c, bias, alpha or beta is.\n"
    "precision\n    'full' keeps the accuracy contract by the fastest route, and 'ieee' by plain\n"
    "    multiply-add. 'tf32' and 'half' permit those narrower types.\n"
    "kernel\n    'auto', 'cublas' or 'reference'." PLACEMENT_HELP;

static const char gemm_batched_help[] =
    "gemm_batched(a, b, c=None, *, iterated=False, " GEMM_KEYWORDS
    "gemm over leading dimensions, which broadcast as in NumPy.\n\n"
    "A list or tuple of arrays is a batch of matrices whose shapes may differ; the result\n"
    "is then a list, and an input given as one array is shared by all. With iterated=True\n"
    "each result has the bits that gemm gives for it alone. Other keywords are "
    "gemm's." PLACEMENT_HELP;

static const char matmul_help[] =
    "matmul(a, b, /, out=None, *, out_dtype=None, precision='full', kernel='auto', device=None, "
    "stream=None)\n--\n\n"
    "a @ b by the rules of numpy.matmul, for float or complex arrays.\nKeywords are "
    "gemm's." PLACEMENT_HELP;

static const char symv_help[] =
    "symv(a, x, y=None, *, alpha=1.0, beta=None, lower=False, out=None, kernel='auto', "
    "device=None, "
    "stream=None)\n--\n\n"
    "alpha * A @ x + beta * y, for the symmetric A in the upper (or lower) triangle of a.\n\n"
    "x is (n,) or (n, r); up to 16 vectors share a pass over the matrix. beta defaults to 1\n"
    "with y. Arrays and scalars must be real." PLACEMENT_HELP;

static const char nearest_help[] =
    "nearest(queries, points, k=1, *, metric='l2', device=None, stream=None, "
    "kernel='auto')\n--\n\n"
    "(scores, indices) of the k best rows of points (n, d) for each row of queries (q, d).\n\n"
    "The search is exact, and never stores all q * n scores. Both results are (q, k), or\n"
    "(k,) for a 1-D query, best first. Equal scores go by index, and NaN comes last. Scores\n"
    "are float32, or float64 if an input is. Indices are int64, or int32 for JAX without\n"
    "64-bit types.\n\n"
    "k\n    From 1 to n.\n"
    "metric\n    'l2' is the squared distance, smallest first. 'dot' and 'cosine' put the "
    "largest\n"
    "    first; the cosine with a vector of zeros is 0.\n"
    "kernel\n    'auto' or 'reference'.\n\n"
    "Inputs are real floats, uint8 or int8. Distances and dot products of bytes are exact:\n"
    "they are float64 if d is too long for float32. Kinds of array, `device` and `stream` are as "
    "for gemm.";

#define ATTENTION_KEYWORDS                                                                         \
    "*, mask=None, causal=False, scale=None, device=None, stream=None, kernel='auto')\n--\n\n"

static const char attention_help[] =
    "attention(q, k, v, " ATTENTION_KEYWORDS
    "softmax(scale * q @ k.mT + mask) @ v in float32, without storing all of the scores.\n\n"
    "q is (..., heads, rows, d), and k and v are (..., key_heads, keys, d). key_heads divides\n"
    "heads, and adjacent heads share keys. Other leading axes broadcast, and v may have its\n"
    "own d. A row with no key to attend to gives zeros.\n\n"
    "mask\n    Broadcasts to (..., heads, rows, keys). A bool mask is True where a key is\n"
    "    attended to, and a float one is added.\n"
    "causal\n    Row i sees only keys 0 to i, even if there are more keys than rows.\n"
    "scale\n    By default 1 / sqrt(d).\n"
    "kernel\n    'auto', 'blocked' or, on Hopper, 'fused'.\n\n"
    "Kinds of array, `device` and `stream` are as for gemm.";

static const char attention_into_help[] =
    "attention_into(q, k, v, out, log_sums=None, " ATTENTION_KEYWORDS
    "For gemmlet.torch: attention into `out`, and each row's log-sum-exp into (..., rows, 1).";

static const char attention_backward_help[] =
    "attention_backward(q, k, v, out, grad, dq=None, dk=None, dv=None, " ATTENTION_KEYWORDS
    "For gemmlet.torch: the gradients of q, k and v, given attention's result and its gradient.";

static const char convert_help[] =
    "convert(x, dtype, *, out=None, device=None, stream=None)\n--\n\n"
    "x in another float or complex type (not complex as real); uint8 or int8 as a\n"
    "real float type; or int32 as int64.\n\n"
    "Rounds once, to nearest even; keeps subnormals, signed zeros and NaN; overflows to\n"
    "infinity." PLACEMENT_HELP;

static const char to_half_help[] =
    "to_half(x, out=None, *, device=None, stream=None)\n--\n\nconvert(x, 'float16').";

static const char from_half_help[] =
    "from_half(x, out=None, *, device=None, stream=None)\n--\n\nconvert(x, 'float32').";

static const char syrk_help[] =
    "syrk" UPDATE_SIGNATURE "For gemmlet.blas: one triangle of alpha * a @ a.T + beta * c.";

static const char herk_help[] =
    "herk" UPDATE_SIGNATURE "syrk with the conjugate transpose, for real alpha and beta.";

/* The first argument is the signature, up to its last keywords. */
#define LINALG_HELP(signature, text)                                                               \
    signature                                                                                      \
        "check=True, device=None, stream=None)\n--\n\n" text                                       \
        "\n\nArrays are float32 or float64, and leading axes make a stack. A matrix that is\n"     \
        "singular, indefinite or does not converge raises numpy.linalg.LinAlgError. With\n"        \
        "check=False its results are NaN instead, and the call does not wait for a GPU.\n"         \
        "Kinds of array, `device` and `stream` are as for gemm."

#define B_HELP " b is (n,), or else (..., n, k)."

static const char cholesky_help[] = LINALG_HELP(
    "cholesky(a, *, upper=False, ",
    "L with a = L @ L.T, from the lower triangle of a; or with upper, U with a = U.T @ U.");

static const char cho_solve_help[] =
    LINALG_HELP("cho_solve(factor, b, *, upper=False, ",
                "x with a @ x = b, where factor is cholesky(a, upper=upper)." B_HELP);

static const char lu_factor_help[] = LINALG_HELP(
    "lu_factor(a, *, ", "(lu, pivots), as from scipy.linalg.lu_factor: row k changed places with "
                        "row pivots[k].");

static const char lu_solve_help[] =
    LINALG_HELP("lu_solve(lu_and_pivots, b, *, ",
                "x with a @ x = b, where lu_and_pivots is lu_factor(a)." B_HELP);

static const char solve_help[] =
    LINALG_HELP("solve(a, b, *, ", "x with a @ x = b, by LU with partial pivoting." B_HELP);

static const char solve_triangular_help[] =
    LINALG_HELP("solve_triangular(a, b, *, lower=False, unit_diagonal=False, ",
                "x with a @ x = b, for the upper (or lower) triangle of a." B_HELP);

static const char inv_help[] = LINALG_HELP("inv(a, *, ", "The solution of a @ x = I.");

static const char det_help[] =
    LINALG_HELP("det(a, *, ", "The determinant. That of a singular matrix is 0, and no error.");

static const char slogdet_help[] = LINALG_HELP(
    "slogdet(a, *, ", "(sign, logabsdet) of the determinant; (0, -inf) for a singular matrix.");

static const char eigh_help[] = LINALG_HELP(
    "eigh(a, UPLO='L', *, ", "(eigenvalues, eigenvectors) of the symmetric matrix in the lower (or "
                             "upper) triangle\nof a. Values ascend, and vectors are columns.");

static const char svd_help[] =
    LINALG_HELP("svd(a, full_matrices=True, compute_uv=True, *, ",
                "(U, S, Vh) with a = U @ diag(S) @ Vh and S descending; or without compute_uv, S.");

static const char qr_help[] =
    LINALG_HELP("qr(a, mode='reduced', *, ", "(Q, R) with a = Q @ R and LAPACK's signs. With mode "
                                             "'complete' Q is square, and\n'r' gives R alone.");

static const char explain_help[] =
    "explain(operation, /, *args, **kwargs)\n--\n\n"
    "The plan for operation(*args, **kwargs), which is checked but not run.\n\n"
    "It has .device, .kernel, .copies (the names of the operands copied whole),\n"
    ".workspace_bytes, .microseconds (the predicted time on a GPU, or None) and .reason.";
