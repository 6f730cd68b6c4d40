/* Attention and its gradients, as products with a softmax between them.
 *
 * A block holds some rows of the scores of some heads. Its rows are whole, so one softmax finishes
 * them. The backward pass computes them again, and needs nothing from the forward one. */
#pragma once

#include "algo/steps.h"
#include "core/attention.h"

/* What suits a back end. */
typedef struct {
    gl_step_kernel *softmax; /* takes a gl_softmax */
    int64_t most_scores;     /* of one head in a block, unless that would be under `least_rows` */
    int64_t least_rows;
    int64_t batch_scores; /* a block takes several heads if together they have no more */
    int64_t most_terms;   /* of one product over rows or keys, since long sums lose digits */
} gl_attention_leaves;

/* Tasks are independent, so threads may share them. In the forward pass a task is one block. In the
 * backward pass it is all the blocks that add to the gradients of some heads. */
typedef struct {
    const gl_attention_problem *problem;
    const gl_attention_leaves *leaves;
    int64_t heads, rows; /* of a block */
    int64_t first_task, end_task;
} gl_attention_tasks;

/* Gives every task. GL_NO_MEMORY, without a message, if one row does not fit the limit. */
gl_status gl_cut_attention(const gl_attention_problem *p, const gl_attention_leaves *leaves,
                           int64_t memory_limit, gl_attention_tasks *tasks);

/* Takes a gl_attention_tasks. */
gl_algorithm gl_attention_steps;
