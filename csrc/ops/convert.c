/* A copy, in the same type or another. */
#include "ops/staging.h"

static gl_status check(gl_request *r) {
    const gl_tensor *x = r->operands[GL_A];
    gl_dtype from = x->dtype, to = r->has_out_dtype ? r->out_dtype : r->operands[GL_OUT]->dtype;
    if (gl_dtype_is_complex(from) && gl_dtype_is_float(to))
        return GL_FAIL(GL_BAD_TYPE,
                       "converting %s to %s would lose the imaginary parts; convert the real parts "
                       "instead, which for a gl.Tensor are x.numpy().real",
                       gl_dtype_name(from), gl_dtype_name(to));
    if (!(gl_dtype_is_inexact(from) && gl_dtype_is_inexact(to)) && !gl_dtype_holds(to, from))
        return GL_FAIL(GL_BAD_TYPE,
                       "cannot convert %s to %s; convert goes between float types, real or "
                       "complex, and from int32 "
                       "to int64",
                       gl_dtype_name(from), gl_dtype_name(to));
    return gl_check_out(r, to, x->ndim, x->shape);
}

static gl_status plan(gl_call *call, gl_summary *summary) {
    gl_add_summary(
        summary, (gl_summary){"convert", "one pass reads, rounds and writes",
                              .copies = gl_queue_of(call) ? gl_host_operands(call->requests) : 0});
    return GL_OK;
}

static gl_status execute(gl_call *call) {
    gl_tensor *const *operands = call->requests->operands;
    return gl_copy(gl_queue_of(call), operands[GL_OUT], operands[GL_A]);
}

const gl_operation gl_op_convert = {{[GL_A] = "x", [GL_OUT] = "out"},
                                    check,
                                    plan,
                                    execute,
                                    .stays_on_cpu =
                                        "the CPU reads host memory faster than it can be uploaded",
                                    .takes_any_layout = true};
