// Loading, storing and rounding single elements, and choosing a C++ type from a gl_dtype.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/problem.h"
#include "cuda/device/complex.cuh"

namespace gl {

// For the whole of this file.
GL_ASSERT_CASES(GL_FLOAT_DTYPES, 1 << GL_F16 | 1 << GL_BF16 | 1 << GL_F32 | 1 << GL_F64);
GL_ASSERT_CASES(GL_COMPLEX_DTYPES, 1 << GL_C64 | 1 << GL_C128);

// The type in which products of T are summed.
template <class T> using Sum = std::conditional_t<sizeof(T) >= sizeof(double), T, float>;

// Rounds once, to nearest even. A narrow source goes through float, which holds it exactly.
template <class To, class From> __device__ __forceinline__ To round_to(From x) {
    if constexpr (std::is_same_v<To, From>)
        return x;
    else if constexpr (sizeof(From) <= 2)
        return To(float(x));
    else
        return To(x);
}

// Element `offset` of an array whose type is known only at run time.
template <class S>
__device__ __forceinline__ S load_as(const void *data, gl_dtype dtype, int64_t offset) {
    if constexpr (is_complex<S>) {
        auto widen = [&](auto x) { return S(x.re, x.im); };
        return dtype == GL_C64    ? widen(static_cast<const Complex<float> *>(data)[offset])
               : dtype == GL_C128 ? widen(static_cast<const Complex<double> *>(data)[offset])
                                  : S(load_as<typename S::Part>(data, dtype, offset));
    } else
        switch (dtype) {
        case GL_F16: return round_to<S>(static_cast<const __half *>(data)[offset]);
        case GL_BF16: return round_to<S>(static_cast<const __nv_bfloat16 *>(data)[offset]);
        case GL_F32: return round_to<S>(static_cast<const float *>(data)[offset]);
        default: return round_to<S>(static_cast<const double *>(data)[offset]);
        }
}

template <class S>
__device__ __forceinline__ void store_as(void *data, gl_dtype dtype, int64_t offset, S x) {
    if constexpr (is_complex<S>) {
        if (dtype == GL_C64)
            static_cast<Complex<float> *>(data)[offset] = Complex<float>(x.re, x.im);
        else
            static_cast<Complex<double> *>(data)[offset] = Complex<double>(x.re, x.im);
    } else
        switch (dtype) {
        case GL_F16: static_cast<__half *>(data)[offset] = round_to<__half>(x); break;
        case GL_BF16:
            static_cast<__nv_bfloat16 *>(data)[offset] = round_to<__nv_bfloat16>(x);
            break;
        case GL_F32: static_cast<float *>(data)[offset] = round_to<float>(x); break;
        default: static_cast<double *>(data)[offset] = round_to<double>(x);
        }
}

__device__ __forceinline__ int64_t offset_of(const gl_matrix &x, int64_t index, int64_t i,
                                             int64_t j) {
    return index * x.bs + i * x.rs + j * x.cs;
}

template <class S>
__device__ __forceinline__ S load_at(const gl_matrix &x, int64_t index, int64_t i, int64_t j) {
    return conjugated(load_as<S>(x.data, x.dtype, offset_of(x, index, i, j)), x.conj);
}

// Adjacent elements for one vectorized load or store: 16 bytes unless N says otherwise.
template <class T, int N = 16 / sizeof(T)> struct alignas(sizeof(T) * N) Vec {
    static constexpr int size = N;
    T v[N];
};

// Calls f with a value of the C++ type that a float dtype stands for.
template <class F> auto with_float_type(gl_dtype dtype, F &&f) {
    switch (dtype) {
    case GL_F16: return f(__half{});
    case GL_BF16: return f(__nv_bfloat16{});
    case GL_F32: return f(float{});
    default: return f(double{});
    }
}

// The same for any inexact type.
template <class F> auto with_inexact_type(gl_dtype dtype, F &&f) {
    return dtype == GL_C64    ? f(Complex<float>{})
           : dtype == GL_C128 ? f(Complex<double>{})
                              : with_float_type(dtype, f);
}

// The same in a kernel, for a `dtype` whose products are summed in S.
template <class S, class F> __device__ __forceinline__ void with_stored_type(gl_dtype dtype, F f) {
    if constexpr (!std::is_same_v<S, float>)
        f(S{});
    else if (!gl_dtype_is_half(dtype))
        f(float{});
    else if (dtype == GL_F16)
        f(__half{});
    else
        f(__nv_bfloat16{});
}

} // namespace gl
