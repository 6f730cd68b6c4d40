/* NumPy calls BLAS for each matrix of a stack, and a hook would be much of a tiny call's time. So
 * NumPy multiplies the first pair, and the call that it makes is repeated, unhooked, for the rest.
 */
#pragma once

#include "dropin/numpy/loop.h"
#include "dropin/thread.h"

/* Stands for the original of a product's loop, with a stack of at least two small matrices. */
void gl_multiply_unhooked(gl_thread *thread, const gl_loop *loop, char **operands,
                          const intptr_t *lengths, const intptr_t *steps, void *data);
