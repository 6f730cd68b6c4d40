// The epilogue as a pass of its own, over sums that another kernel left in memory.
#include "kernels/divisor.cuh"
#include "kernels/gemm.h"
#include "kernels/quad.cuh"

namespace gl {
namespace {

constexpr int threads = 256;

// The output is cut into tiles, which are numbered along its rows first. Every thread has `quads`
// quads in a tile, whose shape follows that of a narrow or flat output.
struct Pass {
    gl_epilogue epilogue;
    gl_matrix sums;
    int64_t m, n, tiles;
    Divisor across, down;
    int log_width; // of a tile, counted in quads
    bool spread;   // a thread's elements are 32 apart, so that unpacked accesses still coalesce
};

constexpr int quads = 4, log_tile_quads = 10, log_usual_width = 6;
static_assert(threads * quads == 1 << log_tile_quads);

// Sums whose rows run across the output's are turned in shared memory, in square tiles.
constexpr int log_square_width = 4, side = 4 << log_square_width;

template <class S, bool Turn>
__global__ void __launch_bounds__(threads) finish_tiles(const __grid_constant__ Pass pass) {
    for (int64_t tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
        int64_t index = tile;
        int64_t left = pass.across.split(index) * 4 << pass.log_width;
        int64_t top = pass.down.split(index) << (log_tile_quads - pass.log_width);
        int rows = gl_min(pass.m - top, threads * quads);
        int columns = gl_min(pass.n - left, 4 * threads * quads);
        auto place = [&](int q) {
            int k = q * threads + threadIdx.x;
            int row = k >> pass.log_width, quad = k - (row << pass.log_width);
            int column = pass.spread ? quad / 32 * 128 + quad % 32 : 4 * quad;
            int rest = row < rows ? columns - column : 0;
            return QuadPlace{index, top + row, left + column, pass.spread ? 32 : 1,
                             pass.spread ? (rest + 31) >> 5 : rest};
        };

        if constexpr (Turn) {
            __shared__ S square[side][side + 1];
            int row = threadIdx.x % side, column = threadIdx.x / side;
            const S *from = static_cast<const S *>(pass.sums.data) +
                            offset_of(pass.sums, index, top + row, left + column);
#pragma unroll
            for (int k = 0; k < side; k += threads / side)
                square[row][column + k] =
                    row < rows && column + k < columns ? __ldg(from + k * pass.sums.cs) : 0;
            __syncthreads();
#pragma unroll 1
            for (int q = 0; q < quads; q++) {
                QuadPlace at = place(q);
                const S *sum = &square[at.i - top][at.j - left];
                finish_quad<S>(pass.epilogue, {sum[0], sum[1], sum[2], sum[3]}, at);
            }
            __syncthreads();
        } else {
            Quad<S> sums[quads] = {};
            if (pass.sums.data) {
#pragma unroll
                for (int q = 0; q < quads; q++)
                    sums[q] = load_typed_quad<S, S>(pass.sums, place(q));
            }
#pragma unroll 1
            for (int q = 0; q < quads; q++) {
                finish_quad(pass.epilogue, sums[0], place(q));
#pragma unroll
                for (int k = 1; k < quads; k++) sums[k - 1] = sums[k];
            }
        }
    }
}

} // namespace
} // namespace gl

cudaError_t gl_launch_finish(const gl_gemm_problem *problem, gl_matrix sums, cudaStream_t stream) {
    using namespace gl;
    bool flip = runs_down_columns(*problem);
    gl_gemm_problem p = flip ? gl_gemm_transposed(problem) : *problem;
    Pass pass = {p.epilogue, flip ? gl_matrix_transposed(sums) : sums, p.m, p.n};
    bool turn = flip && sums.data && p.m >= 8 && p.n >= side / 2;
    if (turn) {
        pass.log_width = log_square_width;
    } else {
        while (pass.log_width < log_tile_quads && 4 << pass.log_width < p.n &&
               (pass.log_width < log_usual_width || p.m << pass.log_width < threads * quads))
            pass.log_width++;
        pass.spread = pass.log_width >= 5 && !has_packed_quads(p.epilogue.out, p.batch, p.m);
    }
    pass.across = Divisor::of(gl_ceil_div(p.n, 4 << pass.log_width));
    pass.down = Divisor::of(gl_ceil_div(p.m, 1 << (log_tile_quads - pass.log_width)));
    pass.tiles = p.batch * pass.down.value * pass.across.value;

    auto kernel = gl_gemm_sum_dtype(&p) == GL_F64
                      ? (turn ? finish_tiles<double, true> : finish_tiles<double, false>)
                      : (turn ? finish_tiles<float, true> : finish_tiles<float, false>);
    kernel<<<grid_for(pass.tiles), threads, 0, stream>>>(pass);
    return cudaGetLastError();
}
