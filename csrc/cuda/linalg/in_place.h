/* GL_BY_BLOCKS `as_lapack`: the moves that fit a caller's matrices to the recursions. */
#pragma once

#include "cuda/linalg/plan.h"

/* Takes a gl_blocked_problem. */
gl_algorithm gl_in_place_steps;

/* Copies or exchanges the elements (i, j) that have least <= j - i <= most. */
typedef struct {
    gl_matrix to, from;
    bool is_to_listed, is_from_listed;
    int64_t batch, rows, cols, least, most;
    bool exchanges;
} gl_move;

GL_LAUNCHER gl_launch_move(const gl_move *move, gl_stream stream);
