/* Launching solves and factorisations: a stack kernel, or the recursions of algo/linalg.h. */
#include <math.h>

#include "core/normalise.h"
#include "cuda/gemm/plan.h"
#include "cuda/linalg/in_place.h"
#include "cuda/linalg/plan.h"
#include "cuda/runtime/device.h"
#include "cuda/work.h"

#define DEFINE_LEAF(name)                                                                          \
    static gl_status name(const gl_backend *b, const void *leaf) {                                 \
        const gl_queue *q = b->context;                                                            \
        gl_gpu gpu = gl_cuda_facts(q, 0);                                                          \
        return gl_launched(gl_launch_##name##_leaf(leaf, &gpu, q->stream));                        \
    }
GL_GPU_LEAVES(DEFINE_LEAF)

static gl_status copy(const gl_backend *b, const void *arguments) {
    const gl_queue *q = b->context;
    const gl_leaf *x = arguments;
    gl_tensor out = gl_matrix_tensor(x->out, q->device, x->batch, x->rows, x->cols),
              in = gl_matrix_tensor(x->in, q->device, x->batch, x->rows, x->cols);
    return gl_cuda_copy(q, &out, &in);
}

static gl_blocked_problem with_leaves(const gl_work *w) {
    gl_blocked_problem blocked = {w->problem, gl_plan_leaves(w->problem, &w->job.gpu)};
    blocked.leaves.copy = copy;
#define SET_LEAF(name) blocked.leaves.name = name;
    GL_GPU_LEAVES(SET_LEAF)
    return blocked;
}

static gl_status plan(gl_work *w) {
    const gl_linalg_problem *p = w->problem;
    if (p->route == GL_BY_STACK) {
        w->summary = (gl_summary){"stack", .reason = "a few threads hold each matrix in registers"};
        return w->bytes = 0, GL_OK;
    }
    gl_backend b = gl_gpu_planner(&w->job.gpu, 0);
    gl_blocked_problem blocked = with_leaves(w);
    GL_TRY(gl_plan_algorithm(&b, p->as_lapack ? gl_in_place_steps : gl_linalg_steps, &blocked,
                             w->job.gpu.memory_limit, INFINITY, &w->tree));
    w->summary = w->tree.summary;
    w->summary.kernel = "blocked";
    return w->bytes = w->summary.workspace_bytes, GL_OK;
}

static gl_status launch(const gl_queue *q, const gl_work *w, char *workspace) {
    const gl_linalg_problem *p = w->problem;
    if (p->route == GL_BY_BLOCKS) {
        gl_blocked_problem blocked = with_leaves(w);
        return gl_launch_tree(q, &blocked, w, workspace);
    }
    return gl_launched((p->task == GL_CHOLESKY ? gl_launch_stack_cholesky
                        : p->task == GL_EIGH   ? gl_launch_stack_eigh
                        : p->task == GL_SVD    ? gl_launch_stack_svd
                        : p->task == GL_QR     ? gl_launch_stack_qr
                                               : gl_launch_stack_solve)(p, q->stream));
}

const gl_routine gl_linalg_routine = {plan, .launch = launch};
