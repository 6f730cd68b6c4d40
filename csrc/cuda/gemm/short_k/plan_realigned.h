/* short_k's kernel for 16-bit matrices of middle size, whose rows may have any alignment. A block
 * copies each row to shared memory as it lies, and there shifts it to where ldmatrix can read it.
 * A line is a row or a column, whichever is contiguous. */
#pragma once

#include "cuda/gemm/family.h"

enum {
    GL_REALIGNED_SIDE = 128, /* the longest of a tile, and of k */
    GL_REALIGNED_UNIT = 16   /* to which sides are padded, and the rows that a warp takes */
};

typedef struct {
    int32_t rows, cols; /* of a tile, padded; 0 if this kernel is not used */
    int32_t a_bytes, shared_bytes, shared_limit; /* the sums take a's place, and b follows */
    int64_t blocks;
    bool is_compact; /* the sums' rows are adjacent in shared memory, as in the result */
} gl_realigned_plan;

/* In shared memory, between lines of a padded length. The extra chunk holds what is shifted, and
 * avoids bank conflicts. */
GL_INLINE int gl_realigned_pitch(int length) { return 2 * length + GL_CHUNK_BYTES; }

/* Returns the predicted time, or infinity if it cannot take the problem, whose result must run
 * along its rows. */
double gl_plan_realigned(const gl_gemm_problem *p, const gl_gpu *gpu, gl_realigned_plan *plan);

GL_LAUNCHER gl_launch_realigned(const gl_gemm_problem *p, const gl_realigned_plan *plan,
                                gl_stream stream);
