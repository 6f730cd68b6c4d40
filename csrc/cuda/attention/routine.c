/* Launching attention: the fused kernels, or the blocks of algo/attention.h. */
#include <math.h>

#include "algo/attention.h"
#include "cuda/attention/fused/plan.h"
#include "cuda/attention/plan.h"
#include "cuda/gemm/plan.h"
#include "cuda/runtime/device.h"
#include "cuda/work.h"

typedef struct {
    bool is_fused;
    union {
        gl_fused_plan fused;
        gl_attention_tasks tasks;
    };
} attention_plan;

static gl_status softmax(const gl_backend *b, const void *arguments) {
    const gl_queue *q = b->context;
    return gl_launched(gl_launch_softmax(arguments, q->stream));
}

/* Ctrl-C cannot recall what is queued, and freeing the workspace may wait for it. */
static gl_status awaited_softmax(const gl_backend *b, const void *arguments) {
    GL_TRY(gl_cuda_finish(b->context));
    return softmax(b, arguments);
}

#define BLOCKS GL_BLOCK_SCORES, GL_LEAST_BLOCK_ROWS, GL_BLOCK_SCORES, INT32_MAX
static const gl_attention_leaves queued = {softmax, BLOCKS}, awaited = {awaited_softmax, BLOCKS};

static gl_status plan_blocks(gl_work *w, double to_beat) {
    attention_plan *x = GL_PLAN_IN(w, attention_plan);
    gl_attention_tasks tasks;
    const gl_attention_problem *p = w->problem;
    GL_TRY(
        gl_cut_attention(p, p->is_awaited ? &awaited : &queued, w->job.gpu.memory_limit, &tasks));
    gl_backend b = gl_gpu_planner(&w->job.gpu, 0);
    GL_TRY(gl_plan_algorithm(&b, gl_attention_steps, &tasks, w->job.gpu.memory_limit, to_beat,
                             &w->tree));
    w->summary = w->tree.summary, w->summary.kernel = "blocked";
    x->is_fused = false, x->tasks = tasks;
    return GL_OK;
}

static gl_status plan(gl_work *w) {
    const gl_attention_problem *p = w->problem;
    attention_plan *x = GL_PLAN_IN(w, attention_plan);
    const char *forced = w->job.kernel;
    bool must_fuse = forced && strcmp(forced, "fused") == 0;
    x->is_fused = (!forced || must_fuse) && gl_plan_fused(p, &w->job.gpu, &x->fused, &w->summary);
    if (!x->is_fused && must_fuse)
        return GL_FAIL(GL_BAD_VALUE, "the fused kernel cannot take this attention: %s",
                       w->summary.reason);
    if (!x->is_fused)
        GL_TRY(plan_blocks(w, INFINITY));
    else if (!must_fuse && gl_min(p->rows, p->keys) <= GL_SHORT_SIDE)
        (void)plan_blocks(w, w->summary.microseconds); /* which fails unless it is faster */
    return w->bytes = w->summary.workspace_bytes, GL_OK;
}

static gl_status launch(const gl_queue *q, const gl_work *w, char *workspace) {
    const attention_plan *x = GL_PLAN_IN(w, const attention_plan);
#ifdef GL_WITH_HOPPER
    if (x->is_fused) {
        const gl_attention_problem *p = w->problem;
        for (int unit = 0; unit < x->fused.units; unit += x->fused.panel.units) {
            gl_fused_panel panel = gl_fused_panel_at(&x->fused, unit, workspace);
            if (unit > 0 && p->is_awaited) GL_TRY(gl_cuda_finish(q));
            GL_TRY(gl_cuda_zero(q, workspace, x->fused.zeroed_bytes));
            if (unit == 0 && x->fused.mask_tiles)
                GL_TRY(gl_launched(gl_launch_fused_mask(&panel, x->fused.mask_tiles, q->stream)));
            GL_TRY(gl_launched(gl_launch_fused_pack(&panel, q->stream)));
            GL_TRY(gl_launched(gl_launch_fused_passes(&panel, q->stream)));
            GL_TRY(gl_launched(gl_launch_fused_careful(&panel, q->stream)));
        }
        return GL_OK;
    }
#endif
    return gl_launch_tree(q, &x->tasks, w, workspace);
}

static double library_microseconds(const gl_work *w) {
    return gl_torch_attention_microseconds(w->problem, &w->job.gpu);
}

const gl_routine gl_attention_routine = {plan, launch,
                                         .library_microseconds = library_microseconds};
