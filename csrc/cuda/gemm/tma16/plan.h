/* Aligned 16-bit products on Hopper, by TMA loads and wgmma. It multiplies more slowly than cuBLAS,
 * but needs no second pass for any epilogue. */
#pragma once

#include "cuda/gemm/family.h"

enum { GL_TMA16_TILE = 128, GL_TMA16_STEP = 64 };

/* Whether the rows of `x` are contiguous and aligned, as TMA needs them. */
GL_INLINE bool gl_has_tma_rows(gl_matrix x) {
    const int64_t elements = GL_CHUNK_BYTES / 2, longest = INT64_C(1) << 38;
    return x.cs == 1 && x.rs > 0 && x.bs >= 0 && (x.rs | x.bs) < longest &&
           (x.rs | x.bs) % elements == 0 && (uintptr_t)x.data % GL_CHUNK_BYTES == 0;
}

struct gl_tma16_plan {
    int multiprocessors;
    bool mirrors; /* it multiplies the upper tiles of a symmetric result, and stores each twice */
};
