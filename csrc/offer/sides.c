#include "offer/sides.h"

#include "core/normalise.h"
#include "core/overlap.h"
#include "cpu/processor.h"
#include "offer/attention.h"

const char *gl_describe_offered(gl_matrix x, int device, int64_t batch, int64_t rows, int64_t cols,
                                gl_tensor *t) {
    if (gl_max(gl_max(gl_abs(x.rs), gl_abs(x.cs)), x.bs) > INT64_MAX / 16 ||
        x.bs < (device == GL_CPU ? -INT64_MAX / 16 : 0))
        return "its strides are out of range";
    *t = gl_matrix_tensor(x, device, batch, rows, cols);
    if (!x.data) return 0;
    if (gl_tensor_check(t) != GL_OK) return "its strides are out of range";
    return gl_tensor_is_plain(t) ? 0 : "an operand is not aligned";
}

/* BLAS leaves a product with such operands undefined, and so to whichever library has it. */
const char *gl_check_offer(gl_gemm_problem p, int device, gl_tensor tensors[GL_ROLES]) {
    for (int role = GL_OUT; role >= GL_A; role--) {
        gl_tensor *t = &tensors[role], *out = &tensors[GL_OUT];
        const char *why = gl_describe_offered(*gl_gemm_operand(&p, role), device, p.batch,
                                              gl_gemm_rows(&p, role), gl_gemm_cols(&p, role), t);
        if (why) return why;
        if (!t->data) continue;
        if (role == GL_OUT
                ? gl_tensor_overlaps_itself(t)
                : !(role == GL_C && gl_tensors_coincide(t, out)) && gl_tensors_overlap(t, out))
            return GL_OVERLAP;
    }
    return 0;
}

static void rest(void) {
    gl_forget_gpu_for_host();
    gl_cuda_trim_capped();
}

static int vector_bytes(void) { return gl_cpu_facts().vector_bytes; }

const gl_offer_functions gl_offers = {gl_take_on_host, gl_take_on_gpu,          rest,
                                      vector_bytes,    gl_refusal_of_attention, gl_take_attention};
