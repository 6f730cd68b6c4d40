#include "cuda/tuning/regime.h"

#include "cuda/tuning/tuning.h"

enum { MEDIUM_K = 128 }; /* up to which a block holds the whole of k, if a side is short */

static gl_form form_of(const gl_gemm_problem *p) {
    if (p->k <= MEDIUM_K) return p->k <= GL_SHORT_SIDE ? GL_TALL : GL_MEDIUM;
    return gl_max(p->m, p->n) <= GL_SHORT_SIDE ? GL_GRAM : GL_THIN;
}

static bool is_aligned(gl_matrix x, int64_t rows, int64_t cols, int64_t bytes) {
    int64_t leading = rows == 1 || cols == 1 ? 0 : x.cs == 1 ? x.rs : x.cs;
    return ((uintptr_t)x.data | (uintptr_t)(leading * gl_dtype_size(x.dtype))) % (uintptr_t)bytes ==
           0;
}

static bool inputs_are_aligned(const gl_gemm_problem *p, int64_t bytes) {
    return is_aligned(p->a, p->m, p->k, bytes) && is_aligned(p->b, p->k, p->n, bytes);
}

gl_library_code gl_half_code_for(const gl_gemm_problem *p) {
    gl_matrix out = p->epilogue.out;
    if (inputs_are_aligned(p, GL_CHUNK_BYTES) && is_aligned(out, p->m, p->n, GL_CHUNK_BYTES))
        return GL_CODE_TENSOR;
    return inputs_are_aligned(p, 4) && is_aligned(out, p->m, p->n, 2 * gl_dtype_size(out.dtype))
               ? GL_CODE_PAIRS
               : GL_CODE_ELEMENTS;
}

static gl_rival find_rival(const gl_gemm_problem *p) {
    if (gl_part_dtype(p->a.dtype) == GL_F64) return GL_DOUBLE;
    if (p->a.dtype == GL_C64) return GL_SINGLE;
    if (p->a.dtype == GL_F32 && p->precision != GL_PRECISION_TF32) return GL_SINGLE;
    if (gl_half_code_for(p) == GL_CODE_TENSOR) return GL_TENSOR;
    return p->a.dtype == GL_F32 ? GL_SINGLE : GL_UNALIGNED;
}

static bool is_little_work(const gl_gemm_problem *p, const gl_crossovers *at, gl_rival against) {
    /* With one row or column nothing is read twice, so staging gains little. */
    bool is_vector = gl_min(p->m, p->n) == 1 && against >= GL_SINGLE;
    int64_t most =
        is_vector ? at->direct_vector_multiplications : at->direct_multiplications[against];
    return p->k <= at->long_k && p->batch * p->m * p->n <= most / p->k;
}

static bool batch_beats_cublas(const gl_gemm_problem *p, const gl_crossovers *at) {
    return p->batch >= at->many_matrices &&
           (gl_part_dtype(p->a.dtype) != GL_F64 || p->m * p->n * p->k < at->dense_f64_volume);
}

/* Whether cuBLAS, without tensor cores, can still load two elements at once. */
static bool has_pairs(const gl_gemm_problem *p, gl_rival against) {
    return against == GL_UNALIGNED && inputs_are_aligned(p, 4);
}

/* Past 8 rows, a thin product in boxes is bound by our instructions, and cuBLAS often draws
 * level. */
static bool is_close_contest(const gl_gemm_problem *p, const gl_crossovers *at, gl_rival against,
                             double bytes) {
    gl_gemm_problem upright = p->m < p->n ? gl_gemm_transposed(p) : *p;
    if (has_pairs(p, against)) return true;
    return upright.n > 8 &&
           (p->k < 2 * at->long_k || (against == GL_SINGLE && upright.n > 12 && upright.a.cs == 1 &&
                                      bytes < (double)at->wide_thin_bytes));
}

bool gl_streaming_pays(const gl_gemm_problem *p, const gl_gpu *gpu) {
    if (!gpu->has_cublas) return true;
    const gl_crossovers *at = &gpu->tuning->crossover;
    gl_form shape = form_of(p);
    gl_rival against = find_rival(p);
    /* cuBLAS cannot broadcast c, and a further pass over a tall result costs as much again. */
    const gl_matrix *c = &p->epilogue.c;
    if (shape == GL_TALL && c->data && ((p->m > 1 && !c->rs) || (p->n > 1 && !c->cs))) return true;
    int64_t width = gl_min(p->m, p->n);
    int column = (width > 1) + (width > 4) + (width > 8) + (width > 16);
    double size = (double)gl_dtype_size(p->a.dtype), k = (double)p->k;
    double input_bytes = (double)(p->m + p->n) * k * size;
    if (shape >= GL_THIN && p->batch > 1 && input_bytes < (double)at->stream_bytes) return false;
    if (shape == GL_THIN && (p->k < at->long_k || is_close_contest(p, at, against, input_bytes)))
        return false;
    if (shape == GL_TALL && width > 4 && p->k > at->tensor_tall_k &&
        (against == GL_TENSOR || against == GL_DOUBLE))
        shape = GL_MEDIUM;
    double bytes = (double)p->batch * (input_bytes + (double)(p->m * p->n) * size);
    double least = at->megabytes[shape][against][column];
    return least != GL_NEVER && bytes >= 1e6 * least;
}

static bool few_rows_beat_cublas(const gl_gemm_problem *p, const gl_crossovers *at,
                                 gl_rival against) {
    int64_t width = gl_min(p->m, p->n), elements = gl_max(p->m, p->n) * p->k;
    /* Its matrix-vector kernels are as good as ours, and so are its tensor cores. */
    if (width == 1 || against == GL_TENSOR || against == GL_DOUBLE) return false;
    const int64_t *least_k = against == GL_SINGLE    ? at->single_k
                             : has_pairs(p, against) ? at->paired_k
                                                     : at->unaligned_k;
    return p->k >= least_k[width > 8] && elements >= at->few_rows_elements;
}

/* Whether a block can hold a matrix's inputs. */
static bool fits_a_box(const gl_gemm_problem *p, const gl_gpu *gpu) {
    return p->k <= gpu->tuning->box.short_k / (p->m + p->n) / gl_dtype_size(p->a.dtype);
}

/* Of a batch whose m and n are short, and whose k is not. */
static gl_regime deep_batch_regime(const gl_gemm_problem *p, const gl_gpu *gpu, gl_rival against) {
    const gl_crossovers *at = &gpu->tuning->crossover;
    const gl_deep_crossovers *deep = &at->deep[against];
    int64_t outputs = p->m * p->n, all = p->batch * outputs;
    bool is_many = p->batch >= deep->many_matrices;
    if (p->k <= deep->streamed_k && (p->m + p->n) * p->k <= deep->direct_inputs &&
        all <= (outputs <= deep->few_outputs ? deep->direct_few_outputs : deep->direct_outputs))
        return GL_LITTLE_WORK;
    if (is_many && p->k <= deep->boxed_k && fits_a_box(p, gpu) && batch_beats_cublas(p, at))
        return GL_SMALL_MATRICES;
    if (p->k <= MEDIUM_K) return GL_GENERAL;
    bool are_dots = p->a.cs == 1 && p->b.rs == 1; /* for which cuBLAS has a kernel */
    bool streams = (all <= deep->direct_outputs && p->k > deep->streamed_k) ||
                   (is_many && outputs <= deep->streamed_outputs && !are_dots) ||
                   (p->k > deep->streamed_k && gl_streaming_pays(p, gpu));
    return streams ? GL_SMALL_RESULT : GL_GENERAL;
}

static gl_regime short_sided_regime(const gl_gemm_problem *p, const gl_gpu *gpu) {
    if (p->a.dtype != p->b.dtype) return GL_GENERAL;
    const gl_crossovers *at = &gpu->tuning->crossover;
    gl_rival against = find_rival(p);
    int64_t longer = gl_max(p->m, p->n);
    bool is_short = gl_min(p->m, p->n) <= GL_SHORT_SIDE;
    if (is_short && is_little_work(p, at, against)) return GL_LITTLE_WORK;
    if (longer > GL_SHORT_SIDE && gl_max(longer, p->k) <= at->small_side[against] &&
        batch_beats_cublas(p, at))
        return GL_SMALL_MATRICES;
    if (!is_short) return GL_GENERAL;

    gl_form shape = form_of(p);
    if (longer <= GL_SHORT_SIDE && shape > GL_TALL && p->batch > 1 && gpu->has_cublas)
        return deep_batch_regime(p, gpu, against);
    if (longer <= GL_SHORT_SIDE && fits_a_box(p, gpu) &&
        (p->batch >= at->many_matrices || shape <= GL_MEDIUM))
        return !gpu->has_cublas || batch_beats_cublas(p, at) ? GL_SMALL_MATRICES : GL_GENERAL;
    if (shape == GL_THIN && p->batch == 1 && gl_min(p->m, p->n) <= GL_FEW_ROWS)
        return !gpu->has_cublas || few_rows_beat_cublas(p, at, against) ? GL_FLAT_PRODUCT
                                                                        : GL_GENERAL;
    if (!gl_streaming_pays(p, gpu)) return GL_GENERAL;
    return shape <= GL_MEDIUM ? GL_SMALL_OPERAND
           : shape == GL_GRAM ? GL_SMALL_RESULT
                              : GL_ONE_SHORT_SIDE;
}

/* Corrects the regime of a real product of the same shape. Complex numbers take four times the
 * arithmetic, which favours cuBLAS, except where it pads a very short side. */
static gl_regime complex_regime(const gl_gemm_problem *p, const gl_gpu *gpu, gl_regime real) {
    const gl_complex_crossovers *at = &gpu->tuning->crossover.complex_[p->a.dtype == GL_C128];
    int64_t width = gl_min(p->m, p->n);
    double volume = (double)p->m * (double)p->n * (double)p->k, work = volume * (double)p->batch;
    bool is_little = work <= at->direct_multiplications, has_short_k = p->k <= at->short_k;
    if (width <= at->padded_side || (p->k <= at->padded_side && width <= GL_SHORT_SIDE)) {
        if (real == GL_LITTLE_WORK || p->k > at->boxed_k) return real;
        return is_little ? GL_LITTLE_WORK : p->batch > 1 ? GL_SMALL_MATRICES : real;
    }
    if (real == GL_LITTLE_WORK)
        return has_short_k                         ? GL_SMALL_MATRICES
               : is_little && p->k > GL_SHORT_SIDE ? real
                                                   : GL_GENERAL;
    bool is_boxed = real == GL_SMALL_MATRICES || real == GL_SMALL_OPERAND;
    bool is_sparse = real == GL_SMALL_MATRICES && volume <= at->dense_volume;
    return is_boxed && !has_short_k && !is_sparse ? GL_GENERAL : real;
}

gl_regime gl_regime_of(const gl_gemm_problem *p, const gl_gpu *gpu) {
    gl_regime regime = short_sided_regime(p, gpu);
    if (gl_dtype_is_complex(p->a.dtype) && p->a.dtype == p->b.dtype && gpu->has_cublas)
        regime = complex_regime(p, gpu, regime);
    bool is_narrow = gl_min(p->m, p->n) <= gpu->tuning->crossover.narrow_side;
    return regime == GL_GENERAL && is_narrow && gpu->has_cublas ? GL_NARROW : regime;
}
