/* From descriptors to the problems of core/problem.h. */
#pragma once

#include "core/nearest.h"
#include "core/request.h"

/* Drops the batch axes of length 1 from an oriented product, joins those that step as one in every
 * operand, and puts the longest last. Returns how many GEMM problems the request then makes: one
 * for each index of the other batch axes. */
int64_t gl_merge_batch_axes(gl_request *r);

/* One of those problems. The operands must be plain. */
void gl_gemm_problem_of(const gl_request *r, int64_t index, gl_gemm_problem *p);

/* Makes a batch that shares b one tall product, if each matrix's rows follow on from the last's. */
bool gl_fold_batch(gl_gemm_problem *p);

/* A symv request makes one GEMM problem, whose `a` is the triangle; this restates it. */
gl_symv_problem gl_symv_problem_of(const gl_gemm_problem *p);

/* That of an oriented search, whose operands are plain. */
gl_nearest_problem gl_nearest_problem_of(const gl_request *r);

/* The copy of `src` to `dst`: two views of one shape, not empty. */
void gl_convert_problem_of(const gl_tensor *dst, const gl_tensor *src, gl_convert_problem *p);

/* The reverse step: a batch of matrices as a 3-D tensor. */
gl_tensor gl_matrix_tensor(gl_matrix x, int device, int64_t batch, int64_t rows, int64_t cols);

/* A problem's operand by role. */
static inline gl_matrix *gl_gemm_operand(gl_gemm_problem *p, gl_role role) {
    gl_matrix *operands[GL_ROLES] = {&p->a, &p->b, &p->epilogue.c, &p->epilogue.bias,
                                     &p->epilogue.out};
    return operands[role];
}

static inline int64_t gl_gemm_rows(const gl_gemm_problem *p, gl_role role) {
    return role == GL_B ? p->k : p->m;
}

static inline int64_t gl_gemm_cols(const gl_gemm_problem *p, gl_role role) {
    return role == GL_A ? p->k : p->n;
}
