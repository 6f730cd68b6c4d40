/* What the families' predictions of their time have in common. */
#pragma once

#include <math.h>

#include "core/problem.h"
#include "cuda/tuning/tuning.h"

/* The time of two things that go on at once. They hinder each other most when they take equally
 * long. */
static inline double gl_overlapped(double x, double y) {
    return sqrt(sqrt(x * x * x * x + y * y * y * y));
}

/* The square tiles that cover one matrix, or its triangle. */
static inline int64_t gl_tiles_in(int64_t m, int64_t n, bool triangle, int64_t side) {
    int64_t rows = gl_ceil_div(m, side);
    return triangle ? rows * (rows + 1) / 2 : rows * gl_ceil_div(n, side);
}

/* What a product moves at the least. */
static inline double gl_gemm_bytes(const gl_gemm_problem *p) {
    double m = (double)p->m, n = (double)p->n, k = (double)p->k, batch = (double)p->batch;
    const gl_epilogue *e = &p->epilogue;
    int64_t per_output =
        gl_dtype_size(e->out.dtype) + (gl_varies_both_ways(e->c) ? gl_dtype_size(e->c.dtype) : 0);
    return m * k * (p->a.bs ? batch : 1) * (double)gl_dtype_size(p->a.dtype) +
           k * n * (p->b.bs ? batch : 1) * (double)gl_dtype_size(p->b.dtype) +
           m * n * batch * (double)per_output;
}

/* Of passes over memory that follow another kernel closely, and move so many bytes in all. */
static inline double gl_pass_microseconds(int passes, double bytes, const gl_tuning *t) {
    return passes * t->reduce.start + bytes / t->reduce.byte_rate;
}

/* Of adding the slices of k in a second kernel. */
static inline double gl_reduce_microseconds(const gl_gemm_problem *p, int64_t slices,
                                            const gl_tuning *t) {
    return gl_pass_microseconds(
        1, 4 * (double)(slices + 1) * (double)p->batch * (double)p->m * (double)p->n, t);
}
