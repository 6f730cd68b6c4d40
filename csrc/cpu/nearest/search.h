/* One thread's search of runs of points, for a block of queries. */
#pragma once

#include "core/nearest.h"
#include "cpu/nearest/shortlist.h"
#include "cpu/simd/isa.h"

/* The filter's bound leaves out terms of second order, which are small up to this length. */
enum { GL_LONGEST_FILTERED = 1 << 14 };

/* The filter multiplies this many terms at a time. */
enum { GL_FILTER_STEP_D = 256 };

typedef struct {
    gl_nearest_problem p; /* d > 0 */
    const gl_isa *isa;
    gl_dtype sum; /* narrower than the scores only for long rows of bytes */
    bool filtered;
    int64_t block, step; /* the most queries, and points, that are taken together */
} gl_search_plan;

typedef struct {
    const gl_search_plan *plan;
    const gl_sum_kernels *kernels;
    gl_rows queries;    /* as they are scored; none until the search has begun */
    gl_shortlist *best; /* one for each of them */
    char *query_copy, *point_copy, *zeros;
    double *costs, *shares;
    int64_t unpolled;

    /* The filter's. */
    char *centre, *centred, *panels, *sums, *weights, *limits;
    double *allowances, *sizes;
    int32_t *picks;
    int64_t rest, last_rest; /* steps for which it is left out, having failed */
} gl_search;

/* Sets up a gl_search at the start of `scratch`, unless that is null. Returns the bytes that it
 * takes: a multiple of a cache line. */
int64_t gl_place_search(const gl_search_plan *plan, char *scratch);

/* Empties the shortlists, and takes up the block of queries that starts at `first`. */
void gl_begin_search(gl_search *s, int64_t first);

/* Offers the points [first, end) to the shortlists; those from `next` on are likely to follow.
 * Returns false if the task was cancelled. */
bool gl_search_points(gl_search *s, int64_t first, int64_t end, int64_t next);
