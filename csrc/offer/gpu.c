/* Offers whose operands are on a GPU. */
#include <stdatomic.h>

#include "core/float_state.h"
#include "core/loader_lock.h"
#include "core/normalise.h"
#include "cuda/work.h"
#include "offer/comparison.h"
#include "offer/gpu_linalg.h"
#include "offer/refusals.h"
#include "offer/sides.h"

static const gl_routine *const routines[] = {[GL_OFFER_GEMM] = &gl_gemm_routine,
                                             [GL_OFFER_SYMV] = &gl_symv_routine,
                                             [GL_OFFER_LISTED_GEMM] = &gl_listed_gemm_routine};

/* Whether to take it with so much workspace. */
static bool plan(const gl_offer *offer, const gl_queue *q, int64_t room, gl_work *w) {
    gl_gpu_job job = {.gpu = gl_cuda_facts(q, room)};
    if (gl_plan_work(routines[offer->operation], &offer->problem, &job, w) != GL_OK) return false;
    w->must_beat_library = !offer->always;
    return offer->always || gl_beats_library(w);
}

/* Names a lack of room, if that is the cause. */
static gl_verdict refuse(const gl_offer *offer, const gl_queue *q, uint64_t signature) {
    const gl_gemm_problem *p = &offer->problem;
    const char *why = p->precision == GL_PRECISION_TF32 && gl_part_dtype(p->a.dtype) == GL_F32
                          ? "TF32 was asked for, and is as fast"
                          : "cuBLAS is as fast";
    GL_CLEANUP(gl_end_work) gl_work w;
    if (plan(offer, q, 1 << 30, &w)) why = GL_NO_ROOM;
    gl_remember_refusal(signature, why);
    return gl_pass(why);
}

typedef struct {
    const gl_queue *q;
    gl_work *w;
} queued_work;

static gl_verdict run(const gl_offer *offer, void *context) {
    const queued_work *job = context;
    gl_work *w = job->w;
    if (gl_run_work(job->q, w) == GL_OK) return gl_take(w->summary.kernel);
    if (!w->has_begun) return gl_pass(GL_NO_ROOM);
    const gl_epilogue *e = &offer->problem.epilogue;
    bool inputs_survive = !offer->linalg && e->c.data != e->out.data;
    return (gl_verdict){"the GPU failed", .taken = !inputs_survive, .failed = !inputs_survive};
}

/* Where listed matrices lie is known only to the GPU. */
static const char *check_operands(const gl_offer *offer, int device) {
    gl_tensor tensors[GL_ROLES];
    if (offer->operation == GL_OFFER_LISTED_GEMM) return 0;
    return offer->linalg ? gl_check_offered_linalg(offer->linalg, device)
                         : gl_check_offer(offer->problem, device, tensors);
}

static gl_verdict check_and_run(const gl_offer *offer, gl_queue *q, gl_work *w) {
    const char *why = check_operands(offer, q->device);
    if (why || (offer->late_check && (why = offer->late_check(offer->context))))
        return gl_pass(why);
    if (!gl_cuda_in_primary_context(q->device))
        return gl_pass("the program has a CUDA context of its own");
    if (gl_stream_of((intptr_t)offer->stream, &q->stream) != GL_OK || gl_cuda_enter(q) != GL_OK)
        return gl_pass("the GPU failed");
    gl_verdict verdict = q->partition ? gl_pass("it is limited to some of the multiprocessors")
                                      : gl_attempt(offer, q, run, &(queued_work){q, w});
    gl_cuda_leave(q);
    return verdict;
}

static gl_verdict take_linalg(const gl_offer *offer, gl_queue *q, int64_t room) {
    gl_gpu_job job = {.gpu = gl_cuda_facts(q, room)};
    gl_linalg_problem p;
    const char *why = gl_choose_offered_route(offer, &job.gpu, &p);
    if (why) return gl_pass(why);
    GL_CLEANUP(gl_end_work) gl_work w;
    if (gl_plan_work(&gl_linalg_routine, &p, &job, &w) != GL_OK) return gl_pass(GL_NO_ROOM);
    return check_and_run(offer, q, &w);
}

static gl_verdict take(const gl_offer *offer) {
    gl_matrix result = offer->linalg ? offer->linalg->out : offer->problem.epilogue.out;
    gl_allocator allocator = gl_cuda_capped_allocator(result.data);
    gl_queue q = {.allocator = &allocator};
    if (gl_cuda_current_device(&q.device) != GL_OK)
        return gl_pass("gemmlet cannot use this GPU; show_config() says why");
    int64_t room = gl_cuda_capped_room(q.device);
    if (offer->linalg) return take_linalg(offer, &q, room);
    uint64_t signature = gl_signature_of(offer, q.device, room);
    const char *why = gl_known_refusal(signature);
    if (why) return gl_pass(why);
    if (!gl_cuda_seek_library(GL_CUBLAS) && !offer->always)
        return gl_pass("gemmlet did not find cuBLASLt");
    GL_CLEANUP(gl_end_work) gl_work w;
    return plan(offer, &q, room, &w) ? check_and_run(offer, &q, &w) : refuse(offer, &q, signature);
}

gl_verdict gl_take_on_gpu(const gl_offer *offer) {
    GL_RESTORED gl_float_state programs = gl_mask_traps(); /* planning must set no flag */
    static atomic_bool has_loaded;
    if (!has_loaded && !gl_loader_is_free()) return gl_pass(GL_LOADER_IS_BUSY);
    if (!has_loaded) has_loaded = true;
    const gl_gemm_problem *p = &offer->problem;
    gl_tensor t[GL_ROLES];
    if (!gl_is_gram_product(p) || p->triangle || offer->operation != GL_OFFER_GEMM ||
        gl_check_offer(*p, 0, t))
        return take(offer);
    gl_offer mirrored = *offer;
    mirrored.problem.symmetry = gl_symmetry_of(&t[GL_A], &t[GL_B]);
    return take(&mirrored);
}
