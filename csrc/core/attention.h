/* Attention as back ends see it: softmax(scale * q k' + mask) v, or its gradients. */
#pragma once

#include <math.h>

#include "core/problem.h"

typedef enum {
    GL_ATTENTION_Q,
    GL_ATTENTION_K,
    GL_ATTENTION_V,
    GL_ATTENTION_MASK,
    GL_ATTENTION_OUT, /* an input of the backward pass */
    /* An optional result of the forward pass, rows x 1: the log of the sum of the exponentials of a
     * row's scaled and masked scores, or 0 if it has no key. */
    GL_ATTENTION_LOG_SUMS,
    GL_ATTENTION_GRAD, /* of the result */
    GL_ATTENTION_DQ,
    GL_ATTENTION_DK,
    GL_ATTENTION_DV,
    GL_ATTENTION_ROLES
} gl_attention_role;

/* The way in which PyTorch would do a call that gemmlet stands in for: its efficient kernel, or its
 * math route, which stores all of the scores. */
typedef enum { GL_NO_RIVAL, GL_FUSED_RIVAL, GL_UNFUSED_RIVAL } gl_attention_rival;

/* Every operand is plain, float32 (or bool, for the mask), and on one device. One that is absent or
 * empty is null. Each has stacks * repeats batches of `heads` matrices, and gl_matrix_of gives
 * batch stack * repeats + repeat. The repeats of a stack may add to the same gradients, as grouped
 * heads do. Nothing else shares a result. */
typedef struct {
    int64_t stacks, repeats, heads;
    int64_t rows, keys; /* of the scores; either may be 0 */
    int64_t d, value_d; /* the columns of q and of v; either may be 0 */
    float scale;
    bool causal; /* row i sees keys 0 to i */
    bool backward;
    bool has_no_outputs; /* so the gradients are 0 */
    bool is_awaited;     /* a result goes to the host, so the call lasts as long as its kernels */
    gl_attention_rival rival;
    const gl_tensor *operands[GL_ATTENTION_ROLES];
} gl_attention_problem;

/* A float mask hides a key with this number, or any lower one. PyTorch's efficient kernel
 * multiplies by log2(e), which overflows from -2.36e38 on. So a row of the lowest float has no key
 * there. */
static inline float gl_hiding_addend(const gl_attention_problem *p) {
    return p->rival == GL_FUSED_RIVAL ? -0x1.62e43p127F : -INFINITY;
}

/* Whether an operand has a row for each key, rather than for each query. */
static inline bool gl_follows_keys(int role) {
    return role == GL_ATTENTION_K || role == GL_ATTENTION_V || role >= GL_ATTENTION_DK;
}

/* A kernel's argument: turns each row of `scores`, which holds q k', into its softmax. A key whose
 * mask is false or at most `hiding` gets 0 whatever its score, and so does all of a row that has no
 * other key. Weights under FLT_MIN may become 0 too. */
typedef struct {
    int64_t heads, rows, keys;
    int64_t visible; /* row i sees no more keys than this plus i */
    int64_t pitch;   /* of the heads * rows rows below: at least `keys`, and a multiple of 16 */
    float *scores;
    float *slopes; /* null, or the gradients of the weights, which become those of q k' */
    gl_matrix mask, log_sums;
    float scale, hiding;
} gl_softmax;
