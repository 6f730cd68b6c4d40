// The order of scores, and a block-wide top-k of a stream of them.
#pragma once

#include <type_traits>

#include "cuda/nearest/plan.h"

namespace gl::nearest {

// By default, it comes after every other.
struct alignas(16) Item {
    uint64_t order = UINT64_MAX;
    int64_t index = INT64_MAX;

    __device__ bool operator<(Item y) const {
        return ((unsigned __int128)order << 64 | uint64_t(index)) <
               ((unsigned __int128)y.order << 64 | uint64_t(y.index));
    }
};

template <class S> using Bits = std::conditional_t<sizeof(S) == 4, uint32_t, uint64_t>;
template <class S> constexpr Bits<S> sign_bit = Bits<S>(1) << (8 * sizeof(S) - 1);

// Zeros tie, and so does every NaN, last.
template <class S> __device__ __forceinline__ Item item_of(S score, int64_t index) {
    Bits<S> bits;
    memcpy(&bits, &score, sizeof bits);
    bits = isnan(score) ? ~Bits<S>(0) : score < 0 ? ~bits : bits | sign_bit<S>;
    return {bits, index};
}

template <class S> __device__ __forceinline__ S score_of(Item x) {
    Bits<S> bits = x.order;
    bits = bits & sign_bit<S> ? bits ^ sign_bit<S> : ~bits;
    S score;
    memcpy(&score, &bits, sizeof bits);
    return score;
}

// A bitonic sort by a whole block. There is room for `count` rounded up to a power of two.
static __device__ __noinline__ void sort(Item *items, int count) {
    int size = count > 1 ? 2 << (31 - __clz(count - 1)) : 1;
    for (int i = count + threadIdx.x; i < size; i += blockDim.x) items[i] = {};
    __syncthreads();
    for (int run = 2; run <= size; run *= 2)
        for (int gap = run / 2; gap; gap /= 2) {
            for (int pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
                int i = 2 * pair - (pair & (gap - 1));
                Item x = items[i], y = items[i + gap];
                if ((y < x) == !(i & run)) items[i] = y, items[i + gap] = x;
            }
            __syncthreads();
        }
}

// The items that a block keeps in shared memory: enough that a sort frees most of them.
__host__ __device__ __forceinline__ int capacity_for(int k) {
    int capacity = 32;
    while (capacity < 4 * k && capacity < 2 * GL_MOST_RANKED) capacity *= 2;
    return capacity;
}

// A whole block calls each function. Items gather in any order until they fill the memory, and
// are then sorted and cut to k, after which only better ones are let in.
struct TopK {
    Item *items;
    int *filled, k, capacity;
    int count = 0;    // as of the last sort
    Item cutoff = {}; // the kth, once there are k

    __device__ __forceinline__ void clear() {
        __syncthreads();
        if (threadIdx.x == 0) *filled = 0;
        count = 0, cutoff = {};
        __syncthreads();
    }

    // Offers item(0) to item(Count - 1).
    template <int Count, class F> __device__ __forceinline__ void offer(F item) {
        for (unsigned waiting = (1 << Count) - 1;; settle()) {
#pragma unroll
            for (int i = 0; i < Count; i++) {
                Item x = item(i);
                int at = waiting >> i & 1 && x < cutoff ? atomicAdd(filled, 1) : -1;
                if (at >= capacity) continue;
                if (at >= 0) items[at] = x;
                waiting &= ~(1 << i);
            }
            if (!__syncthreads_or(waiting)) return;
        }
    }

    __device__ __forceinline__ void offer(Item x) {
        offer<1>([&](int) { return x; });
    }

    __device__ __forceinline__ void settle() {
        int now = min(*filled, capacity);
        if (now > count)
            sort(items, now);
        else
            __syncthreads();
        count = min(now, k);
        if (count == k) cutoff = items[k - 1];
        if (threadIdx.x == 0) *filled = count;
        __syncthreads();
    }
};

} // namespace gl::nearest
