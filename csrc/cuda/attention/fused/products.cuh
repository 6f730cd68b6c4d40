// A warpgroup's two kinds of product, each made of three products of halves. The cross terms go
// first, so that the tensor cores truncate them while the sum is still small.
//
// As in wgmma.cuh, a thread's sum i is in its row i / 2 % 2.
#pragma once

#include "cuda/attention/fused/panel.cuh"
#include "cuda/device/hopper/ptx.cuh"
#include "cuda/device/hopper/wgmma.cuh"
#include "cuda/device/mma.cuh"

namespace gl::fused {

constexpr int SCORES = TILE / 2; // that a thread holds

__device__ __forceinline__ int row_in_tile(int row) {
    return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * row;
}

// A sum's column is in two parts, so that loops compare with constants and keep no more registers.
__device__ __forceinline__ int first_column() { return threadIdx.x % 4 * 2; }
__device__ constexpr int further(int sum) { return sum / 4 * 8 + sum % 2; }

// A tile's trailer, for a thread's rows and for its columns.
template <class L> __device__ __forceinline__ float of_row(uint32_t tile, int which, int row) {
    return shared_at<float>(tile + L::TRAILER + trailer_at(which, row_in_tile(row)));
}

struct OfColumns {
    float4 fours[TILE / 16];

    __device__ float operator[](int sum) const {
        float4 four = fours[sum / 8];
        return sum & 4 ? sum & 1 ? four.w : four.z : sum & 1 ? four.y : four.x;
    }
};

template <class L> __device__ __forceinline__ OfColumns of_columns(uint32_t tile, int which) {
    OfColumns x;
#pragma unroll
    for (int i = 0; i < TILE / 16; i++)
        x.fours[i] = shared_at<float4>(tile + L::TRAILER +
                                       trailer_at(which, first_column() + further(8 * i)));
    return x;
}

// The largest of f(x) in a row.
template <int Sums, class F>
__device__ __forceinline__ float largest_in_row(const float (&x)[Sums], int row, F f) {
    float even = f(x[2 * row]), odd = f(x[2 * row + 1]);
#pragma unroll
    for (int i = 2 * row + 4; i < Sums; i += 4)
        even = fmaxf(even, f(x[i])), odd = fmaxf(odd, f(x[i + 1]));
    return max_over<4>(fmaxf(even, odd));
}

// A tile that a warpgroup keeps for a whole item. Products of 64 columns with both factors in
// shared memory would take all of its bandwidth, so the high halves are in registers.
template <int Width> struct HeldTile {
    using L = Layout<Width>;
    static constexpr int STEPS = Width / 16;
    uint32_t high[STEPS][4], shared_low, order; // `high` is in the Item's order

    __device__ int band(int step) const { return order >> 4 * step & 7; }

    // The warpgroup must synchronise before this, and after a proxy fence that follows it.
    __device__ __forceinline__ void take(uint32_t tile) {
        int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16;
#pragma unroll
        for (int i = 0; i < STEPS; i++) {
            char *own = &shared_at<char>(tile + L::at(row, 2 * band(i) + threadIdx.x / 16 % 2));
            int chunk = 16 * (128 * i + threadIdx.x % 128);
            ldmatrix_x4<false>(high[i], own);
            shared_at<uint4>(shared_low + chunk) = shared_at<uint4>(tile + L::HALF_BYTES + chunk);
        }
    }

    // Starts x = this tile times the transpose of another. The low halves of q (or grad) go first
    // whichever side is held, so that every pass gets the same bits.
    template <bool HoldsKeys>
    __device__ __forceinline__ void start_scores(float (&x)[SCORES], uint32_t tile) {
        auto own = ptx::smem_descriptor<L::ROW_BYTES>(shared_low),
             other = ptx::smem_descriptor<L::ROW_BYTES>(tile);
        ptx::make_opaque(order); // or all of the offsets are kept in registers
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 3 * STEPS; i++) {
            int product = i / STEPS, at = L::at(0, 2 * band(i % STEPS)) / 16;
            if (product == HoldsKeys)
                ptx::wgmma<__half>(x, own + at, other + at, i > 0);
            else
                ptx::wgmma<__half>(x, high[i % STEPS],
                                   other + (at + (product < 2) * L::HALF_BYTES / 16), i > 0);
        }
        ptx::wgmma_commit();
    }
};

// Weights as the left factor of a product. They include the exponents of the right factor's rows.
struct Weights {
    uint32_t high[TILE / 16][4], low[TILE / 16][4];
    float unscale[2];

    // For weights that are no larger than 2 * TOP.
    __device__ __forceinline__ void cut(const float (&x)[SCORES]) {
#pragma unroll
        for (int i = 0; i < SCORES / 2; i++)
            cut_in_halves({x[2 * i], x[2 * i + 1]}, high[i / 4][i % 4], low[i / 4][i % 4]);
    }

    // Each row is scaled by its own largest weight, so it keeps its digits however small it is
    // beside those of other steps.
    __device__ __forceinline__ void scale_and_cut(float (&x)[SCORES]) {
        float factor[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            float exponent = exponent_of(largest_in_row(x, row, [](float w) { return fabsf(w); }));
            factor[row] = top_over(exponent), unscale[row] = exponent / TOP;
        }
#pragma unroll
        for (int i = 0; i < SCORES; i++) x[i] *= factor[i / 2 % 2];
        cut(x);
    }

    // Starts `terms` = the weights times as many columns of a tile, from `column` on.
    template <class L, int Sums>
    __device__ __forceinline__ void start(float (&terms)[Sums], uint32_t tile, int column) const {
        constexpr int STEPS = TILE / 16;
        auto b = ptx::smem_descriptor<L::ROW_BYTES>(tile + L::at(0, column / 8))
                     .with_leading_offset(L::BLOCK_BYTES);
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 3 * STEPS; i++) {
            int product = i / STEPS, at = i % STEPS * L::ROW_BYTES;
            ptx::wgmma<__half, true>(terms, (product ? high : low)[i % STEPS],
                                     b + (at + (product == 1) * L::HALF_BYTES / 16), i > 0);
        }
        ptx::wgmma_commit();
    }

    // Tensor cores truncate, so each step's terms are added to the totals by plain arithmetic. The
    // totals are TOP times too large.
    template <int Sums>
    __device__ __forceinline__ void add(float *totals, const float (&terms)[Sums]) const {
#pragma unroll
        for (int i = 0; i < Sums; i++) totals[i] = fmaf(terms[i], unscale[i / 2 % 2], totals[i]);
    }
};

} // namespace gl::fused
