/* The solves and factorisations of cuBLAS and of cuSOLVER, which differ only in their handles. */
#pragma once

#include <cuda_runtime_api.h>

#include "dropin/routine.h"

/* A routine's flags are one of these times GL_GPU_FORM, plus GL_ILP64 if its integers have 64 bits.
 * An X names cuSOLVER's generic interface. */
enum {
    GL_GPU_TRSM,
    GL_GPU_TRSM_BATCHED,
    GL_GPU_POTRF,
    GL_GPU_XPOTRF,
    GL_GPU_POTRF_BATCHED,
    GL_GPU_POTRS,
    GL_GPU_XPOTRS,
    GL_GPU_POTRS_BATCHED,
    GL_GPU_GETRF,
    GL_GPU_XGETRF,
    GL_GPU_GETRF_BATCHED,
    GL_GPU_GETRS,
    GL_GPU_XGETRS,
    GL_GPU_GETRS_BATCHED,
    GL_GPU_GETRI_BATCHED,
    GL_GPU_MATINV_BATCHED,
    GL_GPU_SYEVD,
    GL_GPU_XSYEVD,
    GL_GPU_SYEVJ_BATCHED,
    GL_GPU_XSYEV_BATCHED,
    GL_GPU_GESVDJ_BATCHED,
    GL_GPU_GEQRF,
    GL_GPU_XGEQRF,
    GL_GPU_GEQRF_BATCHED,
    GL_GPU_ORGQR
};

enum { GL_ILP64 = 1, GL_GPU_FORM = 16 };

#define GL_UNKNOWN_TYPES "gemmlet does not have these types"

/* The rows of a routine's two real types. */
/* clang-format off */
#define GL_REAL_ROUTINES(prefix, name, decoder, form, width)                                       \
    {prefix "S" name, decoder, GL_F32, .flags = GL_GPU_##form * GL_GPU_FORM | (width)},            \
    {prefix "D" name, decoder, GL_F64, .flags = GL_GPU_##form * GL_GPU_FORM | (width)}
/* clang-format on */

/* What a handle says of a call. */
typedef struct {
    void *handle;
    gl_dtype dtype;
    bool has_scalar;

    cudaStream_t stream; /* set by the reader, as is the next */
    bool allows_tf32;
} gl_handle_facts;

/* Returns null, or why the call must be passed on. */
typedef const char *gl_handle_reader(const gl_blas_call *call, gl_handle_facts *facts);

/* `failure` is the library's status for a call that failed on the GPU. */
gl_verdict gl_handle_gpu_solver(gl_blas_call *call, gl_handle_reader *read_handle, int failure);
