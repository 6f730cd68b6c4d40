/* Bad arguments give a status and a message, and nothing is written. */
#include <string.h>

#include "check.h"

static const float ones[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
static float results[32];

/* Good arguments for every operation, which each case spoils. A list has two products. */
static gl_array a[2], b[2], c[2], out[2], indices;
static gl_options o;

static void reset(void) {
    for (int i = 0; i < 2; i++) {
        a[i] = b[i] = c[i] = out[i] = (gl_array){ones, GL_F32, 2, .shape = {3, 3}};
        out[i].data = results + 16 * i;
    }
    indices = out[1], indices.dtype = GL_I32;
    o = (gl_options){0};
    memset(results, 0, sizeof results);
}

static bool is_untouched(void) {
    for (int i = 0; i < 32; i++)
        if (results[i] != 0) return false;
    return true;
}

static gl_status gemm(void) { return gl_gemm(1, a, b, 1, c, out, &o); }
static gl_status list(void) { return gl_gemm_list(2, 1, a, b, 1, c, out, &o); }
static gl_status symv(void) { return gl_symv(1, a, b, 1, c, out, &o); }
static gl_status syrk(void) { return gl_syrk(1, a, 1, c, out, &o); }
static gl_status herk(void) { return gl_herk(1, a, 1, c, out, &o); }
static gl_status nearest(void) { return gl_nearest(GL_DOT, a, b, 3, out, &indices, &o); }
static gl_status convert(void) { return gl_convert(a, out, &o); }

static void expect(gl_status wanted, const char *words, gl_status got, int line) {
    bool as_wanted = got == wanted && strstr(gl_error_message(), words);
    if (!as_wanted) printf("status %d: %s\n", got, gl_error_message());
    check_that(as_wanted, words, __FILE__, line);
    check_that(is_untouched(), "nothing is written", __FILE__, line);
    reset();
}

/* The last argument is the call, and any before it spoil its arguments. */
#define BAD_VALUE(words, ...) expect(GL_BAD_VALUE, words, (__VA_ARGS__), __LINE__)
#define BAD_TYPE(words, ...) expect(GL_BAD_TYPE, words, (__VA_ARGS__), __LINE__)

static void set_strides(gl_array *x, int64_t rows, int64_t cols) {
    x->layout = GL_STRIDED, x->strides[0] = rows, x->strides[1] = cols;
}

/* NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange) */
static void test_array(gl_status (*call)(void), gl_array *x) {
    BAD_VALUE("the data of", x->data = NULL, call());
    BAD_VALUE("ndim is 0", x->ndim = 0, call());
    BAD_TYPE("dtype", x->dtype = (gl_dtype)99, call());
    BAD_TYPE("dtype", x->dtype = (gl_dtype)-1, call());
    BAD_TYPE("int32", x->dtype = GL_I32, call());
    BAD_VALUE("layout", x->layout = (gl_layout)3, call());
    BAD_VALUE("dimensions", x->ndim = -1, call());
    BAD_VALUE("dimensions", x->ndim = GL_MAX_DIMS + 1, call());
    BAD_VALUE("negative", x->shape[0] = -3, call());
    BAD_VALUE("", x->shape[0] = x->shape[1] = INT64_MAX, call());
    BAD_VALUE(call == nearest && x == b ? "2 points" : "shape", x->shape[0] = 2, call());
    BAD_VALUE("GL_STRIDED", x->strides[0] = 3, call());
    BAD_VALUE("overflow", set_strides(x, INT64_MAX, 1), call());
    BAD_VALUE("", set_strides(x, INT64_MAX / 4, 1), call());
    BAD_VALUE("", set_strides(x, INT64_MIN / 4, 1), call());
    BAD_VALUE("reserved", x->reserved[3] = 1, call());
}

static void *no_memory(void *context, size_t bytes, int gpu, void *stream) {
    (void)context, (void)bytes, (void)gpu, (void)stream;
    return NULL;
}

static void test_operation(gl_status (*call)(void)) {
    CHECK(call() == GL_OK && !is_untouched());
    reset();
    int last = call == list;
    test_array(call, &a[last]), test_array(call, &out[last]);
    if (call != convert && call != nearest) test_array(call, &c[last]);
    if (call != convert && call != syrk && call != herk) test_array(call, &b[last]);

    BAD_VALUE("overlap", set_strides(&out[last], 0, 1), call());
    BAD_VALUE("overlap", set_strides(&out[last], 2, 1), call());
    BAD_VALUE("place", o.place = (gl_place)3, call());
    BAD_VALUE("activation", o.activation = (gl_activation)99, call());
    BAD_VALUE("precision", o.precision = (gl_precision)-1, call());
    BAD_VALUE("kernel", o.kernel = "fastest", call());
    BAD_VALUE("kernel", o.kernel = "cublas", o.place = GL_ON_CPU, call());
    BAD_VALUE("reserved", o.reserved[28] = 1, call());
    BAD_VALUE("release", o.allocator = &(gl_allocator){.allocate = no_memory}, call());
    BAD_VALUE("release", o.host_allocator = &(gl_allocator){.allocate = no_memory}, call());
    BAD_VALUE("reserved", o.allocator = &(gl_allocator){.reserved = {1}}, call());
    o.place = GL_ON_GPU;
    expect(GL_DEVICE_FAILURE, "CUDA", call(), __LINE__);
}
/* NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange) */

static void test_options_of_other_operations(gl_status (*call)(void)) {
    if (call == gemm || call == list || call == convert || call == nearest)
        BAD_VALUE("lower", o.lower = true, call());
    if (call == gemm || call == list) return;
    BAD_VALUE("trans_b", o.trans_b = true, call());
    BAD_VALUE("trans_c", o.trans_c = true, call());
    BAD_VALUE("conj_a", o.conj_a = true, call());
    BAD_VALUE("conj_b", o.conj_b = true, call());
    BAD_VALUE("iterated", o.iterated = true, call());
    BAD_VALUE("bias", o.bias = c, call());
    BAD_VALUE("activation", o.activation = GL_RELU, call());
    if (call == syrk) return;
    BAD_VALUE("alpha_imag", o.alpha_imag = 1, call());
    BAD_VALUE("beta_imag", o.beta_imag = 1, call());
    if (call == herk) return;
    BAD_VALUE("trans_a", o.trans_a = true, call());
    BAD_VALUE("precision", o.precision = GL_PRECISION_TF32, call());
}

/* A broadcast element, so that it fits the memory of a real array. */
static void make_complex(gl_array *x) { x->dtype = GL_C64, set_strides(x, 0, 0); }

static void test_complex_needs_a_complex_result(void) {
    BAD_TYPE("a is complex", make_complex(a), gemm());
    BAD_TYPE("b is complex", make_complex(&b[1]), list());
    BAD_TYPE("c is complex", make_complex(c), syrk());
    BAD_TYPE("a is complex", make_complex(a), herk());
    BAD_TYPE("alpha is complex", o.alpha_imag = 1, gemm());
    BAD_TYPE("beta is complex", o.beta_imag = 1, syrk());
    BAD_TYPE("complex", make_complex(a), convert());
    BAD_TYPE("activation", out->dtype = GL_C64, o.activation = GL_RELU, gemm());
    BAD_TYPE("real", out->dtype = GL_C64, symv());
}

static void test_missing_operands(void) {
    BAD_VALUE("a is a null", gl_gemm(1, NULL, b, 0, NULL, out, NULL));
    BAD_VALUE("b is a null", gl_gemm(1, a, NULL, 0, NULL, out, NULL));
    BAD_VALUE("out is a null", gl_gemm(1, a, b, 0, NULL, NULL, NULL));
    BAD_VALUE("beta", gl_gemm(1, a, b, 1, NULL, out, NULL));
    BAD_VALUE("a is a null", gl_gemm_list(2, 1, NULL, b, 0, NULL, out, NULL));
    BAD_VALUE("x is a null", gl_symv(1, a, NULL, 0, NULL, out, NULL));
    BAD_VALUE("beta", gl_symv(1, a, b, 1, NULL, out, NULL));
    BAD_VALUE("a is a null", gl_syrk(1, NULL, 0, NULL, out, NULL));
    BAD_VALUE("out is a null", gl_herk(1, a, 0, NULL, NULL, NULL));
    BAD_VALUE("beta", gl_syrk(1, a, 1, NULL, out, NULL));
    BAD_VALUE("x is a null", gl_convert(NULL, out, NULL));
}

static void test_rules_of_each_operation(void) {
    BAD_VALUE("dimension", a->shape[0] = a->ndim = 0, gemm());
    BAD_VALUE("trans_a", a->ndim = out->ndim = c->ndim = 1, o.trans_a = true, gemm());
    BAD_VALUE("bias", o.bias = &(gl_array){ones, GL_F32, 1, .shape = {2}}, gemm());
    BAD_VALUE("-1", gl_gemm_list(-1, 1, a, b, 0, NULL, out, NULL));
    BAD_VALUE("product 1", b[1].shape[0] = 2, list());
    BAD_VALUE("overlap", out[1].data = results + 8, list());
    BAD_VALUE("square", a->shape[0] = c->shape[0] = out->shape[0] = 2, symv());
    BAD_VALUE("2 dimensions", a->ndim = 1, syrk());
    BAD_VALUE("shape", a->shape[1] = 2, o.trans_a = true, herk());
    BAD_TYPE("int64", a->dtype = GL_I64, a->shape[0] = 1, out->dtype = GL_I32, convert());
}

static void test_rules_of_nearest(void) {
    BAD_VALUE("queries is a null", gl_nearest(GL_L2, NULL, b, 3, out, &indices, NULL));
    BAD_VALUE("points is a null", gl_nearest(GL_L2, a, NULL, 3, out, &indices, NULL));
    BAD_VALUE("scores is a null", gl_nearest(GL_L2, a, b, 3, NULL, &indices, NULL));
    BAD_VALUE("indices is a null", gl_nearest(GL_L2, a, b, 3, out, NULL, NULL));
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange) */
    BAD_VALUE("gl_metric", gl_nearest((gl_metric)3, a, b, 3, out, &indices, NULL));
    BAD_VALUE("k is 0", gl_nearest(GL_L2, a, b, 0, out, &indices, NULL));
    BAD_VALUE("only 3 points", gl_nearest(GL_L2, a, b, 4, out, &indices, NULL));
    BAD_VALUE("scores has shape", gl_nearest(GL_L2, a, b, 2, out, &indices, NULL));
    BAD_VALUE("indices has shape", indices.shape[1] = 2, nearest());
    BAD_VALUE("indices overlaps itself", set_strides(&indices, 0, 1), nearest());
    BAD_VALUE("indices overlaps scores", indices.data = results + 8, nearest());
    BAD_VALUE("scores overlaps queries", a->data = results, nearest());
    BAD_VALUE("indices overlaps points", b->data = results + 16, nearest());
    BAD_VALUE("int32", b->shape[0] = (int64_t)1 << 31, set_strides(b, 0, 1), nearest());
    BAD_TYPE("real", make_complex(b), nearest());
    BAD_TYPE("must be float64", a->dtype = GL_F64, set_strides(a, 0, 0), nearest());
    BAD_TYPE("int64 or int32", indices.dtype = GL_F32, nearest());
}

static void test_settings(void) {
    int64_t bytes = 7;
    BAD_VALUE("thread", gl_set_num_threads(-1));
    BAD_VALUE("GPU", gl_check_gpu(-1));
    BAD_VALUE("GPU", gl_set_memory_limit(-1, 0));
    BAD_VALUE("limit", gl_set_memory_limit(0, -2));
    BAD_VALUE("null", gl_get_memory_limit(0, NULL));
    expect(GL_DEVICE_FAILURE, "CUDA", gl_check_gpu(0), __LINE__);
    expect(GL_DEVICE_FAILURE, "CUDA", gl_get_memory_limit(0, &bytes), __LINE__);
    CHECK(bytes == 7);
}

int main(void) {
    gl_status (*const calls[])(void) = {gemm, list, symv, syrk, herk, nearest, convert};
    reset();
    for (int i = 0; i < 7; i++)
        test_operation(calls[i]), test_options_of_other_operations(calls[i]);
    test_missing_operands();
    test_rules_of_each_operation();
    test_complex_needs_a_complex_result();
    test_rules_of_nearest();
    test_settings();
    return check_result();
}
