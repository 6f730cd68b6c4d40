#include "cuda/gemm/short_k/plan.h"

#include "cuda/tuning/timing.h"

enum {
    SHARED_LIMIT = 47 << 10, /* of the 48 KiB that any GPU grants unasked */
    LEAST_TILE_BYTES = 2 << 10,
    MAX_TILE_COLS = 256,
    LONGEST_K = 256,          /* of a skinny product that it is made for */
    LARGEST_INPUTS = 1 << 14, /* likewise, the elements of a batch's two matrices */
    /* Relative costs: a block's overhead, a warp's address arithmetic, and one multiplication of
     * its register tiles. */
    BLOCK_COST = 8,
    ADDRESSING_COST = 1,
    MULTIPLY_COST = 2,
    INTERLEAVED_RUN_BYTES = 256
};

static int64_t operand_bytes(gl_matrix x, int64_t batch, int64_t rows, int64_t cols) {
    if (!x.data) return 0;
    return (x.bs ? batch : 1) * (x.rs ? rows : 1) * (x.cs ? cols : 1) * gl_dtype_size(x.dtype);
}

static int64_t block_tile_bytes(const gl_gemm_problem *p, int64_t batch, int64_t m, int64_t n) {
    const gl_epilogue *e = &p->epilogue;
    return operand_bytes(p->a, batch, m, p->k) + operand_bytes(p->b, batch, p->k, n) +
           operand_bytes(e->c, batch, m, n) + operand_bytes(e->bias, batch, m, n) +
           batch * m * n * gl_dtype_size(e->out.dtype);
}

/* How many matrices to take together so that runs are long, if their rows alternate in memory. */
static int64_t interleaved_matrices(gl_matrix x) {
    if (x.bs <= 0 || x.bs >= INTERLEAVED_RUN_BYTES || x.bs >= gl_max(x.rs, x.cs)) return 1;
    return gl_ceil_div(INTERLEAVED_RUN_BYTES, x.bs * gl_dtype_size(x.dtype));
}

/* Takes close to `limit` units along the cut's axis, in subtiles that keep the workers busy. */
static void share_out(gl_block_tile_cut *cut, int64_t limit, int64_t whole, int64_t unit,
                      int64_t tiles_per_unit, gl_tile_shape tile) {
    int64_t per_warp = GL_WARP / tile.lanes, roomy = gl_min(whole, limit + limit / 12);
    int64_t most = gl_min(roomy, gl_max(1, GL_SHORT_K_THREADS / tile.lanes / tiles_per_unit));
    /* One subtile, which may take the workers several rounds; or repeats of a smaller one. */
    int64_t repeats[] = {1, roomy / most, roomy / most + 1};
    int64_t best_cost = 1, best_units = 0;
    for (int i = 0; i < 3; i++) {
        int64_t units = i ? gl_min(most, roomy / repeats[i]) : limit;
        if (units > GL_WARP) units -= units % 8; /* for tiles that start on whole sectors */
        int64_t cost = BLOCK_COST + gl_ceil_div(units * tiles_per_unit, per_warp) *
                                        (ADDRESSING_COST + MULTIPLY_COST * repeats[i]);
        if (cost * best_units >= best_cost * units * repeats[i]) continue;
        best_cost = cost;
        best_units = units * repeats[i];
        cut->subtile[cut->axis] = units * unit;
        cut->repeats = repeats[i];
    }
}

static gl_block_tile_cut cut_tall_tile(const gl_gemm_problem *p, gl_tile_shape tile,
                                       int64_t bytes) {
    int64_t column_bytes = p->k * gl_dtype_size(p->b.dtype);
    int64_t n =
        gl_even_side(p->n, gl_min(MAX_TILE_COLS, gl_max(bytes / 2 / column_bytes, GL_WARP)), 32);
    int64_t tiles_n = gl_ceil_div(n, tile.cols);
    int64_t batch = gl_max(interleaved_matrices(p->a), interleaved_matrices(p->epilogue.out));
    batch = gl_even_side(p->batch, gl_min(batch, gl_max(1, bytes / 2 / (column_bytes * n))), 1);

    gl_block_tile_cut cut = {{batch, p->m, n, p->k}, 1, GL_AXIS_BATCH};
    if (p->m <= GL_WARP || (p->m <= bytes && block_tile_bytes(p, batch, p->m, n) <= bytes)) {
        int64_t first = block_tile_bytes(p, 1, p->m, n),
                further = block_tile_bytes(p, 2, p->m, n) - first;
        int64_t limit = gl_min(p->batch, 1 + gl_max(0, bytes - first) / further);
        share_out(&cut, limit, p->batch, 1, gl_ceil_div(p->m, tile.rows) * tiles_n, tile);
    } else {
        int64_t first = block_tile_bytes(p, batch, 1, n),
                further = block_tile_bytes(p, batch, 2, n) - first;
        int64_t rows = gl_min(p->m, 1 + gl_max(bytes - first, bytes / 2) / further);
        cut.axis = GL_AXIS_M;
        share_out(&cut, gl_max(1, rows / tile.rows), p->m / tile.rows, tile.rows, tiles_n * batch,
                  tile);
    }
    return cut;
}

static gl_block_tile_cut cut_block_tile(const gl_gemm_problem *p, gl_tile_shape tile,
                                        int64_t bytes) {
    if (p->n <= gl_max(p->m, GL_WARP)) return cut_tall_tile(p, tile, bytes);
    gl_gemm_problem transposed = gl_gemm_transposed(p);
    gl_block_tile_cut cut = cut_tall_tile(
        &transposed, (gl_tile_shape){.rows = tile.cols, .cols = tile.rows, .lanes = tile.lanes},
        bytes);
    return (gl_block_tile_cut){
        {cut.subtile[GL_AXIS_BATCH], cut.subtile[GL_AXIS_N], cut.subtile[GL_AXIS_M], p->k},
        cut.repeats,
        cut.axis == GL_AXIS_M ? GL_AXIS_N : GL_AXIS_BATCH};
}

/* The kernel has code for those results alone whose products would be summed in the same type. */
static bool suits_sum(gl_matrix x, gl_dtype sum) {
    return !x.data || (!x.conj && gl_dtype_promote(x.dtype, GL_F32) == sum);
}

static bool fit_block_tiles(const gl_gemm_problem *p, const gl_gpu *gpu, gl_block_tile_plan *plan) {
    const gl_epilogue *e = &p->epilogue;
    gl_dtype sum = gl_dtype_of_sums(p);
    if (!suits_sum(e->c, sum) || !suits_sum(e->bias, sum) || !suits_sum(e->out, sum)) return false;
    if (p->k > SHARED_LIMIT / GL_CHUNK_BYTES) return false;

    gl_tile_shape tile = gl_shape_of_tile(plan->register_tile);
    int64_t aim = gl_block_tile_bytes(p, gpu, plan->register_tile, gpu->tuning->block_tile.short_k);
    double spread = (double)p->batch * (double)gl_dtype_size(p->a.dtype) *
                    ((double)(p->m + p->k) * (double)p->n + (double)p->m * (double)p->k) /
                    (double)(gpu->multiprocessors * gpu->tuning->block_tile.short_k_blocks);
    /* Every block reads the small operand of a tall product, so it needs enough other work. */
    if (gl_max(p->m, p->n) > GL_WARP)
        spread += 2.0 * (double)(gl_min(p->m, p->n) * p->k * gl_dtype_size(p->a.dtype));
    int64_t bytes = spread < (double)aim ? (int64_t)spread : aim;
    /* Gaps and short runs can make the layouts much larger than the elements in them. */
    for (bytes = gl_max(bytes, LEAST_TILE_BYTES);;) {
        gl_block_tile_cut cut = cut_block_tile(p, tile, bytes);
        gl_set_block_tile(p, &cut, plan);
        int64_t shared = gl_plan_smem_layouts(p, gpu, GL_SMEM_OPERANDS, GL_SHORT_K_LOADERS,
                                              GL_SHORT_K_THREADS, plan);
        if (!shared || plan->blocks > INT32_MAX) return false;
        plan->shared_bytes = (int32_t)shared;
        if (shared <= aim * 19 / 16 || bytes < LEAST_TILE_BYTES) return shared <= SHARED_LIMIT;
        bytes = bytes * aim / shared;
    }
}

/* A block loads its tile, multiplies and stores, while the others on its multiprocessor do too. */
static double time_of(const gl_gemm_problem *p, const gl_block_tile_plan *plan, const gl_gpu *gpu) {
    const gl_block_tile *tile = &plan->block_tile;
    int lanes = gl_shape_of_tile(plan->register_tile).lanes;
    const gl_short_k_costs *all = &gpu->tuning->costs.short_k;
    const gl_short_k_kernel_costs *c = &all->kernels[lanes > 1 ? 2 : gl_dtype_size(p->a.dtype) > 4];
    int64_t threads =
        (int64_t)tile->subtile[GL_AXIS_BATCH] * tile->tiles_m.value * tile->tiles_n.value * lanes;
    double instructions =
        tile->repeats * ((double)p->k * plan->term_instructions + plan->end_instructions);
    bool has_epilogue = p->epilogue.activation != GL_IDENTITY;
    double latency =
        (double)gl_ceil_div(threads, GL_SHORT_K_THREADS) * instructions * c->instruction +
        plan->shared_bytes * c->byte + has_epilogue * c->activation;
    double blocks = (double)plan->blocks / gpu->multiprocessors;
    /* A warp that is partly idle takes as long as a full one. */
    double warps = (double)gl_ceil_div(threads, GL_WARP),
           outputs =
               (double)tile->size[GL_AXIS_BATCH] * tile->size[GL_AXIS_M] * tile->size[GL_AXIS_N];
    double filled = (double)threads / (warps * GL_WARP);
    double issue =
        warps * instructions * c->warp_instruction +
        outputs * ((double)p->k / filled * c->multiply_add + has_epilogue * c->output_activation +
                   (plan->access[GL_SMEM_OUT] == GL_BY_ELEMENT) * c->scalar_output);
    double banks =
        plan->bank_cycles / filled * c->bank_cycle +
        plan->shared_bytes *
            (c->block_byte + (plan->layouts[GL_SMEM_A].outer.count > 1) * c->strided_byte);
    double busy = blocks * fmax(issue, banks) + gl_float64_microseconds(p, gpu);
    return all->start + (lanes > 1) * all->mma + latency +
           gl_overlapped(busy, c->memory * gl_memory_microseconds(p, gpu));
}

/* Returns the predicted time, or infinity if it declines. */
static double plan_block_tiles(const gl_gemm_problem *p, const gl_gpu *gpu, bool forced,
                               gl_block_tile_plan *plan) {
    bool is_skinny = gl_min(p->m, p->n) <= GL_SHORT_SIDE && p->k <= LONGEST_K;
    bool is_small = p->batch > 1 && (double)(p->m + p->n) * (double)p->k <= LARGEST_INPUTS;
    if (!(forced || is_skinny || is_small)) return INFINITY;
    gl_gemm_problem upright = gl_choose_register_tile(p, gpu, plan);
    if (!fit_block_tiles(&upright, gpu, plan) ||
        (!forced && !is_small && gl_repacking_wins(plan, gpu)))
        return INFINITY;
    return time_of(&upright, plan, gpu);
}

bool gl_plan_short_k(const gl_gemm_problem *p, const gl_gpu *gpu, bool forced,
                     gl_short_k_plan *plan, gl_summary *summary) {
    if (p->a.dtype != p->b.dtype) return false;
    double tiled = plan_block_tiles(p, gpu, forced, &plan->tiling);
    bool by_columns = gl_runs_down_columns(p);
    gl_gemm_problem by_rows = by_columns ? gl_gemm_transposed(p) : *p;
    double realigned = gl_plan_realigned(&by_rows, gpu, &plan->realigned);
    if (tiled <= realigned) plan->realigned.rows = 0;
    summary->microseconds = fmin(tiled, realigned);
    if (isinf(summary->microseconds)) return false;
    summary->transposed = plan->realigned.rows ? by_columns : p->m < p->n;
    summary->reason = "k is short, so a block stages whole rows at once";
    return true;
}
