/* What AMX adds to AVX-512: products of bfloat16 in tile registers.
 *
 * A tile is 16 rows of 16 duos. One of a has a row of a in each; one of b has two terms of 16
 * columns in each. A packed slab is a header, and then two tiles for each GL_AMX_SIDE terms. */
#include "core/float_state.h"
#include "cpu/simd/inline.h"
#include "cpu/simd/isa.h"
#include "cpu/tile_permission.h"

#ifdef __x86_64__
#include <immintrin.h>

BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma,amx-tile,amx-bf16")

#define VECTOR_BYTES 64
#include "cpu/simd/zmm.h"

#include "cpu/simd/exponents.h"
#include "cpu/simd/prefetch.h"

enum { SIDE = GL_AMX_SIDE, HALF = SIDE / 2 };

typedef words tile[HALF];

typedef struct {
    int least_exponent;
    char padding[SIDE * sizeof(float) - sizeof(int)];
    tile tiles[][2];
} slab;

static slab *slab_at(gl_matrix packed, int64_t row) {
    return (slab *)((float *)packed.data + row * packed.rs);
}

/* ---- Packing ---- */

INLINE void transpose(tile x) {
    tile y;
    UNROLLED for (int i = 0; i < HALF; i += 2) {
        y[i] = (words)_mm512_unpacklo_epi32((__m512i)x[i], (__m512i)x[i + 1]);
        y[i + 1] = (words)_mm512_unpackhi_epi32((__m512i)x[i], (__m512i)x[i + 1]);
    }
    UNROLLED for (int i = 0; i < HALF; i += 2) {
        int from = i / 4 * 4 + i / 2 % 2;
        x[i] = (words)_mm512_unpacklo_epi64((__m512i)y[from], (__m512i)y[from + 2]);
        x[i + 1] = (words)_mm512_unpackhi_epi64((__m512i)y[from], (__m512i)y[from + 2]);
    }
    UNROLLED for (int round = 0; round < 2; round++) {
        UNROLLED for (int i = 0; i < HALF / 2; i++) {
            __m512i first = (__m512i)x[i / 4 * 8 + i % 4],
                    second = (__m512i)x[i / 4 * 8 + i % 4 + 4];
            y[i] = (words)_mm512_shuffle_i32x4(first, second, 0x88);
            y[i + HALF / 2] = (words)_mm512_shuffle_i32x4(first, second, 0xdd);
        }
        UNROLLED for (int i = 0; i < HALF; i++) x[i] = y[i];
    }
}

/* The first `count` of 32 values, which may be none, and then zeros. */
INLINE words load_run(const uint16_t *values, int64_t at, int64_t count) {
    if (count <= 0) return (words){0};
    if (count >= SIDE) return (words)_mm512_loadu_si512(values + at);
    return (words)_mm512_maskz_loadu_epi16((1U << count) - 1, values + at);
}

/* One tile, from column `left` on of at most SIDE x SIDE values. */
INLINE void load_tile(tile x, gl_matrix src, int64_t left, int64_t k, int64_t n) {
    UNROLLED for (int i = 0; i < HALF; i++) {
        if (src.rs == 1) {
            x[i] = load_run(src.data, (left + i) * src.cs, left + i < n ? k : 0);
            continue;
        }
        words halves[2];
        UNROLLED for (int odd = 0; odd < 2; odd++) {
            int64_t l = 2 * i + odd;
            words run = load_run(src.data, l * src.rs + left, l < k ? gl_min(n - left, HALF) : 0);
            halves[odd] = extend((shorts)_mm512_castsi512_si256((__m512i)run));
        }
        x[i] = halves[0] | halves[1] << 16;
    }
}

INLINE void pack_square(slab *s, int64_t step, gl_matrix src, int64_t k, int64_t n, bool is_a) {
    __m512i least = no_magnitudes();
    for (int half = 0; half < 2; half++) {
        tile x;
        load_tile(x, src, half * (int64_t)HALF, k, n);
        if ((src.rs == 1) != is_a) transpose(x);
        UNROLLED for (int i = 0; i < HALF; i++) {
            least = keep_least(least, x[i]);
            s->tiles[step][half][i] = x[i];
        }
    }
    int exponent = least_exponent(least);
    if (step == 0 || exponent < s->least_exponent) s->least_exponent = exponent;
}

OUTLINE void pack_edge(slab *s, int64_t step, gl_matrix src, int64_t k, int64_t n, bool is_a) {
    uint16_t gathered[SIDE][SIDE];
    if (src.rs != 1 && src.cs != 1) {
        for (int64_t l = 0; l < k; l++)
            for (int64_t j = 0; j < n; j++)
                gathered[l][j] = ((const uint16_t *)src.data)[l * src.rs + j * src.cs];
        src.data = gathered, src.rs = SIDE, src.cs = 1;
    }
    pack_square(s, step, src, k, n, is_a);
}

static void pack(gl_matrix dst, gl_matrix src, int64_t k, int64_t n, bool is_a) {
    int64_t steps = gl_ceil_div(k, SIDE), slabs = gl_ceil_div(n, SIDE);
    bool along_k = src.rs == 1; /* squares are taken in the order of memory */
    for (int64_t outer = 0; outer < (along_k ? slabs : steps); outer++)
        for (int64_t inner = 0; inner < (along_k ? steps : slabs); inner++) {
            int64_t step = along_k ? inner : outer, l = step * SIDE;
            int64_t j = (along_k ? outer : inner) * SIDE;
            gl_matrix from = src;
            from.data = (uint16_t *)src.data + l * src.rs + j * src.cs;
            if (l + SIDE > k || j + SIDE > n || (!along_k && src.cs != 1))
                pack_edge(slab_at(dst, j), step, from, gl_min(k - l, SIDE), gl_min(n - j, SIDE),
                          is_a);
            else
                pack_square(slab_at(dst, j), step, from, SIDE, SIDE, is_a);
        }
}

/* ---- Products ---- */

typedef floats square[SIDE][2];

/* GCC's tile intrinsics do not say that they touch memory. */
INLINE void order_memory(void) { __asm__ volatile("" ::: "memory"); }

INLINE void prefetch_lines(cursor *c, int64_t most) {
    for (; most > 0 && c->cache_lines > 0; most--, c->cache_lines--) prefetch_line(c);
}

/* Each step prefetches `share` lines, of `own` first. */
INLINE void add_in_tiles(square sums, const slab *a, const slab *b, int64_t steps, cursor *own,
                         cursor *next, int64_t share) {
    order_memory();
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t step = 0; step < steps; step++) {
        _tile_loadd(4, a->tiles[step][0], sizeof(words));
        _tile_stream_loadd(6, b->tiles[step][0], sizeof(words));
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, b->tiles[step][1], sizeof(words));
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a->tiles[step][1], sizeof(words));
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
        prefetch_lines(own, 4);
        prefetch_lines(next, share);
    }
    _tile_stored(0, &sums[0][0], sizeof sums[0]);
    _tile_stored(1, &sums[0][1], sizeof sums[0]);
    _tile_stored(2, &sums[HALF][0], sizeof sums[0]);
    _tile_stored(3, &sums[HALF][1], sizeof sums[0]);
    order_memory();
}

/* The same bits in float32's own arithmetic, for `m` rows: a tile adds the even and the odd terms
 * of a step apart, and then both to its sums. */
OUTLINE void add_widened(square sums, const slab *a, const slab *b, int64_t m, int64_t duos) {
    enum { ROWS = 4 };
    memset(sums, 0, sizeof(square));
    for (int64_t step = 0; duos > 0; step++, duos -= HALF) {
        floats rows[SIDE][2], terms[SIDE][2]; /* even terms, and then odd ones */
        for (int i = 0; i < SIDE; i++) {
            words x = a->tiles[step][i / HALF][i % HALF], y = b->tiles[step][i / HALF][i % HALF];
            rows[i][0] = (floats)(x << 16), rows[i][1] = (floats)(x & 0xffff0000);
            terms[i][0] = (floats)(y << 16), terms[i][1] = (floats)(y & 0xffff0000);
        }
        for (int top = 0; top < m; top += ROWS) {
            floats parts[ROWS][2][2] = {0};
#pragma GCC unroll 4
            for (int64_t l = 0; l < gl_round_up(gl_min(duos, HALF), 4); l++) {
                UNROLLED for (int at = 0; at < 4 * ROWS; at++) {
                    int i = at / 4, odd = at / 2 % 2, half = at % 2;
                    parts[i][half][odd] = fma_f32(_mm512_set1_ps(rows[top + i][odd][l]),
                                                  terms[half * HALF + l][odd], parts[i][half][odd]);
                }
            }
            UNROLLED for (int at = 0; at < 2 * ROWS; at++) sums[top + at / 2][at % 2] +=
                parts[at / 2][at % 2][0] + parts[at / 2][at % 2][1];
        }
    }
}

INLINE void store_square(const gl_block *q, float *dst, square sums, int64_t rows, int64_t cols) {
    floats alpha = _mm512_set1_ps((float)q->alpha), beta = _mm512_set1_ps(q->negate ? -1 : 1);
    for (int64_t j = 0; j < cols; j += HALF) {
        mask m = first_words(gl_min(cols - j, HALF));
        for (int64_t i = 0; i < rows; i++) {
            float *at = dst + i * q->dst.rs + j;
            floats x = sums[i][j / HALF];
            if (q->add) x = fma_f32(beta, (floats)load_words(at, m), x);
            store_words(at, m, (words)fma_f32(alpha, x, (floats){0}));
        }
    }
}

static void multiply(const gl_block *block) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {HALF, HALF, HALF, HALF, HALF, HALF, HALF, HALF}};
    const gl_block q = *block; /* which no store can change */
    int64_t steps = gl_ceil_div(q.k, HALF);
    cursor next = cursor_over(q.next);
    int64_t share =
        gl_ceil_div(next.cache_lines, gl_ceil_div(q.m, SIDE) * gl_ceil_div(q.n, SIDE) * steps);
    bool has_tiles = gl_may_use_tiles();
    if (has_tiles) _tile_loadconfig(&shapes);
    for (int64_t i = 0; i < q.m; i += SIDE)
        for (int64_t j = 0; j < q.n; j += SIDE) {
            const slab *a = slab_at(q.a, i), *b = slab_at(gl_matrix_transposed(q.b), j);
            float *dst = (float *)q.dst.data + i * q.dst.rs + j;
            int64_t rows = gl_min(q.m - i, SIDE), cols = gl_min(q.n - j, SIDE);
            cursor own = cursor_over((gl_region){(uintptr_t)dst, rows, cols * 4, q.dst.rs * 4});
            square sums;
            if (has_tiles && is_faithful(a->least_exponent, b->least_exponent))
                add_in_tiles(sums, a, b, steps, &own, &next, share);
            else
                add_widened(sums, a, b, rows, q.k);
            store_square(&q, dst, sums, rows, cols);
        }
    if (has_tiles) _tile_release(); /* or else each switch of threads would save 8 KiB more */
}

const gl_amx_kernels gl_amx = {pack, multiply};

END_TARGET
#endif
