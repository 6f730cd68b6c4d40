#include "dropin/routine.h"

/* Fortran's routines have a hidden argument for each option. */
int gl_words_of(const gl_blas_call *call, intptr_t words[GL_MOST_WORDS]) {
    enum { MOST_HIDDEN = 4 };
    gl_argument_list list = call->arguments;
    int count = (int)gl_min(list.taken + MOST_HIDDEN, GL_MOST_WORDS);
    list.taken = 0;
    for (int i = 0; i < count; i++) words[i] = gl_next(&list);
    return count;
}

/* A routine ignores any arguments that it lacks. */
static void run_original(const void *context, bool only_the_rest) {
    const gl_blas_call *call = context;
    if (only_the_rest) return;
    gl_argument_list list = call->arguments;
    intptr_t w[GL_MOST_WORDS] = {0};
    gl_words_of(call, w);
#define EIGHT(x) x, x, x, x, x, x, x, x
    void (*routine)(EIGHT(intptr_t), EIGHT(intptr_t), EIGHT(intptr_t), double, double);
    *(void **)&routine = call->original;
    routine(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13],
            w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22], w[23],
            list.registers->floats[0].f64, list.registers->floats[1].f64);
}

gl_original gl_original_of(const gl_blas_call *call) {
    return (gl_original){gl_key_of(call), run_original, call};
}

static bool apply(int64_t operation, gl_blas_matrix *x) {
    x->row_major ^= operation != GL_NO_TRANS;
    x->conj = operation == GL_CONJ_TRANS;
    return operation >= GL_NO_TRANS && operation <= GL_CONJ_TRANS;
}

bool gl_apply_options(const gl_routine *routine, int64_t first, int64_t second,
                      gl_blas_product *product) {
    if (!routine->symmetry) return apply(first, &product->a) && apply(second, &product->b);
    if (first != GL_UPPER && first != GL_LOWER) return false;
    product->triangle = (gl_triangle)first;
    product->b = product->a;
    int mirror = routine->symmetry == GL_HERMITIAN ? GL_CONJ_TRANS : GL_TRANS;
    if (second == GL_NO_TRANS) return apply(mirror, &product->b);
    return apply(second, &product->a) && (second == mirror || !gl_dtype_is_complex(routine->dtype));
}

static bool has_valid_ld(gl_blas_matrix x, int64_t rows, int64_t cols) {
    return x.ld >= gl_max(1, x.row_major ? cols : rows);
}

static gl_matrix view(gl_blas_matrix x, int64_t batch, int64_t rows, int64_t cols) {
    int64_t rs = x.row_major ? x.ld : 1, cs = x.row_major ? 1 : x.ld;
    return (gl_matrix){.data = (void *)x.data,
                       .rs = rows > 1 ? rs : 0,
                       .cs = cols > 1 ? cs : 0,
                       .bs = batch > 1 ? x.stride : 0,
                       .dtype = x.dtype,
                       .conj = x.conj && gl_dtype_is_complex(x.dtype)};
}

const char *gl_make_offer(const gl_blas_call *call, const gl_blas_product *product,
                          gl_offer *offer) {
    int64_t m = call->m, n = call->n, k = call->k, batch = call->batch;
    if ((m | n | k | batch) < 0 || !has_valid_ld(product->a, m, k) ||
        !has_valid_ld(product->b, k, n) || !has_valid_ld(product->c, m, n) ||
        !has_valid_ld(product->out, m, n))
        return GL_ILLEGAL;
    if (m == 0 || n == 0 || batch == 0) return GL_EMPTY;
    if (gl_scalar_is(product->alpha, 0)) k = 0;
    bool adds = !gl_scalar_is(product->beta, 0);
    if (!product->out.data || (adds && !product->c.data) ||
        (k > 0 && !(product->a.data && product->b.data)))
        return GL_ILLEGAL;
    double size = (double)batch * (double)m * (double)n * (double)gl_max(k, 1);
    if (size > 0x1p60) return GL_TOO_LARGE; /* for the planners' arithmetic */

    gl_gemm_problem p = {m,
                         n,
                         k,
                         batch,
                         {.dtype = product->a.dtype},
                         {.dtype = product->b.dtype},
                         .epilogue = {.out = view(product->out, batch, m, n),
                                      .alpha = k > 0 ? product->alpha.real : 0,
                                      .alpha_imag = k > 0 ? product->alpha.imag : 0,
                                      .beta = product->beta.real,
                                      .beta_imag = product->beta.imag,
                                      .activation = product->activation},
                         .precision = product->precision,
                         .symmetry = call->routine->symmetry,
                         .triangle = product->triangle};
    if (k > 0) {
        p.a = view(product->a, batch, m, k);
        p.b = view(product->b, batch, k, n);
    }
    if (adds) p.epilogue.c = view(product->c, batch, m, n);
    if (product->bias.data) p.epilogue.bias = view(product->bias, batch, m, 1);
    *offer =
        (gl_offer){product->out.row_major ? p : gl_gemm_transposed(&p), .always = call->always};
    return 0;
}
