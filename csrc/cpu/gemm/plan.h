/* Plans for the CPU. Whatever decides the order of a sum (the route, the orientation, the blocks
 * of k and split-K) never depends on the thread count, so neither do the bits of a result. */
#pragma once

#include "core/summary.h"
#include "cpu/processor.h"

/* The tiny route takes sides up to this, other small matrices, or a matrix and a vector. It has
 * this much stack for each operand. */
enum { GL_CPU_TINY_SIDE = 32, GL_CPU_TINY_BYTES = GL_CPU_TINY_SIDE * GL_CPU_TINY_SIDE * 16 };

/* So few rows of b are packed whole, and not in panels. */
enum { GL_CPU_FEW_TERMS = 16 };

typedef enum {
    GL_CPU_REFERENCE, /* one output at a time */
    GL_CPU_TINY,      /* whole matrices, many to a task, with no heap memory */
    GL_CPU_PACKED,    /* blocks of b are packed to stay in L2 while the rows of a pass */
    GL_CPU_SKINNY,    /* b is streamed once, a few rows at a time */
    GL_CPU_DOT,       /* vectors run along k: rows of a times a few columns of b */
} gl_cpu_route;

typedef struct {
    gl_summary summary;
    gl_cpu_route route;
    int threads;

    /* A task computes task_m x task_n outputs of task_batch matrices, over one split of k. */
    int64_t task_batch, task_m, task_n;
    int64_t k_splits, split_length;

    /* A task takes step_batch matrices (tiny), or step_m rows and step_k terms, at a time. */
    int64_t step_batch, step_m, step_k;
    bool dots;                /* vectors run along k, not along n */
    bool pack_a, pack_b;      /* copied to scratch in the sum type, not read in place */
    bool a_by_columns;        /* the copy of a is column-major */
    bool streams, short_rows; /* as in gl_block */
    bool times_vector;        /* see gl_is_small_vector_product, which needs no steps */
    bool prefetches_b;        /* rather than a, whose rows are few */
    bool subtracts;           /* see gl_subtract_in_place */
    const gl_isa *with_duos;  /* null, or packs a and b as duos and multiplies them */
    int64_t widened_n;        /* the columns to take at a time, where data does not suit duos */
    int64_t a_bytes, b_bytes, sums_bytes; /* scratch of each thread */

    /* What the routes compute: the problem after any rewrites (rewrite.h), perhaps folded and
     * transposed, and with one term of zeros if it had none. It is asymmetric if both triangles are
     * to be computed. The fields above describe this product. */
    gl_gemm_problem problem;
} gl_cpu_gemm_plan;

/* The name of each route, by which it can be forced, and then null. */
extern const char *const gl_cpu_gemm_kernels[];

/* Whether it is a matrix times a vector, with too little work to share or to repay cutting it into
 * blocks. The tiny route reads such a matrix in place, and has stack for the vectors. */
static inline bool gl_is_small_vector_product(const gl_gemm_problem *p) {
    enum { MOST_BYTES = 512 << 10 };
    if (p->batch > 1 || (p->m == 1) == (p->n == 1) || p->k < 2) return false;
    const gl_matrix *matrix = p->n == 1 ? &p->a : &p->b;
    int64_t size = gl_dtype_size(matrix->dtype), length = p->m * p->n;
    return matrix->dtype == gl_dtype_of_sums(p) &&
           gl_max(length, p->k) * size <= GL_CPU_TINY_BYTES && length * p->k * size <= MOST_BYTES &&
           (matrix->rs == 1 || matrix->cs == 1);
}

/* `kernel` is null for the best route, or such a name. GL_BAD_VALUE if that route cannot take the
 * problem. */
gl_status gl_plan_cpu_gemm(const gl_gemm_problem *p, const gl_cpu *cpu, const char *kernel,
                           gl_cpu_gemm_plan *plan);

/* If a planned product is out -= a b, lets each block of k be taken from `out` directly. That
 * saves a pass, but rounds differently from the same product with another `c`. */
void gl_subtract_in_place(gl_cpu_gemm_plan *plan);

/* The type in which kernels take `a`. The packed route alone keeps it real beside a complex `b`. */
static inline gl_dtype gl_cpu_a_dtype(const gl_gemm_problem *p, gl_cpu_route route) {
    bool stays_real = route == GL_CPU_PACKED && !gl_dtype_is_complex(p->a.dtype);
    return stays_real ? gl_gemm_sum_dtype(p) : gl_dtype_of_sums(p);
}

/* Whether the sums need only be scaled by a real number and stored, along contiguous rows. */
static inline bool gl_stores_directly(const gl_gemm_problem *p) {
    const gl_epilogue *e = &p->epilogue;
    return e->out.dtype == gl_dtype_of_sums(p) && gl_is_row_major(e->out, p->n) &&
           gl_only_scales(e) && e->alpha_imag == 0 && !p->triangle;
}
