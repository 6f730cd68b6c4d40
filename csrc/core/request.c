#include "core/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/overlap.h"

#define SHAPE(t) gl_shape_text((t)->ndim, (t)->shape).text

gl_status gl_check_output(gl_request *r, gl_role role, gl_dtype dtype, int ndim,
                          const int64_t *shape) {
    gl_tensor *out = r->operands[role];
    const char *name = r->names[role];
    if (r->new_out) return gl_tensor_init(out, dtype, GL_CPU, ndim, shape);
    if (out->ndim != ndim || memcmp(out->shape, shape, (size_t)ndim * sizeof *shape) != 0)
        return GL_FAIL(GL_BAD_VALUE, "%s has shape %s, but the result has shape %s", name,
                       SHAPE(out), gl_shape_text(ndim, shape).text);
    if (out->readonly)
        return GL_FAIL(GL_BAD_VALUE, "%s is read-only; pass a writable array, or leave it unset",
                       name);
    if (gl_tensor_overlaps_itself(out))
        return GL_FAIL(GL_BAD_VALUE, "%s overlaps itself (shape %s, byte strides %s); pass a copy",
                       name, SHAPE(out), gl_shape_text(out->ndim, out->strides).text);
    return GL_OK;
}

gl_status gl_check_out(gl_request *r, gl_dtype natural, int ndim, const int64_t *shape) {
    const gl_tensor *out = r->operands[GL_OUT];
    if (!r->new_out && r->has_out_dtype && r->out_dtype != out->dtype)
        return GL_FAIL(GL_BAD_VALUE, "out is %s, but %s was asked for", gl_dtype_name(out->dtype),
                       gl_dtype_name(r->out_dtype));
    if (r->has_out_dtype) natural = r->out_dtype;
    return gl_check_output(r, GL_OUT, natural, ndim, shape);
}

static gl_status check_types(const gl_request *r) {
    for (gl_role role = GL_A; role < (r->new_out ? GL_OUT : GL_ROLES); role++) {
        const gl_tensor *t = r->operands[role];
        if (t && !gl_dtype_is_inexact(t->dtype))
            return GL_FAIL(
                GL_BAD_TYPE,
                "%s is %s, but products take float arrays, real or complex; cast it first",
                r->names[role], gl_dtype_name(t->dtype));
    }
    if (r->has_out_dtype && !gl_dtype_is_inexact(r->out_dtype))
        return GL_FAIL(GL_BAD_TYPE, "out_dtype is %s, but a product needs a float type",
                       gl_dtype_name(r->out_dtype));
    return GL_OK;
}

/* The name of the first input or scalar that is complex, or null. */
static const char *first_complex(const gl_request *r) {
    for (gl_role role = GL_A; role < GL_OUT; role++)
        if (r->operands[role] && gl_dtype_is_complex(r->operands[role]->dtype))
            return r->names[role];
    return r->alpha_imag != 0 ? "alpha" : r->beta_imag != 0 ? "beta" : 0;
}

static gl_status check_result(gl_request *r, int ndim, const int64_t *shape) {
    const char *complex_input = first_complex(r);
    gl_dtype natural = gl_dtype_promote(r->operands[GL_A]->dtype, r->operands[GL_B]->dtype);
    if (complex_input || r->complex_scalars) natural = gl_complex_dtype(natural);
    GL_TRY(gl_check_out(r, natural, ndim, shape));
    gl_dtype dtype = r->operands[GL_OUT]->dtype;
    if (complex_input && !gl_dtype_is_complex(dtype))
        return GL_FAIL(GL_BAD_TYPE, "%s is complex, so the result must be too, but %s is %s",
                       complex_input, r->new_out ? "out_dtype" : "out", gl_dtype_name(dtype));
    if (r->activation != GL_IDENTITY && gl_dtype_is_complex(dtype))
        return GL_FAIL(GL_BAD_TYPE, "an activation needs a real result, but this one is %s",
                       gl_dtype_name(dtype));
    return GL_OK;
}

/* The length of an axis counted from the last, which is 1; an axis that is not there has length
 * 1. */
static int64_t length_from_end(const gl_tensor *t, int back) {
    return back <= t->ndim ? t->shape[t->ndim - back] : 1;
}

static void transpose(gl_tensor *t) { gl_tensor_swap_axes(t, t->ndim - 2, t->ndim - 1); }

/* Brings a and b to one batch shape, and writes the result's shape. */
static gl_status check_factors(gl_request *r, int *result_ndim, int64_t *shape) {
    gl_tensor *a = r->operands[GL_A], *b = r->operands[GL_B];
    r->a_is_vector = a->ndim == 1;
    r->b_is_vector = b->ndim == 1;
    int ndim = (int)gl_max(2, gl_max(a->ndim, b->ndim));
    int64_t k = length_from_end(a, r->trans_a ? 2 : 1);
    int64_t b_k = length_from_end(b, r->trans_b || r->b_is_vector ? 1 : 2);
    if (k != b_k)
        return GL_FAIL(GL_BAD_VALUE,
                       "cannot multiply a of shape %s%s by b of shape %s%s: the inner lengths, "
                       "%" PRId64 " and %" PRId64 ", differ",
                       SHAPE(a), r->trans_a ? ", transposed," : "", SHAPE(b),
                       r->trans_b ? ", transposed" : "", k, b_k);
    for (int back = 3; back <= ndim; back++) {
        int64_t x = length_from_end(a, back), y = length_from_end(b, back);
        if (x != y && x != 1 && y != 1)
            return GL_FAIL(GL_BAD_VALUE, "the batch dimensions of a %s and b %s do not broadcast",
                           SHAPE(a), SHAPE(b));
        shape[ndim - back] = x == 1 ? y : x;
    }

    if (r->b_is_vector) gl_tensor_insert_axis(b, 1);
    if (r->trans_a) transpose(a);
    if (r->trans_b) transpose(b);
    int64_t m = length_from_end(a, 2), n = length_from_end(b, 1);
    shape[ndim - 2] = m;
    shape[ndim - 1] = k;
    gl_tensor_broadcast(a, ndim, shape);
    shape[ndim - 2] = k;
    shape[ndim - 1] = n;
    gl_tensor_broadcast(b, ndim, shape);
    if (ndim > 2) { /* stretched over a batch, a size may newly overflow */
        GL_TRY(gl_tensor_check(a));
        GL_TRY(gl_tensor_check(b));
    }

    *result_ndim = ndim - 2;
    if (!r->a_is_vector) shape[(*result_ndim)++] = r->trans_c ? n : m;
    if (!r->b_is_vector) shape[(*result_ndim)++] = r->trans_c ? m : n;
    return GL_OK;
}

static void settle_scalars(gl_request *r) {
    gl_tensor *a = r->operands[GL_A], *b = r->operands[GL_B];
    if (gl_sum_dtype(a->dtype, b->dtype) == GL_F32) {
        r->alpha = (float)r->alpha;
        r->beta = (float)r->beta;
        r->alpha_imag = (float)r->alpha_imag;
        r->beta_imag = (float)r->beta_imag;
    }
    if (r->beta == 0 && r->beta_imag == 0) r->operands[GL_C] = 0;
    if (!gl_multiplies(r) || a->shape[a->ndim - 1] == 0) {
        r->alpha = r->alpha_imag = 0;
        a->shape[a->ndim - 1] = b->shape[b->ndim - 2] = 0;
    }
}

/* A conjugated `out` stores the product of conjugated inputs. */
static void settle_conjugates(gl_request *r) {
    if (r->conj_a) gl_tensor_conjugate(r->operands[GL_A]);
    if (r->conj_b) gl_tensor_conjugate(r->operands[GL_B]);
    if (!r->operands[GL_OUT]->conj) return;
    for (gl_role role = GL_A; role < GL_ROLES; role++)
        if (r->operands[role]) gl_tensor_conjugate(r->operands[role]);
    r->alpha_imag = -r->alpha_imag;
    r->beta_imag = -r->beta_imag;
}

/* A single real sum has nothing to agree with. */
gl_symmetry gl_symmetry_of(const gl_tensor *a, const gl_tensor *b) {
    if (length_from_end(a, 1) == 0 || !gl_tensors_mirror(a, b)) return GL_ASYMMETRIC;
    if (a->conj != b->conj) return GL_HERMITIAN;
    return length_from_end(a, 2) > 1 ? GL_SYMMETRIC : GL_ASYMMETRIC;
}

gl_status gl_check_product(gl_request *r, const char *broken_rule) {
    GL_TRY(check_types(r));
    if (broken_rule)
        return GL_FAIL(GL_BAD_VALUE, "%s, but their shapes are %s and %s", broken_rule,
                       SHAPE(r->operands[GL_A]), SHAPE(r->operands[GL_B]));
    if ((r->beta != 0 || r->beta_imag != 0) && !r->operands[GL_C]) {
        const char *name = r->names[GL_C];
        char beta[64];
        (void)snprintf(beta, sizeof beta, r->beta_imag != 0 ? "%g%+gj" : "%g", r->beta,
                       r->beta_imag);
        return GL_FAIL(GL_BAD_VALUE, "beta is %s but there is no %s; to add to out, pass %s=out",
                       beta, name, name);
    }

    int ndim;
    int64_t shape[GL_MAX_DIMS];
    GL_TRY(check_factors(r, &ndim, shape));
    GL_TRY(check_result(r, ndim, shape));
    for (gl_role role = GL_C; role <= GL_BIAS; role++) {
        gl_tensor *t = r->operands[role];
        if (!t) continue;
        if (!gl_tensor_broadcast(t, ndim, shape))
            return GL_FAIL(GL_BAD_VALUE,
                           "%s has shape %s, which does not broadcast to the result's %s",
                           r->names[role], SHAPE(t), gl_shape_text(ndim, shape).text);
        GL_TRY(gl_tensor_check(t));
    }
    settle_scalars(r);
    settle_conjugates(r);
    r->symmetry = gl_symmetry_of(r->operands[GL_A], r->operands[GL_B]);
    return GL_OK;
}

void gl_orient_request(gl_request *r) {
    for (gl_role role = GL_C; role <= GL_OUT; role++) {
        gl_tensor *t = r->operands[role];
        if (!t) continue;
        if (r->b_is_vector) gl_tensor_insert_axis(t, t->ndim);
        if (r->a_is_vector) gl_tensor_insert_axis(t, t->ndim - 1);
        if (r->trans_c) transpose(t);
    }
}

gl_roles gl_host_operands(const gl_request *r) {
    gl_roles roles = 0;
    for (gl_role role = GL_A; role < GL_ROLES; role++) {
        const gl_tensor *t = r->operands[role];
        if (t && t->device == GL_CPU && gl_tensor_size(t) > 0) roles |= 1u << role;
    }
    return roles;
}
