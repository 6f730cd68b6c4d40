// The statistics that the decomposition kernel gathers for each row, and each strip of rows.
#pragma once

#include "cuda/device/halves.cuh"
#include "cuda/gemm/fp16x2/panel.cuh"

namespace gl::fp16x2 {

constexpr int HELD = 2; // steps that a warp holds at once

// A lane's part of the steps that its warp holds: eight elements a step, from each of four rows.
constexpr int LENGTH = 8 * HELD;
using Fragment = float[4][LENGTH];

// Magnitudes are compared as integers, which puts NaN above infinity.
__device__ __forceinline__ uint32_t magnitude(float x) { return __float_as_uint(x) & 0x7fffffff; }

// Four lanes share four rows. Each keeps the range of one row, and one of these tallies. The first
// three are of the first row, and are weighted by magnitude: see StripStats.
enum Tally { DENSITY, SPREAD, SIGN, UNION_OF_BITS };

__device__ __forceinline__ uint32_t add_tallies(uint32_t x, uint32_t y) {
    return threadIdx.x % 4 == UNION_OF_BITS
               ? x | y
               : __float_as_uint(__uint_as_float(x) + __uint_as_float(y));
}

// Of some elements of one row.
struct alignas(16) Range {
    uint32_t largest, below_smallest; // less one, so that zeros wrap round and are ignored
    float norm;
    uint32_t tally; // of the four rows, and only carried along with this one's range

    static __device__ Range empty() { return {0, ~0u}; }
    static __device__ Range of(float x) { return {magnitude(x), magnitude(x) - 1, fabsf(x)}; }

    __device__ void include(Range other) {
        largest = max(largest, other.largest);
        below_smallest = min(below_smallest, other.below_smallest);
        norm += other.norm;
    }

    __device__ void merge(Range other) { include(other), tally = add_tallies(tally, other.tally); }

    __device__ Range across(int lanes) const {
        return {__shfl_xor_sync(WHOLE_WARP, largest, lanes),
                __shfl_xor_sync(WHOLE_WARP, below_smallest, lanes),
                __shfl_xor_sync(WHOLE_WARP, norm, lanes)};
    }
};

// The lane's tally over what the four lanes hold. `first` is the range of its own part of row 0.
__device__ __forceinline__ uint32_t tally_of(const Fragment &fragment, Range first) {
    // A magnitude is about 2^23 times its logarithm. The shift lets 16 of them be added.
    constexpr uint32_t SHIFT = 4, BINADE = 1 << 23, NEGLIGIBLE = FLT_MANT_DIG * BINADE;
    uint32_t bits = 0, logarithms = 0, least = max(first.largest, NEGLIGIBLE) - NEGLIGIBLE;
    float positives = 0, negatives = 0;
#pragma unroll
    for (auto &row : fragment)
#pragma unroll
        for (float x : row) bits |= __float_as_uint(x);
#pragma unroll
    for (float x : fragment[0]) {
        logarithms += max(magnitude(x), least) >> SHIFT;
        positives += x > __uint_as_float(least), negatives += x < -__uint_as_float(least);
    }
    float count = positives + negatives, each = __fdividef(1, fmaxf(count, 1));
    float above_least = float(logarithms - LENGTH * (least >> SHIFT)) / (BINADE >> SHIFT);
    float density = (count - 1) * (1.0f / (LENGTH - 1)), sign = (positives - negatives) * each,
          spread = float(first.largest - least) / BINADE - above_least * each;
    auto total = [&](float x) {
        x *= first.norm;
        x += __shfl_xor_sync(WHOLE_WARP, x, 1);
        return __float_as_uint(x + __shfl_xor_sync(WHOLE_WARP, x, 2));
    };
    uint32_t tallies[] = {total(density), total(spread), total(sign),
                          __reduce_or_sync(WHOLE_WARP, bits)};
    uint32_t own = tallies[0];
#pragma unroll
    for (int i = 1; i < 4; i++) own = threadIdx.x % 4 == i ? tallies[i] : own;
    return own;
}

// The range of row `lane` of the strip, over what this warp holds.
__device__ __forceinline__ Range range_of(const Fragment &fragment) {
    Range own;
    uint32_t tally;
#pragma unroll
    for (int row = 0; row < 4; row++) {
        Range range = Range::empty();
#pragma unroll
        for (float x : fragment[row]) range.include(Range::of(x));
        if (row == 0) tally = tally_of(fragment, range);
        range.include(range.across(1));
        range.include(range.across(2));
        if (row == 0 || threadIdx.x % 4 == row) own = range;
    }
    own.tally = tally;
    return own;
}

// The exponent that brings the largest magnitude nearest to float16's 65504, without passing it.
__device__ inline int scale_exponent(Range range) {
    if (range.largest == 0 || range.largest >= 0x7f800000) return 0;
    constexpr uint32_t CARRY = 0x1fff; // takes any significand above that of 65504 to 2
    return min(15 - (int((range.largest + CARRY) >> 23) - 127), 126);
}

// A whole warp calls this with the ranges of a strip, and writes its RowStats and StripStats.
__device__ __forceinline__ void write_stats(Range range, int exponent, int depth, bool is_normwise,
                                            RowStats *stats, StripStats *strip) {
    constexpr float SMALLEST_NORMAL_HALF = 0x1p-14f;
    constexpr int MODERATE = 60; // two such scales can be undone in turn, with no overflow between
    constexpr int HIGH_DIGITS = 11, BOTH_DIGITS = 22;
    float scale = power_of_two(exponent), largest = __uint_as_float(range.largest),
          smallest = __uint_as_float(range.below_smallest + 1);
    // A row with a NaN makes every output NaN, as it should. An infinity does too, wrongly.
    float lossy =
        isinf(largest) ? INFINITY : smallest > 0 && smallest * scale < SMALLEST_NORMAL_HALF;
    // A sum of whole numbers is whole however it rounds, so the norm too can show a fraction.
    auto is_whole = [](float x) { return x == truncf(x); };
    bool has_fraction = __any_sync(WHOLE_WARP, !is_whole(smallest) | !is_whole(range.norm));
    int digits =
        FLT_MANT_DIG + 1 -
        __ffs(__shfl_sync(WHOLE_WARP, range.tally, UNION_OF_BITS) | 1 << (FLT_MANT_DIG - 1));
    bool one_hot = largest > 0 & range.largest << 9 == 0 & range.norm <= largest * (1 + 0x1p-12f);
    uint32_t shared = HAS_FRACTION * has_fraction | HAS_LOW * (digits > HIGH_DIGITS) |
                      ROUNDED * (digits > BOTH_DIGITS || __any_sync(WHOLE_WARP, lossy != 0)) |
                      HAS_ONE_HOT * __any_sync(WHOLE_WARP, one_hot);
    if (is_normwise && lossy == 1) lossy = 0;
    uint32_t own = NEEDS_GUARD * (lossy != 0 | abs(exponent) > MODERATE) |
                   ONE_HOT * (one_hot & range.norm == largest);
    stats[threadIdx.x % 32] = {power_of_two(-exponent), shared | own,
                               fminf(range.norm * scale, 0x1p16f * depth), lossy};

    // The mean over the eight rows that have tallies, apart from any that is empty or overflows.
    float ratio =
        __fdividef(__uint_as_float(range.tally), __shfl_sync(WHOLE_WARP, range.norm, 0, 4));
    bool counts = fabsf(ratio) <= FLT_MANT_DIG;
    float sum = counts ? ratio : 0;
    for (int lanes = 4; lanes < 32; lanes *= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, lanes);
    int sampled = __popc(__ballot_sync(WHOLE_WARP, counts) & 0x11111111 << threadIdx.x % 4);
    float mean = __fdividef(sum, max(sampled, 1));
    auto of = [&](Tally which) { return __shfl_sync(WHOLE_WARP, mean, which); };
    StripStats summary = {uint16_t(shared), uint16_t(digits), of(DENSITY), of(SPREAD), of(SIGN)};
    if (threadIdx.x % 32 == 0) *strip = summary;
}

} // namespace gl::fp16x2
