/* Results in the caller's kind of array. */
#include "binding/operand.h"
#include "binding/tensor.h"

static int allocate_ndarray(gl_operand *operand) {
    gl_tensor *t = &operand->tensor;
    PyArray_Descr *descr = gl_numpy_dtype(t->dtype);
    if (descr)
        operand->owner = PyArray_NewFromDescr(&PyArray_Type, descr, t->ndim, t->shape, 0, 0, 0, 0);
    if (!operand->owner) return -1;
    operand->object = operand->owner;
    t->data = PyArray_BYTES((PyArrayObject *)operand->owner);
    return 0;
}

static int allocate_with_peer(gl_operand *operand, const gl_operand *like) {
    static PyObject *empty_like;
    const gl_tensor *t = &operand->tensor;
    if (!gl_helper(&empty_like, "gemmlet._peers", "empty_like")) return -1;
    PyObject *array =
        PyObject_CallFunction(empty_like, "OiNs", like->object, (int)like->kind,
                              gl_integer_tuple(t->ndim, t->shape), gl_dtype_name(t->dtype));
    if (!array) return -1;
    int result = gl_read_operand(array, "the result", GL_WRITE, like, operand);
    Py_XDECREF(operand->owner);
    operand->owner = array;
    return result;
}

static int check_jax_holds(gl_dtype dtype) {
    static PyObject *check;
    if (!gl_helper(&check, "gemmlet._peers", "check_jax_holds")) return -1;
    PyObject *none = PyObject_CallFunction(check, "s", gl_dtype_name(dtype));
    Py_XDECREF(none);
    return none ? 0 : -1;
}

int gl_allocate_result(gl_operand *operand, const gl_operand *like, int device,
                       const gl_queue *queue) {
    gl_kind kind = like ? like->kind : GL_NUMPY;
    operand->has_stream = false;
    operand->kind = GL_NUMPY;
    if (kind == GL_TORCH || kind == GL_CUPY) return allocate_with_peer(operand, like);
    if (device == GL_CPU && (kind == GL_NUMPY || kind == GL_FOREIGN))
        return allocate_ndarray(operand);
    if (kind == GL_JAX) GL_PY_TRY(check_jax_holds(operand->tensor.dtype));

    operand->tensor.device = device;
    gl_tensor_object *tensor = gl_tensor_new(&operand->tensor, queue);
    if (!tensor) return -1;
    operand->kind = GL_TENSOR;
    operand->object = operand->owner = (PyObject *)tensor;
    operand->tensor.data = tensor->tensor.data;
    return 0;
}

PyObject *gl_deliver_result(const gl_operand *operand, gl_kind kind) {
    static PyObject *to_jax;
    if (kind != GL_JAX) return Py_NewRef(operand->object);
    if (!gl_helper(&to_jax, "gemmlet._peers", "to_jax")) return 0;
    return PyObject_CallFunctionObjArgs(to_jax, operand->object, NULL);
}

int gl_note_torch_writes(PyObject *tensors) {
    static PyObject *find, *increment;
    if (!increment && gl_helper(&find, "gemmlet._peers", "torch_write_counter"))
        increment = PyObject_CallNoArgs(find);
    if (!increment) return -1;
    PyObject *none = PyObject_CallFunctionObjArgs(increment, tensors, NULL);
    Py_XDECREF(none);
    return none ? 0 : -1;
}
