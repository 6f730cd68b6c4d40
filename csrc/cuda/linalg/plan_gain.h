/* Where a problem `as_lapack` is faster than NVIDIA's routine for it. */
#pragma once

#include "core/linalg.h"
#include "cuda/tuning/gpu.h"

bool gl_linalg_gains(const gl_linalg_problem *p, const gl_gpu *gpu);
