/* Batches of small matrices, and many rows times a small matrix: a block holds the whole of k for
 * its block tile. The inputs must have one type. */
#pragma once

#include "cuda/gemm/block_tile/plan.h"
#include "cuda/gemm/short_k/plan_realigned.h"

enum { GL_SHORT_K_THREADS = 128, GL_SHORT_K_LOADERS = 64 /* the threads that copy one input */ };

struct gl_short_k_plan {
    gl_block_tile_plan tiling; /* unless it is realigned */
    gl_realigned_plan realigned;
};
