// Queries and points as the search reads them, and the one function that scores a pair.
#pragma once

#include "cuda/device/fetch.cuh"
#include "cuda/nearest/plan.h"

namespace gl::nearest {

// What makes a unit vector of a line. One factor could overflow.
template <class S> struct alignas(2 * sizeof(S)) Norm {
    S power = 1, inverse = 1;

    __device__ S applied_to(S x) const { return x * power * inverse; }
};

template <class S> struct Lines {
    static constexpr int chunk = Packet<S>::size; // elements
    gl_matrix x;
    int64_t d;
    const Norm<S> *norms;
    bool packed; // a chunk can be loaded at once

    Lines(const gl_nearest_panel &panel, gl_role side)
        : x(side == GL_A ? panel.p.queries : panel.p.points), d(panel.p.d),
          norms(static_cast<Norm<S> *>(side == GL_A ? panel.query_norms : panel.point_norms)),
          packed(x.cs == 1 && (x.rs | d) % chunk == 0 &&
                 uintptr_t(x.data) % (chunk * gl_dtype_size(x.dtype)) == 0 &&
                 (sizeof(S) == 4 || x.dtype == GL_F64)) {}
};

// What a kernel is given.
template <class S> struct Search : gl_nearest_panel {
    Lines<S> queries, points;

    explicit Search(const gl_nearest_panel &x)
        : gl_nearest_panel(x), queries(x, GL_A), points(x, GL_B) {}
};

// Calls f with the panel's Search.
template <class F> cudaError_t with_search(const gl_nearest_panel *x, F f) {
    return x->p.scores.dtype == GL_F64 ? f(Search<double>(*x), 0.0) : f(Search<float>(*x), 0.0f);
}

struct ChunkPlace {
    int64_t line, column; // the first is an offset in elements
};

// Several chunks on their way from memory. Columns from d on read as zeros.
template <class S, int Count> struct Chunks {
    static constexpr int chunk = Lines<S>::chunk, size = Count * chunk;
    Fetched<S, size> raw;

    template <class Place> __device__ __forceinline__ void load(const Lines<S> &from, Place place) {
        auto load_whole = [&](auto zero) {
            using Words = Packet<uint32_t, sizeof zero * chunk / 4>;
#pragma unroll
            for (int c = 0; c < Count; c++) {
                ChunkPlace at = place(c);
                auto *first =
                    static_cast<const decltype(zero) *>(from.x.data) + at.line + at.column;
                Words words =
                    at.column < from.d ? *reinterpret_cast<const Words *>(first) : Words{};
#pragma unroll
                for (int i = 0; i < Words::size; i++)
                    raw.bits[c * chunk + i / raw.words][i % raw.words] = words.v[i];
            }
        };
        auto column = [&](int e) { return place(e / chunk).column + e % chunk; };
        if (__builtin_expect(!from.packed, false))
            raw.load(
                from.x.data, from.x.dtype,
                [&](int e) { return place(e / chunk).line + column(e) * from.x.cs; },
                [&](int e) { return column(e) < from.d; });
        else if (!in_pairs(from))
            load_whole(S{});
        else if constexpr (sizeof(S) == 4)
            load_whole(uint16_t{});
    }

    __device__ __forceinline__ void decode(const Lines<S> &from, S (&values)[size]) {
        if constexpr (sizeof(S) == 4)
            if (from.packed && in_pairs(from))
#pragma unroll
                for (int e = size - 1; e >= 0; e--)
                    raw.bits[e][0] = raw.bits[e / 4 * 4 + e % 4 / 2][0] >> e % 2 * 16 & 0xffff;
        raw.decode(from.x.dtype, values);
    }

  private:
    static __device__ bool in_pairs(const Lines<S> &from) {
        return sizeof(S) == 4 && from.x.dtype != GL_F32;
    }
};

// Neighbouring chunks of one line.
template <class S, int Count> struct Stretch : Chunks<S, Count> {
    S values[Stretch::size];

    __device__ __forceinline__ Stretch(const Lines<S> &from, int64_t line, int64_t column) {
        line *= from.x.rs;
        this->load(from, [&](int c) { return ChunkPlace{line, column + c * Lines<S>::chunk}; });
    }

    __device__ __forceinline__ void finish(const Lines<S> &from, bool unit, Norm<S> norm) {
        this->decode(from, values);
        if (unit)
#pragma unroll
            for (S &x : values) x = norm.applied_to(x);
    }
};

// A score is the sum of these terms from the first column to the last, starting at 0. Dot products
// are negated, so that the least score is always the best.
template <bool Distance, class S> __device__ __forceinline__ S add_term(S query, S point, S sum) {
    return Distance ? fma(query - point, query - point, sum) : fma(-query, point, sum);
}

template <class S> struct Line {
    const Lines<S> &of;
    int64_t index;
    Norm<S> norm;
};

template <class S> __device__ __forceinline__ S walk(Line<S> a, Line<S> b, gl_metric metric) {
    constexpr int count = 4, size = Chunks<S, count>::size;
    S sum = 0;
#pragma unroll 1
    for (int64_t column = 0; column < a.of.d; column += size) {
        Stretch<S, count> x(a.of, a.index, column), y(b.of, b.index, column);
        x.finish(a.of, metric == GL_COSINE, a.norm), y.finish(b.of, metric == GL_COSINE, b.norm);
        if (metric == GL_L2)
#pragma unroll
            for (int e = 0; e < size; e++) sum = add_term<true>(x.values[e], y.values[e], sum);
        else
#pragma unroll
            for (int e = 0; e < size; e++) sum = add_term<false>(x.values[e], y.values[e], sum);
    }
    return sum;
}

// A line whose squares might underflow or overflow is measured again, scaled by a power of two.
template <class S> __device__ __noinline__ Norm<S> measure(const Lines<S> &lines, int64_t index) {
    constexpr bool wide = sizeof(S) == 8;
    constexpr S least = wide ? 0x1p-600 : 0x1p-60, most = wide ? 0x1p1000 : 0x1p120,
                shift = wide ? 0x1p700 : 0x1p90;
    for (Line<S> x = {lines, index};;) {
        S squares = -walk(x, x, GL_COSINE);
        if (x.norm.power != 1 || !(squares < least || squares > most))
            return {x.norm.power, squares == 0 ? 0 : 1 / sqrt(squares)};
        x.norm.power = squares < least ? shift : 1 / shift;
    }
}

template <class S>
__device__ __forceinline__ Line<S> line_of(const Lines<S> &lines, int64_t index, gl_metric metric) {
    if (metric != GL_COSINE) return {lines, index};
    return {lines, index, lines.norms ? lines.norms[index] : measure(lines, index)};
}

template <class S>
__device__ __forceinline__ S score(const Search<S> &s, Line<S> query, int64_t point) {
    return walk(query, line_of(s.points, point, s.p.metric), s.p.metric);
}

__device__ __forceinline__ int length_of(gl_query_list list, int64_t all) {
    return list.count ? *list.count : int(all);
}

__device__ __forceinline__ int query_at(gl_query_list list, int at) {
    return list.count ? list.rows[at] : at;
}

__device__ __forceinline__ void append(gl_query_list list, int query) {
    list.rows[atomicAdd(list.count, 1)] = query;
}

} // namespace gl::nearest
