// Decomposes float32 values into three bfloat16 parts; docs/accuracy.md has the method.
//
// A pass is one run of a tile's mainloop over k. A plain pass scales every element up. A wide-range
// pass also handles infinities, NaN and elements that would then overflow.
#pragma once

#include "cuda/gemm/onchip/layout.cuh"

namespace gl::onchip {

// Times this, the last bit of any float32 is within bfloat16's range, so its parts hold it exactly.
constexpr float SCALE_UP = 0x1p16f;
// A step of elements under this cannot overflow when they are scaled up.
constexpr float SAFE = 0x1p45f;
// In a wide-range pass, a warp whose 16 x 32 elements include a larger one scales them down
// instead, which offsets the other operand's scale; unless one is under SMALL, and could underflow.
constexpr float SCALE_DOWN = 0x1p-18f, SMALL = 0x1p-44f;
// Failing that, elements from a limit on count as huge, and are scaled down in passes of their own.
// The first limit assumes that the other products are under 2^96; if not, it falls to SAFE.
constexpr float FIRST_LIMIT = 0x1p88f;
// If an element as large as EXTREME is scaled down, and meets one over MODEST, even the product of
// a second part may overflow, and its sign may be the opposite of the term's.
constexpr float EXTREME = 0x1p78f, MODEST = 0x1p5f;

// Tensor cores truncate, which loses about half a unit in the last place of a step's sum. So each
// operand is enlarged by this share of itself, and the truncation then rounds. The two shares come
// to under one unit of any float32, so a sum of one term that needs no rounding stays exact.
constexpr float COMPENSATION = 0x1.98p-26f;
// Sums of whole numbers that cancel would not. So a warp compensates an operand only once it has
// seen an element that uses these bits, and is too small to be a whole number even so.
constexpr uint32_t LAST_BITS = 3;
constexpr float WHOLE_WITH_LAST_BITS = 0x1p22f;

using Pair = __nv_bfloat162;

__device__ __forceinline__ float unscale(bool scaled_down) {
    return scaled_down ? 1 / SCALE_DOWN : 1 / SCALE_UP;
}

// Of two elements that have been multiplied by `scale`.
__device__ __forceinline__ bool has_fraction(float x, float y, float scale) {
    return ((__float_as_uint(x) | __float_as_uint(y)) & LAST_BITS) != 0 &
           fmaxf(fabsf(x), fabsf(y)) < WHOLE_WITH_LAST_BITS * scale;
}

// Bits that say which operands' huge elements a pass multiplies.
enum { HUGE_A = 1, HUGE_B = 2, ANY_EXTREME = 4 };

struct Pass {
    int huge = 0;
    float limit = FIRST_LIMIT; // or SAFE, after which nothing but huge elements is scaled down
};

// What a thread has met in a pass.
struct Seen {
    int kinds = 0; // HUGE_A, HUGE_B and ANY_EXTREME
    // About the square of the largest element that it scaled up. A plain pass sums the squares of
    // the first parts instead, which takes half the instructions.
    float square = 0;
    Pair first_squares = {};
    Pair compensations[2] = {}; // of a and of b: COMPENSATION or 0

    __device__ bool has_scaled_up(float size) const {
        float2 firsts = __bfloat1622float2(first_squares);
        return !(square + (firsts.x + firsts.y) / (SCALE_UP * SCALE_UP) < size * size);
    }
};

// About the square of the largest of a lane's elements, or NaN.
template <class Elements> __device__ __forceinline__ float sum_of_squares(const Elements &x) {
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 16; i++) squares[i / 8] = fmaf(x[i], x[i], squares[i / 8]);
    return squares[0] + squares[1];
}

// The elements of a lane that a pass multiplies, scaled.
template <bool WideRange> class Scaled {
  public:
    bool scaled_down = false; // in the whole warp

    template <class Elements> __device__ __forceinline__ Scaled(const Elements &x, Pass pass) {
        if constexpr (WideRange) {
            square = sum_of_squares(x);
            ordinary = __all_sync(~0u, square < (pass.huge ? 0 : SAFE * SAFE));
        }
    }

    // `operand` is HUGE_A or HUGE_B. A huge element that is left to another pass is replaced by one
    // too small to matter, which gives an infinity in the other operand the right sign.
    template <class Elements>
    __device__ __forceinline__ void take(const Elements &x, Pass pass, int operand, Seen &seen) {
        if (__builtin_expect(ordinary, true)) {
            if (WideRange) seen.square = fmaxf(seen.square, square);
#pragma unroll
            for (int i = 0; i < 16; i++) {
                values[i] = x[i] * SCALE_UP;
                // Keeps the multiplication ahead of the next loads, or it would cost a copy too.
                asm volatile("" : "+f"(values[i]));
            }
            return;
        }
        // & and | rather than && and ||, to avoid branches.
        float largest = 0;
        bool any_small = pass.limit == SAFE;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            largest = fmaxf(largest, fabsf(x[i]) < INFINITY ? fabsf(x[i]) : 0);
            any_small |= (fabsf(x[i]) < SMALL) & (x[i] != 0);
        }
        bool all_down = __any_sync(~0u, largest >= SAFE) & !__any_sync(~0u, any_small);
        bool only_huge = pass.huge & operand;
        scaled_down = all_down | only_huge;
        float limit = all_down ? INFINITY : pass.limit, scale = scaled_down ? SCALE_DOWN : SCALE_UP,
              scaled_up = 0;
#pragma unroll
        for (int i = 0; i < 16; i++) { // infinities count in the first pass
            bool beyond = fabsf(x[i]) >= limit, huge = beyond & (fabsf(x[i]) != INFINITY);
            bool wanted = (only_huge & huge) | (!only_huge & !huge & !(beyond & (pass.huge != 0)));
            values[i] = wanted ? x[i] * scale : copysignf(only_huge ? 0 : FLT_MIN, x[i]);
            scaled_up = fmaxf(scaled_up, beyond ? 0 : fabsf(x[i]));
        }
        seen.kinds |= largest >= limit ? operand : all_down && largest >= EXTREME ? ANY_EXTREME : 0;
        if (!all_down) seen.square = fmaxf(seen.square, scaled_up * scaled_up);
    }

    __device__ __forceinline__ void decompose(Fragment (&parts)[3][2], int operand,
                                              Seen &seen) const {
        if (__builtin_expect(!ordinary, false)) return decompose<false>(parts);
        decompose<true>(parts);
        Pair &compensation = seen.compensations[operand == HUGE_B];
        if (__any_sync(~0u, has_fraction(values[0], values[15], SCALE_UP)))
            compensation = __float2bfloat162_rn(COMPENSATION);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            Pair first = reinterpret_cast<Pair &>(parts[0][i / 4][i % 4]);
            Pair &third = reinterpret_cast<Pair &>(parts[2][i / 4][i % 4]);
            third = __hfma2(first, compensation, third);
            if (!WideRange) seen.first_squares = __hfma2(first, first, seen.first_squares);
        }
    }

  private:
    float values[16], square;
    bool ordinary = true; // the whole warp's elements are only scaled up

    // Makes two values bfloat16, and leaves in them what remains.
    template <bool Rounds>
    static __device__ __forceinline__ uint32_t take_part(float &x, float &y) {
        Pair nearest = __floats2bfloat162_rn(x, y);
        uint32_t bits = Rounds ? reinterpret_cast<uint32_t &>(nearest)
                               : __byte_perm(__float_as_uint(x), __float_as_uint(y), 0x7632);
        x -= __uint_as_float(bits << 16), y -= __uint_as_float(bits & 0xffff0000);
        return bits;
    }

    // The first part is truncated, so that the others add to it: tensor cores would round a
    // negative remainder up, and could turn the compensation into a whole unit. Unless the elements
    // are ordinary, the second is truncated too: then all have their element's sign, and so has a
    // product that overflows. An infinity becomes a third part, which meets only the other
    // operand's first, and that is 0 only if its element is.
    template <bool Ordinary>
    __device__ __forceinline__ void decompose(Fragment (&parts)[3][2]) const {
        auto is_infinite = [](float x) { return !Ordinary && fabsf(x) == INFINITY; };
        auto finite = [&](float x) { return is_infinite(x) ? copysignf(FLT_MIN, x) : x; };
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float *pair = values + pair_at(i);
            float x = finite(pair[0]), y = finite(pair[1]);
            parts[0][i / 4][i % 4] = take_part<false>(x, y);
            parts[1][i / 4][i % 4] = take_part<Ordinary>(x, y);
            if (is_infinite(pair[0])) x = pair[0];
            if (is_infinite(pair[1])) y = pair[1];
            parts[2][i / 4][i % 4] = take_part<Ordinary>(x, y);
        }
    }
};

} // namespace gl::onchip
