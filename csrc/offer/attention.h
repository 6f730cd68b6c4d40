/* Calls of PyTorch's attention. Python packs these structs (gemmlet/_torch_switch/offers.py), so
 * each member is one word. */
#pragma once

#include "core/attention.h"
#include "offer/offer.h"

/* All that decides whether a call is taken, which is asked before its results are allocated. */
struct gl_attention_sizes {
    int64_t backward, rival, dtype, device, causal, masked;
    int64_t q[4], k[4], v[4]; /* batch, heads, length and d */
};

struct gl_attention_offer {
    gl_attention_sizes sizes;
    double scale;
    void *stream;
    struct { /* all 0 if it is absent */
        char *data;
        int64_t shape[4], strides[4]; /* in elements */
    } operands[GL_ATTENTION_ROLES];
};

/* Why a call should be left to PyTorch, or null. Only with `always` does the CPU take any. */
const char *gl_refusal_of_attention(const gl_attention_sizes *sizes, bool always);

/* Does a call that has not been refused. If it is passed on, only results may have been written. */
gl_verdict gl_take_attention(const gl_attention_offer *offer);
