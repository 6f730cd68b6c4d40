/* Whether a product is bound by memory or latency because some of its sides are short, in a way
 * that our kernels serve better than cuBLAS does on this card. */
#pragma once

#include "core/problem.h"
#include "cuda/tuning/tuning.h"

enum { GL_SHORT_SIDE = 32, GL_FEW_ROWS = 16 };

/* Bits, so that a family can name several. In all but the first and GL_NARROW, the inputs have one
 * type. */
typedef enum {
    GL_GENERAL = 1,
    GL_LITTLE_WORK = 2,
    GL_SMALL_MATRICES = 4,  /* a block can take several whole */
    GL_SMALL_OPERAND = 8,   /* k is short, and so is one of m and n */
    GL_SMALL_RESULT = 16,   /* k is long, and m and n are short */
    GL_ONE_SHORT_SIDE = 32, /* k is long, and so is one of m and n */
    GL_FLAT_PRODUCT = 64,   /* the same without a batch, and with a side of up to GL_FEW_ROWS */
    GL_NARROW = 128,        /* none of those, though m or n is too short for a tensor core's tile */
    GL_ANY_REGIME = 255,
    GL_FORCED = 256 /* never a product's regime, but what a family is told if it was named */
} gl_regime;

gl_regime gl_regime_of(const gl_gemm_problem *p, const gl_gpu *gpu);

/* Which of cuBLAS's codes for tensor cores the operands' alignment allows. */
gl_library_code gl_half_code_for(const gl_gemm_problem *p);

/* Whether a product with a short side gains from being streamed in boxes. */
bool gl_streaming_pays(const gl_gemm_problem *p, const gl_gpu *gpu);

static inline bool gl_is_tiny(const gl_gemm_problem *p) {
    return gl_max(gl_max(p->m, p->n), p->k) <= GL_SHORT_SIDE;
}
