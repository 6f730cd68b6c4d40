/* A routine of another library that gemmlet can intercept, and how its calls are decoded. */
#pragma once

#include "core/problem.h"
#include "dropin/hooks/object.h"
#include "dropin/hooks/thunks.h"
#include "dropin/submit.h"

typedef struct gl_routine gl_routine;

/* An intercepted call. */
typedef struct {
    const gl_routine *routine;
    const void *info; /* from `probe` */
    gl_argument_list arguments;
    bool always;
    void *original; /* where a call that is passed on goes; `handle` may change it */

    /* Set by `handle`, as far as it understands the call. */
    const char *type;
    int64_t m, n, k, batch;
    intptr_t result;
    bool has_run; /* the original, though the call counts as passed on */
} gl_blas_call;

/* A small call's m, n and k, packed in one word that is never 0. */
typedef uint64_t gl_small_shape;

enum { GL_SMALL_BITS = 20 };

/* Returns 0 if a dimension does not fit. */
static inline gl_small_shape gl_small_shape_of(int64_t m, int64_t n, int64_t k) {
    if ((uint64_t)(m | n | k) >> GL_SMALL_BITS) return 0;
    return (((uint64_t)1 << GL_SMALL_BITS | k) << GL_SMALL_BITS | n) << GL_SMALL_BITS | m;
}

/* m, n or k, for an axis of 0, 1 or 2. */
static inline int64_t gl_small_length(gl_small_shape shape, int axis) {
    return (int64_t)(shape >> axis * GL_SMALL_BITS) % (1 << GL_SMALL_BITS);
}

/* Decodes the calls of routines that share an argument order. It must not call the loader, and runs
 * on the caller's stack, of which it may use about 2 KiB. */
typedef struct {
    /* Runs at a routine's first call. Returns what the next two need to know of the library, in
     * memory from malloc, or null if its calls must all be passed on. */
    void *(*probe)(const gl_routine *routine, const gl_object *library);

    /* May be null. A call's shape if that alone makes it too small to take, or else 0. Loops over
     * tiny matrices pay for every instruction of this. */
    gl_small_shape (*small_shape)(const gl_routine *routine, const void *info,
                                  const gl_registers *registers, const intptr_t *stack);

    /* It writes nothing unless it takes the call. */
    gl_verdict (*handle)(gl_blas_call *call);
} gl_decoder;

struct gl_routine {
    const char *name;
    const gl_decoder *decoder;
    gl_dtype dtype;
    unsigned flags;        /* the decoder defines them */
    gl_symmetry symmetry;  /* of SYRK and HERK, whose arguments are GEMM's without m and b */
    bool has_generic_name; /* such as `dgemm`, so hooked only if `is_implementation` */
};

typedef struct {
    const gl_routine *routines; /* ends with a null name */

    /* Whether an object implements the API in full. Its calls to these routines, in any library,
     * are then part of a call that was already intercepted, and are passed on uncounted. */
    bool (*is_implementation)(const gl_object *object);

    /* Its decoders have only `handle`. That runs even while the switch is off, and the report
     * leaves out its calls and its libraries. */
    bool is_auxiliary;
} gl_api;

extern const gl_api gl_blas_api, gl_cublas_api, gl_cusolver_api, gl_jacobi_api, gl_libc_api,
    gl_import_api;

/* It has no outcome yet. */
static inline gl_tally_key gl_key_of(const gl_blas_call *call) {
    return (gl_tally_key){call->routine->name, call->type, .m = call->m, call->n, call->k,
                          call->batch};
}

/* The rest is for the `handle` functions. */

/* Both are for a call whose arguments have all been read. The second copies its integers and
 * addresses, and returns how many those may be. */
enum { GL_MOST_WORDS = 24 };
gl_original gl_original_of(const gl_blas_call *call);
int gl_words_of(const gl_blas_call *call, intptr_t words[GL_MOST_WORDS]);

#define GL_ILLEGAL "an argument is illegal"
#define GL_EMPTY "the result is empty"

/* A matrix as BLAS describes it. */
typedef struct {
    const void *data;
    gl_dtype dtype;
    bool row_major; /* once any transpose has been applied */
    bool conj;      /* which a real type ignores */
    int64_t ld, stride;
} gl_blas_matrix;

typedef struct {
    double real, imag;
} gl_blas_scalar;

/* The type of alpha and beta, which HERK keeps real. */
static inline gl_dtype gl_scalar_dtype(const gl_routine *routine, gl_dtype result) {
    return routine->symmetry == GL_HERMITIAN ? gl_part_dtype(result) : result;
}

/* Of a type whose parts are float32 or float64. */
static inline gl_blas_scalar gl_scalar_at(const void *address, gl_dtype dtype) {
    const float *narrow = address;
    const double *wide = address;
    return gl_part_dtype(dtype) == GL_F32
               ? (gl_blas_scalar){narrow[0], dtype == GL_C64 ? narrow[1] : 0}
               : (gl_blas_scalar){wide[0], dtype == GL_C128 ? wide[1] : 0};
}

static inline bool gl_scalar_is(gl_blas_scalar x, double real) {
    return x.real == real && x.imag == 0;
}

/* out = activation(alpha * a @ b + beta * c + bias), where the bias has a value for each row. */
typedef struct {
    gl_blas_matrix a, b, c, bias, out;
    gl_blas_scalar alpha, beta;
    gl_activation activation;
    gl_precision precision;
    gl_triangle triangle;
} gl_blas_product;

/* BLAS's op(), in the order in which CBLAS and cuBLAS number it. */
enum { GL_NO_TRANS, GL_TRANS, GL_CONJ_TRANS };

/* Applies a routine's first two options to `a` and `b`. GEMM's are transa and transb. SYRK's and
 * HERK's are uplo, as a gl_triangle, and trans, from which `b` follows. Returns false if either is
 * illegal. */
bool gl_apply_options(const gl_routine *routine, int64_t first, int64_t second,
                      gl_blas_product *product);

/* BLAS's quick return, which leaves even the diagonal of HERK as it is. */
static inline bool gl_changes_nothing(const gl_offer *offer, const gl_blas_product *product) {
    return offer->problem.k == 0 && gl_scalar_is(product->beta, 1);
}

#define GL_NO_CHANGE "it changes nothing"

/* Checks the product and the call's dimensions by BLAS's rules, and fills in the offer. Returns
 * null, or why the call must be passed on. */
const char *gl_make_offer(const gl_blas_call *call, const gl_blas_product *product,
                          gl_offer *offer);
