/* The epilogue's arithmetic. */

/* 1 + exp(x), within a few units in the last place. exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. */
INLINE vec TYPED(one_plus_exp)(vec x) {
    bool wide = sizeof(real) == 8;
    /* Below `low` the sum is 1 anyway, and at `high` the scaling below overflows, as it should. */
    vec low = TYPED(splat)(-50), high = TYPED(splat)(wide ? 711 : 90);
    x = (vec)choose((words)(x < low), (words)low, (words)x);
    x = (vec)choose((words)(x > high), (words)high, (words)x);

    /* Adding this leaves a rounded integer in the low bits, biased to be the exponent of
     * 2^(n-4). */
    vec shift = TYPED(splat)((real)(wide ? 0x1.8p52 + 1023 - 4 : 0x1.8p23 + 127 - 4));
    vec shifted = TYPED(fma)(x, TYPED(splat)((real)1.4426950408889634), shift), n = shifted - shift;
    vec scale = wide ? (vec)((longs)shifted << 52) : (vec)((words)shifted << 23);

    /* ln 2 in two parts, of which the first is short enough to multiply by n exactly. */
    vec r = TYPED(fma)(n, TYPED(splat)((real)-0.693145751953125), x);
    r = TYPED(fma)(n, TYPED(splat)((real)-1.4286068203094173e-06), r);
    int degree = wide ? 13 : 7;
    double coefficient = 16 / (wide ? 6227020800.0 : 5040.0); /* 2^4 / degree! */
    vec series = TYPED(splat)((real)coefficient);
    UNROLLED for (int i = degree; i > 0; i--) {
        coefficient *= i;
        series = TYPED(fma)(series, r, TYPED(splat)((real)coefficient));
    }
    return TYPED(fma)(series, scale, TYPED(splat)(1));
}

INLINE vec TYPED(activate)(gl_activation activation, vec x) {
    if (activation == GL_RELU) return (vec)((words)x & ~(words)(x < 0)); /* NaN fails and stays */
    if (activation == GL_IDENTITY) return x;
    /* (1 + tanh z) / 2 = 1 / (1 + exp(-2z)), which does not cancel for negative x. */
    vec cubic = x * TYPED(fma)(x * (real)0.044715, x, TYPED(splat)(1));
    return x / TYPED(one_plus_exp)(cubic * (real)-1.5957691216057308);
}

/* One row of c or bias. */
typedef struct {
    const real *data; /* null when every column has the value `same` */
    vec same;
} TYPED(addend);

INLINE TYPED(addend) TYPED(addend_row)(const gl_matrix *x, int64_t i) {
    const real *row = x->data ? (real *)x->data + i * x->rs : NULL;
    return (TYPED(addend)){x->cs ? row : NULL, TYPED(splat)(row ? *row : 0)};
}

INLINE vec TYPED(addend_at)(TYPED(addend) x, int64_t j, bool partly, mask m) {
    return x.data ? TYPED(load)(x.data + j, partly, m) : x.same;
}

INLINE void TYPED(combine_rows)(gl_activation activation, const gl_epilogue *e, gl_matrix sums,
                                int64_t rows, int64_t cols) {
    vec alpha = TYPED(splat)((real)e->alpha), beta = TYPED(splat)((real)e->beta);
    mask rest = TYPED(first)(cols % LANES);
    for (int64_t i = 0; i < rows; i++) {
        TYPED(addend) c = TYPED(addend_row)(&e->c, i), bias = TYPED(addend_row)(&e->bias, i);
        const real *sum = (real *)sums.data + i * sums.rs;
        real *out = (real *)e->out.data + i * e->out.rs;
        for (int64_t j = 0; j < cols; j += LANES) {
            bool partly = j + LANES > cols;
            vec added = TYPED(fma)(beta, TYPED(addend_at)(c, j, partly, rest),
                                   TYPED(addend_at)(bias, j, partly, rest));
            vec x = TYPED(fma)(alpha, TYPED(load)(sum + j, partly, rest), added);
            TYPED(store)(out + j, partly, rest, TYPED(activate)(activation, x));
        }
    }
}

static void TYPED(combine)(const gl_epilogue *e, gl_matrix sums, int64_t rows, int64_t cols) {
    switch (e->activation) {
    case GL_IDENTITY: TYPED(combine_rows)(GL_IDENTITY, e, sums, rows, cols); break;
    case GL_RELU: TYPED(combine_rows)(GL_RELU, e, sums, rows, cols); break;
    case GL_GELU: TYPED(combine_rows)(GL_GELU, e, sums, rows, cols); break;
    }
}
