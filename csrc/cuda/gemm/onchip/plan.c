#include "cuda/gemm/onchip/plan.h"

#include "cuda/tuning/timing.h"

static const int64_t MAX_K = 1 << 30, MAX_TILES = 1 << 27; /* the kernel counts in 32 bits */
static const int64_t MIN_SPLIT_DEPTH = 64, MAX_CLUSTER = 4;
static const int64_t MIN_TWO_PARTS_DEPTH = 192; /* which repays the probe */
static const int64_t MIN_TWO_PARTS_SIDE = 17;   /* `two_parts` is not fitted to emptier tiles */

static bool has_code(const gl_gpu *gpu) { return gpu->has_wgmma || gpu->capability / 10 == 8; }

bool gl_onchip_suits(const gl_gemm_problem *p, const gl_gpu *gpu) {
    /* The tensor cores of other cards are too slow for six products to beat one without them. */
    return has_code(gpu) && gpu->tensor_slowdown == 1 && gl_gemm_sum_dtype(p) == GL_F32 &&
           (p->precision != GL_PRECISION_IEEE || gl_has_half_inputs(p));
}

static int64_t tiles_of(const gl_gemm_problem *p, int side) {
    return p->batch * gl_tiles_in(p->m, p->n, p->triangle, side);
}

/* What a plan's time depends on, apart from its k splits. */
typedef struct {
    const gl_gemm_problem *p;
    const gl_gpu *gpu;
    int side, resident;
    int64_t tiles;
    double step, tile, epilogue, memory; /* in microseconds; the first three for a block alone */
} candidate;

static candidate candidate_for(const gl_gemm_problem *p, const gl_gpu *gpu, int side) {
    bool half = gl_has_half_inputs(p);
    const gl_onchip_costs *all = &gpu->tuning->costs.onchip;
    const gl_onchip_kernel_costs *c = &all->kernels[half][side > 64];
    int scalar_loads = (gl_onchip_load_width(p->a, p->m, p->k, half) < 4) +
                       (gl_onchip_load_width(gl_matrix_transposed(p->b), p->n, p->k, half) < 4);
    bool transposed_a = !gl_onchip_reads_along_k(p->a, p->m, p->k);
    double filled = (double)p->m / (double)gl_round_up(p->m, side) +
                    (double)p->n / (double)gl_round_up(p->n, side);
    double scale =
        (1 - c->padding * (1 - filled / 2)) * (gpu->has_wgmma ? 1 : gpu->tuning->without_wgmma);
    bool general = gl_onchip_store_for(&p->epilogue, p->batch, p->m, p->n) >= GL_ONCHIP_VECTORIZED;
    return (candidate){
        p,
        gpu,
        side,
        gl_onchip_resident(side, half),
        tiles_of(p, side),
        scale * (c->step + scalar_loads * c->scalar_loads + transposed_a * all->transposed_a),
        scale * c->tile,
        general * scale * c->epilogue,
        c->memory * gl_memory_microseconds(p, gpu) * (1 + scalar_loads * all->scalar_memory)};
}

static double time_of(const candidate *x, const gl_onchip_plan *plan) {
    const gl_onchip_costs *c = &x->gpu->tuning->costs.onchip;
    /* Clusters cannot span the groups of multiprocessors, so large ones leave some idle. */
    int64_t usable = x->gpu->multiprocessors - (plan->cluster > 2) * x->gpu->multiprocessors / 11;
    int64_t each = gl_ceil_div(x->tiles * plan->k_splits, usable),
            rounds = gl_ceil_div(each, x->resident);
    int64_t steps = plan->split_depth / GL_ONCHIP_STEP, padding = plan->split_depth - x->p->k;
    double work = (double)steps - (padding >= GL_ONCHIP_STEP / 2) * c->half_step;
    if (plan->tries_two_parts)
        work = work * x->gpu->tuning->two_parts.step + x->gpu->tuning->two_parts.probe;
    double tile = work * x->step + x->tile + (plan->workspace_bytes ? 0 : x->epilogue);
    double crowding = c->kernels[gl_has_half_inputs(x->p)][x->side > 64].crowding;
    double arithmetic = tile * ((double)rounds + crowding * (double)(each - rounds));
    double time = c->start + gl_overlapped(arithmetic, x->memory);
    if (plan->workspace_bytes) time += gl_reduce_microseconds(x->p, plan->k_splits, x->gpu);
    return plan->cluster > 1 ? time + c->merge : time;
}

/* Splits k about `k_splits` ways, if that fits and beats `best`. */
static void consider(const candidate *x, int64_t k_splits, bool clustered, gl_onchip_plan *best,
                     double *least) {
    const gl_gemm_problem *p = x->p;
    gl_onchip_plan plan = {.use_pdl = best->use_pdl, .side = x->side};
    plan.split_depth = gl_round_up(gl_ceil_div(p->k, k_splits), GL_ONCHIP_STEP);
    plan.k_splits = gl_ceil_div(p->k, plan.split_depth);
    plan.tries_two_parts = x->gpu->has_wgmma && p->a.dtype == GL_F32 && p->b.dtype == GL_F32 &&
                           plan.split_depth >= MIN_TWO_PARTS_DEPTH &&
                           gl_min(p->m, p->n) >= MIN_TWO_PARTS_SIDE;
    plan.cluster = clustered ? (int)k_splits : 1;
    if (clustered && plan.k_splits != k_splits) return;
    if (plan.k_splits > plan.cluster)
        plan.workspace_bytes = plan.k_splits * p->batch * p->m * gl_round_up(p->n, 4) * 4;
    if (plan.workspace_bytes > x->gpu->memory_limit) return;
    int64_t tiles = x->tiles * plan.k_splits;
    plan.blocks =
        (int)(clustered ? tiles : gl_min(tiles, (int64_t)x->resident * x->gpu->multiprocessors));
    double time = time_of(x, &plan);
    if (*least == 0 || time < *least) *best = plan, *least = time;
}

/* Split-K fills idle multiprocessors. */
static void consider_side(const gl_gemm_problem *p, const gl_gpu *gpu, int side,
                          gl_onchip_plan *best, double *least) {
    if (gl_onchip_shared_bytes(side, gl_has_half_inputs(p)) > gpu->shared_bytes) return;
    candidate x = candidate_for(p, gpu, side);
    int64_t most =
        gl_min(p->k / MIN_SPLIT_DEPTH, 2 * x.resident * (int64_t)gpu->multiprocessors / x.tiles);
    consider(&x, 1, false, best, least);
    int64_t cluster = gpu->has_wgmma ? gl_min(MAX_CLUSTER, gpu->largest_cluster) : 1;
    for (int64_t k_splits = 2; k_splits <= gl_min(most, cluster); k_splits *= 2)
        consider(&x, k_splits, true, best, least);
    for (int64_t each = 1, k_splits = 1; each <= gl_max(x.resident, 2) && k_splits < most; each++)
        if ((k_splits = gl_min(most, each * gpu->multiprocessors / x.tiles)) > 1)
            consider(&x, k_splits, false, best, least);
}

bool gl_plan_onchip(const gl_gemm_problem *problem, const gl_gpu *gpu, bool forced,
                    gl_onchip_plan *plan, gl_summary *summary) {
    bool half = gl_has_half_inputs(problem);
    if (gl_gemm_sum_dtype(problem) != GL_F32) return false;
    if (!forced && (!has_code(gpu) || gpu->tensor_slowdown > 1)) return false;
    if (!has_code(gpu))
        return gl_decline(summary,
                          "the onchip kernel needs code for compute capability 8.0 to 9.0");
    if (problem->precision == GL_PRECISION_IEEE && !half)
        return gl_decline(summary, "precision 'ieee' rules out tensor cores");
    if (problem->k > MAX_K || tiles_of(problem, 64) > MAX_TILES) return false;

    summary->transposed = gl_runs_down_columns(problem);
    plan->use_pdl = gl_has_pdl(gpu);
    gl_gemm_problem p = summary->transposed ? gl_gemm_transposed(problem) : *problem;
    double least = 0;
    for (int side = 64; side <= 128; side *= 2) consider_side(&p, gpu, side, plan, &least);
    if (least == 0) return false;
    summary->microseconds = least;
    summary->triangular = p.triangle;
    summary->workspace_bytes = plan->workspace_bytes;
    summary->reason =
        half ? "tensor cores take the operands in any layout, and the epilogue is fused"
        : plan->tries_two_parts ? "two float16 parts, or three bfloat16 where the data needs them, "
                                  "give float32's accuracy"
                                : "six bfloat16 tensor-core products give float32's accuracy";
    return true;
}
