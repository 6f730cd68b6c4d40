/* What a host needs to judge the pivots of LU factors that stay on a GPU. */
#pragma once

#include "core/linalg.h"
#include "cuda/gemm/family.h"

/* For a square GL_LU_FACTOR in float64 that has been done. Row k of `terms` gets pivot k, and the
 * sum of the sizes of the entries above it. */
GL_LAUNCHER gl_launch_pivot_terms(const gl_linalg_problem *p, gl_matrix terms, gl_stream stream);
