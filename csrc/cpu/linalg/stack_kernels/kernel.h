/* Defines the gl_stack_kernel called KERNEL, from the algorithms in algo/small. The including file
 * first defines `real`, `integer` (of the same size) and VECTOR_BYTES; and on x86, INTRINSIC(name),
 * the full name of an intrinsic for such vectors. */
#include "core/determinant.h"
#include "cpu/linalg/stack.h"

typedef real lane __attribute__((vector_size(VECTOR_BYTES)));
typedef integer whole __attribute__((vector_size(VECTOR_BYTES)));
typedef whole mask;
typedef lane divisor;

enum { LANES = VECTOR_BYTES / sizeof(real), G = 1, IS_ROLLED = 0, ELIMINATES_B = 0 };
enum { SIDE_ROOM = GL_STACK_SIDE, ROW_ROOM = SIDE_ROOM + 1, SLOT = SIDE_ROOM * ROW_ROOM };

typedef struct {
    lane *data;
    int pitch, side;
} tile;

typedef struct {
    const gl_linalg_problem *p;
    int64_t first;
    int count, n, width;
    bool has_constant_side;
    tile main, side;
    lane *matrices;
} group;

/* GCC then unrolls every short constant loop, and the innermost of the others. Clang would unroll
 * them all. */
#if defined(__clang__) || defined(__SANITIZE_ADDRESS__)
#define BY_FOURS
#else
#define BY_FOURS _Pragma("GCC unroll 4")
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FUNCTION INLINE
#define N (w->n)
#define R N
#define EXCHANGES_ROWS (w->has_constant_side || (w->p->m == w->p->n && N <= gl_min(12, 3 * LANES)))
#define MATRIX(name, slot) column *restrict name = (column *)(w->matrices + slot * SLOT)
#define SPAN(i, first, end) BY_FOURS for (int i = (first), end_ = (end); i < end_; i++)
#define STEPS(k, count) SPAN (k, 0, count)
#define LATER_COLUMNS(j, first) SPAN (j, first, N)
#define EACH_MATRIX(w, l) SPAN (l, 0, (w)->count)
#define PART(x, l) (x)[l]
#define entry(v, count, stride, k) (v)[(k) * (stride)]
#define row(w, i) ((void)(w), i)
/* NOLINTEND(bugprone-macro-parentheses) */

#define SIGN_BIT ((whole)(-splat(0)))

INLINE lane splat(real x) { return x - (lane){0}; }
INLINE whole same(int x) { return x + (whole){0}; }

/* With | in place of ^, GCC makes two dependent instructions of what could be one blend. */
INLINE whole pick_whole(mask m, whole yes, whole no) { return (m & yes) ^ (~m & no); }
INLINE lane pick(mask m, lane yes, lane no) { return (lane)pick_whole(m, (whole)yes, (whole)no); }
INLINE mask negate(mask m) { return ~m; }
INLINE lane magnitude(lane x) { return (lane)((whole)x & ~SIGN_BIT); }
INLINE lane with_sign(lane x, lane sign) { return pick(SIGN_BIT, sign, x); }
INLINE divisor divisor_of(lane x) { return x; }
INLINE lane divide(lane x, divisor d) { return x / d; }
INLINE lane divide_any(lane x, divisor d) { return x / d; }

INLINE bool any(mask m) {
    integer bits = 0;
    UNROLLED for (int l = 0; l < LANES; l++) bits |= m[l];
    return bits;
}

INLINE lane larger(lane x, lane y) {
#ifdef INTRINSIC
    return INTRINSIC(max)(y, x);
#else
    return pick(y > x, y, x);
#endif
}

INLINE lane smaller(lane x, lane y) {
#ifdef INTRINSIC
    return INTRINSIC(min)(x, y);
#else
    return pick(x < y, x, y);
#endif
}

INLINE lane root(lane x) {
#ifdef INTRINSIC
    return INTRINSIC(sqrt)(x);
#else
    for (int l = 0; l < LANES; l++) x[l] = x[l] < 0 ? NAN : (real)sqrt(x[l]);
    return x;
#endif
}

INLINE divisor root_divisor(lane x, lane *r) { return *r = root(x); }
INLINE mask given_any(mask m) { return m; }
INLINE lane inverse_root(lane x) { return 1 / root(x); }

/* Exponents subtract as integers. */
INLINE lane normaliser(lane x) {
    whole one = (whole)splat(1), binade = (whole)splat(2) - one, most = 2 * one - binade;
    whole exponent = (whole)x & (whole)splat(INFINITY);
    exponent = pick_whole(exponent > most, most, pick_whole(exponent == 0, binade, exponent));
    return (lane)(2 * one - exponent);
}

INLINE lane from_holder(lane x, whole row) { return (void)row, x; }
INLINE whole whole_from_holder(whole x, whole row) { return (void)row, x; }
INLINE lane total(lane x) { return x; }
INLINE lane largest(lane x) { return x; }
INLINE whole least(whole x) { return x; }
INLINE void synchronise(void) {}
INLINE void await(void) {}

INLINE lane get(tile t, int i, int j) { return t.data[i * t.pitch + j]; }
INLINE void put(tile t, int i, int j, lane x) { t.data[i * t.pitch + j] = x; }

/* Where the side is short and only the row differs among the matrices, choosing
 * among whole registers is faster than moving each lane. */
INLINE bool is_short(tile t) { return t.side <= gl_max(4, LANES / 2); }
INLINE bool is_uniform(whole x) { return !any(x != same((int)x[0])); }

INLINE lane gather(tile t, whole i, whole j) {
    lane x = {0};
    if (is_short(t) && is_uniform(j))
        SPAN (k, 0, t.side) x = pick(i == k, get(t, k, (int)j[0]), x);
    else
        for (int l = 0; l < LANES; l++) x[l] = t.data[i[l] * t.pitch + j[l]][l];
    return x;
}

INLINE void scatter(tile t, whole i, whole j, lane x) {
    if (is_short(t) && is_uniform(j))
        SPAN (k, 0, t.side) put(t, k, (int)j[0], pick(i == k, x, get(t, k, (int)j[0])));
    else
        for (int l = 0; l < LANES; l++) t.data[i[l] * t.pitch + j[l]][l] = x[l];
}

#include "cpu/linalg/stack_kernels/move.h"

#include "algo/small/small.h"

/* `side` is that of square matrices, as a constant; or else 0. */
INLINE group group_at(const gl_linalg_problem *p, int64_t first, int64_t end, lane *memory,
                      int side) {
    int n = side ? side : (int)gl_max(p->m, p->n), width = (int)gl_min(p->cols, SIDE_ROOM);
    return (group){p,
                   first,
                   (int)gl_min(LANES, end - first),
                   n,
                   width,
                   .has_constant_side = side,
                   .main = {memory, n | 1, n},
                   .side = {memory + SLOT, width | 1, n},
                   .matrices = memory + 2 * SLOT};
}

/* Cholesky, LU and solves. */
INLINE void eliminate(const gl_linalg_problem *p, int64_t first, int64_t end, lane *memory,
                      int side) {
    for (; first < end; first += LANES) {
        const group w = group_at(p, first, end, memory, side);
        if (p->task == GL_CHOLESKY)
            cholesky(&w, p);
        else
            solve(&w, p);
    }
}

/* These gain too little from a constant side to repay compiling them for one. */
OUTLINE void reflect(const gl_linalg_problem *p, int64_t first, int64_t end, lane *memory) {
    for (; first < end; first += LANES) {
        const group w = group_at(p, first, end, memory, 0);
        switch (p->task) {
        case GL_EIGH: eigh(&w, p); break;
        case GL_SVD: svd(&w, p); break;
        default: any_qr(&w, p);
        }
    }
}

void KERNEL(const gl_linalg_problem *p, int64_t first, int64_t count, void *scratch) {
    int64_t end = first + count;
    if (p->task >= GL_EIGH) {
        reflect(p, first, end, scratch);
        return;
    }
    switch (p->m == p->n ? p->n : 0) {
    case 2: eliminate(p, first, end, scratch, 2); break;
    case 3: eliminate(p, first, end, scratch, 3); break;
    case 4: eliminate(p, first, end, scratch, 4); break;
    default: eliminate(p, first, end, scratch, 0);
    }
}
