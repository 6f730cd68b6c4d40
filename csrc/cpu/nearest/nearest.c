/* Shares a search among threads. With many queries, each thread takes blocks of them through all
 * the points. With few, each takes runs of points, and their findings are merged. Neighbours have
 * one total order, so neither that choice nor the order of the runs shows in the results. */
#include "cpu/nearest/nearest.h"

#include "core/float_state.h"
#include "cpu/nearest/search.h"
#include "cpu/processor.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum {
    THREAD_CYCLES = 60000, /* the least work that repays calling in another thread */
    PAIR_CYCLES = 2,       /* besides the multiply-adds */
    NEIGHBOUR_CYCLES = 100,
    FILTERED_QUERIES = 8, /* for fewer, centring the points costs more than the filter saves */
    FILTERED_POINTS = 32, /* beyond twice k, to repay packing long queries */
    MOST_QUERIES = 256,   /* in a block, whose panels then fit in the second-level cache */
    AMPLE_QUERIES = 128,  /* in a block, to repay its pass over the points */
    AMPLE_POINTS = 256, /* for each thread and neighbour, to repay filling shortlists of its own */
    BLOCK_BYTES = 2 << 20,
    MOST_BLOCK_BYTES = 32 << 20, /* for which a block is cut below the filter's width */
    SHORT_STEP = 4 * GL_CPU_TILE_ROWS,
    LONG_STEP = 16 * GL_CPU_TILE_ROWS, /* where each step fetches the panels from further away */
    DIRECT_STEP = 256,
    DIRECT_STEP_BYTES = 16 << 10,
    MOST_RUNS = 1024,
    RUN_STEPS = 4, /* at least, unless there would be few runs */
    FEW_RUNS = 64,
};

typedef struct {
    gl_search_plan search;
    const char *reason;
    int threads;
    bool by_points;
    int64_t runs, run_length, run_stride;
    int64_t thread_bytes;

    char *scratch;
    int64_t first; /* of the block of queries, when all threads work on one */
} work;

static bool is_reference(const char *kernel) { return kernel && strcmp(kernel, "reference") == 0; }

/* Vectors of no length become single zeros, of which the first k win. */
static gl_nearest_problem with_terms(gl_nearest_problem p) {
    static const double zero = 0;
    if (p.d > 0) return p;
    p.queries = p.points = (gl_matrix){.data = (void *)&zero, .dtype = p.scores.dtype};
    p.d = 1, p.n = p.k;
    return p;
}

/* Null if the filter is to be used. */
static const char *reason_to_score_all(const gl_nearest_problem *p, const char *kernel) {
    if (is_reference(kernel)) return "it was asked for";
    if (p->d > GL_LONGEST_FILTERED) return "the vectors are long, so every pair is scored";
    if (kernel) return NULL;
    if (p->q < FILTERED_QUERIES) return "the queries are few, so every pair is scored";
    if (p->n < 2 * p->k + gl_min(p->d / 2, FILTERED_POINTS))
        return "the points are few, so every pair is scored";
    return NULL;
}

/* Points that are sorted worst first would each enter the shortlists. So runs of them are visited
 * in strides of the golden ratio, and only a few runs improve on all those before. */
static void plan_runs(work *w) {
    int64_t n = w->search.p.n, step = w->search.step;
    w->run_length = step * gl_max(gl_min(RUN_STEPS, gl_ceil_div(n, step * FEW_RUNS)),
                                  gl_ceil_div(n, step * MOST_RUNS));
    w->runs = gl_ceil_div(n, w->run_length);
    w->run_stride = w->runs * 618 / 1000;
    while (gl_gcd(w->runs, w->run_stride) != 1) w->run_stride++;
}

static work plan(const gl_nearest_problem *problem, const char *kernel) {
    work w = {.search = {.p = with_terms(*problem), .isa = gl_isa_in_force()}};
    gl_search_plan *s = &w.search;
    const gl_nearest_problem *p = &s->p;
    w.reason = reason_to_score_all(p, kernel);
    s->filtered = !w.reason;
    if (s->filtered) w.reason = "a product rules out most points, and the rest are scored";

    s->sum = gl_sum_dtype(p->queries.dtype, p->points.dtype);
    int64_t size = gl_dtype_size(s->sum), row = p->d * size;
    s->step = !s->filtered              ? gl_min(DIRECT_STEP, DIRECT_STEP_BYTES / row / 4 * 4 + 4)
              : p->d > GL_FILTER_STEP_D ? LONG_STEP
                                        : SHORT_STEP;
    s->step = gl_min(s->step, p->n);
    plan_runs(&w);

    double pair = (double)row / s->isa->vector_bytes + PAIR_CYCLES;
    double cycles = (double)p->q * ((double)p->n * pair + (double)p->k * NEIGHBOUR_CYCLES);
    w.threads = (int)fmax(1, fmin(gl_get_num_threads(), cycles / THREAD_CYCLES));
    int64_t unit = s->filtered ? s->isa->tile_bytes / size : 1, share = p->q / w.threads;
    bool ample_points = p->n / w.threads >= AMPLE_POINTS * p->k;
    w.by_points = w.threads > 1 && w.runs > p->q / unit &&
                  share < (ample_points ? AMPLE_QUERIES : gl_max(unit / 2, 1));
    if (w.by_points) w.threads = (int)gl_min(w.threads, w.runs);

    int64_t each = row + gl_shortlist_room(p->k) * (int64_t)sizeof(gl_neighbour);
    int64_t most = gl_max(gl_min(unit, gl_max(1, MOST_BLOCK_BYTES / each)),
                          gl_min(BLOCK_BYTES / each, MOST_QUERIES) / unit * unit);
    int64_t blocks = gl_round_up(gl_ceil_div(p->q, most), w.by_points ? 1 : w.threads);
    s->block = gl_ceil_div(p->q, blocks);
    if (s->block > unit) s->block = gl_round_up(s->block, unit);
    if (!w.by_points) w.threads = (int)gl_min(w.threads, gl_ceil_div(p->q, s->block));
    w.thread_bytes = gl_place_search(s, NULL);
    return w;
}

gl_summary gl_plan_cpu_nearest(const gl_nearest_problem *p, const char *kernel) {
    work w = plan(p, kernel);
    return (gl_summary){.kernel = is_reference(kernel) ? "reference" : "filter",
                        .reason = w.reason,
                        .workspace_bytes = w.threads * w.thread_bytes};
}

static gl_search *search_of(const work *w, int worker) {
    return (gl_search *)(w->scratch + worker * w->thread_bytes);
}

static int64_t start_of(const work *w, int64_t run) {
    return run * w->run_stride % w->runs * w->run_length;
}

static bool search_run(const work *w, gl_search *s, int64_t run) {
    int64_t first = start_of(w, run), end = gl_min(first + w->run_length, w->search.p.n);
    return gl_search_points(s, first, end, start_of(w, run + 1));
}

static void write_results(const gl_nearest_problem *p, int64_t query, const gl_shortlist *list) {
    gl_neighbour *best = list->items;
    if (p->k > GL_MOST_IN_ORDER) gl_sort_best(best, list->count, p->k);
    for (int64_t j = 0; j < p->k; j++) {
        double cost = gl_cost_of(best[j]), score = p->metric == GL_L2 ? cost : 0 - cost;
        int64_t at = query * p->scores.rs + j * p->scores.cs;
        if (p->scores.dtype == GL_F64)
            ((double *)p->scores.data)[at] = score;
        else
            ((float *)p->scores.data)[at] = (float)score;
        at = query * p->indices.rs + j * p->indices.cs;
        if (p->indices.dtype == GL_I64)
            ((int64_t *)p->indices.data)[at] = best[j].index;
        else
            ((int32_t *)p->indices.data)[at] = (int32_t)best[j].index;
    }
}

static void block_task(void *context, int64_t block, int worker) {
    const work *w = context;
    const gl_nearest_problem *p = &w->search.p;
    gl_search *s = search_of(w, worker);
    gl_begin_search(s, block * w->search.block);
    for (int64_t run = 0; run < w->runs; run++)
        if (!search_run(w, s, run)) return;
    for (int64_t i = 0; i < s->queries.count; i++)
        write_results(p, block * w->search.block + i, s->best + i);
}

static void run_task(void *context, int64_t run, int worker) {
    const work *w = context;
    gl_search *s = search_of(w, worker);
    if (s->queries.count == 0) gl_begin_search(s, w->first);
    search_run(w, s, run);
}

static void merge_task(void *context, int64_t query, int worker) {
    (void)worker;
    const work *w = context;
    int64_t k = w->search.p.k;
    gl_shortlist *merged = NULL;
    for (int thread = 0; thread < w->threads; thread++) {
        const gl_search *s = search_of(w, thread);
        if (s->queries.count == 0) continue;
        gl_shortlist *own = s->best + query;
        for (int64_t j = 0; merged && j < own->count; j++)
            gl_offer_neighbour(merged, k, own->items[j]);
        if (!merged) merged = own;
    }
    GL_ASSUME(merged);
    write_results(&w->search.p, w->first + query, merged);
}

gl_status gl_cpu_nearest(const gl_nearest_problem *p, const char *kernel) {
    work w = plan(p, kernel);
    GL_CLEANUP(gl_return_scratch) char *scratch = NULL;
    GL_TRY(gl_take_scratch(w.threads * w.thread_bytes, &scratch));
    w.scratch = scratch;
    /* The filter's bound needs rounding to nearest, and subnormal numbers. */
    GL_RESTORED gl_float_state callers = gl_use_default_mode();
    int64_t block = w.search.block;
    for (int i = 0; i < w.threads; i++) gl_place_search(&w.search, (char *)search_of(&w, i));
    if (!w.by_points) return gl_parallel_for(gl_ceil_div(p->q, block), w.threads, block_task, &w);
    for (w.first = 0; w.first < p->q; w.first += block) {
        for (int i = 0; i < w.threads; i++) search_of(&w, i)->queries.count = 0;
        GL_TRY(gl_parallel_for(w.runs, w.threads, run_task, &w));
        GL_TRY(gl_parallel_for(gl_min(block, p->q - w.first), w.threads, merge_task, &w));
    }
    return GL_OK;
}
