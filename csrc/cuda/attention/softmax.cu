// The softmax between the products of attention. It reads a row three times, of which the last two
// come from the caches, and writes it once.
#include "cuda/attention/plan.h"
#include "cuda/device/element.cuh"
#include "cuda/device/launch.cuh"

namespace gl {
namespace {

constexpr int THREADS = 256, LONGEST_WARP_ROW = 1024;

// Combines `x` over the GROUP threads of a row, which are a warp or the block. All get the result.
template <int GROUP, class T, class F> __device__ T combine(T x, F f) {
    for (int step = 1; step < GL_WARP; step *= 2) x = f(x, __shfl_xor_sync(~0u, x, step));
    if constexpr (GROUP > GL_WARP) {
        __shared__ T of_warps[GROUP / GL_WARP];
        __syncthreads(); // an earlier call may still be reading them
        if (threadIdx.x % GL_WARP == 0) of_warps[threadIdx.x / GL_WARP] = x;
        __syncthreads();
        x = of_warps[0];
        for (int warp = 1; warp < GROUP / GL_WARP; warp++) x = f(x, of_warps[warp]);
    }
    return x;
}

template <int GROUP>
__global__ void __launch_bounds__(THREADS)
    softmax(const __grid_constant__ gl_softmax x, int64_t first_block) {
    int64_t row = (first_block + blockIdx.x) * (THREADS / GROUP) + threadIdx.x / GROUP;
    if (row >= x.heads * x.rows) return;
    int64_t i = row % x.rows, keys = gl_min(x.keys, x.visible + i), first = threadIdx.x % GROUP;
    float *scores = x.scores + row * x.pitch,
          *slopes = x.slopes ? x.slopes + row * x.pitch : nullptr;
    int64_t mask_row = offset_of(x.mask, row / x.rows, i, 0);
    auto masked = [&](int64_t j) {
        int64_t at = mask_row + j * x.mask.cs;
        float addend = !x.mask.data             ? 0
                       : x.mask.dtype == GL_F32 ? static_cast<const float *>(x.mask.data)[at]
                       : static_cast<const uint8_t *>(x.mask.data)[at] ? 0
                                                                       : -INFINITY;
        float score = fmaf(scores[j], x.scale, addend);
        return addend <= x.hiding ? -INFINITY : score;
    };

    float shift = -INFINITY;
#pragma unroll 4
    for (int64_t j = first; j < keys; j += GROUP) shift = fmaxf(shift, masked(j));
    shift = combine<GROUP>(shift, [](float a, float b) { return fmaxf(a, b); });
    if (shift == -INFINITY) shift = 0;

    double total = 0, mean = 0;
#pragma unroll 4
    for (int64_t j = first; j < keys; j += GROUP) {
        double weight = expf(masked(j) - shift);
        total += weight;
        if (slopes) mean += weight * slopes[j];
    }
    auto add = [](double a, double b) { return a + b; };
    total = combine<GROUP>(total, add);
    if (slopes) mean = combine<GROUP>(mean, add);
    if (x.log_sums.data && first == 0)
        static_cast<float *>(x.log_sums.data)[offset_of(x.log_sums, row / x.rows, i, 0)] =
            total == 0 ? 0 : shift + logf(float(total));
    double inverse = total == 0 ? 0 : 1 / total;
    // The mean is kept in two parts, since the slope of a weight near 1 cancels nearly all of it.
    float factor = float(inverse), centre = float(mean * inverse),
          rest = float(mean * inverse - centre);

#pragma unroll 4
    for (int64_t j = first; j < x.keys; j += GROUP) {
        float weight = j < keys ? expf(masked(j) - shift) * factor : 0;
        scores[j] = weight;
        if (slopes) slopes[j] = j < keys ? weight * ((slopes[j] - centre - rest) * x.scale) : 0;
    }
}

} // namespace
} // namespace gl

cudaError_t gl_launch_softmax(const gl_softmax *x, cudaStream_t stream) {
    using namespace gl;
    bool by_warps = x->keys <= LONGEST_WARP_ROW;
    return launch_blocks(by_warps ? softmax<GL_WARP> : softmax<THREADS>,
                         gl_ceil_div(x->heads * x->rows, by_warps ? THREADS / GL_WARP : 1),
                         {{}, THREADS}, stream, *x);
}
