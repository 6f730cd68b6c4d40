/* One step of an offered solve or factorisation, as a call of gl.linalg. Its operands are on the
 * host. Each function returns null, or why the call must be passed on. */
#pragma once

#include "offer/doubts.h"
#include "offer/site.h"

/* Moves the site from the CPU to a GPU, if one is predicted to do this step faster than the
 * original. `speed` is the original's, beside what gl_linalg_cost predicts of the CPU. */
const char *gl_seek_gpu(gl_site *site, const gl_offer *offer, const gl_linalg_problem *p,
                        double speed);

/* Performs a problem that is not GL_DET, GL_SOLVE or a whole GL_QR, and marks its doubts. If
 * `doubts` is null, the results are only for later steps, and stay at the site. */
const char *gl_perform_offered(gl_site *site, const gl_linalg_problem *p, atomic_bool *doubts);

/* The same for a square GL_LU_FACTOR in float64, whose dense `out` is only for later steps. The
 * host gets the pivots, and a column that holds the diagonal of U. */
const char *gl_factor_offered(gl_site *site, const gl_linalg_problem *p, gl_matrix *diagonal,
                              atomic_bool *doubts);
