/* gemmlet: fast, accurate matrix products on NVIDIA GPUs and on the CPU.
 *
 * Start every struct from zeros, which are its defaults. Later releases give meaning to the
 * `reserved` fields, so a struct's size never changes. They may also add to any enum. Every
 * function is thread-safe. A callback must return: no exception or longjmp may leave it. */
#ifndef GEMMLET_H
#define GEMMLET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. After GL_BAD_VALUE or GL_BAD_TYPE, nothing has been written. */

typedef enum gl_status {
    GL_OK,
    GL_BAD_VALUE,
    GL_BAD_TYPE,
    GL_NO_MEMORY,
    GL_DEVICE_FAILURE, /* a GPU is absent, cannot be used, or has failed */
    GL_INTERRUPTED,    /* by gl_options.should_stop */
    GL_BAD_MATRIX      /* it is not square, is singular or indefinite, or did not converge */
} gl_status;

/* Why this thread's latest failure happened. Its next call may overwrite the text. */
const char *gl_error_message(void);

/* Arrays. */

/* The integer types serve gl_convert, the wide ones as indices, and the bytes gl_nearest. A complex
 * element is its real part, then its imaginary part: two floats in GL_C64, and two doubles in
 * GL_C128. GL_BOOL is for masks: a byte, which is true unless it is 0. */
typedef enum gl_dtype {
    GL_F32,
    GL_F64,
    GL_F16,
    GL_BF16,
    GL_I32,
    GL_I64,
    GL_C64,
    GL_C128,
    GL_BOOL,
    GL_U8,
    GL_I8
} gl_dtype;

typedef enum gl_layout {
    GL_ROW_MAJOR,    /* dense, as in C */
    GL_COLUMN_MAJOR, /* a dense stack of matrices, each as in Fortran */
    GL_STRIDED       /* as `strides` says */
} gl_layout;

enum { GL_MAX_DIMS = 16 };

/* A view of host or GPU memory, which the driver tells apart. Managed memory counts as GPU memory.
 *
 *     gl_array a = {.data = pointer, .dtype = GL_F32, .ndim = 2, .shape = {rows, columns}}; */
typedef struct gl_array {
    const void *data; /* element [0, ..., 0]; written only where the array is a result */
    gl_dtype dtype;
    int ndim;
    int64_t shape[GL_MAX_DIMS];
    gl_layout layout;
    int64_t strides[GL_MAX_DIMS]; /* in elements, of any sign; 0 repeats an input along that axis */
    int64_t reserved[4];
} gl_array;

/* Options. */

typedef enum gl_activation {
    GL_IDENTITY,
    GL_RELU,
    GL_GELU, /* the tanh approximation */
    GL_SILU,
    GL_GELU_EXACT /* by erf */
} gl_activation;

typedef enum gl_precision {
    GL_PRECISION_FULL, /* the accuracy contract, by the fastest route */
    GL_PRECISION_IEEE, /* the same, by plain multiply-add */
    GL_PRECISION_TF32, /* float32 factors may be rounded to TF32 */
    GL_PRECISION_HALF  /* float16 factors may be summed in float16 */
} gl_precision;

typedef enum gl_metric {
    GL_L2,    /* the squared distance, smallest first */
    GL_DOT,   /* the dot product, largest first */
    GL_COSINE /* the same of unit vectors; a vector of zeros scores 0 */
} gl_metric;

typedef enum gl_place {
    GL_ANYWHERE, /* the operands' GPU; for host arrays, whichever device is predicted faster */
    GL_ON_CPU,
    GL_ON_GPU /* the operands' GPU, or else the calling thread's current one */
} gl_place;

/* A source of scratch memory. It is called on the calling thread, and only during the call. For
 * host memory, `gpu` is -1 and `stream` is null. */
typedef struct gl_allocator {
    void *context;
    /* Memory aligned to 256 bytes that work queued next on `stream` may use; or null, after which
     * a GPU tries to do with less. Less aligned memory, such as malloc's, counts as null. */
    void *(*allocate)(void *context, size_t bytes, int gpu, void *stream);
    /* Work already queued on `stream` may still be using the memory. */
    void (*release)(void *context, void *memory, int gpu, void *stream);
    /* May be null. Asks for idle memory to be given back, since the driver is short of it. */
    void (*trim)(void *context, int gpu);
    int64_t reserved[4];
} gl_allocator;

/* What a call would do. The strings last for good. */
typedef struct gl_plan {
    int gpu;            /* the ordinal, or -1 for the CPU */
    const char *kernel; /* a name for people, which any release may change */
    const char *device_reason, *kernel_reason;
    const char *copies[8]; /* the operands that are copied whole, by name, up to a null */
    int64_t workspace_bytes;
    double microseconds; /* the predicted time of a GPU's kernels, or 0 if there is no prediction */
    int64_t reserved[15];
} gl_plan;

/* An operation refuses an option that it does not have. */
typedef struct gl_options {
    /* For every operation. */
    gl_place place;
    void *stream;                       /* a cudaStream_t; null is the legacy default stream */
    const gl_allocator *allocator;      /* of GPU scratch; null for the library's own pool */
    const gl_allocator *host_allocator; /* of host scratch, likewise */
    gl_plan *explain;                   /* if not null, the call fills this in, and runs nothing */
    bool (*should_stop)(void *context); /* asked about ten times a second while a call lasts */
    void *context;

    /* For products, searches and attention. */
    const char *kernel; /* null or "auto" for the fastest; or a name, such as "reference" */

    /* For gl_gemm and gl_gemm_list. gl_syrk and gl_herk take trans_a and precision. */
    bool trans_a, trans_b;
    bool trans_c;         /* transposes the result, together with c and bias */
    bool iterated;        /* each matrix of a batch gets the bits that it would get alone */
    const gl_array *bias; /* may be null; in gl_gemm_list, one array for each product */
    gl_activation activation;
    gl_precision precision;

    /* For gl_symv, gl_syrk, gl_herk, gl_cholesky, gl_cho_solve, gl_solve_triangular and gl_eigh. */
    bool lower;

    /* For gl_gemm and gl_gemm_list. gl_syrk takes the imaginary parts. */
    double alpha_imag, beta_imag;
    bool conj_a, conj_b;

    int64_t reserved[29];
} gl_options;

/* Operations.
 *
 * Operands may differ in type, and may be some on the host and some on one GPU. `out` may
 * overlap any input. `options` may be null. On return, host inputs may be changed and a host `out`
 * is finished. Work on GPU memory is queued on the stream, and can be captured into a graph. */

/* out = activation(alpha * a @ b + beta * c + bias), rounded once. Shapes follow numpy.matmul, so
 * leading axes make a batch; c and bias broadcast to out. If beta is 0, c is not read and may be
 * null. If alpha is 0, a and b are not read. An array that is given needs its data even so.
 * If any input or scalar is complex, `out` must be, and there is no activation. If b is a's own
 * memory transposed, a @ b is exactly symmetric; with one of them conjugated, Hermitian. */
gl_status gl_gemm(double alpha, const gl_array *a, const gl_array *b, double beta,
                  const gl_array *c, const gl_array *out, const gl_options *options);

/* `count` products of matrices, whose shapes may differ. Each operand, options->bias included,
 * points to that many arrays. */
gl_status gl_gemm_list(int64_t count, double alpha, const gl_array *a, const gl_array *b,
                       double beta, const gl_array *c, const gl_array *out,
                       const gl_options *options);

/* out = alpha * a @ a^T + beta * c or, with trans_a, alpha * a^T @ a + beta * c. Only the upper (or
 * lower) triangle of c is used, and only that of out changes. Leading axes make a batch. */
gl_status gl_syrk(double alpha, const gl_array *a, double beta, const gl_array *c,
                  const gl_array *out, const gl_options *options);

/* The same with the conjugate transpose. The diagonals of c and out are taken to be real. */
gl_status gl_herk(double alpha, const gl_array *a, double beta, const gl_array *c,
                  const gl_array *out, const gl_options *options);

/* out = alpha * A @ x + beta * y, for the real symmetric A whose upper (or lower) triangle is in a.
 * x is (n) or (n, r). */
gl_status gl_symv(double alpha, const gl_array *a, const gl_array *x, double beta,
                  const gl_array *y, const gl_array *out, const gl_options *options);

/* For each row of queries (q, d), the k best rows of points (n, d), best first. Equal scores go by
 * index, and NaN comes last. k is at most n. Both results are (q, k), or (k) for a query
 * (d). They must be on one device, and overlap nothing. scores is GL_F64 if an input is, or if both
 * are bytes and a distance or dot product of d of them could pass 2^24. Otherwise it is GL_F32.
 * indices is GL_I64 or GL_I32. */
gl_status gl_nearest(gl_metric metric, const gl_array *queries, const gl_array *points, int64_t k,
                     const gl_array *scores, const gl_array *indices, const gl_options *options);

/* out = x, from a float type to a float or complex one (rounding to nearest even), between complex
 * types, from int32 to int64, from a byte to a float type, or within one type. */
gl_status gl_convert(const gl_array *x, const gl_array *out, const gl_options *options);

/* Solves and factorisations, in GL_F32 or GL_F64. Shapes follow numpy.linalg, so leading axes make
 * a stack, and b is a vector only if it has one axis. A triangular or symmetric matrix is its upper
 * triangle or, with options->lower, its lower one. A result may be the very same view as the input
 * that it replaces.
 *
 * `info` is GL_I32, with an element for each matrix. That is 0 for success; k + 1 if pivot k is the
 * first that is 0 or, in gl_cholesky, not positive; -1 if a given pivot is not a row's index; -2 if
 * a pivot of LU is infinite; and 1 if gl_eigh or gl_svd meets an entry that is not finite, or does
 * not converge. The results of a matrix that fails are NaN. If `info` is null, the call waits for
 * the GPU, and a matrix that fails makes it return GL_BAD_MATRIX. */

/* a = factor^T @ factor or, if lower, factor @ factor^T. The other triangle of `factor` is 0. */
gl_status gl_cholesky(const gl_array *a, const gl_array *factor, const gl_array *info,
                      const gl_options *options);
gl_status gl_cho_solve(const gl_array *factor, const gl_array *b, const gl_array *x,
                       const gl_array *info, const gl_options *options);

/* With partial pivoting: row k changed places with row pivots[k], counted from 0. `pivots` is
 * GL_I32 or GL_I64. gl_lu_factor also takes a matrix that is not square. */
gl_status gl_lu_factor(const gl_array *a, const gl_array *lu, const gl_array *pivots,
                       const gl_array *info, const gl_options *options);
gl_status gl_lu_solve(const gl_array *lu, const gl_array *pivots, const gl_array *b,
                      const gl_array *x, const gl_array *info, const gl_options *options);

/* a @ x = b */
gl_status gl_solve(const gl_array *a, const gl_array *b, const gl_array *x, const gl_array *info,
                   const gl_options *options);
gl_status gl_solve_triangular(bool unit_diagonal, const gl_array *a, const gl_array *b,
                              const gl_array *x, const gl_array *info, const gl_options *options);

gl_status gl_inv(const gl_array *a, const gl_array *inverse, const gl_array *info,
                 const gl_options *options);
gl_status gl_det(const gl_array *a, const gl_array *det, const gl_options *options);
gl_status gl_slogdet(const gl_array *a, const gl_array *sign, const gl_array *logabsdet,
                     const gl_options *options);

/* Past a side of 32, these three need a GPU and cuSOLVER. */

/* Eigenvalues ascend, and eigenvectors are columns. `eigenvectors` may be null. */
gl_status gl_eigh(const gl_array *a, const gl_array *eigenvalues, const gl_array *eigenvectors,
                  const gl_array *info, const gl_options *options);

/* a = u @ diag(s) @ vh, with s descending. u and vh are both square, both reduced or both null. */
gl_status gl_svd(const gl_array *a, const gl_array *u, const gl_array *s, const gl_array *vh,
                 const gl_array *info, const gl_options *options);

/* a = q @ r, with LAPACK's signs. q is square, reduced or null. */
gl_status gl_qr(const gl_array *a, const gl_array *q, const gl_array *r, const gl_options *options);

/* Attention, in GL_F32: out = softmax(scale * q @ k^T + mask) @ v, where scale is usually
 * 1 / sqrt(d). q is (..., heads, rows, d), k is (..., key_heads, keys, d), v is (..., key_heads,
 * keys, value_d) and out is (..., heads, rows, value_d). key_heads divides heads, and adjacent
 * heads share keys. The other leading axes broadcast.
 *
 * `mask` may be null, and broadcasts to (..., heads, rows, keys). One of GL_BOOL is true where a
 * key is attended to, and one of a float type is added. If `causal`, row i sees only keys 0 to i. A
 * row with no key gives zeros. */
gl_status gl_attention(double scale, bool causal, const gl_array *q, const gl_array *k,
                       const gl_array *v, const gl_array *mask, const gl_array *out,
                       const gl_options *options);

/* The gradients of q, k and v, in their shapes, given the result `out` and its gradient. */
gl_status gl_attention_backward(double scale, bool causal, const gl_array *q, const gl_array *k,
                                const gl_array *v, const gl_array *mask, const gl_array *out,
                                const gl_array *grad, const gl_array *dq, const gl_array *dk,
                                const gl_array *dv, const gl_options *options);

/* Settings, which hold for the whole process. A `gpu` is a CUDA ordinal. */

/* The library's release, such as "1.2.0". */
const char *gl_version(void);

/* GL_OK if the GPU can be used; otherwise the message says why not. */
gl_status gl_check_gpu(int gpu);

/* How many threads a call may use on the CPU. 0 restores the default. */
gl_status gl_set_num_threads(int count);
int gl_get_num_threads(void);

/* The most scratch memory that a call may take on a GPU. -1 restores the default. */
gl_status gl_set_memory_limit(int gpu, int64_t bytes);
gl_status gl_get_memory_limit(int gpu, int64_t *bytes);

/* Waits for the GPUs in use, and gives idle GPU and host memory back to the system. */
gl_status gl_empty_cache(void);

#ifdef __cplusplus
}
#endif

#endif
