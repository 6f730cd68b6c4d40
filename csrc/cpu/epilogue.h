/* The one epilogue that every route ends with. */
#pragma once

#include "cpu/isa.h"

/* Finishes and stores `batch` matrices of sums, whose rows are contiguous. May change the sums. */
void gl_finish(const gl_isa *isa, const gl_epilogue *e, gl_matrix sums, int64_t batch, int64_t rows,
               int64_t cols);

/* Adds up `count` partial results, the contiguous rows of `slices`, in a fixed order and into the
 * first. */
gl_status gl_add_slices(const gl_isa *isa, gl_matrix slices, int64_t count, int64_t length,
                        int threads);
