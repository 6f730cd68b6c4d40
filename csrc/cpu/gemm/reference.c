/* The plain loop that the other routes are compared with. */
#include <string.h>

#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/threads.h"

enum { TASK_PRODUCTS = 1 << 16, POLL_TERMS = 1 << 20 };

typedef struct {
    const gl_gemm_problem *p;
    bool symmetric;
    int64_t outputs, task_outputs;
} work;

static float bfloat16_value(uint16_t bits) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits << 16}, sizeof value);
    return value;
}

/* Part 0 is the real one. */
static double element(const gl_matrix *x, int64_t index, int64_t i, int64_t j, int part) {
    int64_t at = index * x->bs + i * x->rs + j * x->cs;
    double value = 0;
    switch (x->dtype) {
    case GL_F64: return ((double *)x->data)[at];
    case GL_F32: return ((float *)x->data)[at];
    case GL_F16: return gl_float16_value(((uint16_t *)x->data)[at]);
    case GL_BF16: return bfloat16_value(((uint16_t *)x->data)[at]);
    case GL_C64: value = ((float *)x->data)[2 * at + part]; break;
    case GL_C128: value = ((double *)x->data)[2 * at + part]; break;
    case GL_I32:
    case GL_I64:
    case GL_U8:
    case GL_I8:
    case GL_BOOL: __builtin_unreachable();
    }
    return part && x->conj ? -value : value;
}

/* One part of a's row i times one part of b's column j. */
static double sum_of_parts(const work *w, int64_t index, int64_t i, int64_t j, int of_a, int of_b) {
    const gl_gemm_problem *p = w->p;
    if (of_a > gl_dtype_is_complex(p->a.dtype) || of_b > gl_dtype_is_complex(p->b.dtype)) return 0;
    double sum = 0;
    for (int64_t l = 0; l < p->k; l++) {
        double a = w->symmetric && l < i ? element(&p->a, index, l, i, of_a)
                                         : element(&p->a, index, i, l, of_a);
        sum += a * element(&p->b, index, l, j, of_b);
        if ((l + 1) % POLL_TERMS == 0 && gl_task_is_cancelled()) break;
    }
    return sum;
}

static void compute_output(const work *w, int64_t index, int64_t i, int64_t j) {
    const gl_gemm_problem *p = w->p;
    if (p->symmetry && (p->triangle == GL_UPPER ? i > j : i < j)) return;
    gl_matrix sums = {.rs = 1, .cs = 1, .dtype = gl_dtype_of_sums(p)};
    double sum[2] = {sum_of_parts(w, index, i, j, 0, 0)};
    if (gl_dtype_is_complex(sums.dtype)) {
        sum[0] -= sum_of_parts(w, index, i, j, 1, 1);
        sum[1] = sum_of_parts(w, index, i, j, 0, 1) + sum_of_parts(w, index, i, j, 1, 0);
    }
    if (p->k >= POLL_TERMS && gl_task_is_cancelled()) return;
    float narrow[2] = {(float)sum[0], (float)sum[1]};
    sums.data = gl_gemm_sum_dtype(p) == GL_F32 ? (void *)narrow : (void *)sum;
    gl_finish_block(gl_isa_in_force(), p, sums, (gl_extent){index, i, j, 1, 1, 1});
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
