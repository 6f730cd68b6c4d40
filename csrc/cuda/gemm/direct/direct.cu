#include "cuda/gemm/direct/plan.h"

#include "cuda/device/epilogue.cuh"
#include "cuda/device/launch.cuh"

namespace gl {
namespace {

constexpr int threads = GL_DIRECT_THREADS;

// The time is all latency, of the loads and of instruction fetch. So 2^lane_bits lanes split an
// output's k, and each issues a short round of loads before it uses the first.
template <class T, bool Listed>
__global__ void __launch_bounds__(threads)
    direct_kernel(const __grid_constant__ gl_gemm_problem p, int lane_bits) {
    using S = Sum<T>;
    int per_warp = GL_WARP >> lane_bits, local_split = threadIdx.x % GL_WARP >> (5 - lane_bits);
    uint32_t warp = blockIdx.x * (threads / GL_WARP) + threadIdx.x / GL_WARP;
    uint32_t output = warp * per_warp + (threadIdx.x & (per_warp - 1));
    uint32_t row = output / uint32_t(p.n), index = row / uint32_t(p.m);
    uint32_t i = row - index * uint32_t(p.m), j = output - row * uint32_t(p.n);
    bool wanted = index < p.batch;
    auto data_of = [&](const gl_matrix &x) {
        return Listed && wanted ? static_cast<void *const *>(x.data)[index] : x.data;
    };
    const T *a = static_cast<const T *>(data_of(p.a)) + offset_of(p.a, index, i, local_split);
    const T *b = static_cast<const T *>(data_of(p.b)) + offset_of(p.b, index, local_split, j);
    void *out = data_of(p.epilogue.out);
    int64_t a_step = p.a.cs * (1 << lane_bits), b_step = p.b.rs * (1 << lane_bits);
    S sum = 0;
#pragma unroll 1
    for (int left = wanted ? (int(p.k) - local_split + (1 << lane_bits) - 1) >> lane_bits : 0;
         left > 0; left -= GL_DIRECT_ROUND) {
        T x[GL_DIRECT_ROUND], y[GL_DIRECT_ROUND];
#pragma unroll
        for (int l = 0; l < GL_DIRECT_ROUND; l++, a += a_step, b += b_step) {
            x[l] = l < left ? *a : T{};
            y[l] = l < left ? *b : T{};
        }
#pragma unroll
        for (int l = 0; l < GL_DIRECT_ROUND; l++)
            sum = fma(conjugated(round_to<S>(x[l]), p.a.conj),
                      conjugated(round_to<S>(y[l]), p.b.conj), sum);
    }
#pragma unroll 1
    for (int distance = per_warp; distance < GL_WARP; distance *= 2)
        sum = sum + from_lane_xor(sum, distance);
    if (!wanted || local_split) return;
    std::conditional_t<Listed, gl_epilogue, const gl_epilogue &> e = p.epilogue;
    if constexpr (Listed) e.out.data = out, e.c.data = e.c.data ? out : nullptr;
    if (gl_only_scales(&e) && e.out.dtype == p.a.dtype)
        static_cast<T *>(out)[offset_of(e.out, index, i, j)] =
            round_to<T>(add_scaled(scalar<S>(e.alpha, e.alpha_imag), sum, S(0)));
    else
        store_with_epilogue(e, sum, index, i, j);
}

} // namespace
} // namespace gl

cudaError_t gl_launch_direct(const gl_gemm_problem *p, const gl_direct_plan *plan, void *,
                             cudaStream_t stream) {
    return gl::with_inexact_type(p->a.dtype, [&](auto zero) {
        using T = decltype(zero);
        return gl::launch(plan->are_listed ? gl::direct_kernel<T, true>
                                           : gl::direct_kernel<T, false>,
                          {unsigned(plan->blocks), gl::threads}, stream, *p, plan->lane_bits);
    });
}
