/* What the files of attention share. The index of each operand is its gl_attention_role. */
#pragma once

#include "call/operation.h"
#include "core/attention.h"

/* Grouped heads take one more axis, and a batch that is all repeats takes another. */
enum { GL_ATTENTION_MOST_DIMS = GL_MAX_DIMS - 2 };

typedef struct {
    gl_scalar scale;
    bool causal;
    gl_attention_rival rival;
    bool must_gain;           /* so explaining says whether a GPU is predicted to beat the rival */
    double host_microseconds; /* which count against it */

    /* Set by checking. */
    int ndim;
    int64_t shape[GL_ATTENTION_MOST_DIMS]; /* of the scores */
    int64_t group;                         /* so many heads of q share one of k and v */

    /* Set by a GPU's plan. */
    bool is_declined;
    const char *kernel;
} gl_attention_options;

gl_status gl_perform_attention(gl_call *call, gl_summary *explained);
