/* What other libraries call each element type. */
#pragma once

#include "binding/dlpack_abi.h"
#include "binding/python.h"
#include "core/dtype.h"

typedef struct {
    int numpy; /* NPY_USERDEF for the type that ml_dtypes registers */
    uint8_t dlpack;
    const char *typestr; /* in the array interfaces, where bfloat16 is two opaque bytes */
} gl_dtype_codes;

static inline gl_dtype_codes gl_codes_of(gl_dtype t) {
    switch (t) {
    case GL_F32: return (gl_dtype_codes){NPY_FLOAT, DL_FLOAT, "<f4"};
    case GL_F64: return (gl_dtype_codes){NPY_DOUBLE, DL_FLOAT, "<f8"};
    case GL_F16: return (gl_dtype_codes){NPY_HALF, DL_FLOAT, "<f2"};
    case GL_BF16: return (gl_dtype_codes){NPY_USERDEF, DL_BFLOAT, "<V2"};
    case GL_I32: return (gl_dtype_codes){NPY_INT32, DL_INT, "<i4"};
    case GL_I64: return (gl_dtype_codes){NPY_INT64, DL_INT, "<i8"};
    case GL_C64: return (gl_dtype_codes){NPY_CFLOAT, DL_COMPLEX, "<c8"};
    case GL_C128: return (gl_dtype_codes){NPY_CDOUBLE, DL_COMPLEX, "<c16"};
    case GL_BOOL: return (gl_dtype_codes){NPY_BOOL, DL_BOOL, "|b1"};
    case GL_U8: return (gl_dtype_codes){NPY_UINT8, DL_UINT, "|u1"};
    case GL_I8: return (gl_dtype_codes){NPY_INT8, DL_INT, "|i1"};
    }
    __builtin_unreachable();
}
