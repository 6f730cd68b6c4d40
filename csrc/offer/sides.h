/* The two sides that take offers, and what they share. */
#pragma once

#include "call/device_cost.h"
#include "call/operation.h"
#include "offer/offer.h"

#define GL_ON_THE_CPU "on the CPU"
#define GL_ON_THE_GPU "on the GPU"
#define GL_GPU_FAILED "the GPU failed"
#define GL_OVERLAP "its result overlaps an operand"
#define GL_OUT_OF_RANGE "a value is not finite, or is near overflow or underflow"
#define GL_LOADER_IS_BUSY "a library was being loaded, so CUDA could not be"

gl_verdict gl_take_on_host(const gl_offer *offer);
gl_verdict gl_take_on_gpu(const gl_offer *offer);

/* These describe one operand, and all of a product's. They return null, or why the call must be
 * passed on. */
const char *gl_describe_offered(gl_matrix x, int device, int64_t batch, int64_t rows, int64_t cols,
                                gl_tensor *t);
const char *gl_check_offer(gl_gemm_problem p, int device, gl_tensor tensors[GL_ROLES]);

/* Whether work on host arrays goes to a GPU. Returns null and sets `device` to one
 * that has started, or why not. The same call must give the same bits for as long as the switch is
 * on. So each question about the process is settled by the first call that raises it, and the rest
 * follows from the call's shape. */
const char *gl_gpu_for_host(const gl_offer *offer, const gl_workload *workload, bool needs_cusolver,
                            int *device);

/* Null for GL_OK. */
static inline const char *gl_why_it_failed(gl_status status) {
    return status == GL_OK ? 0 : status == GL_NO_MEMORY ? GL_NO_ROOM : GL_GPU_FAILED;
}

/* The switch is off, so the questions may be asked again. */
void gl_forget_gpu_for_host(void);
