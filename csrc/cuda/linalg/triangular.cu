// The leaves of triangular solves and Cholesky. Each warp holds one tile of the result in
// registers. It subtracts what each earlier tile of its row gives, as that
// becomes known, and then solves x L' = b by a tile of the diagonal.
#include "cuda/linalg/letter.cuh"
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

    // Takes values[k] times column k of `l` from the later values.
    __device__ __forceinline__ void eliminate(AlignedTile<T> l, int k) {
#pragma unroll
        for (int j = 0; j < TILE; j += VECTOR<T>) {
            if (j + VECTOR<T> <= k + 1) continue;
            Chunk<T> chunk = reinterpret_cast<const Chunk<T> &>(l(j, k));
#pragma unroll
            for (int v = 0; v < VECTOR<T>; v++)
                if (j + v > k) values[j + v] -= values[k] * chunk.values[v];
        }
    }

    __device__ __forceinline__ void substitute(AlignedTile<T> l, int width, bool unit_diagonal) {
        auto pivot = Divisor<T>::of(unit_diagonal ? T(1) : l.own(lane_index()));
#pragma unroll
        for (int k = 0; k < TILE; k++) {
            if (k % 8 == 0 && k >= width) break;
            values[k] = pivot.in_lane(k).into_any(values[k]);
            eliminate(l, k);
        }
    }

    // Puts the Cholesky factor in `l`. A pivot does not wait for the last column to pass through
    // it.
    __device__ __forceinline__ void factor(AlignedTile<T> l, int width) {
        T pivot = values[0], root;
#pragma unroll
        for (int k = 0; k < TILE; k++) {
            if (k % 8 == 0 && k >= width) break;
            values[k] = Divisor<T>::of_root(__shfl_sync(ALL_LANES, pivot, k), root).into(values[k]);
            if (k + 1 < TILE) pivot = values[k + 1] - values[k] * values[k];
            l.own(k) = lane_index() > k ? values[k] : lane_index() == k ? root : T(0);
            __syncwarp();
            eliminate(l, k);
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
    pdl_wait();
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

// Each thread has one element of a right-hand side, and each block a band of them. A block that is
// not the first of its `bands` waits for the earlier ones' elements, which come as letters. A warp
// fetches tiles so many steps Ahead: a chain of bands is bound by latency, and a stack by room.
template <class T, int Ahead>
__global__ void __launch_bounds__(GL_LEAF_SIDE)
    solve_vector(const __grid_constant__ gl_leaf leaf, int64_t first_block, int bands) {
    __shared__ __align__(GL_CHUNK_BYTES) T known[GL_LEAF_SIDE];
    pdl_wait();
    int64_t vector = first_block + blockIdx.x / bands;
    int64_t index = vector / leaf.cols, col = vector % leaf.cols;
    int rows = int(leaf.rows), band = blockIdx.x % bands * blockDim.x, row = band + threadIdx.x;
    int warp = warp_index(), lane = lane_index(), top = band + warp * TILE;
    auto *letters = reinterpret_cast<Letter<T> *>(leaf.workspace) + vector * rows;

    auto tile_at = [&](int start) {
        return Tile<T>{shared_tile<T>(Ahead * warp + start / TILE % Ahead)};
    };
    auto fetch = [&](int start) {
        if (start <= top)
            tile_at(start).fetch({leaf.triangle, index}, top, start, tile_length(rows, top),
                                 tile_length(rows, start));
        __pipeline_commit();
    };
    for (int step = 0; step < Ahead; step++) fetch(step * TILE);
    T x = row < rows ? View<T>(leaf.in, index)(row, col) : T(0);
    for (int start = 0; start < min(rows, band + int(blockDim.x)); start += TILE) {
        T l[TILE], *solved = known + start % GL_LEAF_SIDE;
        __pipeline_wait_prior(Ahead - 1);
        __syncwarp();
        if (start <= top)
#pragma unroll
            for (int k = 0; k < TILE; k++) l[k] = tile_at(start).own(k);
        fetch(start + Ahead * TILE);
        if (start == top) {
            auto pivot = Divisor<T>::of(leaf.unit_diagonal ? T(1) : tile_at(start).own(lane));
#pragma unroll
            for (int k = 0; k < TILE - 1; k++) {
                if (k % 8 == 0 && top + k >= rows) break;
                T earlier = __shfl_sync(ALL_LANES, pivot.into_any(x), k);
                if (lane > k) x -= l[k] * earlier;
            }
            solved[lane] = x = pivot.into_any(x);
            if (bands > 1 && row < rows) letters[row].send(x, 0);
        }
        if (start < band && warp == 0) solved[lane] = letters[start + lane].receive(0);
        __syncthreads();
        if (start >= top) continue;
        T sums[4] = {};
#pragma unroll
        for (int k = 0; k < TILE; k++) sums[k % 4] += l[k] * solved[k];
        x -= (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    if (row < rows) View<T>(leaf.out, index)(row, col) = x;
}

__host__ __device__ constexpr int triangle_of(int side) { return side * (side + 1) / 2; }

// Each block has one matrix, and each warp tile (i, j) of its lower triangle.
template <class T>
__global__ void __launch_bounds__(triangle_of(GL_LEAF_SIDE / TILE) * GL_WARP,
                                  sizeof(T) == 4 ? 2 : 1)
    cholesky(const __grid_constant__ gl_leaf leaf, int64_t first_block) {
    pdl_launch_dependents_and_wait();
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
        row.factor(own, cols);
        wait_for_block();
    } else {
        wait_for_block();
        row.substitute(tile_at(j, j), cols, false);
        row.store(own);
    }
    wait_for_block();
    own.store(out, i * TILE, j * TILE, rows, cols);
    for (int step = j + 1; step * TILE < leaf.rows; step++) wait_for_block(), wait_for_block();
}

// Started early beside one of float32's products, blocks would crowd the few idle multiprocessors.
template <class T> Launch shape_with(int warps, int tiles_each, const gl_gpu *gpu) {
    int bytes = int(warps * tiles_each * GL_TILE_ROOM * sizeof(T));
    int limit =
        int(gl_warps_with(1, sizeof(T) == 4 ? GL_F32 : GL_F64, gpu) * GL_TILE_ROOM * sizeof(T));
    return {1, unsigned(warps * GL_WARP), bytes, bytes > 40 << 10 ? limit : 0,
            gl_has_pdl(gpu) && sizeof(T) == 8};
}

template <class T>
cudaError_t launch_vectors(const gl_leaf &leaf, const gl_gpu *gpu, cudaStream_t stream) {
    static_assert(sizeof(Letter<T>) == 2 * sizeof(T)); // as planned
    int64_t vectors = leaf.batch * leaf.cols, side = gl_solve_side(leaf.out.dtype, gpu);
    int bands = int(gl_ceil_div(leaf.rows, side));
    Launch shape =
        shape_with<T>(int(gl_ceil_div(gl_min(leaf.rows, side), TILE)), bands > 1 ? 2 : 1, gpu);
    if (bands == 1) return launch_blocks(solve_vector<T, 1>, vectors, shape, stream, leaf, 1);
    shape.grid = unsigned(vectors * bands), shape.cooperative = true, shape.pdl = false;
    cudaError_t error =
        cudaMemsetAsync(leaf.workspace, 0, vectors * leaf.rows * sizeof(Letter<T>), stream);
    return error ? error : launch(solve_vector<T, 2>, shape, stream, leaf, 0, bands);
}

} // namespace
} // namespace gl

GL_LAUNCHER gl_launch_solve_lower_leaf(const gl_leaf *leaf, const gl_gpu *gpu, gl_stream stream) {
    return gl::for_type(leaf, [&](auto zero) {
        using T = decltype(zero);
        int tiles = int(gl_ceil_div(leaf->rows, gl::TILE));
        if (leaf->cols <= 2 || leaf->batch * leaf->cols <= 2 * gpu->multiprocessors)
            return gl::launch_vectors<T>(*leaf, gpu, stream);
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
