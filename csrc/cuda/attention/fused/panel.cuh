// What the kernels of fused attention share: the operands' addresses, and the packed tiles.
//
// A row of a tile is its exponent 2^e times (high + low) / 2^14, where the largest high half is
// from 2^14 to 2^15. The halves have one scale, so that all three products share an accumulator.
// A tile holds the high halves, the low halves, and a trailer of two floats for each row:
//
//          0                                1
//   q      2^e                              the softmax's shift, once dq's pass has found it
//   k, v   2^e                              2^(e - 28)
//   v, in the forward pass: 2^(e - E + 14) and 2^(E - 14), where E is the tile's largest e
//   grad   2^e, then over the softmax's sum grad . out / 2^e: the mean slope of the weights
#pragma once

#include <float.h>

#include <type_traits>

#include "cuda/attention/fused/plan.h"
#include "cuda/device/halves.cuh"
#include "cuda/device/launch.cuh"

namespace gl::fused {

constexpr int TILE = GL_FUSED_TILE;
constexpr unsigned WHOLE_WARP = ~0u;
constexpr float TOP = 0x1p14f;

// What a kernel computes. Those from DK on hold keys, and stream the rows of q past them.
enum class Pass { OUT, DQ, DK, DV, DK_AND_DV };
static_assert(int(Pass::DK_AND_DV) + 1 == GL_FUSED_PASSES);

// The share of a sum of `terms` that the tensor cores truncate away, on average. They add 16 terms
// at a time, and each time cut about half a unit in the last place from the sum so far.
__host__ __device__ constexpr double truncation(int terms) {
    return 1.94e-8 * ((terms + 15) / 16 + 1);
}

// 2^e for a largest magnitude, but no less than 2^-112, so that TOP / 2^e and 2^e / TOP are normal.
__device__ __forceinline__ float exponent_of(float largest) {
    return __int_as_float(max(__float_as_int(largest) & 0x7f800000, (127 - 112) << 23));
}

__device__ __forceinline__ float top_over(float exponent) {
    return __int_as_float((2u * 127 + 14 << 23) - __float_as_uint(exponent));
}

// Each half is in blocks of ROW_BYTES columns, with wgmma's swizzle for that length.
template <int Width> struct Layout {
    static constexpr int ROW_BYTES = Width % 64 ? 64 : 128;
    static constexpr int BLOCK_BYTES = TILE * ROW_BYTES;
    static constexpr int HALF_BYTES = 2 * TILE * Width, TRAILER = 2 * HALF_BYTES;
    static constexpr int BYTES = TRAILER + GL_FUSED_TRAILER;

    // Where a chunk of eight columns starts.
    static __device__ constexpr int at(unsigned row, unsigned chunk) {
        constexpr int CHUNKS = ROW_BYTES / 16;
        return chunk / CHUNKS * BLOCK_BYTES + row * ROW_BYTES +
               (chunk % CHUNKS ^ row * ROW_BYTES / 128 % CHUNKS) * 16;
    }
};

// Where a trailer has a row's float, in bytes. Rows that one thread holds as columns of wgmma's
// sums lie together in fours.
__device__ __forceinline__ int trailer_at(int which, int row) {
    return 4 * (which * TILE + row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2);
}

// One head of q, or with member 0 its unit. Units count from the panel's first.
struct Head {
    int unit, member;
};

__device__ __forceinline__ char *packed_tile(const gl_fused_panel &p, int operand, Head head,
                                             int tile) {
    bool of_keys = operand == GL_PACKED_K || operand == GL_PACKED_V;
    int first =
        of_keys ? head.unit * p.key_tiles : (head.unit * p.members + head.member) * p.row_tiles;
    return p.packed[operand] + int64_t(first + tile) * gl_packed_tile_bytes(p.width);
}

__device__ __forceinline__ int64_t offset_of(const gl_fused_panel &p, const gl_heads &x,
                                             Head head) {
    int64_t index = p.first_unit + head.unit;
    int64_t offset = head.member * x.member;
#pragma unroll
    for (int axis = 0; axis < GL_FUSED_AXES - 1; axis++)
        offset += gl_take_wide_digit(&index, &p.lengths[axis]) * x.unit[axis];
    return offset + index * x.unit[GL_FUSED_AXES - 1];
}

__device__ __forceinline__ float *row_of(const gl_fused_panel &p, const gl_heads &x, Head head,
                                         int row) {
    return static_cast<float *>(x.data) + offset_of(p, x, head) + row * x.rs;
}

// What an element of the mask adds to its score.
__device__ __forceinline__ float addend_of(const gl_fused_panel &p, float x) {
    return x <= p.hiding ? -INFINITY : x;
}
__device__ __forceinline__ float addend_of(const gl_fused_panel &, uint8_t is_kept) {
    return is_kept ? 0 : -INFINITY;
}

__device__ __forceinline__ float addend_at(const gl_fused_panel &p, int64_t offset) {
    const void *mask = p.x[GL_ATTENTION_MASK].data;
    return p.mask_is_bool ? addend_of(p, __ldg(static_cast<const uint8_t *>(mask) + offset))
                          : addend_of(p, __ldg(static_cast<const float *>(mask) + offset));
}

// Combines `x` over each `Lanes` adjacent lanes. All of them get the result.
template <int Lanes, class T, class F> __device__ __forceinline__ T over_lanes(T x, F f) {
#pragma unroll
    for (int step = 1; step < Lanes; step *= 2) x = f(x, __shfl_xor_sync(WHOLE_WARP, x, step));
    return x;
}

template <int Lanes, class T> __device__ __forceinline__ T sum_over(T x) {
    return over_lanes<Lanes>(x, [](T a, T b) { return a + b; });
}

template <int Lanes> __device__ __forceinline__ float max_over(float x) {
    return over_lanes<Lanes>(x, [](float a, float b) { return fmaxf(a, b); });
}

// Calls f(width), with the width as a type.
template <class F> cudaError_t with_width(int width, F f) {
    return width == 32   ? f(std::integral_constant<int, 32>())
           : width == 64 ? f(std::integral_constant<int, 64>())
           : width == 96 ? f(std::integral_constant<int, 96>())
                         : f(std::integral_constant<int, 128>());
}

} // namespace gl::fused
