#include "offer/comparison.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "call/staging.h"
#include "offer/sides.h"
#include "offer/triangle.h"

enum { MOST_RESULTS = 4, CHUNK = 512 };

typedef enum { BEFORE, OURS, THEIRS, VERSIONS } version;

typedef enum {
    UNIQUE,
    LOWER,     /* whose upper triangle the original may use as a workspace */
    VECTORS,   /* whose signs may differ; and codes, which are not compared either */
    PIVOTS,    /* which rounding may change */
    LU_FACTORS /* which are unique if the pivots agree; they follow those */
} kind;

typedef struct {
    gl_tensor place, copy; /* `copy` describes each version */
    gl_triangle triangle;
    kind kind;
    char *versions[VERSIONS];
} result;

typedef struct {
    const gl_queue *q;
    result all[MOST_RESULTS];
    int count;
    bool is_ready;
} results;

static void add(results *s, gl_matrix x, const int64_t shape[3], gl_triangle triangle, kind kind) {
    if (!x.data || !s->is_ready) return;
    result *r = &s->all[s->count++];
    *r = (result){.triangle = triangle, kind};
    s->is_ready = !gl_describe_offered(x, s->q ? s->q->device : GL_CPU, shape[0], shape[1],
                                       shape[2], &r->place) &&
                  gl_tensor_init(&r->copy, x.dtype, GL_CPU, 3, shape) == GL_OK;
    for (int v = 0; s->is_ready && v < VERSIONS; v++)
        s->is_ready = (r->versions[v] = calloc((size_t)gl_tensor_nbytes(&r->copy), 1)) != 0;
}

/* Listed matrices are compared only if they are evenly spaced. */
static gl_matrix unlisted(results *s, gl_matrix x, int64_t batch) {
    gl_tensor here, there;
    (void)gl_tensor_init(&here, GL_I64, GL_CPU, 1, &batch);
    there = here, there.device = s->q->device, there.data = x.data;
    int64_t *addresses = (void *)(here.data = malloc((size_t)gl_tensor_nbytes(&here)));
    s->is_ready &=
        addresses && gl_copy(s->q, &here, &there) == GL_OK && gl_cuda_finish(s->q) == GL_OK;
    int64_t size = gl_dtype_size(x.dtype);
    if (s->is_ready)
        x.data = (void *)addresses[0], x.bs = (addresses[batch > 1] - addresses[0]) / size;
    for (int64_t i = 0; s->is_ready && i < batch; i++)
        s->is_ready = addresses[i] == (intptr_t)gl_matrix_at(x, i, 0, 0).data;
    free(addresses);
    return x;
}

static void add_on_gpu(results *s, const gl_linalg_problem *p) {
    for (int role = GL_LINALG_INFO; role >= GL_LINALG_OUT; role--) {
        gl_matrix x = *gl_linalg_operand(p, role);
        if (role == GL_LINALG_PIVOTS ? p->task != GL_LU_FACTOR
                                     : role == GL_LINALG_INFO && p->b.data)
            continue;
        bool is_vector = role == GL_LINALG_INFO || (p->task >= GL_EIGH && role != GL_LINALG_VALUES);
        add(s, gl_in_set(p->listed, role) ? unlisted(s, x, p->batch) : x,
            (int64_t[]){p->batch, gl_linalg_rows(p, role), gl_linalg_cols(p, role)}, GL_WHOLE,
            is_vector                  ? VECTORS
            : role == GL_LINALG_PIVOTS ? PIVOTS
            : p->task == GL_LU_FACTOR  ? LU_FACTORS
            : p->task == GL_CHOLESKY   ? LOWER
                                       : UNIQUE);
    }
}

static void add_lapack(results *s, const gl_lapack_problem *p) {
    const int64_t shape[] = {1, p->m, p->n};
    if (p->factors && p->solve == GL_LU_SOLVE) {
        add(s, p->pivots, (int64_t[]){1, gl_min(p->m, p->n), 1}, GL_WHOLE, PIVOTS);
        add(s, p->a, shape, GL_WHOLE, LU_FACTORS);
    } else if (p->inverts && p->solve == GL_LU_SOLVE) {
        add(s, p->a, shape, GL_WHOLE, UNIQUE);
    } else if (p->factors || p->inverts) {
        bool by_rows = p->a.cs == 1;
        add(s, by_rows ? p->a : gl_matrix_transposed(p->a), shape,
            by_rows != p->upper ? GL_LOWER : GL_UPPER, UNIQUE);
    }
    add(s, p->rcond, (int64_t[]){1, 1, 1}, GL_WHOLE, UNIQUE);
    add(s, p->b, (int64_t[]){1, p->n, p->cols}, GL_WHOLE, UNIQUE);
}

static void add_all(results *s, const gl_offer *offer) {
    const gl_gemm_problem *p = &offer->problem;
    const gl_linalg_problem *l = offer->linalg;
    if (offer->operation == GL_OFFER_LAPACK)
        add_lapack(s, offer->lapack);
    else if (l && s->q)
        add_on_gpu(s, l);
    else if (offer->operation != GL_OFFER_LINALG)
        add(s,
            offer->operation == GL_OFFER_LISTED_GEMM ? unlisted(s, p->epilogue.out, p->batch)
                                                     : p->epilogue.out,
            (int64_t[]){p->batch, p->m, p->n}, p->triangle, UNIQUE);
    else
        for (int role = GL_LINALG_OUT; role <= GL_LINALG_RIGHT; role++) {
            int64_t shape[3];
            gl_offered_shape(offer, role, shape);
            add(s, *gl_linalg_operand(l, role), shape, GL_WHOLE,
                l->task >= GL_EIGH && role != GL_LINALG_VALUES ? VECTORS : UNIQUE);
        }
}

static void release(results *s) {
    for (int i = 0; i < s->count; i++)
        for (int v = 0; v < VERSIONS; v++) free(s->all[i].versions[v]);
}

static gl_status wait_for(const gl_queue *q) { return q ? gl_cuda_finish(q) : GL_OK; }

typedef enum { SAVE, RESTORE } direction;

static gl_status move(results *s, direction way, version v) {
    for (result *r = s->all; r < s->all + s->count; r++) {
        r->copy.data = r->versions[v];
        const gl_tensor *to = way == SAVE ? &r->copy : &r->place;
        const gl_tensor *from = way == SAVE ? &r->place : &r->copy;
        GL_TRY(r->triangle ? gl_write_triangle(r->triangle, to, from) : gl_copy(s->q, to, from));
    }
    return wait_for(s->q);
}

/* Of the real and imaginary parts from `first` on. */
static void widen(const result *r, version v, int64_t first, int64_t count, double *values) {
    gl_tensor from, to;
    gl_dtype part = gl_part_dtype(r->copy.dtype);
    (void)gl_tensor_init(&from, part, GL_CPU, 1, &count);
    (void)gl_tensor_init(&to, GL_F64, GL_CPU, 1, &count);
    from.data = r->versions[v] + first * gl_dtype_size(part), to.data = (char *)values;
    (void)gl_copy(0, &to, &from);
}

/* That of the worst matrix: its largest difference, over the original's largest finite value. */
static double difference_in(const result *r) {
    int64_t parts = gl_tensor_nbytes(&r->copy) / gl_dtype_size(gl_part_dtype(r->copy.dtype));
    int64_t each = parts / r->copy.shape[0], seen = 0;
    double ours[CHUNK] = {0}, theirs[CHUNK] = {0}, difference = 0, largest = 0, worst = 0;
    for (int64_t first = 0; first < parts; first += CHUNK) {
        int64_t count = gl_min(CHUNK, parts - first);
        widen(r, OURS, first, count, ours), widen(r, THEIRS, first, count, theirs);
        for (int64_t i = 0; i < count; i++) {
            double x = ours[i], y = theirs[i];
            if (r->kind == LOWER && seen % r->copy.shape[2] > seen / r->copy.shape[2]) x = y = 0;
            if (isfinite(x) && isfinite(y))
                difference = fmax(difference, fabs(x - y)), largest = fmax(largest, fabs(y));
            else if (x != y && !(isnan(x) && isnan(y)))
                return INFINITY;
            if (++seen < each) continue;
            if (difference) worst = fmax(worst, difference / largest);
            seen = 0, difference = largest = 0;
        }
    }
    return worst;
}

static double largest_difference(const results *s) {
    double largest = GL_OTHER_PIVOTS;
    bool pivots_agree = true;
    for (const result *r = s->all; r < s->all + s->count; r++) {
        if (r->kind == PIVOTS)
            pivots_agree =
                !memcmp(r->versions[OURS], r->versions[THEIRS], (size_t)gl_tensor_nbytes(&r->copy));
        else if (r->kind <= LOWER || (r->kind == LU_FACTORS && pivots_agree))
            largest = fmax(largest, difference_in(r));
    }
    return largest;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static gl_status run_original(results *s, gl_comparison *c) {
    GL_TRY(move(s, RESTORE, BEFORE));
    double start = now();
    c->run_original(c->context, false);
    GL_TRY(wait_for(s->q));
    c->original_seconds = (float)(now() - start);
    return move(s, SAVE, THEIRS);
}

/* A capture cannot be waited for, a GPU's copies would write the other triangle, and no part of a
 * QR is unique at every rank. */
static bool can_compare(const gl_offer *offer, const gl_queue *q) {
    if (q && (q->capturing || offer->problem.triangle)) return false;
    return offer->operation != GL_OFFER_LINALG || offer->linalg->task != GL_QR;
}

gl_verdict gl_attempt(const gl_offer *offer, const gl_queue *q,
                      gl_verdict (*attempt)(const gl_offer *offer, void *context), void *context) {
    gl_comparison *c = offer->comparison;
    if (!c || !can_compare(offer, q)) return attempt(offer, context);
    GL_CLEANUP(release) results s = {q, .is_ready = true};
    add_all(&s, offer);
    /* Writing the results back first faults their pages in, for both routines alike. */
    if (!s.is_ready || move(&s, SAVE, BEFORE) != GL_OK || move(&s, RESTORE, BEFORE) != GL_OK)
        return attempt(offer, context);

    double start = now();
    gl_verdict verdict = attempt(offer, context);
    if (!verdict.taken || verdict.failed || wait_for(q) != GL_OK) return verdict;
    c->run_original(c->context, true);
    c->seconds = (float)(now() - start);
    if (move(&s, SAVE, OURS) != GL_OK) return verdict;

    c->is_done = run_original(&s, c) == GL_OK;
    if (c->is_done) c->difference = (float)largest_difference(&s);
    verdict.failed = move(&s, RESTORE, OURS) != GL_OK;
    return verdict;
}
