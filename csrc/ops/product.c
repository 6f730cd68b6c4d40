#include "ops/product.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/normalise.h"

const gl_product_options gl_product_defaults = {.alpha.real = 1, .beta.is_unset = true};

static gl_status check_types(const gl_request *r) {
    const gl_product_options *o = r->options;
    for (gl_role role = GL_A; role < (r->new_results ? GL_OUT : GL_ROLES); role++) {
        const gl_tensor *t = r->operands[role];
        if (t && !gl_dtype_is_inexact(t->dtype))
            return GL_FAIL(
                GL_BAD_TYPE,
                "%s is %s, but products take float arrays, real or complex; cast it first",
                gl_operand_name(r, role), gl_dtype_name(t->dtype));
    }
    if (o->out_dtype.is_set && !gl_dtype_is_inexact(o->out_dtype.dtype))
        return GL_FAIL(GL_BAD_TYPE, "out_dtype is %s, but a product needs a float type",
                       gl_dtype_name(o->out_dtype.dtype));
    return GL_OK;
}

/* The name of the first input or scalar that is complex, or null. */
static const char *first_complex(const gl_request *r) {
    const gl_product_options *o = r->options;
    for (gl_role role = GL_A; role < GL_OUT; role++)
        if (r->operands[role] && gl_dtype_is_complex(r->operands[role]->dtype))
            return gl_operand_name(r, role);
    return o->alpha.imag != 0 ? "alpha" : o->beta.imag != 0 ? "beta" : 0;
}

static gl_status check_result(gl_request *r, int ndim, const int64_t *shape) {
    const gl_product_options *o = r->options;
    const char *complex_input = first_complex(r);
    gl_dtype natural = gl_dtype_promote(r->operands[GL_A]->dtype, r->operands[GL_B]->dtype);
    if (complex_input || o->alpha.is_complex || o->beta.is_complex)
        natural = gl_complex_dtype(natural);
    GL_TRY(gl_check_typed_result(r, GL_OUT, o->out_dtype, natural, ndim, shape));
    gl_dtype dtype = r->operands[GL_OUT]->dtype;
    if (complex_input && !gl_dtype_is_complex(dtype))
        return GL_FAIL(GL_BAD_TYPE, "%s is complex, so the result must be too, but %s is %s",
                       complex_input, r->new_results ? "out_dtype" : "out", gl_dtype_name(dtype));
    if (o->activation != GL_IDENTITY && gl_dtype_is_complex(dtype))
        return GL_FAIL(GL_BAD_TYPE, "an activation needs a real result, but this one is %s",
                       gl_dtype_name(dtype));
    return GL_OK;
}

static void transpose(gl_tensor *t) { gl_tensor_swap_axes(t, t->ndim - 2, t->ndim - 1); }

/* `shape` starts with the batch axes. Stretched over those, a size may newly overflow. */
static gl_status broadcast_batch(gl_tensor *t, int ndim, int64_t *shape) {
    shape[ndim - 2] = gl_length_from_end(t, 2);
    shape[ndim - 1] = gl_length_from_end(t, 1);
    gl_tensor_broadcast(t, ndim, shape);
    return gl_tensor_check(t);
}

/* Brings a and b to one batch shape, and writes the result's shape. */
static gl_status check_factors(gl_request *r, int *result_ndim, int64_t *shape) {
    gl_product_options *o = r->options;
    gl_tensor *a = r->operands[GL_A], *b = r->operands[GL_B];
    o->a_is_vector = a->ndim == 1;
    o->b_is_vector = b->ndim == 1;
    int ndim = (int)gl_max(2, gl_max(a->ndim, b->ndim));
    int64_t k = gl_length_from_end(a, o->trans_a ? 2 : 1);
    int64_t b_k = gl_length_from_end(b, o->trans_b || o->b_is_vector ? 1 : 2);
    if (k != b_k)
        return GL_FAIL(GL_BAD_VALUE,
                       "cannot multiply a of shape %s%s by b of shape %s%s: the inner lengths, "
                       "%" PRId64 " and %" PRId64 ", differ",
                       GL_SHAPE_TEXT(a), o->trans_a ? ", transposed," : "", GL_SHAPE_TEXT(b),
                       o->trans_b ? ", transposed" : "", k, b_k);
    for (int back = 3; back <= ndim; back++) {
        shape[ndim - back] =
            gl_broadcast_length(gl_length_from_end(a, back), gl_length_from_end(b, back));
        if (shape[ndim - back] < 0)
            return GL_FAIL(GL_BAD_VALUE, "the batch dimensions of a %s and b %s do not broadcast",
                           GL_SHAPE_TEXT(a), GL_SHAPE_TEXT(b));
    }

    if (o->a_is_vector) gl_tensor_insert_axis(a, 0);
    if (o->b_is_vector) gl_tensor_insert_axis(b, 1);
    if (o->trans_a) transpose(a);
    if (o->trans_b) transpose(b);
    int64_t m = gl_length_from_end(a, 2), n = gl_length_from_end(b, 1);
    if (ndim > 2) {
        GL_TRY(broadcast_batch(a, ndim, shape));
        GL_TRY(broadcast_batch(b, ndim, shape));
    }

    *result_ndim = ndim - 2;
    if (!o->a_is_vector) shape[(*result_ndim)++] = o->trans_c ? n : m;
    if (!o->b_is_vector) shape[(*result_ndim)++] = o->trans_c ? m : n;
    return GL_OK;
}

static void settle_scalars(gl_request *r) {
    gl_product_options *o = r->options;
    gl_tensor *a = r->operands[GL_A], *b = r->operands[GL_B];
    if (gl_sum_dtype(a->dtype, b->dtype) == GL_F32) {
        o->alpha.real = (float)o->alpha.real;
        o->beta.real = (float)o->beta.real;
        o->alpha.imag = (float)o->alpha.imag;
        o->beta.imag = (float)o->beta.imag;
    }
    if (o->beta.real == 0 && o->beta.imag == 0) r->operands[GL_C] = 0;
    if (!gl_multiplies(o) || a->shape[a->ndim - 1] == 0) {
        o->alpha.real = o->alpha.imag = 0;
        a->shape[a->ndim - 1] = b->shape[b->ndim - 2] = 0;
    }
}

/* A conjugated `out` stores the product of conjugated inputs. */
static void settle_conjugates(gl_request *r) {
    gl_product_options *o = r->options;
    if (o->conj_a) gl_tensor_conjugate(r->operands[GL_A]);
    if (o->conj_b) gl_tensor_conjugate(r->operands[GL_B]);
    if (!r->operands[GL_OUT]->conj) return;
    for (gl_role role = GL_A; role < GL_ROLES; role++)
        if (r->operands[role]) gl_tensor_conjugate(r->operands[role]);
    o->alpha.imag = -o->alpha.imag;
    o->beta.imag = -o->beta.imag;
}

gl_status gl_check_product(gl_request *r, const char *broken_rule) {
    gl_product_options *o = r->options;
    GL_TRY(check_types(r));
    if (broken_rule)
        return GL_FAIL(GL_BAD_VALUE, "%s, but their shapes are %s and %s", broken_rule,
                       GL_SHAPE_TEXT(r->operands[GL_A]), GL_SHAPE_TEXT(r->operands[GL_B]));
    if (o->beta.is_unset) o->beta.real = r->operands[GL_C] ? 1 : 0;
    if ((o->beta.real != 0 || o->beta.imag != 0) && !r->operands[GL_C]) {
        const char *name = gl_operand_name(r, GL_C);
        char beta[64];
        (void)snprintf(beta, sizeof beta, o->beta.imag != 0 ? "%g%+gj" : "%g", o->beta.real,
                       o->beta.imag);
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
            return GL_FAIL(
                GL_BAD_VALUE, "%s has shape %s, which does not broadcast to the result's %s",
                gl_operand_name(r, role), GL_SHAPE_TEXT(t), gl_shape_text(ndim, shape).text);
        GL_TRY(gl_tensor_check(t));
    }
    settle_scalars(r);
    settle_conjugates(r);
    return GL_OK;
}

gl_cost gl_product_cost(const gl_request *r) {
    const gl_product_options *o = r->options;
    const gl_tensor *a = r->operands[GL_A], *b = o->symmetry ? a : r->operands[GL_B];
    int64_t n = b->shape[b->ndim - (o->symmetry ? 2 : 1)];
    int flops_per_term = (o->symmetry ? 1 : 2)
                         << (gl_dtype_is_complex(a->dtype) + gl_dtype_is_complex(b->dtype));
    return (gl_cost){flops_per_term * (double)gl_tensor_size(a) * (double)n,
                     gl_sum_dtype(a->dtype, b->dtype) == GL_F64,
                     .iterated_axes = o->iterated ? a->ndim - 2 : 0};
}

void gl_orient_product(gl_request *r) {
    const gl_product_options *o = r->options;
    for (gl_role role = GL_C; role <= GL_OUT; role++) {
        gl_tensor *t = r->operands[role];
        if (!t) continue;
        if (o->b_is_vector) gl_tensor_insert_axis(t, t->ndim);
        if (o->a_is_vector) gl_tensor_insert_axis(t, t->ndim - 1);
        if (o->trans_c) transpose(t);
    }
}

void gl_gemm_problem_of(const gl_request *r, int64_t index, gl_gemm_problem *p) {
    const gl_product_options *o = r->options;
    const gl_tensor *out = r->operands[GL_OUT];
    int ndim = out->ndim;
    *p = (gl_gemm_problem){
        .m = out->shape[ndim - 2],
        .n = out->shape[ndim - 1],
        .k = r->operands[GL_A]->shape[ndim - 1],
        .batch = ndim > 2 ? out->shape[ndim - 3] : 1,
        .epilogue = {.alpha = o->alpha.real,
                     .beta = o->beta.real,
                     .activation = o->activation,
                     .alpha_imag = o->alpha.imag,
                     .beta_imag = o->beta.imag},
        .precision = o->precision,
        .symmetry = o->symmetry,
        .triangle = o->triangle,
    };
    for (gl_role role = GL_A; role < GL_ROLES; role++)
        gl_matrix_of(r->operands[role], index, gl_gemm_operand(p, role));
    if (o->symmetry) p->b = gl_matrix_transposed(p->a);
    if (o->symmetry == GL_HERMITIAN && p->k > 0) p->b.conj ^= gl_dtype_is_complex(p->b.dtype);
}
