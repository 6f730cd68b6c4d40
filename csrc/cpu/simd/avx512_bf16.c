/* What AVX512-BF16 adds to AVX-512: the kernels for duos of bfloat16 terms. */
#include "core/float_state.h"
#include "cpu/simd/inline.h"
#include "cpu/simd/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,avx512bf16,fma")

#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "cpu/simd/zmm.h"

#include "cpu/simd/convert.h"
#include "cpu/simd/exponents.h"
#include "cpu/simd/prefetch.h"

/* VDPBF16PS is two fused multiply-adds, of the upper halves and then of the lower ones. */
#define ADD_DUOS(a, b, sums) _mm512_dpbf16_ps(sums, (__m512bh)(a), (__m512bh)(b))
#define TYPED(name) name##_f32
#define real float
#define vec floats
#include "cpu/simd/typed.h"

static void interleave(gl_matrix dst, gl_matrix src, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        const uint16_t *low = (uint16_t *)src.data + 2 * i * src.rs, *high = low + src.rs;
        uint32_t *out = (uint32_t *)dst.data + i * dst.rs;
        for (int64_t j = 0; j < cols; j += WORDS) {
            mask m = first_words(gl_min(cols - j, WORDS));
            store_words(out + j, m,
                        extend(load_shorts(low + j, m)) | extend(load_shorts(high + j, m)) << 16);
        }
    }
}

/* Puts the earlier terms in the upper halves. */
INLINE __m512i ready_register(__m512i least, float *duos, bool partly, mask m) {
    words x = (words)load_f32(duos, partly, m);
    store_f32(duos, partly, m, (floats)(x << 16 | x >> 16));
    return keep_least(least, x);
}

static int make_ready(gl_matrix x, int64_t rows, int64_t cols) {
    if (x.rs == cols) cols *= rows, rows = 1;
    __m512i least = no_magnitudes();
    mask rest = first_words(cols % WORDS);
    for (int64_t i = 0; i < rows; i++) {
        float *row = (float *)x.data + i * x.rs;
        int64_t j = 0;
        for (; j + WORDS <= cols; j += WORDS) least = ready_register(least, row + j, false, rest);
        if (j < cols) least = ready_register(least, row + j, true, rest);
    }
    return least_exponent(least);
}

const gl_duo_kernels gl_duos_avx512_bf16 = {interleave, make_ready, is_faithful, multiply_f32};

END_TARGET
#endif
