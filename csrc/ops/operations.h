/* Every operation. */
#pragma once

#include "call/operation.h"

/* These take a gl_product_options. The first three differ in the ranks that they take. */
extern const gl_operation gl_op_gemm, gl_op_gemm_batched, gl_op_matmul, gl_op_gemm_list, gl_op_syrk,
    gl_op_herk, gl_op_symv;

/* These take a gl_dtype_option, and their operands are x and out. */
extern const gl_operation gl_op_convert, gl_op_to_half, gl_op_from_half;

extern const gl_operation gl_op_nearest;

/* These take a gl_attention_options. */
extern const gl_operation gl_op_attention, gl_op_attention_into, gl_op_attention_backward;

/* These take a gl_linalg_options. */
extern const gl_operation gl_op_cholesky, gl_op_cho_solve, gl_op_lu_factor, gl_op_lu_solve,
    gl_op_solve, gl_op_solve_triangular, gl_op_inv, gl_op_det, gl_op_slogdet, gl_op_eigh, gl_op_svd,
    gl_op_qr;
