/* Offers whose operands are in host memory. */
#include <fenv.h>
#include <stdlib.h>

#include "call/call.h"
#include "call/staging.h"
#include "core/caller.h"
#include "core/float_state.h"
#include "cpu/threads.h"
#include "offer/comparison.h"
#include "offer/exceptions.h"
#include "offer/host_linalg.h"
#include "offer/sides.h"
#include "offer/triangle.h"
#include "ops/operations.h"
#include "ops/product.h"

/* BLAS cannot report a failure, so what a GPU adds to goes unchanged until the sum is complete. */
static gl_status run_on_gpu(gl_call *call) {
    gl_tensor *out = call->requests->operands[GL_OUT], place = *out;
    bool adds = call->requests->operands[GL_C];
    gl_triangle triangle = gl_product_of(call->requests)->triangle;
    if (adds) {
        gl_tensor_init(out, place.dtype, GL_CPU, place.ndim, place.shape);
        out->data = malloc((size_t)gl_tensor_nbytes(out));
        if (!out->data) return GL_NO_MEMORY;
    }
    gl_tensor sum = *out;
    call->memory_cap = gl_max(gl_cuda_capped_room(call->queue.device), 1);
    gl_allocator allocator = gl_cuda_capped_allocator(out->data);
    call->queue.allocator = &allocator;
    call->queue.stream = GL_THREAD_STREAM;
    gl_status status = triangle                       ? gl_write_triangle(triangle, out, 0)
                       : gl_tensor_is_contiguous(out) ? gl_fault_in(out)
                                                      : GL_OK;
    if (status == GL_OK) status = gl_run_call(call);
    if (status == GL_OK && adds)
        status = triangle ? gl_write_triangle(triangle, &place, &sum) : gl_copy(0, &place, &sum);
    call->queue.allocator = 0;
    if (adds) free(sum.data);
    return status;
}

typedef struct {
    gl_call *call;
    int *exceptions;
} product;

static gl_verdict multiply(const gl_offer *offer, void *context) {
    const product *job = context;
    const gl_gemm_problem *p = &offer->problem;
    const char *why = 0;
    /* Before it is overwritten. */
    gl_specials in_c = gl_specials_in(p->epilogue.c, p->m, p->n, p->triangle);
    gl_status status =
        job->call->queue.device == GL_CPU ? gl_run_call(job->call) : run_on_gpu(job->call);
    if (status != GL_OK) return gl_pass(gl_why_it_failed(status));
    if (offer->operation != GL_OFFER_MATMUL)
        *job->exceptions = gl_exceptions_of(p, in_c);
    else if ((why = gl_exceptions_of_matmul(p, job->exceptions)))
        return gl_pass(why);
    return gl_take(job->call->queue.device == GL_CPU ? GL_ON_THE_CPU : GL_ON_THE_GPU);
}

static gl_verdict solve(const gl_offer *offer, void *unused) {
    (void)unused;
    return offer->lapack ? gl_take_lapack(offer) : gl_take_linalg(offer);
}

/* Sets `exceptions` to those that the original would have raised, if it takes the call. */
static gl_verdict take(const gl_offer *offer, int *exceptions) {
    GL_RESTORED gl_float_state programs = gl_mask_traps();
    if (offer->operation == GL_OFFER_LINALG || offer->operation == GL_OFFER_LAPACK)
        return gl_attempt(offer, 0, solve, 0);
    gl_tensor t[GL_ROLES];
    const gl_gemm_problem *p = &offer->problem;
    const gl_epilogue *e = &p->epilogue;
    const char *why = gl_check_offer(*p, GL_CPU, t);
    if (why) return gl_pass(why);
    const gl_operation *operation = !p->triangle                  ? &gl_op_gemm_batched
                                    : p->symmetry == GL_HERMITIAN ? &gl_op_herk
                                                                  : &gl_op_syrk;
    gl_product_options options = {.alpha = {e->alpha, .imag = e->alpha_imag},
                                  .beta = {e->beta, .imag = e->beta_imag},
                                  .lower = p->triangle == GL_LOWER};
    gl_request request = {operation, &options,
                          .operands = {&t[GL_A], p->triangle ? 0 : &t[GL_B],
                                       e->c.data ? &t[GL_C] : 0, 0, &t[GL_OUT]}};
    gl_call call = {operation, &request, 1, .queue.device = GL_CPU};
    if (gl_prepare_call(&call) != GL_OK) return gl_pass(GL_TOO_LARGE);
    gl_workload workload = {0};
    gl_add_workload(&workload, &request);
    why = gl_gpu_for_host(offer, &workload, false, &call.queue.device);
    if (why && !offer->always && !offer->gains_on_cpu) return gl_pass(why);
    return gl_attempt(offer, 0, multiply, &(product){&call, exceptions});
}

/* The program's signals interrupt nothing. */
gl_verdict gl_take_on_host(const gl_offer *offer) {
    int exceptions = 0;
    const gl_caller *outer = gl_set_caller(0);
    gl_cpu_limit_threads(offer->threads);
    gl_verdict verdict = take(offer, &exceptions);
    gl_cpu_limit_threads(0);
    gl_set_caller(outer);
    if (exceptions) (void)feraiseexcept(exceptions);
    return verdict;
}
