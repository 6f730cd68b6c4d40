#include "ops/staging.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/caller.h"
#include "core/normalise.h"
#include "core/overlap.h"
#include "cpu/cpu.h"

struct gl_staged {
    gl_staged *next;
    gl_tensor original, copy;
    bool is_result;
};

gl_status gl_copy(const gl_queue *queue, const gl_tensor *dst, const gl_tensor *src) {
    if (gl_tensor_size(dst) == 0) return GL_OK;
    if (queue) return gl_cuda_copy(queue, dst, src);
    gl_convert_problem p;
    gl_convert_problem_of(dst, src, &p);
    return gl_cpu_convert(&p);
}

int64_t gl_memory_left(const gl_call *call) {
    int64_t limit = call->memory_cap ? call->memory_cap : gl_cuda_memory_limit(call->queue.device);
    return limit < 0 ? GL_DEFAULT_MEMORY_LIMIT : limit - call->device_bytes;
}

static const gl_queue *queue_for(const gl_call *call, const gl_tensor *t) {
    return t->device == GL_CPU ? 0 : &call->queue;
}

static gl_status allocate(const gl_call *call, gl_tensor *copy, const char *name) {
    int64_t bytes = gl_tensor_nbytes(copy);
    void **memory = (void **)&copy->data;
    if (copy->device != GL_CPU) return gl_cuda_take_scratch(&call->queue, bytes, memory);
    if (gl_host_allocator()) return gl_borrow(gl_host_allocator(), bytes, GL_CPU, 0, memory);
    copy->data = malloc((size_t)bytes);
    if (copy->data) return GL_OK;
    return GL_FAIL(GL_NO_MEMORY, "no memory for a copy of %s (%" PRId64 " bytes)", name, bytes);
}

static void release(const gl_call *call, const gl_tensor *copy) {
    const gl_allocator *host = gl_host_allocator();
    if (copy->device != GL_CPU)
        gl_cuda_return_scratch(&call->queue, copy->data);
    else if (host)
        host->release(host->context, copy->data, GL_CPU, 0);
    else
        free(copy->data);
}

static gl_status make_copy(gl_call *call, gl_tensor *copy, const gl_tensor *original, gl_role role,
                           bool filled) {
    GL_TRY(allocate(call, copy, call->operation->names[role]));
    gl_staged *staged = malloc(sizeof *staged);
    if (!staged) {
        release(call, copy);
        return GL_FAIL(GL_NO_MEMORY, "out of host memory");
    }
    *staged = (gl_staged){call->staged, *original, *copy, role >= gl_first_result(call->operation)};
    call->staged = staged;
    return filled ? gl_copy(queue_for(call, copy), copy, original) : GL_OK;
}

static gl_status stage(gl_call *call, gl_tensor *t, gl_role role, int dense_axes, bool filled) {
    gl_tensor original = *t, copy;
    gl_tensor_unbroadcast(&original, dense_axes);
    GL_TRY(gl_tensor_init(&copy, t->dtype, t->device, original.ndim, original.shape));
    int64_t bytes = gl_tensor_nbytes(&copy);
    if (t->device != GL_CPU && gl_cuda_memory_limit(t->device) >= 0 && bytes > gl_memory_left(call))
        return GL_FAIL(GL_NO_MEMORY,
                       "%s must be copied first, and its %" PRId64 " bytes pass the memory "
                       "limit; raise that with set_memory_limit",
                       call->operation->names[role], bytes);
    copy.data = GL_UNALLOCATED;
    copy.conj = t->conj;
    if (!call->explains) GL_TRY(make_copy(call, &copy, &original, role, filled));
    if (t->device != GL_CPU) call->device_bytes += bytes;
    gl_add_summary(&call->copied, (gl_summary){.workspace_bytes = bytes, .copies = 1u << role});
    gl_tensor_broadcast(&copy, t->ndim, t->shape);
    *t = copy;
    return GL_OK;
}

gl_status gl_stage_operand(gl_call *call, gl_request *r, gl_role role, int dense_axes) {
    gl_tensor *t = r->operands[role], *b = r->operands[GL_B];
    GL_TRY(
        stage(call, t, role, dense_axes, role < gl_first_result(call->operation) || r->triangle));
    if (role == GL_A && r->symmetry) {
        bool conj = b->conj;
        *b = *t;
        b->conj = conj;
        gl_tensor_swap_axes(b, b->ndim - 2, b->ndim - 1);
    }
    return GL_OK;
}

gl_status gl_stage_result(gl_call *call, gl_tensor *t) { return stage(call, t, GL_OUT, 0, false); }

gl_status gl_end_staging(gl_call *call, const gl_staged *mark, gl_status status) {
    while (call->staged != mark) {
        gl_staged *staged = call->staged;
        if (status == GL_OK && staged->is_result)
            status = gl_copy(queue_for(call, &staged->copy), &staged->original, &staged->copy);
        release(call, &staged->copy);
        call->staged = staged->next;
        free(staged);
    }
    return status;
}

/* The results of a call, sorted by address, so that a long list is searched rather than scanned. */
typedef struct {
    gl_span span;
    uintptr_t furthest; /* the greatest end up to and including this entry */
    const gl_tensor *out;
} result;

static int by_address(const void *left, const void *right) {
    uintptr_t a = ((const result *)left)->span.begin, b = ((const result *)right)->span.begin;
    return (a > b) - (a < b);
}

/* Whether `t` shares a byte with any of the results but `own`. */
static bool hits_a_result(const result *results, int64_t count, const gl_tensor *t,
                          const gl_tensor *own) {
    gl_span span = gl_tensor_span(t);
    int64_t low = 0, high = count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (results[middle].span.begin < span.end)
            low = middle + 1;
        else
            high = middle;
    }
    for (int64_t i = low - 1; i >= 0 && results[i].furthest > span.begin; i--)
        if (results[i].out != own && gl_tensors_overlap(results[i].out, t)) return true;
    return false;
}

static bool is_unreadable(const gl_call *call, const gl_tensor *t) {
    return !call->operation->takes_any_layout && !gl_tensor_is_plain(t);
}

static gl_status stage_inputs(gl_call *call, result *results) {
    int64_t count = call->requests->new_out ? 0 : call->count;
    for (int64_t i = 0; i < count; i++) {
        const gl_tensor *out = call->requests[i].operands[GL_OUT];
        results[i] = (result){.span = gl_tensor_span(out), .out = out};
    }
    if (count > 1) qsort(results, (size_t)count, sizeof *results, by_address);
    for (int64_t i = 0; i < count; i++) {
        uintptr_t before = i ? results[i - 1].furthest : 0;
        results[i].furthest = before > results[i].span.end ? before : results[i].span.end;
        if (i && hits_a_result(results, i, results[i].out, 0))
            return GL_FAIL(GL_BAD_VALUE, "two arrays in out overlap; give each result its own");
    }

    for (gl_request *r = call->requests; r < call->requests + call->count; r++) {
        const gl_tensor *out = r->operands[GL_OUT];
        for (gl_role role = GL_A;
             role < gl_first_result(call->operation) && gl_tensor_size(out) > 0; role++) {
            gl_tensor *t = r->operands[role];
            if (!t || gl_tensor_size(t) == 0) continue;
            const gl_tensor *own = role == GL_C && gl_tensors_coincide(t, out) ? out : 0;
            if (is_unreadable(call, t) || (count && hits_a_result(results, count, t, own)))
                GL_TRY(gl_stage_operand(call, r, role, 0));
        }
    }
    return GL_OK;
}

gl_status gl_stage_call(gl_call *call) {
    result only, *results = call->count == 1 ? &only : malloc((size_t)call->count * sizeof only);
    if (!results) return GL_FAIL(GL_NO_MEMORY, "out of host memory");
    gl_status status = stage_inputs(call, results);
    if (results != &only) free(results);
    GL_TRY(status);

    for (gl_request *r = call->requests; r < call->requests + call->count; r++)
        for (gl_role role = gl_first_result(call->operation); role < GL_ROLES; role++)
            if (is_unreadable(call, r->operands[role]) && gl_tensor_size(r->operands[role]) > 0)
                GL_TRY(gl_stage_operand(call, r, role, 0));
    return GL_OK;
}
