/* What the routines of cuBLAS and of cuBLASLt share. */
#pragma once

#include <cublas_api.h>

#include "cuda/vendor/data_type.h"
#include "dropin/routine.h"

extern const gl_decoder gl_cublaslt_decoder;

/* The type of alpha and beta, in a product with this result. */
static inline gl_dtype gl_cublas_scalar_dtype(const gl_routine *routine,
                                              cublasComputeType_t compute, gl_dtype result) {
    bool is_widened = gl_dtype_is_half(result) && compute != CUBLAS_COMPUTE_16F;
    return is_widened ? GL_F32 : gl_scalar_dtype(routine, result);
}

/* Each of these returns null, or why the call must be passed on. */

/* Of a call in this real type. */
const char *gl_check_cublas_environment(gl_dtype part);

/* Sets the call's type and the product's types and precision. `types` are those of a, b and out. */
const char *gl_read_cublas_types(gl_blas_call *call, cublasComputeType_t compute,
                                 const cudaDataType types[3], gl_blas_product *product);

/* Sets alpha and beta from host memory. */
const char *gl_read_cublas_scalars(gl_dtype dtype, const void *alpha, const void *beta,
                                   gl_blas_product *product);

#define GL_SCALARS_ON_GPU "alpha and beta are in GPU memory"
#define GL_UNKNOWN_SETTING "it has a setting that gemmlet does not know"

/* Makes the offer, and sets the call's result. */
gl_verdict gl_submit_to_gpu(gl_blas_call *call, gl_offer *offer);
