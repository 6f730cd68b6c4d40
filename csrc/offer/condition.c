/* Hager's method, with Higham's refinements. It seeks the largest column of the inverse. */
#include "offer/condition.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "offer/linalg_call.h"

enum { MOST_COLUMNS = 4 }; /* that it tries */

typedef struct {
    gl_site *site;
    const gl_lapack_problem *p;
    gl_matrix x;
    bool *is_negative; /* for each element of x, when it was last replaced by its signs */
    const char *why;
} search;

static double element(const search *s, int64_t i) {
    return s->x.dtype == GL_F64 ? ((const double *)s->x.data)[i] : ((const float *)s->x.data)[i];
}

static void set(const search *s, int64_t i, double value) {
    gl_store_scalar(gl_matrix_at(s->x, 0, i, 0), 0, value);
}

/* Multiplies x by the inverse or its transpose, and returns its 1-norm. The pivots of an LU do not
 * change that of the inverse. */
static double apply(search *s, bool transposes) {
    const gl_lapack_problem *p = s->p;
    bool is_lu = p->solve == GL_LU_SOLVE, flips = is_lu && transposes != p->is_transposed;
    gl_linalg_problem step = {is_lu ? GL_SOLVE_TRIANGULAR : GL_CHO_SOLVE,
                              .batch = 1,
                              p->n,
                              p->n,
                              1,
                              .unit_diagonal = is_lu && !flips,
                              .a = flips ? gl_matrix_transposed(p->a) : p->a,
                              s->x,
                              s->x};
    atomic_bool is_doubtful = false;
    if (is_lu && !s->why) s->why = gl_perform_offered(s->site, &step, 0);
    if (is_lu) step.upper = true, step.unit_diagonal = flips;
    if (!s->why) s->why = gl_perform_offered(s->site, &step, &is_doubtful);
    if (is_doubtful) s->why = GL_DOUBTFUL;
    gl_drop_twins(s->site, 1); /* all but that of `a` */
    double norm = 0;
    for (int64_t i = 0; i < p->n; i++) norm += fabs(element(s, i));
    return norm;
}

/* Returns whether they differ from the last. */
static bool take_signs(const search *s) {
    bool differs = false;
    for (int64_t i = 0; i < s->p->n; i++) {
        bool is_negative = !(element(s, i) > 0);
        differs |= is_negative != s->is_negative[i];
        set(s, i, (s->is_negative[i] = is_negative) ? -1 : 1);
    }
    return differs;
}

static int64_t place_of_largest(const search *s) {
    int64_t place = 0;
    for (int64_t i = 1; i < s->p->n; i++)
        if (fabs(element(s, i)) > fabs(element(s, place))) place = i;
    return place;
}

static double norm_of_inverse(search *s) {
    int64_t n = s->p->n, column = 0;
    for (int64_t i = 0; i < n; i++) set(s, i, 1 / (double)n);
    double estimate = apply(s, false);
    if (n == 1) return estimate;
    take_signs(s);
    for (int tried = 0; tried < MOST_COLUMNS; tried++) {
        apply(s, true);
        int64_t last = column;
        column = place_of_largest(s);
        if (tried && element(s, last) == fabs(element(s, column))) break;
        for (int64_t i = 0; i < n; i++) set(s, i, i == column);
        double before = estimate;
        estimate = apply(s, false);
        if (!take_signs(s) || estimate <= before) break;
    }
    for (int64_t i = 0; i < n; i++) set(s, i, (i % 2 ? -1 : 1) * (1 + (double)i / (double)(n - 1)));
    return fmax(estimate, 2 * apply(s, false) / (3 * (double)n));
}

/* Callers warn of a matrix whose estimate is under a rounding error, so the original judges any
 * that is near one. */
const char *gl_estimate_condition(gl_site *site, const gl_lapack_problem *p) {
    search s = {site, p, .is_negative = calloc((size_t)p->n, sizeof(bool))};
    bool has_room = s.is_negative && gl_allocate_like(site, p->a, (int64_t[]){1, p->n, 1}, &s.x);
    double rcond = has_room ? 1 / norm_of_inverse(&s) / p->alpha : 0;
    free(s.is_negative), free(s.x.data);
    if (!has_room || s.why) return has_room ? s.why : GL_NO_ROOM;
    if (!isfinite(rcond) || rcond < 8 * (p->a.dtype == GL_F64 ? DBL_EPSILON : FLT_EPSILON))
        return GL_DOUBTFUL;
    gl_store_scalar(p->rcond, 0, rcond);
    return 0;
}
