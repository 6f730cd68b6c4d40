/* Complex, symmetric and triangular products, by every route and instruction set. */
#include <fenv.h>

#include "cpu_operands.h"

/* A complex value, with the sum of the magnitudes of the terms in each part. */
typedef struct {
    double part[2], size[2];
} number;

typedef struct {
    operand a, b, c, bias, out;
    gl_gemm_problem p;
    bool in_place;
    number *exact;
} product;

static number number_at(gl_matrix x, int64_t index, int64_t i, int64_t j) {
    const char *p = gl_matrix_at(x, index, i, j).data;
    gl_dtype t = gl_part_dtype(x.dtype);
    double re = value_at(p, t), im = t == x.dtype ? 0 : value_at(p + gl_dtype_size(t), t);
    return (number){{re, x.conj ? -im : im}, {fabs(re), fabs(im)}};
}

static number scalar(double re, double im) { return (number){{re, im}, {fabs(re), fabs(im)}}; }

/* A part that is 0 multiplies nothing. The only such parts are those of scalars and real values. */
static void add_product(number *sum, const number *x, const number *y) {
    for (int s = 0; s < 2; s++)
        for (int t = 0; t < 2; t++) {
            if (x->size[s] == 0 || y->size[t] == 0) continue;
            sum->part[s ^ t] += (s & t ? -1 : 1) * x->part[s] * y->part[t];
            sum->size[s ^ t] += x->size[s] * y->size[t];
        }
}

static number *numbers_of(gl_matrix x, int64_t batch, int64_t rows, int64_t cols) {
    number *all = calloc(batch * rows * cols + 1, sizeof *all);
    if (!all) abort();
    for (int64_t at = 0; x.data && at < batch * rows * cols; at++)
        all[at] = number_at(x, at / cols / rows, at / cols % rows, at % cols);
    return all;
}

static bool is_written(const gl_gemm_problem *p, int64_t i, int64_t j) {
    return !p->triangle || (p->triangle == GL_UPPER ? i <= j : i >= j);
}

static void work_out(product *t) {
    const gl_gemm_problem *p = &t->p;
    const gl_epilogue *e = &p->epilogue;
    number *a = numbers_of(p->a, p->batch, p->m, p->k);
    number *b = numbers_of(gl_matrix_transposed(p->b), p->batch, p->n, p->k);
    number *c = numbers_of(t->c.view, p->batch, p->m, p->n);
    number alpha = scalar(e->alpha, e->alpha_imag), beta = scalar(e->beta, e->beta_imag);
    t->exact = numbers_of(e->bias, p->batch, p->m, p->n);
    for (int64_t at = 0; at < size_of(&t->out); at++) {
        int64_t row = at / p->n, i = row % p->m, j = at % p->n, column = row / p->m * p->n + j;
        bool real = p->symmetry == GL_HERMITIAN && i == j;
        number sum = scalar(0, 0);
        for (int64_t l = 0; l < p->k; l++)
            add_product(&sum, &a[row * p->k + l], &b[column * p->k + l]);
        if (real) sum.part[1] = sum.size[1] = 0;
        add_product(&t->exact[at], &alpha, &sum);
        add_product(&t->exact[at], &beta, &c[at]);
        if (real && p->triangle) t->exact[at].part[1] = t->exact[at].size[1] = 0;
    }
    free(a), free(b), free(c);
}

static operand any_operand(gl_dtype t, layout limit, int64_t batch, int64_t rows, int64_t cols) {
    operand o =
        random_operand(t, (layout)random_below(random_below(2) ? 2 : limit), batch, rows, cols);
    o.view.conj = gl_dtype_is_complex(t) && random_below(3) == 0;
    return o;
}

/* Gives an addend the product's symmetry; or, for a triangle, NaN wherever that may be. */
static void shape_addend(const operand *o, const gl_gemm_problem *p, bool is_c) {
    int64_t size = gl_dtype_size(o->view.dtype), part = size / parts_of(o->view.dtype);
    bool conj = p->symmetry == GL_HERMITIAN && part < size;
    for (int64_t at = 0; at < size_of(o); at++) {
        int64_t i = at / p->n % p->m, j = at % p->n;
        char *x = element_of(o, at);
        if (i == j && conj) memset(x + part, p->triangle && is_c ? 0xff : 0, part);
        if (!is_written(p, i, j)) memset(x, 0xff, size);
        if (p->triangle || i <= j) continue;
        memcpy(x, element_of(o, at + (j - i) * (p->n - 1)), size);
        if (conj) x[size - 1] ^= (char)0x80;
    }
}

static void choose_scalar(double *re, double *im, bool may_be_complex) {
    int64_t kind = random_below(may_be_complex ? 4 : 2);
    *re = kind == 0 ? 1 : kind == 3 ? 0 : -0.75, *im = kind < 2 ? 0 : 1.25;
}

/* Whether the result must have the symmetry of the sums. */
static bool choose_epilogue(product *t, const gl_dtype *types) {
    gl_gemm_problem *p = &t->p;
    bool plain = random_below(2),
         mirrored = p->symmetry && (plain || p->triangle || random_below(2));
    bool complex_scalars =
        gl_dtype_is_complex(types[GL_OUT]) && !(mirrored && p->symmetry == GL_HERMITIAN);
    t->in_place = !plain && random_below(2);
    layout limit = mirrored ? OUTPUT_LAYOUTS : INPUT_LAYOUTS;
    t->out = poisoned(types[GL_OUT], (layout)random_below(random_below(2) ? 2 : OUTPUT_LAYOUTS),
                      p->batch, p->m, p->n);
    t->c = any_operand(types[t->in_place ? GL_OUT : GL_C], limit, p->batch, p->m, p->n);
    t->bias = any_operand(types[GL_BIAS], limit, p->batch, p->m, p->n);
    if (t->in_place) t->c.view.conj = false;
    if (mirrored) shape_addend(&t->c, p, true), shape_addend(&t->bias, p, false);

    gl_epilogue e = {.out = t->out.view};
    if (p->k > 0) choose_scalar(&e.alpha, &e.alpha_imag, complex_scalars && random_below(2));
    if (t->in_place || (!plain && random_below(2))) {
        e.c = t->in_place ? e.out : t->c.view;
        choose_scalar(&e.beta, &e.beta_imag, complex_scalars);
    }
    if (!plain && random_below(2)) e.bias = t->bias.view;
    p->epilogue = e;
    return mirrored && !p->triangle;
}

static void choose_factors(product *t, const gl_dtype *types, bool symmetric) {
    gl_gemm_problem *p = &t->p;
    t->a = any_operand(types[GL_A], INPUT_LAYOUTS, p->batch, p->m, p->k + !p->k);
    t->b = any_operand(types[GL_B], INPUT_LAYOUTS, p->batch, symmetric ? 1 : p->k + !p->k, p->n);
    p->a = t->a.view, p->b = symmetric ? gl_matrix_transposed(p->a) : t->b.view;
    if (symmetric) {
        bool hermitian = gl_dtype_is_complex(types[GL_OUT]) && random_below(3);
        p->symmetry = hermitian ? GL_HERMITIAN : GL_SYMMETRIC;
        p->triangle = random_below(2) ? GL_WHOLE : random_below(2) ? GL_UPPER : GL_LOWER;
        if (hermitian && gl_dtype_is_complex(p->a.dtype)) p->b.conj = !p->a.conj;
    }
    if (p->k == 0) p->a.data = p->b.data = NULL;
    if (p->k == 0 || random_below(8)) return;
    /* One infinity, in a real part. */
    const operand *o = symmetric || random_below(2) ? &t->a : &t->b;
    void *x = element_of(o, random_below(size_of(o)));
    if (gl_part_dtype(o->view.dtype) == GL_F32) *(float *)x = INFINITY;
    if (gl_part_dtype(o->view.dtype) == GL_F64) *(double *)x = INFINITY;
}

/* Returns the result, and leaves `out` poisoned. */
static number *run(const product *t, const char *kernel, int threads) {
    const gl_gemm_problem *p = &t->p;
    int64_t size = gl_dtype_size(t->out.view.dtype);
    for (int64_t at = 0; t->in_place && at < size_of(&t->out); at++)
        memcpy(element_of(&t->out, at), element_of(&t->c, at), size);
    gl_cpu cpu = gl_cpu_facts();
    cpu.threads = threads;
    cpu.l2_bytes = 256 << 10; /* so that small cases have several blocks */
    gl_cpu_gemm_plan plan;
    CHECK(gl_plan_cpu_gemm(p, &cpu, kernel, &plan) == GL_OK && gl_cpu_gemm(&plan) == GL_OK);
    gl_cpu_empty_cache(); /* or a larger block would hide an overrun from the sanitizer */
    number *result = numbers_of(t->out.view, p->batch, p->m, p->n);
    /* The other triangle is made to look like a gap, if it was not written. */
    for (int64_t at = 0; at < size_of(&t->out); at++)
        if (is_written(p, at / p->n % p->m, at % p->n)) memset(element_of(&t->out, at), 0xff, size);
    CHECK(is_poisoned(&t->out));
    return result;
}

static bool same(double x, double y) { return x == y || (isnan(x) && isnan(y)); }

/* The accuracy contract for zero-mean data, and half a unit of the result type. */
static int64_t count_wrong(const product *t, const number *result) {
    const gl_gemm_problem *p = &t->p;
    gl_dtype out = p->epilogue.out.dtype;
    double bound =
        (16 + 4 * sqrt(2 * (double)p->k)) * power_of_two(-1 - fraction_bits(gl_gemm_sum_dtype(p)));
    int64_t wrong = 0;
    for (int64_t at = 0; at < size_of(&t->out); at++)
        for (int s = 0; s < 2 && is_written(p, at / p->n % p->m, at % p->n); s++) {
            double x = result[at].part[s], exact = t->exact[at].part[s];
            double tolerance = bound * t->exact[at].size[s] + (out == GL_F16 ? 0x1p-25 : 0) +
                               fabs(exact) * power_of_two(-1 - fraction_bits(out));
            wrong += isfinite(exact) ? !(fabs(x - exact) <= tolerance) : !same(x, exact);
        }
    return wrong;
}

static int64_t count_asymmetric(const gl_gemm_problem *p, const number *result) {
    int64_t wrong = 0;
    for (int64_t at = 0; at < p->batch * p->m * p->n; at++) {
        int64_t i = at / p->n % p->m, j = at % p->n;
        const double *x = result[at].part, *y = result[at + (j - i) * (p->n - 1)].part;
        wrong += !same(x[0], y[0]) || !same(x[1], p->symmetry == GL_HERMITIAN ? -y[1] : y[1]);
    }
    return wrong;
}

static void check_route(const product *t, const char *kernel, bool mirrored) {
    const gl_gemm_problem *p = &t->p;
    number *alone = run(t, kernel, 1);
    int64_t wrong = count_wrong(t, alone), size = size_of(&t->out);
    CHECK(wrong == 0);
    CHECK(!mirrored || count_asymmetric(p, alone) == 0);
    if (wrong)
        printf("%s, %s: %ld wrong at m = %ld, n = %ld, k = %ld, of %s and %s\n", gl_cpu_isa(),
               kernel ? kernel : "auto", (long)wrong, (long)p->m, (long)p->n, (long)p->k,
               gl_dtype_name(p->a.dtype), gl_dtype_name(p->b.dtype));
    if (mirrored && gl_only_scales(&p->epilogue) && p->epilogue.alpha == 1) {
        fesetround(FE_UPWARD); /* under which x - y is not the negative of y - x */
        number *rounded_up = run(t, kernel, 1);
        fesetround(FE_TONEAREST);
        CHECK(p->epilogue.out.dtype != gl_dtype_of_sums(p) || count_asymmetric(p, rounded_up) == 0);
        free(rounded_up);
    }
    if (size * p->k > 20000) {
        number *shared = run(t, kernel, 2 + (int)random_below(6));
        for (int64_t at = wrong = 0; at < size; at++)
            for (int s = 0; s < 2; s++) wrong += !same(alone[at].part[s], shared[at].part[s]);
        CHECK(wrong == 0);
        free(shared);
    }
    free(alone);
}

/* Most often all types agree, as the fast paths need. A symmetric product may be real. */
static void check_product(int64_t batch, int64_t m, int64_t n, int64_t k, bool symmetric) {
    bool mixed = random_below(3) == 0, real = symmetric && random_below(3) == 0;
    gl_dtype types[GL_ROLES], common = random_complex_type();
    for (gl_role role = GL_A; role < GL_ROLES; role++) {
        bool is_real = real || (mixed && role != GL_OUT && random_below(2));
        if (mixed) common = random_complex_type();
        types[role] = !is_real ? common : mixed ? random_type() : gl_part_dtype(common);
    }
    product t = {.p = {.m = m, .n = n, .k = k, .batch = batch}};
    choose_factors(&t, types, symmetric);
    bool mirrored = choose_epilogue(&t, types);
    work_out(&t);
    static const char *const routes[] = {"packed", "skinny", "dot"};
    bool small = size_of(&t.out) * k < 20000;
    if (small) check_route(&t, "reference", mirrored);
    for (int i = 0; gl_cpu_isas()[i]; i++) {
        CHECK(gl_cpu_force_isa(gl_cpu_isas()[i]) == GL_OK);
        check_route(&t, NULL, mirrored);
        if (gl_max(m, gl_max(n, k)) <= 16) check_route(&t, "tiny", mirrored);
        check_route(&t, routes[random_below(3)], mirrored);
    }
    free(t.a.memory), free(t.b.memory), free(t.c.memory), free(t.bias.memory), free(t.out.memory);
    free(t.exact);
}

static int64_t random_side(int64_t most) { return 1 + random_below(random_below(4) ? most : 3); }

static void check_random(int count, int64_t batch, int64_t side, int64_t k) {
    for (int i = 0; i < count; i++) {
        int64_t m = random_side(side), n = i % 2 ? m : random_side(side);
        check_product(random_side(batch), m, n, random_side(k + 1) - (i % 4 < 2), i % 2);
    }
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    static const int64_t shapes[][4] = {
        {1, 53, 75, 300},  {1, 1, 2100, 30}, {1, 5, 600, 60},  {1, 600, 3, 70},   {1, 300, 1, 300},
        {1, 1, 1, 40001},  {2, 5, 5, 9000},  {1, 3000, 2, 2},  {1, 4, 3000, 4},   {1000, 3, 3, 3},
        {1, 25, 25, 2100}, {1, 70, 70, 0},   {1, 150, 150, 2}, {1, 139, 139, 70}, {1, 67, 67, 300}};
    for (long round = 0; round < rounds; round++) {
        check_random(400, 12, 8, 8);
        check_random(80, 3, 32, 32);
        check_random(24, 2, 70, 70);
        for (int64_t length = 2; length < 70; length++) { /* each edge of a vector's tiles */
            check_product(1, length, 1, 1 + random_side(20), false);
            check_product(1, 1, length, 1 + random_side(20), false);
        }
        for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
            check_product(shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3],
                          shapes[i][1] == shapes[i][2]);
    }
    return check_result();
}
