/* The path of a call that reaches a thunk. */
#include <errno.h>
#include <stdlib.h>

#include "dropin/hooks/hooks.h"
#include "dropin/state.h"
#include "dropin/tally.h"

static const void *info_of(gl_hook *hook) {
    void *known = hook->info;
    if (known || hook->probe_failed) return known;
    hook->library->is_called = true;
    void *probed = hook->routine->decoder->probe(hook->routine, &hook->library->object);
    hook->probe_failed = !probed;
    if (atomic_compare_exchange_strong(&hook->info, &known, probed)) return probed;
    free(probed);
    return known;
}

/* This and `decode` are not inlined, so that a small call does not pay for their stack frames. */
__attribute__((noinline)) static void count_new_shape(gl_thread *thread, const gl_routine *routine,
                                                      gl_small_shape shape, uint64_t id) {
    gl_tally_key key = {routine->name,
                        gl_dtype_name(routine->dtype),
                        GL_TOO_SMALL,
                        gl_small_length(shape, 0),
                        gl_small_length(shape, 1),
                        gl_small_length(shape, 2),
                        .batch = 1};
    gl_count(thread, key, id);
}

/* Here and in `decode`, a call that is passed on goes uncounted if `thread` is null. */
static inline bool passes_as_small(gl_thread *thread, const gl_routine *routine, const void *info,
                                   const gl_registers *registers, const intptr_t *stack) {
    if (gl_always_count || !info || !routine->decoder->small_shape) return false;
    gl_small_shape shape = routine->decoder->small_shape(routine, info, registers, stack);
    if (!shape || !thread) return shape;
    uint64_t id = gl_mix(gl_mix(0, (uintptr_t)routine), shape) | 1;
    bool is_new;
    unsigned row = gl_row_for(id, &is_new);
    if (is_new)
        count_new_shape(thread, routine, shape, id);
    else
        gl_count_in_row(thread, row);
    return true;
}

/* Returns the original routine, or null if the call is done. */
__attribute__((noinline)) static void *decode(gl_thread *thread, gl_hook *hook,
                                              gl_registers *registers, const intptr_t *stack) {
    const gl_routine *routine = hook->routine;
    gl_blas_call call = {routine,        .arguments = {registers, stack, 0}, gl_always_count > 0,
                         hook->original, gl_dtype_name(routine->dtype),      .batch = 1};
    int error = errno;
    gl_verdict verdict = gl_pass(0);
    if (routine->decoder->probe && !(call.info = info_of(hook)))
        verdict = gl_pass("its library could not be identified");
    else if (!passes_as_small(thread, routine, call.info, registers, stack))
        verdict = routine->decoder->handle(&call);
    errno = error;
    gl_tally_key key = gl_key_of(&call);
    key.why = verdict.why, key.taken = verdict.taken;
    if (verdict.why && (thread || (verdict.taken && (thread = gl_this_thread()))))
        gl_count(thread, key, 0);
    registers->result = call.result;
    return verdict.taken || call.has_run ? 0 : call.original;
}

/* A library such as MKL's libmkl_rt jumps to the same routine in one that it has loaded, so the
 * call arrives again with the same frame and return address. This decides only what is counted. */
static inline bool is_forwarded(gl_thread *thread, const gl_hook *hook, const intptr_t *stack) {
    const gl_hook *last = thread->forwarder;
    uintptr_t from = (uintptr_t)stack ^ (uintptr_t)stack[-1] << 16;
    bool is_same =
        last && last != hook && last->routine == hook->routine && thread->forwarded_from == from;
    thread->forwarder = hook->library->may_forward && !is_same ? hook : 0;
    thread->forwarded_from = from;
    return is_same;
}

__attribute__((noinline)) static void note(gl_noted_call *call, const gl_hook *hook,
                                           const gl_registers *registers, const intptr_t *stack) {
    *call = (gl_noted_call){call->count + 1, hook->routine, hook->original,
                            .floats = {registers->floats[0].f64, registers->floats[1].f64}};
    gl_argument_list list = {registers, stack, 0};
    for (int i = 0; i < GL_NOTED_WORDS; i++) call->words[i] = gl_next(&list);
}

void *gl_intercept(gl_registers *registers, const intptr_t *stack, int thunk) {
    gl_hook *hook = &gl_hooks[thunk];
    if (hook->library->api->is_auxiliary) return decode(0, hook, registers, stack);
    if (!gl_start_count || gl_is_inner_call(hook->library, (uintptr_t)stack[-1]))
        return hook->original;
    gl_thread *thread = gl_this_thread();
    if (thread && thread->runs_original) {
        if (thread->noted) note(thread->noted, hook, registers, stack);
        return hook->original;
    }
    if (thread && is_forwarded(thread, hook, stack)) thread = 0;
    if (passes_as_small(thread, hook->routine, hook->info, registers, stack)) return hook->original;
    return decode(thread, hook, registers, stack);
}
