/* The plain loop that the other routes are compared with. */
#include <math.h>
#include <string.h>

#include "cpu/epilogue.h"
#include "cpu/routes.h"
#include "cpu/threads.h"

enum { TASK_PRODUCTS = 1 << 16, POLL_TERMS = 1 << 20 };

typedef struct {
    const gl_gemm_problem *p;
    bool symmetric;
    int64_t outputs, task_outputs;
} work;

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? fraction * 0x1p-24
                                  : (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return bits >> 15 ? -size : size;
}

static double element(const gl_matrix *x, int64_t index, int64_t i, int64_t j) {
    int64_t at = index * x->bs + i * x->rs + j * x->cs;
    if (x->dtype == GL_F64) return ((double *)x->data)[at];
    if (x->dtype == GL_F32) return ((float *)x->data)[at];
    if (x->dtype == GL_F16) return half_value(((uint16_t *)x->data)[at]);
    uint32_t bits = (uint32_t)((uint16_t *)x->data)[at] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static void compute_output(const work *w, int64_t index, int64_t i, int64_t j) {
    const gl_gemm_problem *p = w->p;
    double sum = 0;
    for (int64_t l = 0; l < p->k; l++) {
        double a =
            w->symmetric && l < i ? element(&p->a, index, l, i) : element(&p->a, index, i, l);
        sum += a * element(&p->b, index, l, j);
        if ((l + 1) % POLL_TERMS == 0 && gl_task_is_cancelled()) return;
    }
    float narrow = (float)sum;
    gl_matrix sums = {&sum, 1, 1, 1, gl_gemm_sum_dtype(p)};
    if (sums.dtype == GL_F32) sums.data = &narrow;
    gl_epilogue e = gl_epilogue_at(p->epilogue, index, i, j);
    gl_finish(gl_isa_in_force(), &e, sums, 1, 1, 1);
}

static void run_task(void *context, int64_t task, int worker) {
    (void)worker;
    const work *w = context;
    int64_t m = w->p->m, n = w->p->n, first = task * w->task_outputs;
    for (int64_t at = first; at < gl_min(first + w->task_outputs, w->outputs); at++)
        compute_output(w, at / n / m, at / n % m, at % n);
}

gl_status gl_cpu_reference(const gl_gemm_problem *p, bool symmetric, int threads) {
    work w = {p, symmetric, p->batch * p->m * p->n, gl_ceil_div(TASK_PRODUCTS, p->k)};
    return gl_parallel_for(gl_ceil_div(w.outputs, w.task_outputs), threads, run_task, &w);
}
