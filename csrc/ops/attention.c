/* Attention and its gradients: their declarations, and the rules of shape and type. */
#include "ops/attention.h"

#include <math.h>

#include "ops/operations.h"

#define INPUTS                                                                                     \
    [GL_ATTENTION_Q] = {.name = "q"}, [GL_ATTENTION_K] = {.name = "k"},                            \
    [GL_ATTENTION_V] = {.name = "v"}, [GL_ATTENTION_MASK] = {"mask", .optional = true}

#define OUTPUT(name) {(name), .access = GL_OUTPUT}

static const gl_operand_spec forward_operands[] = {
    INPUTS, [GL_ATTENTION_OUT] = OUTPUT("out"),
    [GL_ATTENTION_LOG_SUMS] = {"log_sums", .access = GL_OUTPUT, .optional = true}};
static const gl_operand_spec backward_operands[] = {INPUTS,
                                                    [GL_ATTENTION_OUT] = {.name = "out"},
                                                    [GL_ATTENTION_GRAD] = {.name = "grad"},
                                                    [GL_ATTENTION_DQ] = OUTPUT("dq"),
                                                    [GL_ATTENTION_DK] = OUTPUT("dk"),
                                                    [GL_ATTENTION_DV] = OUTPUT("dv")};

static const gl_attention_options defaults = {.scale.is_unset = true};
static const gl_option_spec own_options[] = {
    {"scale", GL_OPTION_SCALAR, .offset = offsetof(gl_attention_options, scale)},
    {"causal", GL_OPTION_FLAG, .offset = offsetof(gl_attention_options, causal)},
    {0}};

static gl_status check_types(const gl_request *r) {
    for (int role = 0; role < r->operation->operand_count; role++) {
        const gl_tensor *t = r->operands[role];
        if (!t || gl_in_set(r->new_results, role) || t->dtype == GL_F32) continue;
        if (role != GL_ATTENTION_MASK)
            return GL_FAIL(GL_BAD_TYPE, "%s is %s, but attention takes float32; cast it first",
                           gl_operand_name(r, role), gl_dtype_name(t->dtype));
        if (t->dtype != GL_BOOL && !gl_dtype_is_float(t->dtype))
            return GL_FAIL(GL_BAD_TYPE,
                           "mask is %s, but must be bool (true where a key is attended to) or a "
                           "float type (added to the scores); for ones and zeros, pass mask != 0",
                           gl_dtype_name(t->dtype));
    }
    return GL_OK;
}

static gl_status refuse_shapes(const gl_request *r, const char *rule) {
    return GL_FAIL(GL_BAD_VALUE, "%s, but the shapes of q, k and v are %s, %s and %s", rule,
                   GL_SHAPE_TEXT(r->operands[GL_ATTENTION_Q]),
                   GL_SHAPE_TEXT(r->operands[GL_ATTENTION_K]),
                   GL_SHAPE_TEXT(r->operands[GL_ATTENTION_V]));
}

/* Sets the shape of the scores, and the size of a group of heads. */
static gl_status check_shapes(const gl_request *r, gl_attention_options *o) {
    const gl_tensor *q = r->operands[GL_ATTENTION_Q], *k = r->operands[GL_ATTENTION_K],
                    *v = r->operands[GL_ATTENTION_V];
    o->ndim = (int)gl_max(q->ndim, gl_max(k->ndim, v->ndim));
    if (gl_min(q->ndim, gl_min(k->ndim, v->ndim)) < 2 || o->ndim > GL_ATTENTION_MOST_DIMS)
        return refuse_shapes(r, "each array must be (..., length, d), with at most 14 axes");
    GL_ASSUME(o->ndim >= 2 && o->ndim <= GL_ATTENTION_MOST_DIMS);
    if (gl_length_from_end(q, 1) != gl_length_from_end(k, 1))
        return refuse_shapes(r, "the last axes of q and k must have one length");
    if (gl_length_from_end(k, 2) != gl_length_from_end(v, 2))
        return refuse_shapes(r, "k and v must have a row for each key");
    o->shape[o->ndim - 2] = gl_length_from_end(q, 2);
    o->shape[o->ndim - 1] = gl_length_from_end(k, 2);
    o->group = 1;
    for (int back = 3; back <= o->ndim; back++) {
        int64_t of_q = gl_length_from_end(q, back),
                shared =
                    gl_broadcast_length(gl_length_from_end(k, back), gl_length_from_end(v, back));
        int64_t length = shared < 0 ? shared : gl_broadcast_length(of_q, shared);
        if (back == 3 && shared > 1 && of_q > shared && of_q % shared == 0)
            length = of_q, o->group = of_q / shared;
        if (length < 0)
            return refuse_shapes(r, back == 3 ? "k and v must have one number of heads (axis -3), "
                                                "which divides that of q"
                                              : "the axes before the heads must broadcast");
        o->shape[o->ndim - back] = length;
    }
    return GL_OK;
}

static double count_scores(const gl_attention_options *o) {
    double count = 1;
    for (int axis = 0; axis < o->ndim; axis++) count *= (double)o->shape[axis];
    return count;
}

static gl_status check_scores(const gl_request *r, gl_attention_options *o) {
    double extent = 1; /* of an empty array too, whose axes are still walked */
    for (int axis = 0; axis < o->ndim; axis++) extent *= (double)gl_max(o->shape[axis], 1);
    if (extent > 0x1p56)
        return GL_FAIL(GL_BAD_VALUE, "the scores are too large: shape %s has over 2^56 elements",
                       gl_shape_text(o->ndim, o->shape).text);
    const gl_tensor *mask = r->operands[GL_ATTENTION_MASK];
    gl_tensor stretched;
    if (mask && (stretched = *mask, !gl_tensor_broadcast(&stretched, o->ndim, o->shape)))
        return GL_FAIL(GL_BAD_VALUE,
                       "mask has shape %s, which does not broadcast to the scores' %s",
                       GL_SHAPE_TEXT(mask), gl_shape_text(o->ndim, o->shape).text);
    int64_t d = gl_length_from_end(r->operands[GL_ATTENTION_Q], 1);
    if (o->scale.is_unset) o->scale.real = 1 / sqrt((double)gl_max(d, 1));
    if (o->scale.is_complex) return GL_FAIL(GL_BAD_TYPE, "scale must be real");
    if (fabs(o->scale.real) <= FLT_MAX) return GL_OK;
    return GL_FAIL(GL_BAD_VALUE, "scale is %g, but must be finite in float32", o->scale.real);
}

static gl_status check(gl_request *r) {
    gl_attention_options *o = r->options;
    GL_TRY(check_types(r));
    GL_TRY(check_shapes(r, o));
    GL_TRY(check_scores(r, o));
    int64_t shape[GL_ATTENTION_MOST_DIMS];
    memcpy(shape, o->shape, sizeof shape);
    shape[o->ndim - 1] = gl_length_from_end(r->operands[GL_ATTENTION_V], 1);
    if (!r->operands[GL_ATTENTION_GRAD]) {
        GL_TRY(gl_check_result(r, GL_ATTENTION_OUT, GL_F32, o->ndim, shape));
        if (gl_in_set(r->new_results, GL_ATTENTION_LOG_SUMS))
            r->operands[GL_ATTENTION_LOG_SUMS] = 0;
        if (!r->operands[GL_ATTENTION_LOG_SUMS]) return GL_OK;
        shape[o->ndim - 1] = 1;
        return gl_check_result(r, GL_ATTENTION_LOG_SUMS, GL_F32, o->ndim, shape);
    }

    GL_FOR_EACH (role, 1u << GL_ATTENTION_OUT | 1u << GL_ATTENTION_GRAD) {
        const gl_tensor *t = r->operands[role];
        if (t->ndim != o->ndim || memcmp(t->shape, shape, o->ndim * sizeof *shape) != 0)
            return GL_FAIL(GL_BAD_VALUE, "%s has shape %s, but the result of attention has %s",
                           gl_operand_name(r, role), GL_SHAPE_TEXT(t),
                           gl_shape_text(o->ndim, shape).text);
    }
    for (int role = GL_ATTENTION_Q; role <= GL_ATTENTION_V; role++)
        GL_TRY(gl_check_result(r, GL_ATTENTION_DQ + role, GL_F32, r->operands[role]->ndim,
                               r->operands[role]->shape));
    return GL_OK;
}

/* The backward pass has five products for the forward one's two. */
static gl_cost cost(const gl_request *r) {
    const gl_attention_options *o = r->options;
    enum { SOFTMAX_FLOPS = 32 };
    double each = 2 * (double)gl_length_from_end(r->operands[GL_ATTENTION_Q], 1) +
                  2 * (double)gl_length_from_end(r->operands[GL_ATTENTION_V], 1) + SOFTMAX_FLOPS;
    double passes = r->operands[GL_ATTENTION_GRAD] ? 2.5 : 1;
    return (gl_cost){.flops = count_scores(o) * each * passes / (1 + o->causal)};
}

static const char *const cpu_kernels[] = {"blocked", 0}, *const gpu_kernels[] = {"blocked", "fused",
                                                                                 0};

#define ATTENTION(operands)                                                                        \
    {GL_DECLARE(operands, own_options, defaults),                                                  \
     .check = check,                                                                               \
     .cost = cost,                                                                                 \
     .perform = gl_perform_attention,                                                              \
     cpu_kernels,                                                                                  \
     gpu_kernels}

const gl_operation gl_op_attention = ATTENTION(forward_operands),
                   gl_op_attention_into = ATTENTION(forward_operands),
                   gl_op_attention_backward = ATTENTION(backward_operands);

gl_status gl_attention(double scale, bool causal, const gl_array *q, const gl_array *k,
                       const gl_array *v, const gl_array *mask, const gl_array *out,
                       const gl_options *options) {
    return gl_perform_public(&gl_op_attention,
                             &(gl_attention_options){.scale.real = scale, .causal = causal}, 1,
                             (const gl_array *[]){q, k, v, mask, out, 0}, options);
}

gl_status gl_attention_backward(double scale, bool causal, const gl_array *q, const gl_array *k,
                                const gl_array *v, const gl_array *mask, const gl_array *out,
                                const gl_array *grad, const gl_array *dq, const gl_array *dk,
                                const gl_array *dv, const gl_options *options) {
    return gl_perform_public(
        &gl_op_attention_backward, &(gl_attention_options){.scale.real = scale, .causal = causal},
        1, (const gl_array *[]){q, k, v, mask, out, 0, grad, dq, dk, dv}, options);
}
