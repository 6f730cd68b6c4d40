// Scores every point in tiles, as score_pair would, and keeps the best score of each run of
// adjacent points. The best k points lie in the best k runs, however many scores tie.
#include "cuda/device/launch.cuh"
#include "cuda/nearest/scoring.cuh"

namespace gl::nearest {
namespace {

constexpr int threads = 128, step_chunks = 8, loaded_at_once = threads / step_chunks; // rows
constexpr int own_rows = 8, own_columns = GL_SHORTEST_RUN;                            // of a thread

template <int Rows> struct Shape {
    static constexpr int down = Rows / own_rows, across = threads / down; // threads
    static constexpr int columns = across * own_columns;
};

// A step of some rows in shared memory. The extra chunk avoids bank conflicts.
template <class S, int Count> using Staged = Vec<S>[Count][step_chunks + 1];

// Loads a thread's chunks of a step: row j comes from index(j), and goes to shared_row(j).
// Vectorized loads are issued a step ahead, and others when they are stored.
template <class S, int Count, class Index, class SharedRow> struct Loader {
    static constexpr int chunk = RowSet<S>::chunk;
    const RowSet<S> &from;
    Staged<S, Count> &to;
    Index index;
    SharedRow shared_row;
    Chunks<S, Count / loaded_at_once, VECTORIZED> ahead;

    __device__ __forceinline__ void fetch(int64_t column) {
        if (from.vectorized) load(ahead, 0, column);
    }

    __device__ __forceinline__ void store(int64_t column) {
        if (from.vectorized) return put(ahead, 0);
        constexpr int count = Count / loaded_at_once < 4 ? 1 : 4;
#pragma unroll 1
        for (int first = 0; first < Count / loaded_at_once; first += count) {
            Chunks<S, count> some;
            load(some, first, column), put(some, first);
        }
    }

    static __device__ int own_row(int c) { return c * loaded_at_once + threadIdx.x / step_chunks; }

    template <class Some>
    __device__ __forceinline__ void load(Some &some, int first, int64_t column) {
        column += threadIdx.x % step_chunks * chunk;
        some.load(from, [&](int c) {
            return ChunkOffset{index(own_row(first + c)) * from.x.rs, column};
        });
    }

    template <class Some> __device__ __forceinline__ void put(Some &some, int first) {
        auto each = [&](auto vec) {
#pragma unroll
            for (int c = 0; c < Some::size / chunk; c++)
                to[shared_row(own_row(first + c))][threadIdx.x % step_chunks] = vec(c);
        };
        if (from.is_plain() && !from.norms) return each([&](int c) { return some.as_stored(c); });
        each([&](int c) {
            Vec<S> vec = some.decoded(from, c);
            if (from.norms) {
                Norm<S> norm = from.norms[index(own_row(first + c))];
                for (S &x : vec.v) x = norm.applied_to(x);
            }
            return vec;
        });
    }
};

template <class S, int Count, class Index, class SharedRow>
__device__ __forceinline__ auto loader(const RowSet<S> &from, Staged<S, Count> &to, Index index,
                                       SharedRow shared_row) {
    return Loader<S, Count, Index, SharedRow>{from, to, index, shared_row};
}

template <bool Distance, class S, int Rows, int Columns>
__device__ __forceinline__ void add_chunks(S (&sum)[own_rows][own_columns],
                                           const Staged<S, Rows> &a, const Staged<S, Columns> &b,
                                           int chunks) {
    constexpr int down = Shape<Rows>::down, across = Shape<Rows>::across;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk++) {
        Vec<S> points[own_columns];
#pragma unroll
        for (int c = 0; c < own_columns; c++)
            points[c] = b[c * across + threadIdx.x % across][chunk];
#pragma unroll
        for (int r = 0; r < own_rows; r++) {
            Vec<S> query = a[r * down + threadIdx.x / across][chunk];
#pragma unroll
            for (int i = 0; i < query.size * own_columns; i++) {
                int e = i / own_columns, c = i % own_columns;
                sum[r][c] = add_term<Distance>(query.v[e], points[c].v[e], sum[r][c]);
            }
        }
    }
}

template <class S, int Rows>
__global__ void __launch_bounds__(threads, 4 - (Rows == GL_FEW_QUERIES) - (sizeof(S) == 8))
    score_tiles(const __grid_constant__ Search<S> s, const gl_query_list list) {
    constexpr int down = Shape<Rows>::down, across = Shape<Rows>::across,
                  columns = Shape<Rows>::columns, chunk = RowSet<S>::chunk;
    __shared__ Staged<S, Rows> a;
    __shared__ Staged<S, columns> b;
    int q = length_of(list, s.p.q), n = s.p.n, tiles_down = (q + Rows - 1) / Rows;
    int runs = gl_runs_of(&s), lanes = s.run / own_columns;
    // Blocks that run together share their points.
    for (int tile = blockIdx.x; tile < tiles_down * ((n + columns - 1) / columns);
         tile += gridDim.x) {
        int top = tile % tiles_down * Rows, left = tile / tiles_down * columns;
        auto queries = loader(
            s.queries, a, [&](int i) { return query_at(list, min(top + i, q - 1)); },
            [](int i) { return i; });
        auto points = loader(
            s.points, b, [&](int j) { return min(left + j, n - 1); },
            [](int j) { return j % own_columns * across + j / own_columns; });
        S sum[own_rows][own_columns] = {};
#pragma unroll 1
        for (int64_t column = 0, waiting = 0;; column += step_chunks * chunk) {
            if (column < s.p.d) queries.fetch(column), points.fetch(column);
            int chunks = (waiting + chunk - 1) / chunk;
            if (s.p.metric == GL_L2)
                add_chunks<true, S, Rows, columns>(sum, a, b, chunks);
            else
                add_chunks<false, S, Rows, columns>(sum, a, b, chunks);
            if (column >= s.p.d) break;
            __syncthreads();
            queries.store(column), points.store(column);
            __syncthreads();
            waiting = gl_min(s.p.d - column, step_chunks * chunk);
        }

        int first = left + threadIdx.x % across * own_columns, row = top + threadIdx.x / across;
        S *to = static_cast<S *>(s.minima) + int64_t(row) * runs + (first >> (__ffs(s.run) - 1));
        if (s.run == 1) {
#pragma unroll
            for (int r = 0; r < own_rows; r++)
                if (first < n && row + r * down < q)
                    *reinterpret_cast<Vec<S, own_columns> *>(to + int64_t(r * down) * runs) = {
                        sum[r][0], sum[r][1], sum[r][2], sum[r][3]};
            continue;
        }
        // Columns past the last repeat it, which changes no minimum. fmin passes over NaN.
        S least[own_rows];
#pragma unroll
        for (int r = 0; r < own_rows; r++)
            least[r] = fmin(fmin(sum[r][0], sum[r][1]), fmin(sum[r][2], sum[r][3]));
#pragma unroll 1
        for (int distance = 1; distance < lanes; distance *= 2)
#pragma unroll
            for (S &x : least) x = fmin(x, from_lane_xor(x, distance));
        if (first >= n || first & (s.run - 1)) continue;
#pragma unroll
        for (int r = 0; r < own_rows; r++)
            if (row + r * down < q) to[int64_t(r * down) * runs] = least[r];
    }
}

template <class S, int Rows>
cudaError_t launch_tiles(const Search<S> &s, gl_query_list list, cudaStream_t stream) {
    int64_t tiles = gl_ceil_div(s.p.q, Rows) * gl_ceil_div(s.p.n, Shape<Rows>::columns);
    int each = list.count ? 12 : 48; // a list is usually empty, and blocks take time to start
    return launch(score_tiles<S, Rows>,
                  {grid_for(gl_min(tiles, each * s.multiprocessors)), threads}, stream, s, list);
}

} // namespace
} // namespace gl::nearest

cudaError_t gl_launch_exhaustive(const gl_nearest_panel *x, gl_query_list list,
                                 cudaStream_t stream) {
    using namespace gl::nearest;
    return with_search(x, [&](auto s, auto zero) {
        using S = decltype(zero);
        return x->p.q <= 3 * GL_FEW_QUERIES ? launch_tiles<S, GL_FEW_QUERIES>(s, list, stream)
                                            : launch_tiles<S, 64>(s, list, stream);
    });
}
