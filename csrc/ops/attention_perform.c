/* From checked attention to a back end. */
#include "call/on_gpu.h"
#include "core/normalise.h"
#include "cpu/attention/attention.h"
#include "ops/attention.h"

/* The operands, with one batch shape. */
typedef struct {
    gl_tensor views[GL_ATTENTION_ROLES];
    gl_tensor *all[GL_ATTENTION_ROLES]; /* null if absent or empty */
    gl_operand_set present;
    const gl_tensor *result; /* any one result that is present */
} group;

/* Gives a view the batch axes of the scores, with the heads as (heads of k, group). An axis of
 * length 0 gets length 1, so that a gradient which was broadcast along it is still cleared. */
static void stretch(gl_tensor *t, int role, const gl_attention_options *o) {
    int64_t shape[GL_MAX_DIMS];
    int heads = o->ndim - 3;
    GL_ASSUME(o->group == 1 || (o->group > 1 && heads >= 0 && o->ndim <= GL_ATTENTION_MOST_DIMS));
    for (int axis = 0; axis < o->ndim; axis++)
        shape[axis] = axis <= heads || role == GL_ATTENTION_MASK
                          ? gl_max(o->shape[axis], 1)
                          : gl_length_from_end(t, o->ndim - axis);
    if (o->group > 1 && gl_follows_keys(role)) shape[heads] /= o->group;
    gl_tensor_broadcast(t, o->ndim, shape);
    if (o->group == 1) return;
    gl_tensor_insert_axis(t, heads + 1);
    t->shape[heads + 1] = o->group;
    if (gl_follows_keys(role)) return;
    t->strides[heads + 1] = t->strides[heads];
    t->shape[heads] /= o->group, t->strides[heads] *= o->group;
}

static void swap_axes(group *g, int i, int j) {
    GL_FOR_EACH (role, g->present) gl_tensor_swap_axes(g->all[role], i, j);
}

/* Whether the heads along an axis share their keys, and their rows follow on from each other's. */
static bool rows_follow_on(const group *g, int axis, int64_t rows) {
    GL_FOR_EACH (role, g->present) {
        gl_tensor *t = g->all[role];
        bool is_shared = t->strides[axis] == 0;
        if (role == GL_ATTENTION_DQ && is_shared) return false;
        bool fits = gl_follows_keys(role) ? is_shared
                                          : rows == 1 || gl_tensor_axes_join(t, axis, t->ndim - 2);
        if (!fits) return false;
    }
    return true;
}

/* Makes such heads into one, which reads its keys once. */
static void fold_heads(group *g, gl_attention_problem *p) {
    int rows = g->result->ndim - 2;
    for (int axis = rows - 1; axis >= 0 && !p->causal && !p->has_no_outputs; axis--) {
        int64_t length = g->result->shape[axis];
        if (length == 1 || !rows_follow_on(g, axis, p->rows)) continue;
        GL_FOR_EACH (role, g->present) {
            gl_tensor *t = g->all[role];
            t->shape[axis] = 1;
            if (gl_follows_keys(role)) continue;
            if (p->rows == 1) t->strides[rows] = t->strides[axis];
            t->shape[rows] *= length;
        }
        p->rows *= length;
    }
}

static bool is_repeat(const group *g, int axis) {
    GL_FOR_EACH (role, g->present)
        if (role >= GL_ATTENTION_DQ && g->all[role]->strides[axis] == 0)
            return g->all[role]->shape[axis] > 1;
    return false;
}

/* Orders the batch axes as stacks, repeats and heads, and counts each. The heads are the longest
 * axis that is no repeat. */
static void order_axes(group *g, gl_attention_problem *p) {
    gl_merge_batch_axes(g->all, GL_ATTENTION_ROLES, g->result);
    int last = g->result->ndim - 2;
    GL_FOR_EACH (role, g->present) gl_tensor_insert_axis(g->all[role], last);
    const int64_t *shape = g->result->shape;
    for (int axis = 0; axis < last; axis++)
        if (shape[axis] > shape[last] && !is_repeat(g, axis)) swap_axes(g, axis, last);
    p->heads = shape[last], p->stacks = p->repeats = 1;
    for (int axis = 0, placed = 0; axis < last; axis++) {
        bool repeats = is_repeat(g, axis);
        *(repeats ? &p->repeats : &p->stacks) *= shape[axis];
        if (!repeats) swap_axes(g, axis, placed++);
    }
}

static gl_status run_on_gpu(gl_call *call, const gl_attention_problem *p, gl_summary *explained) {
    gl_attention_options *o = call->requests->options;
    gl_gpu_job job = {gl_cuda_facts(&call->queue, gl_memory_left(call)), .kernel = call->kernel};
    GL_CLEANUP(gl_end_work) gl_work w;
    GL_TRY(gl_plan_work(&gl_attention_routine, p, &job, &w));
    gl_status status =
        explained ? gl_add_summary(explained, w.summary) : gl_run_work(&call->queue, &w);
    o->kernel = w.summary.kernel;
    w.summary.microseconds += o->host_microseconds;
    o->is_declined = o->must_gain && !(w.routine->library_microseconds && gl_beats_library(&w));
    return status;
}

static gl_status stage_and_run(gl_call *call, int device, gl_summary *explained) {
    const gl_request *r = call->requests;
    const gl_attention_options *o = r->options;
    gl_attention_problem p = {.rows = o->shape[o->ndim - 2],
                              .keys = o->shape[o->ndim - 1],
                              .d = gl_length_from_end(r->operands[GL_ATTENTION_Q], 1),
                              .value_d = gl_length_from_end(r->operands[GL_ATTENTION_V], 1),
                              .scale = (float)o->scale.real,
                              .causal = o->causal,
                              .backward = !gl_is_result(r->operation, GL_ATTENTION_OUT),
                              .has_no_outputs = gl_tensor_size(r->operands[GL_ATTENTION_OUT]) == 0,
                              .rival = o->rival};
    group g;
    memset(g.all, 0, sizeof g.all);
    g.result = &g.views[__builtin_ctz(r->results)];
    g.present = r->inputs | r->results;
    GL_FOR_EACH (role, g.present) {
        gl_tensor *t = &g.views[role];
        *t = *r->operands[role];
        gl_dtype dtype = t->dtype == GL_BOOL ? GL_BOOL : GL_F32;
        p.is_awaited |= t->device == GL_CPU && gl_in_set(r->results, role);
        if (t->device != device || t->dtype != dtype)
            GL_TRY(gl_stage_operand_on(call, role, t, device, dtype));
        stretch(t, role, o);
        p.operands[role] = g.all[role] = t;
    }
    fold_heads(&g, &p);
    order_axes(&g, &p);
    return device == GL_CPU ? gl_cpu_attention(&p, explained) : run_on_gpu(call, &p, explained);
}

gl_status gl_perform_attention(gl_call *call, gl_summary *explained) {
    const gl_staged *mark = call->staged;
    gl_status status = stage_and_run(call, call->queue.device, explained);
    if (status != GL_NO_MEMORY || !call->cpu_will_do) return status;
    (void)gl_end_staging(call, mark, status);
    return stage_and_run(call, GL_CPU, explained);
}
