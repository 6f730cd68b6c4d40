// Gram matrices and thin products. A block streams a range of k through shared memory, and its
// workers take slices of that. Slices, and then the ranges of different blocks, are added in a
// fixed order.
#include "kernels/epilogue.cuh"
#include "kernels/register_tile.cuh"

namespace gl {
namespace {

constexpr int threads = GL_LONG_K_THREADS, stages = GL_LONG_K_STAGES;
constexpr int sum_threads = 512;

// Where the sums go. Those of a box are numbered in the order in which `out` holds them.
struct Results {
    gl_shape_box box;
    int64_t m, n, count; // count: the sums of all boxes, those past the edges included
    gl_epilogue epilogue;
    bool row_major;
    gl_divisor line; // a box's row, or else its column
    int splits;
    void *partials; // `count` for each split
};

struct Job {
    Staged operands[2];
    TileFrame frame;
    int64_t k;
    int64_t boxes_per_split; // and one more for each of the first `longer_splits`
    int longer_splits;
    gl_divisor k_per_step; // of all slices together
    bool b_mirrors_a;
    Results results;
};

template <class S>
__device__ __forceinline__ void finish_sum(const Results &to, BoxIndex at, int number, S sum) {
    int m = to.box.size[GL_BOX_M], n = to.box.size[GL_BOX_N];
    int slow = number, fast = take_digit(slow, to.line);
    int64_t i = int64_t(at.m) * m + (to.row_major ? slow : fast);
    int64_t j = int64_t(at.n) * n + (to.row_major ? fast : slow);
    if (i < to.m && j < to.n) finish_and_store(to.epilogue, sum, at.batch, i, j);
}

// The sums of a worker's tile and slice over the block's range of k.
template <class Tile>
__device__ __forceinline__ Tile stream_range(const Job &job, BoxIndex at, int tile_m, int tile_n,
                                             int slice) {
    const Staged &a = job.operands[GL_IMAGE_A], &b = job.operands[GL_IMAGE_B];
    int box_k = job.results.box.size[GL_BOX_K];
    int split = blockIdx.y, stage_bytes = a.image.bytes + b.image.bytes;
    int64_t first = split * job.boxes_per_split + min(split, job.longer_splits);
    int64_t to_load = job.boxes_per_split + (split < job.longer_splits);
    int64_t k_left = gl_min(to_load * box_k, job.k - first * box_k);
    BoxStream a_boxes(a, a.origin(at) + first * a.advance[GL_BOX_K]);
    BoxStream b_boxes(b, b.origin(at) + first * b.advance[GL_BOX_K]);
    Tile tile(job.frame, tile_m, tile_n,
              a_boxes.first_stage() + slice * Tile::depth * job.frame.m.k_step,
              b_boxes.first_stage() + slice * Tile::depth * job.frame.n.k_step);
    for_each_sum<Tile>([&](int r, int c) { tile.sum[r][c] = 0; });

#pragma unroll 1
    for (int filling = 0, wait = stages - 1; k_left > 0;) {
        __pipeline_wait_prior(stages - 2);
        __syncthreads();
        if (to_load-- > 0) {
            a_boxes.load_next(filling * stage_bytes);
            if (!job.b_mirrors_a) b_boxes.load_next(filling * stage_bytes);
        }
        __pipeline_commit();
        filling = filling == stages - 1 ? 0 : filling + 1;
        if (wait) {
            wait--;
            continue;
        }
        // The stage that is filled next is the oldest, and has arrived.
        int rest = int(gl_min(k_left, box_k)), steps = quotient(rest, job.k_per_step);
        rest -= steps * job.k_per_step.value + slice * Tile::depth;
        int stage = keep_apart(filling * stage_bytes);
        tile.multiply(stage, stage, steps, rest);
        k_left -= box_k;
    }
    return tile;
}

template <class Tile>
__global__ void __launch_bounds__(threads, GL_LONG_K_RESIDENTS(sizeof(Tile::sum)))
    long_k_kernel(const __grid_constant__ Job job) {
    using S = typename Tile::S;

#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    const Results &to = job.results;
    BoxIndex at = box_index(to.box, blockIdx.x);
    int slices = to.box.slices, slice = Tile::lanes == 1 ? threadIdx.x : warp_index();
    int tile_n = take_digit(slice, job.frame.n.tiles),
        tile_m = take_digit(slice, job.frame.m.tiles);
    // Spare workers repeat the last slice, so that no warp diverges.
    Tile tile = stream_range<Tile>(job, at, tile_m, tile_n, min(slice, slices - 1));
    __syncthreads();

    int m = job.frame.m.length, n = job.frame.n.length;
    int row_step = to.row_major ? n : 1, col_step = to.row_major ? 1 : m;
    S *sums = &shared_at<S>(first_place());
    for_each_sum<Tile>([&](int r, int c) {
        int i = tile.top + tile.row(r), j = tile.left + tile.col(c);
        if (slice < slices && i < m && j < n)
            sums[slice * m * n + i * row_step + j * col_step] = tile.sum[r][c];
    });
    __syncthreads();
    constexpr int few_slices = 16;
    for (; slices > few_slices; slices -= slices / 2) {
        int count = slices / 2 * m * n, upper = slices * m * n - count;
#pragma unroll 1
        for (int i = threadIdx.x; i < count; i += threads) sums[i] += sums[upper + i];
        __syncthreads();
    }
#pragma unroll 1
    for (int number = threadIdx.x; number < m * n; number += threads) {
        S sum = sums[number];
#pragma unroll 1
        for (int i = 1; i < slices; i++) sum += sums[i * m * n + number];
        if (to.splits == 1)
            finish_sum(to, at, number, sum);
        else
            static_cast<S *>(
                to.partials)[blockIdx.y * to.count + int64_t(blockIdx.x) * m * n + number] = sum;
    }
}

// Thread (x, y) adds every blockDim.y-th split of one output, and a tree adds those.
template <class S>
__global__ void __launch_bounds__(sum_threads)
    sum_splits_kernel(const __grid_constant__ Results to) {
    __shared__ S sums[sum_threads];
    int64_t output = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    unsigned per_box = to.box.size[GL_BOX_M] * to.box.size[GL_BOX_N];
    BoxIndex at = box_index(to.box, output / per_box);
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    constexpr int in_flight = 8;
    S sum = 0;
    for (int first = threadIdx.y; first < to.splits; first += in_flight * blockDim.y) {
#pragma unroll
        for (int i = 0; i < in_flight; i++) {
            int split = first + i * blockDim.y;
            const S *partial = static_cast<const S *>(to.partials) + split * to.count + output;
            sum += split < to.splits && output < to.count ? __ldcg(partial) : S(0);
        }
    }
    S *mine = &sums[threadIdx.y * blockDim.x + threadIdx.x];
    for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
        if (threadIdx.y >= half && threadIdx.y < 2 * half) *mine = sum;
        __syncthreads();
        if (threadIdx.y < half) sum += mine[half * blockDim.x];
    }
    if (threadIdx.y == 0 && output < to.count) finish_sum(to, at, output % per_box, sum);
}

template <class S> cudaError_t launch_sum(const Results &to, bool early, cudaStream_t stream) {
    unsigned y = 1;
    while (y < sum_threads / 8 && y * 8 < unsigned(to.splits)) y *= 2;
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    dim3 block(sum_threads / y, y), grid(unsigned(gl_ceil_div(to.count, block.x)));
    cudaLaunchConfig_t config = {grid, block, 0, stream, &attribute, early ? 1u : 0u};
    return cudaLaunchKernelEx(&config, sum_splits_kernel<S>, to);
}

} // namespace

cudaError_t launch_long_k(const gl_gemm_problem &p, const gl_shape_plan &plan, void *workspace,
                          cudaStream_t stream) {
    const gl_shape_box &box = plan.box;
    bool row_major = gl_is_row_major(p.epilogue.out, p.n);
    Job job = {{make_staged(p, plan, GL_IMAGE_A), make_staged(p, plan, GL_IMAGE_B)},
               {},
               p.k,
               box.count[GL_BOX_K] / plan.splits,
               int(box.count[GL_BOX_K] % plan.splits),
               {},
               plan.b_mirrors_a,
               {box, p.m, p.n, plan.blocks * box.size[GL_BOX_M] * box.size[GL_BOX_N], p.epilogue,
                row_major, gl_make_divisor(box.size[row_major ? GL_BOX_N : GL_BOX_M]), plan.splits,
                workspace}};
    for (Staged &x : job.operands)
        if (x.image.inner.count > 1) x.inner_bytes = 0; // which keeps it from BoxStream's short way
    return with_tile(p.a.dtype, plan.tile, [&](auto *tile) {
        using Tile = std::remove_pointer_t<decltype(tile)>;
        job.frame = make_frame<Tile>(plan);
        job.k_per_step = gl_make_divisor(box.slices * Tile::depth);
        // Always the device's limit, so that threads with different plans do not undo each other.
        cudaError_t error = cudaFuncSetAttribute(
            long_k_kernel<Tile>, cudaFuncAttributeMaxDynamicSharedMemorySize, plan.shared_limit);
        if (error) return error;
        void *arguments[] = {&job};
        error = cudaLaunchKernel(long_k_kernel<Tile>, dim3(unsigned(plan.blocks), plan.splits),
                                 threads, arguments, plan.shared_bytes, stream);
        if (error || plan.splits == 1) return error;
        return launch_sum<typename Tile::S>(job.results, plan.early_launch, stream);
    });
}

} // namespace gl
