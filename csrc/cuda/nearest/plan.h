/* A search for nearest neighbours whose operands are on the GPU.
 *
 * Every route ends by scoring points with one function (scoring.cuh) and ranking those scores. They
 * differ only in which points they can rule out first, so all give the same bits. The filter keeps
 * minima for bins of points, which are spread evenly through the array (bins.cuh), and the
 * exhaustive kernel for runs of adjacent points. */
#pragma once

#include "core/nearest.h"
#include "cuda/gemm/family.h"

typedef enum {
    GL_BY_FILTER,          /* rules out points by a float16 product, or else as exhaustive does */
    GL_BY_PORTABLE_FILTER, /* the same without Hopper's instructions */
    GL_BY_EXHAUSTIVE,      /* scores all in tiles, and rules out runs of points by their best */
    GL_BY_SORT,      /* stores every score, and sorts the best; the others take few neighbours */
    GL_BY_REFERENCE, /* rules out none, and needs no memory */
} gl_nearest_route;

enum {
    GL_FILTER_TILE = 128,
    GL_FILTER_STEP = 64,
    GL_SPAN_BINS = 4, /* a span is a few tiles of points; each of a row's four threads has a bin */
    GL_TILE_SLOTS = GL_FILTER_TILE / GL_SPAN_BINS, /* the points that a tile adds to a bin */
    GL_SHORTEST_RUN = 4,
    GL_LONGEST_RUN = 64,
    GL_FEW_QUERIES = 16, /* the height of the exhaustive kernel's flatter tile */
    GL_MOST_RANKING_THREADS = 512,
    GL_MOST_RANKED = 1024, /* the largest k of any route but sorting */
    GL_ITEM_BYTES = 16,    /* of a score with its index */
    GL_DIGITS = 256,       /* of the radix sort */
    GL_MOST_SINGLES = 3072 /* the points that a query can have waiting to be scored */
};

/* What turns a sum into a lower bound on a score, and the reverse: see pack.cu. */
typedef struct {
    float scale, bias;
} gl_point_terms;

typedef struct {
    float scale, offset, slope;
} gl_query_terms;

/* Queries, by their rows in the panel, in any order. */
typedef struct {
    int32_t *count, *rows; /* null stands for all */
} gl_query_list;

/* A part of a problem, with its workspace. */
typedef struct {
    gl_nearest_problem p;
    int multiprocessors;
    int steps, span_tiles, spans; /* of the filter */
    int run;                      /* the points that share a minimum of the exhaustive kernel's */
    int threads;                  /* that rank one query's points */
    int pitch;                    /* between the queries' rows of those minima */
    int sorters, team;            /* the most teams that sort, and the blocks in each */
    void *sorted;                 /* two buffers for each; null if they fit shared memory */
    uint32_t *arrivals;           /* at each team's barrier; null if a team is one block */
    int32_t *tallies;             /* through which a team's blocks share their counts */
    void *query_norms, *point_norms; /* null unless the metric is cosine, and there is room */
    void *centre;
    char *packed_queries, *packed_points;
    gl_query_terms *query_terms;
    gl_point_terms *point_terms;
    void *minima;    /* a row for each query: of the filter's bins, and later of runs */
    uint8_t *places; /* beside those of runs, if k is 1: where each run first has its minimum */
    gl_query_list ambiguous, unfiltered; /* see gl_launch_argmin and gl_launch_rank */
} gl_nearest_panel;

typedef struct {
    gl_nearest_route route;
    int64_t q, n; /* of a panel, at most */
    int span_tiles, run, threads, team, multiprocessors;
    int64_t workspace_bytes;
} gl_nearest_plan;

extern const char *const gl_gpu_nearest_kernels[]; /* the name of each route, and then null */

/* `kernel` is null for the fastest route. GL_BAD_VALUE if the memory limit has no room for the one
 * named, and GL_NO_MEMORY if k is so large that only sorting would do, and it has none for that.
 * The plan also serves any part of the problem, which may itself have a tile of `all_points`. */
gl_status gl_plan_nearest(const gl_nearest_problem *p, int64_t all_points, const gl_gpu *gpu,
                          const char *kernel, gl_nearest_plan *plan, gl_summary *summary);

/* `plan` has the route and sizes for the whole problem, which memory cuts into so many `panels`. */
double gl_nearest_microseconds(const gl_nearest_problem *p, const gl_nearest_plan *plan,
                               double panels, const gl_gpu *gpu);

/* The panel from query i and point j on. What belongs to its points stays put as i changes. */
gl_nearest_panel gl_nearest_panel_at(const gl_nearest_problem *p, const gl_nearest_plan *plan,
                                     int64_t i, int64_t j, char *workspace);

GL_INLINE int gl_bins_of(const gl_nearest_panel *x) { return GL_SPAN_BINS * x->spans; }

/* To be sorted, each point is a run by itself. */
GL_INLINE int gl_runs_of(const gl_nearest_panel *x) { return (int)gl_ceil_div(x->p.n, x->run); }

/* The items in a buffer. With a few to spare, the cutoff seldom needs all of its digits. */
GL_INLINE int64_t gl_sorting_room(int64_t k) { return k + k / 8 + 32; }

/* Which minima the ranking kernels start from: the filter's, the exhaustive kernel's, or none. */
typedef enum { GL_FROM_BINS, GL_FROM_RUNS, GL_FROM_NOTHING } gl_minima_kind;

/* The steps, in order. Packing also empties the lists. */
GL_LAUNCHER gl_launch_norms(const gl_nearest_panel *x, bool with_points, gl_stream stream);
GL_LAUNCHER gl_launch_centre(const gl_nearest_panel *x, gl_stream stream);
GL_LAUNCHER gl_launch_pack(const gl_nearest_panel *x, bool with_points, gl_stream stream);
GL_LAUNCHER gl_launch_hopper_filter(const gl_nearest_panel *x, gl_stream stream);
GL_LAUNCHER gl_launch_portable_filter(const gl_nearest_panel *x, gl_stream stream);
GL_LAUNCHER gl_launch_exhaustive(const gl_nearest_panel *x, gl_query_list list, gl_stream stream);
GL_LAUNCHER gl_launch_sort(const gl_nearest_panel *x, gl_stream stream);

/* Writes the results of the queries of `list`. From bins, it passes those with too many candidates
 * on to `unfiltered`. */
GL_LAUNCHER gl_launch_rank(const gl_nearest_panel *x, gl_minima_kind from, gl_query_list list,
                           gl_stream stream);

/* The same if k is 1, with a thread for each query. From bins, it also passes those with more than
 * one candidate on to `ambiguous`. */
GL_LAUNCHER gl_launch_argmin(const gl_nearest_panel *x, gl_minima_kind from, gl_query_list list,
                             gl_stream stream);
