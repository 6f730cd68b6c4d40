/* A matrix that LAPACK might refuse, or give other than finite results for, is left to it. So a
 * stack goes in pieces, and each is inspected while it is in the cache. */
#include "offer/host_linalg.h"

#include <math.h>
#include <stdlib.h>

#include "core/determinant.h"
#include "core/overlap.h"
#include "cpu/scratch.h"
#include "offer/doubts.h"
#include "offer/linalg_call.h"
#include "offer/scan.h"
#include "offer/sides.h"

/* A piece has at least PIECE_BATCH matrices, for the threads to share, if they fit its limit. */
enum { CPU_PIECE_BYTES = 2 << 20, PIECE_BATCH = 256, MOST_PIECE_BYTES = 128 << 20 };

/* A piece is left whole if too much of a sample is in doubt. A short one cannot spare the time. */
enum { SAMPLE = 8, SAMPLED_BATCH = PIECE_BATCH / 2, SAMPLED_ROWS = 2048 };

enum { SERIAL_SIDE = 256, SERIAL_BATCH = 8 };

static unsigned kinds_in(const gl_linalg_problem *p, int role, int exponent) {
    return gl_scan(*gl_linalg_operand(p, role), p->batch, gl_linalg_rows(p, role),
                   gl_linalg_cols(p, role), GL_WHOLE, exponent);
}

/* The functions that return text give null, or why the call must be passed on. */

/* NumPy warns of a determinant that overflows or underflows. */
static void multiply_pivots(const gl_linalg_problem *p, gl_matrix diagonal, gl_matrix pivots,
                            atomic_bool *doubts) {
    for (int64_t i = 0; i < p->batch; i++) {
        gl_determinant d = {1, 0};
        for (int64_t k = 0; k < p->n; k++) {
            double pivot = ((const double *)diagonal.data)[i * diagonal.bs + k * diagonal.rs];
            gl_multiply_determinant(&d, gl_pivot_at(pivots, i, k, p->n) == k ? pivot : -pivot);
        }
        gl_store_determinant(p, i, d);
        double size = fabs(((const double *)p->out.data)[i * p->out.bs]);
        gl_mark_if(!(size >= 0x1p-1000 && size < 0x1p1000), &doubts[i]);
    }
}

static int64_t count_doubts(const atomic_bool *doubts, int64_t batch) {
    const bool *flags = (const bool *)doubts; /* no other thread has them now */
    int64_t count = 0;
    for (int64_t i = 0; i < batch; i++) count += flags[i];
    return count;
}

/* It factors into `room` first, so that the pivots can be inspected. */
static const char *perform_by_lu(gl_site *site, const gl_linalg_problem *p,
                                 const gl_linalg_problem *room, atomic_bool *doubts) {
    gl_linalg_problem factoring = {
        GL_LU_FACTOR,        .batch = p->a.bs ? p->batch : 1, p->n, p->n, .a = p->a,
        .out = room->factor, .pivots = room->pivots};
    gl_matrix diagonal;
    const char *why = gl_factor_offered(site, &factoring, &diagonal, doubts);
    if (why) return why;
    if (!p->a.bs && doubts[0]) return GL_DOUBTFUL;
    if (!p->a.bs) diagonal.bs = 0;
    if (p->task == GL_DET) return multiply_pivots(p, diagonal, room->pivots, doubts), NULL;
    gl_linalg_problem solving = *p;
    solving.task = GL_LU_SOLVE, solving.a = room->factor, solving.pivots = room->pivots;
    return gl_perform_offered(site, &solving, doubts);
}

/* Its values must be safe to square and sum. Only the CPU's kernel scales those that are tiny. */
static const char *perform_part_of_qr(gl_site *site, const gl_linalg_problem *p,
                                      atomic_bool *doubts) {
    bool is_first = p->part == GL_TO_REFLECTORS, on_gpu = gl_is_on_gpu(site);
    unsigned unsafe = GL_HAS_LARGE | (is_first && on_gpu ? GL_HAS_SMALL : 0);
    if (kinds_in(p, GL_LINALG_A, p->a.dtype == GL_F64 ? 500 : 50) & unsafe) return GL_OUT_OF_RANGE;
    const char *why = gl_perform_offered(site, p, doubts);
    if (why || (is_first && !on_gpu)) return why;
    return kinds_in(p, GL_LINALG_OUT, is_first ? GL_ANY_NORMAL : 1) & GL_HAS_LARGE ? GL_OUT_OF_RANGE
                                                                                   : 0;
}

static const char *perform_piece(gl_site *site, const gl_linalg_problem *p,
                                 const gl_linalg_problem *room, atomic_bool *doubts) {
    if (p->task == GL_QR) return perform_part_of_qr(site, p, doubts);
    if (room->factor.data) return perform_by_lu(site, p, room, doubts);
    if (p->task >= GL_EIGH && gl_is_on_gpu(site)) {
        gl_mark_graded(p, doubts);
        if (count_doubts(doubts, p->batch) == p->batch) return 0;
    }
    return gl_perform_offered(site, p, doubts);
}

static int prime_up_to(int limit) {
    for (int factor = 2; factor * factor <= limit; factor++)
        if (limit % factor == 0) return prime_up_to(limit - 1);
    return limit;
}

static bool is_too_doubtful(gl_site *site, gl_linalg_problem p, const gl_linalg_problem *room) {
    if (gl_is_on_gpu(site) || p.task == GL_QR) return false;
    if (!p.a.bs || p.batch < SAMPLED_BATCH || p.batch * p.m < SAMPLED_ROWS) return false;
    int64_t step = prime_up_to((int)(p.batch / SAMPLE)); /* since data is often periodic */
    for (int role = 0; role < GL_LINALG_ROLES; role++) gl_linalg_operand(&p, role)->bs *= step;
    p.batch = SAMPLE;
    atomic_bool doubts[SAMPLE] = {0};
    int too_many = p.task >= GL_EIGH ? 6 : 3; /* those gain more on the rest */
    return !perform_piece(site, &p, room, doubts) && count_doubts(doubts, SAMPLE) >= too_many;
}

/* Returns whether it could. `factor` starts the memory, which is for free(). */
static bool make_room(const gl_linalg_problem *p, int64_t batch, gl_linalg_problem *room) {
    int64_t n = p->n, step = p->a.bs != 0, count = step ? batch : 1;
    int64_t doubles = count * n * n;
    int64_t bytes = doubles * (int64_t)sizeof(double) + count * n * (int64_t)sizeof(int32_t);
    double *memory = malloc((size_t)bytes);
    if (!memory) return false;
    gl_prefer_huge_pages(memory, bytes);
    room->factor = (gl_matrix){memory, n, 1, step * n * n, .dtype = GL_F64};
    room->pivots = (gl_matrix){memory + doubles, 1, 0, step * n, .dtype = GL_I32};
    return true;
}

/* The same for any threads, so that bits repeat. A matrix that is shared is factored once. */
static int64_t piece_length(const gl_linalg_problem *p, bool on_gpu) {
    if (!p->a.bs || (p->task == GL_QR && !on_gpu)) return p->batch;
    int64_t each = p->m * p->n * (int64_t)sizeof(double), most = gl_max(1, MOST_PIECE_BYTES / each);
    if (!on_gpu) most = gl_min(most, gl_max(PIECE_BATCH, CPU_PIECE_BYTES / each));
    return gl_ceil_div(p->batch, gl_ceil_div(p->batch, most));
}

static const char *perform_in_pieces(gl_site *site, const gl_linalg_problem *p,
                                     atomic_bool *doubts) {
    int64_t length = piece_length(p, gl_is_on_gpu(site));
    gl_linalg_problem room = {0};
    bool hides_pivots = p->task == GL_DET || p->task == GL_SOLVE;
    const char *why = hides_pivots && !make_room(p, length, &room) ? GL_NO_ROOM : 0;
    for (int64_t first = 0; !why && first < p->batch; first += length) {
        gl_linalg_problem piece = gl_linalg_piece(p, first, length);
        if (is_too_doubtful(site, piece, &room))
            for (int64_t i = 0; i < piece.batch; i++) gl_mark_if(true, &doubts[first + i]);
        else
            why = perform_piece(site, &piece, &room, doubts + first);
        gl_drop_twins(site, 0);
    }
    free(room.factor.data);
    return why;
}

/* The original may yet need `a`, unless the CPU has reflected it, which cannot fail halfway. A GPU
 * is never given a matrix that is not finite. */
static bool must_go_aside(const gl_site *site, const gl_offer *offer, int role) {
    const gl_linalg_problem *p = offer->linalg;
    const void *data = gl_linalg_operand(p, role)->data;
    if (p->part == GL_TO_REFLECTORS && !gl_is_on_gpu(site)) return false;
    return data &&
           (data == p->a.data || offer->kept || (offer->spares_results && !gl_is_on_gpu(site)));
}

static void deliver(const gl_offer *offer, int role, gl_matrix whole) {
    int64_t shape[3], first = offer->skipped;
    gl_offered_shape(offer, role, shape);
    gl_copy_offered(*gl_linalg_operand(offer->linalg, role),
                    role == GL_LINALG_VALUES ? gl_matrix_at(whole, 0, first, 0)
                                             : gl_matrix_at(whole, 0, 0, first),
                    shape);
}

/* A result that replaces `a`, or of which only a part is wanted, goes to a temporary first. */
static const char *perform(gl_site *site, const gl_offer *offer) {
    gl_linalg_problem p = *offer->linalg;
    gl_operand_set aside = 0;
    const char *why = 0;
    for (int role = GL_LINALG_OUT; role <= GL_LINALG_RIGHT; role++) {
        if (!must_go_aside(site, offer, role)) continue;
        gl_matrix *x = gl_linalg_operand(&p, role);
        const int64_t shape[] = {p.batch, gl_linalg_rows(&p, role), gl_linalg_cols(&p, role)};
        if (!gl_allocate_like(site, *x, shape, x)) why = GL_NO_ROOM;
        aside |= 1u << role;
    }
    if (!why) why = perform_in_pieces(site, &p, offer->doubts);
    if (!why && aside && count_doubts(offer->doubts, p.batch)) why = GL_DOUBTFUL;
    GL_FOR_EACH (role, aside) {
        if (!why) deliver(offer, role, *gl_linalg_operand(&p, role));
        free(gl_linalg_operand(&p, role)->data);
    }
    return why;
}

static const char *check(const gl_offer *offer) {
    const gl_linalg_problem *p = offer->linalg;
    gl_tensor tensors[GL_LINALG_ROLES];
    for (int role = GL_LINALG_RIGHT; role >= 0; role--) {
        gl_matrix x = *gl_linalg_operand(p, role);
        gl_tensor *t = &tensors[role];
        int64_t shape[3];
        gl_offered_shape(offer, role, shape);
        const char *why = gl_describe_offered(x, GL_CPU, shape[0], shape[1], shape[2], t);
        if (why) return why;
        if (!x.data) continue;
        if (role >= GL_LINALG_OUT && gl_tensor_overlaps_itself(t)) return GL_OVERLAP;
        bool may_be_replaced = role == GL_LINALG_A && (p->task == GL_QR || p->task == GL_EIGH);
        for (int result = (int)gl_max(role + 1, GL_LINALG_OUT); result <= GL_LINALG_RIGHT; result++)
            if (tensors[result].data && gl_tensors_overlap(t, &tensors[result]) &&
                !(may_be_replaced && t->data == tensors[result].data))
                return GL_OVERLAP;
    }
    return 0;
}

static const char *choose_site(gl_site *site, const gl_offer *offer) {
    const gl_linalg_problem *p = offer->linalg;
    if (offer->gains_on_cpu) return 0;
    gl_linalg_problem piece = gl_linalg_piece(p, 0, piece_length(p, true));
    /* LAPACK takes a stack's matrices in turn, and gains little from threads on a short side. */
    bool is_serial = piece.batch >= SERIAL_BATCH && p->m <= SERIAL_SIDE && p->task <= GL_EIGH;
    double speed = is_serial ? pow(gl_get_num_threads(), -0.6) : 1;
    const char *why = gl_seek_gpu(site, offer, &piece, speed);
    bool has_kernel = p->task < GL_EIGH || gl_max(p->m, p->n) <= GL_STACK_SIDE;
    return offer->always && has_kernel ? 0 : why;
}

gl_verdict gl_take_linalg(const gl_offer *offer) {
#define PARTLY ", except for matrices that LAPACK must judge"
    GL_CLEANUP(gl_leave_site) gl_site site = GL_CPU_SITE;
    const char *why = check(offer);
    if (!why) why = choose_site(&site, offer);
    if (!why && offer->late_check) why = offer->late_check(offer->context);
    if (!why) why = perform(&site, offer);
    int64_t left = why ? 0 : count_doubts(offer->doubts, offer->linalg->batch);
    if (why || left == offer->linalg->batch) return gl_pass(why ? why : GL_DOUBTFUL);
    if (gl_is_on_gpu(&site)) return gl_take(left ? GL_ON_THE_GPU PARTLY : GL_ON_THE_GPU);
    return gl_take(left ? GL_ON_THE_CPU PARTLY : GL_ON_THE_CPU);
}
