/* The GEMM micro-kernel: a tile of sums stays in registers while elements of a, broadcast, multiply
 * rows of b. Every tile shape sums in the same order, so the cut of a result never shows. */

/* With `ragged`, only the lanes of `last` exist in each row's last vector. */
INLINE void TYPED(tile)(int rows, int vectors, bool ragged, mask last, const gl_block *q,
                        const real *a, const real *b, real *dst) {
    vec sums[GL_CPU_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (vec){0};
    }
    int64_t a_rs = q->a.rs, a_cs = q->a.cs, b_rs = q->b.rs, dst_rs = q->dst.rs, left = q->k;
    do {
        vec row[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            row[v] = TYPED(load)(b + v * LANES, ragged && v == vectors - 1, last);
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            vec factor = TYPED(splat)(a[i * a_rs]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] = TYPED(fma)(factor, row[v], sums[i][v]);
            }
        }
        a += a_cs;
        b += b_rs;
    } while (--left);

    if (q->add) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] +=
                    TYPED(load)(dst + i * dst_rs + v * LANES, ragged && v == vectors - 1, last);
            }
        }
    }
    vec alpha = TYPED(splat)((real)q->alpha);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            TYPED(store)(dst + i * dst_rs + v * LANES, ragged && v == vectors - 1, last,
                         TYPED(fma)(alpha, sums[i][v], (vec){0}));
        }
    }
}

/* Tiles of one shape over rows [top, bottom) of every matrix: all the tiles of full width, or with
 * `ragged` the narrow one that ends each row. */
INLINE void TYPED(tiles)(int rows, int vectors, bool ragged, const gl_block *q, int64_t top,
                         int64_t bottom) {
    int64_t width = TILE_VECTORS * LANES, full = q->n / width;
    int64_t first = ragged ? full : 0, end = ragged ? full + 1 : full;
    mask last = TYPED(first)(ragged ? q->n % width - (vectors - 1) * LANES : LANES);
    for (int64_t index = 0; index < q->batch; index++) {
        const real *a = (real *)q->a.data + index * q->a.bs;
        const real *b = (real *)q->b.data + index * q->b.bs;
        real *dst = (real *)q->dst.data + index * q->dst.bs;
        for (int64_t i = top; i < bottom; i += rows)
            for (int64_t t = first; t < end; t++)
                TYPED(tile)(rows, vectors, ragged, last, q, a + i * q->a.rs, b + t * q->b_panel,
                            dst + i * q->dst.rs + t * width);
    }
}

INLINE void TYPED(band)(int rows, const gl_block *q, int64_t top, int64_t bottom) {
    int64_t width = TILE_VECTORS * LANES;
    if (q->n >= width) TYPED(tiles)(rows, TILE_VECTORS, false, q, top, bottom);
    switch ((q->n % width + LANES - 1) / LANES) {
    case 1: TYPED(tiles)(rows, 1, true, q, top, bottom); break;
    case 2: TYPED(tiles)(rows, 2, true, q, top, bottom); break;
#if TILE_VECTORS == 4
    case 3: TYPED(tiles)(rows, 3, true, q, top, bottom); break;
    case 4: TYPED(tiles)(rows, 4, true, q, top, bottom); break;
#endif
    default: break;
    }
}

static void TYPED(multiply)(const gl_block *q) {
    int64_t top = q->m - q->m % GL_CPU_TILE_ROWS;
    if (top > 0) TYPED(band)(GL_CPU_TILE_ROWS, q, 0, top);
    switch (q->m - top) {
    case 1: TYPED(band)(1, q, top, top + 1); break;
    case 2: TYPED(band)(2, q, top, top + 2); break;
    case 3: TYPED(band)(3, q, top, top + 3); break;
    case 4: TYPED(band)(4, q, top, top + 4); break;
    case 5: TYPED(band)(5, q, top, top + 5); break;
    default: break;
    }
}
