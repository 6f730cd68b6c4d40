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

// A tile's terms come with its first step. They are read after its last has been released, so they
// need more places than there are stages.
constexpr unsigned PLACES = 8;
static_assert(PLACES > hopper::STAGES + 1);

struct Shared {
    hopper::Stages stages;
    alignas(128) gl_point_terms terms[PLACES][TILE];
};

// Left alone, the two warpgroups would keep in step. So each starts a tile only once the other has
// started so many steps of its own, which take about as long as sifting does.
constexpr int HEAD_START = 2;

__device__ __forceinline__ void await_turn(int group) {
    asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}

__device__ __forceinline__ void pass_turn(int group) {
    asm volatile("bar.arrive %0, 256;" ::"r"(1 + (group ^ 1)) : "memory");
}

__global__ void __launch_bounds__(threads, 1) sift_on_hopper(const __grid_constant__ Filter x) {
    extern __shared__ __align__(1024) char memory[];
    Ring ring = {shared_address(memory)};
    if (threadIdx.x == 0) init_barriers(ring);
    ptx::publish_barriers();
    __syncthreads();
    ptx::await_published_barriers();

    int warp = warp_index();
    auto &terms = reinterpret_cast<Shared *>(memory)->terms;
    unsigned done = 0; // tiles
    if (warp == MULTIPLYING_WARPS) {
        auto copier = [&](Tile own, Tile partners) {
            return [&, own, partners, tile = 0, column = 0](int step, Ring ring) mutable {
                if (column == 0) {
                    ptx::expect(ring.full(), sizeof *terms);
                    ptx::copy_bulk(shared_address(terms[done++ % PLACES]), x.terms_of(own, tile++),
                                   sizeof *terms, ring.full());
                }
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
    int group = warp / 4, passing_step = min(x.steps, HEAD_START) - 1;
    if (group == 1) pass_turn(group);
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
                if (step == passing_step) pass_turn(group);
                ptx::wgmma_wait<1>();
            };
            await_turn(group);
            consume_tile(ring, x.steps, group, start, [] {}, [&] { ptx::wgmma_wait<0>(sum); });
            sieve.add(sum, tile, terms[done++ % PLACES]);
        }
        if (index < x.shares.count) sieve.store();
    }
    if (group == 0) await_turn(group);
}

} // namespace
} // namespace gl::nearest

cudaError_t gl_launch_hopper_filter(const gl_nearest_panel *x, cudaStream_t stream) {
    using namespace gl;
    using namespace gl::nearest;
    Filter filter(*x);
    constexpr int bytes = sizeof(Shared);
    return launch(sift_on_hopper,
                  {hopper::blocks_for(filter.shares.count, x->multiprocessors), threads, bytes,
                   bytes, false, PAIR},
                  stream, filter);
}
