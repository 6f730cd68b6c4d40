/* AVX2 with FMA and F16C. */
#include "cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define ISA gl_isa_avx2
#define ISA_NAME "avx2"
#define ISA_GFLOPS 70
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "cpu/simd/vectors.h"

typedef __m256i mask;

INLINE mask first_words(int64_t count) {
    return (mask)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int)count);
}
INLINE words load_words(const void *p, mask m) { return (words)_mm256_maskload_ps(p, m); }
INLINE void store_words(void *p, mask m, words x) { _mm256_maskstore_ps(p, m, (floats)x); }
INLINE floats fma_f32(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE doubles fma_f64(doubles a, doubles b, doubles c) { return _mm256_fmadd_pd(a, b, c); }
INLINE floats from_f16(shorts x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE shorts to_f16(floats x) { return (shorts)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE words extend(shorts x) { return (words)_mm256_cvtepu16_epi32((__m128i)x); }

INLINE shorts load_shorts(const void *p, mask m) {
    shorts x = {0};
    memcpy(&x, p, sizeof(uint16_t) * __builtin_popcount(_mm256_movemask_ps((floats)m)));
    return x;
}

INLINE shorts shorten(words x) {
    return (shorts)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                    _mm256_extracti128_si256((__m256i)x, 1));
}

#include "cpu/simd/kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
