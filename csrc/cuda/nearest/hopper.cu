// The filter on Hopper's main loop. The multiplying warps sift their own sums, one warpgroup while
// the other has the tensor cores.
#include "cuda/device/hopper/ring.cuh"
#include "cuda/device/launch.cuh"
#include "cuda/device/warp.cuh"
#include "cuda/nearest/bins.cuh"

namespace gl::nearest {
namespace {

using hopper::Ring, hopper::PAIR, hopper::MULTIPLYING_WARPS;
static_assert(STEP_BYTES == hopper::STEP_BYTES && ROW_BYTES == hopper::ROW_BYTES);

constexpr int threads = (MULTIPLYING_WARPS + 1) * GL_WARP;

__global__ void __launch_bounds__(threads, 1) sift_on_hopper(const __grid_constant__ Filter x) {
    extern __shared__ __align__(1024) char memory[];
    Ring ring = {shared_address(memory)};
    if (threadIdx.x == 0) init_barriers(ring);
    ptx::publish_barriers();
    __syncthreads();
    ptx::await_published_barriers();

    int warp = warp_index();
    if (warp == MULTIPLYING_WARPS) {
        auto copier = [&](Tile own, Tile partners) {
            return [&x, own, partners, column = 0](int step, Ring ring) mutable {
                hopper::copy_step(ring.a(), x.queries_of(own) + column * STEP_BYTES,
                                  own.row == partners.row, ring.full());
                hopper::copy_step(ring.b(), x.points_of(own) + step * STEP_BYTES,
                                  own.column == partners.column, ring.full());
                if (++column == x.steps) column = 0;
            };
        };
        if (threadIdx.x % GL_WARP == 0) fill_ring(ring, x.shares, x.span_tiles * x.steps, copier);
        return;
    }
    for (int index = blockIdx.x; hopper::pair_has(index, x.shares.count); index += gridDim.x) {
        Sieve sieve(x, x.shares.tile(min(index, x.shares.count - 1)));
#pragma unroll 1
        for (int tile = 0; tile < x.span_tiles; tile++) {
            float sum[64];
            auto start = [&](int step, ptx::Descriptor a, ptx::Descriptor b) {
#pragma unroll
                for (int i = 0; i < GL_FILTER_STEP / 16; i++)
                    ptx::wgmma<__half>(sum, a + 2 * i, b + 2 * i, step > 0 || i > 0);
                ptx::wgmma_commit();
                ptx::wgmma_wait<1>();
            };
            sieve.load_terms(tile);
            consume_tile(ring, x.steps, warp / 4, start, [] {}, [&] { ptx::wgmma_wait<0>(sum); });
            sieve.add(sum, tile);
        }
        if (index < x.shares.count) sieve.store();
    }
}

} // namespace
} // namespace gl::nearest

cudaError_t gl_launch_hopper_filter(const gl_nearest_panel *x, cudaStream_t stream) {
    using namespace gl;
    using namespace gl::nearest;
    Filter filter(*x);
    constexpr int bytes = sizeof(hopper::Stages);
    return launch(sift_on_hopper,
                  {hopper::blocks_for(filter.shares.count, x->multiprocessors), threads, bytes,
                   bytes, false, PAIR},
                  stream, filter);
}
