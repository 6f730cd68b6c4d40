// Loading queries and points, each of which is a row, and the one function that scores a pair.
#pragma once

#include "cuda/device/fetch.cuh"
#include "cuda/nearest/plan.h"

namespace gl::nearest {

// Two factors that make a unit vector of a row; a single one could overflow.
template <class S> struct alignas(2 * sizeof(S)) Norm {
    S power = 1, inverse = 1;

    __device__ S applied_to(S x) const { return x * power * inverse; }

    __device__ Vec<S> applied_to(Vec<S> vec) const {
        for (S &x : vec.v) x = applied_to(x);
        return vec;
    }
};

template <class S> struct RowSet {
    static constexpr int chunk = Vec<S>::size; // elements
    static constexpr gl_dtype own_type = sizeof(S) == 4 ? GL_F32 : GL_F64;
    gl_matrix x;
    int64_t d;
    const Norm<S> *norms;
    bool vectorized; // a chunk is one aligned load

    RowSet(const gl_nearest_panel &panel, gl_role side)
        : x(side == GL_A ? panel.p.queries : panel.p.points), d(panel.p.d),
          norms(static_cast<Norm<S> *>(side == GL_A ? panel.query_norms : panel.point_norms)),
          vectorized(x.cs == 1 && (x.rs | d) % chunk == 0 &&
                     uintptr_t(x.data) % (chunk * gl_dtype_size(x.dtype)) == 0 &&
                     (sizeof(S) == 4 || x.dtype == GL_F64)) {}

    __host__ __device__ bool has_own_type() const { return x.dtype == own_type; }
    __host__ __device__ bool is_plain() const { return has_own_type() && x.cs == 1; }
};

// What a kernel is given.
template <class S> struct Search : gl_nearest_panel {
    RowSet<S> queries, points;

    explicit Search(const gl_nearest_panel &x)
        : gl_nearest_panel(x), queries(x, GL_A), points(x, GL_B) {}

    bool is_plain() const { return queries.is_plain() && points.is_plain(); }
};

// Calls f with the panel's Search.
template <class F> cudaError_t with_search(const gl_nearest_panel *x, F f) {
    return x->p.scores.dtype == GL_F64 ? f(Search<double>(*x), 0.0) : f(Search<float>(*x), 0.0f);
}

// What code may assume of the rows. Plain ones are contiguous, and of the type of the scores.
enum Access { ANY, CONTIGUOUS, PLAIN };

struct ChunkOffset {
    int64_t row, column; // the first is an offset in elements
};

// Several chunks on their way from memory. Columns from d on read as zeros. Rows that may not be
// contiguous take a register for each element's address, so they suit only a few.
template <class S, int Count, Access Layout = ANY> struct Chunks {
    static constexpr int chunk = RowSet<S>::chunk, size = Count * chunk;
    using Raw = Fetched<S, chunk, true>;
    Raw raw[Count];

    template <class Place>
    __device__ __forceinline__ void load(const RowSet<S> &from, Place place) {
        auto each = [&](auto f) {
#pragma unroll
            for (int c = 0; c < Count; c++) f(raw[c], place(c));
        };
        auto load_whole = [&](auto zero) {
            each([&](Raw &to, ChunkOffset at) {
                using Words = Vec<uint32_t, sizeof zero * chunk / 4>;
                auto *first = static_cast<const decltype(zero) *>(from.x.data) + at.row + at.column;
                Words words =
                    at.column < from.d ? *reinterpret_cast<const Words *>(first) : Words{};
#pragma unroll
                for (int i = 0; i < chunk * to.words; i++) // an unset register would stay live
                    to.bits[i / to.words][i % to.words] = i < Words::size ? words.v[i] : 0;
            });
        };
        auto load_apart = [&](gl_dtype known) { // a branch for each chunk would wait for its loads
            each([&](Raw &to, ChunkOffset at) {
                int64_t step = Layout == ANY ? from.x.cs : 1, first = at.row + at.column * step;
                int length = gl_min(from.d - at.column, chunk);
                to.load(
                    from.x.data, known, [&](int e) { return first + e * step; },
                    [&](int e) { return e < length; });
            });
        };
        if (!from.vectorized)
            Layout == PLAIN || from.has_own_type()     ? load_apart(from.own_type)
            : gl_dtype_is_byte(from.x.dtype)           ? load_apart(GL_U8)
            : sizeof(S) == 4 || from.x.dtype != GL_F32 ? load_apart(GL_F16)
                                                       : load_apart(GL_F32);
        else if (sizeof(S) == 8 || Layout == PLAIN || from.has_own_type())
            load_whole(S{});
        else if constexpr (sizeof(S) == 4)
            gl_dtype_is_byte(from.x.dtype) ? load_whole(uint8_t{}) : load_whole(uint16_t{});
    }

    // For rows that are stored in the type S.
    __device__ __forceinline__ Vec<S> as_stored(int c) const {
        Vec<S> x;
        raw[c].decode(RowSet<S>::own_type, x.v);
        return x;
    }

    __device__ __forceinline__ Vec<S> decoded(const RowSet<S> &from, int c) const {
        Raw apart = raw[c];
        if constexpr (sizeof(S) == 4)
            if (from.vectorized && !from.has_own_type())
#pragma unroll
                for (int e = 0; e < chunk; e++)
                    apart.bits[e][0] = gl_dtype_is_byte(from.x.dtype)
                                           ? raw[c].bits[0][0] >> e * 8 & 0xff
                                           : raw[c].bits[e / 2][0] >> e % 2 * 16 & 0xffff;
        Vec<S> x;
        apart.decode(from.x.dtype, x.v);
        return x;
    }
};

// Adjacent chunks of one row.
template <class S, int Count, Access Layout = ANY> struct Segment : Chunks<S, Count, Layout> {
    __device__ __forceinline__ Segment(const RowSet<S> &from, int64_t row, int64_t column) {
        row *= from.x.rs;
        this->load(from, [&](int c) { return ChunkOffset{row, column + c * RowSet<S>::chunk}; });
    }

    __device__ __forceinline__ void decode(const RowSet<S> &from, bool unit, Norm<S> norm,
                                           Vec<S> (&values)[Count]) const {
        auto each = [&](auto vec) {
#pragma unroll
            for (int c = 0; c < Count; c++) values[c] = vec(c);
        };
        if (Layout == PLAIN || from.has_own_type())
            each([&](int c) { return this->as_stored(c); });
        else
            each([&](int c) { return this->decoded(from, c); });
        if (unit) each([&](int c) { return norm.applied_to(values[c]); });
    }
};

// A score is the sum of these terms from the first column to the last, starting at 0. Dot products
// are negated, so that the least score is always the best.
template <bool Distance, class S> __device__ __forceinline__ S add_term(S query, S point, S sum) {
    return Distance ? fma(query - point, query - point, sum) : fma(-query, point, sum);
}

template <class S, int Count>
__device__ __forceinline__ S add_terms(gl_metric metric, const Vec<S> (&query)[Count],
                                       const Vec<S> (&point)[Count], S sum) {
    auto add = [&](auto distance) {
#pragma unroll
        for (int c = 0; c < Count; c++)
#pragma unroll
            for (int e = 0; e < Vec<S>::size; e++)
                sum = add_term<distance>(query[c].v[e], point[c].v[e], sum);
    };
    metric == GL_L2 ? add(std::true_type{}) : add(std::false_type{});
    return sum;
}

template <class S> struct Row {
    const RowSet<S> &of;
    int64_t index;
    Norm<S> norm;
};

template <Access Layout, class S>
__device__ __forceinline__ S score_pair_as(Row<S> a, Row<S> b, gl_metric metric) {
    constexpr int count = Layout == CONTIGUOUS ? 16 / sizeof(S) : 1, size = Chunks<S, count>::size;
    S sum = 0;
#pragma unroll 1
    for (int64_t column = 0; column < a.of.d; column += size) {
        Segment<S, count, Layout> x(a.of, a.index, column), y(b.of, b.index, column);
        Vec<S> u[count], v[count];
        x.decode(a.of, metric == GL_COSINE, a.norm, u),
            y.decode(b.of, metric == GL_COSINE, b.norm, v);
        sum = add_terms(metric, u, v, sum);
    }
    return sum;
}

// The time is all latency, and plain rows leave registers for longer steps.
template <class S>
__device__ __forceinline__ S score_plain_pair(Row<S> a, Row<S> b, gl_metric metric) {
    constexpr int size = sizeof(S) == 4 ? 32 : 12, chunk = RowSet<S>::chunk;
    auto start = [](Row<S> x) { return static_cast<const S *>(x.of.x.data) + x.index * x.of.x.rs; };
    const S *of_a = start(a), *of_b = start(b);
    S sum = 0;
#pragma unroll 1
    for (int64_t left = a.of.d; left > 0; left -= size, of_a += size, of_b += size) {
        Vec<S> x[size / chunk] = {}, y[size / chunk] = {};
        int length = gl_min(left, size);
        if (a.of.vectorized && b.of.vectorized) {
#pragma unroll
            for (int c = 0; c < size / chunk; c++)
                if (c * chunk < length)
                    x[c] = reinterpret_cast<const Vec<S> *>(of_a)[c],
                    y[c] = reinterpret_cast<const Vec<S> *>(of_b)[c];
        } else {
#pragma unroll
            for (int e = 0; e < size; e++)
                if (e < length)
                    x[e / chunk].v[e % chunk] = of_a[e], y[e / chunk].v[e % chunk] = of_b[e];
        }
        if (metric == GL_COSINE)
#pragma unroll
            for (int c = 0; c < size / chunk; c++)
                x[c] = a.norm.applied_to(x[c]), y[c] = b.norm.applied_to(y[c]);
        sum = add_terms(metric, x, y, sum);
    }
    return sum;
}

// One thread's loads cannot hide memory latency, so it prefetches a long row into L2; or its share,
// as one of several lanes.
template <class S> __device__ __forceinline__ void prefetch(Row<S> x, int lane = 0, int lanes = 1) {
    constexpr int most = 4096, cache_line = 128;
    if (x.of.x.cs != 1) return;
    int size = gl_dtype_size(x.of.x.dtype), bytes = gl_min(x.of.d * size, most);
    const char *first = static_cast<const char *>(x.of.x.data) + x.index * x.of.x.rs * size;
#pragma unroll 1
    for (int at = (1 + lane) * cache_line; at < bytes; at += lanes * cache_line)
        prefetch_to_l2(first + at);
}

template <class S> __device__ __forceinline__ S score_pair(Row<S> a, Row<S> b, gl_metric metric) {
    if (a.of.is_plain() && b.of.is_plain()) return score_plain_pair(a, b, metric);
    return a.of.x.cs == 1 && b.of.x.cs == 1 ? score_pair_as<CONTIGUOUS>(a, b, metric)
                                            : score_pair_as<ANY>(a, b, metric);
}

// Whether a sum of squares is safe from underflow and overflow.
template <class S> __device__ __forceinline__ bool is_moderate(S squares) {
    constexpr S least = sizeof(S) == 8 ? 0x1p-600 : 0x1p-60,
                most = sizeof(S) == 8 ? 0x1p1000 : 0x1p120;
    return !(squares < least || squares > most);
}

template <class S> __device__ __forceinline__ Norm<S> norm_of(S power, S squares) {
    return {power, squares == 0 ? 0 : 1 / sqrt(squares)};
}

// A row that is not moderate is measured again, scaled by a power of two.
template <class S> __device__ __noinline__ Norm<S> measure(const RowSet<S> &rows, int64_t index) {
    constexpr S shift = sizeof(S) == 8 ? 0x1p700 : 0x1p90;
    for (Row<S> x = {rows, index};;) {
        S squares = -score_pair(x, x, GL_COSINE);
        if (x.norm.power != 1 || is_moderate(squares)) return norm_of(x.norm.power, squares);
        x.norm.power = squares < 1 ? shift : 1 / shift;
    }
}

template <class S>
__device__ __forceinline__ Row<S> row_of(const RowSet<S> &rows, int64_t index, gl_metric metric) {
    if (metric != GL_COSINE) return {rows, index};
    return {rows, index, rows.norms ? rows.norms[index] : measure(rows, index)};
}

template <class S>
__device__ __forceinline__ S score(const Search<S> &s, Row<S> query, int64_t point) {
    prefetch(Row<S>{s.points, point});
    return score_pair(query, row_of(s.points, point, s.p.metric), s.p.metric);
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
