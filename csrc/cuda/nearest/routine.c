/* A search for nearest neighbours, wherever its operands are. */
#include "core/caller.h"
#include "cuda/pipeline/pipeline.h"
#include "cuda/work.h"

/* The launches, in order. Which queries need which is decided on the device. */

#define LAUNCH(step, ...) GL_TRY(gl_launched(gl_launch_##step(__VA_ARGS__, q->stream)))

enum { MOST_ARGMIN_MINIMA = 256 };

static const gl_query_list everything;

/* Prepares the queries, and the points too if they are new. */
static gl_status prepare(const gl_queue *q, const gl_nearest_panel *x, bool with_points) {
    if (x->point_norms) LAUNCH(norms, x, with_points);
    if (x->arrivals) GL_TRY(gl_cuda_zero(q, x->arrivals, x->p.q * (int64_t)sizeof *x->arrivals));
    if (!x->centre) return GL_OK;
    if (with_points) LAUNCH(centre, x);
    LAUNCH(pack, x, with_points);
    return GL_OK;
}

static bool uses_argmin(const gl_nearest_panel *x, int minima) {
    return x->p.k == 1 && minima <= MOST_ARGMIN_MINIMA && x->p.q >= (int64_t)GL_WARP * minima;
}

static gl_status filter(const gl_queue *q, const gl_nearest_panel *x, gl_nearest_route route) {
#ifdef GL_WITH_HOPPER
    if (route == GL_BY_FILTER) LAUNCH(hopper_filter, x);
#endif
    if (route == GL_BY_PORTABLE_FILTER) LAUNCH(portable_filter, x);
    bool by_argmin = uses_argmin(x, gl_bins_of(x));
    if (by_argmin) LAUNCH(argmin, x, GL_FROM_BINS, everything);
    LAUNCH(rank, x, GL_FROM_BINS, by_argmin ? x->ambiguous : everything);
    return GL_OK;
}

static gl_status search(const gl_queue *q, const gl_nearest_panel *x, gl_nearest_route route) {
    if (route < GL_BY_EXHAUSTIVE) GL_TRY(filter(q, x, route));
    if (route != GL_BY_REFERENCE) LAUNCH(exhaustive, x, x->unfiltered);
    if (route == GL_BY_SORT)
        LAUNCH(sort, x);
    else if (route != GL_BY_REFERENCE && uses_argmin(x, gl_runs_of(x)))
        LAUNCH(argmin, x, GL_FROM_RUNS, x->unfiltered);
    else
        LAUNCH(rank, x, route == GL_BY_REFERENCE ? GL_FROM_NOTHING : GL_FROM_RUNS, x->unfiltered);
    return GL_OK;
}

static gl_status launch_panels(const gl_queue *q, const gl_nearest_problem *p,
                               const gl_nearest_plan *plan, void *workspace) {
    for (int64_t j = 0; j < p->n; j += plan->n)
        for (int64_t i = 0; i < p->q; i += plan->q) {
            gl_nearest_panel x = gl_nearest_panel_at(p, plan, i, j, workspace);
            if (i || j) GL_TRY(gl_poll_interrupt());
            GL_TRY(prepare(q, &x, i == 0));
            GL_TRY(search(q, &x, plan->route));
        }
    return GL_OK;
}

/* With host operands. */

/* Points `x` at a copy of its buffer, if it has one, and fills that if it is `stale`. */
static gl_status bring(const gl_pipeline *pipeline, const gl_buffer *buffer, int64_t turn,
                       bool stale, int64_t rows, int64_t cols, gl_matrix *x) {
    if (!buffer->copies) return GL_OK;
    gl_matrix host = *x;
    *x = gl_buffer_in(buffer, pipeline->memory, turn);
    return stale ? gl_move_tile(&pipeline->up, true, host, *x, 1, rows, cols) : GL_OK;
}

static gl_status search_tile(gl_pipeline *pipeline, const gl_nearest_tiling *t,
                             const gl_nearest_problem *p, int64_t i, int64_t j) {
    gl_nearest_problem source = gl_nearest_block(p, i, j, t->q, t->n), x = source;
    GL_TRY(gl_begin_step(pipeline));
    GL_TRY(bring(pipeline, &t->queries, i / t->q, j == 0, x.q, x.d, &x.queries));
    GL_TRY(bring(pipeline, &t->points, pipeline->step, i == 0 || t->n < p->n, x.n, x.d, &x.points));
    GL_TRY(bring(pipeline, &t->scores, 0, false, x.q, x.k, &x.scores));
    GL_TRY(bring(pipeline, &t->indices, 0, false, x.q, x.k, &x.indices));
    GL_TRY(gl_finish_uploads(pipeline));
    GL_TRY(launch_panels(pipeline->queue, &x, &t->search,
                         pipeline->memory + t->bytes - t->search.workspace_bytes));
    GL_TRY(gl_end_step(pipeline));
    if (j + t->n < p->n || !t->scores.copies) return GL_OK;
    GL_TRY(gl_move_tile(pipeline->queue, false, source.scores, x.scores, 1, x.q, x.k));
    return gl_move_tile(pipeline->queue, false, source.indices, x.indices, 1, x.q, x.k);
}

static gl_status stream(gl_pipeline *pipeline, const gl_work *w) {
    const gl_nearest_tiling *t = GL_PLAN_IN(w, gl_nearest_tiling);
    const gl_nearest_problem *p = w->problem;
    for (int64_t i = 0; i < p->q; i += t->q)
        for (int64_t j = 0; j < p->n; j += t->n) GL_TRY(search_tile(pipeline, t, p, i, j));
    return GL_OK;
}

static gl_status plan(gl_work *w) {
    GL_TRY(
        gl_plan_nearest_tiling(w->problem, &w->job, GL_PLAN_IN(w, gl_nearest_tiling), &w->summary));
    return w->bytes = w->summary.workspace_bytes, GL_OK;
}

static gl_status launch(const gl_queue *q, const gl_work *w, char *workspace) {
    return launch_panels(q, w->problem, &GL_PLAN_IN(w, gl_nearest_tiling)->search, workspace);
}

const gl_routine gl_nearest_routine = {plan, launch, .stream = stream};
