/* A search takes its queries in blocks, and passes every tile of points by each. */
#include "cuda/pipeline/plan.h"

enum {
    SHORTEST_SIDE = 16,
    POINTS_PER_NEIGHBOUR = 256 /* in a tile, for a filter to have enough to rule out */
};

static int64_t bytes_of(const gl_buffer *buffer) { return buffer->copies * buffer->bytes; }

static void lay_out(const gl_nearest_problem *p, gl_operand_set on_host, gl_nearest_tiling *t) {
    *t = (gl_nearest_tiling){.q = t->q, .n = t->n};
    if (p->d && gl_in_set(on_host, GL_QUERIES))
        t->queries = gl_add_tile_buffer(&t->bytes, p->queries, 1, t->q, p->d, 1 + (t->q < p->q));
    if (p->d && gl_in_set(on_host, GL_POINTS))
        t->points = gl_add_tile_buffer(&t->bytes, p->points, 1, t->n, p->d, 1 + (t->n < p->n));
    if (!gl_in_set(on_host, GL_INDICES)) return;
    t->scores = gl_add_tile_buffer(&t->bytes, p->scores, 1, t->q, p->k, 1);
    t->indices = gl_add_tile_buffer(&t->bytes, p->indices, 1, t->q, p->k, 1);
}

/* Each further block of queries uploads the points again, unless they are one tile. So the side
 * with fewer rows stays whole if it can, and the other goes in steps. A step's work is bounded as
 * a product's is, since data may defeat the filter. */
static bool fit_tiles(const gl_nearest_problem *p, gl_operand_set on_host, int64_t budget,
                      gl_nearest_tiling *t) {
    for (gl_panel x = {1, p->q, .n = p->n};;) {
        t->q = x.m, t->n = x.n;
        lay_out(p, on_host, t);
        int64_t of_points = bytes_of(&t->points), of_queries = t->bytes - of_points;
        bool fits = t->bytes <= budget;
        bool cuts_points =
            fits ? t->n < p->n || (p->n >= p->q && of_points > 0)
                 : t->q <= SHORTEST_SIDE || (t->n > SHORTEST_SIDE && 2 * of_points > of_queries);
        gl_panel_cuts cuts = {!cuts_points * SHORTEST_SIDE, .n = cuts_points * SHORTEST_SIDE};
        if (fits && ((cuts_points ? t->points : t->queries).bytes <= GL_STEP_BYTES ||
                     (cuts_points && t->n <= POINTS_PER_NEIGHBOUR * p->k))) {
            if (!on_host || gl_step_work(t->q, t->n, p->d) <= GL_STEP_WORK) return true;
            cuts.m = cuts.n = SHORTEST_SIDE;
        }
        if (!gl_halve_panel(&x, cuts)) return fits;
    }
}

gl_status gl_plan_nearest_tiling(const gl_nearest_problem *p, const gl_gpu_job *job,
                                 gl_nearest_tiling *t, gl_summary *summary) {
    gl_gpu gpu = job->gpu;
    if (!fit_tiles(p, job->on_host, gpu.memory_limit / 2, t) &&
        !fit_tiles(p, job->on_host, gpu.memory_limit, t))
        return GL_NO_MEMORY;
    gpu.memory_limit -= t->bytes;
    gl_nearest_problem tile = gl_nearest_block(p, 0, 0, t->q, t->n);
    GL_TRY(gl_plan_nearest(&tile, p->n, &gpu, job->kernel, &t->search, summary));
    summary->workspace_bytes = t->bytes += t->search.workspace_bytes;
    summary->copies = job->on_host;
    return GL_OK;
}
