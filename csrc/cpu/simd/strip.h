/* The symv kernel: each element loaded serves its own row's sum and its mirror image's. */

#define STRIP_ROWS (2 * TILE_VECTORS)

INLINE void TYPED(strip_step)(int rows, bool partly, mask m, const real *a, int64_t rs,
                              const real *x, real *y, const vec *factors, vec *sums) {
    vec across = TYPED(load)(x, partly, m), down = TYPED(load)(y, partly, m);
    UNROLLED for (int i = 0; i < rows; i++) {
        vec element = TYPED(load)(a + i * rs, partly, m);
        sums[i] = TYPED(fma)(element, across, sums[i]);
        down = TYPED(fma)(element, factors[i], down);
    }
    TYPED(store)(y, partly, m, down);
}

INLINE void TYPED(strip_rows)(int rows, const gl_strip *s, int64_t i, const real *x, real *y) {
    vec factors[STRIP_ROWS], sums[STRIP_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) {
        factors[r] = TYPED(splat)(x[s->row + i + r]);
        sums[r] = (vec){0};
    }
    int64_t whole = s->cols - s->cols % LANES, rs = s->rs;
    const real *a = (const real *)s->a + i * rs, *x_cols = x + s->col;
    real *y_cols = y + s->col;
    mask rest = TYPED(first)(s->cols - whole);
    for (int64_t j = 0; j < whole; j += LANES)
        TYPED(strip_step)(rows, false, rest, a + j, rs, x_cols + j, y_cols + j, factors, sums);
    if (whole < s->cols)
        TYPED(strip_step)(rows, true, rest, a + whole, rs, x_cols + whole, y_cols + whole, factors,
                          sums);
    UNROLLED for (int r = 0; r < rows; r++) y[s->row + i + r] += TYPED(add_lanes)(sums[r]);
}

static void TYPED(strip)(const gl_strip *s) {
    for (int64_t v = 0; v < s->vectors; v++) {
        const real *x = (const real *)s->x + v * s->pitch;
        real *y = (real *)s->y + v * s->pitch;
        int64_t i = 0;
        for (; i + STRIP_ROWS <= s->rows; i += STRIP_ROWS)
            TYPED(strip_rows)(STRIP_ROWS, s, i, x, y);
        for (; i < s->rows; i++) TYPED(strip_rows)(1, s, i, x, y);
    }
}

#undef STRIP_ROWS

/* Row by row, each element of the triangle goes to its own row's sum and to its mirror image's. */
static void TYPED(corner)(const gl_strip *s, bool upper) {
    for (int64_t v = 0; v < s->vectors; v++) {
        const real *x = (const real *)s->x + v * s->pitch + s->row;
        real *y = (real *)s->y + v * s->pitch + s->row;
        for (int64_t i = 0; i < s->rows; i++) {
            const real *row = (const real *)s->a + i * s->rs;
            real sum = row[i] * x[i];
            for (int64_t j = upper ? i + 1 : 0; j < (upper ? s->rows : i); j++) {
                sum += row[j] * x[j];
                y[j] += row[j] * x[i];
            }
            y[i] += sum;
        }
    }
}
