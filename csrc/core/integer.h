/* Index arithmetic, for host and device code alike. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define GL_INLINE static inline __host__ __device__
#else
#define GL_INLINE static inline
#endif

/* States an invariant that was checked elsewhere: for readers and static analysis, and for UBSan to
 * verify. */
#define GL_ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())

GL_INLINE int64_t gl_min(int64_t a, int64_t b) { return a < b ? a : b; }
GL_INLINE int64_t gl_max(int64_t a, int64_t b) { return a > b ? a : b; }
GL_INLINE int64_t gl_abs(int64_t a) { return a < 0 ? -a : a; }
GL_INLINE int64_t gl_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
GL_INLINE int64_t gl_round_up(int64_t a, int64_t b) { return gl_ceil_div(a, b) * b; }

/* Half of a length, rounded up to whole units. */
GL_INLINE int64_t gl_halved(int64_t length, int64_t unit) {
    return gl_round_up(gl_ceil_div(length, 2), unit);
}
