/* The direct kernel as a routine, for small matrices that are listed by their addresses. */
#include "cuda/gemm/plan.h"
#include "cuda/runtime/device.h"
#include "cuda/work.h"

static const double CAUTION = 1.3; /* the addresses cost a further round of loads */

/* Only the GPU knows where the matrices lie, so times are predicted for adjacent ones. */
static gl_gemm_problem as_adjacent(const gl_work *w) {
    gl_gemm_problem p = *(const gl_gemm_problem *)w->problem;
    p.a.bs = p.m * p.k, p.b.bs = p.k * p.n, p.epilogue.out.bs = p.epilogue.c.bs = p.m * p.n;
    return p;
}

static gl_status plan(gl_work *w) {
    gl_gemm_problem p = as_adjacent(w);
    gl_direct_plan *plan = GL_PLAN_IN(w, gl_direct_plan);
    w->summary = (gl_summary){.kernel = "direct"};
    if (p.k == 0 || gl_max(gl_max(p.m, p.n), p.k) > GL_SHORT_SIDE ||
        !gl_plan_direct(&p, &w->job.gpu, true, plan, &w->summary))
        return GL_FAIL(GL_BAD_VALUE, "no kernel takes a list of such matrices");
    plan->are_listed = true;
    w->summary.microseconds *= CAUTION;
    return w->bytes = 0, GL_OK;
}

static gl_status launch(const gl_queue *q, const gl_work *w, char *workspace) {
    const gl_gemm_problem *given = w->problem;
    gl_gemm_problem p = w->summary.transposed ? gl_gemm_transposed(given) : *given;
    return gl_launched(gl_launch_direct(&p, GL_PLAN_IN(w, gl_direct_plan), workspace, q->stream));
}

static double library_microseconds(const gl_work *w) {
    gl_gemm_problem p = as_adjacent(w);
    return gl_library_microseconds(&p, &w->job.gpu);
}

const gl_routine gl_listed_gemm_routine = {plan, launch,
                                           .library_microseconds = library_microseconds};
