/* What a search is predicted to take, for choosing its route. */
#pragma once

#include "cuda/nearest/plan.h"

/* `plan` has the route and sizes for the whole problem, which memory cuts into so many `panels`. */
double gl_nearest_microseconds(const gl_nearest_problem *p, const gl_nearest_plan *plan,
                               double panels, const gl_gpu *gpu);
