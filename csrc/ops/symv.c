/* The product of a symmetric matrix, held as one triangle, and a few vectors. */
#include "cpu/symv/symv.h"
#include "call/on_gpu.h"
#include "ops/gemm.h"
#include "ops/operations.h"
#include "ops/shortcut.h"

static const gl_operand_spec operands[GL_ROLES] = {
    [GL_A] = {.name = "a"},
    [GL_B] = {.name = "x"},
    [GL_C] = {"y", .optional = true, .may_coincide = 1 << GL_OUT},
    [GL_OUT] = {"out", .access = GL_OUTPUT}};

static const gl_option_spec own_options[] = {{GL_PRODUCT_OPTION(alpha, SCALAR)},
                                             {GL_PRODUCT_OPTION(beta, SCALAR)},
                                             {GL_PRODUCT_OPTION(lower, FLAG)},
                                             {0}};

static gl_status check(gl_request *r) {
    const gl_tensor *a = r->operands[GL_A], *x = r->operands[GL_B];
    bool fits = a->ndim == 2 && a->shape[0] == a->shape[1] && (x->ndim == 1 || x->ndim == 2) &&
                x->shape[0] == a->shape[0];
    gl_product_of(r)->trans_a = gl_product_of(r)->lower;
    GL_TRY(
        gl_check_product(r, fits ? 0 : "a must be square, (n, n), and x must be (n,) or (n, r)"));
    if (!gl_dtype_is_complex(r->operands[GL_OUT]->dtype)) return GL_OK;
    return GL_FAIL(GL_BAD_TYPE,
                   "symv takes real arrays and scalars alone; for complex ones, use matmul");
}

static gl_status perform_on_cpu(const gl_gemm_problem *p, const char *kernel,
                                gl_summary *explained) {
    if (!kernel && !explained && gl_is_small_symv(p)) return gl_cpu_small_symv(p);
    gl_cpu cpu = gl_cpu_facts();
    gl_cpu_symv_plan plan;
    gl_plan_cpu_symv(p, &cpu, kernel, &plan);
    return explained ? gl_add_summary(explained, plan.summary) : gl_cpu_symv(p, &plan);
}

static gl_status perform(gl_call *call, gl_summary *explained) {
    gl_request *r = call->requests;
    /* With alpha = 0 only the epilogue is left, which is a product's. */
    if (!gl_multiplies(r->options)) return call->kernel = 0, gl_perform_gemm(call, r, explained);
    gl_gemm_problem p;
    gl_gemm_problem_of(r, 0, &p);
    gl_status status;
    if (gl_perform_on_gpu(call, &gl_symv_routine, &p, gl_host_operands(r), explained, &status))
        return status;
    return perform_on_cpu(&p, call->kernel, explained);
}

const gl_operation gl_op_symv = {GL_DECLARE_PRODUCT(operands, own_options),
                                 .check = check,
                                 .perform = perform,
                                 .cpu_kernels = (const char *const[]){"strips", "reference", 0},
                                 .gpu_kernels = (const char *const[]){"reference", 0},
                                 .memory_bound = true};

gl_status gl_symv(double alpha, const gl_array *a, const gl_array *x, double beta,
                  const gl_array *y, const gl_array *out, const gl_options *options) {
    static const gl_shortcut shortcut = {
        {GL_ON_CPU, .lower = true}, perform_on_cpu, .is_symv = true};
    gl_status status;
    if (gl_take_shortcut(&shortcut, &(gl_product_arguments){alpha, beta, a, x, y, out, options},
                         &status))
        return status;
    return gl_perform_product(&gl_op_symv, 1, alpha, a, x, beta, y, out, options);
}
