/* symv on the CPU. The order of a sum never depends on the thread count. */
#pragma once

#include "core/summary.h"
#include "cpu/processor.h"

typedef struct {
    gl_summary summary;
    bool reference;
    int threads;
    int64_t bands;        /* of rows, of equal area, each with its own partial result */
    int64_t vector_bytes; /* of one vector in the sum type, padded */
    int64_t strip_bytes;  /* scratch of each thread; 0 when the matrix is read in place */
} gl_cpu_symv_plan;

/* Such a problem takes one call of the kernel, with its sums on the stack, and needs no plan. */
bool gl_is_small_symv(const gl_gemm_problem *p);
gl_status gl_cpu_small_symv(const gl_gemm_problem *p);

/* `kernel` is null, "strips" or "reference". */
void gl_plan_cpu_symv(const gl_gemm_problem *p, const gl_cpu *cpu, const char *kernel,
                      gl_cpu_symv_plan *plan);
gl_status gl_cpu_symv(const gl_gemm_problem *p, const gl_cpu_symv_plan *plan);
