// The order of scores, and the best k of a stream of them.
#pragma once

#include <stdint.h>

#include <type_traits>

namespace gl::nearest {

// By default, it comes after every other.
struct alignas(16) Item {
    uint64_t order = UINT64_MAX;
    int64_t index = INT64_MAX;

    __device__ bool operator<(Item y) const {
        return order < y.order || (order == y.order && index < y.index);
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

// The items that a block keeps in shared memory: enough that a sort seldom frees only a little.
__host__ __device__ __forceinline__ int capacity_for(int k, int threads) {
    int capacity = 2 * threads;
    while (capacity < 2 * k || capacity < k + 3 * threads / 2) capacity *= 2;
    return capacity;
}

// A whole block calls each function. Items gather in any order until they fill the memory, and
// are then sorted and cut to k, after which only better ones are let in.
struct Ranking {
    Item *items;
    int *filled, k, capacity;
    int count = 0;
    Item cutoff = {}; // the kth, once there are k

    __device__ __forceinline__ void clear() {
        __syncthreads();
        if (threadIdx.x == 0) *filled = 0;
        count = 0, cutoff = {};
        __syncthreads();
    }

    __device__ __forceinline__ void offer(Item x) {
        bool taken = x < cutoff;
        if (taken) items[atomicAdd(filled, 1)] = x;
        count += __syncthreads_count(taken);
        if (count + blockDim.x > capacity) settle();
    }

    __device__ __forceinline__ void settle() {
        sort(items, count);
        if (count >= k) count = k, cutoff = items[k - 1];
        if (threadIdx.x == 0) *filled = count;
        __syncthreads();
    }
};

} // namespace gl::nearest
