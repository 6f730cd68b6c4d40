// The leaves that do little arithmetic: they move rows, fill matrices, and look at diagonals.
#include "core/determinant.h"
#include "cuda/linalg/tile.cuh"

namespace gl {
namespace {

constexpr int THREADS = 256, WARPS = THREADS / GL_WARP;

// Each block has a strip of columns. It takes 32 pivots at a time, which move at most 64 rows. It
// traces where each of those comes from, so that all can be loaded before any is stored. If it
// `restores`, it takes the pivots last first.
constexpr int AT_ONCE = 4;

template <class T, int STRIP>
__global__ void __launch_bounds__(AT_ONCE *STRIP)
    exchange_rows(const __grid_constant__ gl_leaf leaf, int64_t first_block, int pivot_base,
                  bool restores) {
    constexpr int MOVES = 2 * TILE;
    __shared__ int pivots[TILE], sources[MOVES], targets[MOVES];
    int64_t block = first_block + blockIdx.x, strips = gl_ceil_div(leaf.cols, STRIP);
    int64_t index = block / strips, col = block % strips * STRIP + threadIdx.x % STRIP;
    View<T> a(leaf.out, index);
    int t = threadIdx.x, end = int(leaf.first + leaf.count);
    for (int done = 0; done < leaf.count; done += TILE) {
        int first = int(leaf.first + (restores ? (leaf.count - 1) / TILE * TILE - done : done));
        if (t < TILE) {
            int pivot = first + t < end
                            ? gl_row_at(leaf.pivots, index, first + t, leaf.rows, pivot_base)
                            : -1;
            pivots[t] = pivot < 0 ? first + t : pivot;
        }
        __syncthreads();
        if (t < MOVES) {
            int target = t < TILE ? first + t : pivots[t - TILE], source = target;
            bool is_repeat = t >= TILE && unsigned(target - first) < TILE;
            for (int step = 0; step < TILE; step++) {
                int k = restores ? step : TILE - 1 - step;
                source = source == first + k ? pivots[k] : source == pivots[k] ? first + k : source;
                is_repeat |= k < t - TILE && pivots[k] == target;
            }
            sources[t] = is_repeat || source == target ? -1 : source, targets[t] = target;
        }
        __syncthreads();
        T values[MOVES / AT_ONCE];
        auto for_each_move = [&](auto f) {
#pragma unroll
            for (int i = 0; i < MOVES / AT_ONCE; i++)
                if (int move = i * AT_ONCE + t / STRIP; sources[move] >= 0 && col < leaf.cols)
                    f(values[i], move);
        };
        for_each_move([&](T &value, int move) { value = a(sources[move], col); });
        __syncthreads();
        for_each_move([&](T &value, int move) { a(targets[move], col) = value; });
    }
}

// So many blocks share each matrix of a fill.
__host__ __device__ int64_t blocks_to_fill(const gl_leaf &leaf) {
    return gl_min(1 + leaf.rows * leaf.cols / (1 << 15), 1024);
}

// Calls f(element, i, j) for a block's share of a matrix.
template <class T, class F> __device__ void fill(const gl_leaf &leaf, int64_t block, F f) {
    int64_t blocks = blocks_to_fill(leaf);
    View<T> a(leaf.out, block / blocks);
    bool down = a.runs_down();
    int64_t lines = down ? leaf.cols : leaf.rows, length = down ? leaf.rows : leaf.cols;
    for (int64_t line = block % blocks * WARPS + warp_index(); line < lines; line += blocks * WARPS)
        for (int64_t at = lane_index(); at < length; at += GL_WARP) {
            int64_t i = down ? at : line, j = down ? line : at;
            f(a(i, j), i, j);
        }
}

template <class T>
__global__ void __launch_bounds__(THREADS)
    identity(const __grid_constant__ gl_leaf leaf, int64_t first_block) {
    fill<T>(leaf, first_block + blockIdx.x, [](T &x, int64_t i, int64_t j) { x = i == j; });
}

__device__ int32_t &code_of(const gl_linalg_problem &p, int64_t index) {
    return static_cast<int32_t *>(p.codes.data)[index * p.codes.bs];
}

// Most matrices need nothing, so each block looks at many, unless all have a triangle to clear.
__host__ __device__ int matrices_to_finish(const gl_leaf &leaf) { return leaf.count ? 1 : GL_WARP; }

template <class T>
__global__ void __launch_bounds__(THREADS)
    finish(const __grid_constant__ gl_leaf leaf, int64_t first_block,
           const __grid_constant__ gl_linalg_problem p) {
    int64_t blocks = blocks_to_fill(leaf), part = (first_block + blockIdx.x) % blocks;
    int64_t first = (first_block + blockIdx.x) / blocks * matrices_to_finish(leaf),
            index = first + lane_index();
    bool exists = lane_index() < matrices_to_finish(leaf) && index < leaf.batch;
    int code = exists ? code_of(p, index) : 0;
    if (exists && part == 0 && threadIdx.x < GL_WARP) gl_report_code(&p, index, code);
    unsigned failed = __ballot_sync(ALL_LANES, code != 0);
    for (unsigned left = leaf.count ? 1 : failed; left; left &= left - 1)
        fill<T>(leaf, (first + __ffs(left) - 1) * blocks + part, [&](T &x, int64_t i, int64_t j) {
            if (failed || j > i) x = failed ? T(NAN) : T(0);
        });
}

// Each warp has one matrix, unless its diagonal is long enough for the whole block.
__host__ __device__ int matrices_to_inspect(const gl_leaf &leaf) {
    return leaf.count > THREADS ? 1 : WARPS;
}

struct Findings {
    int code;
    gl_determinant d;

    __device__ void combine_lanes() {
        for (int step = 1; step < GL_WARP; step *= 2) {
            code = min(code, __shfl_xor_sync(ALL_LANES, code, step));
            double mantissa = __shfl_xor_sync(ALL_LANES, d.mantissa, step);
            d.exponent += __shfl_xor_sync(ALL_LANES, d.exponent, step);
            gl_multiply_determinant(&d, mantissa);
        }
    }
};

template <class T>
__global__ void __launch_bounds__(THREADS)
    inspect(const __grid_constant__ gl_leaf leaf, int64_t first_block,
            const __grid_constant__ gl_linalg_problem p) {
    __shared__ Findings of_warps[WARPS];
    int threads = THREADS / matrices_to_inspect(leaf), own = threadIdx.x % threads;
    int64_t index =
        (first_block + blockIdx.x) * matrices_to_inspect(leaf) + warp_index() * GL_WARP / threads;
    if (index >= leaf.batch) return;
    View<T> a(leaf.triangle, index);
    Findings found = {INT32_MAX, {1, 0}}, none = found;
    auto &[code, d] = found;
#pragma unroll 4
    for (int k = own; k < leaf.count; k += threads) {
        T x = a(k, k);
        int pivot = leaf.pivots.data && !p.as_lapack ? gl_pivot_at(leaf.pivots, index, k, p.m) : k;
        bool has_no_root = p.task == GL_CHOLESKY && (p.overlooks_nan ? is_imaginary(x) : x != x);
        if (x == 0 || has_no_root) code = min(code, k + 1);
        if (pivot < 0) code = min(code, int(GL_BAD_PIVOT));
        if (gl_has_lu(p.task) && !p.as_lapack && isinf(x)) code = GL_INFINITE_PIVOT;
        if (p.task == GL_DET) gl_multiply_determinant(&d, pivot == k ? x : -x);
    }
    found.combine_lanes();
    if (threads > GL_WARP) {
        if (lane_index() == 0) of_warps[own / GL_WARP] = found;
        __syncthreads();
        found = own < WARPS ? of_warps[own] : none;
        found.combine_lanes();
    }
    if (own > 0) return;
    if (p.task == GL_DET) gl_store_determinant(&p, index, d);
    code_of(p, index) = code == INT32_MAX ? 0 : code;
}

} // namespace
} // namespace gl

#define LAUNCH(kernel, blocks, ...)                                                                \
    gl::for_type(leaf, [&](auto zero) {                                                            \
        return gl::launch_blocks(gl::kernel<decltype(zero)>, blocks, {1, gl::THREADS}, stream,     \
                                 __VA_ARGS__);                                                     \
    })

static cudaError_t move_rows(const gl_leaf *leaf, bool restores, gl_stream stream) {
    return gl::for_type(leaf, [&](auto zero) {
        using T = decltype(zero);
        unsigned strip = leaf->cols <= 16 ? 16 : 64;
        return gl::launch_blocks(strip == 16 ? gl::exchange_rows<T, 16> : gl::exchange_rows<T, 64>,
                                 leaf->batch * gl_ceil_div(leaf->cols, strip),
                                 {1, gl::AT_ONCE * strip}, stream, *leaf, leaf->whole->as_lapack,
                                 restores);
    });
}

GL_LAUNCHER gl_launch_exchange_rows_leaf(const gl_leaf *leaf, const gl_gpu *, gl_stream stream) {
    return move_rows(leaf, false, stream);
}

GL_LAUNCHER gl_launch_restore_rows_leaf(const gl_leaf *leaf, const gl_gpu *, gl_stream stream) {
    return move_rows(leaf, true, stream);
}

GL_LAUNCHER gl_launch_identity_leaf(const gl_leaf *leaf, const gl_gpu *, gl_stream stream) {
    return LAUNCH(identity, leaf->batch * gl::blocks_to_fill(*leaf), *leaf);
}

GL_LAUNCHER gl_launch_finish_leaf(const gl_leaf *leaf, const gl_gpu *, gl_stream stream) {
    return LAUNCH(
        finish, gl_ceil_div(leaf->batch, gl::matrices_to_finish(*leaf)) * gl::blocks_to_fill(*leaf),
        *leaf, *leaf->whole);
}

GL_LAUNCHER gl_launch_inspect_leaf(const gl_leaf *leaf, const gl_gpu *, gl_stream stream) {
    return LAUNCH(inspect, gl_ceil_div(leaf->batch, gl::matrices_to_inspect(*leaf)), *leaf,
                  *leaf->whole);
}
