#include "ops/shortcut.h"

#include <string.h>

#include "call/choose_device.h"
#include "core/caller.h"
#include "core/float_state.h"
#include "core/overlap.h"
#include "cpu/simd/inline.h"

enum {
    MOST_TERMS = 1 << 16, /* a CPU is done with these before a GPU could answer */
    MOST_STRIDE = 1 << 30,
};

static bool sets_only(const gl_options *given, const gl_options *allowed) {
    typedef uint64_t two_words __attribute__((vector_size(16)));
    static_assert(sizeof *given % sizeof(two_words) == 0, "the loop covers every option");
    two_words others = {0};
#pragma GCC unroll 32
    for (size_t at = 0; at < sizeof *given; at += sizeof others) {
        two_words set, may_be_set;
        memcpy(&set, (const char *)given + at, sizeof set);
        memcpy(&may_be_set, (const char *)allowed + at, sizeof set);
        others |= set & ~may_be_set;
    }
    return !(others[0] | others[1]);
}

static bool is_from_1_to(int64_t x, int64_t most) { return x >= 1 && x <= most; }

typedef struct {
    int64_t rows, cols;
    gl_span span;
} extent;

/* Reads a matrix, or a vector as a column. False unless it is small and aligned, runs forwards, and
 * has rows or columns that follow one another. */
INLINE bool read_matrix(const gl_array *x, gl_dtype dtype, int ndim, bool transposed,
                        gl_matrix *view, extent *e) {
    if (x->dtype != dtype || x->ndim != ndim || !x->data) return false;
    int64_t reserved = 0;
    for (size_t i = 0; i < sizeof x->reserved / sizeof *x->reserved; i++)
        reserved |= x->reserved[i];
    if (reserved | ((intptr_t)x->data & (gl_dtype_size(gl_part_dtype(dtype)) - 1))) return false;
    bool is_vector = ndim == 1;
    int64_t rows = x->shape[0], cols = is_vector ? 1 : x->shape[1];
    int64_t rs = x->strides[0], cs = is_vector ? 0 : x->strides[1];
    if (!is_from_1_to(rows, MOST_TERMS) || !is_from_1_to(cols, MOST_TERMS)) return false;
    if (x->layout == GL_STRIDED) {
        if (is_vector) cs = 1;
        if (!is_from_1_to(rs, MOST_STRIDE) || !is_from_1_to(cs, MOST_STRIDE)) return false;
        if (rs < cols * cs && cs < rows * rs) return false;
    } else {
        if (rs || cs || (unsigned)x->layout > GL_STRIDED) return false;
        rs = x->layout == GL_ROW_MAJOR ? cols : 1, cs = x->layout == GL_ROW_MAJOR ? 1 : rows;
    }
    uintptr_t begin = (uintptr_t)x->data, size = gl_dtype_size(dtype);
    gl_span span = {begin, begin + ((rows - 1) * rs + (cols - 1) * cs + 1) * size};
    if (rows == 1) rs = 0;
    if (cols == 1) cs = 0;
    *view =
        (gl_matrix){(void *)x->data, transposed ? cs : rs, transposed ? rs : cs, 0, dtype, false};
    *e = (extent){transposed ? cols : rows, transposed ? rows : cols, span};
    return true;
}

static bool are_apart(extent x, extent y) {
    return x.span.end <= y.span.begin || y.span.end <= x.span.begin;
}

INLINE bool read_operands(const gl_product_arguments *given, const gl_options *o, int a_ndim,
                          int b_ndim, gl_gemm_problem *p) {
    gl_dtype dtype = given->a->dtype;
    if (dtype != GL_F32 && dtype != GL_F64 && dtype != GL_C64 && dtype != GL_C128) return false;
    gl_epilogue *e = &p->epilogue;
    bool a_is_vector = a_ndim == 1;
    int ndim = a_ndim + b_ndim - 2;
    extent a, b, c, out;
    if (!read_matrix(given->a, dtype, a_ndim, a_is_vector || o->trans_a || o->lower, &p->a, &a) ||
        !read_matrix(given->b, dtype, b_ndim, o->trans_b, &p->b, &b) ||
        a.rows * a.cols * b.cols > MOST_TERMS ||
        !read_matrix(given->out, dtype, ndim, a_is_vector, &e->out, &out))
        return false;
    if (a.cols != b.rows || out.rows != a.rows || out.cols != b.cols || !are_apart(a, out) ||
        !are_apart(b, out) || p->a.data == p->b.data) /* such a product may be symmetric */
        return false;
    p->batch = 1, p->m = a.rows, p->n = b.cols, p->k = a.cols;
    p->a.conj = o->conj_a && gl_dtype_is_complex(dtype);
    p->b.conj = o->conj_b && gl_dtype_is_complex(dtype);
    if (!given->c) return true;
    if (!read_matrix(given->c, dtype, ndim, a_is_vector, &e->c, &c)) return false;
    bool coincide = e->c.data == e->out.data && e->c.rs == e->out.rs && e->c.cs == e->out.cs;
    return c.rows == out.rows && c.cols == out.cols && (coincide || are_apart(c, out));
}

/* With the numbers of axes as constants, most of a vector's checks vanish. */
static bool read_any_operands(const gl_product_arguments *given, const gl_options *o,
                              gl_gemm_problem *p) {
    if (!given->a || !given->b || !given->out) return false;
    if (given->b->ndim == 1) return read_operands(given, o, 2, 1, p);
    return given->a->ndim == 1 ? read_operands(given, o, 1, 2, p)
                               : read_operands(given, o, 2, 2, p);
}

static double rounded(gl_dtype dtype, double x) {
    return gl_part_dtype(dtype) == GL_F32 ? (float)x : x;
}

static bool read_scalars(const gl_product_arguments *given, const gl_options *o, gl_epilogue *e) {
    gl_dtype dtype = e->out.dtype;
    e->alpha = rounded(dtype, given->alpha);
    e->beta = rounded(dtype, given->beta);
    e->alpha_imag = rounded(dtype, o->alpha_imag);
    e->beta_imag = rounded(dtype, o->beta_imag);
    if (!gl_dtype_is_complex(dtype) && (o->alpha_imag != 0 || o->beta_imag != 0)) return false;
    if (!given->c && (given->beta != 0 || o->beta_imag != 0)) return false;
    if (given->c && e->beta == 0 && e->beta_imag == 0) e->c = (gl_matrix){0};
    return e->alpha != 0 || e->alpha_imag != 0;
}

bool gl_take_shortcut(const gl_shortcut *s, const gl_product_arguments *given, gl_status *status) {
    static const gl_options defaults;
    const gl_options *o = given->options ? given->options : &defaults;
    gl_gemm_problem p; /* not cleared whole, which would take a tenth of the call's time */
    p.epilogue.c = p.epilogue.bias = (gl_matrix){0};
    p.epilogue.activation = GL_IDENTITY;
    p.precision = GL_PRECISION_FULL, p.symmetry = GL_ASYMMETRIC, p.triangle = GL_WHOLE;
    p.is_normwise = false;
    if (!read_any_operands(given, o, &p) || (given->options && !sets_only(o, &s->allowed)))
        return false;
    if (s->is_symv && (given->a->ndim != 2 || p.m != p.k || gl_is_complex(&p))) return false;
    if (!gl_are_on_host(
            (const void *[]){p.a.data, p.b.data, p.epilogue.c.data, p.epilogue.out.data}, 4))
        return false;
    GL_RESTORED gl_float_state callers = gl_mask_traps();
    if (!read_scalars(given, o, &p.epilogue)) return false;
    const gl_caller *outer = gl_set_caller(0);
    *status = s->perform_on_cpu(&p, 0, 0);
    gl_set_caller(outer);
    return true;
}
