#include "cuda/nearest/plan.h"

#include <math.h>

#include "core/panel.h"

static const int64_t USEFUL_BYTES = 1 << 30; /* larger panels are no faster */
static const int64_t MAX_SIDE = 1 << 28;     /* the kernels count in 32 bits */
static const int64_t MAX_FILTERED_WIDTH = 1 << 16, MIN_FILTERED_WIDTH = 3;
enum {
    MOST_SPAN_TILES = 16,
    LARGEST_TEAM = 64,
    TEAM_SHARE = 8192,  /* the least scores for a block of a team, to repay its barriers */
    SHARED_ITEMS = 1900 /* what 48 KiB has room for beside the counts */
};

const char *const gl_gpu_nearest_kernels[] = {"filter", "portable_filter", "exhaustive",
                                              "sort",   "reference",       0};

static const char *const reasons[] = {
    "a float16 product rules out most points, and the rest are scored",
    "a float16 product rules out most points, and the rest are scored",
    "with so few queries, columns or points, scoring them all is fastest",
    "k is large or the points are few, so every score is stored, and the best are sorted",
    "there is too little work, or too little memory, for a faster way"};

static int power_of_two_near(double x, int least, int most) {
    int power = least;
    while (power < most && power * M_SQRT2 < x) power *= 2;
    return power;
}

/* Long bins and runs leave fewer minima to write and read, but more points to score again: all of
 * a run among the best k, unless k is 1, and all of a bin that two candidates share. */
static void choose_sizes(const gl_nearest_problem *p, gl_nearest_plan *plan) {
    double n = (double)plan->n, k = (double)p->k, d = (double)gl_max(p->d, 8);
    double candidates = 1.25 * k + n / 20000;
    double slots = fmin(cbrt(6 * n * n / (candidates * (candidates - 1) * d)), n / (8 * k));
    plan->span_tiles = power_of_two_near(slots / GL_TILE_SLOTS, 1, MOST_SPAN_TILES);
    double run = k == 1 ? GL_LONGEST_RUN : sqrt(2 * n / (k * d)), minima = n / run;
    if (plan->route < GL_BY_EXHAUSTIVE) { /* runs are then seldom needed, so they get less room */
        run = fmax(run, plan->span_tiles * GL_TILE_SLOTS / 4.0);
        minima = n / (plan->span_tiles * GL_TILE_SLOTS);
    }
    plan->run =
        plan->route == GL_BY_SORT ? 1 : power_of_two_near(run, GL_SHORTEST_RUN, GL_LONGEST_RUN);
    double wanted = plan->route == GL_BY_REFERENCE ? n / 4
                    : plan->route == GL_BY_SORT    ? n / 32 + k / 8
                                                   : fmax(minima / 64, k / 4);
    bool are_few = plan->q <= 2 * (int64_t)plan->multiprocessors;
    plan->threads = are_few ? power_of_two_near(16 * wanted, GL_WARP, GL_MOST_RANKING_THREADS)
                            : power_of_two_near(wanted, GL_WARP, GL_MOST_RANKING_THREADS / 2);
    /* A team's blocks wait for each other, so all must run at once. A multiprocessor holds two. */
    int64_t team = gl_min(2 * (int64_t)plan->multiprocessors / plan->q, plan->n / TEAM_SHARE);
    plan->team = plan->route == GL_BY_SORT ? (int)gl_max(gl_min(team, LARGEST_TEAM), 1) : 1;
}

static int64_t spans_in(int64_t n, const gl_nearest_plan *plan) {
    return gl_ceil_div(n, (int64_t)plan->span_tiles * GL_FILTER_TILE);
}

static void *take(char *workspace, double *used, double bytes) {
    double start = *used;
    *used += ceil(bytes / 256) * 256;
    return workspace && bytes > 0 ? workspace + (int64_t)start : 0;
}

/* Gives the bytes for the points, and in all. With a null workspace, it only counts. */
static void lay_out(const gl_nearest_problem *p, const gl_nearest_plan *plan, char *workspace,
                    gl_nearest_panel *x, double bytes[2]) {
    double used = bytes[0] = bytes[1] = 0, q = (double)plan->q, n = (double)plan->n;
    if (plan->route == GL_BY_REFERENCE) return;
    double size = (double)gl_dtype_size(p->scores.dtype),
           norm = (p->metric == GL_COSINE) * 2 * size;
    double filters = plan->route < GL_BY_EXHAUSTIVE,
           spans = filters * (double)spans_in(plan->n, plan);
    double width = filters * (double)gl_round_up(gl_max(p->d, 1), GL_FILTER_STEP);
    double rows = filters * (double)gl_round_up(plan->q, GL_FILTER_TILE),
           columns = spans * plan->span_tiles * GL_FILTER_TILE;

    x->point_norms = take(workspace, &used, n * norm);
    x->centre = take(workspace, &used, width * size);
    x->packed_points = take(workspace, &used, columns * width * 2);
    x->point_terms = take(workspace, &used, columns * sizeof(gl_point_terms));
    bytes[0] = used;
    x->query_norms = take(workspace, &used, q * norm);
    x->packed_queries = take(workspace, &used, rows * width * 2);
    x->query_terms = take(workspace, &used, rows * sizeof(gl_query_terms));
    x->pitch = (int)gl_round_up(gl_ceil_div(plan->n, plan->run), GL_SHORTEST_RUN);
    x->minima =
        take(workspace, &used, q * fmax(spans * GL_SPAN_BINS * 2 * sizeof(float), x->pitch * size));
    x->places = take(workspace, &used, (p->k == 1 && plan->run > 1) * q * x->pitch);
    double items = plan->route == GL_BY_SORT ? 2 * (double)gl_sorting_room(p->k) : 0;
    x->sorters = (int)gl_min(plan->q, (items > SHARED_ITEMS ? 4LL : 64) * plan->multiprocessors);
    double teams = plan->team > 1 ? q : 0;
    if (items > SHARED_ITEMS || plan->team > 1)
        x->sorted = take(workspace, &used, x->sorters * items * GL_ITEM_BYTES);
    x->arrivals = take(workspace, &used, teams * sizeof(uint32_t));
    x->tallies = take(workspace, &used, teams * 2 * plan->team * GL_DIGITS * sizeof(int32_t));
    int32_t *counts = take(workspace, &used, filters * 2 * sizeof(int32_t));
    x->ambiguous = (gl_query_list){counts, take(workspace, &used, rows * sizeof(int32_t))};
    x->unfiltered =
        (gl_query_list){counts ? counts + 1 : 0, take(workspace, &used, rows * sizeof(int32_t))};
    bytes[1] = used;
}

/* Queries go first, as long as enough are left to fill the GPU. Sorting takes them one by one, and
 * for it, short panels would save little beside the buffers. */
static gl_panel_cuts next_cut(const gl_nearest_plan *plan, int64_t k, bool points_fill_half) {
    const gl_panel_cuts points = {.n = GL_FILTER_TILE};
    if (plan->route == GL_BY_SORT)
        return plan->q <= 4LL * plan->multiprocessors && plan->n > gl_max(8 * k, GL_FILTER_TILE)
                   ? points
                   : (gl_panel_cuts){.m = 1};
    bool is_long = points_fill_half || (plan->q <= 8 * GL_FILTER_TILE && plan->n > 64 * plan->q);
    return plan->q <= GL_FILTER_TILE || (is_long && plan->n > GL_FILTER_TILE)
               ? points
               : (gl_panel_cuts){.m = GL_FILTER_TILE};
}

static bool fit_panels(const gl_nearest_problem *p, double limit, gl_nearest_plan *plan) {
    for (gl_panel x = {1, gl_min(p->q, MAX_SIDE), .n = gl_min(p->n, MAX_SIDE)};;) {
        plan->q = x.m, plan->n = x.n;
        double bytes[2];
        choose_sizes(p, plan);
        lay_out(p, plan, 0, &(gl_nearest_panel){0}, bytes);
        if (bytes[1] <= limit) return plan->workspace_bytes = (int64_t)bytes[1], true;
        if (!gl_halve_panel(&x, next_cut(plan, p->k, 2 * bytes[0] > limit))) return false;
    }
}

static bool may_filter(const gl_nearest_problem *p) {
    return p->d >= MIN_FILTERED_WIDTH && p->d <= MAX_FILTERED_WIDTH &&
           p->n >= 2 * p->k * GL_TILE_SLOTS;
}

/* Later tiles of points have few that beat the results so far, so all the points are judged as one
 * search. */
static gl_nearest_route fastest_route(const gl_nearest_problem *tile, int64_t all_points,
                                      const gl_gpu *gpu, double limit) {
    gl_nearest_problem whole = *tile, *p = &whole;
    whole.n = all_points;
    static const gl_nearest_route routes[] = {GL_BY_REFERENCE, GL_BY_EXHAUSTIVE, GL_BY_SORT,
                                              GL_BY_FILTER};
    gl_nearest_route best = GL_BY_SORT;
    double least = INFINITY, bytes[2];
    for (int i = 0; i < 3 + may_filter(tile) && p->k <= GL_MOST_RANKED; i++) {
        gl_nearest_plan plan = {routes[i], gl_min(p->q, MAX_SIDE), gl_min(p->n, MAX_SIDE),
                                .multiprocessors = gpu->multiprocessors};
        choose_sizes(p, &plan);
        lay_out(p, &plan, 0, &(gl_nearest_panel){0}, bytes);
        double time = gl_nearest_microseconds(p, &plan, fmax(bytes[1] / fmax(limit, 1), 1), gpu);
        /* Sorting takes much memory, and data may defeat the filter. */
        if (time * (i < 2 ? 1 : 1.05) < least) least = time, best = routes[i];
    }
    return best;
}

gl_status gl_plan_nearest(const gl_nearest_problem *p, int64_t all_points, const gl_gpu *gpu,
                          const char *kernel, gl_nearest_plan *plan, gl_summary *summary) {
    double limit = fmin((double)gpu->memory_limit, fmax((double)USEFUL_BYTES, 256 * (double)p->k));
    int named = kernel ? gl_find_name(gl_gpu_nearest_kernels, kernel) : -1;
    *plan = (gl_nearest_plan){.route = kernel ? (gl_nearest_route)named
                                              : fastest_route(p, all_points, gpu, limit),
                              .multiprocessors = gpu->multiprocessors};
    if (plan->route == GL_BY_FILTER && !gpu->has_wgmma) plan->route = GL_BY_PORTABLE_FILTER;
    if (plan->route < GL_BY_EXHAUSTIVE && p->d > MAX_FILTERED_WIDTH)
        return GL_FAIL(GL_BAD_VALUE, "kernel '%s' takes at most %d columns; use kernel='auto'",
                       kernel, (int)MAX_FILTERED_WIDTH);
    if (plan->route != GL_BY_SORT && p->k > GL_MOST_RANKED)
        return GL_FAIL(GL_BAD_VALUE, "kernel '%s' takes a k of at most %d; use kernel='auto'",
                       kernel, GL_MOST_RANKED);
    while (p->k > MAX_SIDE || !fit_panels(p, limit, plan)) {
        if (p->k > GL_MOST_RANKED) return GL_NO_MEMORY;
        if (kernel)
            return GL_FAIL(GL_BAD_VALUE,
                           "kernel '%s' cannot search within the memory limit; use kernel='auto'",
                           kernel);
        plan->route = plan->route == GL_BY_EXHAUSTIVE ? GL_BY_REFERENCE : GL_BY_EXHAUSTIVE;
    }
    *summary = (gl_summary){gl_gpu_nearest_kernels[kernel ? named : (int)plan->route],
                            kernel ? "it was asked for" : reasons[plan->route],
                            .workspace_bytes = plan->workspace_bytes};
    return GL_OK;
}

gl_nearest_panel gl_nearest_panel_at(const gl_nearest_problem *p, const gl_nearest_plan *plan,
                                     int64_t i, int64_t j, char *workspace) {
    gl_nearest_panel x = {.p = gl_nearest_block(p, i, j, plan->q, plan->n),
                          .multiprocessors = plan->multiprocessors,
                          .steps = (int)gl_ceil_div(gl_max(p->d, 1), GL_FILTER_STEP),
                          .span_tiles = plan->span_tiles,
                          .run = plan->run,
                          .threads = plan->threads,
                          .team = plan->team};
    x.spans = (int)spans_in(x.p.n, plan);
    lay_out(p, plan, workspace, &x, (double[2]){0});
    return x;
}
