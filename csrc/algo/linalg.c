/* Each recursion halves the columns, so that nearly all of the work is in a few large products.
 * Nothing is multiplied by an inverse, and so a solve is stable element by element. */
#include "algo/linalg.h"

typedef struct {
    gl_steps *steps;
    const gl_leaves *leaves;
    const gl_linalg_problem *whole;
    int64_t batch;
    char *workspace;
} context;

static gl_matrix at(gl_matrix x, int64_t i, int64_t j) { return gl_matrix_at(x, 0, i, j); }

/* `depth` is the number of its columns that must be taken in turn. */
static gl_status launch(const context *c, gl_step_kernel *kernel, gl_leaf leaf, int64_t depth) {
    leaf.whole = c->whole, leaf.batch = c->batch, leaf.workspace = c->workspace;
    double elements = (double)leaf.batch * (double)leaf.rows * (double)leaf.cols;
    return c->steps->launch(c->steps, kernel, &leaf,
                            (double)(depth + 16) * c->leaves->column_time +
                                elements * c->leaves->element_time);
}

/* out -= a b */
static gl_gemm_problem update(const context *c, gl_matrix out, gl_matrix a, gl_matrix b, int64_t m,
                              int64_t n, int64_t k) {
    gl_epilogue subtract = {.c = out, .out = out, .alpha = -1, .beta = 1};
    return (gl_gemm_problem){m, n, k, c->batch, a, b, .epilogue = subtract};
}

static gl_status multiply(const context *c, gl_gemm_problem p) {
    if (p.m == 0 || p.n == 0) return GL_OK;
    /* As from gl_matrix_of, an axis of length 1 has no stride. */
    gl_matrix *operands[] = {&p.a, &p.b, &p.epilogue.c, &p.epilogue.out};
    for (int i = 0; i < 4; i++) {
        if (p.batch == 1) operands[i]->bs = 0;
        if ((i == 1 ? p.k : p.m) == 1) operands[i]->rs = 0;
        if ((i == 0 ? p.k : p.n) == 1) operands[i]->cs = 0;
    }
    return c->steps->multiply(c->steps, &p);
}

/* The length of the first part. Whole leaves come first, but the last two share evenly. */
static int64_t cut(const context *c, int64_t length, int64_t leaf) {
    int64_t half = gl_ceil_div(length, 2);
    return gl_min(gl_round_up(half, half > leaf ? leaf : c->leaves->granule), length - 1);
}

static gl_status copy(const context *c, gl_matrix out, gl_matrix in, int64_t rows, int64_t cols) {
    if (out.data == in.data) return GL_OK;
    return launch(c, c->leaves->copy, (gl_leaf){.rows = rows, cols, .in = in, out}, 0);
}

typedef struct {
    gl_matrix a;
    bool upper, unit_diagonal;
} triangle;

static gl_matrix reversed(gl_matrix x, int64_t n) {
    return gl_matrix_transposed(gl_rows_reversed(gl_matrix_transposed(gl_rows_reversed(x, n)), n));
}

/* Solves t x = b, where both are n x cols. */
static gl_status solve(const context *c, triangle t, gl_matrix x, gl_matrix b, int64_t n,
                       int64_t cols) {
    if (cols == 0) return GL_OK;
    int64_t side = cols <= c->leaves->vector_cols ? c->leaves->vector_side : c->leaves->solve_side;
    if (n <= side) {
        if (t.upper) t.a = reversed(t.a, n), x = gl_rows_reversed(x, n), b = gl_rows_reversed(b, n);
        gl_leaf leaf = {.rows = n, cols, t.a, b, x, .unit_diagonal = t.unit_diagonal};
        return launch(c, c->leaves->solve_lower, leaf, n);
    }
    GL_TRY(copy(c, x, b, n, cols));
    int64_t top = cut(c, n, side);
    int64_t start[] = {0, top}, length[] = {top, n - top};
    int early = t.upper, late = !t.upper;
    triangle first = t, second = t;
    first.a = at(t.a, start[early], start[early]), second.a = at(t.a, start[late], start[late]);
    gl_matrix known = at(x, start[early], 0), rest = at(x, start[late], 0);
    GL_TRY(solve(c, first, known, known, length[early], cols));
    GL_TRY(multiply(c, update(c, rest, at(t.a, start[late], start[early]), known, length[late],
                              cols, length[early])));
    return solve(c, second, rest, rest, length[late], cols);
}

/* Factors the first `cols` columns of a lower triangle of side `rows`, from `in` to `a`. The
 * triangle above them may be left holding anything. */
static gl_status cholesky(const context *c, gl_matrix a, gl_matrix in, int64_t rows, int64_t cols) {
    if (cols <= c->leaves->cholesky_side) {
        GL_TRY(launch(c, c->leaves->cholesky, (gl_leaf){.rows = cols, cols, .in = in, a}, cols));
        gl_matrix below = gl_matrix_transposed(at(a, cols, 0));
        return solve(c, (triangle){.a = a}, below, gl_matrix_transposed(at(in, cols, 0)), cols,
                     rows - cols);
    }
    int64_t left = cut(c, cols, c->leaves->cholesky_side), right = cols - left;
    GL_TRY(cholesky(c, a, in, rows, left));
    gl_matrix l = at(a, left, 0), mirror = gl_matrix_transposed(l), rest = at(a, left, left);
    int64_t square = right >= c->leaves->symmetric_side ? right : 0;
    gl_gemm_problem top = update(c, rest, l, mirror, square, square, left);
    top.symmetry = GL_SYMMETRIC, top.triangle = GL_LOWER;
    gl_gemm_problem below =
        update(c, at(rest, square, 0), at(l, square, 0), mirror, rows - left - square, right, left);
    top.epilogue.c = at(in, left, left), below.epilogue.c = at(in, left + square, left);
    /* Cholesky's errors are measured beside sqrt(a(i, i) a(j, j)), which bounds these two rows. */
    top.is_normwise = below.is_normwise = true;
    GL_TRY(multiply(c, top));
    GL_TRY(multiply(c, below));
    return cholesky(c, rest, rest, rows - left, right);
}

/* Factors the columns of `all.out` that `all.first` and `all.count` name. */
static gl_status lu(const context *c, gl_leaf all) {
    if (all.count <= c->leaves->lu_cols) return launch(c, c->leaves->lu_panel, all, 8 * all.count);
    gl_leaf left = all, right = all;
    left.count = cut(c, all.count, c->leaves->lu_cols);
    right.first += left.count, right.count -= left.count, right.in = all.out;
    GL_TRY(lu(c, left));
    gl_matrix u = at(all.out, left.first, right.first);
    triangle l = {at(all.out, left.first, left.first), .unit_diagonal = true};
    GL_TRY(solve(c, l, u, u, left.count, right.count));
    GL_TRY(multiply(c, update(c, at(u, left.count, 0), at(l.a, left.count, 0), u,
                              all.rows - right.first, right.count, left.count)));
    return lu(c, right);
}

static gl_status factor_lu(context c, gl_matrix out) {
    const gl_linalg_problem *p = c.whole;
    if (out.bs == 0) c.batch = 1;
    int64_t side = gl_min(p->m, p->n);
    gl_leaf all = {.rows = p->m, p->n, .in = out, out, p->pivots, .count = side};
    if (p->m <= c.leaves->lu_read_rows && p->n <= c.leaves->lu_read_cols)
        all.in = p->a;
    else
        GL_TRY(copy(&c, out, p->a, p->m, p->n));
    GL_TRY(lu(&c, all));
    gl_matrix wide = at(out, 0, side);
    return solve(&c, (triangle){out, .unit_diagonal = true}, wide, wide, side, p->n - side);
}

static gl_status solve_by_lu(const context *c, gl_matrix factor) {
    const gl_linalg_problem *p = c->whole;
    gl_leaf x = {.rows = p->n, p->cols, .out = p->out, p->pivots, .count = p->n};
    if (p->cols == 0) return GL_OK;
    GL_TRY(gl_inverts(p) ? launch(c, c->leaves->identity, x, 0)
                         : copy(c, p->out, p->b, p->n, p->cols));
    if (!p->is_transposed) GL_TRY(launch(c, c->leaves->exchange_rows, x, p->n / 4));
    GL_TRY(solve(c, (triangle){factor, false, !p->is_transposed}, p->out, p->out, p->n, p->cols));
    GL_TRY(solve(c, (triangle){factor, true, p->is_transposed}, p->out, p->out, p->n, p->cols));
    return p->is_transposed ? launch(c, c->leaves->restore_rows, x, p->n / 4) : GL_OK;
}

/* Solves for the identity as it is, whose zeros above the diagonal L leaves alone, and exchanges
 * the columns afterwards. More bands would skip more zeros, but in narrower products. */
static gl_status invert_by_bands(const context *c) {
    const gl_linalg_problem *p = c->whole;
    gl_leaf x = {.rows = p->n, p->n, .out = p->out, p->pivots, .count = p->n};
    GL_TRY(launch(c, c->leaves->identity, x, 0));
    int64_t width = gl_round_up(gl_ceil_div(p->n, 6), c->leaves->solve_side / 2);
    for (int64_t j = 0; j < p->n; j += width) {
        gl_matrix band = at(p->out, j, j);
        triangle l = {at(p->factor, j, j), .unit_diagonal = true};
        GL_TRY(solve(c, l, band, band, p->n - j, gl_min(width, p->n - j)));
    }
    GL_TRY(solve(c, (triangle){p->factor, .upper = true}, p->out, p->out, p->n, p->n));
    x.out = gl_matrix_transposed(p->out);
    return launch(c, c->leaves->restore_rows, x, p->n / 4);
}

/* All but the codes. */
static gl_status compute(const context *c) {
    const gl_linalg_problem *p = c->whole;
    gl_leaf all = {.rows = p->m, gl_linalg_cols(p, GL_LINALG_OUT), .in = p->a, p->out};
    if (gl_keeps_factor(p->task)) GL_TRY(factor_lu(*c, p->factor));
    switch (p->task) {
    case GL_CHOLESKY:
        if (p->n <= c->leaves->cholesky_side) return launch(c, c->leaves->cholesky, all, p->n);
        /* A product is slow to add a matrix whose layout is not its result's. */
        if (p->a.rs == p->out.rs && p->a.cs == p->out.cs && p->a.bs == p->out.bs)
            return cholesky(c, p->out, p->a, p->n, p->n);
        GL_TRY(copy(c, p->out, p->a, p->n, p->n));
        return cholesky(c, p->out, p->out, p->n, p->n);
    case GL_LU_FACTOR: return factor_lu(*c, p->out);
    case GL_INV:
        if (!c->leaves->has_slow_columns && p->n > c->leaves->solve_side) return invert_by_bands(c);
        return solve_by_lu(c, p->factor);
    case GL_SOLVE: return solve_by_lu(c, p->factor);
    case GL_LU_SOLVE: return solve_by_lu(c, p->a);
    case GL_CHO_SOLVE:
        GL_TRY(solve(c, (triangle){.a = p->a}, p->out, p->b, p->n, p->cols));
        return solve(c, (triangle){gl_matrix_transposed(p->a), .upper = true}, p->out, p->out, p->n,
                     p->cols);
    case GL_SOLVE_TRIANGULAR:
        return solve(c, (triangle){p->a, p->upper, p->unit_diagonal}, p->out, p->b, p->n, p->cols);
    case GL_SVD:
    case GL_QR: return p->out.data ? launch(c, c->leaves->identity, all, 0) : GL_OK;
    case GL_DET:
    case GL_EIGH: break;
    }
    return GL_OK;
}

gl_status gl_linalg_steps(gl_steps *s, const void *problem) {
    const gl_blocked_problem *blocked = problem;
    const gl_linalg_problem *p = blocked->problem;
    context c = {s, &blocked->leaves, p, p->batch, .workspace = 0};
    s->reason = "it halves the columns, so that most of the work is in products";
    if (c.leaves->workspace_bytes)
        c.workspace = gl_take_buffer(s, (double)c.leaves->workspace_bytes + 255);
    if (s->memory_limit < 0) s->memory_limit = 0;
    bool is_empty = gl_min(p->m, p->n) == 0;
    if (!is_empty || p->task >= GL_SVD) GL_TRY(compute(&c));

    gl_matrix factor = p->task <= GL_LU_FACTOR    ? p->out
                       : gl_keeps_factor(p->task) ? p->factor
                                                  : p->a;
    gl_leaf diagonal = {.triangle = factor,
                        .pivots = p->pivots,
                        .count = gl_judges_pivots(p) ? gl_min(p->m, p->n) : 0};
    if (p->as_lapack && !p->codes.data) return GL_OK;
    GL_TRY(launch(&c, c.leaves->inspect, diagonal, 0));
    if (p->task == GL_DET || p->as_lapack) return GL_OK;
    gl_leaf result = {.rows = p->m,
                      p->out.data ? gl_linalg_cols(p, GL_LINALG_OUT) : 0,
                      .out = p->out,
                      .count = p->task == GL_CHOLESKY && p->n > c.leaves->cholesky_side};
    return launch(&c, c.leaves->finish, result, 0);
}
