// A tile's shape, and how its operands are laid out for the tensor cores.
//
// b is taken transposed, so a row of either operand runs along k. A warp handles fragments of 16
// rows by 16 of k. Tensor cores give a lane positions 2t, 2t + 1, 2t + 8 and 2t + 9 along an axis;
// to make those adjacent in memory, position 8p + 2t + d stands for element 4t + 2p + d, along all
// three axes.
//
// a stays in registers. b goes to a stage in shared memory, whose planes have 32 values along k for
// each row. The 16-byte chunk c of row r lies at c ^ (r / 2 % 4): wgmma's 64-byte swizzle.
#pragma once

#include "cuda/device/mma.cuh"
#include "cuda/gemm/onchip/plan.h"

namespace gl::onchip {

constexpr int FRAG = 16, ROW_BYTES = 64;

// The lane, opaque to the compiler: what is derived from it is not hoisted into registers.
__device__ __forceinline__ unsigned opaque_lane() {
    unsigned lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane % GL_WARP;
}

__device__ __forceinline__ unsigned element_at(unsigned position) {
    return position / 2 % 4 * 4 + position / 8 * 2 + position % 2;
}

__device__ __forceinline__ unsigned chunk_at(unsigned row, unsigned chunk) {
    return row * ROW_BYTES + (chunk ^ row / 2 % 4) * GL_CHUNK_BYTES;
}

// 16 x 16 16-bit values, as mma takes its first operand: lane 4g + t has positions 8p + 2t and the
// next along one axis, at position 8h + g of the other, in word 2p + h.
using Fragment = uint32_t[4];

// Of a lane's 16 elements of a step, the first of the two that make word i of its fragments.
__device__ constexpr int pair_at(int i) { return i / 4 * 8 + i % 2 * 4 + i % 4 / 2 * 2; }

// A barrier. The vote tells the compiler that the answer is warp-uniform.
__device__ __forceinline__ bool in_any_thread(bool x) {
    return __any_sync(~0u, __syncthreads_or(x));
}

// A warp loads 16 rows of each operand, and its warp tile is 16 rows by all columns. A plane holds
// one of the three bfloat16 parts of float32 values; 16-bit inputs (`Half`) need only one. Sums
// from column `Columns` on stay 0, for a result that is no wider.
template <int Side, bool Half, int Columns = Side> struct Shape {
    static constexpr int side = Side, columns = Columns;
    static constexpr bool half = Half;
    static constexpr int warps = Side / FRAG, threads = warps * GL_WARP, sums = Side / 2;
    static constexpr int planes = gl_onchip_planes(Half), step = GL_ONCHIP_STEP;
    static constexpr int plane_bytes = Side * ROW_BYTES, stage_bytes = planes * plane_bytes;
    static constexpr int stages_bytes = gl_onchip_stages(Side) * stage_bytes;
    static constexpr int warps_sums_bytes =
        FRAG * gl_onchip_sum_row_bytes(Side); // follow the stages
    static constexpr int shared_bytes = gl_onchip_shared_bytes(Side, Half);
    // The padding of the last row of sums holds, for each stage, a flag for each 16 rows of b; and
    // a cluster's mbarrier.
    static constexpr int flags_offset = shared_bytes - 32, barrier_offset = shared_bytes - 8;

    // Sum 8s + 4p + 2h + d of lane 4g + t is in the warp's row element_at(8h + g), and in column
    // 16s + 4t + 2p + d.
    using Sums = float[sums];
};

// Folds a lane's sums that lie within the warp's `rows` and the tile's `columns`.
template <bool AllColumns = false, int Sums, class F>
__device__ __forceinline__ float fold_outputs(const float (&sum)[Sums], int rows, int columns,
                                              float start, F f) {
    unsigned lane = opaque_lane();
    rows -= element_at(lane / 4), columns -= lane % 4 * 4;
    float each_row[2] = {start, start};
#pragma unroll
    for (int i = 0; i < Sums; i++)
        if (AllColumns || i / 8 * FRAG + i / 4 % 2 * 2 + i % 2 < columns)
            each_row[i / 2 % 2] = f(each_row[i / 2 % 2], sum[i]);
    return f(rows > 0 ? each_row[0] : start, rows > 2 ? each_row[1] : start);
}

} // namespace gl::onchip
