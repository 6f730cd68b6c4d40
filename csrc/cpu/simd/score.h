/* The kernels of a search for nearest neighbours. */

#define SCORE_ROWS 4

/* One or two vectors, each against SCORE_ROWS others. */
typedef struct {
    bool distances;
    int count;
    const real *ones[2], *rows[SCORE_ROWS];
    mask rest;
} TYPED(scoring);

INLINE void TYPED(score_step)(const TYPED(scoring) * s, int64_t l, bool partly, vec *sums) {
    vec x[2];
    UNROLLED for (int j = 0; j < s->count; j++) x[j] = TYPED(load)(s->ones[j] + l, partly, s->rest);
    UNROLLED for (int i = 0; i < SCORE_ROWS; i++) {
        vec y = TYPED(load_once)(SUM_DTYPE, (const char *)s->rows[i], l, partly, s->rest);
        UNROLLED for (int j = 0; j < s->count; j++) {
            vec *sum = sums + j * SCORE_ROWS + i, gap = x[j] - y;
            *sum = s->distances ? TYPED(fma)(gap, gap, *sum) : TYPED(fma)(x[j], y, *sum);
        }
    }
}

/* Every pair is summed in the same order, wherever it stands. */
INLINE void TYPED(score_rows)(const TYPED(scoring) * s, int64_t d, bool cold, double *costs,
                              int64_t pitch) {
    vec sums[2 * SCORE_ROWS];
    UNROLLED for (int i = 0; i < 2 * SCORE_ROWS; i++) sums[i] = (vec){0};
    int64_t l = 0, whole = d & -LANES, ahead = gl_max(4096, SCORE_ROWS * d * (int64_t)sizeof(real));
    for (; cold && l < whole; l += LANES) {
        /* In the order of memory, which the hardware cannot make out from four short streams. */
        UNROLLED for (int at = 0; at < SCORE_ROWS * VECTOR_BYTES; at += CACHE_LINE_BYTES)
            prefetch(s->rows[0], SCORE_ROWS * l * (int64_t)sizeof(real) + at + ahead);
        TYPED(score_step)(s, l, false, sums);
    }
    for (; l < whole; l += LANES) TYPED(score_step)(s, l, false, sums);
    if (l < d) TYPED(score_step)(s, l, true, sums);

    TYPED(total_each)(sums, s->count * SCORE_ROWS);
    UNROLLED for (int at = 0; at < s->count * SCORE_ROWS; at += 2) {
        two_doubles pair = {sums[at / LANES][at % LANES], sums[at / LANES][at % LANES + 1]};
        if (!s->distances) pair = -pair;
        memcpy(costs + at / SCORE_ROWS * pitch + at % SCORE_ROWS, &pair, sizeof pair);
    }
}

INLINE void TYPED(score_as)(bool distances, gl_rows ones, gl_rows x, const int32_t *picks,
                            double *costs, int64_t pitch) {
    TYPED(scoring)
    s = {distances,
         (int)ones.count,
         {ones.data, (const real *)ones.data + ones.rs},
         .rest = TYPED(first)(x.d % LANES)};
    for (int64_t first = 0; first < x.count; first += SCORE_ROWS) {
        UNROLLED for (int i = 0; i < SCORE_ROWS; i++) {
            int64_t at = gl_min(first + i, x.count - 1);
            s.rows[i] = (const real *)x.data + (picks ? picks[at] : at) * x.rs;
        }
        TYPED(score_rows)(&s, x.d, x.cold, costs + first, pitch);
    }
}

static void TYPED(score)(bool distances, const void *one, const gl_rows *x, const int32_t *picks,
                         double *costs) {
    gl_rows ones = {(void *)one, .count = 1};
    if (distances)
        TYPED(score_as)(true, ones, *x, picks, costs, 0);
    else
        TYPED(score_as)(false, ones, *x, picks, costs, 0);
}

static void TYPED(score_two)(bool distances, const gl_rows *two, const gl_rows *x, double *costs,
                             int64_t pitch) {
    gl_rows ones = {two->data, two->rs, .count = 2};
    if (distances)
        TYPED(score_as)(true, ones, *x, NULL, costs, pitch);
    else
        TYPED(score_as)(false, ones, *x, NULL, costs, pitch);
}

static void TYPED(standardise)(void *dst, const gl_rows *rows, const void *centre,
                               const double *lengths) {
    gl_rows x = *rows;
    mask rest = TYPED(first)(x.d % LANES);
    for (int64_t i = 0; i < x.count; i++) {
        const real *in = (const real *)x.data + i * x.rs, *c = centre;
        real *out = (real *)dst + i * x.d;
        vec length = TYPED(splat)(c ? 1 : (real)lengths[i]);
        int64_t l = 0;
        for (; l + LANES <= x.d; l += LANES) {
            vec y = TYPED(load)(in + l, false, rest);
            y = c ? y - TYPED(load)(c + l, false, rest) : y / length;
            TYPED(store)(out + l, false, rest, y);
        }
        if (l == x.d) continue;
        vec y = TYPED(load)(in + l, true, rest);
        TYPED(store)(out + l, true, rest, c ? y - TYPED(load)(c + l, true, rest) : y / length);
    }
}

/* A bit for the first word of each lane that passes. */
INLINE unsigned TYPED(passing)(const real *sums, vec size, const real *weights, const real *limits,
                               bool partly, mask m) {
    vec least = TYPED(fma)(size, TYPED(load)(weights, partly, m), TYPED(load)(sums, partly, m));
    unsigned firsts = (sizeof(real) == 4 ? 0xffff : 0x5555) >> (16 - WORDS);
    return ~sign_bits((words)(least > TYPED(load)(limits, partly, m))) & firsts;
}

static int64_t TYPED(sift)(const void *row, double size, const void *weights, const void *limits,
                           int64_t count, int32_t *picks) {
    const real *sums = row, *w = weights, *top = limits;
    vec sizes = TYPED(splat)((real)size);
    mask rest = TYPED(first)(count % LANES);
    int64_t found = 0;
    for (int64_t i = 0, next = 0; i < count; i = next) {
        uint64_t bits = 0;
        if (i + 4 * LANES <= count) {
            UNROLLED for (int v = 0; v < 4; v++, next += LANES) bits |=
                (uint64_t)TYPED(passing)(sums + next, sizes, w + next, top + next, false, rest)
                << v * WORDS;
        } else if (i + LANES <= count) {
            bits = TYPED(passing)(sums + i, sizes, w + i, top + i, false, rest), next += LANES;
        } else {
            bits = TYPED(passing)(sums + i, sizes, w + i, top + i, true, rest), next = count;
            bits &= (1U << (count - i) * (WORDS / LANES)) - 1;
        }
        for (; bits; bits &= bits - 1)
            picks[found++] = (int32_t)(i + __builtin_ctzll(bits) / (WORDS / LANES));
    }
    return found;
}

#undef SCORE_ROWS
