/* The kernels that each instruction set provides. Their bodies are shared: see kernels.h. */
#pragma once

#include "core/attention.h"

/* Every instruction set multiplies in register tiles of this many rows; a complex row takes two. */
enum { GL_CPU_TILE_ROWS = 6 };

/* As many streams as the hardware prefetches well. */
enum { GL_CPU_STREAMS = 8 };

/* Rows of up to this many terms have a kernel of their own for a product with a vector. */
enum { GL_CPU_SHORT_ROW = 3 };

/* A gl_strip starts on a multiple of this many rows. */
enum { GL_CPU_STRIP_ROWS = 8 };

/* Memory that will be needed soon: `runs` runs of `bytes`, `stride` bytes apart. Addresses to
 * prefetch are integers, as they may lie beyond any object. */
typedef struct {
    uintptr_t start;
    int64_t runs, bytes, stride;
} gl_region;

/* The memory that holds part of an operand; none unless one axis is contiguous. */
static inline gl_region gl_region_of(gl_matrix x, int64_t rows, int64_t cols) {
    int64_t size = gl_dtype_size(x.dtype);
    gl_region r = {(uintptr_t)x.data, rows, cols * size, x.rs * size};
    if (x.cs != 1) r = (gl_region){r.start, x.rs == 1 ? cols : 0, rows * size, x.cs * size};
    if (r.stride == r.bytes) r = (gl_region){r.start, r.runs > 0, r.runs * r.bytes, 0};
    return r;
}

/* dst = alpha * (a b + earlier) for each of `batch` matrices, all in the sum type. With `add`,
 * `earlier` is what dst held; else it is 0. The rows of dst are contiguous. */
typedef struct {
    int64_t batch, m, n, k;
    gl_matrix a, b, dst;
    int64_t b_panel; /* for `multiply`: elements from one tile's columns of b to the next tile's */
    double alpha;
    bool add;
    bool negate;  /* for `multiply`: `earlier` changes sign */
    bool streams; /* for `multiply`, of one complex row: take GL_CPU_STREAMS rows of b at a time */
    bool short_rows; /* for `dot`: a real a has such rows, and it and the column dst have no gaps */
    bool real_a, real_b; /* it was made complex by adding zeros, which must multiply nothing */
    gl_region next;      /* prefetched a cache line at a time among the multiply-adds */
} gl_block;

/* y = alpha * a x, all in one sum type, which may be complex. The vectors are contiguous. So are
 * the m x k matrix's columns or else its rows, which are `pitch` elements apart. */
typedef struct {
    const void *a, *x;
    void *y;
    int64_t m, k, pitch;
    double alpha;
    bool by_columns, is_complex, conj_a, conj_x;
    bool real_x; /* as in gl_block */
} gl_vector_block;

/* Part of some rows of a symmetric matrix, with `a` at element (row, col). Vector v of x and of
 * y starts at element v * pitch. Everything is in the sum type, and contiguous along a row. `col`
 * starts a register, and each y has room to the end of its last one. */
typedef struct {
    const void *a, *x;
    void *y;
    gl_dtype dtype; /* of a */
    bool upper;     /* which triangle holds the data */
    int64_t rs, pitch, vectors;
    int64_t row, rows, col, cols;
} gl_strip;

/* `count` contiguous vectors of `d` elements in the sum type, `rs` elements apart. */
typedef struct {
    void *data;
    int64_t rs, count, d;
    bool cold; /* they are not in cache, and more follow them with no gap */
} gl_rows;

/* `multiply` and `dot` take a complex block as a real one, whose `a` keeps its complex type to say
 * so (see gl_run_complex_block). */
typedef struct {
    /* Needs contiguous rows of b, within a tile's columns. Beside float32, b may have 16 bits. */
    void (*multiply)(const gl_block *block);

    /* Needs contiguous rows of a and columns of b. Beside float32, a may have 16 bits. */
    void (*dot)(const gl_block *block);

    void (*times_vector)(const gl_vector_block *block);

    /* The epilogue of one matrix, all of whose operands are in the sum type. Column strides are 1,
     * or 0 in a real c and bias. `e->out` may be `sums`. */
    void (*combine)(const gl_epilogue *e, const gl_matrix *sums, int64_t rows, int64_t cols);

    /* y[rows] += a x[cols], and y[cols] += a' x[rows], where the diagonal counts once and the other
     * triangle not at all. Beside float32, a may have 16 bits. */
    void (*strip)(const gl_strip *strip);

    /* The squared distances, or else the negated dot products, of `one` and each row of `x`; with
     * `picks`, the rows of those numbers. A result depends on its two vectors alone, in either
     * order. `costs` has room for a multiple of four. */
    void (*score)(bool distances, const void *one, const gl_rows *x, const int32_t *picks,
                  double *costs);

    /* The same bits for two rows at once, sooner. The second one's start at costs[pitch]. */
    void (*score_two)(bool distances, const gl_rows *two, const gl_rows *x, double *costs,
                      int64_t pitch);

    /* Each row less `centre` or, if that is null, divided by its own of `lengths`. The rows of
     * `dst` have no gaps, and may be those of `x`. */
    void (*standardise)(void *dst, const gl_rows *x, const void *centre, const double *lengths);

    /* Lists each i for which sums[i] + size * weights[i] > limits[i] is false. Returns how many. */
    int64_t (*sift)(const void *sums, double size, const void *weights, const void *limits,
                    int64_t count, int32_t *picks);

    /* Solves and factorisations work on whole registers, so each row must be followed by zeros up
     * to the end of a cache line. This one replaces x by the solution for the lower triangle of
     * `l`. */
    void (*substitute)(gl_matrix l, bool unit_diagonal, const gl_rows *x);

    /* The same for one vector, which needs no zeros. Its stride is `step`, which is 1 or -1, and
     * is also one of the strides of `l`. */
    void (*substitute_one)(gl_matrix l, bool unit_diagonal, void *x, int64_t step, int64_t n);

    /* Replaces a lower triangle, given by its columns, by its Cholesky factor and zeros. */
    void (*cholesky)(const gl_rows *columns);

    /* Factors up to GL_CPU_TILE_ROWS more columns of a panel, from `first`, and sets their pivots.
     * Those rows of the result go to the square `top`, whose rows have a further line of zeros. The
     * rows below the square stay in `columns`. */
    void (*lu)(const gl_rows *columns, const gl_rows *top, int64_t first, int32_t *pivots);

    /* Exchanges rows k and pivots[k] of `x`, which has any strides, for each k below `count`. */
    void (*exchange)(gl_matrix x, int64_t cols, const int32_t *pivots, int64_t count);
} gl_sum_kernels;

/* Kernels for matrices of duos. A duo is two bfloat16 values that are neighbours along k, the
 * earlier in the lower half, and passes for one float32. */
typedef struct {
    /* Makes each row of `dst` from two of bfloat16. The rows of both are contiguous. */
    void (*interleave)(gl_matrix dst, gl_matrix src, int64_t rows, int64_t cols);

    /* Rearranges contiguous rows of duos for `multiply`. Returns the least exponent among the
     * values that are not 0, in which a subnormal one counts as -127. */
    int (*make_ready)(gl_matrix x, int64_t rows, int64_t cols);

    /* Whether, for such exponents and in this thread's floating-point mode, `multiply` gives the
     * very bits that float32's gives for the widened values. */
    bool (*is_faithful)(int least_of_a, int least_of_b);

    /* As in gl_sum_kernels, with k counting duos. */
    void (*multiply)(const gl_block *block);
} gl_duo_kernels;

/* AMX multiplies slabs: this many rows of a, or columns of b, with terms padded to a multiple of as
 * many. */
enum { GL_AMX_SIDE = 32 };

/* The size of a slab of `k` terms, in duos for each of its rows or columns. One is for a header. */
static inline int64_t gl_amx_pitch(int64_t k) { return gl_round_up(k, GL_AMX_SIDE) / 2 + 1; }

typedef struct {
    /* Packs k x n values of b, or of the transpose of a. The slab of column j goes to row j of
     * `dst`, which starts on a cache line. */
    void (*pack)(gl_matrix dst, gl_matrix src, int64_t k, int64_t n, bool is_a);

    /* As in gl_duo_kernels, for one matrix, with b the transpose of what was packed. It takes any
     * data in any mode: where tiles cannot be used, it widens the slabs. */
    void (*multiply)(const gl_block *block);
} gl_amx_kernels;

/* Two-dimensional memory of any alignment, with strides in bytes. */
typedef struct {
    char *data;
    int64_t rs, cs;
    gl_dtype dtype;
    bool swapped, conj;
} gl_plane;

typedef struct gl_isa {
    const char *name;
    int vector_bytes, tile_bytes;
    double gflops;
    /* Has only a `multiply`: faster for rows within its tile, with the same bits. Or null. */
    const struct gl_isa *narrow;
    gl_sum_kernels f32, f64;

    /* Converts, or copies the bits of, contiguous rows in native byte order. Both sides are real
     * or both complex, and `conj` is ignored. */
    void (*convert)(const gl_plane *dst, const gl_plane *src, int64_t rows, int64_t cols);

    /* `count` of the heads * rows rows, from `first`. They must start on cache lines. */
    void (*softmax)(const gl_softmax *x, int64_t first, int64_t count);

    const gl_duo_kernels *duos; /* or null */
    const gl_amx_kernels *amx;  /* or null */
} gl_isa;

extern const gl_isa gl_isa_avx512, gl_isa_avx512_narrow, gl_isa_avx2, gl_isa_portable;
extern const gl_duo_kernels gl_duos_avx512_bf16;
extern const gl_amx_kernels gl_amx;

static inline const gl_sum_kernels *gl_kernels_for(const gl_isa *isa, gl_dtype sum) {
    return gl_part_dtype(sum) == GL_F64 ? &isa->f64 : &isa->f32;
}

static inline void gl_run_real_block(const gl_isa *isa, gl_dtype sum, bool dots,
                                     const gl_block *q) {
    if (!dots && isa->narrow && q->n * gl_dtype_size(sum) <= isa->narrow->tile_bytes)
        isa = isa->narrow;
    (dots ? gl_kernels_for(isa, sum)->dot : gl_kernels_for(isa, sum)->multiply)(q);
}

/* `b` and `dst` are complex. So is `a`, unless vectors run along n and `b` is not conjugated. */
void gl_run_complex_block(const gl_isa *isa, bool dots, const gl_block *q);

static inline void gl_run_block(const gl_isa *isa, gl_dtype sum, bool dots, const gl_block *q) {
    if (gl_dtype_is_complex(sum))
        gl_run_complex_block(isa, dots, q);
    else
        gl_run_real_block(isa, sum, dots, q);
}
