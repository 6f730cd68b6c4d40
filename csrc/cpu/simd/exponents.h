/* Instructions on duos always round to nearest, and flush subnormal inputs and sums to zero. These
 * find out, with AVX-512, whether that can matter. */
#pragma once

INLINE __m512i no_magnitudes(void) { return _mm512_set1_epi16(-1); }

/* Keeps the least of twice each value less 1. Doubled, a value loses its sign; less 1, a zero comes
 * last. */
INLINE __m512i keep_least(__m512i least, words duos) {
    __m512i doubled = _mm512_add_epi16((__m512i)duos, (__m512i)duos);
    return _mm512_min_epu16(least, _mm512_add_epi16(doubled, _mm512_set1_epi16(-1)));
}

/* Among the values that were not 0. A subnormal one counts as -127. */
INLINE int least_exponent(__m512i least) {
    least = _mm512_min_epu32((__m512i)((words)least >> 16), (__m512i)((words)least & 0xffff));
    return (int)((_mm512_reduce_min_epu32(least) + 1) >> 8) - 127;
}

/* A value is a multiple of 2^(exponent - 7). If every term is a multiple of the least normal
 * number, so is every sum, however it was rounded, and none can be subnormal. */
static bool is_faithful(int least_of_a, int least_of_b) {
    enum { LEAST_NORMAL = -126, FRACTION_BITS = 7 };
    return gl_min(least_of_a, least_of_b) >= LEAST_NORMAL &&
           least_of_a + least_of_b - 2 * FRACTION_BITS >= LEAST_NORMAL && gl_rounds_to_nearest();
}
