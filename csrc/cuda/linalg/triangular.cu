// The leaves of triangular solves and Cholesky. Each warp holds one tile of the result in
// registers. It subtracts what each earlier tile of its row gives, as that
// becomes known, and then solves x L' = b by a tile of the diagonal.
#include "cuda/linalg/small.cuh"
#include "cuda/linalg/tile.cuh"

namespace gl {
namespace {

// A tile whose columns can be read 16 bytes at a time.
template <class T> constexpr int VECTOR = GL_CHUNK_BYTES / sizeof(T);
template <class T> using AlignedTile = Tile<T, TILE + VECTOR<T>>;

template <class T> struct alignas(GL_CHUNK_BYTES) Chunk {
    T values[VECTOR<T>];
};

// A thread's 4 x 8 elements of a tile. Shared memory gives a warp one word a cycle, even if all its
// threads want the same, so this form subtracts products in a third of the time that a row would.
template <class T> struct Patch {
    T values[8][4];

    __device__ static int top() { return lane_index() % 8 * 4; }
    __device__ static int left() { return lane_index() / 8 * 8; }

    template <int Count> __device__ __forceinline__ static void read(T (&x)[Count], const T &from) {
#pragma unroll
        for (int i = 0; i < Count; i += VECTOR<T>) {
            Chunk<T> chunk = reinterpret_cast<const Chunk<T> &>((&from)[i]);
#pragma unroll
            for (int v = 0; v < VECTOR<T>; v++) x[i + v] = chunk.values[v];
        }
    }

    __device__ __forceinline__ void load(AlignedTile<T> tile) {
#pragma unroll
        for (int j = 0; j < 8; j++) read(values[j], tile(top(), left() + j));
    }

    __device__ __forceinline__ void store(AlignedTile<T> tile) const {
        __syncwarp();
#pragma unroll
        for (int j = 0; j < 8; j++)
#pragma unroll
            for (int i = 0; i < 4; i++) tile(top() + i, left() + j) = values[j][i];
        __syncwarp();
    }

    // values -= known l'
    __device__ __forceinline__ void subtract(AlignedTile<T> known, AlignedTile<T> l) {
#pragma unroll 4
        for (int k = 0; k < TILE; k++) {
            T x[4], y[8];
            read(x, known(top(), k)), read(y, l(left(), k));
#pragma unroll
            for (int j = 0; j < 8; j++)
#pragma unroll
                for (int i = 0; i < 4; i++) values[j][i] -= x[i] * y[j];
        }
    }
};

// A thread's row of a tile.
template <class T> struct Row {
    T values[TILE];

    __device__ __forceinline__ explicit Row(AlignedTile<T> tile) {
#pragma unroll
        for (int j = 0; j < TILE; j++) values[j] = tile.own(j);
    }

    __device__ __forceinline__ void store(AlignedTile<T> tile) const {
        __syncwarp();
#pragma unroll
        for (int j = 0; j < TILE; j++) tile.own(j) = values[j];
    }

    __device__ __forceinline__ void substitute(AlignedTile<T> l, int width, bool unit_diagonal) {
        auto pivot = Divisor<T>::of(unit_diagonal ? T(1) : l.own(lane_index()));
#pragma unroll
        for (int k = 0; k < TILE; k++) {
            if (k % 8 == 0 && k >= width) break;
            values[k] = pivot.in_lane(k).into_any(values[k]);
#pragma unroll
            for (int j = 0; j < TILE; j += VECTOR<T>) {
                if (j + VECTOR<T> <= k + 1) continue;
                Chunk<T> chunk = reinterpret_cast<const Chunk<T> &>(l(j, k));
#pragma unroll
                for (int v = 0; v < VECTOR<T>; v++)
                    if (j + v > k) values[j + v] -= values[k] * chunk.values[v];
            }
        }
    }
};

// Unlike __syncthreads, it lets warps meet from different places in the code.
__device__ __forceinline__ void wait_for_block() { __barrier_sync(0); }

template <class T> __device__ T *shared_tile(int index) {
    extern __shared__ __align__(GL_CHUNK_BYTES) char shared[];
    return reinterpret_cast<T *>(shared) + index * GL_TILE_ROOM;
}

// Each block has a tile's worth of right-hand sides, which are the rows of the transposed problem.
template <class T>
__global__ void __launch_bounds__(GL_LEAF_SIDE)
    solve_columns(const __grid_constant__ gl_leaf leaf, int64_t first_block) {
    int64_t block = first_block + blockIdx.x, strips = gl_ceil_div(leaf.cols, TILE);
    int64_t index = block / strips, col = block % strips * TILE;
    int warp = warp_index(), top = warp * TILE, last = blockDim.x / GL_WARP - 1;
    int count = tile_length(leaf.cols, col), width = tile_length(leaf.rows, top);
    View<T> l(leaf.triangle, index);

    // While its values are in registers, a warp's own tile has room for its tile of the diagonal.
    AlignedTile<T> own = {shared_tile<T>(2 * warp)};
    AlignedTile<T> coefficients = {shared_tile<T>(2 * warp + 1)},
                   diagonal = {warp ? own.data : coefficients.data};
    own.fetch({gl_matrix_transposed(leaf.in), index}, col, top, count, width);
    coefficients.fetch(l, top, 0, width, tile_length(leaf.rows, 0));
    await_tiles();
    Patch<T> patch;
    patch.load(own);
    if (warp) diagonal.fetch(l, top, top, width, width);

    for (int step = 0; step < warp; step++) {
        wait_for_block();
        await_tiles();
        patch.subtract({shared_tile<T>(2 * step)}, coefficients);
        if (step + 1 < warp) coefficients.fetch(l, top, (step + 1) * TILE, width, TILE);
    }
    if (warp) patch.store(coefficients);
    Row<T> row(warp ? coefficients : own);
    row.substitute(diagonal, width, leaf.unit_diagonal);
    row.store(own);
    wait_for_block();
    own.store({gl_matrix_transposed(leaf.out), index}, col, top, count, width);
    for (int step = warp; step < last; step++) wait_for_block();
}

// Each block has one right-hand side, and each thread one element of it.
template <class T>
__global__ void __launch_bounds__(GL_LEAF_SIDE)
    solve_vector(const __grid_constant__ gl_leaf leaf, int64_t first_block) {
    __shared__ T known[GL_LEAF_SIDE];
    int64_t block = first_block + blockIdx.x, index = block / leaf.cols, col = block % leaf.cols;
    int row = threadIdx.x, lane = lane_index(), top = warp_index() * TILE;
    Tile<T> l = {shared_tile<T>(warp_index())};
    T x = row < leaf.rows ? View<T>(leaf.in, index)(row, col) : T(0);
    for (int start = 0; start < leaf.rows; start += TILE) {
        int width = tile_length(leaf.rows, start);
        if (top >= start)
            l.fetch({leaf.triangle, index}, top, start, tile_length(leaf.rows, top), width);
        await_tiles();
        if (top == start) {
            auto pivot = Divisor<T>::of(leaf.unit_diagonal ? T(1) : l.own(lane));
#pragma unroll 8
            for (int k = 0; k < width; k++) {
                T coefficient = l.own(k), solved = __shfl_sync(ALL_LANES, pivot.into_any(x), k);
                if (lane > k) x -= coefficient * solved;
            }
            known[row] = x = pivot.into_any(x);
        }
        __syncthreads();
        T sum = 0;
        if (top > start)
            for (int k = 0; k < TILE; k++) sum += l.own(k) * known[start + k];
        x -= sum;
    }
    if (row < leaf.rows) View<T>(leaf.out, index)(row, col) = x;
}

__host__ __device__ constexpr int triangle_of(int side) { return side * (side + 1) / 2; }

// Each block has one matrix, and each warp tile (i, j) of its lower triangle.
template <class T>
__global__ void __launch_bounds__(triangle_of(GL_LEAF_SIDE / TILE) * GL_WARP,
                                  sizeof(T) == 4 ? 2 : 1)
    cholesky(const __grid_constant__ gl_leaf leaf, int64_t first_block) {
    int i = 0, j = warp_index();
    while (j > i) j -= ++i;
    auto tile_at = [](int i, int j) { return AlignedTile<T>{shared_tile<T>(triangle_of(i) + j)}; };
    int64_t index = first_block + blockIdx.x;
    int rows = tile_length(leaf.rows, i * TILE), cols = tile_length(leaf.rows, j * TILE);
    View<T> out(leaf.out, index);
    AlignedTile<T> own = tile_at(i, j);
    own.fetch({leaf.in, index}, i * TILE, j * TILE, rows, cols);
    await_tiles();
    Patch<T> patch;
    patch.load(own);
    if (i > j)
        own.transfer(out, j * TILE, i * TILE, cols, rows,
                     [](T *global, T *) { __stwb(global, T(0)); });

    // Each column of tiles has two barriers: after its diagonal, and after the rest.
    for (int step = 0; step < j; step++) {
        wait_for_block(), wait_for_block();
        patch.subtract(tile_at(i, step), tile_at(j, step));
    }
    if (j) patch.store(own);
    Row<T> row(own);
    if (i == j) {
        using S = Small<T, TILE, GL_WARP>;
        auto *a = reinterpret_cast<typename S::column *>(row.values);
        cols <= 8 ? S::factor_cholesky(nullptr, a, 8, false)
                  : S::factor_cholesky(nullptr, a, TILE, false);
#pragma unroll
        for (int k = 0; k < TILE; k++)
            if (lane_index() < k) row.values[k] = 0;
        row.store(own);
    }
    wait_for_block();
    if (i > j) {
        row.substitute(tile_at(j, j), TILE, false);
        row.store(own);
    }
    wait_for_block();
    own.store(out, i * TILE, j * TILE, rows, cols);
    for (int step = j + 1; step * TILE < leaf.rows; step++) wait_for_block(), wait_for_block();
}

template <class T> Launch shape_with(int warps, int tiles_each, const gl_gpu *gpu) {
    int bytes = int(warps * tiles_each * GL_TILE_ROOM * sizeof(T));
    return {1, unsigned(warps * GL_WARP), bytes, bytes > 48 << 10 ? int(gpu->shared_bytes) : 0};
}

} // namespace
} // namespace gl

GL_LAUNCHER gl_launch_solve_lower_leaf(const gl_leaf *leaf, const gl_gpu *gpu, gl_stream stream) {
    return gl::for_type(leaf, [&](auto zero) {
        using T = decltype(zero);
        int tiles = int(gl_ceil_div(leaf->rows, gl::TILE));
        int64_t vectors = leaf->batch * leaf->cols;
        if (leaf->cols <= 2 || vectors <= 2 * gpu->multiprocessors)
            return gl::launch_blocks(gl::solve_vector<T>, vectors, gl::shape_with<T>(tiles, 1, gpu),
                                     stream, *leaf);
        return gl::launch_blocks(gl::solve_columns<T>,
                                 leaf->batch * gl_ceil_div(leaf->cols, gl::TILE),
                                 gl::shape_with<T>(tiles, 2, gpu), stream, *leaf);
    });
}

GL_LAUNCHER gl_launch_cholesky_leaf(const gl_leaf *leaf, const gl_gpu *gpu, gl_stream stream) {
    return gl::for_type(leaf, [&](auto zero) {
        using T = decltype(zero);
        int warps = gl::triangle_of(int(gl_ceil_div(leaf->rows, gl::TILE)));
        return gl::launch_blocks(gl::cholesky<T>, leaf->batch, gl::shape_with<T>(warps, 1, gpu),
                                 stream, *leaf);
    });
}
