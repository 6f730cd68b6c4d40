/* The operations of gemmlet.h, against sums in float64. */
#include <complex.h>

#include "cpu_operands.h"

static gl_array array_of(const operand *o) {
    gl_matrix x = o->view;
    return (gl_array){x.data,     x.dtype,
                      3,          {o->batch, o->rows, o->cols},
                      GL_STRIDED, .strides = {x.bs, x.rs, x.cs}};
}

static gl_array without_batch(const operand *o) {
    gl_matrix x = o->view;
    return (gl_array){x.data, x.dtype, 2, {o->rows, o->cols}, GL_STRIDED, .strides = {x.rs, x.cs}};
}

static gl_array transposed(gl_array x) {
    gl_array t = x;
    for (int i = 1; i <= 2; i++) {
        t.shape[x.ndim - i] = x.shape[x.ndim - 3 + i];
        t.strides[x.ndim - i] = x.strides[x.ndim - 3 + i];
    }
    return t;
}

static operand any_input(int64_t batch, int64_t rows, int64_t cols) {
    return random_operand(random_type(), (layout)random_below(INPUT_LAYOUTS), batch, rows, cols);
}

static operand any_output(int64_t batch, int64_t rows, int64_t cols) {
    return poisoned(random_type(), (layout)random_below(OUTPUT_LAYOUTS), batch, rows, cols);
}

static double get(const operand *o, int64_t batch, int64_t row, int64_t col) {
    gl_matrix x = o->view;
    int64_t offset = batch * x.bs + row * x.rs + col * x.cs;
    return value_at((const char *)x.data + offset * gl_dtype_size(x.dtype), x.dtype);
}

static double activate(gl_activation activation, double x) {
    switch (activation) {
    case GL_RELU: return fmax(x, 0);
    case GL_GELU: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case GL_SILU: return x / (1 + exp(-x));
    case GL_GELU_EXACT: return x / 2 * (1 + erf(x / M_SQRT2));
    default: return x;
    }
}

/* Half a unit in the last place of x, in type t. */
static double rounding(gl_dtype t, double x) {
    return fmax(fabs(x) * power_of_two(-fraction_bits(t) - 1), t == GL_F16 ? 0x1p-25 : 0);
}

typedef struct {
    operand a, b, c, bias, out;
} product;

static const double alpha = 0.75, beta = -1.5;

static product any_product(int64_t batch, int64_t m, int64_t n, int64_t k) {
    product p;
    p.a = any_input(batch, m, k), p.b = any_input(batch, k, n), p.c = any_input(batch, m, n);
    p.bias = any_input(1, 1, n), p.out = any_output(batch, m, n);
    return p;
}

static int64_t any_side(void) { return 1 + random_below(random_below(2) ? 6 : 40); }

/* Checks `out` and the gaps in it, and frees the operands. */
static void judge(product *p, const gl_options *o, bool is_symmetric) {
    double u = p->a.view.dtype == GL_F64 || p->b.view.dtype == GL_F64 ? 0x1p-53 : 0x1p-24;
    int64_t m = p->out.rows, n = p->out.cols, k = p->a.cols, wrong = 0;
    for (int64_t at = 0; at < size_of(&p->out); at++) {
        int64_t h = at / n / m, i = at / n % m, j = at % n;
        double c = beta * get(&p->c, h, i, j), bias = o->bias ? get(&p->bias, 0, 0, j) : 0;
        double sum = c + bias, size = fabs(c) + fabs(bias);
        for (int64_t l = 0; l < k; l++) {
            bool mirrored = is_symmetric && (o->lower ? i < l : i > l);
            double term =
                alpha * get(&p->a, h, mirrored ? l : i, mirrored ? i : l) * get(&p->b, h, l, j);
            sum += term, size += fabs(term);
        }
        double exact = activate(o->activation, sum), slack = 4 * (double)(k + 16) * u * size;
        wrong += !(fabs(get(&p->out, h, i, j) - exact) <=
                   slack + rounding(p->out.view.dtype, fabs(exact) + slack));
    }
    CHECK(wrong == 0);
    CHECK(wipe(&p->out));
    free(p->a.memory), free(p->b.memory), free(p->c.memory);
    free(p->bias.memory), free(p->out.memory);
}

static gl_options any_options(void) {
    gl_options o = {.kernel = random_below(4) ? NULL : "reference"};
    o.trans_a = random_below(2), o.trans_b = random_below(2), o.trans_c = random_below(2);
    o.iterated = random_below(2), o.activation = (gl_activation)random_below(GL_GELU_EXACT + 1);
    return o;
}

enum { A, B, C, BIAS, OUT, ROLES };

static gl_array as_passed(const product *p, int role, const gl_options *o, bool has_batch) {
    const operand *x = (const operand *[]){&p->a, &p->b, &p->c, &p->bias, &p->out}[role];
    gl_array array = has_batch ? array_of(x) : without_batch(x);
    return (role == A   ? o->trans_a
            : role == B ? o->trans_b
                        : o->trans_c)
               ? transposed(array)
               : array;
}

static void test_gemm(void) {
    product p = any_product(1 + random_below(3), any_side(), any_side(), any_side());
    gl_options o = any_options();
    gl_array x[ROLES];
    for (int role = A; role < ROLES; role++) x[role] = as_passed(&p, role, &o, true);
    if (random_below(2)) o.bias = &x[BIAS];
    CHECK(gl_gemm(alpha, &x[A], &x[B], beta, &x[C], &x[OUT], &o) == GL_OK);
    judge(&p, &o, false);
}

static void test_gemm_list(void) {
    enum { MOST = 4 };
    int64_t count = random_below(MOST + 1);
    product p[MOST];
    gl_options o = any_options();
    gl_array x[ROLES][MOST];
    for (int64_t i = 0; i < count; i++) {
        p[i] = any_product(1, any_side(), any_side(), any_side());
        for (int role = A; role < ROLES; role++) x[role][i] = as_passed(&p[i], role, &o, false);
    }
    if (random_below(2)) o.bias = x[BIAS];
    CHECK(gl_gemm_list(count, alpha, x[A], x[B], beta, x[C], x[OUT], &o) == GL_OK);
    for (int64_t i = 0; i < count; i++) judge(&p[i], &o, false);
}

static void test_symv(void) {
    int64_t n = any_side(), vectors = 1 + random_below(3);
    product p = any_product(1, n, vectors, n);
    gl_options o = {.lower = random_below(2)};
    gl_array x[ROLES];
    for (int role = A; role < ROLES; role++) x[role] = as_passed(&p, role, &o, false);
    if (vectors == 1) x[B].ndim = x[C].ndim = x[OUT].ndim = 1;
    CHECK(gl_symv(alpha, &x[A], &x[B], beta, &x[C], &x[OUT], &o) == GL_OK);
    judge(&p, &o, true);
}

/* Complex and symmetric products. */

static double complex get_complex(const operand *o, int64_t batch, int64_t row, int64_t col) {
    gl_dtype part = gl_part_dtype(o->view.dtype);
    const char *x = gl_matrix_at(o->view, batch, row, col).data;
    GL_ASSUME(x);
    return __builtin_complex(value_at(x, part),
                             part == o->view.dtype ? 0 : value_at(x + gl_dtype_size(part), part));
}

static operand any_operand(gl_dtype t, int layouts, int64_t batch, int64_t rows, int64_t cols) {
    return random_operand(t, (layout)random_below(layouts), batch, rows, cols);
}

static gl_dtype any_inexact_type(void) {
    return random_below(3) ? random_complex_type() : random_type();
}

/* The sum of k terms, and of their sizes. */
typedef struct {
    double complex value;
    double size;
} sum;

static void add(sum *s, double complex term) { s->value += term, s->size += cabs(term); }

static bool is_near(double complex got, sum exact, int64_t k, gl_dtype sums, gl_dtype result) {
    double slack = 8 * (double)(k + 16) * (sums == GL_F64 ? 0x1p-53 : 0x1p-24) * exact.size;
    return cabs(got - exact.value) <= slack + 2 * rounding(result, cabs(exact.value) + slack);
}

static void test_complex_gemm(void) {
    int64_t batch = 1 + random_below(3), m = any_side(), n = any_side(), k = any_side(), wrong = 0;
    product p;
    p.a = any_operand(any_inexact_type(), INPUT_LAYOUTS, batch, m, k);
    p.b = any_operand(any_inexact_type(), INPUT_LAYOUTS, batch, k, n);
    p.c = any_operand(any_inexact_type(), INPUT_LAYOUTS, batch, m, n);
    p.out = poisoned(random_complex_type(), (layout)random_below(OUTPUT_LAYOUTS), batch, m, n);
    gl_options o = any_options();
    o.activation = GL_IDENTITY, o.conj_a = random_below(2), o.conj_b = random_below(2);
    o.alpha_imag = random_below(3) ? 0.5 : 0, o.beta_imag = random_below(3) ? -0.25 : 0;
    gl_array a = as_passed(&p, A, &o, true), b = as_passed(&p, B, &o, true);
    gl_array c = as_passed(&p, C, &o, true), out = as_passed(&p, OUT, &o, true);
    CHECK(gl_gemm(alpha, &a, &b, beta, &c, &out, &o) == GL_OK);
    for (int64_t at = 0; at < size_of(&p.out); at++) {
        int64_t h = at / n / m, i = at / n % m, j = at % n;
        sum exact = {0};
        add(&exact, __builtin_complex(beta, o.beta_imag) * get_complex(&p.c, h, i, j));
        for (int64_t l = 0; l < k; l++) {
            double complex x = get_complex(&p.a, h, i, l), y = get_complex(&p.b, h, l, j);
            add(&exact, __builtin_complex(alpha, o.alpha_imag) * (o.conj_a ? conj(x) : x) *
                            (o.conj_b ? conj(y) : y));
        }
        wrong += !is_near(get_complex(&p.out, h, i, j), exact, k, gl_sum_dtype(a.dtype, b.dtype),
                          out.dtype);
    }
    CHECK(wrong == 0 && wipe(&p.out));
    free(p.a.memory), free(p.b.memory), free(p.c.memory), free(p.out.memory);
}

static bool is_in_triangle(const gl_options *o, int64_t i, int64_t j) {
    return o->lower ? j <= i : j >= i;
}

/* Leaves NaN wherever SYRK or HERK may not look. */
static void poison_the_rest(const operand *c, const gl_options *o, bool hermitian) {
    int64_t n = c->cols, size = gl_dtype_size(c->view.dtype);
    for (int64_t at = 0; at < size_of(c); at++) {
        int64_t i = at / n % n, j = at % n;
        if (!is_in_triangle(o, i, j)) memset(element_of(c, at), 0xff, size);
        if (i == j && hermitian && gl_dtype_is_complex(c->view.dtype))
            memset((char *)element_of(c, at) + size / 2, 0xff, size / 2);
    }
}

static void test_update(bool hermitian) {
    int64_t batch = 1 + random_below(3), n = any_side(), k = any_side(), wrong = 0;
    operand x = any_operand(any_inexact_type(), INPUT_LAYOUTS, batch, n, k);
    bool is_complex = gl_dtype_is_complex(x.view.dtype), in_place = random_below(2);
    gl_dtype type = is_complex ? random_complex_type() : random_type();
    gl_options o = {.kernel = random_below(4) ? NULL : "reference"};
    o.trans_a = random_below(2), o.lower = random_below(2);
    if (is_complex && !hermitian) o.alpha_imag = 0.5, o.beta_imag = -0.25;

    operand old = any_operand(type, OUTPUT_LAYOUTS, batch, n, n);
    operand new = poisoned(type, (layout)random_below(OUTPUT_LAYOUTS), batch, n, n);
    poison_the_rest(&old, &o, hermitian);
    for (int64_t at = 0; at < size_of(&old) && in_place; at++)
        memcpy(element_of(&new, at), element_of(&old, at), gl_dtype_size(type));
    gl_array a = o.trans_a ? transposed(array_of(&x)) : array_of(&x), out = array_of(&new);
    gl_array c = in_place ? out : array_of(&old);
    CHECK((hermitian ? gl_herk : gl_syrk)(alpha, &a, beta, &c, &out, &o) == GL_OK);

    for (int64_t at = 0; at < size_of(&new); at++) {
        int64_t h = at / n / n, i = at / n % n, j = at % n;
        if (!is_in_triangle(&o, i, j)) continue;
        bool is_real = hermitian && i == j;
        double complex before = get_complex(&old, h, i, j), got = get_complex(&new, h, i, j);
        sum exact = {0};
        add(&exact, __builtin_complex(beta, o.beta_imag) * (is_real ? creal(before) : before));
        for (int64_t l = 0; l < k; l++) {
            double complex left = get_complex(&x, h, i, l), right = get_complex(&x, h, j, l);
            if (hermitian)
                left = o.trans_a ? conj(left) : left, right = o.trans_a ? right : conj(right);
            add(&exact, __builtin_complex(alpha, o.alpha_imag) * left * right);
        }
        wrong += !is_near(got, exact, k, gl_sum_dtype(a.dtype, a.dtype), type) ||
                 (is_real && cimag(got) != 0);
        memset(element_of(&new, at), 0xff, gl_dtype_size(type));
    }
    CHECK(wrong == 0 && is_poisoned(&new));
    free(x.memory), free(old.memory), free(new.memory);
}

static void test_convert(void) {
    operand from = any_input(1 + random_below(3), any_side(), any_side());
    operand to = any_output(from.batch, from.rows, from.cols);
    gl_array x = array_of(&from), out = array_of(&to);
    CHECK(gl_convert(&x, &out, NULL) == GL_OK);
    int64_t wrong = 0;
    double *exact = values_of(&from), *rounded = values_of(&to);
    for (int64_t at = 0; at < size_of(&from); at++)
        wrong += !(fabs(rounded[at] - exact[at]) <= rounding(out.dtype, exact[at]));
    CHECK(wrong == 0 && wipe(&to));
    free(from.memory), free(to.memory), free(exact), free(rounded);
}

static void test_integers(void) {
    int32_t narrow[] = {INT32_MIN, -1, INT32_MAX};
    int64_t wide[3] = {0};
    CHECK(gl_convert(&(gl_array){narrow, GL_I32, 1, .shape = {3}},
                     &(gl_array){wide, GL_I64, 1, .shape = {3}}, NULL) == GL_OK);
    CHECK(wide[0] == INT32_MIN && wide[1] == -1 && wide[2] == INT32_MAX);
}

#define F32(data, ndim, ...) (&(gl_array){data, GL_F32, ndim, .shape = {__VA_ARGS__}})
#define HOLDS(values, ...) holds(values, (float[]){__VA_ARGS__}, sizeof (float[]){__VA_ARGS__})

static bool holds(const void *values, const void *expected, size_t bytes) {
    return memcmp(values, expected, bytes) == 0;
}

static void test_dense_layouts(void) {
    float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, y[12];
    gl_array stack = *F32(x, 3, 2, 2, 3);
    stack.layout = GL_COLUMN_MAJOR;
    CHECK(gl_convert(&stack, F32(y, 3, 2, 2, 3), NULL) == GL_OK);
    CHECK(HOLDS(y, 1, 3, 5, 2, 4, 6, 7, 9, 11, 8, 10, 12));

    gl_array out = *F32(y, 2, 2, 2);
    out.layout = GL_COLUMN_MAJOR;
    CHECK(gl_gemm(1, F32(x, 2, 2, 3), F32(x, 2, 3, 2), 0, NULL, &out, NULL) == GL_OK);
    CHECK(HOLDS(y, 22, 49, 28, 64));
}

static void test_shapes_of_matmul(void) {
    float x[] = {1, 2, 3, 4, 5, 6}, y[6];
    CHECK(gl_gemm(1, F32(x, 1, 3), F32(x, 1, 3), 0, NULL, F32(y, 0, 0), NULL) == GL_OK);
    CHECK(HOLDS(y, 14));
    CHECK(gl_gemm(1, F32(x, 2, 2, 3), F32(x, 1, 3), 1, F32(x, 1, 2), F32(y, 1, 2), NULL) == GL_OK);
    CHECK(HOLDS(y, 15, 34));
    CHECK(gl_gemm(1, F32(x, 1, 2), F32(x, 2, 2, 3), 0, NULL, F32(y, 1, 3),
                  &(gl_options){.bias = F32(x, 1, 3)}) == GL_OK);
    CHECK(HOLDS(y, 10, 14, 18));
    CHECK(gl_gemm(1, F32(x, 4, 2, 1, 1, 2), F32(x, 3, 3, 2, 1), 0, NULL, F32(y, 4, 2, 3, 1, 1),
                  NULL) == GL_OK);
    CHECK(HOLDS(y, 5, 11, 17, 11, 25, 39));
}

static void test_what_is_not_read(void) {
    float x[] = {1, 2}, nan[] = {NAN, NAN}, y[1];
    gl_array *out = F32(y, 2, 1, 1);
    CHECK(gl_gemm(1, F32(x, 2, 1, 2), F32(x, 2, 2, 1), 0, F32(nan, 1, 1), out, NULL) == GL_OK);
    CHECK(HOLDS(y, 5));
    CHECK(gl_gemm(0, F32(nan, 2, 1, 2), F32(nan, 2, 2, 1), 2, out, out, NULL) == GL_OK);
    CHECK(HOLDS(y, 10));
    CHECK(gl_gemm(1, F32(NULL, 2, 1, 0), F32(NULL, 2, 0, 1), 2, out, out, NULL) == GL_OK);
    CHECK(HOLDS(y, 20));
    CHECK(gl_gemm(1, F32(NULL, 2, 0, 2), F32(x, 2, 2, 1), 0, NULL, F32(NULL, 2, 0, 1), NULL) ==
          GL_OK);
}

static void test_conversion_to_complex(void) {
    double x[] = {1, -2};
    float y[4];
    gl_array to = {y, GL_C64, 1, .shape = {2}};
    CHECK(gl_convert(&(gl_array){x, GL_F64, 1, .shape = {2}}, &to, NULL) == GL_OK);
    CHECK(HOLDS(y, 1, 0, -2, 0));
    to.shape[0] = 1;
    CHECK(gl_convert(&(gl_array){x, GL_C128, 1, .shape = {1}}, &to, NULL) == GL_OK);
    CHECK(HOLDS(y, 1, -2));
}

static double true_score(gl_metric metric, const operand *queries, int64_t i, const operand *points,
                         int64_t j) {
    double distance = 0, dot = 0, xx = 0, yy = 0;
    for (int64_t l = 0; l < points->cols; l++) {
        double x = get(queries, 0, i, l), y = get(points, 0, j, l);
        distance += (x - y) * (x - y), dot += x * y, xx += x * x, yy += y * y;
    }
    return metric == GL_L2 ? distance : metric == GL_DOT || dot == 0 ? dot : dot / sqrt(xx * yy);
}

static int64_t index_at(const operand *indices, gl_dtype type, int64_t i, int64_t j) {
    const void *at = element_of(indices, i * indices->cols + j);
    GL_ASSUME(at);
    return type == GL_I32 ? *(const int32_t *)at : *(const int64_t *)at;
}

static void test_nearest(gl_metric metric) {
    int64_t q = any_side(), n = any_side(), d = any_side(), k = 1 + random_below(n);
    operand queries = any_input(1, q, d), points = any_input(1, n, d);
    gl_dtype sum = gl_sum_dtype(queries.view.dtype, points.view.dtype);
    gl_dtype index_type = random_below(2) ? GL_I32 : GL_I64;
    operand scores = poisoned(sum, (layout)random_below(OUTPUT_LAYOUTS), 1, q, k);
    operand indices = poisoned(index_type == GL_I32 ? GL_F32 : GL_F64,
                               (layout)random_below(OUTPUT_LAYOUTS), 1, q, k);
    gl_array x[] = {without_batch(&queries), without_batch(&points), without_batch(&scores),
                    without_batch(&indices)};
    x[3].dtype = index_type;
    CHECK(gl_nearest(metric, &x[0], &x[1], k, &x[2], &x[3], NULL) == GL_OK);

    double sign = metric == GL_L2 ? 1 : -1, slack = (double)d * (sum == GL_F64 ? 1e-13 : 1e-5);
    for (int64_t i = 0; i < q; i++) {
        uint64_t chosen = 0;
        for (int64_t j = 0; j < k; j++) {
            int64_t index = index_at(&indices, index_type, i, j);
            double score = get(&scores, 0, i, j);
            bool is_new = index >= 0 && index < n && !(chosen >> index & 1);
            CHECK(is_new && fabs(score - true_score(metric, &queries, i, &points, index)) <= slack);
            CHECK(j == 0 || sign * score >= sign * get(&scores, 0, i, j - 1));
            if (is_new) chosen |= (uint64_t)1 << index;
        }
        for (int64_t j = 0; j < n; j++)
            CHECK(chosen >> j & 1 || sign * true_score(metric, &queries, i, &points, j) >=
                                         sign * get(&scores, 0, i, k - 1) - slack);
    }
    CHECK(wipe(&scores) && wipe(&indices));
    free(queries.memory), free(points.memory), free(scores.memory), free(indices.memory);
}

static void test_nearest_to_a_vector_with_unaligned_results(void) {
    float query[] = {3}, points[] = {0, 4, 9, 2, 3}, scores[3];
    int64_t indices[3];
    _Alignas(8) char bytes[1 + sizeof scores + sizeof indices];
    gl_array found = {bytes + 1 + sizeof scores, GL_I64, 1, .shape = {3}};
    CHECK(gl_nearest(GL_L2, F32(query, 1, 1), F32(points, 2, 5, 1), 3, F32(bytes + 1, 1, 3), &found,
                     NULL) == GL_OK);
    memcpy(scores, bytes + 1, sizeof scores);
    memcpy(indices, found.data, sizeof indices);
    CHECK(HOLDS(scores, 0, 1, 1) && indices[0] == 4 && indices[1] == 1 && indices[2] == 3);
}

static void test_overlap(void) {
    float x[] = {1, 2, 3, 4};
    gl_array *square = F32(x, 2, 2, 2);
    CHECK(gl_gemm(1, square, square, 1, square, square, NULL) == GL_OK);
    CHECK(HOLDS(x, 8, 12, 18, 26));
    CHECK(gl_convert(F32(x, 1, 3), F32(x + 1, 1, 3), NULL) == GL_OK);
    CHECK(HOLDS(x, 8, 8, 12, 18));
    CHECK(gl_syrk(1, square, 0, NULL, square, NULL) == GL_OK);
    CHECK(HOLDS(x, 128, 240, 12, 468));
}

int main(void) {
    for (int round = 0; round < 300; round++)
        test_gemm(), test_gemm_list(), test_symv(), test_convert();
    for (int round = 0; round < 150; round++)
        test_complex_gemm(), test_update(false), test_update(true);
    for (int round = 0; round < 150; round++) test_nearest((gl_metric)(round % 3));
    test_nearest_to_a_vector_with_unaligned_results();
    test_integers();
    test_conversion_to_complex();
    test_dense_layouts();
    test_shapes_of_matmul();
    test_what_is_not_read();
    test_overlap();
    return check_result();
}
