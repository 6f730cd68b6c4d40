/* The extension module, and how statuses and signals cross into Python. */
#define GL_IMPORTS_NUMPY
#include "binding/call.h"
#include "binding/tensor.h"
#include "core/interrupt.h"

static PyObject *device_error;

void gl_set_exception(gl_status status) {
    PyObject *const types[] = {[GL_BAD_VALUE] = PyExc_ValueError,
                               [GL_BAD_TYPE] = PyExc_TypeError,
                               [GL_NO_MEMORY] = PyExc_MemoryError,
                               [GL_DEVICE_FAILURE] = device_error,
                               [GL_INTERRUPTED] = PyExc_KeyboardInterrupt};
    /* After an interrupt, what the signal's handler raised is already set. */
    if (!PyErr_Occurred()) PyErr_SetString(types[status], gl_error_message());
}

PyObject *gl_helper(PyObject **cache, const char *module, const char *name) {
    if (*cache) return *cache;
    PyObject *imported = PyImport_ImportModule(module);
    if (imported) *cache = PyObject_GetAttrString(imported, name);
    Py_XDECREF(imported);
    return *cache;
}

static bool signal_raised(void) {
    if (!PyGILState_GetThisThreadState()) return false; /* one of the pool's threads */
    PyGILState_STATE state = PyGILState_Ensure();
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

static int fill(PyObject *module) {
    GL_PY_TRY(PyArray_ImportNumPyAPI());
    GL_PY_TRY(gl_init_arguments());
    device_error = PyErr_NewExceptionWithDoc("gemmlet.DeviceError",
                                             "A GPU is absent, cannot be used, or has failed.",
                                             PyExc_RuntimeError, 0);
    GL_PY_TRY(PyModule_AddObjectRef(module, "DeviceError", device_error));
    GL_PY_TRY(gl_add_tensor_type(module));
    GL_PY_TRY(PyModule_AddFunctions(module, gl_operation_functions));
    GL_PY_TRY(PyModule_AddFunctions(module, gl_tensor_functions));
    GL_PY_TRY(PyModule_AddFunctions(module, gl_device_functions));
    gl_set_interrupt_hook(signal_raised);
    return 0;
}

PyMODINIT_FUNC PyInit__native(void) { /* NOLINT(bugprone-reserved-identifier) */
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gemmlet._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && fill(module) < 0) Py_CLEAR(module);
    return module;
}
