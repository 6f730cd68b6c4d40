/* What a search is predicted to take, for choosing its route. */
#include "cuda/nearest/plan.h"

#include <math.h>

/* Microseconds for each of what the field names. A point is `scored` if one thread does that by
 * itself, and the `terms` are those of tiles. */
typedef struct {
    struct {
        double start, column, point, scored_column, ranking, round, norms;
    } one; /* the latency of one query */
    struct {
        double byte, term, pair, query, scored, scored_term, ranking;
    } all; /* the work that the multiprocessors share */
} costs;

/* Fitted by least squares to the logarithms of each route's times on an H200, for 3000 random
 * searches of normal data. They serve only to compare routes. */
enum { FITTED_MULTIPROCESSORS = 132 };
static const costs fitted[] = {
    [GL_BY_FILTER] = {{34, 0.044, 0.00015, 0.00018, 0.0012, 1.7, 3.9},
                      {4.1e-7, 7.9e-9, 1.9e-7, 0.00034, 6.6e-5, 2.4e-6, 1e-5}},
    [GL_BY_EXHAUSTIVE] = {{15, 0.063, 4.9e-5, 7.7e-5, 0.0039, 1.2, 4.2},
                          {1.6e-7, 7e-8, 1.3e-6, 0, 0.00012, 9.6e-7, 9.3e-6}},
    [GL_BY_SORT] = {{21, 0.042, 0.00081, 0, 0.00033, 0.054, 3.7},
                    {1.8e-7, 6e-8, 8.1e-6, 0.0054, 0, 0, 2.4e-6}},
    [GL_BY_REFERENCE] = {{11, 0.018, 0.0024, 0.0001, 0.0027, 0, 2.8},
                         {1.9e-6, 0, 0, 0.0011, 2.4e-5, 7.6e-7, 1.4e-5}},
};

/* For each query. The filter scores all of a bin that two candidates share. */
static double points_scored(const gl_nearest_problem *p, const gl_nearest_plan *plan) {
    double n = (double)p->n, k = (double)p->k, slots = plan->span_tiles * GL_TILE_SLOTS;
    if (plan->route == GL_BY_FILTER) return fmin(k + k * (k - 1) * slots * slots / (2 * n), n);
    if (plan->route == GL_BY_EXHAUSTIVE) return k == 1 ? 1 : fmin(k * plan->run, n);
    return plan->route == GL_BY_SORT ? 0 : n;
}

static double padded(int64_t length, int64_t unit) { return (double)gl_round_up(length, unit); }

/* `d` is weighted for the time of its type. */
static double terms_of_tiles(const gl_nearest_problem *p, gl_nearest_route route, double d,
                             const gl_gpu *gpu) {
    if (route == GL_BY_FILTER)
        return padded(p->q, GL_FILTER_TILE) * padded(p->n, GL_FILTER_TILE) *
               padded(p->d, GL_FILTER_STEP) * gpu->tensor_slowdown;
    return d * (p->q <= 3 * GL_FEW_QUERIES ? padded(p->q, GL_FEW_QUERIES) * padded(p->n, 256)
                                           : padded(p->q, 64) * padded(p->n, 64));
}

double gl_nearest_microseconds(const gl_nearest_problem *p, const gl_nearest_plan *plan,
                               double panels, const gl_gpu *gpu) {
    const costs *c = &fitted[plan->route];
    bool is_double = p->scores.dtype == GL_F64, is_cosine = p->metric == GL_COSINE;
    double q = (double)p->q, n = (double)p->n, k = (double)p->k, d = (double)p->d * (1 + is_double);
    double slowdown = is_double ? gpu->float64_slowdown : 1;
    /* A thread is slow to walk along a row that it must convert, or whose norm it must find. */
    bool is_plain = p->points.dtype == p->scores.dtype && p->points.cs == 1;
    double columns = is_plain ? d : 3 * d, scored = points_scored(p, plan);
    double scored_columns =
        scored * columns * (is_cosine && plan->route == GL_BY_REFERENCE ? 3 : 1);
    double ranking = k * log2(1 + k) * log2(1 + n / k);
    double bytes = (q + n) * (double)(p->d * gl_dtype_size(p->points.dtype)) * (1 + is_cosine);

    double share = plan->team > 1 ? 2 * n / plan->team : n; /* a team is half as efficient */
    double launches = c->one.start + c->one.column * columns + c->one.round * log2(k) +
                      c->one.norms * is_cosine * (1 + columns / 150);
    double latency =
        c->one.point * share + c->one.scored_column * scored_columns + c->one.ranking * ranking;
    double work = c->all.byte * bytes +
                  c->all.term * terms_of_tiles(p, plan->route, d * slowdown, gpu) +
                  q * (c->all.query + c->all.pair * n + c->all.scored * scored +
                       c->all.scored_term * scored_columns * slowdown + c->all.ranking * ranking);
    return panels * launches + latency + work * FITTED_MULTIPROCESSORS / gpu->multiprocessors;
}
