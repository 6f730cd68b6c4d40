#include "cuda/gemm/tma16/plan.h"

#include "cuda/device/hopper/access.h"
#include "cuda/tuning/timing.h"

static const int64_t MAX_SIDE = 1 << 30, MAX_TILES = 1 << 27; /* the kernel counts in 32 bits */
static const double MIRRORING = 0.6; /* what it adds to the time of storing a tile */

static bool can_copy(gl_matrix x) {
    return gl_has_tma_rows(x) || gl_has_tma_rows(gl_matrix_transposed(x));
}

/* A tile is stored while the next is multiplied. */
static double time_of(const gl_gemm_problem *p, bool mirrors, const gl_gpu *gpu) {
    int64_t tiles = p->batch * gl_tiles_in(p->m, p->n, p->triangle || mirrors, GL_TMA16_TILE);
    const gl_tma16_costs *c = &gpu->tuning->costs.tma16;
    double multiply = (double)gl_ceil_div(p->k, GL_TMA16_STEP) * c->step * gpu->tensor_slowdown;
    double store = c->store[gl_tile_access_for(&p->epilogue)] * (1 + mirrors * MIRRORING) +
                   (p->epilogue.activation > GL_RELU) * c->activation;
    store +=
        (gl_varies_both_ways(p->epilogue.c) + gl_varies_both_ways(p->epilogue.bias)) * c->addend;
    double waves = (double)gl_ceil_div(tiles, gpu->multiprocessors);
    double arithmetic = multiply + (waves - 1) * gl_overlapped(multiply, store) + store;
    return c->start + gl_overlapped(arithmetic, c->memory * gl_memory_microseconds(p, gpu));
}

bool gl_plan_tma16(const gl_gemm_problem *problem, const gl_gpu *gpu, bool forced,
                   gl_tma16_plan *plan, gl_summary *summary) {
    const char *lack =
        !gpu->has_wgmma ? "the tma16 kernel needs a Hopper GPU and a build for sm_90"
        : !gl_has_half_inputs(problem) || !can_copy(problem->a) || !can_copy(problem->b)
            ? "the tma16 kernel needs inputs of one 16-bit type, whose rows or columns are "
              "contiguous and aligned to 16 bytes"
            : 0;
    if (lack) return forced && gl_decline(summary, lack);
    int64_t tiles =
        problem->batch * gl_tiles_in(problem->m, problem->n, problem->triangle, GL_TMA16_TILE);
    if (tiles > MAX_TILES || gl_max(gl_max(problem->m, problem->n), problem->k) > MAX_SIDE)
        return false;

    plan->multiprocessors = gpu->multiprocessors;
    summary->transposed = gl_runs_down_columns(problem);
    gl_gemm_problem p = summary->transposed ? gl_gemm_transposed(problem) : *problem;
    bool can_mirror = p.symmetry && gl_only_scales(&p.epilogue) &&
                      gl_tile_access_for(&p.epilogue) != GL_TILE_ELEMENTS;
    plan->mirrors = can_mirror && time_of(&p, true, gpu) < time_of(&p, false, gpu);
    summary->microseconds = time_of(&p, plan->mirrors, gpu);
    summary->triangular = p.triangle || plan->mirrors;
    summary->reason = plan->mirrors
                          ? "the product is symmetric, so one triangle is computed and mirrored"
                      : p.symmetry ? "its sums are symmetric as they come"
                      : p.triangle ? "it computes the tiles of one triangle alone"
                                   : "TMA feeds the tensor cores, and the epilogue is fused";
    return true;
}
