/* GEMM and symv, by every route and instruction set, against sums of twice double's precision. */
#include "core/activation.h"
#include "cpu_operands.h"

typedef struct {
    operand a, b, c, bias, out;
    gl_gemm_problem p;
    bool symmetric, in_place;
    double *exact, *tolerance;
} product;

static layout random_layout(layout limit) {
    return (layout)random_below(random_below(2) ? 2 : limit);
}

/* Adds x * y to `sum`, and what the two roundings lost to `error`. */
static void add_product(double x, double y, double *sum, double *error) {
    volatile double term = x * y; /* must not be fused into the addition */
    double total = *sum + term, taken = total - *sum;
    *error += fma(x, y, -term) + ((*sum - (total - taken)) + (term - taken));
    *sum = total;
}

/* In long double and in forms that do not cancel, so as to judge the negative tail too. */
static double activate(gl_activation activation, long double x) {
    switch (activation) {
    case GL_IDENTITY: break;
    case GL_RELU: x = fmaxl(x, 0); break;
    case GL_GELU: x /= 1 + expl(-sqrtl(8 / M_PIl) * (x + 0.044715L * x * x * x)); break;
    case GL_SILU: x /= 1 + expl(-x); break;
    case GL_GELU_EXACT: x *= erfcl(-x * M_SQRT1_2l) / 2; break;
    }
    return (double)x;
}

/* Tolerances are the accuracy contract's for zero-mean data, and half a unit of the result type,
 * even where it underflows. */
static void work_out(product *t) {
    const gl_gemm_problem *p = &t->p;
    const gl_epilogue *e = &p->epilogue;
    double *a = values_of(&t->a), *b = values_of(&t->b), *c = values_of(&t->c),
           *bias = values_of(&t->bias);
    double unit = power_of_two(-1 - fraction_bits(gl_gemm_sum_dtype(p)));
    t->exact = values_of(&t->out), t->tolerance = values_of(&t->out);
    for (int64_t at = 0; at < size_of(&t->out); at++) {
        int64_t row = at / p->n, j = at % p->n, index = row / p->m;
        double sum = 0, error = 0, size = 0;
        for (int64_t l = 0; l < p->k; l++) {
            double x = t->symmetric && l < row ? a[l * p->k + row] : a[row * p->k + l];
            double y = b[(index * p->k + l) * p->n + j];
            add_product(x, y, &sum, &error);
            size += fabs(x * y);
        }
        double added = e->c.data ? e->beta * c[at] : 0, offset = e->bias.data ? bias[at] : 0;
        t->exact[at] = activate(e->activation, e->alpha * (sum + error) + added + offset);
        size = fabs(e->alpha) * size + fabs(added) + fabs(offset);
        t->tolerance[at] = (16 + 4 * sqrt((double)p->k)) * unit * size +
                           fabs(t->exact[at]) * power_of_two(-1 - fraction_bits(e->out.dtype)) +
                           (e->out.dtype == GL_F16 ? 0x1p-25 : 0x1p-134);
    }
    free(a), free(b), free(c), free(bias);
}

/* Random types, layouts and epilogue. Most of the time all types are `common`, as the fast paths
 * need. */
static product random_product(gl_dtype common, int64_t batch, int64_t m, int64_t n, int64_t k,
                              bool symmetric) {
    gl_dtype types[5];
    bool mixed = random_below(3) == 0, plain = random_below(2);
    for (int i = 0; i < 5; i++) types[i] = mixed ? random_type() : common;
    product t = {.symmetric = symmetric, .in_place = !plain && random_below(3) == 0};
    t.a = random_operand(types[0], random_layout(symmetric ? OUTPUT_LAYOUTS : INPUT_LAYOUTS), batch,
                         m, k + !k);
    t.b = random_operand(types[1], random_layout(INPUT_LAYOUTS), batch, k + !k, n);
    t.out = poisoned(types[2], random_layout(OUTPUT_LAYOUTS), batch, m, n);
    t.c = random_operand(types[t.in_place ? 2 : 3], random_layout(INPUT_LAYOUTS), batch, m, n);
    t.bias = random_operand(types[4], (layout)random_below(INPUT_LAYOUTS), batch, m, n);
    for (int64_t at = 0; symmetric && at < m * m; at++)
        if (at / m > at % m) memset(element_of(&t.a, at), 0xff, gl_dtype_size(types[0]));

    gl_epilogue e = {.out = t.out.view, .alpha = k == 0 ? 0 : random_below(2) ? 1 : -0.75};
    if (t.in_place || (!plain && random_below(2)))
        e.c = t.in_place ? e.out : t.c.view, e.beta = 1.5;
    if (!plain && !symmetric && random_below(2)) e.bias = t.bias.view;
    if (!plain && !symmetric) e.activation = (gl_activation)random_below(GL_ACTIVATION_COUNT);
    t.p = (gl_gemm_problem){m, n, k, batch, t.a.view, t.b.view, .epilogue = e};
    if (k == 0) t.p.a.data = t.p.b.data = NULL;
    return t;
}

static void run(const product *t, const char *kernel, int threads) {
    for (int64_t at = 0; t->in_place && at < size_of(&t->out); at++)
        memcpy(element_of(&t->out, at), element_of(&t->c, at), gl_dtype_size(t->out.view.dtype));
    gl_cpu cpu = gl_cpu_facts();
    cpu.threads = threads;
    cpu.l2_bytes = 256 << 10; /* so that small cases have several blocks */
    if (t->symmetric) {
        gl_cpu_symv_plan plan;
        gl_plan_cpu_symv(&t->p, &cpu, kernel, &plan);
        CHECK(gl_cpu_symv(&t->p, &plan) == GL_OK);
    } else {
        gl_cpu_gemm_plan plan;
        CHECK(gl_plan_cpu_gemm(&t->p, &cpu, kernel, &plan) == GL_OK && gl_cpu_gemm(&plan) == GL_OK);
    }
    gl_cpu_empty_cache(); /* or a larger block would hide an overrun from the sanitizer */
}

static void check_route(const product *t, const char *kernel) {
    run(t, kernel, 1);
    double *alone = values_of(&t->out);
    int64_t wrong = 0, size = size_of(&t->out);
    for (int64_t at = 0; at < size; at++)
        wrong += !(fabs(alone[at] - t->exact[at]) <= t->tolerance[at]);
    CHECK(wrong == 0);
    CHECK(wipe(&t->out));
    if (wrong)
        printf("%s, %s: %ld of %ld wrong at m = %ld, n = %ld, k = %ld\n", gl_cpu_isa(),
               kernel ? kernel : "auto", (long)wrong, (long)size, (long)t->p.m, (long)t->p.n,
               (long)t->p.k);
    if (size * t->p.k > 50000) {
        run(t, kernel, 2 + (int)random_below(6));
        double *shared = values_of(&t->out);
        CHECK(memcmp(alone, shared, size * sizeof *shared) == 0);
        CHECK(wipe(&t->out));
        free(shared);
    }
    free(alone);
}

static void discard(product t) {
    free(t.a.memory), free(t.b.memory), free(t.c.memory), free(t.bias.memory), free(t.out.memory);
    free(t.exact), free(t.tolerance);
}

/* A subnormal number makes a task change from duos to widened values, part of the way through. */
static void check_change_from_duos(int64_t m, int64_t n, int64_t k) {
    product t = random_product(GL_BF16, 1, m, n, k, false);
    const operand *x = random_below(3) ? &t.a : &t.b;
    if (x->view.dtype == GL_BF16) *(uint16_t *)element_of(x, random_below(size_of(x))) = 1;
    work_out(&t);
    check_route(&t, "packed");
    discard(t);
}

static void check_product(int64_t batch, int64_t m, int64_t n, int64_t k, bool symmetric) {
    product t = random_product(random_below(2) ? GL_F32 : random_type(), batch, m, n, k, symmetric);
    work_out(&t);
    if (size_of(&t.out) * k < 200000) check_route(&t, "reference");
    for (int i = 0; gl_cpu_isas()[i]; i++) {
        CHECK(gl_cpu_force_isa(gl_cpu_isas()[i]) == GL_OK);
        check_route(&t, NULL);
        if (symmetric) continue;
        if (gl_max(m, gl_max(n, k)) <= GL_CPU_TINY_SIDE) check_route(&t, "tiny");
        check_route(&t, "packed");
        check_route(&t, "skinny");
        check_route(&t, "dot");
    }
    discard(t);
}

static int64_t random_side(int64_t most) { return 1 + random_below(random_below(3) ? most : 3); }

/* activation(x) for one number, in the sum type of `type`. */
static double activated(gl_activation activation, gl_dtype type, double x) {
    double out = 0;
    gl_gemm_problem p = {1,
                         1,
                         0,
                         1,
                         .a.dtype = type,
                         .b.dtype = type,
                         .epilogue = {.bias = {&x, .dtype = GL_F64},
                                      .out = {&out, .dtype = GL_F64},
                                      .activation = activation}};
    gl_cpu cpu = gl_cpu_facts();
    gl_cpu_gemm_plan plan;
    CHECK(gl_plan_cpu_gemm(&p, &cpu, NULL, &plan) == GL_OK && gl_cpu_gemm(&plan) == GL_OK);
    return out;
}

/* Relative accuracy lasts far into the negative tail. Only gelu rounds its exponential's argument.
 */
static void check_smooth(gl_activation f, gl_dtype type) {
    for (int step = -9 * 16; step <= 9 * 16; step++) {
        double x = step / 16.0, exact = activate(f, x), unit = power_of_two(-fraction_bits(type));
        double rounded = f == GL_GELU ? sqrt(8 / M_PI) * (x + 0.044715 * x * x * x) : 0;
        CHECK(fabs(activated(f, type, x) - exact) <= (4 + 4 * fabs(rounded)) * unit * fabs(exact));
    }
    CHECK(activated(f, type, -0x1p100) == 0 && activated(f, type, f == GL_GELU ? -30 : -800) == 0);
    CHECK(activated(f, type, 0x1p100) == 0x1p100 && activated(f, type, INFINITY) == INFINITY);
    CHECK(isnan(activated(f, type, NAN)));
}

static void check_activations(gl_dtype type) {
    for (gl_activation f = GL_GELU; (int)f < GL_ACTIVATION_COUNT; f++) check_smooth(f, type);
    CHECK(isnan(activated(GL_RELU, type, -NAN)) && activated(GL_RELU, type, -INFINITY) == 0);
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    static const int64_t shapes[][4] = {
        {1, 101, 290, 270}, {1, 1, 4200, 70},  {1, 9, 1100, 130}, {1, 1100, 5, 130},
        {1, 700, 1, 300},   {1, 1, 1, 150001}, {2, 7, 5, 9000},   {1, 9000, 3, 3},
        {1, 30, 70, 2100},  {3000, 3, 3, 3},   {40, 33, 20, 35},  {70, 32, 1, 32},
        {1, 130, 300, 0},   {1, 200, 200, 1},  {1, 9001, 1, 3},   {5, 77, 1, 2},
        {1, 3001, 1, 11},   {1, 3, 4000, 5},   {9, 2, 300, 3}};
    for (long round = 0; round < rounds; round++) {
        for (int i = 0; i < 250; i++)
            check_product(random_side(20), random_side(9), random_side(9), random_side(9) - 1,
                          false);
        for (int i = 0; i < 100; i++)
            check_product(random_side(3), random_side(32), random_side(32), random_side(32), false);
        for (int i = 0; i < 40; i++)
            check_product(random_side(2), random_side(60), random_side(140), random_side(90),
                          false);
        for (int64_t length = 2; length < 140; length++) { /* each edge of a vector's tiles */
            check_product(1, length, 1, 1 + random_side(20), false);
            check_product(1, 1, length, 1 + random_side(20), false);
        }
        for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
            check_product(shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3], false);
        for (int i = 0; i < 60; i++) {
            int64_t n = i < 54 ? random_side(70) : i < 59 ? 256 + random_below(300) : 1100;
            check_product(1, n, random_side(i < 56 ? 35 : 3), n, true);
        }
    }
    for (int i = 0; gl_cpu_isas()[i]; i++) {
        CHECK(gl_cpu_force_isa(gl_cpu_isas()[i]) == GL_OK);
        for (int j = 0; gl_cpu_facts().with_duos && j < 12; j++)
            check_change_from_duos(random_side(110), random_side(200), 1 + random_side(700));
        check_activations(GL_F32);
        check_activations(GL_F64);
    }
    return check_result();
}
