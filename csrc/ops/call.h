/* A call: one operation on one request, or on a list of them. Every caller of the library fills one
 * in, prepares it, and then explains or runs it. */
#pragma once

#include "core/request.h"
#include "core/summary.h"
#include "cuda/cuda.h"

typedef struct gl_call gl_call;
typedef struct gl_staged gl_staged;

/* Each has a file in this folder. */
typedef struct {
    const char *names[GL_ROLES];

    /* Checks one request, and describes its result. */
    gl_status (*check)(gl_request *r);

    /* These two get a call whose results have memory, and whose operands have been oriented and
     * staged. The first adds to `summary` what the second would do. */
    gl_status (*plan)(gl_call *call, gl_summary *summary);
    gl_status (*execute)(gl_call *call);

    bool (*has_kernel)(const char *kernel, bool on_gpu); /* null if none can be forced */
    const char *stays_on_cpu; /* null, or why host operands are never worth a GPU */
    bool takes_any_layout;    /* unaligned and byte-swapped operands too */
    bool is_list;
    bool has_scores; /* a second result, of the shape of `out`; neither may overlap an input */
} gl_operation;

/* The roles from this one on are results. */
static inline gl_role gl_first_result(const gl_operation *operation) {
    return operation->has_scores ? GL_SCORES : GL_OUT;
}

/* The first three differ in the ranks that they take. syrk and herk need `a` again as `b`, and an
 * `out` that is given. */
extern const gl_operation gl_op_gemm, gl_op_gemm_batched, gl_op_matmul, gl_op_gemm_list, gl_op_syrk,
    gl_op_herk, gl_op_symv, gl_op_convert, gl_op_nearest;

struct gl_call {
    const gl_operation *operation;
    gl_request *requests;
    int64_t count;
    const char *kernel; /* null for "auto" */
    gl_queue
        queue; /* its device is what the user asked for; once prepared, where the call computes */
    int64_t memory_cap; /* 0, or a lower memory limit than the GPU's own */
    bool explains;      /* it will be explained, and not run */

    /* Either may be null. They run with the queue entered. `before` gives each new result memory;
     * if it succeeds, `after` follows the work, and its status is the call's. */
    gl_status (*before)(gl_call *call);
    gl_status (*after)(gl_call *call, gl_status status);

    /* Set by gl_prepare_call. */
    int result_device;
    bool cpu_will_do; /* the GPU was the library's own choice */
    const char *placement_reason;

    /* The whole-operand copies: see ops/staging.h. */
    gl_staged *staged;
    gl_summary copied;
    int64_t device_bytes;
};

/* Checks the requests, and chooses the device. */
gl_status gl_prepare_call(gl_call *call);

gl_status gl_explain_call(gl_call *call, gl_plan *plan);
gl_status gl_run_call(gl_call *call);

/* Null on the CPU. */
static inline gl_queue *gl_queue_of(gl_call *call) {
    return call->queue.device == GL_CPU ? 0 : &call->queue;
}

/* Whether the call ends so soon that letting other threads run would cost more than it gave. */
static inline bool gl_call_is_brief(const gl_call *call) {
    enum { BRIEF_WORK = 1 << 15 };
    if (call->queue.device != GL_CPU || call->count != 1) return call->count == 0;
    const gl_tensor *a = call->requests->operands[GL_A], *b = call->requests->operands[GL_B];
    int64_t k = b ? gl_max(a->shape[a->ndim - 1], 1) : 1;
    double sums = b && call->requests->neighbours
                      ? (double)a->shape[0] * (double)b->shape[0]
                      : (double)gl_tensor_size(call->requests->operands[GL_OUT]);
    return sums * (double)k <= BRIEF_WORK;
}

/* Says in the message of a failure which product of a list it concerns. */
gl_status gl_fail_in_list(gl_status status, int64_t index);

/* Touches every page of a contiguous result, which loses its values. A download fills a few huge
 * pages at a time, so most threads would queue for the same faults; here they are spread over all.
 */
gl_status gl_fault_in(gl_tensor *result);
