/* Builds the table named ISA from the shared kernel bodies. The including file first defines
 * ISA_NAME, ISA_GFLOPS, ISA_NARROW, TILE_VECTORS (2 for 16 registers, 4 for 32, and 1 for a narrow
 * set), and over vectors.h:
 *
 *   mask, first_words(count)   selects the first 1 to WORDS four-byte words
 *   load_words, store_words    touch only those words; the rest load as 0
 *   load_shorts                loads as many 16-bit values as the mask has words
 *   fma_f32, fma_f64           a * b + c, fused where the hardware can
 *   from_f16, to_f16           the latter rounds to nearest even
 *   extend, shorten            between 16-bit and 32-bit lanes, for values under 2^16
 *   sign_bits                  the top bit of each word, unless the set is narrow */
#pragma once

#include "core/activation.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/prefetch.h"

#define TYPED(name) name##_f32
#define real float
#define vec floats
#include "cpu/simd/typed.h"

#define TYPED(name) name##_f64
#define real double
#define vec doubles
#include "cpu/simd/typed.h"

#if TILE_VECTORS > 1
#include "cpu/simd/softmax.h"
#endif

const gl_isa ISA = {
    .name = ISA_NAME,
    .vector_bytes = VECTOR_BYTES,
    .tile_bytes = TILE_VECTORS * VECTOR_BYTES,
    .gflops = ISA_GFLOPS,
    .narrow = ISA_NARROW,
#if TILE_VECTORS == 1
    .f32.multiply = multiply_f32,
    .f64.multiply = multiply_f64,
#else
    .f32 = {multiply_f32, dot_f32, times_vector_f32, combine_f32, strip_f32, score_f32,
            score_two_f32, standardise_f32, sift_f32, substitute_f32, substitute_one_f32,
            cholesky_f32, lu_f32, exchange_f32},
    .f64 = {multiply_f64, dot_f64, times_vector_f64, combine_f64, strip_f64, score_f64,
            score_two_f64, standardise_f64, sift_f64, substitute_f64, substitute_one_f64,
            cholesky_f64, lu_f64, exchange_f64},
    .convert = convert,
    .softmax = softmax,
#endif
};
