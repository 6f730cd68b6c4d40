#include "cpu/gemm/plan.h"

#include "core/float_state.h"
#include "core/normalise.h"
#include "cpu/copy.h"
#include "cpu/gemm/rewrite.h"
#include "cpu/scratch.h"
#include "cpu/simd/inline.h"

enum {
    TASK_CYCLES = 100000, /* matrices are grouped into tasks of about this much work */
    L1_BLOCK_BYTES = 16 << 10,
    STAGED_BYTES = 8 << 10,    /* of each operand, in a step of tiny matrices through the stack */
    IN_PLACE_BYTES = 64 << 10, /* of each operand, in a step of tiny matrices that needs no stack */
    SKINNY_STEP_K = GL_CPU_STREAMS,
    SKINNY_SUMS_BYTES = 128 << 10, /* rows are followed this far: long runs stream best */
    STREAMED_STEP_K = 256, /* for a kernel that takes GL_CPU_STREAMS terms at a time itself */
    LONG_ROW = 128,
    DOT_REDUCTION_CYCLES = 6, /* to add up the lanes of one register */
    DOT_BLOCK_BYTES = 64 << 10,
    WIDEST_TILE_BYTES = 256, /* so a plan stays safe if the instruction set changes under it */
    PACKED_STEP_K = 256,
    FEW_STEPS = 6, /* of rows: with no more, fetching b takes longer than fetching a */
    PACKED_STEP_M = 8 * GL_CPU_TILE_ROWS,
    SUMS_BYTES = 4 << 20, /* the most partial sums that one thread keeps */
    MOST_K_SPLITS = 32,   /* k is split until there are this many tasks, whatever the threads */
    TRIANGLE_SIDE = 48,
    TRIANGLE_K = 32,    /* from these on, mirroring costs less than computing */
    TRIANGLE_TASKS = 6, /* for each thread, of which about half are empty and the rest unequal */
};

const char *const gl_cpu_gemm_kernels[] = {"reference", "tiny", "packed", "skinny", "dot", 0};

static bool uses_amx(const gl_cpu_gemm_plan *plan) {
    return plan->with_duos && plan->with_duos->amx;
}

/* A result is cut between multiples of this many rows. */
static int64_t row_unit(const gl_cpu_gemm_plan *plan) {
    return uses_amx(plan) ? GL_AMX_SIDE : 2 * GL_CPU_TILE_ROWS;
}

static int64_t clamp(int64_t x, int64_t low, int64_t high) { return gl_max(low, gl_min(x, high)); }

static int64_t sum_size(const gl_gemm_problem *p) { return gl_dtype_size(gl_dtype_of_sums(p)); }

/* The rows of a register tile that one row of the result takes. */
static int parts(const gl_gemm_problem *p) { return 1 + gl_dtype_is_complex(gl_dtype_of_sums(p)); }

/* As many rows of the result as weigh the same as `count` real ones. */
static int64_t rows_like(const gl_gemm_problem *p, int64_t count) {
    return count >> (parts(p) - 1);
}

/* Registers that `count` sums fill. Their size is a power of two, and a division would show in the
 * cost of a small call. */
static int64_t registers(const gl_gemm_problem *p, const gl_cpu *cpu, int64_t count) {
    return (count * sum_size(p) + cpu->vector_bytes - 1) >> __builtin_ctz(cpu->vector_bytes);
}

/* A rough cost of one matrix: its multiply-adds, and its operands' way from memory. */
static double matrix_cycles(const gl_gemm_problem *p, const gl_cpu *cpu) {
    double m = (double)p->m, n = (double)p->n, k = (double)p->k;
    return (double)sum_size(p) *
               (m * n * k * parts(p) / cpu->vector_bytes + (m * k + k * n + m * n) / 16) +
           8;
}

/* ---- Orientation and packing ---- */

/* In place, since copies of the problem would be a sixth of a small call. */
static void transpose_if(bool wanted, gl_gemm_problem *p) {
    if (!wanted) return;
    gl_matrix a = p->a;
    p->a = p->b, p->b = a;
    gl_exchange(&p->m, &p->n);
    UNROLLED for (gl_role role = GL_A; role < GL_ROLES; role++) {
        gl_matrix *x = gl_gemm_operand(p, role);
        gl_exchange(&x->rs, &x->cs);
    }
    if (p->triangle) p->triangle = p->triangle == GL_UPPER ? GL_LOWER : GL_UPPER;
}

/* Whether neighbours in a row lie closer than neighbours in a column. */
static bool runs_along_rows(gl_matrix x, int64_t rows, int64_t cols) {
    return rows == 1 || (cols > 1 && (x.rs == 0 || (x.cs != 0 && gl_abs(x.cs) <= gl_abs(x.rs))));
}

static bool is_column_major(gl_matrix x, int64_t rows) { return rows == 1 || x.rs == 1; }

/* The two kernels' cycles, with those of transposing the operands that do not suit them. */
static double cycles_along_n(const gl_gemm_problem *p, const gl_cpu *cpu) {
    double per_term = (double)p->m * (double)(parts(p) * registers(p, cpu, p->n));
    return (double)p->k * (gl_is_row_major(p->b, p->n) ? per_term : per_term + (double)p->n);
}

static double cycles_along_k(const gl_gemm_problem *p, const gl_cpu *cpu) {
    double m = (double)p->m, n = (double)p->n, k = (double)p->k;
    return m * n * (double)(parts(p) * (registers(p, cpu, p->k) + DOT_REDUCTION_CYCLES)) +
           (is_column_major(p->b, p->k) ? 0 : k * n) + (gl_is_row_major(p->a, p->k) ? 0 : m * k);
}

static bool dots_are_faster(const gl_gemm_problem *p, const gl_cpu *cpu) {
    /* A tall column has kernels that add up many rows' lanes at once. */
    if (p->n == 1 && p->m > GL_CPU_TINY_SIDE && p->k > 1 && p->a.cs == 1) return true;
    return cycles_along_k(p, cpu) < cycles_along_n(p, cpu);
}

static void choose_packing(const gl_gemm_problem *p, gl_cpu_gemm_plan *plan) {
    gl_dtype sum = gl_dtype_of_sums(p);
    /* A kernel can widen its streamed operand to float32, which pays if it loads that but once. */
    bool widen_a = sum == GL_F32 && plan->dots && p->n <= 4 && p->k >= LONG_ROW;
    bool widen_b = sum == GL_F32 && !plan->dots && p->m <= 2 * GL_CPU_TILE_ROWS && p->n >= LONG_ROW;
    plan->pack_a = (p->a.dtype != gl_cpu_a_dtype(p, plan->route) && !widen_a) ||
                   (plan->dots && !gl_is_row_major(p->a, p->k));
    plan->pack_b = (p->b.dtype != sum && !widen_b) ||
                   !(plan->dots ? is_column_major(p->b, p->k) : gl_is_row_major(p->b, p->n));
    plan->short_rows = plan->dots && p->n == 1 && p->k > 1 && p->k <= GL_CPU_SHORT_ROW &&
                       parts(p) == 1 && !plan->pack_a && p->a.rs == p->k && p->epilogue.out.rs == 1;
}

/* ---- Routes ---- */

static bool is_tiny(const gl_gemm_problem *p) {
    return gl_max(p->m, gl_max(p->n, p->k)) <= GL_CPU_TINY_SIDE;
}

static int64_t largest_matrix(const gl_gemm_problem *p) {
    return gl_max(p->m * p->n, p->k * gl_max(p->m, p->n));
}

/* A long side is no bar to the tiny route, if the others are short enough. */
static bool fits_in_a_step(const gl_gemm_problem *p) {
    return gl_max(p->m, gl_max(p->n, p->k)) <= STAGED_BYTES &&
           largest_matrix(p) * sum_size(p) <= STAGED_BYTES;
}

static bool takes_duos(const gl_gemm_problem *p, const gl_cpu *cpu) {
    if (!cpu->with_duos || p->a.dtype != GL_BF16 || p->b.dtype != GL_BF16) return false;
    return cpu->with_duos->amx ? p->k >= GL_AMX_SIDE / 2 && gl_rounds_to_nearest() : p->k > 1;
}

/* With AMX, memory bounds a product whose short side has a few slabs. Rows of the large operand
 * that run along k then pass best as a, which is fetched ahead and never leaves the first cache. */
static bool passes_large_operand(const gl_gemm_problem *p, const gl_cpu *cpu) {
    int64_t short_side = gl_min(p->m, p->n);
    return takes_duos(p, cpu) && cpu->with_duos->amx && short_side <= 4LL * GL_AMX_SIDE &&
           gl_min(p->k, gl_max(p->m, p->n)) >= 4 * short_side &&
           (p->m > p->n ? p->a.cs : p->b.rs) == 1;
}

/* Leaves `p` in the orientation that suits the route. */
static void choose_route(gl_gemm_problem *p, const gl_cpu *cpu, gl_cpu_gemm_plan *plan) {
    if (gl_is_small_vector_product(p)) {
        plan->route = GL_CPU_TINY, plan->times_vector = true;
        plan->summary.reason = "a small matrix times a vector needs no blocks";
        return;
    }
    if (is_tiny(p) || fits_in_a_step(p)) {
        plan->route = GL_CPU_TINY;
        plan->summary.reason = "whole matrices fit in the first-level cache";
        return;
    }
    int64_t short_side = gl_min(p->m, p->n), step_m = rows_like(p, PACKED_STEP_M);
    bool has_complex_vector =
        short_side == 1 && gl_dtype_is_complex(p->a.dtype) && p->a.dtype == p->b.dtype;
    if (gl_max(p->m, p->n) <= GL_CPU_SKINNY_SIDE && !has_complex_vector) {
        /* Only k is long: either operand may go either way. */
        gl_gemm_problem t = gl_gemm_transposed(p);
        transpose_if(cycles_along_n(&t, cpu) < cycles_along_n(p, cpu), p);
    } else if (short_side <= GL_CPU_SKINNY_SIDE && p->k >= 2 * short_side) {
        transpose_if(p->m > p->n, p); /* now b outweighs a and the result */
        transpose_if(!runs_along_rows(p->b, p->k, p->n), p);
    } else if (passes_large_operand(p, cpu)) {
        transpose_if(p->n > p->m, p);
    } else {
        transpose_if(!runs_along_rows(p->epilogue.out, p->m, p->n), p);
    }
    if (p->n <= GL_CPU_SKINNY_SIDE && dots_are_faster(p, cpu)) {
        plan->route = GL_CPU_DOT;
        plan->summary.reason = "the result is narrow, so vectors run along k";
        return;
    }
    if (p->m <= GL_CPU_SKINNY_SIDE && runs_along_rows(p->b, p->k, p->n)) {
        plan->route = GL_CPU_SKINNY;
        plan->summary.reason = "one side is short, so the large operand is streamed once";
        return;
    }
    bool in_place = p->a.dtype == p->b.dtype || parts(p) == 1;
    in_place &= p->b.dtype == gl_dtype_of_sums(p) && gl_is_row_major(p->b, p->n);
    if (in_place && p->m <= 2 * step_m && p->n <= 2 * step_m && gl_abs(p->b.rs) <= 2 * p->n) {
        plan->route = GL_CPU_SKINNY;
        plan->summary.reason = "the result is too small to repay packing";
    } else {
        plan->route = GL_CPU_PACKED;
        plan->summary.reason = "each block of b is used often enough to repay packing";
        /* A real factor halves the work if it comes first. */
        transpose_if(parts(p) == 2 && !gl_dtype_is_complex(p->b.dtype) && p->k > GL_CPU_SKINNY_SIDE,
                     p);
    }
}

static gl_status force_route(const gl_gemm_problem *p, const char *kernel, gl_cpu_gemm_plan *plan) {
    int route = gl_find_name(gl_cpu_gemm_kernels, kernel);
    GL_ASSUME(route >= 0);
    if (route == GL_CPU_TINY && !is_tiny(p))
        return GL_FAIL(GL_BAD_VALUE,
                       "kernel 'tiny' cannot take m = %lld, n = %lld, k = %lld: its limit is %d",
                       (long long)p->m, (long long)p->n, (long long)p->k, GL_CPU_TINY_SIDE);
    plan->route = (gl_cpu_route)route;
    plan->summary.reason = "asked for by name";
    return GL_OK;
}

static void group_matrices(const gl_gemm_problem *p, const gl_cpu *cpu, gl_cpu_gemm_plan *plan) {
    if (p->batch == 1) return;
    int64_t by_work = (int64_t)(TASK_CYCLES / matrix_cycles(p, cpu));
    plan->task_batch = clamp(by_work, 1, gl_ceil_div(p->batch, plan->threads));
}

static void plan_tiny(gl_gemm_problem *p, const gl_cpu *cpu, gl_cpu_gemm_plan *plan) {
    /* Vectors should run along the rows of a vector result, and of a transposed one. */
    bool a_by_columns = is_column_major(p->a, p->m);
    if (p->n == 1 || p->m == 1)
        transpose_if(p->n == 1 ? a_by_columns : !gl_is_row_major(p->b, p->n), p);
    else
        transpose_if(a_by_columns && p->epilogue.out.rs == 1, p);
    plan->dots = dots_are_faster(p, cpu);
    choose_packing(p, plan);
    plan->a_by_columns = !plan->dots && p->a.rs == 1;
    plan->step_batch = 1;
    if (p->batch == 1) return;
    bool staged = plan->pack_a || plan->pack_b || !gl_stores_directly(p);
    plan->step_batch =
        gl_max(1, (staged ? STAGED_BYTES : IN_PLACE_BYTES) / (largest_matrix(p) * sum_size(p)));
    group_matrices(p, cpu, plan);
}

/* The length of the fewest equal parts of `total` that are at most `most`, a multiple of `unit`. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit) {
    return gl_round_up(gl_ceil_div(total, gl_ceil_div(total, most)), unit);
}

/* Uses split-K when the result alone would give too few tasks of `m` x `n`. */
static void split_k(const gl_gemm_problem *p, const gl_cpu *cpu, int64_t m, int64_t n,
                    int64_t least_k, gl_cpu_gemm_plan *plan) {
    int64_t tasks = p->batch * gl_ceil_div(p->m, m) * gl_ceil_div(p->n, n);
    int64_t splits = gl_min(MOST_K_SPLITS / tasks, p->k / least_k);
    double by_work = matrix_cycles(p, cpu) / GL_THREAD_CYCLES;
    if (by_work < (double)splits) splits = (int64_t)by_work;
    if (splits < 2) return;
    plan->split_length = gl_round_up(gl_ceil_div(p->k, splits), 16);
    plan->k_splits = gl_ceil_div(p->k, plan->split_length);
}

/* Cuts the result into the blocks, at most `most_n` wide, that the threads would finish soonest.
 * Each block fetches its own part of both operands, which counts against small ones. */
static void cut_result(const gl_gemm_problem *p, const gl_cpu *cpu, int64_t most_n,
                       gl_cpu_gemm_plan *plan) {
    int64_t size = sum_size(p), tile_n = cpu->tile_bytes / size, threads = plan->threads;
    int64_t others = gl_ceil_div(p->batch, plan->task_batch) * plan->k_splits;
    int64_t least_cols = gl_ceil_div(p->n, most_n);
    double best = -1;
    for (int64_t cols = least_cols; cols < least_cols + threads; cols++) {
        int64_t n = gl_round_up(gl_ceil_div(p->n, cols), tile_n);
        int64_t most_m = SUMS_BYTES / (gl_min(n, p->n) * size);
        int64_t across = others * gl_ceil_div(p->n, n), least_rows = gl_ceil_div(p->m, most_m);
        for (int64_t rows = least_rows; rows < least_rows + threads; rows++) {
            int64_t m = gl_round_up(gl_ceil_div(p->m, rows), row_unit(plan));
            int64_t rounds = gl_ceil_div(across * gl_ceil_div(p->m, m), threads);
            int64_t height = gl_min(m, p->m), width = gl_min(n, p->n);
            double time =
                (double)rounds * (double)(height * registers(p, cpu, width) + height + width);
            if (best < 0 || time < best) best = time, plan->task_m = height, plan->task_n = width;
            if (across * rows % threads == 0) break;
        }
        if (n == tile_n) break;
    }
}

/* Cuts a square result into blocks, of which only those that reach one triangle have work. */
static void cut_triangle(const gl_gemm_problem *p, const gl_cpu *cpu, int64_t most_n,
                         gl_cpu_gemm_plan *plan) {
    int64_t size = sum_size(p), tile_n = cpu->tile_bytes / size, tile_m = row_unit(plan);
    int64_t others = gl_ceil_div(p->batch, plan->task_batch) * plan->k_splits;
    int64_t wanted = plan->threads > 1 ? gl_ceil_div(TRIANGLE_TASKS * plan->threads, others) : 1;
    int64_t cols = gl_ceil_div(p->n, most_n);
    int64_t rows = gl_ceil_div(p->m, SUMS_BYTES / (gl_min(most_n, p->n) * size));
    while (rows * cols < wanted) ++*(rows <= cols ? &rows : &cols);
    plan->task_m = gl_min(p->m, gl_round_up(gl_ceil_div(p->m, rows), tile_m));
    plan->task_n = gl_min(p->n, gl_round_up(gl_ceil_div(p->n, cols), tile_n));
}

static void size_scratch(const gl_gemm_problem *p, gl_cpu_gemm_plan *plan) {
    int64_t size = sum_size(p), k_pitch = gl_cpu_pitch(plan->step_k * size);
    if (plan->pack_a)
        plan->a_bytes = plan->a_by_columns ? plan->step_k * gl_cpu_pitch(plan->step_m * size)
                                           : plan->step_m * k_pitch;
    if (uses_amx(plan)) {
        int64_t pitch = gl_amx_pitch(plan->step_k) * size;
        plan->a_bytes = gl_round_up(plan->step_m, GL_AMX_SIDE) * pitch;
        plan->b_bytes = gl_round_up(plan->task_n, GL_AMX_SIDE) * pitch;
    } else if (plan->with_duos) /* duos of twice as many columns take the same room */
        plan->b_bytes = gl_cpu_pitch(plan->widened_n * size) * gl_round_up(plan->step_k, 2);
    else if (plan->pack_b)
        plan->b_bytes =
            plan->dots
                ? plan->task_n * k_pitch
                : gl_cpu_pitch(gl_round_up(plan->task_n * size, WIDEST_TILE_BYTES)) * plan->step_k;
    if (plan->k_splits == 1 && (p->symmetry || !gl_stores_directly(p))) {
        int64_t rows = plan->step_k < p->k ? plan->task_m : plan->step_m;
        plan->sums_bytes = gl_round_up(rows * plan->task_n * size, 64);
    }
    plan->summary.workspace_bytes =
        plan->threads * (plan->a_bytes + plan->b_bytes + plan->sums_bytes);
    if (plan->k_splits > 1)
        plan->summary.workspace_bytes += plan->k_splits * p->batch * p->m * p->n * size;
}

/* A column-major a is worth packing unless its columns are few, or short and close. They may be
 * further apart where packing b has just fetched them, if they spread over the cache's sets. */
static bool repays_packing_a(const gl_gemm_problem *p, int64_t step_m) {
    int64_t pitch = gl_abs(p->a.cs) * sum_size(p);
    if (p->symmetry && pitch <= 1024 && pitch % 256 != 0) return false;
    return !gl_is_row_major(p->a, p->k) && p->k > SKINNY_STEP_K && gl_abs(p->a.cs) > 2 * step_m;
}

static void plan_blocks(const gl_gemm_problem *p, const gl_cpu *cpu, gl_cpu_gemm_plan *plan) {
    bool paired = gl_dtype_is_complex(gl_cpu_a_dtype(p, plan->route));
    int64_t size = sum_size(p), step_m = paired ? PACKED_STEP_M / 2 : PACKED_STEP_M, most_n, most_k;
    plan->dots = plan->route == GL_CPU_DOT;
    choose_packing(p, plan);
    plan->step_m = step_m;
    if (plan->route == GL_CPU_DOT) {
        most_n = cpu->tile_bytes / size * 4;
        most_k = DOT_BLOCK_BYTES / size / gl_max(gl_min(p->n, most_n), 4);
        /* So few rows use b too little for it to need to stay in the cache. */
        if (p->m <= 4 && p->n == 1 && !plan->pack_a && !plan->pack_b) most_k *= 4;
        if (plan->pack_a)
            plan->step_m = gl_round_up(gl_ceil_div(L1_BLOCK_BYTES, gl_min(p->k, most_k) * size), 4);
        else /* short rows go many at a time, to spread the cost of a step */
            plan->step_m = gl_max(step_m, DOT_BLOCK_BYTES / size / gl_max(p->k, 4 * p->n) / 8 * 8);
        split_k(p, cpu, step_m, most_n, 4096, plan);
    } else if (plan->route == GL_CPU_SKINNY) {
        most_n = SKINNY_SUMS_BYTES / size / clamp(p->m, plan->pack_b ? 8 : 2, 16);
        most_k = clamp(L1_BLOCK_BYTES / size / gl_min(p->n, most_n), SKINNY_STEP_K, 1024);
        if (p->m > rows_like(p, GL_CPU_TILE_ROWS)) most_k *= 2;
        plan->streams = paired && p->m == 1 && !plan->pack_b && p->n * size > cpu->tile_bytes;
        if (plan->streams) most_k = STREAMED_STEP_K;
        split_k(p, cpu, 2 * step_m, most_n, 256, plan);
    } else {
        int64_t terms = paired ? PACKED_STEP_K / 2 : PACKED_STEP_K;
        most_k = terms + terms / 8; /* a little more saves a pass */
        most_n = cpu->l2_bytes / 2 / (terms * size);
        if (takes_duos(p, cpu)) {
            plan->with_duos = cpu->with_duos;
            most_k *= 2;
            plan->prefetches_b = p->m <= FEW_STEPS * step_m;
        }
        if (uses_amx(plan)) {
            plan->summary.reason = "slabs are packed for AMX, which runs them if Linux permits";
            plan->step_m = GL_AMX_SIDE;
            most_n /= 2; /* sums pass so fast that they need more of the cache */
        }
        plan->pack_b = true;
        plan->pack_a |= repays_packing_a(p, step_m);
        plan->a_by_columns = (paired || plan->with_duos) && p->a.rs == 1 && p->a.cs != 1;
        split_k(p, cpu, 2 * step_m, 128, 1024, plan);
    }
    int64_t k_unit = plan->dots || plan->streams ? 16 : 4;
    plan->step_k = even_part(plan->split_length, most_k, uses_amx(plan) ? GL_AMX_SIDE : k_unit);
    plan->step_k = gl_min(plan->step_k, plan->split_length);
    /* Short rows go many at a time, to spread the cost of a step. */
    if (!plan->dots) {
        int64_t rows = L1_BLOCK_BYTES / size / gl_max(plan->step_k, p->n);
        plan->step_m =
            gl_max(plan->step_m, rows - rows % (uses_amx(plan) ? GL_AMX_SIDE : GL_CPU_TILE_ROWS));
    }
    group_matrices(p, cpu, plan);
    (p->symmetry ? cut_triangle : cut_result)(p, cpu, most_n, plan);
    plan->step_m = gl_min(plan->step_m, plan->task_m);
    if (plan->with_duos && !uses_amx(plan)) {
        int64_t tile_n = cpu->tile_bytes / size;
        plan->widened_n =
            gl_round_up(gl_min(plan->task_n, gl_round_up(most_n, tile_n) / 2), tile_n);
    }
    size_scratch(p, plan);
}

/* Whether the routes must know of the symmetry. If not, they give it unasked: an output and its
 * mirror image add the same products in the same order. */
static bool needs_symmetry(const gl_gemm_problem *p) {
    return p->triangle || (p->symmetry == GL_HERMITIAN && parts(p) == 2);
}

static bool repays_mirroring(const gl_gemm_problem *p, gl_cpu_route route) {
    int64_t side = p->n * parts(p), k = p->k * parts(p);
    return route != GL_CPU_TINY && k >= TRIANGLE_K &&
           side >= (k < 8 * TRIANGLE_K ? TRIANGLE_SIDE : TRIANGLE_SIDE / 2);
}

gl_status gl_plan_cpu_gemm(const gl_gemm_problem *p, const gl_cpu *cpu, const char *kernel,
                           gl_cpu_gemm_plan *plan) {
    static const double zero = 0; /* in every float type */
    /* With constant sizes these become string instructions, which are slow to start. */
    memset(plan, 0, opaque(offsetof(gl_cpu_gemm_plan, problem)));
    memcpy(&plan->problem, p, opaque(sizeof *p));
    plan->task_batch = plan->k_splits = 1;
    gl_gemm_problem *q = &plan->problem;
    if (q->k == 0) {
        q->k = 1;
        q->a = (gl_matrix){.data = (void *)&zero, .dtype = gl_part_dtype(p->a.dtype)};
        q->b = (gl_matrix){.data = (void *)&zero, .dtype = gl_part_dtype(p->b.dtype)};
    }
    bool reversed = false;
    if (kernel) {
        GL_TRY(force_route(p, kernel, plan));
    } else {
        if (gl_is_complex(q)) gl_rewrite_as_real(q);
        if (!is_tiny(q) || q->batch * q->m > GL_CPU_TINY_SIDE) gl_fold_batch(q);
        reversed = !is_tiny(q) && !needs_symmetry(q) && gl_reverse_negative_stride(q);
        choose_route(q, cpu, plan);
    }
    if (q->symmetry && !needs_symmetry(q) && (reversed || !repays_mirroring(q, plan->route)))
        q->symmetry = GL_ASYMMETRIC;
    plan->summary.kernel = gl_cpu_gemm_kernels[plan->route];
    plan->split_length = q->k;
    bool is_one_task = plan->route == GL_CPU_TINY && q->batch == 1;
    double cycles = is_one_task ? 0 : matrix_cycles(q, cpu) * (double)q->batch;
    plan->threads = gl_threads_for(plan->route == GL_CPU_REFERENCE ? cycles * 16 : cycles, cpu);
    if (plan->times_vector) return GL_OK;
    if (plan->route == GL_CPU_TINY)
        plan_tiny(q, cpu, plan);
    else if (plan->route != GL_CPU_REFERENCE)
        plan_blocks(q, cpu, plan);
    return GL_OK;
}

void gl_subtract_in_place(gl_cpu_gemm_plan *plan) {
    gl_gemm_problem *p = &plan->problem;
    const gl_epilogue *e = &p->epilogue;
    bool is_update = e->alpha == -1 && e->beta == 1 && e->c.data == e->out.data && !e->bias.data &&
                     e->activation == GL_IDENTITY && !p->symmetry && !gl_is_complex(p);
    if (!is_update || e->out.dtype != gl_dtype_of_sums(p) || !gl_is_row_major(e->out, p->n) ||
        plan->dots || plan->sums_bytes == 0)
        return;
    plan->subtracts = true;
    plan->summary.workspace_bytes -= plan->threads * plan->sums_bytes;
    plan->sums_bytes = 0;
}
