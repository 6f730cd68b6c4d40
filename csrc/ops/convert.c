/* A copy, in the same type or another. */
#include "call/operation.h"
#include "call/staging.h"
#include "ops/operations.h"

enum { X, OUT };

static const gl_operand_spec operands[] = {[X] = {.name = "x"},
                                           [OUT] = {"out", .access = GL_OUTPUT}};
static const gl_option_spec own_options[] = {{"dtype", GL_OPTION_DTYPE, .offset = 0}, {0}};

static gl_status check(gl_request *r) {
    const gl_dtype_option *asked = r->options;
    const gl_tensor *x = r->operands[X];
    gl_dtype from = x->dtype, to = asked->is_set ? asked->dtype : r->operands[OUT]->dtype;
    if (gl_dtype_is_complex(from) && gl_dtype_is_float(to))
        return GL_FAIL(GL_BAD_TYPE,
                       "converting %s to %s would lose the imaginary parts; convert the real parts "
                       "instead, which for a gl.Tensor are x.numpy().real",
                       gl_dtype_name(from), gl_dtype_name(to));
    bool can = gl_dtype_is_inexact(from) ? gl_dtype_is_inexact(to)
               : gl_dtype_is_byte(from)  ? to == from || gl_dtype_is_float(to)
                                         : gl_dtype_holds(to, from);
    if (!can)
        return GL_FAIL(GL_BAD_TYPE,
                       "cannot convert %s to %s; convert goes between float types, real or "
                       "complex, from uint8 or int8 to a real float type, and from int32 to int64",
                       gl_dtype_name(from), gl_dtype_name(to));
    return gl_check_typed_result(r, OUT, *asked, to, x->ndim, x->shape);
}

static gl_status perform(gl_call *call, gl_summary *explained) {
    const gl_request *r = call->requests;
    if (!explained) return gl_copy(gl_queue_of(call), r->operands[OUT], r->operands[X]);
    return gl_add_summary(explained,
                          (gl_summary){"convert", "one pass reads, rounds and writes",
                                       .copies = gl_queue_of(call) ? gl_host_operands(r) : 0});
}

static const gl_dtype_option as_out, to_float16 = {GL_F16, true}, to_float32 = {GL_F32, true};

#define CONVERT(defaults)                                                                          \
    {GL_DECLARE(operands, own_options, defaults),                                                  \
     .check = check,                                                                               \
     .perform = perform,                                                                           \
     .memory_bound = true,                                                                         \
     .takes_any_layout = true,                                                                     \
     .needs_no_cublas = true}

const gl_operation gl_op_convert = CONVERT(as_out), gl_op_to_half = CONVERT(to_float16),
                   gl_op_from_half = CONVERT(to_float32);

gl_status gl_convert(const gl_array *x, const gl_array *out, const gl_options *options) {
    return gl_perform_public(&gl_op_convert, &(gl_dtype_option){0}, 1, (const gl_array *[]){x, out},
                             options);
}
