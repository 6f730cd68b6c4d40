/* TRSM, and LAPACK's routines for Cholesky, LU and triangular systems. */
#include "dropin/blas/arguments.h"

/* Returns false if a leading dimension is too short. x a = b becomes a' x' = b'. */
static bool describe(const gl_blas_call *call, const gl_arguments *x, gl_lapack_problem *p) {
    const gl_form *f = gl_form_of(call->routine);
    gl_dtype dtype = call->routine->dtype;
    bool is_trsm = !x->info, is_lu = f->task == GL_LU_SOLVE;
    bool flips_a =
        f->task == GL_CHO_SOLVE ? !x->lower : !is_lu && (x->transposed > 0) != x->on_right;
    bool b_by_columns = x->by_columns != x->on_right;
    int64_t n = is_trsm && !x->on_right ? x->m : x->n;
    *p = (gl_lapack_problem){f->task,
                             f->factors,
                             f->inverts,
                             .is_transposed =
                                 is_lu && (x->transposed || x->norm == GL_INFINITY_NORM),
                             .upper = !is_lu && x->lower == flips_a,
                             .unit_diagonal = x->unit,
                             .m = is_trsm ? n : x->m,
                             .n = n,
                             .cols = f->inverts    ? n
                                     : !is_trsm    ? x->rights
                                     : x->on_right ? x->m
                                                   : x->n,
                             .a = gl_lapack_matrix(x->a, x->lda, x->by_columns != flips_a, dtype),
                             .b = gl_lapack_matrix(x->b, x->ldb, b_by_columns, dtype),
                             .pivots = gl_lapack_integers(call, x->pivots),
                             .alpha = x->alpha,
                             .rcond = {x->values, .dtype = dtype}};
    return x->lda >= gl_max(1, p->m) && (!x->work || x->lwork >= gl_max(1, n)) &&
           (!x->b || x->ldb >= gl_max(1, b_by_columns ? n : p->cols));
}

static gl_verdict handle(gl_blas_call *call) {
    gl_arguments x;
    gl_lapack_problem p;
    const char *why = gl_read_arguments(call, &x);
    if (why) return gl_pass(why);
    if (!describe(call, &x, &p)) return gl_pass(GL_ILLEGAL);
    if (!p.m || !p.n || (x.b && !p.cols)) return gl_pass(GL_EMPTY);
    if (x.alpha == 0) return gl_pass("it only clears its result");
    if (gl_min(p.m, p.n) > GL_LONGEST_SQUARE) return gl_pass(GL_TOO_LARGE);
    gl_verdict verdict =
        gl_offer_lapack(call, &x, &(gl_offer){.operation = GL_OFFER_LAPACK, .lapack = &p});
    /* GETRI's best workspace is the least that is legal. */
    if (verdict.taken && x.work)
        gl_store_scalar(gl_lapack_matrix(x.work, 1, true, p.a.dtype), 0, (double)x.n);
    return verdict;
}

const gl_decoder gl_solver = {gl_probe_lapack, gl_small_in_lapack, handle};
