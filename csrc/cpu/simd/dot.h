/* Products whose vectors run along k: each output has a register of its own, added up at the
 * end. */

#define DOT_ROWS 4

INLINE void TYPED(dot_step)(gl_dtype stored, int rows, int cols, bool partly, mask m, const char *a,
                            int64_t a_rs, const real *b, int64_t b_cs, vec sums[][TILE_VECTORS]) {
    vec column[TILE_VECTORS];
    bool paired = stored == COMPLEX_DTYPE;
    UNROLLED for (int j = 0; j < cols; j++) column[j] =
        !paired ? TYPED(load)(b + j * b_cs, partly, m)
        : j % 2 ? TYPED(swap_parts)(column[j - 1])
                : TYPED(load_once)(SUM_DTYPE, (const char *)b, j * b_cs, partly, m);
    UNROLLED for (int i = 0; i < rows; i++) {
        /* Four streams alone would leave a matrix that is not in cache waiting for memory. */
        if (paired && VECTOR_BYTES == 32 && !partly) prefetch(a + i * a_rs * sizeof(real), 2048);
        vec row = paired && cols == 2
                      ? TYPED(load_once)(gl_part_dtype(stored), a, i * a_rs, partly, m)
                      : TYPED(load_as)(gl_part_dtype(stored), a, i * a_rs, partly, m);
        UNROLLED for (int j = 0; j < cols; j++) sums[i][j] = TYPED(fma)(row, column[j], sums[i][j]);
    }
}

/* Lanes whose total is one part of a complex sum, from those of a times b for the real part, and of
 * a times b with its parts exchanged for the imaginary one. */
INLINE vec TYPED(dot_part)(const gl_block *q, vec x, bool imaginary) {
    words kept = imaginary ? TYPED(parts)(!q->real_b, !q->real_a)
                           : TYPED(parts)(true, !q->real_a && !q->real_b);
    words signs = imaginary ? TYPED(signs)(q->b.conj, q->a.conj)
                            : TYPED(signs)(false, q->a.conj == q->b.conj);
    return TYPED(flip)(TYPED(keep)(x, kept), signs);
}

INLINE void TYPED(dot_finish)(gl_dtype stored, int rows, int cols, const gl_block *q,
                              vec sums[][TILE_VECTORS], real *dst) {
    int width = cols + (cols == 3), count = rows * width;
    vec totals[DOT_ROWS * TILE_VECTORS];
    UNROLLED for (int at = 0; at < count; at++) {
        vec x = sums[at / width][gl_min(at % width, cols - 1)];
        totals[at] = stored == COMPLEX_DTYPE ? TYPED(dot_part)(q, x, at % 2) : x;
    }
    TYPED(total_each)(totals, count);
    real alpha = (real)q->alpha;
    if (cols <= 2 && rows > 1 && q->dst.rs == cols) { /* as in a matrix times a vector */
        mask m = TYPED(first)(gl_min(count, LANES));
        UNROLLED for (int at = 0; at < count; at += LANES) {
            vec earlier = q->add ? TYPED(load)(dst + at, count < LANES, m) : (vec){0};
            TYPED(store)(dst + at, count < LANES, m, alpha * (totals[at / LANES] + earlier) + 0);
        }
        return;
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < cols; j++) {
            real *out = dst + i * q->dst.rs + j;
            int at = i * width + j;
            *out = alpha * (totals[at / LANES][at % LANES] + (q->add ? *out : 0)) + 0;
        }
    }
}

INLINE void TYPED(dot_tile)(gl_dtype stored, int rows, int cols, const gl_block *q, const char *a,
                            const real *b, real *dst) {
    vec sums[2 * DOT_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < cols; j++) sums[i][j] = (vec){0};
    }
    int64_t whole = q->k - q->k % LANES, a_rs = q->a.rs, b_cs = q->b.cs,
            size = gl_dtype_size(gl_part_dtype(stored));
    mask rest = TYPED(first)(q->k - whole);
    for (int64_t l = 0; l < whole; l += LANES)
        TYPED(dot_step)(stored, rows, cols, false, rest, a + l * size, a_rs, b + l, b_cs, sums);
    if (whole < q->k)
        TYPED(dot_step)(stored, rows, cols, true, rest, a + whole * size, a_rs, b + whole, b_cs,
                        sums);
    TYPED(dot_finish)(stored, rows, cols, q, sums, dst);
}

INLINE void TYPED(dot_band)(gl_dtype stored, int rows, const gl_block *q, const char *a,
                            const real *b, real *dst) {
    for (int64_t j = 0; j < q->n; j += TILE_VECTORS) {
        const real *columns = b + j * q->b.cs;
        int64_t left = q->n - j;
        bool may_be_odd = stored != COMPLEX_DTYPE;
        if (may_be_odd && left == 1) TYPED(dot_tile)(stored, rows, 1, q, a, columns, dst + j);
#if TILE_VECTORS == 4
        else if (left == 2)
            TYPED(dot_tile)(stored, rows, 2, q, a, columns, dst + j);
        else if (may_be_odd && left == 3)
            TYPED(dot_tile)(stored, rows, 3, q, a, columns, dst + j);
#endif
        else
            TYPED(dot_tile)(stored, rows, TILE_VECTORS, q, a, columns, dst + j);
    }
}

/* A single column leaves registers for `tall` tiles. */
INLINE void TYPED(dot_as)(gl_dtype stored, bool tall, const gl_block *q) {
    int64_t size = gl_dtype_size(gl_part_dtype(stored));
    for (int64_t index = 0; index < q->batch; index++) {
        const char *a = (char *)q->a.data + index * q->a.bs * size;
        const real *b = (real *)q->b.data + index * q->b.bs;
        real *dst = (real *)q->dst.data + index * q->dst.bs;
        int64_t i = 0;
        for (; tall && i + 2 * DOT_ROWS <= q->m; i += 2 * DOT_ROWS)
            TYPED(dot_tile)(stored, 2 * DOT_ROWS, 1 + (stored == COMPLEX_DTYPE), q,
                            a + i * q->a.rs * size, b, dst + i * q->dst.rs);
        for (; i + DOT_ROWS <= q->m; i += DOT_ROWS)
            TYPED(dot_band)(stored, DOT_ROWS, q, a + i * q->a.rs * size, b, dst + i * q->dst.rs);
        for (; i < q->m; i++)
            TYPED(dot_band)(stored, 1, q, a + i * q->a.rs * size, b, dst + i * q->dst.rs);
    }
}

/* Rows far shorter than a register, with no gaps, times a vector. The compiler vectorises this
 * across the rows. */
INLINE void TYPED(short_rows_of)(int k, const gl_block *q) {
    real alpha = (real)q->alpha;
    for (int64_t index = 0, m = q->m; index < q->batch; index++) {
        const real *a = (real *)q->a.data + index * q->a.bs;
        real x[GL_CPU_SHORT_ROW], *dst = (real *)q->dst.data + index * q->dst.bs;
        memcpy(x, (real *)q->b.data + index * q->b.bs, k * sizeof *x);
        for (int64_t i = 0; i < m; i++) {
            real sum = 0;
            UNROLLED for (int l = 0; l < k; l++) sum += a[i * k + l] * x[l];
            dst[i] = alpha * sum + 0;
        }
    }
}

INLINE bool TYPED(take_short_rows)(bool have_no_gaps, const gl_block *q) {
    _Static_assert(GL_CPU_SHORT_ROW == 3, "the lengths below cover it");
    if (have_no_gaps && q->k == 2) return TYPED(short_rows_of)(2, q), true;
    if (have_no_gaps && q->k == 3) return TYPED(short_rows_of)(3, q), true;
    return false;
}

OUTLINE void TYPED(short_rows)(const gl_block *block) {
    const gl_block q = *block;
    TYPED(take_short_rows)(true, &q);
}

/* Where rows are short, adding up their lanes is most of the work, and costs less for more rows. */
OUTLINE void TYPED(dot_column)(const gl_block *block) {
    gl_block q = *block;
    q.n = 1;
    TYPED(dot_as)(SUM_DTYPE, true, &q);
}

OUTLINE void TYPED(dot_pairs)(const gl_block *block) {
    const gl_block q = *block; /* which no store can change */
    TYPED(dot_as)(COMPLEX_DTYPE, TILE_VECTORS == 4 && q.n == 2, &q);
}

static void TYPED(dot)(const gl_block *q) {
    GL_ASSERT_CASES(GL_HALF_DTYPES, 1 << GL_F16 | 1 << GL_BF16);
    if (q->a.dtype == COMPLEX_DTYPE)
        TYPED(dot_pairs)(q);
    else if (q->short_rows)
        TYPED(short_rows)(q);
    else if (q->a.dtype == SUM_DTYPE && q->n == 1 && q->k <= 4 * LANES && q->m >= 4 * DOT_ROWS)
        TYPED(dot_column)(q);
    else if (SUM_DTYPE == GL_F32 && q->a.dtype == GL_F16)
        TYPED(dot_as)(GL_F16, false, q);
    else if (SUM_DTYPE == GL_F32 && q->a.dtype == GL_BF16)
        TYPED(dot_as)(GL_BF16, false, q);
    else
        TYPED(dot_as)(SUM_DTYPE, false, q);
}

#undef DOT_ROWS
