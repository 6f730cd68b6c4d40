/* The traits of each element type. The integer types serve `convert` and `Tensor`, the wide ones as
 * indices, and the bytes searches. bool serves masks, and can only be copied.
 *
 * Code that treats types one by one must not compile once it lacks one. So it is either a switch
 * with no default, for which the build has -Werror=switch, or it has a GL_ASSERT_CASES. */
#pragma once

#include <assert.h>
#include <float.h>
#include <stdbool.h>

#include "core/integer.h"
#include "gemmlet.h"

typedef enum { GL_FLOATING, GL_COMPLEX, GL_INTEGER, GL_LOGICAL } gl_dtype_kind;

/* A row for each type: its name, size in bytes and kind, and the bits of its significand and
 * exponent (of each part, if it is complex). A list rather than an array, since kernels read it
 * too. */
#define GL_DTYPES(ROW)                                                                             \
    ROW(GL_F32, "float32", 4, GL_FLOATING, 24, 8)                                                  \
    ROW(GL_F64, "float64", 8, GL_FLOATING, 53, 11)                                                 \
    ROW(GL_F16, "float16", 2, GL_FLOATING, 11, 5)                                                  \
    ROW(GL_BF16, "bfloat16", 2, GL_FLOATING, 8, 8)                                                 \
    ROW(GL_I32, "int32", 4, GL_INTEGER, 31, 0)                                                     \
    ROW(GL_I64, "int64", 8, GL_INTEGER, 63, 0)                                                     \
    ROW(GL_C64, "complex64", 8, GL_COMPLEX, 24, 8)                                                 \
    ROW(GL_C128, "complex128", 16, GL_COMPLEX, 53, 11)                                             \
    ROW(GL_BOOL, "bool", 1, GL_LOGICAL, 1, 0)                                                      \
    ROW(GL_U8, "uint8", 1, GL_INTEGER, 8, 0)                                                       \
    ROW(GL_I8, "int8", 1, GL_INTEGER, 7, 0)

typedef struct {
    const char *name;
    int size;
    gl_dtype_kind kind;
    int digits, exponent_bits;
} gl_dtype_traits;

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define GL_COUNT_ROW(...) +1
#define GL_SIZE_ROW(type, name, size, ...) | (size)
#define GL_FLOAT_ROW(type, name, size, kind, ...) | ((kind) == GL_FLOATING) << (type)
#define GL_HALF_ROW(type, name, size, kind, ...) | ((kind) == GL_FLOATING && (size) < 4) << (type)
#define GL_COMPLEX_ROW(type, name, size, kind, ...) | ((kind) == GL_COMPLEX) << (type)
#define GL_INTEGER_ROW(type, name, size, kind, ...) | ((kind) == GL_INTEGER) << (type)
/* NOLINTEND(bugprone-macro-parentheses) */

enum {
    GL_DTYPE_COUNT = GL_DTYPES(GL_COUNT_ROW),
    GL_DTYPE_SIZES = 0 GL_DTYPES(GL_SIZE_ROW), /* each is a power of two, and so a bit of this */

    /* Sets of types, in which bit t stands for type t. */
    GL_FLOAT_DTYPES = 0 GL_DTYPES(GL_FLOAT_ROW),
    GL_HALF_DTYPES = 0 GL_DTYPES(GL_HALF_ROW), /* the float types that are narrower than any sum */
    GL_COMPLEX_DTYPES = 0 GL_DTYPES(GL_COMPLEX_ROW),
    GL_INTEGER_DTYPES = 0 GL_DTYPES(GL_INTEGER_ROW)
};

/* Asserts that the `cases` of the code beside it are all of one of those sets. It serves a chain of
 * ifs, and device code, whose switches nvcc does not check. */
#define GL_ASSERT_CASES(set, cases)                                                                \
    static_assert((set) == (cases), "this code lacks a case for one of " #set)

GL_INLINE gl_dtype_traits gl_traits_of(gl_dtype t) {
#define GL_CASE_ROW(type, ...)                                                                     \
    case type: {                                                                                   \
        gl_dtype_traits traits = {__VA_ARGS__};                                                    \
        return traits;                                                                             \
    }
    switch (t) { GL_DTYPES(GL_CASE_ROW) }
#undef GL_CASE_ROW
    __builtin_unreachable();
}

GL_INLINE const char *gl_dtype_name(gl_dtype t) { return gl_traits_of(t).name; }

GL_INLINE int64_t gl_dtype_size(gl_dtype t) {
#ifndef __CUDACC__
#define GL_ROW(type, name, size, ...) [type] = (size),
    static const int64_t sizes[] = {GL_DTYPES(GL_ROW)};
    return sizes[t];
#else /* This spares a kernel a load from memory. */
    static_assert(GL_DTYPE_COUNT <= 16, "the constant below has 4 bits for each type's log2");
#define GL_ROW(type, name, size, ...)                                                              \
    | uint64_t(((size) > 1) + ((size) > 2) + ((size) > 4) + ((size) > 8)) << 4 * (type)
    constexpr uint64_t logs = 0 GL_DTYPES(GL_ROW);
    static_assert(GL_DTYPE_SIZES < 32, "and no size is over 16");
    return 1 << (logs >> 4 * t & 7);
#endif
#undef GL_ROW
}

GL_INLINE bool gl_dtype_is_float(gl_dtype t) { return GL_FLOAT_DTYPES >> t & 1; }
GL_INLINE bool gl_dtype_is_half(gl_dtype t) { return GL_HALF_DTYPES >> t & 1; }
GL_INLINE bool gl_dtype_is_byte(gl_dtype t) { return t == GL_U8 || t == GL_I8; }
GL_INLINE bool gl_dtype_is_complex(gl_dtype t) { return GL_COMPLEX_DTYPES >> t & 1; }

/* Whether products take it. */
GL_INLINE bool gl_dtype_is_inexact(gl_dtype t) {
    return gl_dtype_is_float(t) || gl_dtype_is_complex(t);
}

/* The type of a complex type's parts. Any other type is its own. */
GL_INLINE gl_dtype gl_part_dtype(gl_dtype t) {
    GL_ASSERT_CASES(GL_COMPLEX_DTYPES, 1 << GL_C64 | 1 << GL_C128);
    if (t == GL_C64) return GL_F32;
    if (t == GL_C128) return GL_F64;
    return t;
}

/* The narrowest complex type that holds an inexact type. */
GL_INLINE gl_dtype gl_complex_dtype(gl_dtype t) {
    return gl_part_dtype(t) == GL_F64 ? GL_C128 : GL_C64;
}

/* Whether every value of `from` is one of `to`, which is of the same kind. */
GL_INLINE bool gl_dtype_holds(gl_dtype to, gl_dtype from) {
    gl_dtype_traits x = gl_traits_of(to), y = gl_traits_of(from);
    return x.kind == y.kind && x.digits >= y.digits && x.exponent_bits >= y.exponent_bits;
}

/* The float type in which a product of two inexact types is summed, part by part. */
GL_INLINE gl_dtype gl_sum_dtype(gl_dtype a, gl_dtype b) {
    GL_ASSERT_CASES(GL_FLOAT_DTYPES, GL_HALF_DTYPES | 1 << GL_F32 | 1 << GL_F64);
    return gl_part_dtype(a) == GL_F64 || gl_part_dtype(b) == GL_F64 ? GL_F64 : GL_F32;
}

/* The narrowest type that holds every value of two inexact types. */
GL_INLINE gl_dtype gl_dtype_promote(gl_dtype a, gl_dtype b) {
    if (a == b) return a;
    gl_dtype sum = gl_sum_dtype(a, b);
    return gl_dtype_is_complex(a) || gl_dtype_is_complex(b) ? gl_complex_dtype(sum) : sum;
}

static inline double gl_float16_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31  ? (fraction ? __builtin_nan("") : __builtin_inf())
                  : exponent == 0 ? fraction * 0x1p-24
                                  : (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return bits >> 15 ? -size : size;
}
