/* The unmasked primitives on x86's 32-byte registers. */
#pragma once

#include "cpu/simd/vectors.h"

INLINE floats fma_f32(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE doubles fma_f64(doubles a, doubles b, doubles c) { return _mm256_fmadd_pd(a, b, c); }
INLINE floats from_f16(shorts x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE shorts to_f16(floats x) { return (shorts)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE words extend(shorts x) { return (words)_mm256_cvtepu16_epi32((__m128i)x); }

INLINE shorts shorten(words x) {
    return (shorts)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                    _mm256_extracti128_si256((__m256i)x, 1));
}
