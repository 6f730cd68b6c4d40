// Tiles of a product, summed in registers from images of a and b in shared memory. They load single
// elements, so one kernel serves every transpose, padding and alignment.
//
// A thread holds sum[r][c] for output (row(r), col(c)) of the box. Rows and columns past the box's
// edge repeat the last one, and are not to be stored.
#pragma once

#include "kernels/staging.cuh"

namespace gl {

// What a tile needs to know of the box and its images. Steps are in bytes.
struct TileFrame {
    int m, n;
    gl_divisor tiles_m, tiles_n;
    int a_row, a_k, b_k, b_col;
};

inline TileFrame make_frame(const gl_shape_plan &plan) {
    const int32_t *a = plan.images[GL_IMAGE_A].step, *b = plan.images[GL_IMAGE_B].step;
    const gl_shape_box &box = plan.box;
    return {
        box.size[GL_BOX_M], box.size[GL_BOX_N], box.tiles_m, box.tiles_n, a[1], a[2], b[1], b[2]};
}

// One thread's tile. Its rows and columns are spread over the box, so that neighbouring threads
// read neighbouring elements.
template <class T, int Rows, int Cols> struct FmaTile {
    using Element = T;
    using S = Sum<T>;
    static constexpr int rows = Rows, cols = Cols, depth = 1, lanes = 1;
    const TileFrame &frame;
    int tile_m, tile_n;
    S sum[rows][cols];

    __device__ __forceinline__ int row(int r) const { return tile_m + r * frame.tiles_m.value; }
    __device__ __forceinline__ int col(int c) const { return tile_n + c * frame.tiles_n.value; }

    // Adds `steps` steps of k, which are `stride` steps apart, and then the first `rest` indices of
    // one more. a and b are the places of the first.
    __device__ __forceinline__ void multiply(int a, int b, int steps, int stride, int rest) {
        int a_at[rows], b_at[cols];
#pragma unroll
        for (int r = 0; r < rows; r++) a_at[r] = a + min(row(r), frame.m - 1) * frame.a_row;
#pragma unroll
        for (int c = 0; c < cols; c++) b_at[c] = b + min(col(c), frame.n - 1) * frame.b_col;
        int a_step = stride * frame.a_k, b_step = stride * frame.b_k;
#pragma unroll 2
        for (int i = 0; i < steps; i++) step(a_at, b_at, i * a_step, i * b_step);
        if (rest > 0) step(a_at, b_at, steps * a_step, steps * b_step);
    }

    __device__ __forceinline__ void step(const int *a_at, const int *b_at, int a_k, int b_k) {
        S b[cols];
#pragma unroll
        for (int c = 0; c < cols; c++) b[c] = round_to<S>(shared_at<T>(b_at[c] + b_k));
#pragma unroll
        for (int r = 0; r < rows; r++) {
            S a = round_to<S>(shared_at<T>(a_at[r] + a_k));
#pragma unroll
            for (int c = 0; c < cols; c++) sum[r][c] = fma(a, b[c], sum[r][c]);
        }
    }
};

// mma.m16n8k8 with float32 sums. Lane 4g + t holds, at k = 2t and 2t + 1, rows g and g + 8 of a and
// column g of b; and of the sums, columns 2t and 2t + 1 of those rows.
template <class T>
__device__ __forceinline__ void mma_16x8x8(float *upper, float *lower, uint32_t a_upper,
                                           uint32_t a_lower, uint32_t b) {
    if constexpr (std::is_same_v<T, __half>) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
            "{%0,%1,%2,%3};"
            : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
            : "r"(a_upper), "r"(a_lower), "r"(b));
    } else {
#if __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
            "{%0,%1,%2,%3};"
            : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
            : "r"(a_upper), "r"(a_lower), "r"(b));
#else
        // Turing is never planned for so, but its PTX may be all that a newer GPU finds to run.
        auto dot = [](uint32_t x, uint32_t y, float sum) {
            sum = fmaf(__uint_as_float(x << 16), __uint_as_float(y << 16), sum);
            return fmaf(__uint_as_float(x & 0xffff0000), __uint_as_float(y & 0xffff0000), sum);
        };
#pragma unroll 1
        for (int t = 0; t < 4; t++) {
            uint32_t x = __shfl_sync(~0u, a_upper, t, 4), y = __shfl_sync(~0u, a_lower, t, 4);
#pragma unroll
            for (int c = 0; c < 2; c++) {
                uint32_t z = __shfl_sync(~0u, b, (threadIdx.x % 4 * 2 + c) * 4 + t);
                upper[c] = dot(x, z, upper[c]);
                lower[c] = dot(y, z, lower[c]);
            }
        }
#endif
    }
}

// One warp's tile of Rows x Cols, on tensor cores.
template <class T, int Rows, int Cols> struct MmaTile {
    using Element = T;
    using S = float;
    static constexpr int rows = Rows / 8, cols = Cols / 4, depth = 8, lanes = GL_WARP;
    static constexpr int b_cols = Cols / 8;
    const TileFrame &frame;
    int tile_m, tile_n;
    S sum[rows][cols];

    static __device__ __forceinline__ int group() { return threadIdx.x % GL_WARP / 4; }
    static __device__ __forceinline__ int pair() { return threadIdx.x % 4 * 2; }
    __device__ __forceinline__ int row(int r) const { return tile_m * Rows + r * 8 + group(); }
    __device__ __forceinline__ int col(int c) const {
        return tile_n * Cols + c / 2 * 8 + pair() + c % 2;
    }

    // As FmaTile's.
    __device__ __forceinline__ void multiply(int a, int b, int steps, int stride, int rest) {
        int a_at[rows], b_at[b_cols];
#pragma unroll
        for (int r = 0; r < rows; r++)
            a_at[r] = a + (min(row(r), frame.m - 1) * frame.a_row + pair() * frame.a_k);
#pragma unroll
        for (int c = 0; c < b_cols; c++)
            b_at[c] = b + (min(tile_n * Cols + c * 8 + group(), frame.n - 1) * frame.b_col +
                           pair() * frame.b_k);
        int a_step = stride * depth * frame.a_k, b_step = stride * depth * frame.b_k;
#pragma unroll 1
        for (int i = 0; i < steps; i++) step(a_at, b_at, i * a_step, i * b_step, true, true);
        if (rest > 0)
            step(a_at, b_at, steps * a_step, steps * b_step, pair() < rest, pair() + 1 < rest);
    }

    __device__ __forceinline__ void step(const int *a_at, const int *b_at, int a_k, int b_k,
                                         bool first, bool second) {
        auto load = [&](int at, int k_step) {
            return __byte_perm(first ? shared_at<uint16_t>(at) : 0,
                               second ? shared_at<uint16_t>(at + k_step) : 0, 0x5410);
        };
        uint32_t a[rows], b[b_cols];
#pragma unroll
        for (int r = 0; r < rows; r++) a[r] = load(a_at[r] + a_k, frame.a_k);
#pragma unroll
        for (int c = 0; c < b_cols; c++) b[c] = load(b_at[c] + b_k, frame.b_k);
#pragma unroll
        for (int c = 0; c < b_cols; c++) {
            if constexpr (rows == 1) {
                float unused[2] = {};
                mma_16x8x8<T>(&sum[0][2 * c], unused, a[0], 0, b[c]);
            } else {
#pragma unroll
                for (int r = 0; r < rows; r += 2)
                    mma_16x8x8<T>(&sum[r][2 * c], &sum[r + 1][2 * c], a[r], a[r + 1], b[c]);
            }
        }
    }
};

// Calls f(r, c) for each of a thread's sums.
template <class Tile, class F> __device__ __forceinline__ void for_each_sum(F f) {
#pragma unroll
    for (int r = 0; r < Tile::rows; r++)
#pragma unroll
        for (int c = 0; c < Tile::cols; c++) f(r, c);
}

// Calls f with a null pointer to the tile's C++ type.
template <class F> cudaError_t with_tile(gl_dtype dtype, gl_shape_tile tile, F f) {
    return with_float_type(dtype, [&](auto zero) {
        using T = decltype(zero);
        if (tile == GL_FMA_1X1) return f((FmaTile<T, 1, 1> *)nullptr);
        if (tile == GL_FMA_2X2) return f((FmaTile<T, 2, 2> *)nullptr);
        if (tile == GL_FMA_3X3) return f((FmaTile<T, 3, 3> *)nullptr);
        if (tile == GL_FMA_4X1) return f((FmaTile<T, 4, 1> *)nullptr);
        if (tile == GL_FMA_4X4) return f((FmaTile<T, 4, 4> *)nullptr);
        if constexpr (sizeof(T) == 4)
            if (tile == GL_FMA_8X4) return f((FmaTile<T, 8, 4> *)nullptr);
        if constexpr (sizeof(T) == 2) {
            if (tile == GL_MMA_8X8) return f((MmaTile<T, 8, 8> *)nullptr);
            if (tile == GL_MMA_16X8) return f((MmaTile<T, 16, 8> *)nullptr);
            if (tile == GL_MMA_16X16) return f((MmaTile<T, 16, 16> *)nullptr);
            if (tile == GL_MMA_32X16) return f((MmaTile<T, 32, 16> *)nullptr);
        }
        return cudaErrorInvalidValue;
    });
}

// The thread's warp, in a form that the compiler knows to be the same in all of its lanes.
__device__ __forceinline__ int warp_index() { return __shfl_sync(~0u, threadIdx.x / GL_WARP, 0); }

// The launchers behind gl_launch_shapes, for a problem that is already the plan's way round.
cudaError_t launch_short_k(const gl_gemm_problem &p, const gl_shape_plan &plan,
                           cudaStream_t stream);
cudaError_t launch_long_k(const gl_gemm_problem &p, const gl_shape_plan &plan, void *workspace,
                          cudaStream_t stream);

} // namespace gl
