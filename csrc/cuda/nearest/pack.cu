// Makes the filter's operands: rows less a centre, each scaled to a norm of 2^14 and rounded to
// float16, with the terms that turn their products into lower bounds. docs/accuracy.md derives
// them.
//
//     key = sum * query.scale * point.scale + point.bias
//     score >= key * query.slope + query.offset
#include "cuda/device/launch.cuh"
#include "cuda/nearest/bins.cuh"
#include "cuda/nearest/scoring.cuh"

namespace gl::nearest {
namespace {

constexpr int threads = 256, piece = GL_CHUNK_BYTES / 2; // the columns that a thread rounds at once

// Any finite centre gives a valid bound, and one amid the points a tight one. A warp takes a
// column's median among 32 points, which outliers cannot move far.
template <class S>
__global__ void __launch_bounds__(threads) find_centre(const __grid_constant__ Search<S> s) {
    int lane = threadIdx.x % GL_WARP, column = (blockIdx.x * threads + threadIdx.x) / GL_WARP;
    int64_t point = (2 * lane + 1) * s.p.n / (2 * GL_WARP);
    constexpr int chunk = RowSet<S>::chunk;
    Segment<S, 1> near(s.points, point, column / chunk * chunk);
    Vec<S> values[1];
    near.decode(s.points, s.points.norms, s.points.norms ? s.points.norms[point] : Norm<S>{},
                values);
    S x = values->v[column % chunk];
    x = isfinite(x) ? x : 0;
    int rank = 0;
#pragma unroll 1
    for (int other = 0; other < GL_WARP; other++) {
        S y = __shfl_sync(~0u, x, other);
        rank += y < x || (y == x && other < lane);
    }
    if (rank == GL_WARP / 2) static_cast<S *>(s.centre)[column] = x;
}

// 2^log_lanes threads share a row. Rows beyond the last fill the tiles with zeros. The first blocks
// take the queries, and any others the points.
template <class S, Access Layout>
__global__ void __launch_bounds__(threads)
    pack_rows(const __grid_constant__ Search<S> s, int log_lanes) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *s.ambiguous.count = *s.unfiltered.count = 0;
    int lanes = 1 << log_lanes, first = blockIdx.x * (threads >> log_lanes),
        of_queries = gl_round_up(s.p.q, TILE);
    bool are_points = first >= of_queries;
    const RowSet<S> &rows = are_points ? s.points : s.queries;
    int row = first - (are_points ? of_queries : 0) + (threadIdx.x >> log_lanes);
    int place = are_points ? column_of(s, row) : row;
    bool exists = row < (are_points ? s.p.n : s.p.q), distance = s.p.metric == GL_L2;
    bool centred = distance || are_points;
    char *tile = (are_points ? s.packed_points : s.packed_queries) +
                 int64_t(place / TILE) * s.steps * STEP_BYTES;
    if (exists && s.steps * 8 > lanes) // or each of the first pass's loads would wait for memory
        prefetch(Row<S>{rows, row}, threadIdx.x & (lanes - 1), lanes);
    Norm<S> norm = exists && rows.norms ? rows.norms[row] : Norm<S>{};
    auto total = [&](float x) {
        for (int distance = 1; distance < lanes; distance *= 2) x += from_lane_xor(x, distance);
        return x;
    };
    auto each_piece = [&](auto f) {
        constexpr int chunk = RowSet<S>::chunk;
#pragma unroll 1
        for (int at = threadIdx.x & (lanes - 1); at < s.steps * 8; at += lanes) {
            Segment<S, piece / chunk, Layout> x(rows, row, exists ? at * piece : rows.d);
            auto centre = static_cast<const Vec<S, piece> *>(s.centre)[at];
            Vec<S> read[piece / chunk];
            x.decode(rows, rows.norms, norm, read);
            float values[piece];
#pragma unroll
            for (int e = 0; e < piece; e++)
                values[e] = read[e / chunk].v[e % chunk] - (centred ? centre.v[e] : 0);
            f(at, values, centre);
        }
    };

    float squares = 0, along_centre = 0, centre_squares = 0;
    each_piece([&](int, const float (&x)[piece], const Vec<S, piece> &centre) {
#pragma unroll
        for (int e = 0; e < piece; e++) {
            float c = centre.v[e];
            squares += x[e] * x[e];
            if (!centred) along_centre += x[e] * c, centre_squares += c * c;
        }
    });
    squares = total(squares) + LEAST_SQUARES;
    if (!centred) along_centre = total(along_centre), centre_squares = total(centre_squares);
    bool in_range = exists && squares <= MOST_SQUARES && centre_squares <= MOST_SQUARES;
    float length = sqrtf(squares), scale = in_range ? length * 0x1p-14f : 0, inverse = 1 / scale;

    float lost = 0; // the squares of what rounding takes away
    each_piece([&](int at, const float (&x)[piece], const Vec<S, piece> &) {
        Vec<__half> halves;
#pragma unroll
        for (int e = 0; e < piece; e++) {
            float scaled = in_range ? x[e] * inverse : 0;
            halves.v[e] = scaled;
            float rest = scaled - float(halves.v[e]);
            lost += rest * rest;
        }
        *reinterpret_cast<Vec<__half> *>(tile + at / 8 * STEP_BYTES +
                                         swizzled(place % TILE, at % 8)) = halves;
    });
    lost = total(lost) * scale * scale;
    if (threadIdx.x & (lanes - 1)) return;

    constexpr float margin = 1.01f, weight = 0x1p-12f;
    float slack = slack_for(s.p.d);
    float own = squares - (squares * (slack + margin * weight) + lost * (margin / weight)) -
                2 * LEAST_SQUARES;
    if (are_points) {
        float bias =
            distance ? own : -(margin * (sqrtf(lost) + 0x1p-11f * length) + slack * length);
        s.point_terms[place] = {scale, in_range ? bias : exists && !isnan(squares) ? -VAST : VAST};
    } else if (!in_range) {
        s.query_terms[place] = {0, -INFINITY, 1};
    } else if (distance) {
        s.query_terms[place] = {-2 * scale, own, 1};
    } else {
        float offset = -along_centre - slack * length * sqrtf(centre_squares + LEAST_SQUARES);
        s.query_terms[place] = {-0x1p-14f, offset, length};
    }
}

} // namespace
} // namespace gl::nearest

using namespace gl;
using namespace gl::nearest;

cudaError_t gl_launch_centre(const gl_nearest_panel *x, cudaStream_t stream) {
    unsigned blocks = x->steps * GL_FILTER_STEP / (threads / GL_WARP);
    return with_search(x, [&](auto s, auto zero) {
        return launch(find_centre<decltype(zero)>, {blocks, threads}, stream, s);
    });
}

cudaError_t gl_launch_pack(const gl_nearest_panel *x, bool with_points, cudaStream_t stream) {
    int64_t rows = gl_round_up(x->p.q, TILE) + with_points * x->spans * x->span_tiles * TILE;
    int log_lanes = x->steps <= 4 ? 3 : x->steps <= 8 ? 4 : 5;
    return with_search(x, [&](auto s, auto zero) {
        using S = decltype(zero);
        return launch(s.is_plain() ? pack_rows<S, PLAIN> : pack_rows<S, ANY>,
                      {grid_for((rows << log_lanes) / threads), threads}, stream, s, log_lanes);
    });
}
