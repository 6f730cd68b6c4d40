/* A small matrix times a vector, which needs no blocks, no threads and no plan. */
#include "cpu/copy.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/simd/inline.h"

OUTLINE void through_the_stack(const gl_gemm_problem *p, gl_vector_block *q) {
    _Alignas(64) char x[GL_CPU_TINY_BYTES], sums[GL_CPU_TINY_BYTES];
    gl_gemm_problem transposed;
    if (p->n > 1) transposed = gl_gemm_transposed(p), p = &transposed;
    const gl_isa *isa = gl_isa_in_force();
    gl_dtype sum = p->a.dtype;
    if (p->b.dtype != sum || p->b.rs != 1) {
        gl_matrix copy = gl_dense_matrix(x, sum, p->k, 1);
        copy.conj = p->b.conj;
        gl_copy_matrix(isa, copy, p->b, p->k, 1);
        q->x = x, q->real_x = !gl_dtype_is_complex(p->b.dtype);
    }
    q->y = sums, q->alpha = 1;
    gl_kernels_for(isa, sum)->times_vector(q);
    gl_finish_column(isa, &p->epilogue, sums, sum, p->m);
}

gl_status gl_cpu_times_vector(const gl_gemm_problem *p) {
    bool is_column = p->n == 1;
    const gl_matrix *a = is_column ? &p->a : &p->b, *x = is_column ? &p->b : &p->a;
    const gl_epilogue *e = &p->epilogue;
    int64_t along_m = is_column ? a->rs : a->cs, along_k = is_column ? a->cs : a->rs;
    gl_vector_block q = {a->data, x->data, e->out.data, p->m * p->n, p->k, .alpha = e->alpha};
    q.by_columns = along_m == 1, q.pitch = q.by_columns ? along_k : along_m;
    q.is_complex = gl_dtype_is_complex(a->dtype), q.conj_a = a->conj, q.conj_x = x->conj;
    bool is_direct = x->dtype == a->dtype && e->out.dtype == a->dtype &&
                     (is_column ? x->rs : x->cs) == 1 && (is_column ? e->out.rs : e->out.cs) == 1 &&
                     gl_only_scales(e) && e->alpha_imag == 0;
    if (is_direct)
        gl_kernels_for(gl_isa_in_force(), a->dtype)->times_vector(&q);
    else
        through_the_stack(p, &q);
    return GL_OK;
}
