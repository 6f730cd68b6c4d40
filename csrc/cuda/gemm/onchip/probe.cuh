// Decides from a tile's first step whether two float16 parts are enough, and at what scales.
//
// A scaled element is under 2^16, and its parts miss it by at most 2^-25 through underflow. So each
// term of a sum loses at most 2^-8 that way. The first step's share of |A||B| is a lower bound on
// the whole. If the scales bring that to 2^18 for every output, k terms lose under k/4 units of
// 2^-24 |A||B|, whatever the later steps hold.
#pragma once

#include "cuda/gemm/onchip/loader.cuh"
#include "cuda/gemm/onchip/multiplier.cuh"
#include "cuda/gemm/onchip/two_parts.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace gl::onchip {

// Whether a sample of the warp's elements has mostly one sign.
template <class Elements> __device__ __forceinline__ bool leans(const Elements &x) {
    float sum = (x[0] + x[5]) + (x[10] + x[15]);
    int up = __popc(__ballot_sync(~0u, sum > 0)), down = __popc(__ballot_sync(~0u, sum < 0));
    return 7 * min(up, down) < max(up, down);
}

template <class Shape> __device__ __forceinline__ bool looks_whole(const Loader<Shape> &x) {
    return !__any_sync(~0u, has_fraction(x[0], x[15], 1)) & x.has_rows();
}

// Truncates the magnitudes to bfloat16, and returns a float32 with the exponent of the warp's
// largest.
template <class Elements>
__device__ __forceinline__ uint32_t take_magnitudes(const Elements &x, Fragment (&magnitudes)[2]) {
    uint32_t most = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        uint32_t &both = magnitudes[i / 4][i % 4];
        asm("cvt.rz.bf16x2.f32 %0, %1, %2;"
            : "=r"(both)
            : "f"(fabsf(x[pair_at(i) + 1])), "f"(fabsf(x[pair_at(i)])));
        if (i % 2) most = __vimax3_u16x2(most, both, magnitudes[i / 4][i % 4 - 1]);
    }
    return __reduce_max_sync(~0u, max(most, most << 16));
}

// The bits of the least of a warp's outputs, none of which is negative.
template <int Sums>
__device__ __forceinline__ uint32_t least_output(const float (&x)[Sums], int rows, int columns) {
    auto lesser = [](float x, float y) {
        return __uint_as_float(min(__float_as_uint(x), __float_as_uint(y)));
    };
    float least = columns >= 2 * Sums ? fold_outputs<true>(x, rows, columns, INFINITY, lesser)
                                      : fold_outputs(x, rows, columns, INFINITY, lesser);
    return __reduce_min_sync(~0u, __float_as_uint(least));
}

// The whole block calls this, with the first step loaded. `stage` is free at once, and `spare`
// after a barrier.
template <class Shape>
__device__ __forceinline__ TileScales probe(const Loader<Shape> &a, const Loader<Shape> &b,
                                            int rows, int columns, unsigned warp, int left,
                                            uint32_t stage, uint32_t spare) {
    constexpr int ENOUGH = 18, HIGHEST = 13, MODERATE = 40; // exponents
    unsigned lane = opaque_lane();
    Fragment of_a[1][2], of_b[1][2];
    uint32_t largest_b = take_magnitudes(b, of_b[0]);
    Multiplier<Shape, 1>::store(of_b, stage + left * ROW_BYTES, b.x.along_k);
    uint32_t largest_a = take_magnitudes(a, of_a[0]);
    if (!a.x.along_k) transpose(of_a);
    // Whole numbers must stay exact. And terms of one sign lose more to truncation, by an amount
    // that depends on the data. The barrier counts the warps that object to a, and 16 times those
    // that object to b.
    bool whole = looks_whole(a) | looks_whole(b), against_a = whole | leans(a),
         against_b = whole | leans(b);
    Multiplier<Shape, 1>::publish();
    int objections = __syncthreads_count(lane == 0 ? against_a : lane >= 16 & against_b);
    if (__any_sync(~0u, objections % 16 != 0 & objections >= 16)) return {};

    float shares[Shape::columns / 2] = {}, halfway[16] = {};
    auto plane = ptx::smem_descriptor<ROW_BYTES>(stage);
    ptx::wgmma_fence();
    ptx::wgmma<__nv_bfloat16>(halfway, of_a[0][0], plane, false);
    ptx::wgmma<__nv_bfloat16>(shares, of_a[0][0], plane, false);
    ptx::wgmma<__nv_bfloat16>(shares, of_a[0][1], plane + 2, true);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(shares), ptx::wgmma_wait<0>(halfway);
    uint32_t least = least_output(shares, rows - int(warp) * FRAG, columns);
    if (lane == 0) shared_at<uint4>(spare + warp * sizeof(uint4)) = {largest_a, largest_b, least};
    // A sum with a term in each half of the step shows that the product is no selection.
    bool is_no_selection = in_any_thread(halfway[0] > 0 & shares[0] > halfway[0]);

    uint4 found = shared_at<uint4>(spare + lane % Shape::warps * sizeof(uint4));
    auto exponent = [](uint32_t bits) { return int(bits >> 23) - 127; };
    int from_a = exponent(__reduce_max_sync(~0u, found.x)),
        from_b = exponent(__reduce_max_sync(~0u, found.y)),
        both = ENOUGH - exponent(__reduce_min_sync(~0u, found.z));
    // The least scales that will do leave the most room for larger elements, and as much on each
    // side.
    int top = (both + from_a + from_b + 1) / 2;
    if (!is_no_selection | top > HIGHEST | max(abs(from_a), abs(from_b)) >= MODERATE) return {};
    return {power_of_two(top - from_a), power_of_two(both - top + from_a)};
}

} // namespace gl::onchip
#endif
