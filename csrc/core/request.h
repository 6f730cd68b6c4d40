/* One product, search or conversion as the user stated it, and the rules of shape and type that
 * operations share. */
#pragma once

#include "core/problem.h"

typedef struct {
    const char *const *names;      /* of the operands, by role */
    gl_tensor *operands[GL_ROLES]; /* the call's own descriptors, changed at will; null if absent */
    bool new_out;                  /* the caller gave no `out`, and will make one */
    bool has_out_dtype;
    gl_dtype out_dtype;
    double alpha, beta, alpha_imag, beta_imag;
    bool complex_scalars; /* by type, whatever their values: a new result is then complex */
    bool trans_a, trans_b, trans_c, conj_a, conj_b, lower, iterated;
    gl_activation activation;
    gl_precision precision;
    int64_t neighbours; /* a search's k; once checked, 0 exactly if it is no search */
    gl_metric metric;

    /* Set by checking. */
    bool a_is_vector, b_is_vector;
    gl_symmetry symmetry;
    gl_triangle triangle;
} gl_request;

static inline bool gl_multiplies(const gl_request *r) {
    return r->alpha != 0 || r->alpha_imag != 0;
}

/* Checks that an operand can take a result of this shape. With `new_out` it describes the result
 * there instead, of this type, on the CPU and without memory. */
gl_status gl_check_output(gl_request *r, gl_role role, gl_dtype dtype, int ndim,
                          const int64_t *shape);

/* The same for `out`, whose type may have been asked for. */
gl_status gl_check_out(gl_request *r, gl_dtype natural, int ndim, const int64_t *shape);

/* Checks a product, `out` included. `broken_rule` is null, or the rule of ranks that `a` and `b`
 * break. Afterwards they are stacks of matrices with the result's batch shape, `c` and `bias` have
 * the result's shape, and operands that the scalars switch off are absent: `c` at beta = 0, and `a`
 * and `b`, in effect, at alpha = 0, where k becomes 0. Flags have become strides and conjugates. */
gl_status gl_check_product(gl_request *r, const char *broken_rule);

/* That of a product of two stacks of matrices, which has none if k is 0. */
gl_symmetry gl_symmetry_of(const gl_tensor *a, const gl_tensor *b);

/* Once the result has memory: makes `c`, `bias` and `out` of a product stacks of m x n matrices,
 * and a search's results matrices. */
void gl_orient_request(gl_request *r);

/* The operands that have elements in host memory. */
gl_roles gl_host_operands(const gl_request *r);
