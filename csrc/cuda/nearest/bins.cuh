// What the filter tells of a query: for each bin of points, the two least of their keys. A key is a
// lower bound on a score, apart from the query's own terms, with the point's slot in its low bits.
//
// Point i has slot i / bins of bin i % bins, so that points that lie together in the array, and are
// often alike, fall in different bins.
#pragma once

#include "cuda/device/bands.cuh"
#include "cuda/nearest/plan.h"

namespace gl::nearest {

constexpr int TILE = GL_FILTER_TILE, ROW_BYTES = 2 * GL_FILTER_STEP, STEP_BYTES = TILE * ROW_BYTES;

// The key of a point that can never be a candidate; and, negated, of one that always is.
constexpr float VAST = 0x1p120f;

// Of the squares that float32 can add up safely.
constexpr float LEAST_SQUARES = 0x1p-100f, MOST_SQUARES = 0x1p100f;

// Relative to the norms, it covers every rounding but float16's: three sums of d terms, at the
// unit roundoff of float32 and twice that in the tensor cores.
__device__ __forceinline__ float slack_for(int64_t d) { return 3 * float(d + 32) * 0x1p-24f; }

__host__ __device__ __forceinline__ int slots_of(const gl_nearest_panel &x) {
    return x.span_tiles * GL_TILE_SLOTS;
}

__device__ __forceinline__ int point_of(const gl_nearest_panel &x, int bin, float key) {
    return (__float_as_int(key) & (slots_of(x) - 1)) * gl_bins_of(&x) + bin;
}

// Where a point is packed: in the column whose sums go to its bin's thread.
__device__ __forceinline__ int column_of(const gl_nearest_panel &x, int point) {
    int slot = point / gl_bins_of(&x), bin = point - slot * gl_bins_of(&x);
    int tile = bin / GL_SPAN_BINS * x.span_tiles + slot / GL_TILE_SLOTS;
    return tile * TILE + slot % GL_TILE_SLOTS / 2 * 8 + bin % GL_SPAN_BINS * 2 + slot % 2;
}

// Where chunk `chunk` of a row lies within a step, in wgmma's 128-byte swizzle.
__device__ __forceinline__ int swizzled(int row, int chunk) {
    return row * ROW_BYTES + (chunk ^ row % 8) * GL_CHUNK_BYTES;
}

// A point with a greater key than this scores worse than `score`. It is NaN if there is no such
// key.
__device__ __forceinline__ float limit_for(const gl_nearest_panel &x, int query, double score) {
    gl_query_terms terms = x.query_terms[query];
    double limit =
        (score + slack_for(x.p.d) * fabs(score) + LEAST_SQUARES - terms.offset) / terms.reach;
    return __double2float_ru(limit + fabs(limit) * slots_of(x) * 0x1p-22 + LEAST_SQUARES);
}

// A block's share of the filter: a tile of queries, which is its row, against a span of points.
struct Filter : gl_nearest_panel {
    Bands shares;

    explicit Filter(const gl_nearest_panel &x)
        : gl_nearest_panel(x), shares(Bands::of(1, gl_ceil_div(x.p.q, TILE), x.spans, GL_WHOLE)) {}

    __device__ const char *queries_of(Tile share) const {
        return packed_queries + int64_t(share.row) * steps * STEP_BYTES;
    }

    __device__ const char *points_of(Tile share) const {
        return packed_points + int64_t(share.column) * span_tiles * steps * STEP_BYTES;
    }
};

// The epilogue, for the eight warps of a share. Thread 32w + 4g + t holds, as sum 4j + 2h + d,
// row 16w + 8h + g and column 8j + 2t + d.
class Sieve {
  public:
    __device__ __forceinline__ Sieve(const Filter &x, Tile share)
        : x(x), row(share.row * TILE + threadIdx.x / GL_WARP * 16 + threadIdx.x % GL_WARP / 4),
          bin(share.column * GL_SPAN_BINS + threadIdx.x % 4),
          scales{x.query_terms[row].scale, x.query_terms[row + 8].scale} {}

    __device__ __forceinline__ void load_terms(int tile) {
        const gl_point_terms *first =
            x.point_terms + (bin / GL_SPAN_BINS * x.span_tiles + tile) * TILE;
#pragma unroll
        for (int j = 0; j < GL_TILE_SLOTS / 2; j++)
            terms[j] = __ldg(reinterpret_cast<const float4 *>(first) + 4 * j + threadIdx.x % 4);
    }

    __device__ __forceinline__ void add(const float (&sum)[64], int tile) {
        int mask = -slots_of(x);
        float2 in_tile[2] = {{2 * VAST, 2 * VAST}, {2 * VAST, 2 * VAST}};
#pragma unroll
        for (int i = 0; i < 64; i++) {
            int h = i / 2 % 2;
            float4 t = terms[i / 4];
            float key = fmaf(sum[i] * scales[h], i % 2 ? t.z : t.x, i % 2 ? t.w : t.y);
            keep(in_tile[h], __int_as_float((__float_as_int(key) & mask) | (i / 4 * 2 + i % 2)));
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            keep(least[h], __int_as_float(__float_as_int(in_tile[h].x) | tile * GL_TILE_SLOTS));
            least[h].y = fminf(least[h].y, in_tile[h].y);
        }
    }

    __device__ __forceinline__ void store() const {
#pragma unroll
        for (int h = 0; h < 2; h++)
            if (row + 8 * h < x.p.q)
                static_cast<float2 *>(x.minima)[int64_t(row + 8 * h) * gl_bins_of(&x) + bin] =
                    least[h];
    }

  private:
    const Filter &x;
    int row, bin;
    float scales[2];
    float4 terms[GL_TILE_SLOTS / 2];
    float2 least[2] = {{2 * VAST, 2 * VAST}, {2 * VAST, 2 * VAST}};

    static __device__ __forceinline__ void keep(float2 &two, float key) {
        two = {fminf(two.x, key), fminf(two.y, fmaxf(two.x, key))};
    }
};

} // namespace gl::nearest
