/* Only the `score` kernel decides which points are kept. The filter spares it the pairs that are
 * proven to cost more than t, the bar of the query's shortlist.
 *
 * Let u be the unit roundoff. For distances, a and b are the point and the query less a centre, as
 * rounded, and N = |a|^2 + |b|^2. The computed N - 2 a.b differs from the computed score by at most
 *   4 u N                    from centring,
 *   2 d u N                  from the two norms and the product,
 *   2 (d + 16) u N           from the score's own rounding, as a distance is at most 2 N,
 *   12 u N                   from the test itself,
 * which leaves room in g N, with g = 5 (d + 16) u, for the terms of second order. For dot products
 * and cosines, nothing is centred, and the two computed products differ by under g |a| |b|.
 * Underflow adds under 4 d times the least subnormal number, so less than the least normal one.
 * A vector long enough to overflow anything gets the size NaN, and all its pairs are scored. */
#include "cpu/nearest/search.h"

#include "cpu/copy.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum {
    POLL_PRODUCTS = 1 << 22, /* multiply-adds between looks for an interrupt */
    PAIR_PRODUCTS = 32,      /* what a pair costs besides, in multiply-adds */
    LONGEST_REST = 128,
};

static double get(const gl_search *s, const void *x, int64_t at) {
    return s->plan->sum == GL_F64 ? ((const double *)x)[at] : ((const float *)x)[at];
}

static void put(const gl_search *s, void *x, int64_t at, double value) {
    if (s->plan->sum == GL_F64)
        ((double *)x)[at] = value;
    else
        ((float *)x)[at] = (float)value;
}

static double least_normal(const gl_search *s) {
    return s->plan->sum == GL_F64 ? DBL_MIN : FLT_MIN;
}
static double greatest(const gl_search *s) { return s->plan->sum == GL_F64 ? DBL_MAX : FLT_MAX; }
static double roundoff(const gl_search *s) { return s->plan->sum == GL_F64 ? 0x1p-53 : 0x1p-24; }
static bool by_distance(const gl_search *s) { return s->plan->p.metric == GL_L2; }

static gl_rows some_rows(const gl_search *s, gl_rows x, int64_t first, int64_t count) {
    return (gl_rows){(char *)x.data + first * x.rs * gl_dtype_size(s->plan->sum), x.rs, count, x.d,
                     false};
}

static const void *row_of(const gl_search *s, gl_rows x, int64_t i) {
    return some_rows(s, x, i, 1).data;
}

/* ---- Scratch ---- */

static bool is_ready(const gl_search *s, gl_matrix x) {
    return x.dtype == s->plan->sum && gl_is_row_major(x, s->plan->p.d);
}

static void *take(char *scratch, int64_t *used, int64_t bytes) {
    *used += gl_round_up(bytes, 64);
    return scratch ? scratch + *used - gl_round_up(bytes, 64) : NULL;
}

int64_t gl_place_search(const gl_search_plan *plan, char *scratch) {
    gl_search unplaced, *s = scratch ? (gl_search *)scratch : &unplaced;
    const gl_nearest_problem *p = &plan->p;
    *s = (gl_search){.plan = plan, .kernels = gl_kernels_for(plan->isa, plan->sum)};
    int64_t size = gl_dtype_size(plan->sum), row = p->d * size,
            width = plan->isa->tile_bytes / size;
    int64_t used = gl_round_up(sizeof *s, 64), block = plan->block, step = plan->step;
    int64_t most_costs = gl_round_up(gl_max(block, step), 4);
    bool unit = p->metric == GL_COSINE;
    int64_t room = gl_shortlist_room(p->k);
    s->best = take(scratch, &used, block * (int64_t)sizeof *s->best);
    gl_neighbour *items = take(scratch, &used, block * room * (int64_t)sizeof *items);
    for (int64_t i = 0; scratch && i < block; i++) s->best[i].items = items + i * room;
    s->costs = take(scratch, &used, 2 * most_costs * (int64_t)sizeof *s->costs);
    s->shares = take(scratch, &used, most_costs * (int64_t)sizeof *s->shares);
    s->query_copy = take(scratch, &used, unit || !is_ready(s, p->queries) ? block * row : 0);
    s->point_copy = take(scratch, &used, unit || !is_ready(s, p->points) ? step * row : 0);
    s->zeros = take(scratch, &used, unit || plan->filtered ? row : 0);
    if (scratch && (unit || plan->filtered)) memset(s->zeros, 0, row);
    if (!plan->filtered) return used;
    s->centre = by_distance(s) ? take(scratch, &used, row) : s->zeros;
    s->centred = take(scratch, &used, by_distance(s) ? gl_max(step, width) * row : 0);
    s->panels = take(scratch, &used, gl_round_up(block, width) * row);
    s->sums = take(scratch, &used, step * gl_cpu_pitch(block * size));
    s->weights = take(scratch, &used, block * size);
    s->limits = take(scratch, &used, block * size);
    s->allowances = take(scratch, &used, block * (int64_t)sizeof *s->allowances);
    s->sizes = take(scratch, &used, most_costs * (int64_t)sizeof *s->sizes);
    s->picks = take(scratch, &used, block * (int64_t)sizeof *s->picks);
    return used;
}

/* ---- Vectors as they are scored ---- */

/* For a vector whose squares underflow or overflow: scales it by a power of two first. */
static void make_extreme_unit(const gl_search *s, void *unit, gl_rows x) {
    double largest = 0, squares[4];
    for (int64_t l = 0; l < x.d; l++) {
        double size = fabs(get(s, x.data, l));
        if (size > largest || isnan(size)) largest = size;
    }
    if (largest == 0 || !isfinite(largest)) {
        memset(unit, largest == 0 ? 0 : 0xff,
               x.d * gl_dtype_size(s->plan->sum)); /* zeros, or NaNs */
        return;
    }
    int exponent = ilogb(largest);
    double half = ldexp(1, -exponent / 2), other_half = ldexp(1, exponent / 2 - exponent);
    for (int64_t l = 0; l < x.d; l++) put(s, unit, l, get(s, x.data, l) * half * other_half);
    x.data = unit;
    s->kernels->score(true, s->zeros, &x, NULL, squares);
    s->kernels->standardise(unit, &x, NULL, &(double){sqrt(squares[0])});
}

static void make_units(const gl_search *s, gl_rows units, gl_rows x) {
    double least = least_normal(s) / roundoff(s), *lengths = s->costs;
    s->kernels->score(true, s->zeros, &x, NULL, lengths);
    for (int64_t first = 0, i = 0; first < x.count; first = ++i) {
        for (; i < x.count && lengths[i] >= least && lengths[i] <= greatest(s); i++)
            lengths[i] = sqrt(lengths[i]);
        gl_rows plain = some_rows(s, x, first, i - first);
        s->kernels->standardise(some_rows(s, units, first, 1).data, &plain, NULL, lengths + first);
        if (i < x.count)
            make_extreme_unit(s, some_rows(s, units, i, 1).data, some_rows(s, x, i, 1));
    }
}

/* Contiguous, in the sum type, and for cosines of length 1. */
static gl_rows prepare(const gl_search *s, gl_matrix all, int64_t first, int64_t count,
                       char *scratch) {
    const gl_nearest_problem *p = &s->plan->p;
    gl_matrix x = gl_matrix_at(all, 0, first, 0);
    gl_rows rows = {x.data, x.rs, count, p->d, x.rs == p->d},
            copy = {scratch, p->d, count, p->d, false};
    if (!is_ready(s, x)) {
        gl_copy_matrix(s->plan->isa, gl_dense_matrix(scratch, s->plan->sum, count, p->d), x, count,
                       p->d);
        rows = copy;
    }
    if (p->metric != GL_COSINE) return rows;
    make_units(s, copy, rows);
    return copy;
}

/* Sets `costs`. Long rows of bytes go in pieces whose sums float32 holds exactly. */
static void score(const gl_search *s, const void *row, const gl_rows *others,
                  const int32_t *picks) {
    const gl_nearest_problem *p = &s->plan->p;
    if (s->plan->sum == p->scores.dtype) {
        s->kernels->score(by_distance(s), row, others, picks, s->costs);
        return;
    }
    int64_t step = gl_longest_exact_sum(p->queries.dtype, p->points.dtype, p->metric) / 16 * 16;
    for (int64_t l = 0; l < p->d; l += step) {
        gl_rows piece = {(float *)others->data + l, others->rs, others->count,
                         gl_min(step, p->d - l), false};
        s->kernels->score(by_distance(s), (const float *)row + l, &piece, picks,
                          l ? s->shares : s->costs);
        for (int64_t i = 0; l && i < piece.count; i++) s->costs[i] += s->shares[i];
    }
}

/* ---- The filter ---- */

static double median(double x, double y, double z) {
    double low = x < y ? x : y, high = x < y ? y : x;
    return z < low ? low : z < high ? z : high;
}

/* A point that matters lies near its query, so the queries alone need be near the centre. Medians
 * keep a stray one from dragging it away. */
static void choose_centre(const gl_search *s) {
    const void *rows[9];
    for (int i = 0; i < 9; i++) rows[i] = row_of(s, s->queries, i * s->queries.count / 9);
    for (int64_t l = 0; l < s->queries.d; l++) {
        double x[3];
        for (int i = 0; i < 3; i++)
            x[i] = median(get(s, rows[i], l), get(s, rows[i + 3], l), get(s, rows[i + 6], l));
        double middle = median(x[0], x[1], x[2]);
        put(s, s->centre, l, isfinite(middle) ? middle : 0);
    }
}

static double error_factor(const gl_search *s) {
    return 5 * (double)(s->plan->p.d + 16) * roundoff(s);
}

/* Returns the vectors as they are multiplied, and sets `sizes` to what each brings to the bound:
 * (1 - g) |a|^2 for distances, and otherwise |a|. */
static gl_matrix measure(const gl_search *s, gl_rows x) {
    double *sizes = s->sizes, most = greatest(s) / 16, share = 1 - error_factor(s);
    s->kernels->score(true, s->centre, &x, NULL, sizes);
    for (int64_t i = 0; i < x.count; i++)
        sizes[i] = !(sizes[i] <= most) ? NAN
                   : by_distance(s)    ? share * sizes[i]
                                       : sqrt(sizes[i] + least_normal(s));
    if (!by_distance(s)) return (gl_matrix){x.data, x.rs, 1, 0, s->plan->sum, false};
    s->kernels->standardise(s->centred, &x, s->centre, NULL);
    return gl_dense_matrix(s->centred, s->plan->sum, x.count, x.d);
}

/* The panels of queries for the terms from `l` on, which lie together. */
static gl_matrix panels_at(const gl_search *s, int64_t l) {
    int64_t size = gl_dtype_size(s->plan->sum), width = s->plan->isa->tile_bytes / size;
    return gl_dense_matrix(s->panels + l * gl_round_up(s->queries.count, width) * size,
                           s->plan->sum, gl_min(GL_FILTER_STEP_D, s->queries.d - l), width);
}

static void pack_queries(const gl_search *s) {
    int64_t width = s->plan->isa->tile_bytes / gl_dtype_size(s->plan->sum), d = s->queries.d;
    if (by_distance(s)) choose_centre(s);
    for (int64_t first = 0; first < s->queries.count; first += width) {
        int64_t count = gl_min(width, s->queries.count - first);
        gl_matrix b = gl_matrix_transposed(measure(s, some_rows(s, s->queries, first, count)));
        for (int64_t l = 0; l < d; l += GL_FILTER_STEP_D)
            gl_copy_matrix(s->plan->isa, gl_matrix_at(panels_at(s, l), first / width, 0, 0),
                           gl_matrix_at(b, 0, l, 0), gl_min(GL_FILTER_STEP_D, d - l), count);
        for (int64_t i = 0; i < count; i++) {
            put(s, s->weights, first + i, by_distance(s) ? 1 : -error_factor(s) * s->sizes[i]);
            put(s, s->limits, first + i, NAN);
            s->allowances[first + i] = least_normal(s) - (by_distance(s) ? s->sizes[i] : 0);
        }
    }
}

static void offer(const gl_search *s, int64_t query, double cost, int64_t index) {
    gl_shortlist *list = s->best + query;
    if (gl_offer_neighbour(list, s->plan->p.k, gl_neighbour_at(cost, index)) && s->limits)
        put(s, s->limits, query, gl_cost_of(list->bar) + s->allowances[query]);
}

/* Returns the number of pairs that passed. */
static int64_t filter(const gl_search *s, gl_rows points, int64_t first, gl_region next) {
    int64_t size = gl_dtype_size(s->plan->sum), pitch = gl_cpu_pitch(s->queries.count * size),
            passed = 0;
    gl_matrix a = measure(s, points);
    for (int64_t l = 0; l < points.d; l += GL_FILTER_STEP_D) {
        bool last = l + GL_FILTER_STEP_D >= points.d;
        gl_matrix b = panels_at(s, l);
        int64_t share = next.runs * gl_min(l + GL_FILTER_STEP_D, points.d) / points.d,
                done = next.runs * l / points.d;
        gl_block q = {.batch = 1,
                      .m = points.count,
                      .n = s->queries.count,
                      .k = gl_min(GL_FILTER_STEP_D, points.d - l),
                      .a = gl_matrix_at(a, 0, 0, l),
                      .b = b,
                      .b_panel = b.bs,
                      .dst = {s->sums, pitch / size, 1, 0, s->plan->sum, false},
                      .alpha = last ? -1 - by_distance(s) : 1,
                      .add = l > 0,
                      .next = {next.start + done * next.stride, points.d < 32 ? 0 : share - done,
                               next.bytes, next.stride}};
        gl_run_real_block(s->plan->isa, s->plan->sum, false, &q);
    }
    for (int64_t j = 0; j < points.count; j++) {
        gl_rows picked = s->queries;
        picked.count = s->kernels->sift(s->sums + j * pitch, s->sizes[j], s->weights, s->limits,
                                        picked.count, s->picks);
        if (picked.count == 0) continue;
        score(s, row_of(s, points, j), &picked, s->picks);
        for (int64_t i = 0; i < picked.count; i++) offer(s, s->picks[i], s->costs[i], first + j);
        passed += picked.count;
    }
    return passed;
}

/* ---- The search ---- */

static void offer_all(const gl_search *s, int64_t query, const double *costs, int64_t count,
                      int64_t first) {
    double bar = gl_cost_of(s->best[query].bar);
    bool ties_lose = s->best[query].bar.index < first;
    for (int64_t j = 0; j < count; j++)
        if (!(ties_lose ? costs[j] >= bar : costs[j] > bar)) offer(s, query, costs[j], first + j);
}

static void score_all(const gl_search *s, gl_rows points, int64_t first) {
    int64_t pitch = gl_round_up(points.count, 4);
    for (int64_t i = 0, count; i < s->queries.count; i += count, points.cold = false) {
        count = i + 1 < s->queries.count && s->plan->sum == s->plan->p.scores.dtype ? 2 : 1;
        gl_rows queries = some_rows(s, s->queries, i, count);
        if (count == 2)
            s->kernels->score_two(by_distance(s), &queries, &points, s->costs, pitch);
        else
            score(s, queries.data, &points, NULL);
        for (int64_t j = 0; j < count; j++)
            offer_all(s, i + j, s->costs + j * pitch, points.count, first);
    }
}

void gl_begin_search(gl_search *s, int64_t first) {
    const gl_nearest_problem *p = &s->plan->p;
    s->queries = prepare(s, p->queries, first, gl_min(s->plan->block, p->q - first), s->query_copy);
    s->queries.cold = false;
    for (int64_t i = 0; i < s->queries.count; i++)
        s->best[i].count = 0, s->best[i].bar = gl_no_neighbour;
    s->rest = s->last_rest = 0;
    if (s->plan->filtered) pack_queries(s);
}

/* The memory that holds the step of points from `first` on; none unless an axis is contiguous. */
static gl_region step_region(const gl_search_plan *plan, int64_t first) {
    gl_matrix x = gl_matrix_at(plan->p.points, 0, first, 0);
    return gl_region_of(x, gl_min(plan->step, plan->p.n - first), plan->p.d);
}

bool gl_search_points(gl_search *s, int64_t first, int64_t end, int64_t next) {
    const gl_search_plan *plan = s->plan;
    for (int64_t j = first; j < end; j += plan->step) {
        gl_rows points = prepare(s, plan->p.points, j, gl_min(plan->step, end - j), s->point_copy);
        int64_t pairs = points.count * s->queries.count;
        if (!plan->filtered || s->rest > 0) {
            score_all(s, points, j);
            s->rest -= s->rest > 0;
        } else {
            gl_region ahead = step_region(plan, j + plan->step < end ? j + plan->step : next);
            bool failed = 3 * filter(s, points, j, ahead) > pairs;
            s->rest = s->last_rest = failed ? gl_min(2 * s->last_rest + 1, LONGEST_REST) : 0;
        }
        s->unpolled += pairs * (points.d + PAIR_PRODUCTS);
        if (s->unpolled < POLL_PRODUCTS) continue;
        s->unpolled = 0;
        if (gl_task_is_cancelled()) return false;
    }
    return true;
}
