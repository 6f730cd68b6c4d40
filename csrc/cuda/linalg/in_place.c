#include "cuda/linalg/in_place.h"

#include "cuda/runtime/device.h"

static gl_status run_move(const gl_backend *b, const void *move) {
    const gl_queue *q = b->context;
    return gl_launched(gl_launch_move(move, q->stream));
}

static gl_status move(gl_steps *s, gl_move m) { return s->launch(s, run_move, &m, 0); }

/* The buffers that this takes are free again when it returns. */
static gl_status compute(gl_steps *s, gl_leaves leaves, gl_linalg_problem p) {
    gl_steps inner = *s;
    p.codes = p.info, p.listed = 0;
    gl_status status = gl_linalg_steps(&inner, &(gl_blocked_problem){&p, leaves});
    s->reason = inner.reason;
    return status;
}

/* Cholesky's leaves and small updates write a band above the diagonal. */
static gl_status keep_band(gl_steps *s, gl_leaves leaves, const gl_linalg_problem *p) {
    int64_t width = gl_min(p->n, leaves.symmetric_side);
    double bytes = (double)(p->n + 1) * (double)width * (double)gl_dtype_size(p->a.dtype) + 255;
    if (bytes > (double)s->memory_limit) return GL_NO_MEMORY;
    gl_matrix band = {gl_take_buffer(s, bytes), width - 1, 1, .dtype = p->a.dtype};
    gl_move m = {band, p->a, .batch = 1, p->n, p->n, .least = 1, .most = width - 1};
    GL_TRY(move(s, m));
    GL_TRY(compute(s, leaves, *p));
    m.to = p->a, m.from = band;
    return move(s, m);
}

/* LU exchanges rows, which is slow unless each is contiguous. */
static gl_status by_rows(gl_steps *s, gl_leaves leaves, gl_linalg_problem p) {
    gl_matrix turned = gl_matrix_transposed(p.a);
    gl_move m = {turned, p.a, .batch = 1, p.n, p.n, .least = 1, .most = p.n, .exchanges = true};
    GL_TRY(move(s, m));
    p.a = p.out = turned;
    GL_TRY(compute(s, leaves, p));
    return move(s, m);
}

/* Between a listed operand and its copy. Only the triangle that holds data moves. */
static gl_move move_of(const gl_linalg_problem *p, int role, gl_matrix copy) {
    gl_matrix x = *gl_linalg_operand(p, role);
    int64_t cols = gl_linalg_cols(p, role);
    bool is_triangle = !gl_has_lu(p->task) && (role == GL_LINALG_A || p->task == GL_CHOLESKY);
    bool is_result = role == GL_LINALG_OUT;
    return (gl_move){is_result ? x : copy,
                     is_result ? copy : x,
                     .is_to_listed = is_result,
                     .is_from_listed = !is_result,
                     .batch = p->batch,
                     .rows = p->m,
                     .cols = cols,
                     .least = is_triangle && p->upper ? 0 : -p->m,
                     .most = is_triangle && !p->upper ? 0 : cols};
}

/* Products need evenly spaced matrices, so listed ones are copied, as many at a time as fit. */
static gl_status in_copies(gl_steps *s, gl_leaves leaves, const gl_linalg_problem *p) {
    bool solves = gl_is_solve(p->task);
    int64_t length = p->batch;
    double a_bytes, x_bytes = 0;
    gl_matrix a, x;
    for (;; length = gl_ceil_div(length, 2)) {
        a = gl_buffer_layout(p->a.dtype, length, p->m, p->n, &a_bytes);
        if (solves) x = gl_buffer_layout(p->a.dtype, length, p->n, p->cols, &x_bytes);
        if (2 * (a_bytes + x_bytes) <= (double)s->memory_limit) break;
        if (length == 1) return GL_NO_MEMORY;
    }
    a.data = gl_take_buffer(s, a_bytes);
    if (solves)
        x.data = gl_take_buffer(s, x_bytes);
    else
        x = a;
    for (int64_t first = 0; first < p->batch; first += length) {
        gl_linalg_problem piece = gl_linalg_piece(p, first, length), copied = piece;
        copied.a = a, copied.out = x;
        if (p->b.data) copied.b = x;
        GL_TRY(move(s, move_of(&piece, GL_LINALG_A, a)));
        if (p->b.data) GL_TRY(move(s, move_of(&piece, GL_LINALG_B, x)));
        GL_TRY(compute(s, leaves, copied));
        GL_TRY(move(s, move_of(&piece, GL_LINALG_OUT, x)));
    }
    return GL_OK;
}

gl_status gl_in_place_steps(gl_steps *s, const void *problem) {
    const gl_blocked_problem *blocked = problem;
    const gl_linalg_problem *p = blocked->problem;
    if (p->listed) return in_copies(s, blocked->leaves, p);
    if (p->task == GL_CHOLESKY) return keep_band(s, blocked->leaves, p);
    if (p->task == GL_LU_FACTOR && p->m == p->n) return by_rows(s, blocked->leaves, *p);
    return compute(s, blocked->leaves, *p);
}
