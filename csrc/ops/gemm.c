/* The product. A request is taken apart into problems of one batch axis, and each gets a plan. */
#include "ops/gemm.h"

#include "call/on_gpu.h"
#include "core/activation.h"
#include "core/caller.h"
#include "ops/operations.h"
#include "ops/shortcut.h"

enum { LAUNCH_BYTES = 8 << 20 /* a GPU copies about this much in the time of a launch */ };

/* Operands and options. */

const gl_operand_spec gl_gemm_operands[GL_ROLES] = {
    [GL_A] = {.name = "a"},
    [GL_B] = {.name = "b"},
    [GL_C] = {"c", .optional = true, .may_coincide = 1 << GL_OUT},
    [GL_BIAS] = {"bias", .optional = true},
    [GL_OUT] = {"out", .access = GL_OUTPUT}};

/* Of syrk and herk, which keep the other triangle of `out`. */
static const gl_operand_spec update_operands[GL_ROLES] = {
    [GL_A] = {.name = "a"},
    [GL_C] = {"c", .optional = true, .may_coincide = 1 << GL_OUT},
    [GL_OUT] = {"out", .access = GL_IN_PLACE}};

static const char *const activations[] = {GL_ACTIVATIONS(GL_ACTIVATION_NAME) 0};
static const char *const precisions[] = {"full", "ieee", "tf32", "half", 0};

#define OPTION GL_PRODUCT_OPTION
#define IMAGINARY_PART(x)                                                                          \
    #x "_imag", GL_OPTION_REAL,                                                                    \
        .offset = offsetof(gl_product_options, x) + offsetof(gl_scalar, imag)

const gl_option_spec gl_gemm_options[] = {{OPTION(trans_a, FLAG)},
                                          {OPTION(trans_b, FLAG)},
                                          {OPTION(trans_c, FLAG)},
                                          {OPTION(conj_a, FLAG)},
                                          {OPTION(conj_b, FLAG)},
                                          {OPTION(iterated, FLAG)},
                                          {OPTION(activation, CHOICE), activations, GL_RELU},
                                          {OPTION(precision, CHOICE), precisions},
                                          {OPTION(out_dtype, DTYPE)},
                                          {OPTION(alpha, SCALAR)},
                                          {OPTION(beta, SCALAR)},
                                          {IMAGINARY_PART(alpha)},
                                          {IMAGINARY_PART(beta)},
                                          {0}};

/* herk's options are syrk's without the first two. */
static const gl_option_spec update_options[] = {{IMAGINARY_PART(alpha)},
                                                {IMAGINARY_PART(beta)},
                                                {OPTION(trans_a, FLAG)},
                                                {OPTION(lower, FLAG)},
                                                {OPTION(precision, CHOICE), precisions},
                                                {OPTION(alpha, SCALAR)},
                                                {OPTION(beta, SCALAR)},
                                                {0}};

/* Checking. */

static int least_rank(const gl_request *r) {
    return (int)gl_min(r->operands[GL_A]->ndim, r->operands[GL_B]->ndim);
}

/* Dropping `b` keeps a product symmetric even if `a` is staged. */
static gl_status check_general(gl_request *r, const char *broken_rule) {
    GL_TRY(gl_check_product(r, broken_rule));
    gl_product_of(r)->symmetry = gl_symmetry_of(r->operands[GL_A], r->operands[GL_B]);
    if (gl_product_of(r)->symmetry) r->operands[GL_B] = 0;
    return GL_OK;
}

gl_status gl_check_gemm(gl_request *r) {
    bool matrices = r->operands[GL_A]->ndim == 2 && r->operands[GL_B]->ndim == 2;
    return check_general(
        r, matrices ? 0 : "a and b must be 2-D (matmul takes vectors, and gemm_batched stacks)");
}

static gl_status check_batched(gl_request *r) {
    return check_general(r, least_rank(r) >= 2
                                ? 0
                                : "a and b must have 2 dimensions or more (matmul takes vectors)");
}

static gl_status check_matmul(gl_request *r) {
    return check_general(r, least_rank(r) >= 1 ? 0 : "a and b must have 1 dimension or more");
}

static gl_status check_update(gl_request *r, gl_symmetry symmetry) {
    gl_product_options *o = r->options;
    gl_tensor b = *r->operands[GL_A];
    r->operands[GL_B] = &b;
    o->trans_b = !o->trans_a;
    if (symmetry == GL_HERMITIAN) o->conj_a = o->trans_a, o->conj_b = o->trans_b;
    gl_status status = gl_check_product(r, b.ndim >= 2 ? 0 : "a must have 2 dimensions or more");
    r->operands[GL_B] = 0;
    o->symmetry = gl_dtype_is_complex(r->operands[GL_OUT]->dtype) ? symmetry : GL_SYMMETRIC;
    o->triangle = o->lower ? GL_LOWER : GL_UPPER;
    return status;
}

static gl_status check_syrk(gl_request *r) { return check_update(r, GL_SYMMETRIC); }
static gl_status check_herk(gl_request *r) { return check_update(r, GL_HERMITIAN); }

/* Performing. */

static gl_status perform_on_cpu(const gl_gemm_problem *p, const char *kernel,
                                gl_summary *explained) {
    /* Planning would take as long as such a product. */
    if (!kernel && !explained && gl_is_small_vector_product(p)) return gl_cpu_times_vector(p);
    gl_cpu cpu = gl_cpu_facts();
    gl_cpu_gemm_plan plan;
    GL_TRY(gl_plan_cpu_gemm(p, &cpu, kernel, &plan));
    return explained ? gl_add_summary(explained, plan.summary) : gl_cpu_gemm(&plan);
}

static gl_status perform_problem(const gl_call *call, const gl_request *r, const gl_gemm_problem *p,
                                 gl_summary *explained) {
    gl_status status;
    gl_operand_set on_host = call->queue.device == GL_CPU ? 0 : gl_host_operands(r);
    if (gl_product_of(r)->symmetry) on_host |= gl_in_set(on_host, GL_A) << GL_B;
    if (gl_perform_on_gpu(call, &gl_gemm_routine, p, on_host, explained, &status)) return status;
    return perform_on_cpu(p, call->kernel, explained);
}

static bool batch_axes_join(const gl_tensor *t) {
    for (int axis = 1; axis < t->ndim - 2; axis++)
        if (!gl_tensor_axes_join(t, axis - 1, axis)) return false;
    return true;
}

/* Batch axes that do not merge cost a GPU a launch for each index of the outer ones. Where that
 * takes longer than copying the operands that stand in the way, this copies them. */
static gl_status count_problems(gl_call *call, gl_request *r, int64_t *problems) {
    *problems = gl_merge_batch_axes(r->operands, GL_ROLES, r->operands[GL_OUT]);
    const gl_product_options *o = r->options;
    if (*problems == 1 || call->queue.device == GL_CPU || o->iterated || !gl_multiplies(o))
        return GL_OK;
    double bytes = 0;
    gl_operand_set tangled = 0;
    for (gl_role role = GL_A; role < GL_ROLES; role++) {
        const gl_tensor *t = r->operands[role];
        if (!t || batch_axes_join(t)) continue;
        tangled |= 1u << role;
        bytes += (double)gl_tensor_nbytes(t);
    }
    if (bytes > (double)gl_memory_left(call) / 2 ||
        bytes > (double)(*problems - __builtin_popcount(tangled) - 1) * LAUNCH_BYTES)
        return GL_OK;
    GL_FOR_EACH (role, tangled) {
        gl_status status =
            gl_stage_operand(call, role, r->operands[role], r->operands[GL_OUT]->ndim - 2);
        if (status == GL_NO_MEMORY) break; /* which costs only the launches */
        GL_TRY(status);
    }
    *problems = gl_merge_batch_axes(r->operands, GL_ROLES, r->operands[GL_OUT]);
    return GL_OK;
}

static gl_gemm_problem one_matrix(const gl_gemm_problem *p, int64_t index) {
    gl_gemm_problem one = gl_gemm_block(p, index, 0, 0, 1, p->m, p->n);
    for (gl_role role = GL_A; role < GL_ROLES; role++) gl_gemm_operand(&one, role)->bs = 0;
    return one;
}

/* A kernel may be chosen by the alignment of `out`. So that a new result has the bits that gemm
 * gives, each matrix is computed where gemm would put it: at the start of an allocation. */
static gl_status run_alone(gl_call *call, const gl_request *r, gl_gemm_problem p) {
    gl_matrix *out = &p.epilogue.out;
    int device = r->operands[GL_OUT]->device;
    if (!r->new_results || device == GL_CPU || (uintptr_t)out->data % 256 == 0)
        return perform_problem(call, r, &p, 0);
    /* The matrix is dense in one order or the other, so a flat copy keeps its strides. */
    gl_tensor place = gl_matrix_tensor((gl_matrix){out->data, .cs = 1, .dtype = out->dtype}, device,
                                       1, 1, p.m * p.n);
    const gl_staged *mark = call->staged;
    int64_t counted = call->device_bytes;
    gl_status status = gl_stage_operand(call, GL_OUT, &place, 0);
    call->device_bytes = counted; /* gemm would have this memory as its result */
    out->data = place.data;
    return gl_end_staging(call, mark, status == GL_OK ? perform_problem(call, r, &p, 0) : status);
}

gl_status gl_perform_gemm(gl_call *call, gl_request *r, gl_summary *explained) {
    int64_t problems;
    GL_TRY(count_problems(call, r, &problems));
    bool iterated = gl_product_of(r)->iterated;
    gl_gemm_problem p;
    if (explained) { /* the first problem stands for all, as they have one shape */
        double before = explained->microseconds;
        gl_gemm_problem_of(r, 0, &p);
        if (iterated) problems *= p.batch, p = one_matrix(&p, 0);
        GL_TRY(perform_problem(call, r, &p, explained));
        explained->microseconds += (explained->microseconds - before) * (double)(problems - 1);
        return GL_OK;
    }
    for (int64_t i = 0; i < problems; i++) {
        gl_gemm_problem_of(r, i, &p);
        for (int64_t j = 0; j < (iterated ? p.batch : 1); j++) {
            if (i > 0 || j > 0) GL_TRY(gl_poll_interrupt());
            GL_TRY(iterated ? run_alone(call, r, one_matrix(&p, j))
                            : perform_problem(call, r, &p, 0));
        }
    }
    return GL_OK;
}

static gl_status perform(gl_call *call, gl_summary *explained) {
    return gl_perform_gemm(call, call->requests, explained);
}

#define GEMM GL_DECLARE_PRODUCT(gl_gemm_operands, gl_gemm_options)
#define STEPS .perform = perform, GL_GEMM_KERNELS

const gl_operation gl_op_gemm = {GEMM, .check = gl_check_gemm, STEPS};
const gl_operation gl_op_gemm_batched = {GEMM, .check = check_batched, STEPS,
                                         .on_lists = &gl_op_gemm_list};
const gl_operation gl_op_matmul = {GEMM, .check = check_matmul, STEPS};
const gl_operation gl_op_syrk = {GL_DECLARE_PRODUCT(update_operands, update_options),
                                 .check = check_syrk, STEPS};
const gl_operation gl_op_herk = {GL_DECLARE_PRODUCT(update_operands, update_options + 2),
                                 .check = check_herk, STEPS};

/* The functions of gemmlet.h. */

gl_status gl_gemm(double alpha, const gl_array *a, const gl_array *b, double beta,
                  const gl_array *c, const gl_array *out, const gl_options *options) {
    const gl_options *o = options;
    if (o && (o->trans_a || o->trans_b || o->trans_c || o->iterated) && a && b &&
        (a->ndim == 1 || b->ndim == 1))
        return GL_FAIL(
            GL_BAD_VALUE,
            "with trans_a, trans_b, trans_c or iterated, a and b must have 2 dimensions or more");
    static const gl_shortcut shortcut = {
        .allowed = {GL_ON_CPU, .trans_a = true, .trans_b = true, .alpha_imag = GL_ANY_DOUBLE,
                    .beta_imag = GL_ANY_DOUBLE, .conj_a = true, .conj_b = true},
        perform_on_cpu};
    gl_status status;
    if (gl_take_shortcut(&shortcut, &(gl_product_arguments){alpha, beta, a, b, c, out, o}, &status))
        return status;
    return gl_perform_product(&gl_op_matmul, 1, alpha, a, b, beta, c, out, options);
}

gl_status gl_syrk(double alpha, const gl_array *a, double beta, const gl_array *c,
                  const gl_array *out, const gl_options *options) {
    return gl_perform_product(&gl_op_syrk, 1, alpha, a, 0, beta, c, out, options);
}

gl_status gl_herk(double alpha, const gl_array *a, double beta, const gl_array *c,
                  const gl_array *out, const gl_options *options) {
    return gl_perform_product(&gl_op_herk, 1, alpha, a, 0, beta, c, out, options);
}
