/* The kernels of one sum type: `real`, in registers of type `vec`, with names made by TYPED.
 *
 * Where each lane of a and b holds a duo of terms, the including file defines ADD_DUOS(a, b, sums),
 * and gets only a real `multiply`. */

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))

typedef vec TYPED(unaligned) __attribute__((aligned(sizeof(real))));

INLINE vec TYPED(splat)(real x) { return x - (vec){0}; }

INLINE mask TYPED(first)(int64_t lanes) { return first_words(lanes * (WORDS / LANES)); }

/* With `partly`, only the lanes of `m` are touched. */
INLINE vec TYPED(load)(const real *p, bool partly, mask m) {
    if (partly) return (vec)load_words(p, m);
    return *(const TYPED(unaligned) *)p;
}

/* The large operand of a product that memory limits is widened as it is loaded: with `stored` a
 * 16-bit type, and sums in float32. */
#define SUM_DTYPE (sizeof(real) == 8 ? GL_F64 : GL_F32)
#define COMPLEX_DTYPE (sizeof(real) == 8 ? GL_C128 : GL_C64)

INLINE vec TYPED(load_as)(gl_dtype stored, const char *p, int64_t at, bool partly, mask m) {
    if (stored == SUM_DTYPE) return TYPED(load)((const real *)p + at, partly, m);
    shorts x;
    if (partly)
        x = load_shorts(p + 2 * at, m);
    else
        memcpy(&x, p + 2 * at, sizeof x);
    return (vec)widen(stored, x);
}

/* Left to itself, the compiler would load a register again for its second use. */
INLINE vec TYPED(load_once)(gl_dtype stored, const char *p, int64_t at, bool partly, mask m) {
    if (stored != SUM_DTYPE || partly) return TYPED(load_as)(stored, p, at, partly, m);
    return *(const volatile TYPED(unaligned) *)((const real *)p + at);
}

INLINE void TYPED(store)(real *p, bool partly, mask m, vec x) {
    if (partly)
        store_words(p, m, (words)x);
    else
        *(TYPED(unaligned) *)p = x;
}

typedef real TYPED(piece) __attribute__((vector_size(16)));

INLINE TYPED(piece) TYPED(add_pieces)(vec x) {
    union {
        vec whole;
        TYPED(piece) pieces[VECTOR_BYTES / 16];
    } u = {x};
    TYPED(piece) sum = u.pieces[0];
    UNROLLED for (int i = 1; i < VECTOR_BYTES / 16; i++) sum += u.pieces[i];
    return sum;
}

/* The total of the even lanes, or of the odd ones. */
INLINE real TYPED(add_alternate_lanes)(vec x, bool odd) {
    TYPED(piece) sum = TYPED(add_pieces)(x);
    enum { NEXT = sizeof(real) == 4 ? 2 : 0 };
    return NEXT ? sum[odd] + sum[NEXT + odd] : sum[odd];
}

INLINE real TYPED(add_lanes)(vec x) {
    return TYPED(add_alternate_lanes)(x, false) + TYPED(add_alternate_lanes)(x, true);
}

#include "cpu/simd/pairs.h"

#include "cpu/simd/multiply.h"
#if TILE_VECTORS > 1 && !defined(ADD_DUOS)
#include "cpu/simd/totals.h"

#include "cpu/simd/activate.h"
#include "cpu/simd/combine.h"
#include "cpu/simd/dot.h"
#include "cpu/simd/eliminate.h"
#include "cpu/simd/score.h"
#include "cpu/simd/strip.h"
#include "cpu/simd/substitute.h"
#include "cpu/simd/times_vector.h"
#endif

#undef LANES
#undef SUM_DTYPE
#undef COMPLEX_DTYPE
#undef TYPED
#undef real
#undef vec
