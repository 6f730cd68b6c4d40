/* The routes that carry out a plan. */
#pragma once

#include "algo/steps.h"
#include "cpu/gemm/plan.h"

gl_status gl_cpu_tiny(const gl_cpu_gemm_plan *plan);

/* For a problem that gl_is_small_vector_product accepts. */
gl_status gl_cpu_times_vector(const gl_gemm_problem *p);

/* `workspace` is null, or has the summary's bytes and starts on a cache line. */
gl_status gl_cpu_blocked(const gl_cpu_gemm_plan *plan, char *workspace);

/* With `symmetric`, only a(i, j) with i <= j is read, and stands for a(j, i) too. */
gl_status gl_cpu_reference(const gl_gemm_problem *p, bool symmetric, int threads);

/* These plan and run an algorithm. One plan serves every problem that differs only in its
 * addresses. `workspace` has the summary's bytes, and starts on a cache line. Kernels find `cpu` as
 * their back end's context.
 */
gl_status gl_cpu_plan_steps(gl_algorithm *algorithm, const void *problem, const gl_cpu *cpu,
                            gl_summary *summary);
gl_status gl_cpu_run_steps(gl_algorithm *algorithm, const void *problem, const gl_cpu *cpu,
                           char *workspace);

static inline gl_status gl_cpu_gemm_in(const gl_cpu_gemm_plan *plan, char *workspace) {
    if (plan->route == GL_CPU_REFERENCE)
        return gl_cpu_reference(&plan->problem, false, plan->threads);
    if (plan->times_vector) return gl_cpu_times_vector(&plan->problem);
    return plan->route == GL_CPU_TINY ? gl_cpu_tiny(plan) : gl_cpu_blocked(plan, workspace);
}

static inline gl_status gl_cpu_gemm(const gl_cpu_gemm_plan *plan) {
    return gl_cpu_gemm_in(plan, 0);
}
