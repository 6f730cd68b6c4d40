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

/* Of adding the slices of k in a second kernel. */
static inline double gl_reduce_microseconds(const gl_gemm_problem *p, int64_t slices,
                                            const gl_tuning *t) {
    return t->reduce.start + 4 * (double)(slices + 1) * (double)p->batch * (double)p->m *
                                 (double)p->n / t->reduce.byte_rate;
}
