// Scores every point in tiles, as score_pair would, and keeps the best score of each run of
// adjacent points. The best k points lie in the best k runs, however many scores tie.
#include "cuda/device/launch.cuh"
#include "cuda/nearest/staging.cuh"

namespace gl::nearest {
namespace {

constexpr int threads = staging_threads, quad = GL_SHORTEST_RUN;

constexpr int slices = 8; // in a step

// A thread has two quads of adjacent rows, and one of adjacent columns.
template <int Rows> struct Shape {
    static constexpr int rows = Rows, down = Rows / (2 * quad), across = threads / down; // threads
    static constexpr int columns = across * quad;

    static __device__ int row(int r) {
        return (r / quad * down + threadIdx.x / across) * quad + r % quad;
    }

    static __device__ int column() { return threadIdx.x % across * quad; }
};

// Plain rows get a kernel for each kind of term, since spare registers make it faster.
enum Kind { ANY_ROWS, PLAIN_DISTANCES, PLAIN_PRODUCTS };

// To the first `Rows` of a thread's rows.
template <class T, bool Distance, int Rows, class S>
__device__ __forceinline__ void add_slices(Vec<S, quad> (&sums)[2 * quad],
                                           const Slice<S, T::rows> *a,
                                           const Slice<S, T::columns> *b, int count) {
    auto quad_at = [](const S &first) { return reinterpret_cast<const Vec<S, quad> &>(first); };
#pragma unroll 1
    for (; count > 0; count--, a++, b++)
#pragma unroll
        for (int e = 0; e < RowSet<S>::chunk; e++) {
            Vec<S, quad> queries[Rows / quad];
#pragma unroll
            for (int i = 0; i < Rows / quad; i++)
                queries[i] = quad_at(a->columns[e][T::row(i * quad)]);
            Vec<S, quad> points = quad_at(b->columns[e][T::column()]);
#pragma unroll
            for (int r = 0; r < Rows; r++)
#pragma unroll
                for (int c = 0; c < quad; c++)
                    sums[r].v[c] = add_term<Distance>(queries[r / quad].v[r % quad], points.v[c],
                                                      sums[r].v[c]);
        }
}

// Stores a thread's scores, which start at point `first`, or the best of their run.
template <class T, class S>
__device__ __forceinline__ void store_scores(const Search<S> &s, int top, int q, int first,
                                             const Vec<S, quad> (&sums)[2 * quad]) {
    S *minima = static_cast<S *>(s.minima);
    auto each_row = [&](auto f) {
        int64_t at = int64_t(top) * s.pitch + (first >> (__ffs(s.run) - 1));
#pragma unroll
        for (int r = 0; r < 2 * quad; r++)
            f(r, first < s.p.n && top + T::row(r) < q, at + int64_t(T::row(r)) * s.pitch);
    };
    if (s.run == 1)
        return each_row([&](int r, bool exists, int64_t at) {
            if (exists) *reinterpret_cast<Vec<S, quad> *>(minima + at) = sums[r];
        });
    // Columns past the last repeat it, which changes no minimum. fmin passes over NaN.
    S least[2 * quad];
#pragma unroll
    for (int r = 0; r < 2 * quad; r++)
        least[r] = fmin(fmin(sums[r].v[0], sums[r].v[1]), fmin(sums[r].v[2], sums[r].v[3]));
#pragma unroll 1
    for (int distance = 1; distance < s.run / quad; distance *= 2)
#pragma unroll
        for (S &x : least) x = fmin(x, from_lane_xor(x, distance));
    int start = first & (s.run - 1), lane = threadIdx.x % GL_WARP;
    if (!s.places)
        return each_row([&](int r, bool exists, int64_t at) {
            if (exists && start == 0) minima[at] = least[r];
        });
    unsigned earlier = ((1u << start / quad) - 1) << (lane - start / quad); // lanes of the run
    each_row([&](int r, bool exists, int64_t at) {
        int place = isnan(least[r]) ? 0 : quad;
#pragma unroll
        for (int c = quad - 1; c >= 0; c--) place = sums[r].v[c] == least[r] ? c : place;
        if (!(__ballot_sync(~0u, place < quad) & earlier) && place < quad && exists)
            minima[at] = least[r], s.places[at] = start + place;
    });
}

template <class S, class T, Kind Rows>
__global__ void __launch_bounds__(threads, 4 - (T::rows == GL_FEW_QUERIES) - (sizeof(S) == 8))
    score_tiles(const __grid_constant__ Search<S> s, const gl_query_list list) {
    __shared__ Staged<S, T::rows, slices> a;
    __shared__ Staged<S, T::columns, slices> b;
    int q = length_of(list, s.p.q), n = s.p.n, tiles_down = (q + T::rows - 1) / T::rows;
    // Blocks that run together share their points.
    for (int tile = blockIdx.x; tile < tiles_down * ((n + T::columns - 1) / T::columns);
         tile += gridDim.x) {
        int top = tile % tiles_down * T::rows, left = tile / tiles_down * T::columns;
        bool unit = Rows != PLAIN_DISTANCES && s.points.norms;
        Stager<S, T::rows, slices, Rows != ANY_ROWS> queries(
            s.queries, a, unit, [&](int i) { return query_at(list, min(top + i, q - 1)); });
        Stager<S, T::columns, slices, Rows != ANY_ROWS> points(
            s.points, b, unit, [&](int j) { return min(left + j, n - 1); });
        Vec<S, quad> sums[2 * quad] = {};
        auto add = [&](auto rows, int count) {
            if (Rows == ANY_ROWS ? s.p.metric == GL_L2 : Rows == PLAIN_DISTANCES)
                add_slices<T, true, rows>(sums, a.slices, b.slices, count);
            else
                add_slices<T, false, rows>(sums, a.slices, b.slices, count);
        };
        auto add_step = [&](int count) {
            if constexpr (T::rows == GL_FEW_QUERIES)
                if (q - top <= T::rows / 2) return add(std::integral_constant<int, quad>{}, count);
            add(std::integral_constant<int, 2 * quad>{}, count);
        };
        for_each_step<slices, S>(s.p.d, add_step, queries, points);
        store_scores<T>(s, top, q, left + T::column(), sums);
    }
}

template <class T, class S>
cudaError_t launch_tiles(const Search<S> &s, gl_query_list list, cudaStream_t stream) {
    int64_t tiles = gl_ceil_div(s.p.q, T::rows) * gl_ceil_div(s.p.n, T::columns);
    int each = list.count ? 12 : 48; // a list is usually empty, and blocks take time to start
    auto kernel = !s.is_plain()         ? score_tiles<S, T, ANY_ROWS>
                  : s.p.metric == GL_L2 ? score_tiles<S, T, PLAIN_DISTANCES>
                                        : score_tiles<S, T, PLAIN_PRODUCTS>;
    return launch(kernel, {grid_for(gl_min(tiles, each * s.multiprocessors)), threads}, stream, s,
                  list);
}

} // namespace
} // namespace gl::nearest

cudaError_t gl_launch_exhaustive(const gl_nearest_panel *x, gl_query_list list,
                                 cudaStream_t stream) {
    using namespace gl::nearest;
    return with_search(x, [&](auto s, auto) {
        return x->p.q <= 3 * GL_FEW_QUERIES ? launch_tiles<Shape<GL_FEW_QUERIES>>(s, list, stream)
                                            : launch_tiles<Shape<64>>(s, list, stream);
    });
}
