/* Whether views share bytes. Interleaved views do not. The answers are exact, except that a layout
 * too tangled to settle in a bounded search counts as overlapping. */
#pragma once

#include "core/problem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The addresses from a view's lowest byte to just past its highest; empty for an empty view. */
typedef struct {
    uintptr_t begin, end;
} gl_span;

gl_span gl_tensor_span(const gl_tensor *t);
gl_span gl_matrix_span(gl_matrix x, int64_t batch, int64_t rows, int64_t cols);

bool gl_tensors_overlap(const gl_tensor *a, const gl_tensor *b);
bool gl_tensor_overlaps_itself(const gl_tensor *t);

/* Whether two views of one shape name the same element at every index. */
bool gl_tensors_coincide(const gl_tensor *a, const gl_tensor *b);

#ifdef __cplusplus
}
#endif
