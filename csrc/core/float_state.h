/* The thread's floating-point mode, traps and flags.
 *
 * gl_mask_traps turns every trap off. gl_use_default_mode also rounds to nearest, and keeps
 * subnormal numbers. Each returns the state before, for a variable that is declared GL_RESTORED. */
#pragma once

#include "core/status.h"

/* The state in such a variable, flags included, is put back as that goes out of scope. */
#define GL_RESTORED GL_CLEANUP(gl_restore_float_state)

#ifdef __x86_64__
#include <xmmintrin.h>

/* MXCSR alone, written only if it changes. fenv.h also handles the x87, which is unused here and
 * would slow a small call. */
typedef unsigned gl_float_state;

static inline gl_float_state gl_change_float_state(unsigned kept, unsigned set) {
    gl_float_state before = _mm_getcsr(), after = (before & kept) | set;
    if (after != before) _mm_setcsr(after);
    return before;
}

static inline gl_float_state gl_mask_traps(void) {
    return gl_change_float_state(~0U, _MM_MASK_MASK);
}

static inline gl_float_state gl_use_default_mode(void) {
    return gl_change_float_state(_MM_EXCEPT_MASK, _MM_MASK_MASK);
}

static inline void gl_restore_float_state(const gl_float_state *state) {
    gl_change_float_state(0, *state);
}

static inline bool gl_rounds_to_nearest(void) {
    return (_mm_getcsr() & _MM_ROUND_MASK) == _MM_ROUND_NEAREST;
}
#else
#include <fenv.h>

typedef fenv_t gl_float_state;

static inline gl_float_state gl_mask_traps(void) {
    gl_float_state before;
    (void)feholdexcept(&before);
    return before;
}

static inline gl_float_state gl_use_default_mode(void) {
    gl_float_state before = gl_mask_traps();
    (void)fesetenv(FE_DFL_ENV);
    return before;
}

static inline void gl_restore_float_state(const gl_float_state *state) { (void)fesetenv(state); }

static inline bool gl_rounds_to_nearest(void) { return fegetround() == FE_TONEAREST; }
#endif
