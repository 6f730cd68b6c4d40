/* Conversion of contiguous rows, WORDS elements at a time. Floats pass through float32. */
#pragma once

typedef float half_floats __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef double double_floats __attribute__((vector_size(VECTOR_BYTES * 2)));
typedef int64_t double_ints __attribute__((vector_size(VECTOR_BYTES * 2)));

/* For the whole of this file. */
GL_ASSERT_CASES(GL_FLOAT_DTYPES, 1 << GL_F16 | 1 << GL_BF16 | 1 << GL_F32 | 1 << GL_F64);
GL_ASSERT_CASES(GL_INTEGER_DTYPES, 1 << GL_I32 | 1 << GL_I64 | 1 << GL_U8 | 1 << GL_I8);

INLINE floats widen(gl_dtype from, shorts x) {
    return from == GL_F16 ? from_f16(x) : (floats)(extend(x) << 16);
}

/* In integer arithmetic, as the AVX-512 instruction for it flushes subnormals. */
INLINE shorts to_bf16(floats x) {
    words bits = (words)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    words is_nan = (words)((ints)(bits & 0x7fffffff) > 0x7f800000);
    return shorten(choose(is_nan, bits | 0x400000, rounded) >> 16);
}

/* Cuts doubles to float32's precision, and sets the last bit if any were lost. Rounding that to 16
 * bits is the same as rounding the double itself. Under float32's normal range, where the cut would
 * leave too many bits, it is made at 2^-140 instead: still seven bits under bfloat16's last. */
INLINE doubles round_to_odd(doubles x) {
    longs bits = (longs)x, lost = bits & 0x1fffffff, sign = bits >> 63 << 63;
    longs cut = (bits - lost) | ((lost + 0x1fffffff) & 0x20000000);
    doubles size = (doubles)(bits - sign);
    doubles nearest = (size + 0x1p-88) - 0x1p-88; /* a multiple of 2^-140 */
    longs over = (longs)(size > nearest), under = (longs)(size < nearest);
    longs nudge = ((over | under) & (longs)(0x1p-142 - (doubles){0})) | (under << 63);
    longs small = (longs)(nearest + (doubles)nudge) | sign;
    return (doubles)choose((words)(size < 0x1p-126), (words)small, (words)cut);
}

INLINE floats load_floats(gl_dtype from, gl_dtype to, const char *src) {
    if (from == GL_F64) {
        union {
            floats whole;
            half_floats halves[2];
        } result;
        UNROLLED for (int i = 0; i < 2; i++) {
            doubles x;
            memcpy(&x, src + i * sizeof x, sizeof x);
            result.halves[i] =
                __builtin_convertvector(to == GL_F32 ? x : round_to_odd(x), half_floats);
        }
        return result.whole;
    }
    if (from == GL_F32) {
        floats x;
        memcpy(&x, src, sizeof x);
        return x;
    }
    if (gl_dtype_is_byte(from)) {
        ints x;
        UNROLLED for (int i = 0; i < WORDS; i++) x[i] =
            from == GL_U8 ? (uint8_t)src[i] : (int8_t)src[i];
        return __builtin_convertvector(x, floats);
    }
    shorts x;
    memcpy(&x, src, sizeof x);
    return widen(from, x);
}

INLINE void convert_vector(gl_dtype to, gl_dtype from, char *dst, const char *src) {
    if (to == GL_I64) {
        ints x;
        memcpy(&x, src, sizeof x);
        double_ints wide = __builtin_convertvector(x, double_ints);
        memcpy(dst, &wide, sizeof wide);
        return;
    }
    floats x = load_floats(from, to, src);
    if (to == GL_F64) {
        double_floats wide = __builtin_convertvector(x, double_floats);
        memcpy(dst, &wide, sizeof wide);
    } else if (to == GL_F32) {
        memcpy(dst, &x, sizeof x);
    } else {
        shorts narrow = to == GL_F16 ? to_f16(x) : to_bf16(x);
        memcpy(dst, &narrow, sizeof narrow);
    }
}

INLINE void convert_rows(gl_dtype to, gl_dtype from, gl_plane dst, gl_plane src, int64_t rows,
                         int64_t cols) {
    int64_t to_size = gl_dtype_size(to), from_size = gl_dtype_size(from), last = cols - WORDS;
    for (int64_t i = 0; i < rows; i++) {
        char *out = dst.data + i * dst.rs;
        const char *in = src.data + i * src.rs;
        if (last < 0) {
            char padded[WORDS * 8] = {0}, result[WORDS * 8];
            memcpy(padded, in, cols * from_size);
            convert_vector(to, from, result, padded);
            memcpy(out, result, cols * to_size);
            continue;
        }
        for (int64_t j = 0; j < last; j += WORDS)
            convert_vector(to, from, out + j * to_size, in + j * from_size);
        /* The last vector may overlap the one before. */
        convert_vector(to, from, out + last * to_size, in + last * from_size);
    }
}

INLINE void convert_floats(gl_dtype from, gl_plane dst, gl_plane src, int64_t rows, int64_t cols) {
    switch (dst.dtype) {
    case GL_F16: convert_rows(GL_F16, from, dst, src, rows, cols); break;
    case GL_BF16: convert_rows(GL_BF16, from, dst, src, rows, cols); break;
    case GL_F32: convert_rows(GL_F32, from, dst, src, rows, cols); break;
    default: convert_rows(GL_F64, from, dst, src, rows, cols); break;
    }
}

static void copy_rows(gl_plane dst, gl_plane src, int64_t rows, int64_t bytes) {
    enum { LONG_ROW = 1024 }; /* from here on, the C library's start-up cost no longer shows */
    if (bytes % 4 == 0 && bytes >= VECTOR_BYTES && bytes < LONG_ROW)
        convert_rows(GL_F32, GL_F32, dst, src, rows, bytes / 4);
    else
        for (int64_t i = 0; i < rows; i++)
            memcpy(dst.data + i * dst.rs, src.data + i * src.rs, bytes);
}

static void convert_real(const gl_plane *dst, const gl_plane *src, int64_t rows, int64_t cols) {
    switch (src->dtype) {
    case GL_F16: convert_floats(GL_F16, *dst, *src, rows, cols); break;
    case GL_BF16: convert_floats(GL_BF16, *dst, *src, rows, cols); break;
    case GL_F32: convert_floats(GL_F32, *dst, *src, rows, cols); break;
    case GL_F64: convert_floats(GL_F64, *dst, *src, rows, cols); break;
    case GL_U8: convert_floats(GL_U8, *dst, *src, rows, cols); break;
    case GL_I8: convert_floats(GL_I8, *dst, *src, rows, cols); break;
    default: convert_rows(GL_I64, GL_I32, *dst, *src, rows, cols); break;
    }
}

static __attribute__((unused)) void convert(const gl_plane *dst, const gl_plane *src, int64_t rows,
                                            int64_t cols) {
    if (dst->dtype == src->dtype) {
        copy_rows(*dst, *src, rows, cols * gl_dtype_size(src->dtype));
        return;
    }
    if (gl_dtype_is_complex(src->dtype)) {
        gl_plane to = *dst, from = *src;
        to.dtype = gl_part_dtype(to.dtype), from.dtype = gl_part_dtype(from.dtype);
        convert_real(&to, &from, rows, 2 * cols);
    } else {
        convert_real(dst, src, rows, cols);
    }
}
