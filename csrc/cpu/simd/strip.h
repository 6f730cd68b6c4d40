/* The symv kernel: each element loaded serves its own row's sum and its mirror image's. */

#define STRIP_ROWS (2 * TILE_VECTORS)

INLINE void TYPED(strip_step)(gl_dtype stored, int rows, bool partly, mask m, const char *a,
                              int64_t rs, const real *x, real *y, const vec *factors, vec *sums) {
    vec across = TYPED(load)(x, partly, m), down = TYPED(load)(y, partly, m);
    UNROLLED for (int i = 0; i < rows; i++) {
        vec element = TYPED(load_as)(stored, a, i * rs, partly, m);
        sums[i] = TYPED(fma)(element, across, sums[i]);
        down = TYPED(fma)(element, factors[i], down);
    }
    TYPED(store)(y, partly, m, down);
}

INLINE void TYPED(strip_rows)(gl_dtype stored, int rows, const gl_strip *s, int64_t i,
                              const real *x, real *y) {
    vec factors[STRIP_ROWS], sums[STRIP_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) {
        factors[r] = TYPED(splat)(x[s->row + i + r]);
        sums[r] = (vec){0};
    }
    int64_t whole = s->cols - s->cols % LANES, rs = s->rs, size = gl_dtype_size(stored);
    const char *a = (const char *)s->a + i * rs * size;
    const real *x_cols = x + s->col;
    real *y_cols = y + s->col;
    mask rest = TYPED(first)(s->cols - whole);
    for (int64_t j = 0; j < whole; j += LANES)
        TYPED(strip_step)(stored, rows, false, rest, a + j * size, rs, x_cols + j, y_cols + j,
                          factors, sums);
    if (whole < s->cols)
        TYPED(strip_step)(stored, rows, true, rest, a + whole * size, rs, x_cols + whole,
                          y_cols + whole, factors, sums);
    UNROLLED for (int r = 0; r < rows; r++) y[s->row + i + r] += TYPED(add_lanes)(sums[r]);
}

INLINE void TYPED(strip_as)(gl_dtype stored, const gl_strip *s) {
    for (int64_t v = 0; v < s->vectors; v++) {
        const real *x = (const real *)s->x + v * s->pitch;
        real *y = (real *)s->y + v * s->pitch;
        int64_t i = 0;
        for (; i + STRIP_ROWS <= s->rows; i += STRIP_ROWS)
            TYPED(strip_rows)(stored, STRIP_ROWS, s, i, x, y);
        for (; i < s->rows; i++) TYPED(strip_rows)(stored, 1, s, i, x, y);
    }
}

static void TYPED(strip)(const gl_strip *s) {
    if (SUM_DTYPE == GL_F32 && s->dtype == GL_F16)
        TYPED(strip_as)(GL_F16, s);
    else if (SUM_DTYPE == GL_F32 && s->dtype == GL_BF16)
        TYPED(strip_as)(GL_BF16, s);
    else
        TYPED(strip_as)(SUM_DTYPE, s);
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
