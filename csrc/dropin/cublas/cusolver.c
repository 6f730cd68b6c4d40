/* cuSOLVER's dense solves and factorisations. */
#include <stdlib.h>
#include <string.h>

#include "cuda/vendor/cusolver_abi.h"
#include "dropin/cublas/cublas.h"
#include "dropin/cublas/solvers.h"

/* From the same copy of cuSOLVER as made the handle. Older releases have only default math. */
typedef struct {
    __typeof__(cusolverDnGetStream) *stream;
    unsigned (*math_mode)(cusolverDnHandle_t handle, unsigned *mode);
} getters;

static void *probe(const gl_routine *routine, const gl_object *library) {
    (void)routine;
    getters found, *kept = 0;
    *(void **)&found.math_mode = gl_find_function(library, "cusolverDnGetMathMode");
    if ((*(void **)&found.stream = gl_find_function(library, "cusolverDnGetStream")) &&
        (kept = malloc(sizeof *kept)))
        *kept = found;
    return kept;
}

static const char *read_handle(const gl_blas_call *call, gl_handle_facts *facts) {
    enum { DEFAULT_MATH = 1 };
    const getters *get = call->info;
    unsigned math = DEFAULT_MATH;
    if (!facts->handle || get->stream(facts->handle, &facts->stream) ||
        (get->math_mode && get->math_mode(facts->handle, &math)))
        return GL_ILLEGAL;
    return math == DEFAULT_MATH ? gl_check_cublas_environment(facts->dtype) : GL_UNKNOWN_SETTING;
}

static gl_verdict handle(gl_blas_call *call) {
    return gl_handle_gpu_solver(call, read_handle, GL_CUSOLVER_EXECUTION_FAILED);
}

/* The settings of Jacobi's method cannot be read back, so their setters are watched. */
static atomic_bool has_unsorted;

static gl_verdict handle_sorting(gl_blas_call *call) {
    (void)gl_next(&call->arguments);
    if (!(int32_t)gl_next(&call->arguments)) has_unsorted = true;
    return gl_pass(0);
}

static const char *read_jacobi_handle(const gl_blas_call *call, gl_handle_facts *facts) {
    return has_unsorted ? "the program has asked for unsorted values" : read_handle(call, facts);
}

static gl_verdict handle_jacobi(gl_blas_call *call) {
    return gl_handle_gpu_solver(call, read_jacobi_handle, GL_CUSOLVER_EXECUTION_FAILED);
}

static const gl_decoder solver = {probe, .handle = handle},
                        jacobi = {probe, .handle = handle_jacobi},
                        sorting = {.handle = handle_sorting};

#define REAL(name, form) GL_REAL_ROUTINES("cusolverDn", name, &solver, form, 0)
#define GENERIC(name, form)                                                                        \
    {"cusolverDnX" name, &solver, GL_F32, .flags = GL_GPU_##form * GL_GPU_FORM | GL_ILP64}

static const gl_routine routines[] = {
    REAL("potrf", POTRF),
    REAL("potrs", POTRS),
    REAL("getrf", GETRF),
    REAL("getrs", GETRS),
    REAL("syevd", SYEVD),
    REAL("geqrf", GEQRF),
    REAL("orgqr", ORGQR),
    REAL("potrfBatched", POTRF_BATCHED),
    REAL("potrsBatched", POTRS_BATCHED),
    GL_REAL_ROUTINES("cusolverDn", "syevjBatched", &jacobi, SYEVJ_BATCHED, 0),
    GL_REAL_ROUTINES("cusolverDn", "gesvdjBatched", &jacobi, GESVDJ_BATCHED, 0),
    GENERIC("potrf", XPOTRF),
    GENERIC("potrs", XPOTRS),
    GENERIC("getrf", XGETRF),
    GENERIC("getrs", XGETRS),
    GENERIC("syevd", XSYEVD),
    GENERIC("geqrf", XGEQRF),
    GENERIC("syevBatched", XSYEV_BATCHED),
    {0},
};

static const gl_routine setters[] = {
    {"cusolverDnXsyevjSetSortEig", &sorting, .has_generic_name = true},
    {"cusolverDnXgesvdjSetSortEig", &sorting, .has_generic_name = true},
    {0},
};

static bool is_cusolver(const gl_object *object) {
    return strncmp(object->file, "libcusolver", strlen("libcusolver")) == 0;
}

/* libgemmlet counts, so that its own calls to cuSOLVER are passed on. */
static bool is_implementation(const gl_object *object) {
    return is_cusolver(object) || gl_find_function(object, "gl_gemm");
}

const gl_api gl_cusolver_api = {routines, .is_implementation = is_implementation},
             gl_jacobi_api = {setters, is_cusolver, .is_auxiliary = true};
