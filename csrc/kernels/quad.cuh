// The epilogue on four outputs of one row at a time, in one access per operand where it can be.
#pragma once

#include "kernels/epilogue.cuh"

namespace gl {

template <class S> struct Quad {
    S v[4];
};

// The first `count` of the elements (i, j), (i, j + step), ... of matrix `index`. The count may
// be anything: only up to four are meant, and none if it is not positive.
struct QuadPlace {
    int64_t index, i, j;
    int step, count;
};

// Whether a quad that starts at `first` can be moved as packets.
template <class T>
__device__ __forceinline__ bool is_packed(const T *first, int64_t stride, int count) {
    return stride == 1 && count >= 4 && uintptr_t(first) % (4 * sizeof(T)) == 0;
}

template <class S, class T>
__device__ __forceinline__ Quad<S> load_typed_quad(const gl_matrix &x, const QuadPlace &at) {
    const T *first = static_cast<const T *>(x.data) + offset_of(x, at.index, at.i, at.j);
    int64_t stride = x.cs * at.step;
    Packet<T, 4> packet = {};
    if (is_packed(first, stride, at.count)) {
        packet = *reinterpret_cast<const Packet<T, 4> *>(first);
    } else {
#pragma unroll
        for (int e = 0; e < 4; e++)
            if (e < at.count) packet.v[e] = first[e * stride];
    }
    Quad<S> quad;
#pragma unroll
    for (int e = 0; e < 4; e++) quad.v[e] = round_to<S>(packet.v[e]);
    return quad;
}

template <class T, class S>
__device__ __forceinline__ void store_typed_quad(const gl_matrix &x, const QuadPlace &at,
                                                 const Quad<S> &quad) {
    T *first = static_cast<T *>(x.data) + offset_of(x, at.index, at.i, at.j);
    int64_t stride = x.cs * at.step;
    Packet<T, 4> packet;
#pragma unroll
    for (int e = 0; e < 4; e++) packet.v[e] = round_to<T>(quad.v[e]);
    if (is_packed(first, stride, at.count)) {
        *reinterpret_cast<Packet<T, 4> *>(first) = packet;
    } else {
#pragma unroll
        for (int e = 0; e < 4; e++)
            if (e < at.count) first[e * stride] = packet.v[e];
    }
}

// An absent matrix gives zeros.
template <class S>
__device__ __forceinline__ Quad<S> load_quad(const gl_matrix &x, const QuadPlace &at) {
    if (!x.data) return {};
    switch (x.dtype) {
    case GL_F16: return load_typed_quad<S, __half>(x, at);
    case GL_BF16: return load_typed_quad<S, __nv_bfloat16>(x, at);
    case GL_F32: return load_typed_quad<S, float>(x, at);
    default: return load_typed_quad<S, double>(x, at);
    }
}

template <class S>
__device__ __forceinline__ void finish_quad(const gl_epilogue &e, Quad<S> quad,
                                            const QuadPlace &at) {
    Quad<S> c = load_quad<S>(e.c, at), bias = load_quad<S>(e.bias, at);
#pragma unroll
    for (int k = 0; k < 4; k++) quad.v[k] = combine(e, quad.v[k], c.v[k], bias.v[k]);
    switch (e.out.dtype) {
    case GL_F16: return store_typed_quad<__half>(e.out, at, quad);
    case GL_BF16: return store_typed_quad<__nv_bfloat16>(e.out, at, quad);
    case GL_F32: return store_typed_quad<float>(e.out, at, quad);
    default: return store_typed_quad<double>(e.out, at, quad);
    }
}

// Whether neighbouring threads should run down the output's columns rather than along its rows.
inline bool runs_down_columns(const gl_gemm_problem &p) {
    return p.m > 1 && (p.n == 1 || gl_abs(p.epilogue.out.rs) < gl_abs(p.epilogue.out.cs));
}

// Whether every quad that starts at a multiple of four along a row can be moved as packets.
inline bool has_packed_quads(const gl_matrix &x, int64_t batch, int64_t rows) {
    return x.cs == 1 && uintptr_t(x.data) % (4 * gl_dtype_size(x.dtype)) == 0 &&
           (rows == 1 || x.rs % 4 == 0) && (batch == 1 || x.bs % 4 == 0);
}

} // namespace gl
