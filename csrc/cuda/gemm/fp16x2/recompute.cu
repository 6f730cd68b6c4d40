// Recomputes the outputs that the guard flagged, from the caller's operands.
//
// A tile with a few such outputs gets a float64 dot product for each. One with many is multiplied
// again by onchip's mainloop, which keeps the whole range of float32.
#include "cuda/device/fetch.cuh"
#include "cuda/gemm/fp16x2/panel.cuh"
#include "cuda/gemm/onchip/epilogue.cuh"
#include "cuda/gemm/onchip/mainloop.cuh"

namespace gl::fp16x2 {
namespace {

using Shape = onchip::Shape<TILE, false>;

constexpr int THREADS = Shape::threads, WARPS = Shape::warps, ROW_WORDS = TILE / 32;

struct Shared {
    char stages[Shape::shared_bytes];
    uint64_t mask[THREADS];
    int dots[MAX_DOTS], count;
    Recompute todo[THREADS];
};
static_assert(sizeof Shared::mask == TILE * TILE / 8);

struct Job {
    Panel panel;
    onchip::OperandLayout a, b;
    gl_onchip_store store_path;
};

// One tile as a problem of its own. Both operands are rows by k.
struct Work {
    const gl_epilogue &epilogue;
    gl_matrix a, b;
    int product, top, left, rows, columns, depth;

    __device__ void store(float sum, int row, int column) const {
        store_with_epilogue(epilogue, sum, product, top + row, left + column);
    }
};

// The shuffle makes the compiler recompute this, where keeping it would spill registers.
__device__ __forceinline__ Work work_of(const Panel &panel, int index) {
    Tile tile = panel.tiles.tile(__shfl_sync(WHOLE_WARP, index, 0));
    int top = tile.row * TILE, left = tile.column * TILE;
    return {panel.epilogue,
            panel.source(panel.a, tile.product, top),
            panel.source(panel.b, tile.product, left),
            tile.product,
            top,
            left,
            min(TILE, panel.a.rows - top),
            min(TILE, panel.b.rows - left),
            panel.depth(tile.product)};
}

__device__ void recompute_output(const Work &work, int row, int column) {
    constexpr int IN_FLIGHT = 32;
    int lane = threadIdx.x % 32;
    double sum = 0;
    for (int start = 0; start < work.depth; start += 32 * IN_FLIGHT) {
        int first = start + lane;
        auto fetch = [&](const gl_matrix &x, int own_row) {
            Fetched<float, IN_FLIGHT> fetched;
            int64_t offset = offset_of(x, 0, own_row, first);
            fetched.load(
                x.data, x.dtype, [&](int i) { return offset + i * 32 * x.cs; },
                [&](int i) { return i * 32 < work.depth - first; });
            return fetched;
        };
        auto of_a = fetch(work.a, row), of_b = fetch(work.b, column);
        float a[IN_FLIGHT], b[IN_FLIGHT];
        of_a.decode(work.a.dtype, a), of_b.decode(work.b.dtype, b);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) sum = fma(double(a[i]), double(b[i]), sum);
    }
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, lanes);
    if (lane == 0) work.store(sum, row, column);
}

// Whether a row has an infinity, or an element of about 2^80. A barrier.
__device__ __forceinline__ bool may_overflow(const Panel &panel, const Work &work) {
    int i = threadIdx.x % TILE;
    RowStats stats =
        threadIdx.x < TILE
            ? panel.statistics(panel.a, work.product, 0)[work.top + min(i, work.rows - 1)]
            : panel.statistics(panel.b, work.product, 0)[work.left + min(i, work.columns - 1)];
    return onchip::in_any_thread(stats.unscale > 0x1p64f || isinf(stats.lossy));
}

__device__ __forceinline__ void store_sums(const Job &job, int index, bool masked, Shape::Sums &sum,
                                           Shared &shared) {
    uint32_t memory = shared_address(shared.stages);
    Work work = work_of(job.panel, index);
    if (!masked || work.epilogue.c.data != work.epilogue.out.data)
        return onchip::store_tile<Shape>(
            sum, work.epilogue, job.store_path,
            {work.product, work.top, work.left, work.rows, work.columns}, memory);
    // The guard has stored the other outputs, and so overwritten their `c`.
    int warp = warp_index(), lane = threadIdx.x % 32;
    onchip::StagedSums<Shape> staged(sum, memory, warp);
    const uint32_t *flagged =
        reinterpret_cast<uint32_t *>(shared.mask) + warp * onchip::FRAG * ROW_WORDS;
#pragma unroll 1
    for (int i = 0; i < onchip::FRAG * ROW_WORDS; i++) {
        int row = i / ROW_WORDS, column = i % ROW_WORDS * 32 + lane;
        if (flagged[i] >> lane & 1)
            work.store(shared_at<float>(staged.at(row, column)), warp * onchip::FRAG + row, column);
    }
}

// Multiplies the block's tile `first + i * gridDim.x`, and those after it for as long as all their
// outputs are wanted, since the mainloop can then prefetch. Returns the last i.
__device__ __forceinline__ int recompute_tiles(const Job &job, int first, int i, bool masked,
                                               Shared &shared) {
    auto operands = [&](int i) {
        Work work = work_of(job.panel, first + i * gridDim.x);
        return onchip::TileOperands{static_cast<const char *>(work.a.data),
                                    static_cast<const char *>(work.b.data), work.rows, work.columns,
                                    work.depth};
    };
    onchip::Mainloop<Shape> mainloop(
        job.a, job.b, shared_address(shared.stages),
        may_overflow(job.panel, work_of(job.panel, first + i * gridDim.x)));
#pragma unroll 1
    for (;; i++, masked = false) {
        Shape::Sums sum;
        bool more = __any_sync(WHOLE_WARP, i + 1 < THREADS && shared.todo[i + 1] == EVERYTHING);
        mainloop.multiply(
            sum, [&] { return operands(i); },
            [&] { return more ? operands(i + 1) : onchip::TileOperands{}; });
        store_sums(job, first + i * gridDim.x, masked, sum, shared);
        if (!more) return i;
    }
}

// Fills in `shared` for a masked tile, and returns how many of its outputs are flagged.
__device__ __forceinline__ int list_flagged(const Panel &panel, int index, int rows,
                                            Shared &shared) {
    int first = threadIdx.x * 64;
    const uint64_t *masks =
        reinterpret_cast<const uint64_t *>(panel.masks) + int64_t(index) * THREADS;
    uint64_t word = first / TILE < rows ? masks[threadIdx.x] : 0;
    if (!onchip::in_any_thread(word != 0)) return 0;
    shared.mask[threadIdx.x] = word;
    if (threadIdx.x == 0) shared.count = 0;
    __syncthreads();
    // The list's order varies from run to run, but no output depends on it.
    for (int slot = word ? atomicAdd(&shared.count, __popcll(word)) : 0; word && slot < MAX_DOTS;
         word &= word - 1)
        shared.dots[slot++] = first + __ffsll(word) - 1;
    __syncthreads();
    return shared.count;
}

// As recompute_tiles, for a tile with any number of flagged outputs.
__device__ __forceinline__ int recompute_flagged(const Job &job, int first, int i, Shared &shared) {
    const Panel &panel = job.panel;
    int index = first + i * gridDim.x;
    bool masked = __any_sync(WHOLE_WARP, shared.todo[i] == MASKED);
    Work work = work_of(panel, index);
    int count = masked ? list_flagged(panel, index, work.rows, shared) : TILE * TILE;
    // Unless the compiler sees that `count` is warp-uniform, the mainloop is a fifth slower.
    count = __shfl_sync(WHOLE_WARP, count, 0);
    if (count > MAX_DOTS) return recompute_tiles(job, first, i, masked, shared);
    for (int dot = warp_index(); dot < count; dot += WARPS)
        recompute_output(work, shared.dots[dot] / TILE, shared.dots[dot] % TILE);
    return i;
}

__global__ void __launch_bounds__(THREADS, 1) recompute_kernel(const __grid_constant__ Job job) {
    extern __shared__ __align__(1024) char memory[];
    const Panel &panel = job.panel;
    Shared &shared = *reinterpret_cast<Shared *>(memory);
    pdl_launch_dependents_and_wait();
    // Usually no tile is flagged, so a block looks at many of its tiles at once.
    for (int first = blockIdx.x; first < panel.tiles.count; first += THREADS * gridDim.x) {
        int own = first + threadIdx.x * gridDim.x;
        Recompute todo = own < panel.tiles.count ? panel.recompute[own] : NOTHING;
        if (!onchip::in_any_thread(todo)) continue;
        shared.todo[threadIdx.x] = todo;
        __syncthreads();
        for (int i = 0; i < THREADS && first + i * int(gridDim.x) < panel.tiles.count; i++)
            if (__any_sync(WHOLE_WARP, shared.todo[i]))
                i = recompute_flagged(job, first, i, shared);
    }
    onchip::await_stores();
}

} // namespace

cudaError_t recompute(const Panel &panel, int multiprocessors, cudaStream_t stream) {
    // The dot products' scattered loads need L1, which the last kernel gave to shared memory.
    constexpr int SHARED_PERCENT = 70;
    if (cudaError_t error = cudaFuncSetAttribute(
            recompute_kernel, cudaFuncAttributePreferredSharedMemoryCarveout, SHARED_PERCENT))
        return error;
    auto source = [&](const Operand &x) {
        return onchip::OperandLayout::of(x.source, x.rows, panel.k, false);
    };
    int blocks = gl_min(panel.tiles.count, multiprocessors);
    return launch(
        recompute_kernel, {blocks, THREADS, sizeof(Shared), sizeof(Shared), true}, stream,
        Job{panel, source(panel.a), source(panel.b),
            gl_onchip_store_for(&panel.epilogue, panel.products, panel.a.rows, panel.b.rows)});
}

} // namespace gl::fp16x2
