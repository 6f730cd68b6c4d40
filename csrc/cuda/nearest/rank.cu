// Scores the points that could be among a query's best, and merges them into its results.
//
// From bins, the k points with the least keys are scored first. The worst of those scores is at
// least the true kth, so only keys within its limit need a look: a bin's best point if its least
// key is, and all of the bin if its second is too.
#include "cuda/device/launch.cuh"
#include "cuda/nearest/bins.cuh"
#include "cuda/nearest/results.cuh"

namespace gl::nearest {
namespace {

constexpr int argmin_threads = 128, loads = 8;

// Scoring a point by itself takes about this many times as long as in the exhaustive kernel.
constexpr int scattered_cost = 20;

template <class S>
__device__ __forceinline__ Item scored(const Search<S> &s, Row<S> query, int point) {
    return point < s.p.n ? item_of(score(s, query, point), s.p.first + point) : Item{};
}

// The most points that a query's candidates may have, before the exhaustive kernel is faster.
__device__ __forceinline__ int64_t budget_of(const gl_nearest_panel &x) {
    return x.p.n / scattered_cost + x.p.k * (x.places ? 1 : x.run) + slots_of(x);
}

// A query's row of minima.
template <class S> struct Minima {
    const Search<S> &s;
    gl_minima_kind from;
    int length;
    const void *row;
    const uint8_t *places;

    // `at` is the query's place in its list.
    __device__ __forceinline__ Minima(const Search<S> &s, gl_minima_kind from, int query, int at)
        : s(s), from(from), length(from == GL_FROM_BINS ? gl_bins_of(&s) : gl_runs_of(&s)),
          row(static_cast<char *>(s.minima) +
              (from == GL_FROM_BINS ? query * sizeof(float2) * length : at * sizeof(S) * s.pitch)),
          places(s.places ? s.places + int64_t(at) * s.pitch : nullptr) {}

    __device__ float2 keys(int bin) const { return static_cast<const float2 *>(row)[bin]; }

    // The least score of a run; or the least key of a bin, if that names a point.
    __device__ __forceinline__ S least(int i) const {
        return from == GL_FROM_BINS ? leading_key(s, keys(i)) : static_cast<const S *>(row)[i];
    }

    // Where to start scoring a run, and how many points: see `places`.
    __device__ int start_of(int run) const { return run * s.run + (places ? places[run] : 0); }
    __device__ int log_length() const {
        return from == GL_FROM_RUNS && !places ? __ffs(s.run) - 1 : 0;
    }

    // The run; or that point, which is called the bin's lead.
    __device__ __forceinline__ Item item(int i, S least) const {
        if (from != GL_FROM_BINS) return item_of(least, i);
        return fabsf(least) < VAST / 2 ? item_of(float(least), point_of(s, i, least)) : Item{};
    }
};

// Ranks those of the leads or runs that could displace a result.
template <class S>
__device__ __forceinline__ void rank_minima(const Minima<S> &minima, int query, TopK &best) {
    if (Item last = held(minima.s, query, best.k - 1); last < Item{})
        best.cutoff = minima.from == GL_FROM_BINS
                          ? item_of(limit_for(minima.s, query, score_of<S>(last)), INT32_MAX)
                          : Item{last.order, 0};
#pragma unroll 1
    for (int first = 0; first < minima.length; first += loads * blockDim.x) {
        auto place = [&](int i) { return int(first + i * blockDim.x + threadIdx.x); };
        S least[loads];
#pragma unroll
        for (int i = 0; i < loads; i++) least[i] = minima.least(min(place(i), minima.length - 1));
        best.offer<loads>([&](int i) {
            return place(i) < minima.length ? minima.item(place(i), least[i]) : Item{};
        });
    }
    best.settle();
}

// What waits to be scored: single points or runs, and then whole bins, each by its best point.
struct Queue {
    int *singles, *wholes, most_singles, most_wholes;

    __host__ __device__ Queue(const gl_nearest_panel &x, gl_minima_kind from, int *memory)
        : singles(memory),
          most_singles(from == GL_FROM_BINS ? gl_min(gl_bins_of(&x), GL_MOST_SINGLES) : x.p.k),
          most_wholes(from == GL_FROM_BINS ? gl_min(gl_bins_of(&x), GL_MOST_SINGLES / 4) : 0) {
        wholes = memory + (memory ? most_singles : 0);
    }
};

// Queues the candidates that are not among the leads up to `last_lead`. Returns how many singles
// and wholes there are, which may be more than fit.
template <class S>
__device__ __forceinline__ int2 queue_candidates(const Minima<S> &bins, float limit, Item last_lead,
                                                 Queue queue) {
    __shared__ int counts[2];
    if (threadIdx.x < 2) counts[threadIdx.x] = 0;
    __syncthreads();
    auto add = [&](int which, int *to, int most, int point) {
        int at = atomicAdd(&counts[which], 1);
        if (at < most) to[at] = point;
    };
#pragma unroll 1
    for (int first = threadIdx.x; first < bins.length; first += loads * blockDim.x) {
        float2 keys[loads];
#pragma unroll
        for (int i = 0; i < loads; i++)
            keys[i] = bins.keys(min(first + i * blockDim.x, bins.length - 1));
#pragma unroll
        for (int i = 0; i < loads; i++) {
            int bin = first + i * blockDim.x;
            if (keys[i].x > limit || bin >= bins.length) continue;
            Item lead = bins.item(bin, leading_key(bins.s, keys[i]));
            int point = point_of(bins.s, bin, keys[i].x);
            if (last_lead < lead || !(lead < Item{}))
                add(0, queue.singles, queue.most_singles, point);
            if (!(keys[i].y > limit)) add(1, queue.wholes, queue.most_wholes, point);
        }
    }
    __syncthreads();
    return {counts[0], counts[1]};
}

template <class S>
__global__ void __launch_bounds__(GL_MOST_RANKING_THREADS, 1)
    rank_points(const __grid_constant__ Search<S> s, gl_minima_kind from,
                const gl_query_list list) {
    extern __shared__ Item items[];
    __shared__ int filled;
    TopK best = {items, &filled, int(s.p.k), capacity_for(s.p.k)};
    Queue queue(s, from, reinterpret_cast<int *>(items + best.capacity));
    int log_slots = __ffs(slots_of(s)) - 1;
    for (int at = blockIdx.x, end = length_of(list, s.p.q); at < end; at += gridDim.x) {
        int query = query_at(list, at), singles = s.p.n, wholes = 0;
        Minima<S> minima(s, from, query, at);
        int log_run = minima.log_length();
        if (threadIdx.x == 0) prefetch(Row<S>{s.queries, query});
        best.clear();
        if (from != GL_FROM_NOTHING) {
            rank_minima(minima, query, best);
            for (int i = threadIdx.x; i < best.count; i += blockDim.x)
                queue.singles[i] =
                    from == GL_FROM_RUNS ? minima.start_of(items[i].index) : items[i].index;
            singles = best.count << log_run;
        }
        Item last_lead = best.cutoff;
        best.clear();
        for (int first = 0; first < gl_min(s.p.first, s.p.k); first += blockDim.x)
            best.offer(held(s, query, first + threadIdx.x));

        auto point_at = [&](int i) {
            if (from == GL_FROM_NOTHING) return i;
            if (i < singles) return queue.singles[i >> log_run] + (i & ((1 << log_run) - 1));
            i -= singles;
            if (i >> log_slots >= wholes) return INT32_MAX;
            int lead = queue.wholes[i >> log_slots];
            int point = (i & (slots_of(s) - 1)) * minima.length + lead % minima.length;
            return point == lead ? INT32_MAX : point;
        };
        Row<S> row = row_of(s.queries, query, s.p.metric);
        for (bool is_last = from != GL_FROM_BINS;; is_last = true) {
            int work = singles + (wholes << log_slots);
#pragma unroll 1
            for (int first = 0; first < work; first += blockDim.x)
                best.offer(scored(s, row, point_at(first + threadIdx.x)));
            best.settle();
            if (is_last) {
                for (int j = threadIdx.x; j < best.count; j += blockDim.x)
                    write(s, query, j, items[j]);
                break;
            }
            int2 counts = queue_candidates(minima, limit_for(s, query, score_of<S>(best.cutoff)),
                                           last_lead, queue);
            singles = counts.x, wholes = counts.y;
            if (singles > queue.most_singles || wholes > queue.most_wholes ||
                singles + (wholes << log_slots) > budget_of(s)) {
                if (threadIdx.x == 0) append(s.unfiltered, query);
                break;
            }
        }
    }
}

// Lists a query that has several candidates, which are at least those with keys up to `limit`.
template <class S>
__device__ __forceinline__ void pass_on(const Minima<S> &bins, int query, float limit) {
    int work = 0;
#pragma unroll 4
    for (int i = 0; i < bins.length; i++) {
        float2 keys = bins.keys(i);
        work += !(keys.y > limit) ? slots_of(bins.s) : !(keys.x > limit);
    }
    append(work > budget_of(bins.s) ? bins.s.unfiltered : bins.s.ambiguous, query);
}

template <class S>
__global__ void __launch_bounds__(argmin_threads, 4)
    argmin_points(const __grid_constant__ Search<S> s, gl_minima_kind from,
                  const gl_query_list list) {
    int at = blockIdx.x * argmin_threads + threadIdx.x;
    if (at >= length_of(list, s.p.q)) return;
    int query = query_at(list, at);
    Minima<S> minima(s, from, query, at);
    Item lead;
    float2 least = {2 * VAST, 2 * VAST};
#pragma unroll 4
    for (int i = 0; i < minima.length; i++) {
        if (Item x = minima.item(i, minima.least(i)); x < lead) lead = x;
        if (from != GL_FROM_BINS) continue;
        float2 keys = minima.keys(i);
        least = {fminf(least.x, keys.x), fminf(fminf(least.y, keys.y), fmaxf(least.x, keys.x))};
    }
    if (from == GL_FROM_BINS && lead.order != item_of(least.x, 0).order)
        return pass_on(minima, query, least.x + fabsf(least.x) * slots_of(s) * 0x1p-22f);

    Row<S> row = row_of(s.queries, query, s.p.metric);
    Item best = held(s, query, 0);
    Item x = scored(s, row, from == GL_FROM_RUNS ? minima.start_of(lead.index) : lead.index);
    if (x < best) best = x;
    if (from == GL_FROM_BINS)
        if (float limit = limit_for(s, query, score_of<S>(best)); !(least.y > limit))
            return pass_on(minima, query, limit);
    write(s, query, 0, best);
}

} // namespace
} // namespace gl::nearest

using namespace gl;
using namespace gl::nearest;

cudaError_t gl_launch_rank(const gl_nearest_panel *x, gl_minima_kind from, gl_query_list list,
                           cudaStream_t stream) {
    Queue queue(*x, from, nullptr);
    int bytes = capacity_for(x->p.k) * sizeof(Item) +
                (queue.most_singles + queue.most_wholes) * sizeof(int);
    int each = list.count ? 16 : 128; // a list is usually empty, and blocks take time to start
    Launch shape = {grid_for(gl_min(x->p.q, each * x->multiprocessors)), x->threads, bytes};
    return with_search(x, [&](auto s, auto zero) {
        return launch(rank_points<decltype(zero)>, shape, stream, s, from, list);
    });
}

cudaError_t gl_launch_argmin(const gl_nearest_panel *x, gl_minima_kind from, gl_query_list list,
                             cudaStream_t stream) {
    Launch shape = {grid_for(gl_ceil_div(x->p.q, argmin_threads)), argmin_threads};
    return with_search(x, [&](auto s, auto zero) {
        return launch(argmin_points<decltype(zero)>, shape, stream, s, from, list);
    });
}
