#include "cuda/attention/plan.h"

#include "cuda/tuning/timing.h"

/* The efficient kernel gives a block 64 rows of a head, or in the backward pass 64 keys. The math
 * route makes several passes over all of the scores, and over copies of the operands. */
double gl_torch_attention_microseconds(const gl_attention_problem *p, const gl_gpu *gpu) {
    bool is_fused = p->rival != GL_UNFUSED_RIVAL;
    const gl_attention_costs *c =
        &(is_fused ? gpu->tuning->torch_fused : gpu->tuning->torch_unfused)[p->backward];
    double heads = (double)(p->stacks * p->repeats * p->heads);
    double rows = (double)p->rows, keys = (double)p->keys, d = (double)(p->d + p->value_d) / 2;
    double rest = c->start + heads * (rows + keys) * d * c->memory / gpu->bandwidth;
    if (!is_fused)
        return rest + heads * rows * keys / 4096 * (c->step + c->column * d) / gpu->multiprocessors;
    double down = ceil(rows / 64), across = ceil((p->causal ? fmin(rows, keys) : keys) / 64);
    double step = c->step + c->column * ceil(d / 32) * 32 +
                  (p->operands[GL_ATTENTION_MASK] ? c->masked_step : 0);
    double steps = heads * down * (p->causal ? (across + 1) / 2 : across) / gpu->multiprocessors;
    return rest + step * gl_overlapped(steps, p->backward ? down : across);
}
