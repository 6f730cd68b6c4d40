// The decomposition kernel: scales each row, writes its float16 halves, and gathers its statistics.
//
// A row's scale depends on all of it. So a team of warps, up to a whole cluster, holds a strip of
// 32 rows in registers while it reduces their ranges, and memory is read once. Only what exceeds
// the team's registers is read again.
#include <cooperative_groups.h>

#include "cuda/device/halves.cuh"
#include "cuda/device/hopper/ptx.cuh"
#include "cuda/gemm/fp16x2/statistics.cuh"

namespace gl::fp16x2 {
namespace {

constexpr int WARPS = 8, MAX_CLUSTER = 8;
static_assert(MAX_CLUSTER <= WARPS, "each warp tells one block");

// The index along k of element i of a lane's row. Any order within a step serves if a and b agree,
// and in this one four lanes' vectorized loads are adjacent.
__device__ int position(int chunk, int i) { return 4 * chunk + i % 4 + 16 * (i / 4); }

// `x` starts at the lane's first row and its first step. Past `rows` or `depth` is 0.
template <class T>
__device__ __forceinline__ void load(Fragment &fragment, gl_matrix x, int chunk, int rows,
                                     int depth) {
    using Quad = Vec<T, 4>;
    const T *data = static_cast<const T *>(x.data);
    bool aligned = rows >= 4 && depth >= HELD * STEP && uintptr_t(data) % sizeof(Quad) == 0;
    data += position(chunk, 0) * x.cs;
    depth -= position(chunk, 0);
    if (aligned && x.cs == 1 && x.rs % 4 == 0) {
#pragma unroll
        for (int row = 0; row < 4; row++, data += x.rs)
#pragma unroll
            for (int i = 0; i < LENGTH; i += 4) {
                Quad quad = *reinterpret_cast<const Quad *>(data + position(0, i));
                for (int j = 0; j < 4; j++) fragment[row][i + j] = float(quad.v[j]);
            }
    } else if (aligned && x.rs == 1 && x.cs % 4 == 0) {
#pragma unroll
        for (int i = 0; i < LENGTH; data += (position(0, i + 1) - position(0, i)) * x.cs, i++) {
            Quad quad = *reinterpret_cast<const Quad *>(data);
            for (int row = 0; row < 4; row++) fragment[row][i] = float(quad.v[row]);
        }
    } else {
#pragma unroll
        for (int i = 0; i < LENGTH; data += (position(0, i + 1) - position(0, i)) * x.cs, i++) {
            const T *element = data;
#pragma unroll
            for (int row = 0; row < 4; row++, element += x.rs)
                fragment[row][i] = row < rows && position(0, i) < depth ? float(*element) : 0.0f;
        }
    }
}

struct Exchange {
    Range of_warp[WARPS][STRIP], of_block[MAX_CLUSTER][STRIP];
    uint64_t delivered; // an mbarrier that counts the bytes of `of_block`
};

// The range of row `lane` over the whole team, merged in a fixed order.
__device__ Range reduce_range(Range own, int team_warps, Exchange &exchange) {
    auto &[of_warp, of_block, delivered] = exchange;
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    of_warp[warp][lane] = own;
    __syncthreads();
    Range range = Range::empty();
    for (int i = 0; i < team_warps; i++) range.merge(of_warp[(warp & -team_warps) + i][lane]);

    auto cluster = cooperative_groups::this_cluster();
    int blocks = cluster.num_blocks();
    if (blocks == 1) return range;
    ptx::await_published_barriers();
    uint32_t barrier = shared_address(&delivered);
    if (threadIdx.x == 0) ptx::arrive_expect_tx(barrier, blocks * sizeof of_block[0]);
    if (warp < blocks)
        ptx::st_async(
            shared_address(&of_block[cluster.block_rank()][lane]), barrier, warp,
            {range.largest, range.below_smallest, __float_as_uint(range.norm), range.tally});
    ptx::wait_cluster_scope(barrier, 0);
    range = Range::empty();
    for (int i = 0; i < blocks; i++) range.merge(of_block[i][lane]);
    return range;
}

__device__ __forceinline__ void store(const float *x, float scale, char *row, int position) {
    alignas(uint4) uint32_t high[4], low[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        // A quarter of remainders are ties. Rounded to even, a value that recurs, such as a
        // stencil's, would always err the same way. So ties are broken by position.
        float tilt = (i == 0 || i == 3 ? 1 : -1) * 0x1p-3f;
        cut_in_halves({x[2 * i] * scale, x[2 * i + 1] * scale}, high[i], low[i],
                      {LOW_SCALE + tilt, LOW_SCALE - tilt});
    }
    reinterpret_cast<uint4 *>(row)[position] = reinterpret_cast<uint4 &>(high);
    reinterpret_cast<uint4 *>(row)[position ^ 4] = reinterpret_cast<uint4 &>(low);
}

// Strips [0, b_strips) are b's and the rest a's. `team_warps`, a power of two, is how many warps
// of a block work on one strip; it is WARPS in a cluster.
__global__ void __launch_bounds__(WARPS * 32, 2)
    decompose_kernel(const __grid_constant__ Panel panel, int b_strips, int strips,
                     int team_warps) {
    pdl_launch_dependents_and_wait();
    auto cluster = cooperative_groups::this_cluster();
    int blocks = cluster.num_blocks();
    __shared__ Exchange exchange;
    if (blocks > 1) {
        if (threadIdx.x == 0) ptx::init_barrier(shared_address(&exchange.delivered), 1);
        ptx::publish_barriers();
    }

    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, chunk = lane % 4;
    int member = cluster.block_rank() * team_warps + warp % team_warps;
    int strip = blockIdx.x / blocks * (WARPS / team_warps) + warp / team_warps;
    int steps = strip < strips ? panel.steps : 0; // a spare warp only joins the barriers
    int is_a = strip >= b_strips,
        strips_per_product = (is_a ? panel.a : panel.b).tiles * STRIPS_PER_TILE;
    if (is_a) strip -= b_strips;
    int product = strip / strips_per_product, top = strip % strips_per_product * STRIP;
    int first_row = top + lane - chunk, depth = panel.depth(product);

    // Rounds go down k to find the range, and then back up to store. So round 0 is read only once,
    // and the others are reread while they are most likely to be in L2.
    int round_steps = blocks * team_warps * HELD, last = (panel.steps - 1) / round_steps;
    Range seen = Range::empty(); // this and the scale are of row `lane`
    float scale = 0;
    for (int round = -last; round <= last; round++) {
        int first_step = abs(round) * round_steps + member * HELD;
        // Hoisted out of this loop, addresses would be spilled to make room for `fragment`.
        ptx::make_opaque(first_row), ptx::make_opaque(is_a), ptx::make_opaque(product);
        const Operand &x = is_a ? panel.a : panel.b;
        gl_matrix source = panel.source(x, product, first_row);
        int start = first_step * STEP, rows = steps ? x.rows - first_row : 0;
        Fragment fragment;
        with_stored_type<float>(source.dtype, [&](auto type) {
            load<decltype(type)>(fragment, gl_matrix_at(source, 0, 0, start), chunk, rows,
                                 depth - start);
        });
        if (round <= 0) seen.merge(range_of(fragment));
        if (round < 0) continue;
        if (round == 0) {
            Range range = reduce_range(seen, team_warps, exchange);
            int exponent = scale_exponent(range);
            scale = power_of_two(exponent);
            if (member == 0 && steps)
                write_stats(range, exponent, depth, panel.is_normwise,
                            panel.statistics(x, product, 0) + top,
                            panel.strips(x, product, 0) + top / STRIP);
        }
        char *tile_rows = panel.parts(x, product, top / TILE) + first_row % TILE * ROW_BYTES;
#pragma unroll
        for (int row = 0; row < 4; row++) {
            float row_scale = __shfl_sync(WHOLE_WARP, scale, row, 4);
#pragma unroll
            for (int i = 0; i < HELD; i++)
                if (first_step + i < steps)
                    store(fragment[row] + 8 * i, row_scale,
                          tile_rows + int64_t(first_step + i) * STEP_BYTES + row * ROW_BYTES,
                          chunk ^ (first_row + row) % 8);
        }
    }
}

} // namespace

cudaError_t decompose_operands(const Panel &panel, bool a, bool b, int largest_cluster,
                               cudaStream_t stream) {
    int b_strips = b * panel.products_of(panel.b) * panel.b.tiles * STRIPS_PER_TILE;
    int strips = b_strips + a * panel.products_of(panel.a) * panel.a.tiles * STRIPS_PER_TILE;
    if (strips == 0) return cudaSuccess;
    int wanted = gl_ceil_div(panel.steps, HELD), team_warps = 1;
    while (team_warps < gl_min(wanted, WARPS)) team_warps *= 2;
    int cluster = gl_min(gl_ceil_div(wanted, WARPS), gl_min(MAX_CLUSTER, largest_cluster));
    int blocks = gl_ceil_div(strips, WARPS / team_warps) * cluster;
    return launch(decompose_kernel, {blocks, WARPS * 32, 0, 0, false, cluster}, stream, panel,
                  b_strips, strips, team_warps);
}

} // namespace gl::fp16x2
