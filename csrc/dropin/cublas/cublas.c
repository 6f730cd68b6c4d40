/* cuBLAS's routines, and the decoders of its GEMM, SYRK, HERK and SYMV. */
#include "dropin/cublas/cublas.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "dropin/cublas/solvers.h"
#include "dropin/submit.h"

/* A product's flags, besides GL_ILP64. */
enum {
    BATCHED = 2,  /* a stride follows each leading dimension, and a count the last of them */
    TYPED = 4,    /* a type follows each matrix */
    COMPUTED = 8, /* a compute type and an algorithm come last */
    LISTED = 16,  /* as BATCHED, but with arrays of pointers, and no strides */
};

static bool read_type(cudaDataType type, gl_dtype *dtype) {
    for (int i = 0; i < GL_DTYPE_COUNT; i++) {
        *dtype = (gl_dtype)i;
        if (gl_cuda_type(*dtype) == type && gl_dtype_is_inexact(*dtype)) return true;
    }
    return false;
}

/* What the environment tells cuBLAS. A program may set it late, so it is read at the first call. */
static struct {
    gl_precision default_precision;
    gl_precision tf32_precision; /* for a float32 call that asks for TF32 */
    bool emulates_float32, emulates_float64, is_batch_invariant;
} environment;

static bool is_on(const char *name) {
    char *value = getenv(name), *end;
    return value && (strtoll(value, &end, 0) != 0 || *end);
}

static void read_environment(void) {
    const char *tf32 = getenv("NVIDIA_TF32_OVERRIDE");
    environment.default_precision =
        tf32 && strcmp(tf32, "1") == 0 ? GL_PRECISION_TF32 : GL_PRECISION_FULL;
    environment.tf32_precision =
        tf32 && strcmp(tf32, "0") == 0 ? GL_PRECISION_FULL : GL_PRECISION_TF32;
    environment.emulates_float32 = is_on("CUBLAS_EMULATE_SINGLE_PRECISION");
    environment.emulates_float64 = is_on("CUBLAS_EMULATE_DOUBLE_PRECISION");
    environment.is_batch_invariant = is_on("CUBLAS_BATCH_INVARIANCE_FLAGS");
}

const char *gl_check_cublas_environment(gl_dtype part) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    if (environment.is_batch_invariant) return "CUBLAS_BATCH_INVARIANCE_FLAGS is set";
    if (part == GL_F32 && environment.emulates_float32)
        return "CUBLAS_EMULATE_SINGLE_PRECISION is set";
    if (part == GL_F64 && environment.emulates_float64)
        return "CUBLAS_EMULATE_DOUBLE_PRECISION is set";
    return 0;
}

const char *gl_read_cublas_types(gl_blas_call *call, cublasComputeType_t compute,
                                 const cudaDataType types[3], gl_blas_product *product) {
    const char *unknown = GL_UNKNOWN_TYPES;
    gl_dtype in, out;
    call->type = "other";
    if (!read_type(types[0], &in) || types[1] != types[0] || !read_type(types[2], &out))
        return unknown;
    call->type = gl_dtype_name(in);
    product->a.dtype = product->b.dtype = in;
    product->c.dtype = product->out.dtype = product->bias.dtype = out;
    gl_dtype part = gl_part_dtype(in);
    const char *why = gl_check_cublas_environment(part);
    if (why) return why;
    product->precision = environment.default_precision;
    switch (compute) {
    case CUBLAS_COMPUTE_16F:
        product->precision = GL_PRECISION_HALF;
        return in == GL_F16 && out == in ? 0 : unknown;
    case CUBLAS_COMPUTE_32F:
        return part != GL_F64 && (out == in || (gl_dtype_is_half(in) && out == GL_F32)) ? 0
                                                                                        : unknown;
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32:
        product->precision = compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? environment.tf32_precision
                                                                     : GL_PRECISION_TF32;
        return part == GL_F32 && out == in ? 0 : unknown;
    case CUBLAS_COMPUTE_64F: return part == GL_F64 && out == in ? 0 : unknown;
    case CUBLAS_COMPUTE_16F_PEDANTIC:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return "pedantic math was asked for";
    default: return GL_UNKNOWN_SETTING;
    }
}

static gl_blas_scalar scalar_at(const void *address, gl_dtype dtype) {
    if (dtype != GL_F16) return gl_scalar_at(address, dtype);
    return (gl_blas_scalar){.real = gl_float16_value(*(const uint16_t *)address)};
}

const char *gl_read_cublas_scalars(gl_dtype dtype, const void *alpha, const void *beta,
                                   gl_blas_product *product) {
    if (!alpha || !beta) return GL_ILLEGAL;
    product->alpha = scalar_at(alpha, dtype);
    product->beta = scalar_at(beta, dtype);
    return 0;
}

gl_verdict gl_submit_to_gpu(gl_blas_call *call, gl_offer *offer) {
    gl_verdict verdict = gl_submit_from_gpu(offer, gl_original_of(call));
    call->result = verdict.failed ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
    return verdict;
}

/* From the same copy of cuBLAS as made the handle. */
typedef struct {
    __typeof__(cublasGetStream_v2) *stream;
    __typeof__(cublasGetPointerMode_v2) *pointer_mode;
    __typeof__(cublasGetMathMode) *math_mode;
    __typeof__(cublasGetSmCountTarget) *multiprocessors;
} getters;

static void *probe(const gl_routine *routine, const gl_object *library) {
    (void)routine;
    getters found, *kept = 0;
    if ((*(void **)&found.stream = gl_find_function(library, "cublasGetStream_v2")) &&
        (*(void **)&found.pointer_mode = gl_find_function(library, "cublasGetPointerMode_v2")) &&
        (*(void **)&found.math_mode = gl_find_function(library, "cublasGetMathMode")) &&
        (*(void **)&found.multiprocessors = gl_find_function(library, "cublasGetSmCountTarget")) &&
        (kept = malloc(sizeof *kept)))
        *kept = found;
    return kept;
}

static const char *read_handle(const getters *get, cublasHandle_t handle, bool has_scalars,
                               gl_precision *precision, cudaStream_t *stream) {
    cublasPointerMode_t scalars;
    cublasMath_t math;
    int multiprocessors;
    if (!handle || get->stream(handle, stream) || get->pointer_mode(handle, &scalars) ||
        get->math_mode(handle, &math) || get->multiprocessors(handle, &multiprocessors))
        return GL_ILLEGAL;
    if (has_scalars && scalars != CUBLAS_POINTER_MODE_HOST) return GL_SCALARS_ON_GPU;
    if (multiprocessors) return "it is limited to some of the multiprocessors";
    switch (math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) {
    case CUBLAS_DEFAULT_MATH: return 0;
    case CUBLAS_TENSOR_OP_MATH:
    case CUBLAS_TF32_TENSOR_OP_MATH:
        if (*precision == GL_PRECISION_FULL) *precision = environment.tf32_precision;
        return 0;
    case CUBLAS_PEDANTIC_MATH: return "pedantic math was asked for";
    default: return GL_UNKNOWN_SETTING;
    }
}

static int64_t next_integer(gl_blas_call *call) {
    intptr_t value = gl_next(&call->arguments);
    return call->routine->flags & GL_ILP64 ? value : (int32_t)value;
}

static cudaDataType next_matrix(gl_blas_call *call, gl_blas_matrix *x) {
    unsigned flags = call->routine->flags;
    x->data = (void *)gl_next(&call->arguments);
    cudaDataType type = flags & TYPED ? (cudaDataType)gl_next(&call->arguments)
                                      : gl_cuda_type(call->routine->dtype);
    x->ld = next_integer(call);
    if (flags & BATCHED) x->stride = gl_next(&call->arguments);
    return type;
}

static cublasComputeType_t own_compute_type(const gl_routine *routine) {
    return gl_part_dtype(routine->dtype) == GL_F64 ? CUBLAS_COMPUTE_64F
           : routine->dtype == GL_F16              ? CUBLAS_COMPUTE_16F
                                                   : CUBLAS_COMPUTE_32F;
}

static gl_verdict handle_product(gl_blas_call *call) {
    const gl_routine *routine = call->routine;
    gl_argument_list *list = &call->arguments;
    unsigned flags = routine->flags;
    bool is_gemm = !routine->symmetry;
    cublasHandle_t handle = (cublasHandle_t)gl_next(list);
    int32_t first = (int32_t)gl_next(list), second = (int32_t)gl_next(list);
    if (!is_gemm)
        first = first == CUBLAS_FILL_MODE_UPPER   ? GL_UPPER
                : first == CUBLAS_FILL_MODE_LOWER ? GL_LOWER
                                                  : GL_WHOLE;
    call->m = next_integer(call);
    call->n = is_gemm ? next_integer(call) : call->m;
    call->k = next_integer(call);
    gl_blas_product product = {0};
    cudaDataType types[3];
    const void *alpha = (void *)gl_next(list);
    types[0] = next_matrix(call, &product.a);
    types[1] = is_gemm ? next_matrix(call, &product.b) : types[0];
    const void *beta = (void *)gl_next(list);
    types[2] = next_matrix(call, &product.out);
    if (flags & (BATCHED | LISTED)) call->batch = next_integer(call);
    cublasComputeType_t compute =
        flags & COMPUTED ? (cublasComputeType_t)gl_next(list) : own_compute_type(routine);
    int32_t algorithm = flags & COMPUTED ? (int32_t)gl_next(list) : CUBLAS_GEMM_DEFAULT;

    gl_offer offer;
    cudaStream_t stream;
    product.c = product.out;
    const char *why = gl_read_cublas_types(call, compute, types, &product);
    gl_dtype scalars = gl_cublas_scalar_dtype(routine, compute, product.out.dtype);
    if (!why && (flags & (TYPED | COMPUTED)) == TYPED && scalars != routine->dtype)
        why = GL_UNKNOWN_TYPES;
    if (!gl_apply_options(routine, first, second, &product)) why = GL_ILLEGAL;
    if (!why && algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP)
        why = "one of cuBLAS's algorithms was asked for";
    if (why || (why = read_handle(call->info, handle, true, &product.precision, &stream)) ||
        (why = gl_read_cublas_scalars(scalars, alpha, beta, &product)) ||
        (why = gl_make_offer(call, &product, &offer)))
        return gl_pass(why);
    if (!is_gemm && gl_changes_nothing(&offer, &product)) return gl_pass(GL_NO_CHANGE);
    if (flags & LISTED) offer.operation = GL_OFFER_LISTED_GEMM;
    offer.stream = stream;
    return gl_submit_to_gpu(call, &offer);
}

/* With a negative step, BLAS starts from the far end. */
static void next_vector(gl_blas_call *call, gl_blas_matrix *x, int64_t *step) {
    x->data = (void *)gl_next(&call->arguments);
    *step = next_integer(call);
    x->row_major = true;
    x->ld = *step == INT64_MIN ? 0 : gl_abs(*step);
}

static gl_verdict handle_symv(gl_blas_call *call) {
    gl_argument_list *list = &call->arguments;
    cublasHandle_t handle = (cublasHandle_t)gl_next(list);
    int32_t triangle = (int32_t)gl_next(list);
    call->m = call->k = next_integer(call);
    call->n = 1;
    gl_blas_product product = {.a.row_major = triangle == CUBLAS_FILL_MODE_LOWER};
    int64_t x_step, y_step;
    const void *alpha = (void *)gl_next(list);
    cudaDataType type = next_matrix(call, &product.a);
    next_vector(call, &product.b, &x_step);
    const void *beta = (void *)gl_next(list);
    next_vector(call, &product.out, &y_step);
    product.c = product.out;

    gl_offer offer;
    cudaStream_t stream;
    cublasComputeType_t compute = own_compute_type(call->routine);
    const char *why =
        gl_read_cublas_types(call, compute, (cudaDataType[]){type, type, type}, &product);
    if (triangle != CUBLAS_FILL_MODE_LOWER && triangle != CUBLAS_FILL_MODE_UPPER) why = GL_ILLEGAL;
    if (why || (why = read_handle(call->info, handle, true, &product.precision, &stream)) ||
        (why = gl_read_cublas_scalars(call->routine->dtype, alpha, beta, &product)) ||
        (why = gl_make_offer(call, &product, &offer)))
        return gl_pass(why);
    gl_epilogue *e = &offer.problem.epilogue;
    if (x_step < 0) offer.problem.b = gl_rows_reversed(offer.problem.b, call->m);
    if (y_step < 0) e->c = gl_rows_reversed(e->c, call->m);
    if (y_step < 0) e->out = gl_rows_reversed(e->out, call->m);
    offer.stream = stream;
    if (offer.problem.k > 0) offer.operation = GL_OFFER_SYMV;
    return gl_submit_to_gpu(call, &offer);
}

static const char *read_solver_handle(const gl_blas_call *call, gl_handle_facts *facts) {
    const char *why = gl_check_cublas_environment(facts->dtype);
    gl_precision precision = environment.default_precision;
    if (!why)
        why = read_handle(call->info, facts->handle, facts->has_scalar, &precision, &facts->stream);
    facts->allows_tf32 = precision == GL_PRECISION_TF32 && facts->dtype == GL_F32;
    return why;
}

static gl_verdict handle_solver(gl_blas_call *call) {
    return gl_handle_gpu_solver(call, read_solver_handle, CUBLAS_STATUS_EXECUTION_FAILED);
}

static const gl_decoder product = {probe, .handle = handle_product},
                        solver = {probe, .handle = handle_solver},
                        symv = {probe, .handle = handle_symv};

/* clang-format off */
#define BOTH_WIDTHS(name, decoder, dtype, flags, symmetry)                                         \
    {"cublas" name, decoder, dtype, flags, symmetry, false},                                       \
    {"cublas" name "_64", decoder, dtype, (flags) | GL_ILP64, symmetry, false}
/* clang-format on */
#define GEMM(name, dtype, flags) BOTH_WIDTHS(name, &product, dtype, flags, GL_ASYMMETRIC)
#define UPDATE(name, dtype, symmetry) BOTH_WIDTHS(name, &product, dtype, 0, symmetry)
#define SOLVER(name, form, width) GL_REAL_ROUTINES("cublas", name, &solver, form, width)

static const gl_routine routines[] = {
    GEMM("Sgemm_v2", GL_F32, 0),
    GEMM("Dgemm_v2", GL_F64, 0),
    GEMM("Hgemm", GL_F16, 0),
    GEMM("Cgemm_v2", GL_C64, 0),
    GEMM("Zgemm_v2", GL_C128, 0),
    GEMM("SgemmStridedBatched", GL_F32, BATCHED),
    GEMM("DgemmStridedBatched", GL_F64, BATCHED),
    GEMM("HgemmStridedBatched", GL_F16, BATCHED),
    GEMM("CgemmStridedBatched", GL_C64, BATCHED),
    GEMM("ZgemmStridedBatched", GL_C128, BATCHED),
    GEMM("SgemmBatched", GL_F32, LISTED),
    GEMM("DgemmBatched", GL_F64, LISTED),
    GEMM("HgemmBatched", GL_F16, LISTED),
    GEMM("CgemmBatched", GL_C64, LISTED),
    GEMM("ZgemmBatched", GL_C128, LISTED),
    GEMM("SgemmEx", GL_F32, TYPED),
    GEMM("CgemmEx", GL_C64, TYPED),
    GEMM("GemmEx", GL_F32, TYPED | COMPUTED),
    GEMM("GemmStridedBatchedEx", GL_F32, BATCHED | TYPED | COMPUTED),
    GEMM("GemmBatchedEx", GL_F32, LISTED | TYPED | COMPUTED),
    UPDATE("Ssyrk_v2", GL_F32, GL_SYMMETRIC),
    UPDATE("Dsyrk_v2", GL_F64, GL_SYMMETRIC),
    UPDATE("Csyrk_v2", GL_C64, GL_SYMMETRIC),
    UPDATE("Zsyrk_v2", GL_C128, GL_SYMMETRIC),
    UPDATE("Cherk_v2", GL_C64, GL_HERMITIAN),
    UPDATE("Zherk_v2", GL_C128, GL_HERMITIAN),
    BOTH_WIDTHS("Ssymv_v2", &symv, GL_F32, 0, GL_ASYMMETRIC),
    BOTH_WIDTHS("Dsymv_v2", &symv, GL_F64, 0, GL_ASYMMETRIC),
    SOLVER("trsm_v2", TRSM, 0),
    SOLVER("trsm_v2_64", TRSM, GL_ILP64),
    SOLVER("trsmBatched", TRSM_BATCHED, 0),
    SOLVER("trsmBatched_64", TRSM_BATCHED, GL_ILP64),
    SOLVER("getrfBatched", GETRF_BATCHED, 0),
    SOLVER("getrsBatched", GETRS_BATCHED, 0),
    SOLVER("getriBatched", GETRI_BATCHED, 0),
    SOLVER("matinvBatched", MATINV_BATCHED, 0),
    SOLVER("geqrfBatched", GEQRF_BATCHED, 0),
    {"cublasLtMatmul", &gl_cublaslt_decoder, .dtype = GL_F32},
    {0},
};

/* libgemmlet counts, so that its own calls to cuBLASLt are passed on. Other libraries may export
 * stubs with cuBLAS's symbols, so cuBLAS is recognised by its file name. */
static bool is_implementation(const gl_object *object) {
    return strncmp(object->file, "libcublas", strlen("libcublas")) == 0 ||
           gl_find_function(object, "gl_gemm");
}

const gl_api gl_cublas_api = {routines, .is_implementation = is_implementation};
