// A block copies its tiles of a, b, c and bias to shared memory, computes the outputs there, and
// copies them out. There is no pipeline: blocks are small and many, so one's copies overlap
// another's arithmetic. Memory bandwidth leaves time for only a few instructions a byte, so all
// that can be is precomputed on the host, or once for a thread.
#include "cuda/device/epilogue.cuh"
#include "cuda/device/launch.cuh"
#include "cuda/gemm/block_tile/register_tile.cuh"
#include "cuda/gemm/short_k/plan.h"

namespace gl {
namespace {

constexpr int threads = GL_SHORT_K_THREADS;

template <class S> struct Job {
    Operand operands[GL_SMEM_OPERANDS];
    gl_block_tile block_tile;
    TileGeometry geometry;
    int last_size[GL_AXIS_K];             // of the last block tile along each axis
    int subtile_stride[GL_SMEM_OPERANDS]; // in shared memory, from one subtile to the next
    S alpha, beta;
    gl_activation activation;
    gl_access access[GL_SMEM_OPERANDS];
    int first_addend, inputs; // c and bias are present in this range of operands
    bool plain;               // the sums are the result
};

// Where a thread's outputs lie in the shared-memory tile of c, bias or out.
struct OutputAddresses {
    const gl_smem_layout &layout;
    int first;       // the address of sum[0][0] in the first subtile
    int subtile;     // the warp-uniform offset of the current subtile
    uint32_t inside; // a bit for each sum that lies inside the block tile

    // Calls f(r, c, address, inside) for every Size-th sum.
    template <int Size, class Tile, class F>
    __device__ __forceinline__ void visit(const Tile &tile, F f) const {
        int across[Tile::cols];
#pragma unroll
        for (int c = 0; c < Tile::cols; c++)
            across[c] =
                Size > 1 ? subtile + tile.col(c / Size * Size) * int(sizeof(typename Tile::Element))
                         : opaque(subtile + tile.col(c) * layout.step[2]);
        for_each_sum<Tile>([&](int r, int c) {
            int row = opaque(first + tile.row(r) * layout.step[1]);
            if (c % Size == 0) f(r, c, row + across[c], bool(inside >> (r * Tile::cols + c) & 1));
        });
    }
};

template <class T, int Size, class Tile>
__device__ __forceinline__ void store_tile(const Tile &tile, OutputAddresses addresses) {
    addresses.visit<Size>(tile, [&](int r, int c, int at, bool inside) {
        Vec<T, Size> vec;
#pragma unroll
        for (int i = 0; i < Size; i++) vec.v[i] = round_to<T>(tile.sum[r][c + i]);
        if (inside) shared_at<Vec<T, Size>>(at) = vec;
    });
}

template <class T, int Size, class Tile, class S>
__device__ __forceinline__ void add_to_tile(Tile &tile, S scale, OutputAddresses addresses) {
    addresses.visit<Size>(tile, [&](int r, int c, int at, bool inside) {
        if (inside)
            load_vec<T, Size>(at, [&](int i, S x) {
                tile.sum[r][c + i] = add_scaled(scale, x, tile.sum[r][c + i]);
            });
    });
}

// The epilogue of device/epilogue.cuh, branching once for the whole register tile.
template <class Tile>
__device__ __forceinline__ void tile_epilogue(const Job<typename Tile::S> &job, Tile &tile,
                                              int c_at, int bias_at, int subtile, uint32_t inside) {
    using S = typename Tile::S;
    for_each_sum<Tile>(
        [&](int r, int c) { tile.sum[r][c] = add_scaled(job.alpha, tile.sum[r][c], S(0)); });
#pragma unroll 1
    for (int which = job.first_addend; which < job.inputs; which++) {
        const Operand &x = job.operands[which];
        S scale = which == GL_SMEM_C ? job.beta : S(1);
        OutputAddresses addresses = {x.layout, which == GL_SMEM_C ? c_at : bias_at,
                                     subtile * job.subtile_stride[which], inside};
        if (Tile::vec_size > 1 && job.access[which] == GL_VEC_ACROSS)
            add_to_tile<typename Tile::Element, Tile::vec_size>(tile, scale, addresses);
        else
            with_stored_type<S>(x.dtype, [&](auto zero) {
                add_to_tile<decltype(zero), 1>(tile, scale, addresses);
            });
    }
    activate<Code::trivial>(job.activation, tile.sum);
}

// Computes one register tile in every subtile.
template <class Tile>
__device__ __forceinline__ void multiply_item(const Job<typename Tile::S> &job,
                                              const int *tile_starts, int matrix, bool wanted) {
    using S = typename Tile::S;
    int tile_n = gl_take_digit(&matrix, job.geometry.n.tiles),
        tile_m = gl_take_digit(&matrix, job.geometry.m.tiles);
    auto matrix_in = [&](int which) {
        return tile_starts[which] + matrix * job.operands[which].layout.step[0];
    };
    Tile tile(job.geometry, tile_m, tile_n, matrix_in(GL_SMEM_A), matrix_in(GL_SMEM_B));
    auto tile_in = [&](int which) {
        const int32_t *step = job.operands[which].layout.step;
        return keep_in_register(matrix_in(which) + tile.top * step[1] + tile.left * step[2]);
    };
    int out_at = tile_in(GL_SMEM_OUT), c_at = 0, bias_at = 0;
    if (job.inputs > GL_SMEM_C) c_at = tile_in(GL_SMEM_C), bias_at = tile_in(GL_SMEM_BIAS);
    uint32_t cols = 0, rows = 0;
#pragma unroll
    for (int c = 0; c < Tile::cols; c++)
        cols |= uint32_t(tile.left + tile.col(c) < job.geometry.n.length) << c;
#pragma unroll
    for (int r = 0; r < Tile::rows; r++)
        rows |= uint32_t(tile.top + tile.row(r) < job.geometry.m.length) << r * Tile::cols;
    uint32_t inside = keep_in_register(wanted ? rows * cols : 0);

    unsigned k = job.block_tile.size[GL_AXIS_K];
    const Operand &out = job.operands[GL_SMEM_OUT];
#pragma unroll 1
    for (int subtile = 0; subtile < job.block_tile.repeats; subtile++) {
        for_each_sum<Tile>([&](int r, int c) { tile.sum[r][c] = 0; });
        tile.multiply(opaque(subtile * job.subtile_stride[GL_SMEM_A]),
                      opaque(subtile * job.subtile_stride[GL_SMEM_B]), k / Tile::depth,
                      k % Tile::depth);
        if (!job.plain) tile_epilogue(job, tile, c_at, bias_at, subtile, inside);
        OutputAddresses addresses = {out.layout, out_at,
                                     opaque(subtile * job.subtile_stride[GL_SMEM_OUT]), inside};
        if (Tile::vec_size > 1 && job.access[GL_SMEM_OUT] == GL_VEC_ACROSS)
            store_tile<typename Tile::Element, Tile::vec_size>(tile, addresses);
        else
            with_stored_type<S>(out.dtype,
                                [&](auto zero) { store_tile<decltype(zero), 1>(tile, addresses); });
    }
}

template <class Tile>
constexpr int resident_blocks = Tile::rows * Tile::cols * sizeof(typename Tile::S) > 64 ? 5 : 7;

template <class Tile>
__global__ void __launch_bounds__(threads, resident_blocks<Tile>)
    short_k_kernel(const __grid_constant__ Job<typename Tile::S> job) {
    TileIndex at = tile_index(job.block_tile, blockIdx.x);
    // Each half of the block copies different inputs, since address arithmetic is the main cost.
    __shared__ int tile_starts[GL_SMEM_OPERANDS];
    constexpr int loaders = GL_SHORT_K_LOADERS;
#pragma unroll 1
    for (int which = warp_index() / (loaders / GL_WARP); which < job.inputs;
         which += threads / loaders) {
        const Operand &x = job.operands[which];
        if (!x.data) continue;
        uintptr_t origin = x.origin(at);
        load_block_tile<loaders>(x, origin, x.smem_of(origin));
        if (threadIdx.x % loaders == 0) tile_starts[which] = x.smem_of(origin);
    }
    __pipeline_commit();

    const Operand &out = job.operands[GL_SMEM_OUT];
    if (threadIdx.x == 0) tile_starts[GL_SMEM_OUT] = out.smem_of(out.origin(at));
    auto within = [&](int axis, uint32_t index) {
        return index + 1 == uint32_t(job.block_tile.count[axis]) ? job.last_size[axis]
                                                                 : job.block_tile.size[axis];
    };
    int matrices = within(GL_AXIS_BATCH, at.batch);
    __pipeline_wait_prior(0);
    __syncthreads();
    // Every loop is warp-uniform, which keeps its counters in uniform registers.
    constexpr int per_warp = GL_WARP / Tile::lanes;
    int items = job.geometry.m.tiles.value * job.geometry.n.tiles.value *
                job.block_tile.subtile[GL_AXIS_BATCH];
#pragma unroll 1
    for (int first = warp_index() * per_warp; first < items; first += threads / Tile::lanes) {
        int item = first + threadIdx.x % per_warp;
        multiply_item<Tile>(job, tile_starts, min(item, items - 1), item < items);
    }
    __syncthreads();
    store_block_tile<threads>(out, out.origin(at), matrices, within(GL_AXIS_M, at.m),
                              within(GL_AXIS_N, at.n));
}

} // namespace
} // namespace gl

cudaError_t gl_launch_short_k(const gl_gemm_problem *p, const gl_short_k_plan *planned, void *,
                              cudaStream_t stream) {
    using namespace gl;
    if (planned->realigned.rows) return gl_launch_realigned(p, &planned->realigned, stream);
    const gl_block_tile_plan &plan = planned->tiling;
    const gl_epilogue &e = p->epilogue;
    bool plain = e.alpha == 1 && e.alpha_imag == 0 && gl_only_scales(&e);
    auto last = [&](int axis, int64_t whole) {
        return int(whole - (plan.block_tile.count[axis] - 1) * plan.block_tile.size[axis]);
    };
    return with_inexact_type(
        p->a.dtype, with_tile(plan.register_tile, [&](auto *tile) {
            using Tile = std::remove_pointer_t<decltype(tile)>;
            using S = typename Tile::S;
            Job<S> job = {
                {},
                plan.block_tile,
                make_geometry<Tile>(plan),
                {last(GL_AXIS_BATCH, p->batch), last(GL_AXIS_M, p->m), last(GL_AXIS_N, p->n)},
                {},
                scalar<S>(e.alpha, e.alpha_imag),
                scalar<S>(e.beta, e.beta_imag),
                e.activation,
                {},
                e.c.data ? GL_SMEM_C : GL_SMEM_BIAS,
                e.bias.data ? GL_SMEM_OUT
                : e.c.data  ? GL_SMEM_BIAS
                            : GL_SMEM_C,
                plain};
            job.geometry.conj_a = p->a.conj, job.geometry.conj_b = p->b.conj;
            for (int which = 0; which < GL_SMEM_OPERANDS; which++) {
                job.operands[which] = make_operand(*p, plan, which);
                job.access[which] = plan.access[which];
                int axis = plan.block_tile.repeat_axis;
                bool has_axis = !(which == GL_SMEM_A && axis == GL_AXIS_N) &&
                                !(which == GL_SMEM_B && axis == GL_AXIS_M);
                job.subtile_stride[which] =
                    has_axis ? plan.block_tile.subtile[axis] * plan.layouts[which].step[axis] : 0;
            }
            return launch(short_k_kernel<Tile>, {unsigned(plan.blocks), threads, plan.shared_bytes},
                          stream, job);
        }));
}
