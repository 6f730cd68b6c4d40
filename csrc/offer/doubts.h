/* Finds the matrices on which LAPACK, which rounds differently, might disagree with gemmlet. */
#pragma once

#include <stdatomic.h>

#include "core/linalg.h"

/* For a problem on the host that has been done, and that is not GL_DET or GL_QR. It sets the flag
 * of each matrix whose results are not finite, or that has:
 * - a pivot that is little more than a rounding error. LAPACK fails only where one is exactly 0 or,
 *   in Cholesky, not positive, so either library may succeed;
 * - an eigenvalue or singular value that is tiny beside the largest. LAPACK may get its digits, or
 *   exactly 0, where gemmlet has a rounding error. Past GL_STACK_SIDE, gl_mark_graded stands in
 *   for this test. */
void gl_mark_doubts(const gl_linalg_problem *p, atomic_bool *doubts);

/* The same for GL_LU_FACTOR, from what gl_launch_pivot_terms gave. */
void gl_mark_pivots(const gl_linalg_problem *p, gl_matrix terms, atomic_bool *doubts);

/* For GL_EIGH or GL_SVD, before it is done. It flags each matrix that is not finite, or has a row
 * or column far smaller than another. A tiny value of any other matrix comes of cancellation, and
 * is a rounding error in LAPACK too. */
void gl_mark_graded(const gl_linalg_problem *p, atomic_bool *doubts);

static inline void gl_mark_if(bool is_doubtful, atomic_bool *doubt) {
    if (is_doubtful) atomic_store_explicit(doubt, true, memory_order_relaxed);
}
