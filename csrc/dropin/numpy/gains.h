/* Where gemmlet is predicted to beat NumPy's loops. Both answers follow from the shape alone, and
 * take a few nanoseconds. */
#pragma once

#include "dropin/numpy/loop.h"
#include "dropin/tally.h"

bool gl_gains_on_cpu(const gl_loop *loop, const gl_tally_key *shape);

/* Whether it is large enough to be worth weighing against a GPU. */
bool gl_may_gain_on_gpu(const gl_loop *loop, const gl_tally_key *shape);
