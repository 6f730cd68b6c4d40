// The split pass: scales each line, writes its float16 halves, and gathers the guard's statistics.
//
// A line's scale depends on all of it. So a team of warps, up to a whole cluster, holds a strip of
// 32 lines in registers while it agrees on their scales, and memory is read once. Only what
// exceeds the team's registers is read again.
#include <cooperative_groups.h>

#include "kernels/hopper/panel.cuh"
#include "kernels/hopper/ptx.cuh"

namespace gl::split {
namespace {

constexpr int WARPS = 8, MAX_CLUSTER = 8, STRIP = 32, STRIPS_PER_TILE = TILE / STRIP;
constexpr int HELD = 2; // steps that a warp holds at once

// A lane's share of one step of a strip: a chunk of eight elements from each of four lines.
using Share = float[4][8];

// Where in the step element i of a chunk comes from. Any order serves if a and b agree, and in
// this one four lanes read neighbouring packets.
__device__ int position(int chunk, int i) { return 4 * chunk + i % 4 + 16 * (i / 4); }

// `x` starts at the lane's first line and the step's first element. Past `lines` or `depth` is 0.
template <class T>
__device__ __forceinline__ void load(Share &share, gl_matrix x, int chunk, int lines, int depth) {
    using Four = Packet<T, 4>;
    const T *data = static_cast<const T *>(x.data);
    bool whole = lines >= 4 && depth >= STEP;
    bool aligned = whole && uintptr_t(data) % sizeof(Four) == 0;
    if (aligned && x.cs == 1 && x.rs % 4 == 0) {
#pragma unroll
        for (int line = 0; line < 4; line++)
#pragma unroll
            for (int i = 0; i < 8; i += 4) {
                Four four =
                    *reinterpret_cast<const Four *>(data + line * x.rs + position(chunk, i));
                for (int j = 0; j < 4; j++) share[line][i + j] = float(four.v[j]);
            }
    } else if (aligned && x.rs == 1 && x.cs % 4 == 0) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            Four four = *reinterpret_cast<const Four *>(data + position(chunk, i) * x.cs);
            for (int line = 0; line < 4; line++) share[line][i] = float(four.v[line]);
        }
    } else {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int at = position(chunk, i);
#pragma unroll
            for (int line = 0; line < 4; line++)
                share[line][i] =
                    line < lines && at < depth ? float(data[line * x.rs + at * x.cs]) : 0.0f;
        }
    }
}

// Magnitudes are compared as integers, which puts NaN above infinity.
struct Range {
    uint32_t largest, below_smallest; // less one, so that zeros wrap round and are ignored
    float norm;

    static __device__ Range empty() { return {0, ~0u, 0}; }

    static __device__ Range of(float x) {
        uint32_t bits = __float_as_uint(x) & 0x7fffffff;
        return {bits, bits - 1, fabsf(x)};
    }

    __device__ void include(Range other) {
        largest = max(largest, other.largest);
        below_smallest = min(below_smallest, other.below_smallest);
        norm += other.norm;
    }

    __device__ Range across(int lanes) const {
        return {__shfl_xor_sync(WHOLE_WARP, largest, lanes),
                __shfl_xor_sync(WHOLE_WARP, below_smallest, lanes),
                __shfl_xor_sync(WHOLE_WARP, norm, lanes)};
    }
};

// The range of line `lane` of the strip over the whole team, merged in a fixed order.
__device__ Range agree(Range (&ranges)[4], int team_warps) {
    __shared__ Range of_warp[WARPS][STRIP], of_block[MAX_CLUSTER][STRIP];
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int line = 0; line < 4; line++) {
        ranges[line].include(ranges[line].across(1));
        ranges[line].include(ranges[line].across(2));
        if (lane % 4 == line) of_warp[warp][lane] = ranges[line];
    }
    __syncthreads();
    Range range = Range::empty();
    for (int i = 0; i < team_warps; i++) range.include(of_warp[(warp & -team_warps) + i][lane]);

    auto cluster = cooperative_groups::this_cluster();
    int blocks = cluster.num_blocks();
    if (blocks == 1) return range;
    cluster.barrier_wait(); // every block has started, so its shared memory exists
    for (int to = warp; to < blocks; to += WARPS)
        *cluster.map_shared_rank(&of_block[cluster.block_rank()][lane], to) = range;
    cluster.sync();
    range = Range::empty();
    for (int i = 0; i < blocks; i++) range.include(of_block[i][lane]);
    return range;
}

__device__ float power_of_two(int exponent) { return __int_as_float((exponent + 127) << 23); }

// The exponent that brings the largest magnitude as near to float16's largest, 65504, as it
// can without passing it.
__device__ int scale_exponent(Range range) {
    if (range.largest == 0 || range.largest >= 0x7f800000) return 0;
    constexpr uint32_t CARRY = 0x1fff; // takes any significand above that of 65504 to 2
    return min(15 - (int((range.largest + CARRY) >> 23) - 127), 126);
}

__device__ Line describe(Range range, int exponent, int depth) {
    constexpr float SMALLEST_NORMAL_HALF = 0x1p-14f;
    constexpr int MODERATE = 60; // two such scales can be undone in turn, with no overflow between
    float scale = power_of_two(exponent), smallest = __uint_as_float(range.below_smallest + 1);
    // A line with a NaN makes every output NaN, as it should. An infinity does too, wrongly.
    float lossy = range.largest == 0x7f800000
                      ? INFINITY
                      : smallest > 0 && smallest * scale < SMALLEST_NORMAL_HALF;
    return {power_of_two(-exponent), lossy != 0 || abs(exponent) > MODERATE,
            fminf(range.norm * scale, 0x1p16f * depth), lossy};
}

__device__ __forceinline__ void store(const float (&x)[8], float scale, char *row, int position) {
    Packet<__half2> high, low;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 scaled = {x[2 * i] * scale, x[2 * i + 1] * scale};
        high.v[i] = __float22half2_rn(scaled);
        float2 kept = __half22float2(high.v[i]);
        low.v[i] =
            __floats2half2_rn((scaled.x - kept.x) * LOW_SCALE, (scaled.y - kept.y) * LOW_SCALE);
    }
    reinterpret_cast<uint4 *>(row)[position] = reinterpret_cast<uint4 &>(high);
    reinterpret_cast<uint4 *>(row)[position ^ 4] = reinterpret_cast<uint4 &>(low);
}

// Strips [0, b_strips) are b's and the rest a's. `team_warps`, a power of two, is how many warps
// of a block work on one strip; it is WARPS in a cluster.
__global__ void __launch_bounds__(WARPS * 32, 2)
    split_kernel(const __grid_constant__ Panel panel, int b_strips, int strips, int team_warps) {
    ptx::follow_previous_kernel();
    auto cluster = cooperative_groups::this_cluster();
    int blocks = cluster.num_blocks();
    if (blocks > 1) cluster.barrier_arrive();

    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, chunk = lane % 4;
    int member = cluster.block_rank() * team_warps + warp % team_warps;
    int strip = blockIdx.x / blocks * (WARPS / team_warps) + warp / team_warps;
    int steps = strip < strips ? panel.steps : 0; // a spare warp only keeps the barriers company
    const Operand &x = strip < b_strips ? panel.b : panel.a;
    if (strip >= b_strips) strip -= b_strips;
    int product = strip / (x.tiles * STRIPS_PER_TILE),
        top = strip % (x.tiles * STRIPS_PER_TILE) * STRIP;
    int first_line = top + lane - chunk, depth = panel.depth(product);
    gl_matrix source = panel.source(x, product, first_line);
    char *rows = panel.parts(x, product, top / TILE) + first_line % TILE * ROW_BYTES;

    // Rounds go down to find the range, then up to store, so the first is never read again and
    // the others are as fresh in L2 as can be.
    int round_steps = blocks * team_warps * HELD, last = (panel.steps - 1) / round_steps;
    Range ranges[4] = {Range::empty(), Range::empty(), Range::empty(), Range::empty()};
    float scale = 0; // of line `lane`
    for (int turn = -last; turn <= last; turn++) {
        int first_step = abs(turn) * round_steps + member * HELD;
        Share shares[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            int start = (first_step + i) * STEP, lines = steps ? x.lines - first_line : 0;
            gl_matrix from = gl_matrix_at(source, 0, 0, start);
            with_input_type(from.dtype, [&](auto type) {
                load<decltype(type)>(shares[i], from, chunk, lines, depth - start);
            });
        }
        if (turn <= 0) {
#pragma unroll
            for (int i = 0; i < HELD * 32; i++)
                ranges[i / 8 % 4].include(Range::of(shares[i / 32][i / 8 % 4][i % 8]));
        }
        if (turn < 0) continue;
        if (turn == 0) {
            Range range = agree(ranges, team_warps);
            int exponent = scale_exponent(range);
            scale = power_of_two(exponent);
            if (member == 0 && steps)
                panel.statistics(x, product, 0)[top + lane] = describe(range, exponent, depth);
        }
#pragma unroll
        for (int line = 0; line < 4; line++) {
            float line_scale = __shfl_sync(WHOLE_WARP, scale, line, 4);
#pragma unroll
            for (int i = 0; i < HELD; i++)
                if (first_step + i < steps)
                    store(shares[i][line], line_scale,
                          rows + int64_t(first_step + i) * STEP_BYTES + line * ROW_BYTES,
                          chunk ^ (first_line + line) % 8);
        }
    }
}

} // namespace

cudaError_t split_operands(const Panel &panel, bool a, bool b, cudaStream_t stream) {
    int b_strips = b * panel.products_of(panel.b) * panel.b.tiles * STRIPS_PER_TILE;
    int strips = b_strips + a * panel.products_of(panel.a) * panel.a.tiles * STRIPS_PER_TILE;
    if (strips == 0) return cudaSuccess;
    int wanted = gl_ceil_div(panel.steps, HELD), team_warps = 1;
    while (team_warps < gl_min(wanted, WARPS)) team_warps *= 2;
    int cluster = gl_min(gl_ceil_div(wanted, WARPS), MAX_CLUSTER);
    int blocks = gl_ceil_div(strips, WARPS / team_warps) * cluster;
    return launch(split_kernel, {blocks, WARPS * 32, cluster, 0, false}, stream, panel, b_strips,
                  strips, team_warps);
}

} // namespace gl::split
