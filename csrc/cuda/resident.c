#include "cuda/resident.h"

#include "cuda/cublas.h"
#include "cuda/device.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"
#include "kernels/hopper/split.h"
#include "kernels/list.h"
#include "kernels/shapes.h"
#include "kernels/symv.h"
#include "plan/gemm.h"

static gl_status launched(cudaError_t error) {
    gl_status status = gl_cuda_check(error, "launching a kernel");
    return status == GL_OK ? GL_OK : GL_DEVICE_FAILURE; /* work may have begun: no retry */
}

gl_status gl_resident_copy(gl_stream stream, const gl_tensor *dst, const gl_tensor *src) {
    enum { SHORTEST_ROW = 256 }; /* the copy engine is slow over shorter ones */
    gl_convert_problem p;
    gl_convert_problem_of(dst, src, &p);
    int last = p.dst.ndim - 1;
    int64_t size = gl_dtype_size(dst->dtype), row = p.dst.shape[last] * size;
    const int64_t *to = p.dst.strides, *from = p.src.strides;

    /* Across PCIe, the copy engine is faster than a kernel, and runs beside one. */
    bool rows = dst->device != src->device && dst->dtype == src->dtype && to[last] == size &&
                from[last] == size;
    if (rows && last == 0)
        return launched(
            cudaMemcpyAsync(p.dst.data, p.src.data, (size_t)row, cudaMemcpyDefault, stream));
    if (rows && last == 1 && row >= SHORTEST_ROW && gl_min(to[0], from[0]) >= row &&
        gl_max(to[0], from[0]) <= INT32_MAX)
        return launched(cudaMemcpy2DAsync(p.dst.data, (size_t)to[0], p.src.data, (size_t)from[0],
                                          (size_t)row, (size_t)p.dst.shape[0], cudaMemcpyDefault,
                                          stream));
    return launched(gl_launch_convert(&p, stream));
}

static gl_status copy_matrix(const gl_queue *q, gl_matrix dst, gl_matrix src, int64_t batch,
                             int64_t rows, int64_t cols) {
    gl_tensor to = gl_matrix_tensor(dst, q->device, dst.bs ? batch : 1, rows, cols);
    gl_tensor from = gl_matrix_tensor(src, q->device, to.shape[0], rows, cols);
    return gl_resident_copy(q->stream, &to, &from);
}

gl_status gl_resident_finish(const gl_queue *q, const gl_gemm_problem *p, gl_matrix sums) {
    return launched(gl_launch_finish(p, sums, q->stream));
}

static gl_matrix in_workspace(const gl_cublas_buffer *buffer, char *workspace) {
    gl_matrix x = buffer->layout;
    x.data = workspace + buffer->offset;
    return x;
}

/* Packs a factor of `side` x k. Padding along k is zeroed; that along the other side only reaches
 * outputs that are dropped. */
static gl_status pack(const gl_queue *q, const gl_cublas_plan *plan, gl_matrix packed, gl_matrix x,
                      int64_t batch, int64_t side, int64_t k) {
    gl_gemm_problem zeros = {.m = side,
                             .n = gl_round_up(k, plan->multiple.k) - k,
                             .batch = packed.bs ? batch : 1,
                             .epilogue.out = gl_matrix_at(packed, 0, 0, k)};
    if (zeros.n > 0) GL_TRY(gl_resident_finish(q, &zeros, (gl_matrix){.dtype = GL_F32}));
    return copy_matrix(q, packed, x, batch, side, k);
}

/* `p` is a panel, whose `a` and `b` are packed already if they need to be. */
static gl_status run_cublas_panel(const gl_cuda_job *job, const gl_cublas_plan *plan,
                                  const gl_gemm_problem *p, char *workspace) {
    const gl_queue *q = job->queue;
    gl_gemm_problem product = *p;
    product.m = gl_round_up(p->m, plan->multiple.m);
    product.n = gl_round_up(p->n, plan->multiple.n);
    product.k = gl_round_up(p->k, plan->multiple.k);
    if (plan->output != GL_CUBLAS_DIRECT)
        product.epilogue =
            (gl_epilogue){.out = in_workspace(&plan->result, workspace),
                          .alpha = plan->output == GL_CUBLAS_COPY ? p->epilogue.alpha : 1};
    gl_status status = gl_cublas_matmul(q, &product, plan->library_bytes);
    if (status == GL_BAD_VALUE && !job->kernel) return launched(gl_launch_gemm_tiled(p, q->stream));
    if (status != GL_OK || plan->output == GL_CUBLAS_DIRECT) return status;
    if (plan->output == GL_CUBLAS_FINISH) return gl_resident_finish(q, p, product.epilogue.out);
    return copy_matrix(q, p->epilogue.out, product.epilogue.out, p->batch, p->m, p->n);
}

static gl_status run_cublas(const gl_cuda_job *job, const gl_gemm_plan *whole, char *workspace) {
    const gl_cublas_plan *plan = &whole->cublas;
    gl_gemm_problem p = plan->transposed ? gl_gemm_transposed(&whole->problem) : whole->problem;
    for (int64_t index = 0; index < p.batch; index += plan->batch)
        for (int64_t j = 0; j < p.n; j += plan->n)
            for (int64_t i = 0; i < p.m; i += plan->m) {
                gl_gemm_problem part =
                    gl_gemm_block(&p, index, i, j, plan->batch, plan->m, plan->n);
                gl_matrix a = part.a, b = part.b;
                if (plan->a.bytes) part.a = in_workspace(&plan->a, workspace);
                if (plan->b.bytes) part.b = in_workspace(&plan->b, workspace);
                if (plan->a.bytes && (j == 0 || plan->m < p.m))
                    GL_TRY(pack(job->queue, plan, part.a, a, part.batch, part.m, p.k));
                if (plan->b.bytes && i == 0)
                    GL_TRY(pack(job->queue, plan, gl_matrix_transposed(part.b),
                                gl_matrix_transposed(b), part.batch, part.n, p.k));
                GL_TRY(run_cublas_panel(job, plan, &part, workspace));
            }
    return GL_OK;
}

static gl_status run_gemm(const gl_cuda_job *job, const gl_gemm_plan *plan, void *workspace) {
    const gl_gemm_problem *p = &plan->problem;
    gl_stream stream = job->queue->stream;
    switch (plan->route) {
    case GL_ROUTE_EPILOGUE:
        return gl_resident_finish(job->queue, p, (gl_matrix){.dtype = gl_gemm_sum_dtype(p)});
    case GL_ROUTE_REFERENCE: return launched(gl_launch_gemm_reference(p, stream));
    case GL_ROUTE_CUBLAS: return run_cublas(job, plan, workspace);
    case GL_ROUTE_SHAPES: return launched(gl_launch_shapes(p, &plan->shapes, workspace, stream));
#ifdef GL_WITH_HOPPER
    case GL_ROUTE_SPLIT: return launched(gl_launch_split(p, &plan->split, workspace, stream));
#endif
    default: return launched(gl_launch_gemm_tiled(p, stream));
    }
}

static gl_status explain(gl_explanation *e, const char *kernel, const char *reason, int64_t bytes) {
    e->kernel = kernel;
    e->reason = reason;
    e->workspace_bytes += bytes;
    return GL_OK;
}

static gl_roles cublas_copies(const gl_cublas_plan *plan) {
    gl_roles copies = (plan->a.bytes > 0) << GL_A | (plan->b.bytes > 0) << GL_B |
                      (plan->output == GL_CUBLAS_COPY) << GL_OUT;
    return plan->transposed ? gl_swap_factors(copies) : copies;
}

gl_status gl_resident_gemm(const gl_cuda_job *job, const gl_gemm_problem *p) {
    gl_gpu gpu = gl_job_gpu(job);
    gl_gemm_plan plan;
    GL_TRY(gl_plan_gemm(p, &gpu, job->kernel, &plan));
    if (job->explanation) {
        if (plan.route == GL_ROUTE_CUBLAS) job->explanation->copies |= cublas_copies(&plan.cublas);
        return explain(job->explanation, plan.kernel, plan.reason, plan.workspace_bytes);
    }

    void *workspace;
    int64_t bytes = plan.route == GL_ROUTE_CUBLAS ? plan.cublas.buffer_bytes : plan.workspace_bytes;
    gl_status status = gl_cuda_take_scratch(job->queue, bytes, &workspace);
    if (status == GL_NO_MEMORY) {
        gl_cuda_job leaner = {job->queue, .memory_limit = bytes / 4};
        return gl_resident_gemm(&leaner, p);
    }
    if (status == GL_OK) status = run_gemm(job, &plan, workspace);
    gl_cuda_return_scratch(job->queue, workspace);
    return status;
}

gl_status gl_resident_symv(const gl_cuda_job *job, const gl_symv_problem *p) {
    gl_stream stream = job->queue->stream;
    if (job->kernel && job->explanation)
        return explain(job->explanation, "reference", "it was asked for", 0);
    if (job->kernel) return launched(gl_launch_symv_reference(p, stream));

    gl_gpu gpu = gl_job_gpu(job);
    gl_symv_plan plan;
    gl_plan_symv(p, &gpu, &plan);
    if (job->explanation)
        return explain(job->explanation, "symv", plan.reason, plan.workspace_bytes);

    void *workspace;
    gl_status status = gl_cuda_take_scratch(job->queue, plan.workspace_bytes, &workspace);
    if (status == GL_NO_MEMORY) {
        gl_cuda_job leaner = {job->queue, .memory_limit = plan.workspace_bytes / 4};
        return gl_resident_symv(&leaner, p);
    }
    if (status == GL_OK) status = launched(gl_launch_symv(p, &plan, workspace, stream));
    gl_cuda_return_scratch(job->queue, workspace);
    return status;
}

gl_status gl_cuda_gemm_list(const gl_queue *q, const gl_gemm_problem *items, int64_t count) {
    return launched(gl_launch_gemm_list(items, count, q->stream));
}
