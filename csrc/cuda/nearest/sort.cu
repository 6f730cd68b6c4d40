// Ranks a query's stored scores, for any k. A team of blocks finds a cutoff by radix selection,
// gathers what passes it, and sorts that by radix too. Every step is stable, so equal scores stay
// in the order of their points.
#include "cuda/device/launch.cuh"
#include "cuda/nearest/results.cuh"

namespace gl::nearest {
namespace {

constexpr int digits = GL_DIGITS, no_digit = -1;

// The blocks that sort one query's scores. There are several only if queries are few.
struct Team {
    int size, member;
    uint32_t *arrivals;
    int *tallies;                      // a row for each block, twice over
    uint32_t barriers = 0, counts = 0; // so far

    __device__ __forceinline__ void wait() {
        __syncthreads();
        if (size == 1) return;
        barriers++;
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(arrivals, 1);
            while (*static_cast<volatile uint32_t *>(arrivals) < barriers * size) {
            }
            __threadfence();
        }
        __syncthreads();
    }

    // Turns the block's count of each digit into the team's, and calls earlier(digit, count) with
    // the count in earlier blocks. A block may be one call ahead, so the two sets of rows take
    // turns.
    template <class F> __device__ __forceinline__ void add_up(int *totals, F earlier) {
        int *rows = tallies + counts++ % 2 * size * digits;
        for (int d = threadIdx.x; d < digits; d += blockDim.x)
            rows[member * digits + d] = totals[d];
        wait();
        for (int d = threadIdx.x; d < digits; d += blockDim.x) {
            int before = 0, total = 0;
#pragma unroll 16
            for (int other = 0; other < size; other++) {
                int count = __ldcg(rows + other * digits + d);
                total += count, before += other < member ? count : 0;
            }
            totals[d] = total, earlier(d, before);
        }
    }
};

// A counting sort by a whole team, in which each warp has a stretch of the items.
struct Counter {
    Team team;
    int *counts; // a row for each warp
    int *starts; // of each digit, and then the total

    __device__ int *own() const { return counts + threadIdx.x / GL_WARP * digits; }

    // Calls f(place, order, digit) on all lanes together, for each 32 of the warp's items in turn.
    template <int Loads, class Load, class Digit, class F>
    __device__ __forceinline__ void walk(int length, Load load, Digit digit, F f) const {
        int all = team.size * blockDim.x, share = (length + all - 1) / all * GL_WARP;
        int first = (team.member * blockDim.x + threadIdx.x) / GL_WARP * share,
            end = min(first + share, length), lane = threadIdx.x % GL_WARP;
#pragma unroll 1
        for (; first < end; first += Loads * GL_WARP) {
            decltype(load(0)) orders[Loads];
#pragma unroll
            for (int i = 0; i < Loads; i++)
                orders[i] = load(min(first + i * GL_WARP + lane, end - 1));
#pragma unroll
            for (int i = 0; i < Loads; i++) {
                int place = first + i * GL_WARP + lane;
                f(place, orders[i], place < end ? digit(orders[i]) : no_digit);
            }
        }
    }

    template <int Loads, class Load, class Digit>
    __device__ __forceinline__ void count(int length, Load load, Digit digit) {
        __syncthreads();
        for (int d = threadIdx.x % GL_WARP; d < digits; d += GL_WARP) own()[d] = 0;
        __syncwarp();
        walk<Loads>(length, load, digit, [&](int, auto, int d) {
            if (d != no_digit) atomicAdd(&own()[d], 1);
        });
        add_up();
    }

    // Turns each count into the number of items with that digit in earlier warps.
    __device__ __forceinline__ void add_up() {
        int *end = counts + blockDim.x / GL_WARP * digits;
        __syncthreads();
        for (int d = threadIdx.x; d < digits; d += blockDim.x) {
            int total = 0;
            for (int *x = counts + d; x < end; x += digits) {
                int count = *x;
                *x = total, total += count;
            }
            starts[d + 1] = total;
        }
        if (team.size > 1)
            team.add_up(starts + 1, [&](int d, int earlier) {
                for (int *x = counts + d; x < end; x += digits) *x += earlier;
            });
        __syncthreads();
        if (threadIdx.x < GL_WARP) {
            constexpr int each = digits / GL_WARP;
            int *x = starts + 1 + threadIdx.x * each, sums[each], total = 0;
#pragma unroll
            for (int i = 0; i < each; i++) sums[i] = total += x[i];
            int so_far = total;
#pragma unroll
            for (int step = 1; step < GL_WARP; step *= 2)
                if (int y = __shfl_up_sync(~0u, so_far, step); threadIdx.x >= step) so_far += y;
#pragma unroll
            for (int i = 0; i < each; i++) x[i] = so_far - total + sums[i];
            if (threadIdx.x == 0) starts[0] = 0;
        }
        __syncthreads();
    }

    // The digit of the item that would be in this place.
    __device__ int digit_at(int place) const {
        int d = 0;
        for (int step = digits / 2; step; step /= 2) d += starts[d + step] <= place ? step : 0;
        return d;
    }

    // Follows `count`. Items whose place is `room` or more are dropped.
    template <int Loads, class Load, class Digit, class Index>
    __device__ __forceinline__ void scatter(int length, Load load, Digit digit, Index index,
                                            Item *to, int room) {
        walk<Loads>(length, load, digit, [&](int place, auto order, int d) {
            if (__all_sync(~0u, d == no_digit)) return;
            unsigned peers = __match_any_sync(~0u, d);
            int before = __popc(peers & ((1u << threadIdx.x % GL_WARP) - 1)), first = 0;
            if (d != no_digit && before == 0) first = own()[d], own()[d] = first + __popc(peers);
            __syncwarp();
            first = __shfl_sync(~0u, first, __ffs(peers) - 1);
            if (d != no_digit && starts[d] + first + before < room)
                to[starts[d] + first + before] = {order, index(place)};
        });
        team.wait();
    }
};

template <class S, bool InTeams>
__global__ void __launch_bounds__(GL_MOST_RANKING_THREADS, 2)
    sort_scores(const __grid_constant__ Search<S> s) {
    extern __shared__ Item memory[];
    __shared__ int starts[digits + 1];
    constexpr int bits = 8 * sizeof(S), many = 40 / sizeof(S), few = 4; // loads at once
    int size = InTeams ? s.team : 1, sorter = blockIdx.x / size, member = blockIdx.x % size;
    Counter counter = {{size, member, s.arrivals + sorter, s.tallies + 2 * digits * size * sorter},
                       reinterpret_cast<int *>(memory),
                       starts};
    int k = s.p.k, room = gl_sorting_room(k), kept = gl_min(s.p.first, k), length = kept + s.p.n;
    Item *items = s.sorted
                      ? static_cast<Item *>(s.sorted) + int64_t(2 * room) * sorter
                      : reinterpret_cast<Item *>(counter.counts + blockDim.x / GL_WARP * digits);
    for (int query = sorter; query < s.p.q; query += s.sorters) {
        const S *scores = static_cast<S *>(s.minima) + int64_t(query) * s.pitch;
        const S *earlier = static_cast<S *>(s.p.scores.data) + query * s.p.scores.rs;
        auto offered = [&](int i) { // without a branch, so that loads overlap
            S x = *(i < kept ? earlier + i * s.p.scores.cs : scores + (i - kept));
            return Bits<S>(item_of(i < kept && s.p.metric != GL_L2 ? -x : x, 0).order);
        };
        // So many items are below the cutoff in the bits of the mask, and so many are not above it.
        Bits<S> mask = 0, cutoff = 0;
        int below = 0, count = length;
        for (int shift = bits - 8; shift >= 0 && count > room; shift -= 8) {
            counter.count<many>(length, offered, [&](Bits<S> x) {
                return (x & mask) == cutoff ? int(x >> shift) & (digits - 1) : no_digit;
            });
            int d = counter.digit_at(k - 1 - below);
            mask |= Bits<S>(digits - 1) << shift, cutoff |= Bits<S>(d) << shift;
            count = below + starts[d + 1], below += starts[d];
        }
        auto side = [&](Bits<S> x) {
            return (x & mask) > cutoff ? no_digit : (x & mask) == cutoff;
        };
        counter.count<many>(length, offered, side);
        auto point = [&](int i) {
            return i < kept ? held(s, query, i).index : s.p.first + i - kept;
        };
        counter.scatter<many>(length, offered, side, point, items, room);
        count = min(count, room);
        if (InTeams && count <= 2 * few * blockDim.x) { // too few to repay the barriers
            if (member > 0) return;
            size = counter.team.size = 1;
        }

        Item *from = items, *to = items + room;
        for (int shift = 0; shift < bits; shift += 8) {
            auto load = [&](int i) { return Bits<S>(from[i].order); };
            auto digit = [&](Bits<S> x) { return int(x >> shift) & (digits - 1); };
            counter.count<few>(count, load, digit);
            if (int d = counter.digit_at(0); starts[d + 1] == count) continue;
            counter.scatter<few>(
                count, load, digit, [&](int i) { return from[i].index; }, to, room);
            Item *spare = from;
            from = to, to = spare;
        }
        for (int j = member * blockDim.x + threadIdx.x; j < min(count, k); j += size * blockDim.x)
            write(s, query, j, from[j]);
    }
}

} // namespace
} // namespace gl::nearest

cudaError_t gl_launch_sort(const gl_nearest_panel *x, cudaStream_t stream) {
    using namespace gl::nearest;
    static_assert(sizeof(Item) == GL_ITEM_BYTES);
    int bytes = x->threads / GL_WARP * digits * sizeof(int) +
                (x->sorted ? 0 : 2 * gl_sorting_room(x->p.k) * sizeof(Item));
    gl::Launch shape = {gl::grid_for(gl_min(x->p.q, x->sorters) * x->team), x->threads, bytes};
    shape.cooperative = x->team > 1;
    return with_search(x, [&](auto s, auto zero) {
        using S = decltype(zero);
        return gl::launch(x->team > 1 ? sort_scores<S, true> : sort_scores<S, false>, shape, stream,
                          s);
    });
}
