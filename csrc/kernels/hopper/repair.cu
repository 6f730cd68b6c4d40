// Redoes the outputs that the guard doubted, from the caller's operands and in float64, which has
// room for the range of any float32 product and follows IEEE rules for infinities.
//
// A tile with a few such outputs gets a dot product for each. One with many is multiplied again
// on the float64 tensor cores, which are about as fast as plain float32 arithmetic.
#include "kernels/epilogue.cuh"
#include "kernels/hopper/panel.cuh"
#include "kernels/hopper/ptx.cuh"

namespace gl::split {
namespace {

constexpr int THREADS = TILE * TILE / 32, WARPS = THREADS / 32; // a thread for each word of a mask
constexpr int MAX_DOTS = 128;                                   // more cost as much as a whole tile
constexpr int DEPTH = 16, PITCH = DEPTH + 4;                    // the padding avoids bank conflicts

struct Shared {
    double a[2][TILE][PITCH], b[2][TILE][PITCH];
    uint32_t mask[THREADS];
    int dots[MAX_DOTS], count;
    bool guarded[THREADS];
};

// One tile as a problem of its own. Both operands are lines by k.
struct Work {
    const gl_epilogue &epilogue;
    gl_matrix a, b;
    int product, top, left, rows, columns, depth;

    __device__ void finish(double sum, int row, int column) const {
        finish_and_store(epilogue, float(sum), product, top + row, left + column);
    }
};

// Elements start, start + stride, ... of a line, and zeros from `depth` on.
template <int N>
__device__ __forceinline__ void load(float (&x)[N], const gl_matrix &from, int line, int start,
                                     int stride, int depth) {
    with_input_type(from.dtype, [&](auto type) {
        auto *data =
            static_cast<const decltype(type) *>(from.data) + offset_of(from, 0, line, start);
#pragma unroll
        for (int i = 0; i < N; i++, data += stride * from.cs)
            x[i] = start + i * stride < depth ? float(*data) : 0.0f;
    });
}

__device__ void redo_output(const Work &work, int row, int column) {
    constexpr int IN_FLIGHT = 16;
    int lane = threadIdx.x % 32;
    double sum = 0;
    for (int start = lane; start < work.depth; start += 32 * IN_FLIGHT) {
        float a[IN_FLIGHT], b[IN_FLIGHT];
        load(a, work.a, row, start, 32, work.depth);
        load(b, work.b, column, start, 32, work.depth);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) sum = fma(double(a[i]), double(b[i]), sum);
    }
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, lanes);
    if (lane == 0) work.finish(sum, row, column);
}

// Each warp sums 32 x 32 outputs, while the next DEPTH elements of each line are on their way.
__device__ void redo_tile(const Work &work, Shared &shared) {
    int warp = threadIdx.x / 32, line = threadIdx.x / 4, quad = line % 8, place = threadIdx.x % 4;
    int top = warp / 4 * 32 + quad, left = warp % 4 * 32;
    double sums[2][4][4] = {};
    float next_a[DEPTH / 4], next_b[DEPTH / 4];
    auto fetch = [&](int start) {
        load(next_a, work.a, min(line, work.rows - 1), start + place, 4, work.depth);
        load(next_b, work.b, min(line, work.columns - 1), start + place, 4, work.depth);
    };
    fetch(0);
    for (int start = 0, side = 0; start < work.depth; start += DEPTH, side ^= 1) {
#pragma unroll
        for (int i = 0; i < DEPTH / 4; i++) {
            shared.a[side][line][place + 4 * i] = next_a[i];
            shared.b[side][line][place + 4 * i] = next_b[i];
        }
        __syncthreads();
        fetch(start + DEPTH);
#pragma unroll
        for (int at = 0; at < DEPTH; at += 8) {
            double a[2][4];
#pragma unroll
            for (int i = 0; i < 8; i++)
                a[i / 4][i % 4] =
                    shared.a[side][top + i / 4 * 16 + i % 2 * 8][at + place + i % 4 / 2 * 4];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const double *from = &shared.b[side][left + 8 * j + quad][at + place];
                double b[2] = {from[0], from[4]};
                ptx::mma(sums[0][j], a[0], b);
                ptx::mma(sums[1][j], a[1], b);
            }
        }
    }
    // Indexing this copy at run time keeps the epilogue's code out of an unrolled loop.
    float rounded[32];
#pragma unroll
    for (int i = 0; i < 32; i++) rounded[i] = float(sums[i / 16][i / 4 % 4][i % 4]);
#pragma unroll 1
    for (int i = 0; i < 32; i++) {
        int row = top + i / 16 * 16 + i % 4 / 2 * 8, column = i / 4 % 4 * 8 + 2 * place + i % 2;
        if (shared.mask[(row * TILE + left) / 32] >> column & 1)
            work.finish(rounded[i], row, left + column);
    }
}

__device__ void repair_tile(const Panel &panel, int index, Shared &shared) {
    Tile tile = panel.tile(index);
    int top = tile.row * TILE, left = tile.column * TILE;
    Work work = {panel.epilogue,
                 panel.source(panel.a, tile.product, top),
                 panel.source(panel.b, tile.product, left),
                 tile.product,
                 top,
                 left,
                 min(TILE, panel.a.lines - top),
                 min(TILE, panel.b.lines - left),
                 panel.depth(tile.product)};
    int first = threadIdx.x * 32;
    uint32_t word =
        first / TILE < work.rows ? panel.masks[int64_t(index) * THREADS + threadIdx.x] : 0;
    if (!__syncthreads_or(word != 0)) return;
    shared.mask[threadIdx.x] = word;
    if (threadIdx.x == 0) shared.count = 0;
    __syncthreads();
    // The list's order varies from run to run, but no output depends on it.
    for (int slot = word ? atomicAdd(&shared.count, __popc(word)) : 0; word && slot < MAX_DOTS;
         word &= word - 1)
        shared.dots[slot++] = first + __ffs(word) - 1;
    __syncthreads();
    if (shared.count > MAX_DOTS)
        redo_tile(work, shared);
    else
        for (int i = threadIdx.x / 32; i < shared.count; i += WARPS)
            redo_output(work, shared.dots[i] / TILE, shared.dots[i] % TILE);
}

__global__ void __launch_bounds__(THREADS, 1) repair_kernel(const __grid_constant__ Panel panel) {
    extern __shared__ __align__(16) char memory[];
    Shared &shared = *reinterpret_cast<Shared *>(memory);
    ptx::follow_previous_kernel();
    // Usually no tile is guarded, so a block looks at many of its tiles at once.
    for (int first = blockIdx.x; first < panel.tiles; first += THREADS * gridDim.x) {
        int own = first + threadIdx.x * gridDim.x;
        bool guarded = own < panel.tiles && panel.guarded[own];
        if (!__syncthreads_or(guarded)) continue;
        shared.guarded[threadIdx.x] = guarded;
        __syncthreads();
        for (int i = 0, index = first; i < THREADS && index < panel.tiles; i++, index += gridDim.x)
            if (shared.guarded[i]) repair_tile(panel, index, shared);
    }
}

} // namespace

cudaError_t repair(const Panel &panel, int multiprocessors, cudaStream_t stream) {
    int blocks = gl_min(panel.tiles, multiprocessors);
    return launch(repair_kernel, {blocks, THREADS, 1, sizeof(Shared)}, stream, panel);
}

} // namespace gl::split
