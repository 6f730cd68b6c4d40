/* Products too small for shared memory to pay: a few lanes for each output, straight from global
 * memory. The inputs must have one type. */
#pragma once

#include "cuda/gemm/family.h"

enum { GL_DIRECT_THREADS = 128, GL_DIRECT_ROUND = 8 /* the products that a lane loads at once */ };

struct gl_direct_plan {
    int32_t lane_bits; /* log2 of the lanes that share an output and split its k */
    int64_t blocks;
    bool are_listed; /* see gl_listed_gemm_routine */
};
