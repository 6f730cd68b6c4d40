// Brings a step of many rows into shared memory by coalesced loads, and transposes it, so that each
// thread can then follow its own rows from the first column to the last.
#pragma once

#include "cuda/nearest/scoring.cuh"

namespace gl::nearest {

constexpr int staging_threads = 128;

// Some columns of `Count` rows. The padding avoids bank conflicts.
template <class S, int Count> struct alignas(4 * sizeof(S)) Slice {
    S columns[RowSet<S>::chunk][Count], padding[4];
};

// A block's rows, in shared memory.
template <class S, int Count, int Slices> struct Staged {
    Slice<S, Count> slices[Slices]; // a step
    int64_t offsets[Count];
    Vec<S, 2> norms[Count];
};

// Loads a thread's chunks of a step. Contiguous rows are loaded a step ahead, and others when they
// are stored.
template <class S, int Count, int Slices, bool Plain = false> struct Stager {
    static constexpr int chunk = RowSet<S>::chunk, at_once = staging_threads / Slices; // rows
    static constexpr int own = Count / at_once;
    const RowSet<S> &from;
    Staged<S, Count, Slices> &to;
    bool unit; // the rows' norms are applied
    Chunks<S, own, Plain ? PLAIN : CONTIGUOUS> ahead;

    // Row j is row index(j) of the set.
    template <class Index>
    __device__ __forceinline__ Stager(const RowSet<S> &from, Staged<S, Count, Slices> &to,
                                      bool unit, Index index)
        : from(from), to(to), unit(unit) {
#pragma unroll 1
        for (int j = threadIdx.x; j < Count; j += staging_threads) {
            int row = index(j);
            to.offsets[j] = row * from.x.rs;
            if (unit) to.norms[j] = {from.norms[row].power, from.norms[row].inverse};
        }
    }

    __device__ __forceinline__ void fetch(int64_t column) {
        if (Plain || from.x.cs == 1) load(ahead, 0, column);
    }

    __device__ __forceinline__ void store(int64_t column) {
        if (Plain || from.x.cs == 1) return put(ahead, 0);
        constexpr int count = own < 4 ? 1 : 4;
#pragma unroll 1
        for (int first = 0; first < own; first += count) {
            Chunks<S, count> some;
            load(some, first, column), put(some, first);
        }
    }

    static __device__ int own_row(int c) { return c * at_once + threadIdx.x / Slices; }

    template <class Some>
    __device__ __forceinline__ void load(Some &some, int first, int64_t column) {
        column += threadIdx.x % Slices * chunk;
        some.load(from, [&](int c) { return ChunkOffset{to.offsets[own_row(first + c)], column}; });
    }

    template <class Some> __device__ __forceinline__ void put(Some &some, int first) {
        auto each = [&](auto vec) {
#pragma unroll
            for (int c = 0; c < Some::size / chunk; c++) {
                Vec<S> x = vec(c);
#pragma unroll
                for (int e = 0; e < chunk; e++)
                    to.slices[threadIdx.x % Slices].columns[e][own_row(first + c)] = x.v[e];
            }
        };
        auto scaled = [&](int c, Vec<S> vec) {
            Vec<S, 2> norm = to.norms[own_row(first + c)];
            return Norm<S>{norm.v[0], norm.v[1]}.applied_to(vec);
        };
        if (!Plain && !from.has_own_type())
            each([&](int c) {
                Vec<S> vec = some.decoded(from, c);
                return unit ? scaled(c, vec) : vec;
            });
        else if (unit)
            each([&](int c) { return scaled(c, some.as_stored(c)); });
        else
            each([&](int c) { return some.as_stored(c); });
    }
};

// Stages every step of a row's `d` columns in turn, and calls use(slices) for each.
template <int Slices, class S, class Use, class... Stagers>
__device__ __forceinline__ void for_each_step(int64_t d, Use use, Stagers... stagers) {
    constexpr int chunk = RowSet<S>::chunk;
    int slices = 0;
    __syncthreads();
#pragma unroll 1
    for (int64_t column = 0;; column += Slices * chunk) {
        if (column < d) (stagers.fetch(column), ...);
        use(slices);
        if (column >= d) return;
        __syncthreads();
        (stagers.store(column), ...);
        __syncthreads();
        slices = (int(gl_min(d - column, Slices * chunk)) + chunk - 1) / chunk;
    }
}

} // namespace gl::nearest
