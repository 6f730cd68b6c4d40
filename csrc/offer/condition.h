/* LAPACK's estimate of a condition number, by the same method, so that only rounding differs. */
#pragma once

#include "offer/site.h"

/* Sets `rcond`. Returns null, or why the call must be passed on. */
const char *gl_estimate_condition(gl_site *site, const gl_lapack_problem *p);
