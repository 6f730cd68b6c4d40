// Which tile of outputs each block of a persistent grid works on, and when.
//
// A schedule numbers its tiles: it has their `count`, and `tile(index)`. A block takes every
// gridDim.x-th, from blockIdx.x on, and runs in step with the other block of its pair.
#pragma once

#include "cuda/device/bands.cuh"

namespace gl::hopper {

constexpr int TILE = 128, PAIR = 2;

inline unsigned blocks_for(int tiles, int multiprocessors) {
    return PAIR * gl_min(gl_ceil_div(tiles, PAIR), gl_max(multiprocessors / PAIR, 1));
}

// Whether this block's pair has work at `index`. With an odd count of tiles, the last block
// repeats its partner's, to keep the two in step, and stores nothing.
__device__ __forceinline__ bool pair_has(int index, int count) {
    return index / PAIR * PAIR < count;
}

__device__ __forceinline__ bool is_last(int index, int count) {
    return !pair_has(index + gridDim.x, count);
}

} // namespace gl::hopper
