/* Offers of GL_OFFER_LINALG whose operands are on a GPU. */
#pragma once

#include "cuda/tuning/gpu.h"
#include "offer/offer.h"

/* Sets `p` to the offer's problem, with its route. Returns null, or why it must be passed on. */
const char *gl_choose_offered_route(const gl_offer *offer, const gl_gpu *gpu, gl_linalg_problem *p);

/* Likewise, for the problem's operands. */
const char *gl_check_offered_linalg(const gl_linalg_problem *p, int device);
