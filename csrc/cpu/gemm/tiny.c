/* Batches of small matrices. One call of a kernel takes many of them, in place where it can, and
 * otherwise through the stack. */
#include "cpu/copy.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/threads.h"

typedef struct {
    const gl_gemm_problem *p;
    const gl_cpu_gemm_plan *plan;
    const gl_isa *isa;
} work;

static gl_matrix staged(const gl_isa *isa, gl_matrix x, void *stage, gl_dtype sum, int64_t batch,
                        int64_t rows, int64_t cols, bool by_columns) {
    gl_matrix copy = by_columns ? gl_matrix_transposed(gl_dense_matrix(stage, sum, cols, rows))
                                : gl_dense_matrix(stage, sum, rows, cols);
    copy.conj = x.conj;
    if (x.bs == 0) batch = 1, copy.bs = 0;
    gl_copy_matrices(isa, copy, x, batch, rows, cols);
    return copy;
}

static void multiply_step(const work *w, int64_t first, int64_t batch) {
    _Alignas(64) char a[GL_CPU_TINY_BYTES], b[GL_CPU_TINY_BYTES], sums[GL_CPU_TINY_BYTES];
    const gl_gemm_problem *p = w->p;
    const gl_cpu_gemm_plan *plan = w->plan;
    gl_dtype sum = gl_dtype_of_sums(p);
    bool direct = gl_stores_directly(p);
    gl_block q = {.batch = batch,
                  .m = p->m,
                  .n = p->n,
                  .k = p->k,
                  .a = gl_matrix_at(p->a, first, 0, 0),
                  .b = gl_matrix_at(p->b, first, 0, 0),
                  .dst = direct ? gl_matrix_at(p->epilogue.out, first, 0, 0)
                                : gl_dense_matrix(sums, sum, p->m, p->n),
                  .b_panel = w->isa->tile_bytes / gl_dtype_size(sum),
                  .alpha = direct ? p->epilogue.alpha : 1,
                  .short_rows = plan->short_rows,
                  .real_a = !gl_dtype_is_complex(p->a.dtype),
                  .real_b = !gl_dtype_is_complex(p->b.dtype)};
    if (plan->pack_a) q.a = staged(w->isa, q.a, a, sum, batch, p->m, p->k, plan->a_by_columns);
    if (plan->pack_b) q.b = staged(w->isa, q.b, b, sum, batch, p->k, p->n, plan->dots);
    gl_run_block(w->isa, sum, plan->dots, &q);
    if (!direct)
        gl_finish_block(w->isa, p, q.dst, (gl_extent){first, 0, 0, batch, p->m, p->n});
    else if (p->symmetry)
        gl_mirror(q.dst, p->symmetry, batch, p->n);
}

static void run_task(void *context, int64_t task, int worker) {
    (void)worker;
    const work *w = context;
    int64_t first = task * w->plan->task_batch,
            end = gl_min(first + w->plan->task_batch, w->p->batch);
    for (; first < end; first += w->plan->step_batch)
        multiply_step(w, first, gl_min(w->plan->step_batch, end - first));
}

gl_status gl_cpu_tiny(const gl_cpu_gemm_plan *plan) {
    const gl_gemm_problem *p = &plan->problem;
    work w = {p, plan, gl_isa_in_force()};
    if (p->batch > plan->task_batch)
        return gl_parallel_for(gl_ceil_div(p->batch, plan->task_batch), plan->threads, run_task,
                               &w);
    run_task(&w, 0, 0);
    return GL_OK;
}
