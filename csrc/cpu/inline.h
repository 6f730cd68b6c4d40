/* Kernels are specialised by inlining them with constant arguments and unrolling their loops. */
#pragma once

#ifdef __SANITIZE_ADDRESS__ /* instrumenting every copy would take the compiler minutes */
#define INLINE static __attribute__((noinline, unused))
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#endif
