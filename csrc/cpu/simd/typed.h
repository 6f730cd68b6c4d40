/* The kernels of one sum type: `real`, in registers of type `vec`, with names made by TYPED. */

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

INLINE vec TYPED(load_as)(gl_dtype stored, const char *p, int64_t at, bool partly, mask m) {
    if (stored == SUM_DTYPE) return TYPED(load)((const real *)p + at, partly, m);
    shorts x;
    if (partly)
        x = load_shorts(p + 2 * at, m);
    else
        memcpy(&x, p + 2 * at, sizeof x);
    return (vec)widen(stored, x);
}

INLINE void TYPED(store)(real *p, bool partly, mask m, vec x) {
    if (partly)
        store_words(p, m, (words)x);
    else
        *(TYPED(unaligned) *)p = x;
}

INLINE real TYPED(add_lanes)(vec x) {
    typedef real piece __attribute__((vector_size(16)));
    union {
        vec whole;
        piece pieces[VECTOR_BYTES / 16];
    } u = {x};
    piece sum = u.pieces[0];
    UNROLLED for (int i = 1; i < VECTOR_BYTES / 16; i++) sum += u.pieces[i];
    enum { HALF = 8 / sizeof(real) };
    real total = sum[0] + sum[HALF];
    return HALF == 1 ? total : total + (sum[1] + sum[2 * HALF - 1]);
}

#include "cpu/simd/pairs.h"

#include "cpu/simd/activate.h"
#include "cpu/simd/combine.h"
#include "cpu/simd/dot.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/strip.h"

#undef LANES
#undef SUM_DTYPE
#undef TYPED
#undef real
#undef vec
