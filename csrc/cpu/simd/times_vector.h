/* A matrix that is in cache times one vector. Short rows or columns leave so little arithmetic that
 * a gl_block would cost as much, and a lone vector leaves registers for taller tiles. */

#define MOST_VECTORS 8

/* `vectors` registers of outputs, down the columns. Sums keep the order that `multiply` gives. */
INLINE void TYPED(down_columns)(bool paired, int vectors, bool ragged, const gl_vector_block *q,
                                int64_t top, int64_t bottom) {
    vec sums[MOST_VECTORS][2] = {0};
    mask last = TYPED(first)(ragged ? bottom - top - (vectors - 1) * LANES : LANES);
    const real *a = (const real *)q->a + top, *x = q->x;
    int64_t pitch = q->pitch * (1 + paired);
    for (int64_t left = q->k; left > 0; left--, a += pitch, x += 1 + paired) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            bool partly = ragged && v == vectors - 1;
            vec column = paired
                             ? TYPED(load_once)(SUM_DTYPE, (const char *)a, v * LANES, partly, last)
                             : TYPED(load)(a + v * LANES, partly, last);
            UNROLLED for (int part = 0; part <= paired; part++) sums[v][part] =
                TYPED(fma)(TYPED(splat)(x[part]), column, sums[v][part]);
        }
    }
    const gl_block x_by_a = {.a.conj = q->conj_x, .b.conj = q->conj_a, .real_a = q->real_x};
    TYPED(joining) j = TYPED(plan_joining)(&x_by_a);
    vec alpha = TYPED(splat)((real)q->alpha);
    real *y = (real *)q->y + top;
    UNROLLED for (int v = 0; v < vectors; v++) {
        vec sum = paired ? TYPED(join)(j, sums[v][0], sums[v][1]) : sums[v][0];
        TYPED(store)(y + v * LANES, ragged && v == vectors - 1, last,
                     TYPED(fma)(alpha, sum, (vec){0}));
    }
}

INLINE void TYPED(by_columns)(bool paired, const gl_vector_block *q) {
    const int most = paired && TILE_VECTORS == 2 ? 4 : MOST_VECTORS;
    int64_t top = 0, bottom = q->m * (1 + paired);
    for (; top + most * LANES <= bottom; top += most * LANES)
        TYPED(down_columns)(paired, most, false, q, top, bottom);
    UNROLLED for (int vectors = 1; vectors <= most; vectors++) {
        if (top < bottom && (bottom - top - 1) / LANES == vectors - 1)
            TYPED(down_columns)(paired, vectors, true, q, top, bottom);
    }
}

INLINE void TYPED(by_rows)(bool paired, const gl_vector_block *v) {
    const gl_block q = {.batch = 1,
                        .m = v->m,
                        .n = 1 + paired,
                        .k = v->k * (1 + paired),
                        .a = {(void *)v->a, v->pitch * (1 + paired), .conj = v->conj_a},
                        .b = {(void *)v->x, .conj = v->conj_x},
                        .dst = {v->y, 1 + paired},
                        .alpha = v->alpha,
                        .real_b = v->real_x};
    if (paired || !TYPED(take_short_rows)(q.a.rs == q.k, &q))
        TYPED(dot_as)(paired ? COMPLEX_DTYPE : SUM_DTYPE, !paired || TILE_VECTORS == 4, &q);
}

OUTLINE void TYPED(real_columns)(const gl_vector_block *q) { TYPED(by_columns)(false, q); }
OUTLINE void TYPED(complex_columns)(const gl_vector_block *q) { TYPED(by_columns)(true, q); }
OUTLINE void TYPED(real_rows)(const gl_vector_block *q) { TYPED(by_rows)(false, q); }
OUTLINE void TYPED(complex_rows)(const gl_vector_block *q) { TYPED(by_rows)(true, q); }

static void TYPED(times_vector)(const gl_vector_block *q) {
    if (q->is_complex)
        (q->by_columns ? TYPED(complex_columns) : TYPED(complex_rows))(q);
    else
        (q->by_columns ? TYPED(real_columns) : TYPED(real_rows))(q);
}

#undef MOST_VECTORS
