// Tiny batches and tall products. A block copies its boxes of a, b, c and bias to shared memory,
// builds the finished outputs there, and copies them out. Blocks are small and many, so that one's
// copies overlap another's arithmetic.
#include "kernels/epilogue.cuh"
#include "kernels/register_tile.cuh"

namespace gl {
namespace {

constexpr int threads = GL_SHORT_K_THREADS;

template <class S> struct Job {
    Staged operands[GL_IMAGE_COUNT];
    gl_shape_box box;
    TileFrame frame;
    int64_t batch, m, n;
    S alpha, beta;
    gl_activation activation;
    bool plain; // no c, bias or activation, and a result of the inputs' type
};

// Calls f with a value of the C++ type of `dtype`, which is float64 exactly if S is.
template <class S, class F> __device__ __forceinline__ void with_stored_type(gl_dtype dtype, F f) {
    if constexpr (sizeof(S) == 8)
        f(double{});
    else if (dtype == GL_F32)
        f(float{});
    else if (dtype == GL_F16)
        f(__half{});
    else
        f(__nv_bfloat16{});
}

// One copy of the long formula, instead of one for each sum of each tile.
template <class S> __device__ __noinline__ S gelu(S x) { return activate(GL_GELU, x); }

template <class T, class Tile>
__device__ __forceinline__ void store_tile(const Tile &tile, const gl_image &image, int place) {
    for_each_sum<Tile>([&](int r, int c) {
        int at = place + tile.row(r) * image.step[1] + tile.col(c) * image.step[2];
        if (tile.row(r) < tile.frame.m && tile.col(c) < tile.frame.n)
            shared_at<T>(at) = round_to<T>(tile.sum[r][c]);
    });
}

// The shared epilogue, with each choice made once for the whole tile.
template <class Tile>
__device__ __forceinline__ void finish_tile(const Job<typename Tile::S> &job, const int *places,
                                            int matrix, Tile &tile) {
    using S = typename Tile::S;
#pragma unroll 1
    for (int which = GL_IMAGE_C; which <= GL_IMAGE_BIAS; which++) {
        const Staged &x = job.operands[which];
        if (!x.data) continue;
        S scale = which == GL_IMAGE_C ? job.beta : S(1);
        int place = (which == GL_IMAGE_C ? places[GL_IMAGE_C] : places[GL_IMAGE_BIAS]) +
                    matrix * x.image.step[0];
        with_stored_type<S>(x.dtype, [&](auto zero) {
            for_each_sum<Tile>([&](int r, int c) {
                int at = place + min(tile.row(r), job.frame.m - 1) * x.image.step[1] +
                         min(tile.col(c), job.frame.n - 1) * x.image.step[2];
                S addend = round_to<S>(shared_at<decltype(zero)>(at));
                tile.sum[r][c] = fma(scale, addend, tile.sum[r][c]);
            });
        });
    }
    if (job.activation == GL_RELU)
        for_each_sum<Tile>(
            [&](int r, int c) { tile.sum[r][c] = activate(GL_RELU, tile.sum[r][c]); });
    if (job.activation == GL_GELU)
        for_each_sum<Tile>([&](int r, int c) { tile.sum[r][c] = gelu(tile.sum[r][c]); });
}

template <class Tile>
__device__ __forceinline__ void multiply_box(const Job<typename Tile::S> &job, const int *places,
                                             int matrices) {
    using S = typename Tile::S;
    const gl_image &a = job.operands[GL_IMAGE_A].image, &b = job.operands[GL_IMAGE_B].image;
    const Staged &out = job.operands[GL_IMAGE_OUT];
    int k = job.box.size[GL_BOX_K], copies = job.box.copies;
    int items = job.frame.tiles_m.value * job.frame.tiles_n.value * copies;
    // Every loop runs alike in all lanes of a warp, which keeps its counters out of their
    // registers.
    constexpr int per_warp = GL_WARP / Tile::lanes;
#pragma unroll 1
    for (int first = warp_index() * per_warp; first < items; first += threads / Tile::lanes) {
        int copy = first + threadIdx.x % per_warp;
        int tile_n = take_digit(copy, job.frame.tiles_n);
        int tile_m = take_digit(copy, job.frame.tiles_m);
#pragma unroll 1
        for (int base = 0; base < matrices; base += copies) {
            int matrix = min(base + copy, matrices - 1);
            Tile tile = {job.frame, tile_m, tile_n, {}};
            tile.multiply(places[GL_IMAGE_A] + matrix * a.step[0],
                          places[GL_IMAGE_B] + matrix * b.step[0], unsigned(k) / Tile::depth, 1,
                          unsigned(k) % Tile::depth);
            for_each_sum<Tile>(
                [&](int r, int c) { tile.sum[r][c] = fma(job.alpha, tile.sum[r][c], S(0)); });
            bool wanted = copy < copies && base + copy < matrices;
            int place = places[GL_IMAGE_OUT] + matrix * out.image.step[0];
            if (job.plain) {
                if (wanted) store_tile<typename Tile::Element>(tile, out.image, place);
                continue;
            }
            finish_tile(job, places, matrix, tile);
            if (wanted)
                with_stored_type<S>(out.dtype, [&](auto zero) {
                    store_tile<decltype(zero)>(tile, out.image, place);
                });
        }
    }
}

template <class Tile>
constexpr int resident_blocks = Tile::rows * Tile::cols * sizeof(typename Tile::S) > 64 ? 5 : 8;

template <class Tile>
__global__ void __launch_bounds__(threads, resident_blocks<Tile>)
    short_k_kernel(const __grid_constant__ Job<typename Tile::S> job) {
    BoxIndex at = box_index(job.box, blockIdx.x);
    auto load = [&](const Staged &x) {
        uintptr_t origin = x.origin(at);
        load_box<threads>(x, origin, x.place_of(origin));
        return x.place_of(origin);
    };
    const Staged &out = job.operands[GL_IMAGE_OUT];
    int places[GL_IMAGE_COUNT] = {load(job.operands[GL_IMAGE_A]), load(job.operands[GL_IMAGE_B]), 0,
                                  0, out.place_of(out.origin(at))};
#pragma unroll 1
    for (int which = GL_IMAGE_C; !job.plain && which <= GL_IMAGE_BIAS; which++) {
        if (!job.operands[which].data) continue;
        places[GL_IMAGE_BIAS] = load(job.operands[which]);
        if (which == GL_IMAGE_C) places[GL_IMAGE_C] = places[GL_IMAGE_BIAS];
    }
    __pipeline_commit();

    auto within = [&](int axis, uint32_t index, int64_t whole) {
        return int(gl_min(job.box.size[axis], whole - int64_t(index) * job.box.size[axis]));
    };
    int matrices = within(GL_BOX_BATCH, at.batch, job.batch);
    __pipeline_wait_prior(0);
    __syncthreads();
    multiply_box<Tile>(job, places, matrices);
    __syncthreads();
    store_box<threads>(out, out.origin(at), matrices, within(GL_BOX_M, at.m, job.m),
                       within(GL_BOX_N, at.n, job.n));
}

} // namespace

cudaError_t launch_short_k(const gl_gemm_problem &p, const gl_shape_plan &plan,
                           cudaStream_t stream) {
    const gl_epilogue &e = p.epilogue;
    bool plain =
        !e.c.data && !e.bias.data && e.activation == GL_IDENTITY && e.out.dtype == p.a.dtype;
    return with_tile(p.a.dtype, plan.tile, [&](auto *tile) {
        using Tile = std::remove_pointer_t<decltype(tile)>;
        using S = typename Tile::S;
        Job<S> job = {{},  plan.box,   make_frame(plan), p.batch,      p.m,
                      p.n, S(e.alpha), S(e.beta),        e.activation, plain};
        for (int which = 0; which < GL_IMAGE_COUNT; which++)
            job.operands[which] = make_staged(p, plan, which);
        void *arguments[] = {&job};
        return cudaLaunchKernel(short_k_kernel<Tile>, unsigned(plan.blocks), threads, arguments,
                                plan.shared_bytes, stream);
    });
}

} // namespace gl
