#include "algo/attention.h"

#include "core/normalise.h"
#include "core/panel.h"

enum {
    MOST_PIECES = 256, /* of a sum, so that planning an absurd length takes no time */
    CAUSAL_BLOCKS = 8, /* a causal head has at least so many, which skip 44% of its scores */
    CAUSAL_WIDTHS = 32 /* and they have at most so many widths, since each needs its own plans */
};

/* Cutting. */

static int64_t widest(const gl_attention_problem *p) {
    return p->causal ? gl_min(p->keys, p->rows) : p->keys;
}

/* An odd number of 64-byte lines, so that a column spreads over every cache set. */
static int64_t pitch_of(int64_t keys) { return (gl_ceil_div(keys, 16) | 1) * 16; }

static double buffer_bytes(const gl_attention_problem *p, int64_t heads, int64_t rows) {
    return (double)heads * (double)rows * (double)pitch_of(widest(p)) * sizeof(float) + 255;
}

static int64_t even_part(int64_t total, int64_t most) {
    return gl_ceil_div(total, gl_ceil_div(total, gl_max(most, 1)));
}

static int64_t row_tasks(const gl_attention_tasks *t) {
    return t->problem->backward ? 1 : gl_ceil_div(t->problem->rows, t->rows);
}

gl_status gl_cut_attention(const gl_attention_problem *p, const gl_attention_leaves *leaves,
                           int64_t memory_limit, gl_attention_tasks *tasks) {
    int64_t pitch = pitch_of(widest(p)), rows = gl_max(p->rows, 1);
    int64_t most = leaves->most_scores / pitch;
    if (p->causal) most = gl_min(most, rows / CAUSAL_BLOCKS);
    most = even_part(rows, gl_max(most, leaves->least_rows));
    gl_panel x = {.m = gl_min(rows, gl_round_up(most, 16))};
    x.batch = even_part(p->heads, leaves->batch_scores / pitch / x.m);

    /* Half of the limit is left to the products, if it can be. */
    double room = (double)memory_limit / (1 + p->backward);
    while (buffer_bytes(p, x.batch, x.m) > room / 2)
        if (!gl_halve_panel(&x, (gl_panel_cuts){.m = 1})) break;
    *tasks = (gl_attention_tasks){p, leaves, x.batch, .rows = x.m};
    tasks->end_task = p->stacks * gl_ceil_div(p->heads, x.batch) * row_tasks(tasks);
    return buffer_bytes(p, x.batch, x.m) <= room ? GL_OK : GL_NO_MEMORY;
}

/* Steps. */

typedef struct {
    gl_steps *steps;
    const gl_attention_tasks *tasks;
    float *scores, *slopes;
    int64_t heads, rows, keys;
    gl_matrix x[GL_ATTENTION_ROLES]; /* from the block's first head and row */
} block;

static void locate(block *b, int64_t batch, int64_t head, int64_t row) {
    const gl_attention_problem *p = b->tasks->problem;
    b->heads = gl_min(b->tasks->heads, p->heads - head);
    b->rows = gl_min(b->tasks->rows, p->rows - row);
    b->keys = widest(p);
    if (p->causal && b->keys > 0) {
        int64_t step = gl_round_up(gl_ceil_div(b->keys, CAUSAL_WIDTHS), 16);
        b->keys = gl_min(b->keys, gl_round_up(row + b->rows, step));
    }
    for (int role = 0; role < GL_ATTENTION_ROLES; role++) {
        gl_matrix_of(p->operands[role], batch, &b->x[role]);
        b->x[role] = gl_matrix_at(b->x[role], head, gl_follows_keys(role) ? 0 : row, 0);
    }
}

/* out = left right, or out += that. */
static gl_status multiply(const block *b, gl_matrix out, int64_t m, int64_t n, gl_matrix left,
                          gl_matrix right, int64_t k, bool adds) {
    if (!out.data) return GL_OK;
    gl_gemm_problem p =
        gl_summing((gl_gemm_problem){m, n, k, b->heads, left, .b = right}, out, adds);
    p.epilogue.alpha = k > 0;
    return b->steps->multiply(b->steps, &p);
}

/* The same for a sum over rows or keys, in pieces. */
static gl_status sum_up(const block *b, gl_matrix out, int64_t m, int64_t n, gl_matrix left,
                        gl_matrix right, int64_t k, bool adds) {
    int64_t most = gl_max(b->tasks->leaves->most_terms, gl_round_up(k / MOST_PIECES, 64)), at = 0;
    for (; k - at > most + most / 4; at += most, adds = true)
        GL_TRY(multiply(b, out, m, n, gl_matrix_at(left, 0, 0, at), gl_matrix_at(right, 0, at, 0),
                        most, adds));
    return multiply(b, out, m, n, gl_matrix_at(left, 0, 0, at), gl_matrix_at(right, 0, at, 0),
                    k - at, adds);
}

static gl_matrix matrix_in(const block *b, float *buffer) {
    int64_t pitch = pitch_of(b->keys);
    return (gl_matrix){buffer, pitch, 1, b->heads > 1 ? b->rows * pitch : 0, .dtype = GL_F32};
}

/* Leaves the weights in `scores`; and in the backward pass, the gradients of q k' in `slopes`. */
static gl_status weigh(const block *b, int64_t row) {
    const gl_attention_problem *p = b->tasks->problem;
    const gl_matrix *x = b->x;
    GL_TRY(multiply(b, matrix_in(b, b->scores), b->rows, b->keys, x[GL_ATTENTION_Q],
                    gl_matrix_transposed(x[GL_ATTENTION_K]), p->d, false));
    GL_TRY(multiply(b, matrix_in(b, b->slopes), b->rows, b->keys, x[GL_ATTENTION_GRAD],
                    gl_matrix_transposed(x[GL_ATTENTION_V]), p->value_d, false));
    gl_softmax softmax = {b->heads,
                          b->rows,
                          b->keys,
                          p->causal ? row + 1 : b->keys,
                          pitch_of(b->keys),
                          b->scores,
                          b->slopes,
                          x[GL_ATTENTION_MASK],
                          x[GL_ATTENTION_LOG_SUMS],
                          p->scale,
                          gl_hiding_addend(p)};
    const gl_step_costs *costs = &b->steps->backend->costs;
    double bytes = (double)(b->heads * b->rows * b->keys) * 2 * sizeof(float) * (1 + p->backward);
    return b->steps->launch(b->steps, b->tasks->leaves->softmax, &softmax,
                            costs->pass_start + bytes * costs->pass_byte);
}

static gl_status forward(block *b, int64_t stack, int64_t head, int64_t row) {
    locate(b, stack, head, row);
    const gl_matrix none = {0};
    GL_TRY(b->keys > 0
               ? weigh(b, row)
               : multiply(b, b->x[GL_ATTENTION_LOG_SUMS], b->rows, 1, none, none, 0, false));
    return sum_up(b, b->x[GL_ATTENTION_OUT], b->rows, b->tasks->problem->value_d,
                  matrix_in(b, b->scores), b->x[GL_ATTENTION_V], b->keys, false);
}

static gl_status clear_gradients(const block *b) {
    const gl_attention_problem *p = b->tasks->problem;
    const gl_matrix none = {0};
    for (int role = GL_ATTENTION_DQ; role <= GL_ATTENTION_DV; role++)
        GL_TRY(multiply(b, b->x[role], gl_follows_keys(role) ? p->keys : p->rows,
                        role == GL_ATTENTION_DV ? p->value_d : p->d, none, none, 0, false));
    return GL_OK;
}

static gl_status add_gradients(const block *b) {
    const gl_attention_problem *p = b->tasks->problem;
    const gl_matrix *x = b->x, weights = matrix_in(b, b->scores), slopes = matrix_in(b, b->slopes);
    GL_TRY(sum_up(b, x[GL_ATTENTION_DQ], b->rows, p->d, slopes, x[GL_ATTENTION_K], b->keys, true));
    GL_TRY(sum_up(b, x[GL_ATTENTION_DK], b->keys, p->d, gl_matrix_transposed(slopes),
                  x[GL_ATTENTION_Q], b->rows, true));
    return sum_up(b, x[GL_ATTENTION_DV], b->keys, p->value_d, gl_matrix_transposed(weights),
                  x[GL_ATTENTION_GRAD], b->rows, true);
}

static gl_status backward(block *b, int64_t stack, int64_t head) {
    const gl_attention_problem *p = b->tasks->problem;
    int64_t first = stack * p->repeats, end = first + p->repeats;
    for (int64_t batch = first; batch < end; batch++) {
        locate(b, batch, head, 0);
        GL_TRY(clear_gradients(b));
    }
    if (p->has_no_outputs || p->keys == 0) return GL_OK;
    for (int64_t batch = first; batch < end; batch++)
        for (int64_t row = 0; row < p->rows; row += b->tasks->rows) {
            locate(b, batch, head, row);
            GL_TRY(weigh(b, row));
            GL_TRY(add_gradients(b));
        }
    return GL_OK;
}

gl_status gl_attention_steps(gl_steps *s, const void *problem) {
    const gl_attention_tasks *t = problem;
    const gl_attention_problem *p = t->problem;
    s->reason = "products and a softmax take a block of the scores at a time";
    double bytes = buffer_bytes(p, t->heads, t->rows);
    block b = {s, t, .scores = gl_take_buffer(s, bytes)};
    if (p->backward) b.slopes = gl_take_buffer(s, bytes);
    int64_t down = row_tasks(t), across = gl_ceil_div(p->heads, t->heads);
    for (int64_t task = t->first_task; task < t->end_task; task++) {
        int64_t stack = task / down / across, head = task / down % across * t->heads;
        /* The last rows of a causal head take longest, so they start first. */
        int64_t row = (down - 1 - task % down) * t->rows;
        GL_TRY(p->backward ? backward(&b, stack, head) : forward(&b, stack, head, row));
    }
    return GL_OK;
}
