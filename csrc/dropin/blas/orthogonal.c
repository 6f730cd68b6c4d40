/* LAPACK's routines for symmetric eigenvalues, singular values and QR. */
#include <string.h>

#include "dropin/blas/arguments.h"

static gl_matrix by_columns(const gl_blas_call *call, void *data, int64_t ld) {
    return gl_lapack_matrix(data, ld, true, call->routine->dtype);
}

/* The next four return null, or why the call must be passed on. */

static const char *describe_eigh(const gl_blas_call *call, const gl_arguments *x,
                                 gl_linalg_problem *p, gl_offer *offer) {
    if (x->job > GL_JOB_VECTORS || (x->number && x->ldb < (x->job ? x->n : 1))) return GL_ILLEGAL;
    if (x->job) p->right = x->number ? by_columns(call, x->b, x->ldb) : p->a;
    if (!x->lower) p->a = gl_matrix_transposed(p->a);
    if (x->range == GL_RANGE_VALUES) return "rounding may decide how many values are in its range";
    if (x->range == GL_RANGE_ALL) return 0;
    int64_t first = gl_integer_at(call->info, x->first), last = gl_integer_at(call->info, x->last);
    if (first < 1 || last < first || last > x->n) return GL_ILLEGAL;
    if (last - first + 1 < x->n) offer->skipped = first - 1, offer->kept = last - first + 1;
    return 0;
}

static const char *describe_svd(const gl_blas_call *call, const gl_arguments *x,
                                gl_linalg_problem *p) {
    if (x->job == GL_JOB_VECTORS || x->right_job == GL_JOB_VECTORS) return GL_ILLEGAL;
    if (x->job == GL_JOB_OVERWRITE ||
        (gl_place_of(call->routine, 'K') >= 0 && x->right_job != x->job))
        return "its two sides have different jobs";
    int64_t right_rows = x->job == GL_JOB_ALL ? x->n : gl_min(x->m, x->n);
    if (x->ldb < (x->job ? x->m : 1) || x->ldc < (x->job ? right_rows : 1)) return GL_ILLEGAL;
    if (x->job) p->out = by_columns(call, x->b, x->ldb), p->right = by_columns(call, x->c, x->ldc);
    if (x->job == GL_JOB_ALL) p->cols = gl_max(x->m, x->n);
    gl_make_svd_tall(p);
    return 0;
}

static const char *describe_qr(const gl_blas_call *call, const gl_arguments *x,
                               gl_linalg_problem *p) {
    p->out = p->a, p->cols = x->n;
    if (gl_form_of(call->routine)->factors) return p->part = GL_TO_REFLECTORS, NULL;
    p->part = GL_FROM_REFLECTORS, p->n = x->rights;
    return x->n > x->m || x->rights > x->n ? GL_ILLEGAL : x->rights ? 0 : "it has no reflectors";
}

/* The lengths of workspace that the original says are best, in its own types. */
typedef struct {
    const gl_blas_call *call;
    const gl_arguments *x;
    union {
        float f32;
        double f64;
    } work;
    int64_t iwork;
} best_lengths;

/* The least that is legal varies with the library, but the best always is. So it asks for that. */
static const char *check_workspace(const void *context) {
    best_lengths *best = (best_lengths *)context;
    gl_blas_call query = *best->call;
    gl_argument_list list = query.arguments;
    gl_registers registers = *list.registers;
    intptr_t words[GL_MOST_WORDS] = {0};
    int64_t minus_one = -1, info = 0;
    const char *letters = gl_form_of(query.routine)->arguments, replaced[] = "WwXxI";
    const void *const replacements[] = {&best->work, &minus_one, &best->iwork, &minus_one, &info};
    int count = gl_words_of(&query, words);
    for (int i = 0; i < count && letters[i]; i++) {
        const char *found = strchr(replaced, letters[i]);
        if (found) words[i] = (intptr_t)replacements[found - replaced];
    }
    memcpy(registers.integers, words, sizeof registers.integers);
    query.arguments = (gl_argument_list){&registers, words + GL_INTEGER_REGISTERS, list.taken};
    gl_original original = gl_original_of(&query);
    gl_run_original(&original, false);
    double length = query.routine->dtype == GL_F64 ? best->work.f64 : best->work.f32;
    bool is_enough =
        !info && length >= 1 && (double)best->x->lwork >= length && best->x->liwork >= best->iwork;
    return is_enough ? 0 : "its workspace is less than the original asks for";
}

/* Any eigenvector may be nonzero from its first element to its last. */
static void report_success(const gl_blas_call *call, const best_lengths *best, int64_t count) {
    const gl_arguments *x = best->x;
    memcpy(x->work, &best->work, (size_t)gl_dtype_size(call->routine->dtype));
    if (x->iwork) gl_set_pivot(gl_lapack_integers(call, x->iwork), 0, 0, (int)best->iwork);
    if (x->number) gl_set_pivot(gl_lapack_integers(call, x->number), 0, 0, (int)count);
    for (int64_t i = 0; x->pivots && x->job && count == x->n && i < 2 * count; i++)
        gl_set_pivot(gl_lapack_integers(call, x->pivots), 0, i, i % 2 ? (int)x->n : 1);
}

static gl_verdict handle(gl_blas_call *call) {
    gl_arguments x;
    const char *why = gl_read_arguments(call, &x);
    if (why) return gl_pass(why);
    if (x.lda < gl_max(1, x.m)) return gl_pass(GL_ILLEGAL);
    if (!x.m || !x.n) return gl_pass(GL_EMPTY);
    gl_linalg_problem p = {gl_form_of(call->routine)->task,
                           .batch = 1,
                           x.m,
                           x.n,
                           gl_min(x.m, x.n),
                           .a = by_columns(call, x.a, x.lda),
                           .values = by_columns(call, x.values, 0)};
    atomic_bool is_doubtful = false;
    best_lengths best = {call, .x = &x};
    gl_offer offer = {.operation = GL_OFFER_LINALG,
                      .linalg = &p,
                      &is_doubtful,
                      .spares_results = p.task != GL_QR, /* LAPACK may then write none */
                      .late_check = check_workspace,
                      &best};
    why = p.task == GL_EIGH  ? describe_eigh(call, &x, &p, &offer)
          : p.task == GL_SVD ? describe_svd(call, &x, &p)
                             : describe_qr(call, &x, &p);
    if (why) return gl_pass(why);
    gl_verdict verdict = gl_offer_lapack(call, &x, &offer);
    if (verdict.taken) report_success(call, &best, offer.kept ? offer.kept : x.n);
    return verdict;
}

const gl_decoder gl_orthogonal = {gl_probe_lapack, gl_small_in_lapack, handle};
