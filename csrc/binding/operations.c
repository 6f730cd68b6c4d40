/* The operations as Python sees them: signatures, options and help. */
#include "binding/call.h"
#include "binding/tensor.h"
#include "core/activation.h"

typedef struct {
    const gl_operation *operation;
    gl_dtype converts_to; /* unless a dtype is given */
    gl_signature signature;
} operation;

#define GEMM_PARAMETERS                                                                            \
    P_A, P_B, P_C, P_OUT, P_ALPHA, P_BETA, P_TRANS_A, P_TRANS_B, P_TRANS_C, P_CONJ_A, P_CONJ_B,    \
        P_BIAS, P_ACTIVATION, P_OUT_DTYPE, P_PRECISION, P_KERNEL, P_DEVICE, P_STREAM
#define UPDATE_PARAMETERS P_A, P_C, P_OUT, P_ALPHA, P_BETA, P_TRANS_A, P_LOWER, P_KERNEL, P_DEVICE

/* In the order of gl_operation_functions. */
enum {
    GEMM,
    GEMM_BATCHED,
    MATMUL,
    SYMV,
    NEAREST,
    CONVERT,
    TO_HALF,
    FROM_HALF,
    SYRK,
    HERK,
    OPERATIONS
};

static const operation operations[OPERATIONS] = {
    {&gl_op_gemm, 0, {"gemm", 2, 0, 3, {GEMM_PARAMETERS, P_END}}},
    {&gl_op_gemm_batched, 0, {"gemm_batched", 2, 0, 3, {GEMM_PARAMETERS, P_ITERATED, P_END}}},
    {&gl_op_matmul,
     0,
     {"matmul",
      2,
      2,
      3,
      {P_A, P_B, P_OUT, P_OUT_DTYPE, P_PRECISION, P_KERNEL, P_DEVICE, P_STREAM, P_END}}},
    {&gl_op_symv,
     0,
     {"symv",
      2,
      0,
      3,
      {P_A, P_X, P_Y, P_ALPHA, P_BETA, P_LOWER, P_OUT, P_KERNEL, P_DEVICE, P_STREAM, P_END}}},
    {&gl_op_nearest,
     0,
     {"nearest",
      2,
      0,
      3,
      {P_QUERIES, P_POINTS, P_K, P_METRIC, P_KERNEL, P_DEVICE, P_STREAM, P_END}}},
    {&gl_op_convert, 0, {"convert", 2, 0, 2, {P_X, P_DTYPE, P_OUT, P_DEVICE, P_STREAM, P_END}}},
    {&gl_op_convert, GL_F16, {"to_half", 1, 0, 2, {P_X, P_OUT, P_DEVICE, P_STREAM, P_END}}},
    {&gl_op_convert, GL_F32, {"from_half", 1, 0, 2, {P_X, P_OUT, P_DEVICE, P_STREAM, P_END}}},
    {&gl_op_syrk, 0, {"syrk", 3, 0, 3, {UPDATE_PARAMETERS, P_END}}},
    {&gl_op_herk, 0, {"herk", 3, 0, 3, {UPDATE_PARAMETERS, P_END}}},
};

static int read_kernel(PyObject *value, const char **kernel) {
    if (!value) return 0;
    if (!PyUnicode_Check(value))
        return GL_RAISE(PyExc_ValueError, "kernel must be a name such as 'auto', not %R", value);
    if (!PyArg_Parse(value, "s", kernel)) return -1;
    if (strcmp(*kernel, "auto") == 0) *kernel = 0;
    return 0;
}

static int read_options(const operation *op, gl_arguments values, gl_invocation *o) {
    static const char *const activations[] = {GL_ACTIVATIONS(GL_ACTIVATION_NAME) 0};
    static const char *const precisions[] = {"full", "ieee", "tf32", "half", 0};
    static const char *const metrics[] = {"l2", "dot", "cosine", 0};
    for (gl_role role = GL_A; role < GL_ROLES; role++) o->operands[role] = values[role];
    if (values[P_X]) o->operands[op->operation == &gl_op_symv ? GL_B : GL_A] = values[P_X];
    if (values[P_Y]) o->operands[GL_C] = values[P_Y];
    if (values[P_QUERIES]) o->operands[GL_A] = values[P_QUERIES];
    if (values[P_POINTS]) o->operands[GL_B] = values[P_POINTS];
    if (op >= &operations[SYRK]) o->operands[GL_B] = values[P_A];

    gl_request *r = &o->request;
    PyObject *dtype = values[P_DTYPE] ? values[P_DTYPE] : values[P_OUT_DTYPE];
    o->operation = op->operation;
    r->has_out_dtype = dtype || op->operation == &gl_op_convert;
    r->out_dtype = op->converts_to;
    r->alpha = 1;
    r->beta = o->operands[GL_C] ? 1 : 0;
    r->neighbours = op->operation == &gl_op_nearest ? 1 : 0;
    o->device = GL_ANY_DEVICE;
    o->has_stream = values[P_STREAM];
    int activation = -1, precision = GL_PRECISION_FULL, metric = GL_L2;
    GL_PY_TRY(gl_read_dtype(dtype, &r->out_dtype));
    GL_PY_TRY(
        gl_read_number(values[P_ALPHA], "alpha", &r->alpha, &r->alpha_imag, &r->complex_scalars));
    GL_PY_TRY(gl_read_number(values[P_BETA], "beta", &r->beta, &r->beta_imag, &r->complex_scalars));
    GL_PY_TRY(gl_read_flag(values[P_TRANS_A], &r->trans_a));
    GL_PY_TRY(gl_read_flag(values[P_TRANS_B], &r->trans_b));
    GL_PY_TRY(gl_read_flag(values[P_TRANS_C], &r->trans_c));
    GL_PY_TRY(gl_read_flag(values[P_CONJ_A], &r->conj_a));
    GL_PY_TRY(gl_read_flag(values[P_CONJ_B], &r->conj_b));
    GL_PY_TRY(gl_read_flag(values[P_LOWER], &r->lower));
    GL_PY_TRY(gl_read_flag(values[P_ITERATED], &r->iterated));
    GL_PY_TRY(gl_read_choice(values[P_ACTIVATION], "activation", activations, &activation));
    GL_PY_TRY(gl_read_choice(values[P_PRECISION], "precision", precisions, &precision));
    GL_PY_TRY(gl_read_choice(values[P_METRIC], "metric", metrics, &metric));
    GL_PY_TRY(gl_read_integer(values[P_K], "k", &r->neighbours));
    r->metric = (gl_metric)metric;
    r->activation = (gl_activation)(GL_RELU + activation);
    r->precision = (gl_precision)precision;
    GL_PY_TRY(read_kernel(values[P_KERNEL], &o->kernel));
    GL_PY_TRY(gl_read_device(values[P_DEVICE], &o->device));
    return gl_read_stream(values[P_STREAM], &o->stream);
}

static PyObject *dispatch(int which, bool explain, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords) {
    gl_arguments values;
    gl_invocation options = {.explain = explain};
    if (gl_parse(&operations[which].signature, args, count, keywords, values) < 0 ||
        read_options(&operations[which], values, &options) < 0)
        return 0;
    return gl_perform(&options);
}

#define FASTCALL                                                                                   \
    PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *keywords

static PyObject *gemm(FASTCALL) { return dispatch(GEMM, false, args, count, keywords); }
static PyObject *gemm_batched(FASTCALL) {
    return dispatch(GEMM_BATCHED, false, args, count, keywords);
}
static PyObject *matmul(FASTCALL) { return dispatch(MATMUL, false, args, count, keywords); }
static PyObject *symv(FASTCALL) { return dispatch(SYMV, false, args, count, keywords); }
static PyObject *nearest(FASTCALL) { return dispatch(NEAREST, false, args, count, keywords); }
static PyObject *convert(FASTCALL) { return dispatch(CONVERT, false, args, count, keywords); }
static PyObject *to_half(FASTCALL) { return dispatch(TO_HALF, false, args, count, keywords); }
static PyObject *from_half(FASTCALL) { return dispatch(FROM_HALF, false, args, count, keywords); }
static PyObject *syrk(FASTCALL) { return dispatch(SYRK, false, args, count, keywords); }
static PyObject *herk(FASTCALL) { return dispatch(HERK, false, args, count, keywords); }

static PyObject *explain(FASTCALL) {
    PyCFunction function =
        count > 0 && PyCFunction_Check(args[0]) ? PyCFunction_GetFunction(args[0]) : 0;
    for (int which = 0; which < OPERATIONS; which++)
        if (function == gl_operation_functions[which].ml_meth)
            return dispatch(which, true, args + 1, count - 1, keywords);
    return PyErr_Format(PyExc_TypeError,
                        "explain's first argument must be an operation, such as gl.gemm");
}

PyObject *gl_matmul_operator(PyObject *a, PyObject *b) {
    static gl_peer_name takes_over = {.name = "takes_over_matmul"};
    if (!gl_is_tensor(b) && !PyArray_Check(b)) {
        int defer = gl_truth_of(gl_call_peer(&takes_over, GL_FOREIGN, "(O)", b));
        if (defer) return defer < 0 ? 0 : Py_NewRef(Py_NotImplemented);
    }
    return dispatch(MATMUL, false, (PyObject *[]){a, b}, 2, 0);
}

#define GEMM_KEYWORDS                                                                              \
    "alpha=1.0, beta=None, trans_a=False, trans_b=False, trans_c=False, conj_a=False, "            \
    "conj_b=False, bias=None, activation=None, out=None, out_dtype=None, precision='full', "       \
    "kernel='auto', device=None, stream=None)\n--\n\n"

#define UPDATE_SIGNATURE                                                                           \
    "(a, c, out, *, alpha=1.0, beta=None, trans_a=False, lower=False, kernel='auto', "             \
    "device=None)\n--\n\n"

#define PLACEMENT_HELP                                                                             \
    "\n\nOperands may be NumPy, PyTorch, CuPy or JAX arrays, Tensors, or anything with\n"          \
    "__dlpack__ or __cuda_array_interface__. The result is `out`, or a new array of the\n"         \
    "caller's kind. `device` ('cpu', 'cuda', 'cuda:N') says where to compute; by default\n"        \
    "that is the operands' GPU, or for host arrays whichever device is predicted faster.\n"        \
    "A device result is asynchronous, on `stream` or the current PyTorch or CuPy stream."

PyMethodDef gl_operation_functions[] = {
    {"gemm", GL_METHOD(gemm), METH_FASTCALL | METH_KEYWORDS,
     "gemm(a, b, c=None, *, " GEMM_KEYWORDS
     "activation(alpha * op(a) @ op(b) + beta * c + bias) for 2-D a and b, rounded once.\n\n"
     "If b is a's own memory transposed, their product is exactly symmetric or, with one\n"
     "of them conjugated, Hermitian.\n\n"
     "c, bias\n    Broadcast to the result. beta defaults to 1 with c; out=c works in place.\n"
     "trans_a, trans_b, trans_c\n    Transpose a, b, or the result together with c and bias.\n"
     "conj_a, conj_b\n    Conjugate a or b; with its trans flag, the conjugate transpose.\n"
     "activation\n    None, 'relu', 'silu', 'gelu' (the tanh form) or 'gelu_exact' (the erf "
     "form),\n    for a real result.\n"
     "out_dtype\n    A float or complex type; by default that of out, or of a and b, made complex\n"
     "    if c, bias, alpha or beta is.\n"
     "precision\n    'full' keeps the accuracy contract by the fastest route, and 'ieee' by plain\n"
     "    multiply-add. 'tf32' and 'half' permit those narrower types.\n"
     "kernel\n    'auto', 'cublas' or 'reference'." PLACEMENT_HELP},
    {"gemm_batched", GL_METHOD(gemm_batched), METH_FASTCALL | METH_KEYWORDS,
     "gemm_batched(a, b, c=None, *, iterated=False, " GEMM_KEYWORDS
     "gemm over leading dimensions, which broadcast as in NumPy.\n\n"
     "A list or tuple of arrays is a batch of matrices whose shapes may differ; the result\n"
     "is then a list, and an input given as one array is shared by all. With iterated=True\n"
     "each result has the bits that gemm gives for it alone. Other keywords are "
     "gemm's." PLACEMENT_HELP},
    {"matmul", GL_METHOD(matmul), METH_FASTCALL | METH_KEYWORDS,
     "matmul(a, b, /, out=None, *, out_dtype=None, precision='full', kernel='auto', device=None, "
     "stream=None)\n--\n\n"
     "a @ b by the rules of numpy.matmul, for float or complex arrays.\nKeywords are "
     "gemm's." PLACEMENT_HELP},
    {"symv", GL_METHOD(symv), METH_FASTCALL | METH_KEYWORDS,
     "symv(a, x, y=None, *, alpha=1.0, beta=None, lower=False, out=None, kernel='auto', "
     "device=None, "
     "stream=None)\n--\n\n"
     "alpha * A @ x + beta * y, for the symmetric A in the upper (or lower) triangle of a.\n\n"
     "x is (n,) or (n, r); up to 16 vectors share a pass over the matrix. beta defaults to 1\n"
     "with y. Arrays and scalars must be real." PLACEMENT_HELP},
    {"nearest", GL_METHOD(nearest), METH_FASTCALL | METH_KEYWORDS,
     "nearest(queries, points, k=1, *, metric='l2', device=None, stream=None, "
     "kernel='auto')\n--\n\n"
     "(scores, indices) of the k best rows of points (n, d) for each row of queries (q, d).\n\n"
     "The search is exact, and never stores all q * n scores. Both results are (q, k), or\n"
     "(k,) for a 1-D query, best first. Equal scores go by index, and NaN comes last. Scores\n"
     "are float32, or float64 if an input is. Indices are int64, or int32 for JAX without\n"
     "64-bit types.\n\n"
     "k\n    From 1 to 1024, and at most n.\n"
     "metric\n    'l2' is the squared distance, smallest first. 'dot' and 'cosine' put the "
     "largest\n"
     "    first; the cosine with a vector of zeros is 0.\n"
     "kernel\n    'auto' or 'reference'.\n\n"
     "Inputs are real float arrays. Kinds of array, `device` and `stream` are as for gemm."},
    {"convert", GL_METHOD(convert), METH_FASTCALL | METH_KEYWORDS,
     "convert(x, dtype, *, out=None, device=None, stream=None)\n--\n\n"
     "x in another float or complex type (not complex as real), or int32 as int64.\n\n"
     "Rounds once, to nearest even; keeps subnormals, signed zeros and NaN; overflows to\n"
     "infinity." PLACEMENT_HELP},
    {"to_half", GL_METHOD(to_half), METH_FASTCALL | METH_KEYWORDS,
     "to_half(x, out=None, *, device=None, stream=None)\n--\n\nconvert(x, 'float16')."},
    {"from_half", GL_METHOD(from_half), METH_FASTCALL | METH_KEYWORDS,
     "from_half(x, out=None, *, device=None, stream=None)\n--\n\nconvert(x, 'float32')."},
    {"syrk", GL_METHOD(syrk), METH_FASTCALL | METH_KEYWORDS,
     "syrk" UPDATE_SIGNATURE "For gemmlet.blas: one triangle of alpha * a @ a.T + beta * c."},
    {"herk", GL_METHOD(herk), METH_FASTCALL | METH_KEYWORDS,
     "herk" UPDATE_SIGNATURE "syrk with the conjugate transpose, for real alpha and beta."},
    {"explain", GL_METHOD(explain), METH_FASTCALL | METH_KEYWORDS,
     "explain(operation, /, *args, **kwargs)\n--\n\n"
     "The plan for operation(*args, **kwargs), which is checked but not run.\n\n"
     "It has .device, .kernel, .copies (the names of the operands copied whole),\n"
     ".workspace_bytes and .reason."},
    {0},
};
