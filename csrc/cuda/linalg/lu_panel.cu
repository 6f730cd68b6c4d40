// The leaf of LU: a panel of up to 64 columns, with partial pivoting.
//
// A thread holds a row in registers. Rows stay where they are, and only their places change, until
// the exchange of whole rows that follows. A panel that is too tall for one block is shared among
// several, which agree on each pivot through mailboxes in global memory.
#include "cuda/linalg/letter.cuh"
#include "cuda/linalg/tile.cuh"

namespace gl {
namespace {

__device__ __forceinline__ unsigned warp_maximum(unsigned x) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, x);
#else
    for (int step = 1; step < GL_WARP; step *= 2) x = max(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
#endif
}

// A row's claim to be the pivot, which compares word by word: its magnitude, where NaN is greatest,
// and then its place, earliest first. Zeros make no claim.
template <class T> struct Claim {
    static constexpr int WORDS = sizeof(T) / 4 + 1;
    unsigned words[WORDS];

    __device__ static Claim of(T x, int place) {
        if constexpr (sizeof(T) == 4)
            return {{__float_as_uint(x) & INT32_MAX, ~unsigned(place)}};
        else
            return {{unsigned(__double2hiint(x)) & INT32_MAX, unsigned(__double2loint(x)),
                     ~unsigned(place)}};
    }

    __device__ int place() const { return int(~words[WORDS - 1]); }

    __device__ bool beats(const Claim &other) const {
        bool wins = false;
#pragma unroll
        for (int i = WORDS - 1; i >= 0; i--)
            wins = words[i] == other.words[i] ? wins : words[i] > other.words[i];
        return wins;
    }

    // Becomes the warp's best, and returns the lane that had that.
    __device__ int settle() {
        bool leads = true;
#pragma unroll
        for (unsigned &word : words) {
            unsigned best = warp_maximum(leads ? word : 0);
            leads &= word == best;
            word = best;
        }
        return __ffs(__ballot_sync(ALL_LANES, leads)) - 1;
    }
};

// What each lane of a warp carries of a row.
template <class T, int Width> struct Share {
    T values[Width / GL_WARP];
};

// Steps alternate between two letters: no block can be two steps ahead of another.
template <class T, int Width> struct alignas(128) Mailbox {
    Letter<Share<T, Width>> rows[2][GL_WARP];
    Letter<Claim<T>> claims[2];
};

// A warp trades its block's best claim, and that row, for the best of all blocks.
template <class T, int Width>
__device__ __forceinline__ void agree(Mailbox<T, Width> *boxes, int own, int blocks, int step,
                                      Claim<T> &claim, T *row) {
    static_assert(sizeof *boxes <= GL_MAILBOX_BYTES);
    int lane = lane_index(), winner = 0;
    auto &share = reinterpret_cast<Share<T, Width> *>(row)[lane];
    if (lane == 0) boxes[own].claims[step % 2].send(claim, step);
    boxes[own].rows[step % 2][lane].send(share, step);
    __syncwarp();
    claim = {};
    for (int block = lane; block < blocks; block += GL_WARP) {
        Claim<T> theirs = boxes[block].claims[step % 2].receive(step);
        if (theirs.beats(claim)) claim = theirs, winner = block;
    }
    winner = __shfl_sync(ALL_LANES, winner, claim.settle());
    share = boxes[winner].rows[step % 2][lane].receive(step);
}

template <class T, int Width> struct alignas(GL_CHUNK_BYTES) Exchange {
    T pivot_row[Width];
    Claim<T> claims[GL_PANEL_THREADS / GL_WARP], agreed;
    int pivots[Width];
};

// A thread's row. Its registers shift by one at each step, so that the loop need not be unrolled:
// the column in hand is always the first, and finished ones go to the tile.
template <class T, int Width> struct Row {
    Exchange<T, Width> &shared;
    Mailbox<T, Width> *boxes;
    Tile<T> tile;
    int own, blocks, warp, place;
    bool is_waiting;
    T values[Width];

    // Leaves the first Live values of the pivot's row in shared memory, and returns its place.
    template <int Live> __device__ __forceinline__ int find_pivot(int k) {
        int lane = lane_index();
        Claim<T> claim = is_waiting ? Claim<T>::of(values[0], place) : Claim<T>{};
        claim.settle();
        if (lane == 0) shared.claims[warp] = claim;
        __syncthreads();
        claim = lane < blockDim.x / GL_WARP ? shared.claims[lane] : Claim<T>{};
        claim.settle();
        if (place == claim.place())
#pragma unroll
            for (int j = 0; j < Live; j++) shared.pivot_row[j] = values[j];
        __syncthreads();
        if (blocks == 1) return claim.place();
        if (warp == 0) {
            agree(boxes, own, blocks, k, claim, shared.pivot_row);
            if (lane == 0) shared.agreed = claim;
        }
        __syncthreads();
        return shared.agreed.place();
    }

    // Eliminates from column k on, of which at most Live are left.
    template <int Live> __device__ __forceinline__ void eliminate(int k, int cols) {
        constexpr int NEXT = Live - (Live > 32 ? 16 : 8);
#pragma unroll 1
        for (; cols - k > NEXT; k++) {
            int chosen = find_pivot<Live>(k);
            if (threadIdx.x == 0) shared.pivots[k] = chosen;
            is_waiting &= place != chosen;
            place = place == chosen ? k : place == k ? chosen : place;
            T head = shared.pivot_row[0];
            T multiplier = is_waiting && head != 0 ? Divisor<T>::of(head).into(values[0]) : T(0);
            tile.own(k) = is_waiting ? multiplier : values[0];
#pragma unroll
            for (int j = 1; j < Live; j++)
                values[j - 1] = values[j] - multiplier * shared.pivot_row[j];
        }
        if constexpr (NEXT > 0) eliminate<NEXT>(k, cols);
    }
};

// A block that holds a whole panel stores each row at its new place, and moves the rest of a short
// row there too. So no exchange need follow.
__host__ __device__ bool moves_rows(const gl_leaf &leaf, int blocks) {
    return blocks == 1 && leaf.cols <= GL_MOVED_COLS;
}

template <class T, int Width>
__global__ void __launch_bounds__(GL_PANEL_THREADS >> (Width == GL_PANEL_COLS && sizeof(T) == 8))
    lu_panel(const __grid_constant__ gl_leaf leaf, int64_t first_block, int pivot_base,
             int blocks) {
    extern __shared__ __align__(GL_CHUNK_BYTES) char shared[];
    __shared__ Exchange<T, Width> exchange;
    int64_t index = (first_block + blockIdx.x) / blocks;
    int own = blockIdx.x % blocks, lane = lane_index(), warp = warp_index();
    int rows = int(leaf.rows - leaf.first), cols = int(leaf.count);
    int top = own * blockDim.x + warp * GL_WARP, count = tile_length(rows, top);
    Row<T, Width> row = {exchange,
                         reinterpret_cast<Mailbox<T, Width> *>(leaf.workspace) + (blockIdx.x - own),
                         {reinterpret_cast<T *>(shared) + warp * (Width / TILE) * GL_TILE_ROOM},
                         own,
                         blocks,
                         warp,
                         top + lane,
                         lane < count};
    auto from_column = [&](int j) { return Tile<T>{&row.tile(0, j)}; };
    auto fetch = [&](int64_t left, int width) {
        for (int j = 0; j < width; j += TILE)
            from_column(j).fetch({leaf.in, index}, leaf.first + top, left + j, count,
                                 tile_length(width, j));
        await_tiles();
    };
    fetch(leaf.first, cols);
#pragma unroll
    for (int j = 0; j < Width; j++) row.values[j] = row.tile.own(j);
    row.template eliminate<Width>(0, cols);
    __syncthreads();

    for (int k = threadIdx.x; k < cols && own == 0; k += blockDim.x)
        gl_set_pivot(leaf.pivots, index, leaf.first + k,
                     int(leaf.first) + exchange.pivots[k] + pivot_base);
    View<T> out(leaf.out, index);
    if (!moves_rows(leaf, blocks)) {
        for (int j = 0; j < cols; j += TILE)
            from_column(j).store(out, leaf.first + top, leaf.first + j, count,
                                 tile_length(cols, j));
        return;
    }
    auto store = [&](int64_t left, int width) {
        T *start = &out(leaf.first, left + lane);
#pragma unroll 4
        for (int i = 0; i < count; i++) {
            T *to = start + __shfl_sync(ALL_LANES, row.place, i) * out.rs;
#pragma unroll
            for (int j = 0; j < Width; j += TILE)
                if (j + lane < width) __stwb(to + j * out.cs, row.tile(i, j + lane));
        }
    };
    for (int left = int(leaf.first), width = cols, done = cols;; done += width) {
        store(left, width);
        if (done == leaf.cols) return;
        left = (left + width) % int(leaf.cols);
        width = min(Width, int(left < leaf.first ? leaf.first : leaf.cols) - left);
        fetch(left, width);
        __syncthreads();
    }
}

// For a panel of at most 32 columns that the GPU's registers cannot hold, or with no workspace. One
// block works in memory, and exchanges whole rows itself.
template <class T>
__global__ void __launch_bounds__(GL_PANEL_THREADS)
    lu_panel_in_memory(const __grid_constant__ gl_leaf leaf, int64_t first_block, int pivot_base) {
    constexpr int WARPS = GL_PANEL_THREADS / GL_WARP;
    __shared__ Claim<T> claims[WARPS];
    int warp = warp_index();
    int64_t index = first_block + blockIdx.x, end = leaf.first + leaf.count;
    View<T> a(leaf.out, index);
    for (int64_t k = leaf.first; k < end; k++) {
        Claim<T> best = {};
        for (int64_t i = k + threadIdx.x; i < leaf.rows; i += GL_PANEL_THREADS)
            if (Claim<T> claim = Claim<T>::of(a(i, k), int(i)); claim.beats(best)) best = claim;
        if (best.settle() == lane_index()) claims[warp] = best;
        __syncthreads();
        best = claims[lane_index() % WARPS];
        best.settle();
        if (threadIdx.x == 0) gl_set_pivot(leaf.pivots, index, k, best.place() + pivot_base);
        for (int64_t j = threadIdx.x; j < leaf.cols; j += GL_PANEL_THREADS) {
            T x = a(k, j);
            a(k, j) = a(best.place(), j), a(best.place(), j) = x;
        }
        __syncthreads();
        int64_t j = k + lane_index();
        T u = j < end ? a(k, j) : T(0), head = a(k, k);
        auto divisor = Divisor<T>::of(head == 0 ? T(1) : head);
        for (int64_t i = k + 1 + warp; i < leaf.rows; i += WARPS) {
            T x = j < end ? a(i, j) : T(0), multiplier = divisor.into(__shfl_sync(ALL_LANES, x, 0));
            if (j < end) a(i, j) = j == k ? multiplier : x - multiplier * u;
        }
        __syncthreads();
    }
}

template <class T, int Width = TILE>
cudaError_t launch_panel(const gl_leaf &leaf, const gl_gpu &gpu, cudaStream_t stream) {
    if constexpr (Width < GL_PANEL_COLS)
        if (leaf.count > Width) return launch_panel<T, 2 * Width>(leaf, gpu, stream);
    int64_t rows = leaf.rows - leaf.first;
    int pivot_base = leaf.whole->as_lapack;
    int threads = gl_panel_threads(Width, leaf.out.dtype, &gpu),
        blocks = int(gl_ceil_div(rows, threads));
    if (blocks > (leaf.workspace ? gpu.multiprocessors : 1))
        return launch_blocks(lu_panel_in_memory<T>, leaf.batch, {1, GL_PANEL_THREADS}, stream, leaf,
                             pivot_base);

    // Blocks that must meet anyway are quicker with fewer rows each, while a warp can poll them
    // all.
    if (blocks > 1)
        blocks = int(gl_max(blocks, gl_min(gl_ceil_div(rows, 128),
                                           gl_min(GL_WARP, gpu.multiprocessors / leaf.batch))));
    int warps = int(gl_ceil_div(rows, blocks * GL_WARP));
    constexpr int WARP_BYTES = Width / TILE * GL_TILE_ROOM * sizeof(T);
    Launch shape = {1, unsigned(warps * GL_WARP), warps * WARP_BYTES};
    if (shape.shared_bytes > 40 << 10) shape.shared_limit = threads / GL_WARP * WARP_BYTES;
    shape.cooperative = blocks > 1;
    int64_t all = leaf.batch * blocks,
            most = blocks > 1 ? gpu.multiprocessors / blocks * blocks : INT32_MAX;
    cudaError_t error = cudaSuccess;
    for (int64_t first = 0; first < all && !error; first += most) {
        shape.grid = unsigned(gl_min(most, all - first));
        if (blocks > 1)
            error = cudaMemsetAsync(leaf.workspace, 0, shape.grid.x * sizeof(Mailbox<T, Width>),
                                    stream);
        if (!error)
            error = launch(lu_panel<T, Width>, shape, stream, leaf, first, pivot_base, blocks);
    }
    return error || moves_rows(leaf, blocks) ? error
                                             : gl_launch_exchange_rows_leaf(&leaf, &gpu, stream);
}

} // namespace
} // namespace gl

GL_LAUNCHER gl_launch_lu_panel_leaf(const gl_leaf *leaf, const gl_gpu *gpu, gl_stream stream) {
    return gl::for_type(
        leaf, [&](auto zero) { return gl::launch_panel<decltype(zero)>(*leaf, *gpu, stream); });
}
