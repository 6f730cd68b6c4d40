#include "cuda/pipeline/plan.h"

#include "algo/tree.h"

enum {
    EFFICIENT_ROWS = 1024, /* a product with fewer rows leaves much of a GPU idle */
    SHORTEST_SIDE = 16,
    BLOCK_SIDE = 2048,
    STRIPS = 32, /* of a triangle; its diagonal blocks then add 3% to the upload */
    STRIP_ROWS = 128,
    LONGEST_SUM = 1 << 24, /* which takes a kernel without split-K about a second */
};

/* Uploads grow as m and n shrink but not as k does, so k goes first. */
static const gl_panel_cuts ANY_SIDE = {SHORTEST_SIDE, SHORTEST_SIDE, SHORTEST_SIDE, .depth = 0.25};

/* Gives an axis its stride in a tile, unless it is broadcast, and returns the stride of the
 * next. */
static int64_t place_axis(int64_t *stride, int64_t length, int64_t next) {
    *stride = *stride != 0 && length > 1 ? next : 0;
    return *stride ? next * length : next;
}

gl_buffer gl_add_tile_buffer(int64_t *used, gl_matrix x, int64_t batch, int64_t rows, int64_t cols,
                             int copies) {
    bool by_rows = x.cs == 0 || x.rs == 0 || gl_abs(x.cs) <= gl_abs(x.rs);
    int64_t size = gl_dtype_size(x.dtype);
    int64_t next = place_axis(by_rows ? &x.cs : &x.rs, by_rows ? cols : rows, 1);
    if (next * size >= 1024) next = gl_round_up(next, 16 / size);
    next = place_axis(by_rows ? &x.rs : &x.cs, by_rows ? rows : cols, next);
    next = place_axis(&x.bs, batch, next);
    x.data = 0;
    /* Capped, so that the total of a tiling that is far too large cannot overflow. */
    return gl_add_buffer(used, x, gl_min(next, INT64_MAX / 256) * size, copies);
}

/* A tiling with one tile, and no buffers yet. */
static gl_tiling untiled(const gl_gemm_problem *p, gl_operand_set on_host) {
    gl_tiling t = {*p, .tile = gl_whole_panel(p)};
    GL_FOR_EACH (role, on_host) t.on_host |= (gl_gemm_operand(&t.problem, role)->data != 0) << role;
    return t;
}

static void drop_buffers(gl_tiling *t) {
    *t = (gl_tiling){t->problem, t->on_host, .tile = t->tile};
}

/* Returns the bytes of one copy. */
static int64_t add_operand(gl_tiling *t, gl_role role, int64_t m, int64_t n, int copies) {
    gl_gemm_problem size = {m, n, .k = t->tile.k};
    t->buffers[role] =
        gl_add_tile_buffer(&t->bytes, *gl_gemm_operand(&t->problem, role), t->tile.batch,
                           gl_gemm_rows(&size, role), gl_gemm_cols(&size, role), copies);
    return t->buffers[role].bytes;
}

static void add_sums(gl_tiling *t, gl_dtype dtype, int64_t rows) {
    gl_matrix by_rows = {0, 2, 1, 3, .dtype = dtype};
    t->sums = gl_add_tile_buffer(&t->bytes, by_rows, t->tile.batch, rows, t->tile.n, 1);
}

/* The loops over tiles, outermost first. With rows inside columns, a tile of b stays put. */
enum { BATCH, COLS, ROWS, DEPTH, LOOPS };

static void count_tiles(const gl_tiling *t, int64_t counts[LOOPS]) {
    counts[BATCH] = gl_ceil_div(t->problem.batch, t->tile.batch);
    counts[COLS] = gl_ceil_div(t->problem.n, t->tile.n);
    counts[ROWS] = gl_ceil_div(t->problem.m, t->tile.m);
    counts[DEPTH] = t->tile.k ? gl_ceil_div(t->problem.k, t->tile.k) : 1;
}

/* For how many steps in a row an operand's tile stays the same. */
static int64_t period(gl_matrix x, gl_role role, const int64_t counts[LOOPS]) {
    bool moves[LOOPS] = {x.bs != 0, role != GL_A && x.cs != 0, role != GL_B && x.rs != 0,
                         role <= GL_B};
    int64_t steps = 1;
    for (int loop = LOOPS - 1; loop >= 0 && !(moves[loop] && counts[loop] > 1); loop--)
        steps *= counts[loop];
    return steps;
}

/* Lays out the buffers for the present tile size, and returns the bytes that move in each step. */
static int64_t lay_out(gl_tiling *t) {
    drop_buffers(t);
    int64_t counts[LOOPS], moving = 0;
    count_tiles(t, counts);
    t->steps = 1;
    for (int loop = 0; loop < LOOPS; loop++)
        if (__builtin_mul_overflow(t->steps, counts[loop], &t->steps)) t->steps = INT64_MAX;

    GL_FOR_EACH (role, t->on_host) {
        gl_matrix x = *gl_gemm_operand(&t->problem, role);
        bool changes = t->steps == INT64_MAX || period(x, role, counts) < t->steps;
        int64_t bytes = add_operand(t, role, t->tile.m, t->tile.n, changes ? 2 : 1);
        if (role == GL_B ? t->tile.batch > 1 && x.bs : x.bs || x.rs) moving += bytes;
    }
    gl_dtype sum = gl_gemm_sum_dtype(&t->problem);
    if (counts[DEPTH] > 1)
        add_sums(t, gl_is_complex(&t->problem) ? gl_complex_dtype(sum) : sum, t->tile.m);
    return moving;
}

static bool takes_long(const gl_tiling *t) {
    double products = (double)t->tile.batch * (gl_is_complex(&t->problem) ? 4 : 1);
    return products * gl_step_work(t->tile.m, t->tile.n, t->tile.k) > GL_STEP_WORK ||
           t->tile.k > LONGEST_SUM;
}

/* Takes fewer matrices or fewer rows, which uploads nothing twice. */
static bool shrink_freely(gl_tiling *t, int64_t fewest_rows) {
    return gl_halve_panel(&t->tile,
                          (gl_panel_cuts){.m = t->tile.m >= 2 * fewest_rows ? SHORTEST_SIDE : 0});
}

/* Returns the bytes of the largest buffer that passes through the host. */
static int64_t lay_out_symmetric(gl_tiling *t) {
    drop_buffers(t);
    int64_t largest = 0;
    t->tile.n = t->tile.m;
    t->block = gl_min(t->tile.m, BLOCK_SIDE);
    GL_FOR_EACH (role, t->on_host) {
        if (role == GL_B && t->tile.n == t->problem.n) continue;
        int64_t side = role > GL_B ? t->block : t->tile.m;
        int64_t bytes = add_operand(t, role, side, side, role == GL_OUT ? 1 : 2);
        if (t->tile.batch > 1 || role == GL_A) largest = gl_max(largest, bytes);
    }
    if (t->tile.k) add_sums(t, gl_dtype_of_sums(&t->problem), t->tile.m);
    return largest;
}

static bool fit_symmetric_tiles(gl_tiling *t, int64_t budget) {
    for (;;) {
        bool large_steps = lay_out_symmetric(t) > GL_STEP_BYTES || takes_long(t);
        bool fits = t->bytes <= budget && !takes_long(t);
        gl_panel_cuts depth = {.k = large_steps && t->tile.k >= 2 * EFFICIENT_ROWS ? SHORTEST_SIDE
                                                                                   : 0};
        if ((large_steps || !fits) && gl_halve_panel(&t->tile, depth)) continue;
        if (fits || !gl_halve_panel(&t->tile, ANY_SIDE)) return fits;
    }
}

void gl_summing_step(const gl_tiling *t, const gl_gemm_problem *tile, int64_t depth, char *memory,
                     int64_t turn, gl_tile_step *step) {
    *step = (gl_tile_step){.source = gl_gemm_slice(tile, depth, t->tile.k)};
    gl_gemm_problem *work = &step->work;
    *work = gl_summing(step->source, gl_buffer_in(&t->sums, memory, 0), depth > 0);
    if (!t->buffers[GL_A].copies) return;
    work->a = gl_buffer_in(&t->buffers[GL_A], memory, turn);
    work->b = tile->symmetry ? gl_reflected(work->a, tile->symmetry)
                             : gl_buffer_in(&t->buffers[GL_B], memory, turn);
    step->uploads = 1 << GL_A | !tile->symmetry << GL_B;
}

bool gl_plan_tiling(const gl_gemm_problem *p, gl_operand_set on_host, int64_t budget,
                    gl_tiling *t) {
    gl_gemm_problem transposed = gl_gemm_transposed(p);
    *t = p->n > p->m ? untiled(&transposed, gl_swap_factors(on_host)) : untiled(p, on_host);
    if (p->symmetry) return fit_symmetric_tiles(t, budget);
    while ((lay_out(t) > GL_STEP_BYTES || takes_long(t)) && shrink_freely(t, EFFICIENT_ROWS)) {
    }
    while (t->bytes > budget && shrink_freely(t, SHORTEST_SIDE * 8)) lay_out(t);
    if (t->bytes <= budget && !takes_long(t)) return true;

    t->tile.m = t->problem.m; /* all of b is too much, so start again and aim for square tiles */
    do lay_out(t);
    while ((t->bytes > budget || takes_long(t)) && gl_halve_panel(&t->tile, ANY_SIDE));
    return t->bytes <= budget;
}

void gl_tiling_step(const gl_tiling *t, int64_t index, char *memory, gl_tile_step *step) {
    int64_t counts[LOOPS], at[LOOPS], rest = index;
    count_tiles(t, counts);
    for (int loop = LOOPS - 1; loop >= 0; loop--) {
        at[loop] = rest % counts[loop];
        rest /= counts[loop];
    }
    gl_gemm_problem *source = &step->source, *work = &step->work, whole = t->problem;
    *source = gl_panel_at(&whole, t->tile, at[BATCH] * t->tile.batch, at[ROWS] * t->tile.m,
                          at[COLS] * t->tile.n);
    *source = gl_gemm_slice(source, at[DEPTH] * t->tile.k, t->tile.k);

    *work = *source;
    step->uploads = 0;
    GL_FOR_EACH (role, t->on_host) {
        int64_t steps = period(*gl_gemm_operand(&whole, role), role, counts);
        *gl_gemm_operand(work, role) = gl_buffer_in(&t->buffers[role], memory, index / steps);
        int64_t first_use = role == GL_BIAS ? counts[DEPTH] - 1 : 0;
        if (role != GL_OUT && index % steps == first_use) step->uploads |= 1u << role;
    }

    /* The first part of k adds beta * c; the last adds the bias, activates and rounds. */
    gl_epilogue *e = &work->epilogue;
    bool last = at[DEPTH] == counts[DEPTH] - 1;
    if (at[DEPTH] > 0) {
        e->c = gl_buffer_in(&t->sums, memory, 0);
        e->beta = 1, e->beta_imag = 0;
    }
    if (!last) {
        e->out = gl_buffer_in(&t->sums, memory, 0);
        e->bias = (gl_matrix){0};
        e->activation = GL_IDENTITY;
    }
    step->download = last && t->buffers[GL_OUT].copies;
}

static void lay_out_symv(gl_tiling *t) {
    drop_buffers(t);
    GL_FOR_EACH (role, t->on_host) {
        gl_matrix x = *gl_gemm_operand(&t->problem, role);
        t->buffers[role] = role == GL_A
                               ? gl_add_tile_buffer(&t->bytes, x, 1, t->tile.m, t->tile.k, 2)
                               : gl_add_tile_buffer(&t->bytes, x, 1, t->problem.m, t->tile.n, 1);
    }
    if (gl_in_set(t->on_host, GL_A)) add_sums(t, gl_gemm_sum_dtype(&t->problem), t->problem.m);
}

bool gl_plan_symv_tiling(const gl_gemm_problem *p, gl_operand_set on_host, int64_t budget,
                         gl_tiling *t) {
    *t = untiled(p, on_host);
    int64_t height = gl_round_up(gl_ceil_div(p->m, STRIPS), STRIP_ROWS);
    for (gl_panel x = {1, p->m, .n = p->n};;) {
        int64_t width = x.m, vectors = x.n;
        t->tile = (gl_panel){1, gl_min(height, width), vectors, width};
        lay_out_symv(t);
        int64_t tile = t->buffers[GL_A].bytes;
        /* A matrix that is on the GPU is taken whole, and one pass serves several vectors. */
        bool large_steps = tile > GL_STEP_BYTES || ((tile > 0 || vectors > GL_SYMV_MAX_VECTORS) &&
                                                    gl_step_work(tile > 0 ? t->tile.m : p->m,
                                                                 vectors, width) > GL_STEP_WORK);
        if (t->bytes <= budget && !large_steps) return true;
        bool tile_can_shrink = tile > 0 && width > SHORTEST_SIDE;
        bool cuts_tile = tile_can_shrink && (large_steps || 4 * tile > t->bytes || vectors == 1);
        if (!gl_halve_panel(&x, (gl_panel_cuts){cuts_tile * SHORTEST_SIDE, .n = !cuts_tile}))
            return false;
    }
}

/* In both, half the limit is left to the kernels if possible. */
gl_status gl_plan_streamed_gemm(const gl_gemm_problem *p, const gl_gpu_job *job, gl_tiling *tiling,
                                gl_summary *summary) {
    gl_gpu gpu = job->gpu;
    if (!gl_plan_tiling(p, job->on_host, gpu.memory_limit / 2, tiling) &&
        !gl_plan_tiling(p, job->on_host, gpu.memory_limit, tiling))
        return GL_NO_MEMORY;
    gpu.memory_limit -= tiling->bytes;
    gl_tile_step first;
    gl_gemm_problem tile = gl_panel_at(p, tiling->tile, 0, 0, 0);
    if (!p->symmetry)
        gl_tiling_step(tiling, 0, GL_UNALLOCATED, &first);
    else if (tiling->tile.k)
        gl_summing_step(tiling, &tile, 0, GL_UNALLOCATED, 0, &first);
    else
        first.work = tile;
    gl_backend b = gl_gpu_planner(&gpu, job->kernel);
    gl_tree tree;
    GL_TRY(gl_plan_tree(&b, &first.work, gpu.memory_limit, &tree));
    gl_free_tree(&tree);
    *summary = tree.summary;
    summary->microseconds = 0; /* which would leave out the transfers */
    summary->copies =
        job->on_host | (p->n > p->m ? gl_swap_factors(summary->copies) : summary->copies);
    if (p->symmetry && p->k) {
        summary->reason = "the product is symmetric, so one triangle is computed";
        if (!tiling->buffers[GL_B].copies) summary->copies &= ~(1U << GL_B);
    }
    summary->workspace_bytes += tiling->bytes;
    return GL_OK;
}

gl_status gl_plan_streamed_symv(const gl_gemm_problem *p, const gl_gpu_job *job, gl_tiling *tiling,
                                gl_summary *summary) {
    gl_gpu gpu = job->gpu;
    if (!gl_plan_symv_tiling(p, job->on_host, gpu.memory_limit / 2, tiling) &&
        !gl_plan_symv_tiling(p, job->on_host, gpu.memory_limit, tiling))
        return GL_NO_MEMORY;
    gpu.memory_limit -= tiling->bytes;
    *summary = gl_plan_symv(p, &gpu, job->kernel, &(gl_symv_plan){0});
    summary->microseconds = 0;
    summary->copies = job->on_host;
    summary->workspace_bytes += tiling->bytes;
    return GL_OK;
}
