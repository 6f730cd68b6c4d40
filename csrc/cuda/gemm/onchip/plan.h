/* Tensor-core products that read the caller's operands as they are, in any layout. float32 is
 * decomposed in registers: into three bfloat16 parts, which keep its whole range, or two float16
 * parts where those are enough (docs/accuracy.md). Where tiles are too few to fill the GPU it uses
 * split-K, reduced in a fixed order: up to 4 splits within a thread block cluster, and more by a
 * second kernel. */
#pragma once

#include "cuda/gemm/family.h"

/* The GPUs that get code are those that the planner's has_code names. */
#if defined __CUDA_ARCH_FEAT_SM90_ALL || (__CUDA_ARCH__ >= 800 && __CUDA_ARCH__ < 900)
#define GL_HAS_ONCHIP_CODE 1
#endif

#ifdef __cplusplus
#define GL_CONSTANT constexpr
#else
#define GL_CONSTANT
#endif

enum { GL_ONCHIP_STEP = 32 }; /* the length of k in one stage of shared memory */

/* A kernel has square tiles with a side of 64 or 128. It is for `half` inputs (gl_has_half_inputs),
 * or for any others, whose three bfloat16 parts have a plane each in shared memory. */
GL_INLINE GL_CONSTANT int gl_onchip_planes(bool half) { return half ? 1 : 3; }
GL_INLINE GL_CONSTANT int gl_onchip_stages(int side) { return side > 64 ? 3 : 2; }

/* A row of sums is padded, to avoid bank conflicts. */
GL_INLINE GL_CONSTANT int gl_onchip_sum_row_bytes(int side) { return 4 * side + 64; }

GL_INLINE GL_CONSTANT int gl_onchip_shared_bytes(int side, bool half) {
    return side *
           (gl_onchip_stages(side) * gl_onchip_planes(half) * 64 + gl_onchip_sum_row_bytes(side));
}

/* Occupancy: the blocks whose registers fit in a multiprocessor. */
GL_INLINE GL_CONSTANT int gl_onchip_resident(int side, bool half) {
    return (side > 64 ? 1 : 3) + half;
}

/* For an operand of `rows` by k: whether adjacent threads read along k, and the elements in one
 * load. That is 0 unless they are contiguous, and of the type that the kernel is for. */
GL_INLINE bool gl_onchip_reads_along_k(gl_matrix x, int64_t rows, int64_t k) {
    return rows == 1 || (k > 1 && gl_abs(x.cs) <= gl_abs(x.rs));
}

GL_INLINE int gl_onchip_load_width(gl_matrix x, int64_t rows, int64_t k, bool half) {
    bool along_k = gl_onchip_reads_along_k(x, rows, k);
    if ((along_k ? x.cs : x.rs) != 1 || gl_dtype_is_half(x.dtype) != half) return 0;
    int64_t counts = x.bs | (along_k ? k | (rows > 1 ? x.rs : 0) : rows | (k > 1 ? x.cs : 0));
    counts |= (int64_t)((uintptr_t)x.data / (half ? 2 : 4));
    return counts % 4 == 0 ? 4 : counts % 2 == 0 && !half ? 2 : 1;
}

/* The cheapest path for a tile's epilogue. An addend is `c` or the bias. */
typedef enum {
    GL_ONCHIP_DIRECT, /* aligned rows of float32, one addend at most, and no activation but relu */
    GL_ONCHIP_ROWS,   /* contiguous rows of any alignment, with neither */
    GL_ONCHIP_VECTORIZED, /* anything, where stores of four elements of `out` can be vectorized */
    GL_ONCHIP_SPREAD      /* anything: a lane's elements are apart, so that stores coalesce */
} gl_onchip_store;

GL_INLINE bool gl_is_vectorized_float32(gl_matrix x, int64_t batch, int64_t rows) {
    return x.dtype == GL_F32 && gl_is_vectorized(x, batch, rows);
}

GL_INLINE gl_onchip_store gl_onchip_store_for(const gl_epilogue *e, int64_t batch, int64_t m,
                                              int64_t n) {
    gl_matrix addend = e->c.data ? e->c : e->bias;
    if (gl_is_vectorized_float32(e->out, batch, m) && n % 4 == 0 && e->activation <= GL_RELU &&
        !(e->c.data && e->bias.data) &&
        (!addend.data || gl_is_vectorized_float32(addend, batch, m)))
        return GL_ONCHIP_DIRECT;
    if (gl_only_scales(e) && e->out.cs == 1 && e->out.dtype != GL_F64) return GL_ONCHIP_ROWS;
    return gl_is_vectorized(e->out, batch, m) ? GL_ONCHIP_VECTORIZED : GL_ONCHIP_SPREAD;
}

struct gl_onchip_plan {
    bool use_pdl, tries_two_parts;
    int side, blocks;
    int cluster;                   /* its size: `k_splits`, or 1 */
    int64_t split_depth, k_splits; /* the depth is a whole number of steps */
    int64_t workspace_bytes;
};

/* Whether it can sum such types, on a GPU whose tensor cores repay that. */
bool gl_onchip_suits(const gl_gemm_problem *p, const gl_gpu *gpu);
