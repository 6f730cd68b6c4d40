// A thread for each column, whatever the layout: the factorisation takes far longer than this does.
#include "cuda/device/launch.cuh"
#include "cuda/linalg/pivot_terms.h"

namespace gl {
namespace {

constexpr int THREADS = 64;

__global__ void pivot_terms(gl_linalg_problem p, int64_t first_block, gl_matrix terms) {
    int64_t at = (first_block + blockIdx.x) * THREADS + threadIdx.x, index = at / p.n, k = at % p.n;
    if (index >= p.batch) return;
    const double *column = static_cast<const double *>(gl_matrix_at(p.out, index, 0, k).data);
    double sum = 0;
#pragma unroll 16
    for (int64_t i = 0; i < k; i++) sum += fabs(column[i * p.out.rs]);
    gl_store_scalar(gl_matrix_at(terms, 0, k, 0), index, column[k * p.out.rs]);
    gl_store_scalar(gl_matrix_at(terms, 0, k, 1), index, sum);
}

} // namespace
} // namespace gl

GL_LAUNCHER gl_launch_pivot_terms(const gl_linalg_problem *p, gl_matrix terms, gl_stream stream) {
    return gl::launch_blocks(gl::pivot_terms, gl_ceil_div(p->batch * p->n, gl::THREADS),
                             {1, gl::THREADS}, stream, *p, terms);
}
