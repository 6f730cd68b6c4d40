/* The one keyword parser, and readers for the options that several functions take. */
#pragma once

#include "binding/python.h"
#include "core/problem.h"
#include "cuda/cuda.h"

/* Every parameter of every function. The first five match gl_role. */
typedef enum {
    P_A,
    P_B,
    P_C,
    P_BIAS,
    P_OUT,
    P_X,
    P_Y,
    P_QUERIES,
    P_POINTS,
    P_K,
    P_METRIC,
    P_ALPHA,
    P_BETA,
    P_TRANS_A,
    P_TRANS_B,
    P_TRANS_C,
    P_CONJ_A,
    P_CONJ_B,
    P_LOWER,
    P_ITERATED,
    P_ACTIVATION,
    P_OUT_DTYPE,
    P_DTYPE,
    P_PRECISION,
    P_KERNEL,
    P_DEVICE,
    P_STREAM,
    P_OBJ,
    P_SHAPE,
    P_PTR,
    P_STRIDES,
    P_OWNER,
    P_READONLY,
    P_NBYTES,
    P_MAX_VERSION,
    P_DL_DEVICE,
    P_COPY,
    P_END
} gl_parameter;

typedef struct {
    const char *name;
    int required, positional_only, positional; /* how many of the first parameters are so */
    gl_parameter parameters[20];               /* up to P_END */
} gl_signature;

/* Borrowed values by parameter. An optional one that is absent or None is null. */
typedef PyObject *gl_arguments[P_END];

int gl_init_arguments(void);
int gl_parse(const gl_signature *signature, PyObject *const *args, Py_ssize_t count,
             PyObject *keywords, gl_arguments values);

/* Each of these leaves its result as it is when `value` is null. */
int gl_read_flag(PyObject *value, bool *flag);
int gl_read_integer(PyObject *value, const char *name, int64_t *integer);
int gl_read_dtype(PyObject *value, gl_dtype *dtype);
int gl_read_device(PyObject *value, int *device);
int gl_read_stream(PyObject *value, gl_stream *stream);

/* A number of a complex type sets `is_complex`, whatever its value. */
int gl_read_number(PyObject *value, const char *name, double *real, double *imag, bool *is_complex);

/* One of `choices`, which ends with null. */
int gl_read_choice(PyObject *value, const char *name, const char *const *choices, int *choice);

/* An integer, or a sequence of at most GL_MAX_DIMS of them. */
int gl_read_integers(PyObject *value, int *count, int64_t *integers);
PyObject *gl_integer_tuple(int count, const int64_t *integers);

/* A new reference to the NumPy dtype; and the reverse, false for a type that is not ours. */
PyArray_Descr *gl_numpy_dtype(gl_dtype dtype);
bool gl_dtype_of(const PyArray_Descr *descr, gl_dtype *dtype);

/* Raises the TypeError for an array of a type that is not ours. */
int gl_refuse_dtype(const char *name, PyObject *type);
