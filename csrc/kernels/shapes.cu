// The entry to the tiny and skinny kernels, and the kernel for products too small to stage.
#include "kernels/shapes.h"

#include "kernels/epilogue.cuh"
#include "kernels/register_tile.cuh"

namespace gl {
namespace {

constexpr int threads = GL_SHORT_K_THREADS;

template <class T>
__global__ void __launch_bounds__(threads)
    direct_kernel(const __grid_constant__ gl_gemm_problem p) {
    using S = Sum<T>;
    int64_t output = int64_t(blockIdx.x) * threads + threadIdx.x, row = output / p.n;
    int64_t index = row / p.m, i = row - index * p.m, j = output - row * p.n;
    if (index >= p.batch) return;
    const T *a = static_cast<const T *>(p.a.data) + offset_of(p.a, index, i, 0);
    const T *b = static_cast<const T *>(p.b.data) + offset_of(p.b, index, 0, j);
    // The time is all latency, so every load of a round is issued before the first is used.
    constexpr int round = 16;
    S sum = 0;
    for (int left = int(p.k); left > 0; left -= round) {
        T x[round], y[round];
#pragma unroll
        for (int l = 0; l < round; l++, a += p.a.cs, b += p.b.rs) {
            x[l] = l < left ? *a : T(0.f);
            y[l] = l < left ? *b : T(0.f);
        }
#pragma unroll
        for (int l = 0; l < round; l++) sum = fma(round_to<S>(x[l]), round_to<S>(y[l]), sum);
    }
    finish_and_store(p.epilogue, sum, index, i, j);
}

} // namespace
} // namespace gl

cudaError_t gl_launch_shapes(const gl_gemm_problem *problem, const gl_shape_plan *plan,
                             void *workspace, cudaStream_t stream) {
    gl_gemm_problem p = plan->transposed ? gl_gemm_transposed(problem) : *problem;
    if (plan->method == GL_SHAPE_SHORT_K) return gl::launch_short_k(p, *plan, stream);
    if (plan->method == GL_SHAPE_LONG_K) return gl::launch_long_k(p, *plan, workspace, stream);
    return gl::with_float_type(p.a.dtype, [&](auto zero) {
        void *arguments[] = {&p};
        return cudaLaunchKernel(gl::direct_kernel<decltype(zero)>, unsigned(plan->blocks),
                                gl::threads, arguments, 0, stream);
    });
}
