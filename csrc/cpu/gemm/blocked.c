/* The packed, skinny and dot routes, which differ only in their plans. A task owns a block of the
 * result and packs what it needs itself, so threads never wait for one another. */
#include <string.h>

#include "cpu/copy.h"
#include "cpu/gemm/duos.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/scratch.h"
#include "cpu/simd/inline.h"
#include "cpu/threads.h"
#include "cpu/tile_permission.h"

enum {
    PACK_ROWS = 16,          /* rows of b that are dealt out to the panels together */
    POLL_PRODUCTS = 1 << 22, /* multiply-adds between looks for an interrupt */
};

typedef struct {
    const gl_gemm_problem *p;
    const gl_cpu_gemm_plan *plan;
    const gl_isa *isa;
    const gl_duo_kernels *duos; /* null, or a and b are packed for these */
    const gl_amx_kernels *amx;  /* likewise */
    gl_dtype sum, a_dtype;
    int64_t row_blocks, col_blocks, tasks;
    char *scratch;
    gl_matrix partials; /* with split-K: matrix split * batch + index */
} work;

/* How many lanes hold `k` terms, once they are packed. */
static int64_t lanes_for(const work *w, int64_t k) { return w->duos || w->amx ? (k + 1) / 2 : k; }

/* Packs b, or the transpose of a. */
static void pack(const work *w, gl_matrix dst, gl_matrix src, int64_t k, int64_t n) {
    if (w->duos)
        gl_pack_duos(w->isa, dst, src, k, n);
    else
        gl_copy_matrix(w->isa, dst, src, k, n);
}

/* Packs b, or the transpose of a, as one matrix: with its rows contiguous, or else its columns. */
static gl_matrix pack_whole(const work *w, gl_matrix x, char *scratch, int64_t k, int64_t n,
                            bool by_rows) {
    int64_t size = gl_dtype_size(w->a_dtype), lanes = lanes_for(w, k), run = by_rows ? n : lanes;
    gl_matrix packed = gl_dense_matrix(scratch, w->a_dtype, by_rows ? lanes : n, run);
    /* Short runs stay dense, so that they can be converted as one long one. */
    if (run >= 64 || by_rows) packed.rs = gl_cpu_pitch(run * size) / size;
    if (!by_rows) packed = gl_matrix_transposed(packed);
    packed.conj = x.conj;
    pack(w, packed, x, k, n);
    return packed;
}

/* Packs b, or the transpose of a, for AMX. Returns the transpose of that. */
static gl_matrix pack_slabs(const work *w, gl_matrix x, char *scratch, int64_t k, int64_t n,
                            bool is_a) {
    gl_matrix slabs = gl_dense_matrix(scratch, w->sum, n, gl_amx_pitch(k));
    w->amx->pack(slabs, x, k, n, is_a);
    return slabs;
}

/* This and the next return the least exponent, if they pack duos. */
static int pack_a(const work *w, gl_block *q, int64_t k, char *scratch) {
    if (w->amx) {
        q->a = pack_slabs(w, gl_matrix_transposed(q->a), scratch, k, q->m, true);
        return 0;
    }
    bool by_columns = w->plan->a_by_columns;
    gl_matrix t = pack_whole(w, gl_matrix_transposed(q->a), scratch, k, q->m, by_columns);
    q->a = gl_matrix_transposed(t);
    if (!w->duos) return 0;
    return by_columns ? w->duos->make_ready(t, q->k, q->m) : w->duos->make_ready(q->a, q->m, q->k);
}

/* Panels as wide as a tile, each of them contiguous. Those of a few terms would not repay a copy
 * each, and stay side by side. */
static int pack_panels(const work *w, gl_block *q, int64_t k, char *scratch) {
    int64_t width = w->isa->tile_bytes / gl_dtype_size(w->sum);
    if (w->amx) {
        q->b = gl_matrix_transposed(pack_slabs(w, q->b, scratch, k, q->n, false));
        q->b_panel = width * q->b.cs;
        return 0;
    }
    gl_matrix panels = gl_dense_matrix(scratch, w->sum, q->k, gl_min(width, q->n));
    panels.conj = q->b.conj && w->a_dtype == w->sum; /* a real kernel cannot conjugate */
    if (!w->duos && k <= GL_CPU_FEW_TERMS && q->n > width) {
        panels.rs = gl_cpu_pitch(q->n * gl_dtype_size(w->sum)) / gl_dtype_size(w->sum);
        pack(w, panels, q->b, k, q->n);
        q->b = panels;
        return 0;
    }
    int64_t step = q->n > width && gl_abs(q->b.cs) < gl_abs(q->b.rs) ? PACK_ROWS : k;
    for (int64_t l = 0; l < k; l += step)
        for (int64_t j = 0; j < q->n; j += width)
            pack(w, gl_matrix_at(panels, j / width, lanes_for(w, l), 0),
                 gl_matrix_at(q->b, 0, l, j), gl_min(step, k - l), gl_min(width, q->n - j));
    q->b = panels;
    q->b_panel = panels.bs;
    int64_t least = INT16_MAX;
    for (int64_t j = 0; w->duos && j < q->n; j += width)
        least = gl_min(least, w->duos->make_ready(gl_matrix_at(panels, j / width, 0, 0), q->k,
                                                  gl_min(width, q->n - j)));
    return (int)least;
}

static void run_step(const work *w, const gl_block *q) {
    if (w->amx)
        w->amx->multiply(q);
    else if (w->duos)
        w->duos->multiply(q);
    else
        gl_run_block(w->isa, w->sum, w->plan->dots, q);
}

/* The share of a region that goes with rows [top, bottom) of `rows`. */
static gl_region share_of(gl_region r, int64_t top, int64_t bottom, int64_t rows) {
    int64_t first = r.runs * top / rows;
    return (gl_region){r.start + first * r.stride, r.runs * bottom / rows - first, r.bytes,
                       r.stride};
}

/* The terms of b from l on that one step takes. */
static gl_region region_of_b(const gl_gemm_problem *p, const gl_cpu_gemm_plan *plan, int64_t l) {
    return gl_region_of(gl_matrix_at(p->b, 0, l, 0), gl_min(plan->step_k, p->k - l), p->n);
}

/* What to prefetch during the step at row i and term l: the part of a that the next step reads, or
 * else a share of the next block of b. */
static gl_region next_region(const gl_gemm_problem *p, const gl_cpu_gemm_plan *plan, bool symmetric,
                             int64_t i, int64_t l) {
    if (plan->prefetches_b && l + plan->step_k < p->k)
        return share_of(region_of_b(p, plan, l + plan->step_k), i, gl_min(i + plan->step_m, p->m),
                        p->m);
    i += plan->step_m;
    if (i >= p->m) i = 0, l += plan->step_k;
    if (l >= p->k) i = l = 0;
    /* On the diagonal of a symmetric product, that lies within the next block of b. */
    if (i == 0 && p->a.data == p->b.data && symmetric) return region_of_b(p, plan, l);
    return gl_region_of(gl_matrix_at(p->a, 0, i, l), gl_min(plan->step_m, p->m - i),
                        gl_min(plan->step_k, p->k - l));
}

/* Of a step whose first row meets the diagonal in column `diagonal`, runs only the tiles that reach
 * the triangle. */
static void run_triangle(const work *w, const gl_block *q, int64_t diagonal) {
    bool upper = w->p->triangle == GL_UPPER;
    bool inside = upper ? diagonal + q->m <= 1 : diagonal >= q->n - 1;
    int64_t width = w->isa->tile_bytes / gl_dtype_size(w->sum);
    int64_t height = inside ? q->m : w->amx ? GL_AMX_SIDE : GL_CPU_TILE_ROWS;
    for (int64_t i = 0; i < q->m; i += height) {
        gl_block band = *q;
        band.m = gl_min(height, q->m - i);
        int64_t left = upper ? gl_max(0, diagonal + i) / width * width : 0;
        int64_t right = upper ? q->n : gl_min(q->n, gl_round_up(diagonal + i + band.m, width));
        if (left >= right) continue;
        band.n = right - left;
        band.a = gl_matrix_at(q->a, 0, i, 0);
        band.b.data =
            (char *)q->b.data + (w->plan->dots ? left * q->b.cs : left / width * q->b_panel) *
                                    gl_dtype_size(q->b.dtype);
        band.dst = gl_matrix_at(q->dst, 0, i, left);
        band.next = share_of(q->next, i, i + band.m, q->m);
        run_step(w, &band);
    }
}

/* A block of one matrix, on its way through k. Where the epilogue only scales, the sums build up in
 * the result itself; otherwise in scratch, until each step of rows is finished while still in
 * cache. */
typedef struct {
    const gl_gemm_problem *p;
    gl_extent place;
    gl_matrix sums;
    char *a_scratch, *b_scratch;
    int64_t unpolled;
    bool cancelled;
} progress;

/* Adds one step of terms, from l on, to the rows from `top` and `cols` columns from `left`. Returns
 * the row that it reached, which is the last unless it was cancelled or met data unfit for duos. */
INLINE int64_t add_terms(const work *w, progress *s, int64_t l, int64_t top, int64_t left,
                         int64_t cols) {
    const gl_cpu_gemm_plan *plan = w->plan;
    const gl_gemm_problem *p = s->p;
    bool direct = plan->sums_bytes == 0, one_pass = p->k <= plan->step_k;
    bool last = l + plan->step_k >= p->k;
    int64_t k = gl_min(plan->step_k, p->k - l);
    gl_block q = {.batch = 1,
                  .n = cols,
                  .k = lanes_for(w, k),
                  .b = gl_matrix_at(p->b, 0, l, left),
                  .b_panel = w->isa->tile_bytes / gl_dtype_size(w->sum),
                  .alpha = (last && direct) || plan->subtracts ? p->epilogue.alpha : 1,
                  .add = l > 0 || plan->subtracts,
                  .negate = plan->subtracts,
                  .streams = plan->streams,
                  .short_rows = plan->short_rows,
                  .real_a = !gl_dtype_is_complex(p->a.dtype),
                  .real_b = !gl_dtype_is_complex(p->b.dtype)};
    int least_of_a = 0, least_of_b = 0;
    if (plan->pack_b && plan->dots)
        q.b = pack_whole(w, q.b, s->b_scratch, k, q.n, false);
    else if (plan->pack_b)
        least_of_b = pack_panels(w, &q, k, s->b_scratch);

    for (int64_t i = top; i < p->m; i += plan->step_m) {
        q.m = gl_min(plan->step_m, p->m - i);
        q.a = gl_matrix_at(p->a, 0, i, l);
        if (plan->pack_a) least_of_a = pack_a(w, &q, k, s->a_scratch);
        if (w->duos && !w->duos->is_faithful(least_of_a, least_of_b)) return i;
        q.dst = gl_matrix_at(s->sums, 0, !direct && one_pass ? 0 : i, left);
        if (plan->route == GL_CPU_PACKED && k >= 32)
            q.next = next_region(p, plan, w->p->symmetry, i, l);
        gl_extent step = {s->place.index, s->place.i + i, s->place.j + left, 1, q.m, q.n};
        if (w->p->symmetry)
            run_triangle(w, &q, step.i - step.j);
        else
            run_step(w, &q);
        if (last && !direct) gl_finish_block(w->isa, w->p, q.dst, step);
        s->unpolled += q.m * q.n * k;
        if (s->unpolled < POLL_PRODUCTS) continue;
        if ((s->cancelled = gl_task_is_cancelled())) return i;
        s->unpolled = 0;
    }
    return p->m;
}

/* One matrix of at most task_m x task_n. From the first data that is unfit for duos, it is widened
 * instead. Both ways give the same bits, so it does not matter how the result was cut. */
static void multiply_block(const work *w, const gl_gemm_problem *p, gl_extent place,
                           char *scratch) {
    const gl_cpu_gemm_plan *plan = w->plan;
    progress s = {p, place, p->epilogue.out, .b_scratch = scratch};
    if (scratch) {
        s.a_scratch = scratch + plan->b_bytes;
        if (plan->sums_bytes)
            s.sums = gl_dense_matrix(s.a_scratch + plan->a_bytes, w->sum, p->m, p->n);
    }
    int64_t l = 0, top = 0;
    for (; l < p->k; l += plan->step_k)
        if ((top = add_terms(w, &s, l, 0, 0, p->n)) < p->m) break;
    if (l >= p->k) return;

    work widened = *w;
    widened.duos = NULL;
    for (; l < p->k && !s.cancelled; l += plan->step_k, top = 0)
        for (int64_t j = 0; j < p->n && !s.cancelled; j += plan->widened_n)
            add_terms(&widened, &s, l, top, j, gl_min(plan->widened_n, p->n - j));
}

/* Partial results are added whole, so what a triangle leaves out must not be stale memory. */
static void clear(gl_matrix x, int64_t rows, int64_t cols) {
    GL_ASSUME(x.data);
    for (int64_t i = 0; i < rows; i++)
        memset(gl_matrix_at(x, 0, i, 0).data, 0, cols * gl_dtype_size(x.dtype));
}

/* One split of k, for the rows of a block of one matrix that have work. */
static void run_block(const work *w, gl_extent block, int64_t split, char *scratch) {
    const gl_cpu_gemm_plan *plan = w->plan;
    gl_matrix partial = gl_matrix_at(w->partials, split * w->p->batch + block.index, 0, 0);
    if (w->p->symmetry) {
        if (plan->k_splits > 1)
            clear(gl_matrix_at(partial, 0, block.i, block.j), block.rows, block.cols);
        int64_t bottom = block.i + block.rows;
        if (w->p->triangle == GL_UPPER)
            bottom = gl_min(bottom, block.j + block.cols);
        else
            block.i = gl_max(block.i, block.j);
        block.rows = bottom - block.i;
        if (block.rows <= 0) return;
    }
    gl_gemm_problem part =
        gl_gemm_block(w->p, block.index, block.i, block.j, 1, block.rows, block.cols);
    if (plan->k_splits > 1) {
        part = gl_gemm_slice(&part, split * plan->split_length, plan->split_length);
        part.epilogue =
            (gl_epilogue){.out = gl_matrix_at(partial, 0, block.i, block.j), .alpha = 1};
    }
    multiply_block(w, &part, block, scratch);
}

static void run_task(void *context, int64_t task, int worker) {
    const work *w = context;
    const gl_cpu_gemm_plan *plan = w->plan;
    /* In either triangle, the last tasks are then the shortest. */
    if (w->p->triangle == GL_UPPER) task = w->tasks - 1 - task;
    int64_t j = task % w->col_blocks * plan->task_n;
    task /= w->col_blocks;
    int64_t i = task % w->row_blocks * plan->task_m;
    task /= w->row_blocks;
    int64_t split = task % plan->k_splits, first = task / plan->k_splits * plan->task_batch;
    int64_t bytes = plan->a_bytes + plan->b_bytes + plan->sums_bytes;
    gl_extent block = {
        first, i, j, 1, gl_min(plan->task_m, w->p->m - i), gl_min(plan->task_n, w->p->n - j)};
    for (; block.index < gl_min(first + plan->task_batch, w->p->batch); block.index++)
        run_block(w, block, split, bytes ? w->scratch + worker * bytes : NULL);
}

gl_status gl_cpu_blocked(const gl_cpu_gemm_plan *plan, char *workspace) {
    const gl_gemm_problem *p = &plan->problem;
    GL_CLEANUP(gl_return_scratch) char *own = NULL;
    if (!workspace) GL_TRY(gl_take_scratch(plan->summary.workspace_bytes, &own));
    char *scratch = workspace ? workspace : own;
    work w = {.p = p,
              .plan = plan,
              .isa = plan->with_duos ? plan->with_duos : gl_isa_in_force(),
              .duos = plan->with_duos ? plan->with_duos->duos : NULL,
              .amx = plan->with_duos ? plan->with_duos->amx : NULL,
              .sum = gl_dtype_of_sums(p),
              .a_dtype = gl_cpu_a_dtype(p, plan->route),
              .row_blocks = gl_ceil_div(p->m, plan->task_m),
              .col_blocks = gl_ceil_div(p->n, plan->task_n),
              .scratch = scratch};
    w.tasks =
        gl_ceil_div(p->batch, plan->task_batch) * plan->k_splits * w.row_blocks * w.col_blocks;
    if (plan->k_splits > 1)
        w.partials = gl_dense_matrix(scratch + plan->threads * (plan->a_bytes + plan->b_bytes),
                                     w.sum, p->m, p->n);
    if (w.amx) gl_update_tile_permission();
    GL_TRY(gl_parallel_for(w.tasks, plan->threads, run_task, &w));
    if (plan->k_splits == 1) return GL_OK;
    gl_matrix partials = gl_view_as_real(
        gl_dense_matrix(w.partials.data, w.sum, plan->k_splits, p->batch * p->m * p->n));
    GL_TRY(gl_add_partials(w.isa, partials, plan->k_splits, partials.rs, plan->threads));
    gl_finish_block(w.isa, p, w.partials, (gl_extent){0, 0, 0, p->batch, p->m, p->n});
    return GL_OK;
}
