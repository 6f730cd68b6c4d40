#include "dropin/submit.h"

#include "dropin/checks.h"
#include "dropin/library.h"
#include "dropin/run.h"
#include "dropin/state.h"

typedef struct {
    gl_offer *offer;
    gl_verdict verdict;
} submission;

/* Returns the setting before. */
static bool hide_calls(bool hides) {
    gl_thread *thread = gl_this_thread();
    bool before = thread && thread->runs_original;
    if (thread) thread->runs_original = hides;
    return before;
}

/* cuSOLVER's calls of cuBLAS are part of this one. */
static void run_on_host(void *context) {
    submission *s = context;
    gl_describe_process(s->offer);
    bool before = hide_calls(true);
    s->verdict = gl_offer_table->on_host(s->offer);
    hide_calls(before);
}

static void run_on_gpu(void *context) {
    submission *s = context;
    s->verdict = gl_offer_table->on_gpu(s->offer);
}

void gl_run_original(const void *context, bool only_the_rest) {
    const gl_original *original = context;
    bool before = hide_calls(true);
    original->run(original->context, only_the_rest);
    hide_calls(before);
}

static gl_verdict submit(void (*run)(void *context), gl_offer *offer, const gl_original *original) {
    if (!gl_offer_table) return gl_pass("libgemmlet could not be loaded");
    gl_comparison comparison = {gl_run_original, original, .is_done = false};
    offer->comparison = gl_check_count && gl_needs_check(original->key) ? &comparison : 0;
    submission s = {.offer = offer};
    if (!gl_call_with_large_stack(run, &s)) s.verdict = gl_pass(GL_NO_ROOM);
    offer->comparison = 0;
    if (comparison.is_done) gl_record_check(original->key, &comparison);
    return s.verdict;
}

gl_verdict gl_submit_from_host(gl_offer *offer, gl_original original) {
    return submit(run_on_host, offer, &original);
}

gl_verdict gl_submit_from_gpu(gl_offer *offer, gl_original original) {
    return submit(run_on_gpu, offer, &original);
}
