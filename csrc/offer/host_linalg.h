/* Offers of a solve or factorisation in host memory. */
#pragma once

#include "offer/offer.h"

/* If it passes the call on, it may have written to the results, but not to an input. */
gl_verdict gl_take_linalg(const gl_offer *offer);

/* It writes nothing unless it takes the call. */
gl_verdict gl_take_lapack(const gl_offer *offer);
