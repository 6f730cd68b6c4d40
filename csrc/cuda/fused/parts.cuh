// float32 values as three bfloat16 parts; docs/accuracy.md has the method.
#pragma once

#include "cuda/fused/layout.cuh"

namespace gl::fused {

// Times this, the last bit of any float32 is within bfloat16's range, so its parts hold it exactly.
constexpr float LIFT = 0x1p16f;
// A step of lifted elements under this cannot overflow.
constexpr float SAFE = 0x1p45f;
// In a careful pass, a warp whose share of a step has a larger element takes back the other
// operand's lift instead, unless that could make a SMALL one, or its products, underflow.
constexpr float DROP = 0x1p-18f, SMALL = 0x1p-44f;
// Failing that, elements from a limit on are huge, and are dropped in passes of their own. The
// first limit is a bet that products are under 2^96 all the same.
constexpr float FIRST_LIMIT = 0x1p88f;
// If one as large as this is dropped, and meets one of over MODEST, a term may overflow so far that
// the product of a second part does, whose sign may be the opposite.
constexpr float EXTREME = 0x1p78f, MODEST = 0x1p5f;

__device__ __forceinline__ float unscale(bool dropped) { return dropped ? 1 / DROP : 1 / LIFT; }

// Bits that name a pass by whose huge elements it multiplies.
enum { HUGE_A = 1, HUGE_B = 2, ANY_EXTREME = 4 };

struct Pass {
    int huge = 0;
    float limit = FIRST_LIMIT; // or SAFE, after which nothing but huge elements is dropped
};

// What a thread has met in a pass.
struct Seen {
    int kinds = 0;    // HUGE_A, HUGE_B and ANY_EXTREME
    float square = 0; // about that of the largest element that it lifted

    __device__ bool has_lifted(float size) const { return !(square < size * size); }
};

// About the square of the largest of a lane's elements, or NaN.
template <class Elements> __device__ __forceinline__ float sum_of_squares(const Elements &x) {
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 16; i++) squares[i / 8] = fmaf(x[i], x[i], squares[i / 8]);
    return squares[0] + squares[1];
}

// What a pass wants of a lane's elements, scaled. Unless it is careful, it lifts them all.
template <bool Careful> class Scaled {
  public:
    bool dropped = false; // in the whole warp

    template <class Elements> __device__ __forceinline__ Scaled(const Elements &x, Pass pass) {
        square = sum_of_squares(x);
        ordinary = !Careful || __all_sync(~0u, square < (pass.huge ? 0 : SAFE * SAFE));
    }

    // `operand` is HUGE_A or HUGE_B. In place of a huge element stands one too small to matter,
    // which gives an infinity in the other operand the right sign.
    template <class Elements>
    __device__ __forceinline__ void take(const Elements &x, Pass pass, int operand, Seen &seen) {
        if (__builtin_expect(ordinary, true)) {
            seen.square = Careful ? fmaxf(seen.square, square) : seen.square + square;
#pragma unroll
            for (int i = 0; i < 16; i++) values[i] = x[i] * LIFT;
            return;
        }
        // The operators are those that make no branches.
        float largest = 0;
        bool any_small = pass.limit == SAFE;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            largest = fmaxf(largest, fabsf(x[i]) < INFINITY ? fabsf(x[i]) : 0);
            any_small |= (fabsf(x[i]) < SMALL) & (x[i] != 0);
        }
        bool whole = __any_sync(~0u, largest >= SAFE) & !__any_sync(~0u, any_small);
        bool only_huge = pass.huge & operand;
        dropped = whole | only_huge;
        float limit = whole ? INFINITY : pass.limit, scale = dropped ? DROP : LIFT, lifted = 0;
#pragma unroll
        for (int i = 0; i < 16; i++) { // infinities count in the first pass
            bool beyond = fabsf(x[i]) >= limit, huge = beyond & (fabsf(x[i]) != INFINITY);
            bool wanted = (only_huge & huge) | (!only_huge & !huge & !(beyond & (pass.huge != 0)));
            values[i] = wanted ? x[i] * scale : copysignf(only_huge ? 0 : FLT_MIN, x[i]);
            lifted = fmaxf(lifted, beyond ? 0 : fabsf(x[i]));
        }
        seen.kinds |= largest >= limit ? operand : whole && largest >= EXTREME ? ANY_EXTREME : 0;
        if (!whole) seen.square = fmaxf(seen.square, lifted * lifted);
    }

    __device__ __forceinline__ void split(Square (&parts)[3][2]) const {
        if (__builtin_expect(ordinary, true))
            split<true>(parts);
        else
            split<false>(parts);
    }

  private:
    float values[16], square;
    bool ordinary; // in the whole warp

    // Makes two values bfloat16, and leaves in them what remains.
    template <bool Rounds>
    static __device__ __forceinline__ uint32_t take_part(float &x, float &y) {
        __nv_bfloat162 nearest = __floats2bfloat162_rn(x, y);
        uint32_t bits = Rounds ? reinterpret_cast<uint32_t &>(nearest)
                               : __byte_perm(__float_as_uint(x), __float_as_uint(y), 0x7632);
        x -= __uint_as_float(bits << 16), y -= __uint_as_float(bits & 0xffff0000);
        return bits;
    }

    // Unless they are ordinary, parts are truncated: then all have their element's sign, and so has
    // a product that overflows. An infinity becomes a third part, which meets only the other
    // operand's first, and that is 0 only if its element is.
    template <bool Ordinary> __device__ __forceinline__ void split(Square (&parts)[3][2]) const {
        auto is_infinite = [](float x) { return !Ordinary && fabsf(x) == INFINITY; };
        auto finite = [&](float x) { return is_infinite(x) ? copysignf(FLT_MIN, x) : x; };
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float *pair = values + i / 4 * 8 + i % 2 * 4 + i % 4 / 2 * 2;
            float x = finite(pair[0]), y = finite(pair[1]);
            parts[0][i / 4][i % 4] = take_part<Ordinary>(x, y);
            parts[1][i / 4][i % 4] = take_part<Ordinary>(x, y);
            if (is_infinite(pair[0])) x = pair[0];
            if (is_infinite(pair[1])) y = pair[1];
            parts[2][i / 4][i % 4] = take_part<Ordinary>(x, y);
        }
    }
};

} // namespace gl::fused
