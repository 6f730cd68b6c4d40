// A few float32 rows times a large matrix. With up to 16 multiply-adds for each element, staging
// that matrix in shared memory would cost more instructions than the memory's speed leaves time
// for. Loads of single elements are coalesced at any alignment.
#include <cuda_pipeline.h>

#include "kernels/epilogue.cuh"
#include "kernels/register_tile.cuh"

namespace gl {
namespace {

constexpr int warps = GL_FEW_ROWS_WARPS, threads = warps * GL_WARP;
constexpr int cols = GL_FEW_ROWS_COLS, in_flight = GL_FEW_ROWS_ROUND;

struct Job {
    gl_matrix a, b;
    int m, n, k, depth;
    float *partials; // slices x m x n
};

// A thread's sums for four rows.
using Quad = float[4 * cols];

// Lays a slice of the rows out as [quad][k][4], with zeros past m and k, so that one load gives a
// thread four rows.
__device__ void stage_rows(const Job &job, int quads, int first, float4 *rows) {
    const float *a = static_cast<const float *>(job.a.data);
    for (int quad = 0; quad < quads; quad++) {
        int i = 4 * quad + threadIdx.x % 4;
#pragma unroll 4
        for (int l = threadIdx.x / 4; l < job.depth; l += threads / 4) {
            float *to = &rows[quad * job.depth + l].x + i % 4;
            if (i < job.m && first + l < job.k)
                __pipeline_memcpy_async(to, a + offset_of(job.a, 0, i, first + l), sizeof(float));
            else
                *to = 0;
        }
    }
    __pipeline_commit();
}

// Leaves the warp's total of sums[i] in lanes 2i and 2i + 1, halving the values at each exchange.
__device__ __forceinline__ float add_across_lanes(Quad &sums) {
#pragma unroll
    for (int half = 8; half > 0; half /= 2) {
        bool upper = threadIdx.x & 2 * half;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (i >= half) continue;
            float kept = upper ? sums[i + half] : sums[i], sent = upper ? sums[i] : sums[i + half];
            sums[i] = kept + __shfl_xor_sync(~0u, sent, 2 * half);
        }
    }
    return sums[0] + __shfl_xor_sync(~0u, sums[0], 1);
}

template <int Quads, bool AlongK>
__global__ void __launch_bounds__(threads, GL_FEW_ROWS_RESIDENTS)
    few_rows_kernel(const __grid_constant__ Job job) {
    extern __shared__ float4 rows[];
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    constexpr int step = AlongK ? GL_WARP : 1, apart = AlongK ? 1 : GL_WARP;
    const int warp = warp_index(), lane = threadIdx.x % GL_WARP, width = gl_few_rows_width(AlongK);
    const int first = blockIdx.y * job.depth, depth = min(job.depth, job.k - first);
    const int64_t k_stride = AlongK ? 1 : job.b.rs, col_stride = AlongK ? job.b.cs : 1;
    float *partials = job.partials + int64_t(blockIdx.y) * job.m * job.n;
    stage_rows(job, Quads, first, rows);

    bool staged = false;
    int left = (AlongK ? warp * gridDim.x + blockIdx.x : blockIdx.x) * width;
    do {
        const int j = left + (AlongK ? 0 : lane);
        Quad sums[Quads] = {};
        int start = 0;
        do {
            const int l = start + (AlongK ? lane : warp * in_flight);
            const float *b =
                static_cast<const float *>(job.b.data) + (first + l) * k_stride + j * col_stride;
            float x[in_flight][cols];
            auto load = [&](bool whole) {
#pragma unroll
                for (int u = 0; u < in_flight; u++)
#pragma unroll
                    for (int c = 0; c < cols; c++)
                        x[u][c] = whole || (l + u * step < depth && j + c * apart < job.n)
                                      ? __ldg(b + u * step * k_stride + c * apart * col_stride)
                                      : 0;
            };
            // Two copies, since the tests for an edge cost a third as much as the arithmetic.
            if (start + gl_few_rows_round(AlongK) <= depth && left + width <= job.n)
                load(true);
            else
                load(false);
            if (!staged) { // every warp gets here once, with its first loads on their way
                __pipeline_wait_prior(0);
                __syncthreads();
                staged = true;
            }
#pragma unroll
            for (int u = 0; u < in_flight; u++)
#pragma unroll
                for (int quad = 0; quad < Quads; quad++) {
                    float4 four = rows[quad * job.depth + l + u * step];
                    const float a[] = {four.x, four.y, four.z, four.w};
#pragma unroll
                    for (int i = 0; i < 4 * cols; i++)
                        sums[quad][i] = fmaf(a[i / cols], x[u][i % cols], sums[quad][i]);
                }
        } while ((start += gl_few_rows_round(AlongK)) < depth);

#pragma unroll
        for (int quad = 0; quad < Quads; quad++) {
            auto store = [&](int row, int column, float sum) {
                if (4 * quad + row < job.m && left + column < job.n)
                    partials[(4 * quad + row) * job.n + left + column] = sum;
            };
            if constexpr (AlongK) {
                float sum = add_across_lanes(sums[quad]);
                if (lane % 2 == 0) store(lane / 2 / cols, lane / 2 % cols, sum);
            } else {
                constexpr int each = 4 * cols * GL_WARP;
                float *of_warps = &rows->x;
                __syncthreads();
#pragma unroll
                for (int i = 0; i < 4 * cols; i++)
                    of_warps[warp * each + i * GL_WARP + lane] = sums[quad][i];
                __syncthreads();
                for (int at = threadIdx.x; at < each; at += threads) {
                    float sum = 0;
                    for (int w = 0; w < warps; w++) sum += of_warps[w * each + at];
                    store(at / width, at % width, sum);
                }
            }
        }
    } while (AlongK && (left += warps * gridDim.x * width) < job.n);
}

__global__ void __launch_bounds__(threads)
    add_slices_kernel(const __grid_constant__ gl_epilogue epilogue, const float *partials, int n,
                      int slices) {
    int i = blockIdx.y, j = blockIdx.x * threads + threadIdx.x;
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    if (j >= n) return;
    float sum = 0;
#pragma unroll 8
    for (int64_t slice = 0; slice < slices; slice++)
        sum += __ldcg(partials + (slice * gridDim.y + i) * n + j);
    finish_and_store(epilogue, sum, 0, i, j);
}

template <bool AlongK> auto kernel_for(int m) {
    return m <= 4    ? few_rows_kernel<1, AlongK>
           : m <= 8  ? few_rows_kernel<2, AlongK>
           : m <= 12 ? few_rows_kernel<3, AlongK>
                     : few_rows_kernel<4, AlongK>;
}

} // namespace

cudaError_t launch_few_rows(const gl_gemm_problem &p, const gl_few_rows_plan &plan, void *workspace,
                            cudaStream_t stream) {
    Job job = {p.a, p.b, int(p.m), int(p.n), int(p.k), plan.depth, static_cast<float *>(workspace)};
    auto kernel = plan.along_k ? kernel_for<true>(job.m) : kernel_for<false>(job.m);
    cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             plan.shared_limit);
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t multiply = {dim3(plan.blocks, plan.slices), threads,
                                   size_t(plan.shared_bytes), stream};
    cudaLaunchConfig_t add = {
        dim3(gl_ceil_div(p.n, threads), job.m), threads, 0, stream, &early, plan.early_launch};
    if (!error) error = cudaLaunchKernelEx(&multiply, kernel, job);
    if (!error)
        error = cudaLaunchKernelEx(&add, add_slices_kernel, p.epilogue, job.partials, job.n,
                                   plan.slices);
    return error;
}

} // namespace gl
