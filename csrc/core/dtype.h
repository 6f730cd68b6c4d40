/* Element types. The integer types serve `convert` and `Tensor` only. */
#pragma once

#include <stdbool.h>

#include "core/integer.h"

typedef enum { GL_F16, GL_BF16, GL_F32, GL_F64, GL_I32, GL_I64, GL_DTYPE_COUNT } gl_dtype;

GL_INLINE int64_t gl_dtype_size(gl_dtype t) {
    return t <= GL_BF16 ? 2 : t == GL_F32 || t == GL_I32 ? 4 : 8;
}

GL_INLINE bool gl_dtype_is_float(gl_dtype t) { return t <= GL_F64; }

/* The narrowest float type that holds every value of two float types. */
GL_INLINE gl_dtype gl_dtype_promote(gl_dtype a, gl_dtype b) {
    return a == b ? a : a == GL_F64 || b == GL_F64 ? GL_F64 : GL_F32;
}

/* The type in which a product of two float types is summed. */
GL_INLINE gl_dtype gl_sum_dtype(gl_dtype a, gl_dtype b) {
    return a == GL_F64 || b == GL_F64 ? GL_F64 : GL_F32;
}

static inline const char *gl_dtype_name(gl_dtype t) {
    static const char *const names[GL_DTYPE_COUNT] = {"float16", "bfloat16", "float32",
                                                      "float64", "int32",    "int64"};
    return names[t];
}
