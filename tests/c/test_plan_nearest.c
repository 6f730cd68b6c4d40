/* The plans of a search on a GPU: its route, its panels, and its tiles of host operands. */
#include <string.h>

#include "check.h"
#include "cuda/pipeline/plan.h"
#include "planning.h"
#include "random.h"

static gl_nearest_problem search(gl_dtype dtype, int64_t q, int64_t n, int64_t d, int64_t k) {
    return (gl_nearest_problem){.q = q,
                                .n = n,
                                .d = d,
                                .k = k,
                                .queries = dense(0, dtype, 1, q, d),
                                .points = dense(1, dtype, 1, n, d),
                                .scores = dense(2, gl_sum_dtype(dtype, dtype), 1, q, k),
                                .indices = dense(3, GL_I64, 1, q, k)};
}

static bool takes(const char *kernel, gl_nearest_problem p, gl_gpu gpu) {
    gl_summary summary;
    return gl_plan_nearest_tiling(&p, &(gl_gpu_job){.gpu = gpu}, &(gl_nearest_tiling){0},
                                  &summary) == GL_OK &&
           strcmp(summary.kernel, kernel) == 0;
}

static void test_routes(void) {
    gl_nearest_problem usual = search(GL_F32, 10000, 1000000, 128, 10);
    CHECK(takes("filter", usual, hopper));
    CHECK(takes("portable_filter", usual, turing));
    CHECK(takes("filter", search(GL_F16, 1000000, 4096, 128, 1), hopper));
    CHECK(takes("exhaustive", search(GL_F32, 16, 1000000, 768, 10), hopper));
    CHECK(takes("exhaustive", search(GL_F32, 10000, 1000000, 2, 10), hopper));
    CHECK(takes("filter", search(GL_F32, 10000, 1000000, 3, 10), hopper));
    CHECK(takes("reference", search(GL_F32, 2, 68, 807, 2), hopper));
    CHECK(takes("exhaustive", search(GL_F32, 3, 7000000, 3, 1), hopper));
    CHECK(takes("sort", search(GL_F32, 50000, 73, 802, 15), hopper));
    CHECK(takes("sort", search(GL_F32, 1, 1000000, 128, 1000), hopper));
    CHECK(takes("filter", search(GL_F32, 10000, 1000000, 128, 1000), hopper));
    CHECK(takes("sort", search(GL_F32, 3000, 2500, 64, 400), hopper));
    CHECK(takes("sort", search(GL_F32, 1000, 100000000, 64, 10000000), hopper));

    gl_gpu full = hopper;
    full.memory_limit = 0;
    CHECK(takes("reference", usual, full));
    CHECK(gl_plan_nearest_tiling(&usual, &(gl_gpu_job){full, "filter", 0}, &(gl_nearest_tiling){0},
                                 &(gl_summary){0}) == GL_BAD_VALUE);
    CHECK(gl_plan_nearest_tiling(&usual, &(gl_gpu_job){full, 0, 1 << GL_POINTS},
                                 &(gl_nearest_tiling){0}, &(gl_summary){0}) == GL_NO_MEMORY);
}

/* Each part of the workspace that is present must start after the one before has ended. */
static void check_panel(const gl_nearest_panel *x, const gl_nearest_plan *plan, const char *start) {
    int64_t size = gl_dtype_size(x->p.scores.dtype), width = (int64_t)x->steps * GL_FILTER_STEP;
    int64_t rows = gl_round_up(x->p.q, GL_FILTER_TILE),
            columns = (int64_t)x->spans * x->span_tiles * GL_FILTER_TILE;
    int64_t bins = x->centre ? gl_bins_of(x) : 0;
    const struct {
        const void *at;
        int64_t bytes;
    } parts[] = {{x->point_norms, x->p.n * 2 * size},
                 {x->centre, width * size},
                 {x->packed_points, columns * width * 2},
                 {x->point_terms, columns * 8},
                 {x->query_norms, x->p.q * 2 * size},
                 {x->packed_queries, rows * width * 2},
                 {x->query_terms, rows * 12},
                 {x->minima, x->p.q * gl_max(bins * 8, x->pitch * size)},
                 {x->places, x->p.q * x->pitch},
                 {x->sorted, gl_sorting_room(x->p.k) * 2 * GL_ITEM_BYTES * x->sorters},
                 {x->arrivals, x->p.q * 4},
                 {x->tallies, x->p.q * 2 * x->team * GL_DIGITS * 4},
                 {x->ambiguous.count, 8},
                 {x->ambiguous.rows, x->p.q * 4},
                 {x->unfiltered.rows, x->p.q * 4}};
    uintptr_t end = (uintptr_t)start;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (!parts[i].at) continue;
        CHECK((uintptr_t)parts[i].at >= end && (uintptr_t)parts[i].at % 256 == 0);
        end = (uintptr_t)parts[i].at + (uintptr_t)parts[i].bytes;
    }
    CHECK(end <= (uintptr_t)start + (uintptr_t)plan->workspace_bytes);
    CHECK(columns >= x->p.n && columns <= INT32_MAX && width >= x->p.d);
    CHECK(!x->minima || (x->pitch >= gl_runs_of(x) && x->pitch % GL_SHORTEST_RUN == 0));
    CHECK(x->team == 1 || (x->p.q * x->team <= 2LL * x->multiprocessors && x->p.q <= x->sorters &&
                           x->sorted && x->arrivals && x->tallies));
    CHECK(!x->minima == (plan->route == GL_BY_REFERENCE));
    CHECK(!x->centre == (plan->route >= GL_BY_EXHAUSTIVE));
}

static int64_t random_length(int bits) {
    return 1 + random_below((int64_t)2 << random_below(bits));
}

static void test_any_search_fits(void) {
    static const char *const kernels[] = {0, 0, "filter", "exhaustive", "reference", "sort"};
    for (int trial = 0; trial < 3000; trial++) {
        int64_t n = random_length(33), k = gl_min(n, random_length(trial % 4 ? 10 : 16));
        gl_nearest_problem p = search(random_type(), random_length(26), n, random_length(9) - 1, k);
        p.metric = (gl_metric)random_below(3);
        gl_gpu_job job = {*cards[random_below(CARD_COUNT)],
                          k > GL_MOST_RANKED ? 0 : kernels[random_below(6)],
                          (gl_operand_set)random_below(4)};
        if (job.on_host == 3) job.on_host |= 1 << GL_INDICES;
        job.gpu.memory_limit = random_length(33) - 1;
        gl_nearest_tiling t;
        gl_summary summary;
        if (gl_plan_nearest_tiling(&p, &job, &t, &summary) != GL_OK) {
            CHECK(job.on_host || job.kernel || k > GL_MOST_RANKED);
            CHECK(job.gpu.memory_limit < (4 << 20) + (k > GL_MOST_RANKED) * k * 512);
            continue;
        }
        CHECK(summary.workspace_bytes == t.bytes && t.bytes <= job.gpu.memory_limit);
        CHECK(t.q > 0 && t.n > 0 && t.search.q <= t.q && t.search.n <= t.n);
        CHECK(job.on_host || (t.q == p.q && t.n == p.n));
        CHECK(t.points.copies == (p.d && gl_in_set(job.on_host, GL_POINTS) ? 1 + (t.n < p.n) : 0));
        gl_nearest_problem tile = gl_nearest_block(&p, 0, 0, t.q, t.n);
        for (int last = 0; last < 2; last++) {
            int64_t j = last ? (t.n - 1) / t.search.n * t.search.n : 0;
            gl_nearest_panel x = gl_nearest_panel_at(&tile, &t.search, 0, j, address(4, 0));
            CHECK(x.p.first == j);
            check_panel(&x, &t.search, address(4, 0));
        }
    }
}

static void test_the_larger_side_streams_once(void) {
    gl_gpu_job job = {hopper, 0, 1 << GL_QUERIES | 1 << GL_POINTS | 1 << GL_INDICES};
    gl_nearest_tiling t;
    gl_nearest_problem p = search(GL_F32, 100000, 1000000000, 128, 10);
    CHECK(gl_plan_nearest_tiling(&p, &job, &t, &(gl_summary){0}) == GL_OK);
    CHECK(t.q == p.q && t.points.bytes <= GL_STEP_BYTES && 4 * t.points.bytes > GL_STEP_BYTES);
    p = search(GL_F32, 10000, 1000000, 1536, 100);
    CHECK(gl_plan_nearest_tiling(&p, &job, &t, &(gl_summary){0}) == GL_OK);
    CHECK(t.q == p.q && t.search.route == GL_BY_FILTER);
    p = search(GL_F32, 1000000000, 100000, 128, 1);
    CHECK(gl_plan_nearest_tiling(&p, &job, &t, &(gl_summary){0}) == GL_OK);
    CHECK(t.n == p.n && t.queries.bytes <= GL_STEP_BYTES && t.queries.copies == 2);
}

static void test_broadcast_points_go_in_steps(void) {
    gl_gpu_job job = {hopper, 0, 1 << GL_QUERIES | 1 << GL_POINTS | 1 << GL_INDICES};
    gl_nearest_tiling t;
    gl_nearest_problem p = search(GL_F32, 1000, (int64_t)1 << 40, 128, 10);
    p.points.rs = 0;
    CHECK(gl_plan_nearest_tiling(&p, &job, &t, &(gl_summary){0}) == GL_OK);
    CHECK(t.q == p.q && gl_step_work(t.q, t.n, p.d) <= GL_STEP_WORK && t.n >= 1 << 20);
}

int main(void) {
    test_routes();
    test_any_search_fits();
    test_the_larger_side_streams_once();
    test_broadcast_points_go_in_steps();
    return check_result();
}
