// A persistent kernel: each block takes every gridDim.x-th tile of every k split.
#include "cuda/gemm/onchip/plan.h"

#include "cuda/device/launch.cuh"
#include "cuda/device/tile_order.cuh"
#include "cuda/gemm/epilogue/split_k_reduce.cuh"
#include "cuda/gemm/onchip/cluster_reduce.cuh"
#include "cuda/gemm/onchip/epilogue.cuh"
#include "cuda/gemm/onchip/mainloop.cuh"

namespace gl::onchip {
namespace {

// A product is one k split of one matrix of the batch, and a matrix's splits are numbered
// consecutively. Splits that are reduced within a cluster count as one.
struct Job {
    OperandLayout a, b;
    const char *a_data, *b_data;
    int64_t a_matrix_bytes, b_matrix_bytes, m, n;
    gl_epilogue epilogue; // indexed by product
    TileOrder tiles;
    gl_wide_divisor k_splits;
    int k, split_depth, cluster;
    gl_onchip_store store_path;

    template <class Shape> __device__ __forceinline__ Outputs outputs(Tile tile) const {
        int64_t top = int64_t(tile.row) * Shape::side, left = int64_t(tile.column) * Shape::side;
        return {tile.product, top, left, int(gl_min(m - top, Shape::side)),
                int(gl_min(n - left, Shape::side))};
    }

    template <class Shape>
    __device__ __forceinline__ TileOperands operands(Tile tile, int rank) const {
        Outputs o = outputs<Shape>(tile);
        int64_t matrix = tile.product;
        int start = (gl_take_wide_digit(&matrix, &k_splits) + rank) * split_depth;
        return {a_data + matrix * a_matrix_bytes + o.top * a.row_bytes + start * a.k_bytes,
                b_data + matrix * b_matrix_bytes + o.left * b.row_bytes + start * b.k_bytes, o.rows,
                o.columns, min(k - start, split_depth)};
    }
};

template <class Shape, bool TriesTwoParts>
__global__ void __launch_bounds__(Shape::threads, gl_onchip_resident(Shape::side, Shape::half))
    onchip_kernel(const __grid_constant__ Job job) {
#if GL_HAS_ONCHIP_CODE
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
    if (TriesTwoParts) return __trap();
#endif
    extern __shared__ __align__(1024) char memory[];
    pdl_launch_dependents();
    ClusterReduction<Shape> cluster(job.cluster, shared_address(memory));
    Mainloop<Shape, TriesTwoParts> mainloop(job.a, job.b, shared_address(memory));
    Tile own = job.tiles.tile(blockIdx.x >> (__ffs(job.cluster) - 1)), next;
#pragma unroll 1
    for (int index = blockIdx.x + gridDim.x;; index += gridDim.x, own = next) {
        typename Shape::Sums sum;
        bool more = index < job.tiles.count;
        mainloop.multiply(
            sum, [&] { return job.operands<Shape>(own, cluster.rank()); },
            [&] {
                return more ? job.operands<Shape>(next = job.tiles.tile(index), 0) : TileOperands{};
            });
        if (cluster.reduce(sum))
            store_tile<Shape>(sum, job.epilogue, job.store_path, job.outputs<Shape>(own),
                              shared_address(memory));
        if (!more) break;
    }
    await_stores();
#else
    __trap(); // reached only if the driver is told to ignore machine code, and compiles PTX
#endif
}

template <class Shape>
cudaError_t launch_shape(const Job &job, const gl_onchip_plan &plan, cudaStream_t stream) {
    Launch shape = {unsigned(plan.blocks), Shape::threads, Shape::shared_bytes,
                    Shape::shared_bytes,   false,          job.cluster};
    return launch(plan.tries_two_parts ? onchip_kernel<Shape, !Shape::half>
                                       : onchip_kernel<Shape, false>,
                  shape, stream, job);
}

auto launcher_for(int side, bool half, int64_t n) {
    if (side == 64) return half ? launch_shape<Shape<64, true>> : launch_shape<Shape<64, false>>;
    if (half) return launch_shape<Shape<128, true>>;
    return n <= 96 ? launch_shape<Shape<128, false, 96>> : launch_shape<Shape<128, false>>;
}

} // namespace
} // namespace gl::onchip

cudaError_t gl_launch_onchip(const gl_gemm_problem *p, const gl_onchip_plan *plan, void *workspace,
                             cudaStream_t stream) {
    using namespace gl;
    bool half = gl_has_half_inputs(p);
    int k_splits = plan->k_splits / plan->cluster; // that the second kernel adds
    gl_epilogue e = k_splits > 1 ? raw_sums(*p, workspace) : p->epilogue;
    int64_t products = p->batch * k_splits;
    onchip::Job job = {onchip::OperandLayout::of(p->a, p->m, p->k, half),
                       onchip::OperandLayout::of(gl_matrix_transposed(p->b), p->n, p->k, half),
                       static_cast<const char *>(p->a.data),
                       static_cast<const char *>(p->b.data),
                       p->a.bs * gl_dtype_size(p->a.dtype),
                       p->b.bs * gl_dtype_size(p->b.dtype),
                       p->m,
                       p->n,
                       e,
                       TileOrder::of(products, gl_ceil_div(p->m, plan->side),
                                     gl_ceil_div(p->n, plan->side), p->triangle),
                       gl_make_wide_divisor(k_splits),
                       int(p->k),
                       int(plan->split_depth),
                       plan->cluster,
                       gl_onchip_store_for(&e, products, p->m, p->n)};
    cudaError_t error = onchip::launcher_for(plan->side, half, p->n)(job, *plan, stream);
    if (error || k_splits == 1) return error;
    return split_k_reduce(*p, workspace, k_splits, nullptr, plan->use_pdl, stream);
}
