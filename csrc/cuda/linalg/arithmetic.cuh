// Division and inverse square roots, without the branches and calls of the IEEE ones.
#pragma once

#include <cuda_runtime.h>

namespace gl {

constexpr unsigned ALL_LANES = ~0u;

// These four take a normal number with a normal reciprocal. The first two are good to 20 bits.
template <class T> __device__ __forceinline__ T rough_reciprocal(T x) {
    if constexpr (sizeof(T) == 4)
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    else
        asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
}

template <class T> __device__ __forceinline__ T rough_inverse_root(T x) {
    if constexpr (sizeof(T) == 4)
        asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    else
        asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
}

template <class T> __device__ __forceinline__ T reciprocal(T x) {
    T y = rough_reciprocal(x);
    if constexpr (sizeof(T) == 4) return y;
    T error = fma(-x, y, T(1));
    return fma(y, fma(error, error, error), y);
}

template <class T> __device__ __forceinline__ T refined_inverse_root(T x) {
    T y = rough_inverse_root(x), error = fma(-x * y, y, T(1));
    return fma(y * error, sizeof(T) == 4 ? T(0.5) : fma(error, T(0.375), T(0.5)), y);
}

// Whether x is over 0 and finite, given that it is not subnormal. Integers compare sooner.
__device__ __forceinline__ bool is_ordinary(float x) { return __float_as_uint(x) - 1 < 0x7f7fffff; }
__device__ __forceinline__ bool is_ordinary(double x) {
    return unsigned(__double2hiint(x)) - 1 < 0x7fefffff;
}

// The root of a negative number is a NaN that can be told from those of other causes.
constexpr int IMAGINARY_BITS = 0x7ffc0001; // of a float, or a double's high word

__device__ __forceinline__ void make_imaginary(float &x) { x = __int_as_float(IMAGINARY_BITS); }
__device__ __forceinline__ void make_imaginary(double &x) {
    x = __hiloint2double(IMAGINARY_BITS, 0);
}
__device__ __forceinline__ bool is_imaginary(float x) {
    return __float_as_int(x) == IMAGINARY_BITS;
}
__device__ __forceinline__ bool is_imaginary(double x) {
    return __double2hiint(x) == IMAGINARY_BITS;
}

// Any number. It is scaled, so that its reciprocal is normal, unless it is 0 or not finite. An
// infinite one has 0 for `scaled`, and so gives quotients of 0.
template <class T> struct Divisor {
    T scale, scaled, inverse;

    __device__ __forceinline__ static Divisor of(T x) {
        constexpr T LIMIT = sizeof(T) == 4 ? 0x1p100 : 0x1p900;
        T scale = fabs(x) < 1 / LIMIT ? T(0x1p60) : fabs(x) > LIMIT ? T(0x1p-60) : T(1);
        T scaled = x * scale, inverse = rough_reciprocal(scaled);
        if constexpr (sizeof(T) == 8)
            inverse = is_ordinary(fabs(scaled)) ? reciprocal(scaled) : inverse;
        return {scale, isinf(x) ? T(0) : scaled, inverse};
    }

    // Of the square root of any number, which goes to `root`.
    __device__ __forceinline__ static Divisor of_root(T x, T &root) {
        bool is_tiny = x < T(sizeof(T) == 4 ? 0x1p-100 : 0x1p-900);
        x *= is_tiny ? T(0x1p80) : T(1);
        bool refines = is_ordinary(x);
        T inverse = rough_inverse_root(x);
        if constexpr (sizeof(T) == 8) inverse = refines ? refined_inverse_root(x) : inverse;
        T estimate = x * inverse, scaled = fma(fma(-estimate, estimate, x), inverse / 2, estimate);
        root = refines ? scaled * (is_tiny ? T(0x1p-40) : T(1)) : x;
        if (x < 0) make_imaginary(root);
        return {is_tiny ? T(0x1p40) : T(1), refines ? scaled : T(0), inverse};
    }

    // One Newton step makes the quotient exact wherever it can be, so equal rows cancel to 0.
    // It makes NaN of an infinite quotient.
    __device__ __forceinline__ T into(T x) const {
        T quotient = x * scale * inverse;
        return fma(fma(-quotient, scaled, x * scale), inverse, quotient);
    }

    __device__ __forceinline__ T into_any(T x) const {
        T quotient = x * scale * inverse;
        return fabs(quotient) < T(INFINITY) ? into(x) : quotient;
    }

    __device__ __forceinline__ Divisor in_lane(int lane) const {
        return {__shfl_sync(ALL_LANES, scale, lane), __shfl_sync(ALL_LANES, scaled, lane),
                __shfl_sync(ALL_LANES, inverse, lane)};
    }
};

} // namespace gl
