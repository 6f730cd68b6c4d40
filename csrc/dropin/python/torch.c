#include "dropin/python/torch.h"

#include <dlfcn.h>

#include "dropin/checks.h"
#include "dropin/library.h"
#include "dropin/state.h"

const char *_Atomic gl_unseen_attention;

void gl_dropin_miss_attention(void) {
    gl_unseen_attention = "PyTorch's attention, since gemmlet could not register its kernels";
}

/* The interpreter may have no gemmlet, or another release. So the package is loaded from beside
 * this library, under a name of its own. */
static const char update_code[] =
    "import importlib.util as util, os, sys\n"
    "name = '_gemmlet_torch_switch'\n"
    "if name not in sys.modules:\n"
    "    package = os.path.dirname(os.path.dirname(os.path.realpath(library)))\n"
    "    spec = util.spec_from_file_location(name, package + '/_torch_switch/__init__.py')\n"
    "    spec.loader.exec_module(module := util.module_from_spec(spec))\n"
    "    sys.modules.setdefault(name, module)\n"
    "sys.modules[name].update()\n";

void gl_update_torch(gl_py_object *core) {
    static atomic_bool is_needed;
    Dl_info self;
    (void)core;
    if (gl_start_count) is_needed = true;
    if (is_needed &&
        !(dladdr((void *)&is_needed, &self) && gl_py_run(update_code, "library", self.dli_fname)))
        gl_dropin_miss_attention();
}

bool gl_dropin_is_always(void) { return gl_always_count; }

static gl_tally_key key_of(const gl_attention_sizes *s) {
    static const char *const routines[2][2] = {{"torch.sdpa", "torch.sdpa_backward"},
                                               {"torch.sdpa_math", "torch.sdpa_math_backward"}};
    return (gl_tally_key){routines[s->rival == GL_UNFUSED_RIVAL][s->backward],
                          gl_dtype_name((gl_dtype)s->dtype),
                          .m = s->q[2],
                          s->k[2],
                          s->q[3],
                          s->q[0] * s->q[1]};
}

static void count(const gl_attention_sizes *sizes, gl_verdict verdict) {
    gl_thread *thread = gl_this_thread();
    gl_tally_key key = key_of(sizes);
    key.why = verdict.why, key.taken = verdict.taken;
    if (thread) gl_count(thread, key, 0);
}

typedef struct {
    const void *question;
    gl_verdict verdict;
} submission;

static void weigh(void *context) {
    submission *s = context;
    s->verdict.why = gl_offer_table->refusal_of_attention(s->question, gl_always_count);
}

static void attend(void *context) {
    submission *s = context;
    s->verdict = gl_offer_table->attend(s->question);
}

static gl_verdict submit(void (*function)(void *context), const void *question) {
    if (!gl_offer_table) return gl_pass("libgemmlet could not be loaded");
    submission s = {.question = question};
    return gl_call_with_large_stack(function, &s) ? s.verdict : gl_pass(GL_NO_ROOM);
}

int gl_dropin_weigh_attention(const gl_attention_sizes *sizes, const char *objection) {
    if (!gl_start_count) return GL_PASS_ATTENTION; /* as in a forked child */
    const char *why = objection ? objection : submit(weigh, sizes).why;
    if (why) return count(sizes, gl_pass(why)), GL_PASS_ATTENTION;
    return gl_check_count && gl_needs_check(key_of(sizes)) ? GL_CHECK_ATTENTION : GL_TAKE_ATTENTION;
}

bool gl_dropin_would_attend(const gl_attention_sizes *sizes) {
    return gl_start_count && !submit(weigh, sizes).why;
}

bool gl_dropin_attend(const gl_attention_offer *offer) {
    gl_verdict verdict = submit(attend, offer);
    count(&offer->sizes, verdict);
    return verdict.taken;
}

static void set_runs_original(bool runs) {
    gl_thread *thread = gl_this_thread();
    if (thread) thread->runs_original = runs;
}

void gl_dropin_begin_check(void) { set_runs_original(true); }

void gl_dropin_end_check(const gl_attention_sizes *sizes, float seconds, float original_seconds,
                         float difference) {
    set_runs_original(false);
    if (seconds > 0)
        gl_record_check(key_of(sizes),
                        &(gl_comparison){.seconds = seconds, original_seconds, difference});
}
