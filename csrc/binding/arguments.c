#include "binding/arguments.h"

#include "binding/dtype_codes.h"
#include "binding/peers.h"

int gl_read_signature(gl_signature *signature) {
    gl_signature s = {signature->text, .positional = -1};
    const char *at = s.text + strcspn(s.text, "(");
    (void)snprintf(s.name, sizeof s.name, "%.*s", (int)(at - s.text), s.text);
    for (; *at != ')'; at += strcspn(at, ",)")) {
        at += strspn(at, "(, ");
        if (*at == '/') s.positional_only = s.count;
        if (*at == '*') s.positional = s.count;
        size_t length = strcspn(at, "/*=,)");
        if (length == 0) continue;
        if (s.count == GL_MOST_PARAMETERS)
            return GL_RAISE(PyExc_SystemError, "%s has too many parameters", s.name);
        s.required += at[length] != '=';
        if (!(s.parameters[s.count] = PyUnicode_FromStringAndSize(at, (Py_ssize_t)length)))
            return -1;
        PyUnicode_InternInPlace(&s.parameters[s.count++]);
    }
    if (s.positional < 0) s.positional = s.count;
    *signature = s;
    return 0;
}

/* Raises `message`, with the spelling to use if gemmlet._options knows one. */
static int refuse_spelling(PyObject *exception, PyObject *message, const char *function,
                           const char *context, PyObject *value) {
    GL_OWNED PyObject *module = message ? PyImport_ImportModule("gemmlet._options") : 0;
    GL_OWNED PyObject *hint =
        module ? PyObject_CallMethod(module, function, "sO", context, value) : 0;
    return hint ? GL_RAISE(exception, "%U%S", message, hint) : -1;
}

static int refuse_value(const char *name, const char *expected, PyObject *value) {
    GL_OWNED PyObject *message =
        PyUnicode_FromFormat("%s must be %s, not %R", name, expected, value);
    return refuse_spelling(PyExc_ValueError, message, "hint", name, value);
}

/* Replaces the TypeError of a conversion that has failed. */
static int refuse_type(const char *name, const char *expected, PyObject *value) {
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return -1;
    PyErr_Clear();
    return GL_RAISE(PyExc_TypeError, "%s must be %s, not %R", name, expected, value);
}

static int refuse_keyword(const char *function, PyObject *keyword) {
    GL_OWNED PyObject *message =
        PyUnicode_FromFormat("%s() got an unexpected keyword argument %R", function, keyword);
    return refuse_spelling(PyExc_TypeError, message, "keyword_hint", function, keyword);
}

/* Its index in the signature, or -1. */
static int find_keyword(const gl_signature *signature, PyObject *keyword) {
    for (int i = signature->positional_only; i < signature->count; i++)
        if (signature->parameters[i] == keyword) return i;
    for (int i = signature->positional_only; i < signature->count; i++)
        if (PyUnicode_Compare(signature->parameters[i], keyword) == 0) return i;
    return -1;
}

int gl_parse(gl_signature *signature, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
             PyObject **values) {
    if (!signature->name[0]) GL_PY_TRY(gl_read_signature(signature));
    memset((void *)values, 0, signature->count * sizeof *values);
    if (count > signature->positional)
        return GL_RAISE(PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)",
                        signature->name, signature->positional, count);
    uint64_t given = 0;
    for (Py_ssize_t i = 0, end = count + (keywords ? PyTuple_Size(keywords) : 0); i < end; i++) {
        PyObject *keyword = i < count ? 0 : PyTuple_GetItem(keywords, i - count);
        int at = keyword ? find_keyword(signature, keyword) : (int)i;
        if (at < 0) return refuse_keyword(signature->name, keyword);
        if (given >> at & 1)
            return GL_RAISE(PyExc_TypeError, "%s() got multiple values for argument %R",
                            signature->name, keyword);
        given |= (uint64_t)1 << at;
        if (at < signature->required || args[i] != Py_None) values[at] = args[i];
    }
    for (int i = 0; i < signature->required; i++)
        if (!(given >> i & 1))
            return GL_RAISE(PyExc_TypeError, "%s() is missing its argument %R", signature->name,
                            signature->parameters[i]);
    return 0;
}

int gl_read_flag(PyObject *value, bool *flag) {
    if (!value) return 0;
    if (PyUnicode_Check(value)) /* BLAS's "N" would count as true */
        return GL_RAISE(PyExc_TypeError,
                        "a flag such as trans_a or lower takes True or False, not %R", value);
    int truth = PyObject_IsTrue(value);
    *flag = truth > 0;
    return truth < 0 ? -1 : 0;
}

/* A PyTorch tensor may stand for a number, unless its derivative or trace would be lost. */
static int check_unrecorded(PyObject *value, const char *name) {
    static gl_peer_name is_torch = {.name = "is_torch"}, check = {.name = "check_unrecorded"};
    if (PyComplex_CheckExact(value) || PyArray_IsScalar(value, Generic)) return 0;
    int found = gl_truth_of(gl_call_peer(&is_torch, GL_FOREIGN, "(O)", Py_TYPE(value)));
    return found > 0 ? gl_truth_of(gl_call_peer(&check, GL_TORCH, "(Os)", value, name)) : found;
}

/* Arrays of one element convert to float and to complex alike, so their dtype decides. */
static bool has_complex_type(PyObject *value) {
    if (PyComplex_Check(value) || PyArray_IsScalar(value, ComplexFloating)) return true;
    if (PyArray_IsScalar(value, Generic)) return false;
    GL_OWNED PyObject *dtype = PyObject_GetAttrString(value, "dtype");
    PyErr_Clear();
    if (!dtype)
        return !PyType_GetSlot(Py_TYPE(value), Py_nb_float) &&
               PyObject_HasAttrString(value, "__complex__");
    if (PyArray_DescrCheck(dtype)) return PyDataType_ISCOMPLEX((PyArray_Descr *)dtype);
    GL_OWNED PyObject *flag = PyObject_GetAttrString(dtype, "is_complex");
    PyErr_Clear();
    return flag == Py_True;
}

static int read_scalar(PyObject *value, const char *name, gl_scalar *scalar) {
    bool plain = PyFloat_CheckExact(value) || PyLong_CheckExact(value);
    if (!plain) GL_PY_TRY(check_unrecorded(value, name));
    if (plain || !has_complex_type(value)) {
        *scalar = (gl_scalar){.real = PyFloat_AsDouble(value)};
        return scalar->real == -1 && PyErr_Occurred() ? refuse_type(name, "a number", value) : 0;
    }
    GL_OWNED PyObject *z = PyObject_CallFunctionObjArgs((PyObject *)&PyComplex_Type, value, NULL);
    if (!z) return refuse_type(name, "a number", value);
    *scalar = (gl_scalar){PyComplex_RealAsDouble(z), PyComplex_ImagAsDouble(z), .is_complex = true};
    return 0;
}

static int read_choice(PyObject *value, const gl_option_spec *option, int *choice) {
    const char *const *choices = option->choices;
    for (int i = 0; choices[i]; i++)
        if (PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, choices[i]) == 0) {
            *choice = option->first_choice + i;
            return 0;
        }
    char listed[128] = "";
    for (int i = 0, used = 0; choices[i]; i++)
        used += snprintf(listed + used, sizeof listed - (size_t)used, "%s'%s'",
                         i ? ", " : "one of ", choices[i]);
    return refuse_value(option->name, listed, value);
}

PyArray_Descr *gl_numpy_dtype(gl_dtype dtype) {
    static PyObject *bfloat16;
    if (dtype != GL_BF16) return PyArray_DescrFromType(gl_codes_of(dtype).numpy);
    PyArray_Descr *descr = 0;
    if (gl_helper(&bfloat16, "ml_dtypes", "bfloat16")) PyArray_DescrConverter(bfloat16, &descr);
    return descr;
}

static bool is_bfloat16(const PyArray_Descr *descr) {
    if (PyDataType_ELSIZE(descr) != 2) return false;
    GL_OWNED PyObject *bfloat16 = (PyObject *)gl_numpy_dtype(GL_BF16);
    if (!bfloat16) PyErr_Clear();
    return bfloat16 && ((PyArray_Descr *)bfloat16)->type_num == descr->type_num;
}

bool gl_dtype_of(const PyArray_Descr *descr, gl_dtype *dtype) {
    int number = descr->type_num;
    if (number == NPY_LONGLONG) number = NPY_INT64; /* NumPy's second number for that type */
    if (number >= NPY_USERDEF) number = is_bfloat16(descr) ? NPY_USERDEF : NPY_NOTYPE;
    for (gl_dtype t = 0; (int)t < GL_DTYPE_COUNT; t++)
        if (gl_codes_of(t).numpy == number) {
            *dtype = t;
            return true;
        }
    return false;
}

int gl_refuse_dtype(const char *name, PyObject *type) {
    return GL_RAISE(
        PyExc_TypeError,
        "%s is %S, but gemmlet takes float16, bfloat16, float32, float64, complex64 or "
        "complex128 (and, outside products, uint8, int8, int32, int64 or bool); cast it first",
        name, type);
}

static bool is_dtype_name(PyObject *value, gl_dtype *dtype) {
    for (gl_dtype t = 0; (int)t < GL_DTYPE_COUNT && PyUnicode_Check(value); t++)
        if (PyUnicode_CompareWithASCIIString(value, gl_dtype_name(t)) == 0) {
            *dtype = t;
            return true;
        }
    return false;
}

int gl_read_dtype(PyObject *value, gl_dtype *dtype) {
    static gl_peer_name dtype_name = {.name = "dtype_name"};
    if (!value || is_dtype_name(value, dtype)) return 0;
    if (PyArray_DescrCheck(value) && gl_dtype_of((PyArray_Descr *)value, dtype)) return 0;
    GL_OWNED PyObject *name = gl_call_peer(&dtype_name, GL_FOREIGN, "(O)", value);
    if (!name) return -1;
    return is_dtype_name(name, dtype) ? 0 : gl_refuse_dtype("the dtype", name);
}

static bool is_device_name(const char *text, Py_ssize_t length, int *device) {
    size_t digits = strncmp(text, "cuda:", 5) == 0 ? strspn(text + 5, "0123456789") : 0;
    if (length == 3 && strcmp(text, "cpu") == 0)
        *device = GL_CPU;
    else if (length == 4 && strcmp(text, "cuda") == 0)
        *device = GL_ANY_GPU;
    else if (digits > 0 && digits < 9 && (size_t)length == 5 + digits)
        *device = (int)strtol(text + 5, 0, 10);
    else
        return false;
    return true;
}

int gl_read_device(PyObject *value, int *device) {
    if (!value) return 0;
    GL_OWNED PyObject *name = PyObject_Str(value); /* a torch.device prints as its name */
    Py_ssize_t length;
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, &length) : 0;
    if (!text) return -1;
    if (is_device_name(text, length, device)) return 0;
    return refuse_value("device", "'cpu', 'cuda' or 'cuda:N'", value);
}

int gl_read_stream(PyObject *value, gl_stream *stream) {
    static gl_peer_name stream_handle = {.name = "stream_handle"};
    if (!value) return 0;
    GL_OWNED PyObject *number = PyLong_CheckExact(value)
                                    ? Py_NewRef(value)
                                    : gl_call_peer(&stream_handle, GL_FOREIGN, "(O)", value);
    if (!number) return -1;
    int overflow;
    long long handle = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (handle == -1 && PyErr_Occurred()) return -1;
    if (gl_stream_of((intptr_t)handle, stream) == GL_OK) return 0;
    return GL_RAISE(PyExc_ValueError, "%R is not a CUDA stream handle", value);
}

static int read_integer(PyObject *value, int64_t *integer) {
    *integer = PyNumber_AsSsize_t(value, PyExc_ValueError);
    return *integer == -1 && PyErr_Occurred() ? -1 : 0;
}

int gl_read_option(PyObject *value, const gl_option_spec *option, void *options) {
    void *place = (char *)options + option->offset;
    gl_dtype_option *dtype = place;
    switch (option->type) {
    case GL_OPTION_FLAG: return gl_read_flag(value, place);
    case GL_OPTION_INTEGER:
        return read_integer(value, place) == 0 ? 0 : refuse_type(option->name, "an integer", value);
    case GL_OPTION_REAL:
        *(double *)place = PyFloat_AsDouble(value);
        return PyErr_Occurred() ? refuse_type(option->name, "a real number", value) : 0;
    case GL_OPTION_SCALAR: return read_scalar(value, option->name, place);
    case GL_OPTION_DTYPE: dtype->is_set = true; return gl_read_dtype(value, &dtype->dtype);
    case GL_OPTION_CHOICE: return read_choice(value, option, place);
    }
    __builtin_unreachable();
}

int gl_read_integers(PyObject *value, int *count, int64_t *integers) {
    *count = 1;
    if (!PySequence_Check(value)) return read_integer(value, integers);
    Py_ssize_t length = PySequence_Size(value);
    if (length < 0) return -1;
    GL_PY_TRY(gl_raise_for(gl_check_ndim(length)));
    *count = (int)length;
    for (int i = 0; i < *count; i++) {
        GL_OWNED PyObject *item = PySequence_GetItem(value, i);
        if (!item || read_integer(item, &integers[i]) < 0) return -1;
    }
    return 0;
}
