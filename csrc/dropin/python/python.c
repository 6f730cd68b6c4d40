#include "dropin/python/python.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

gl_python_api gl_python;

#define FIND(name) (*(void **)&gl_python.name = dlsym(RTLD_DEFAULT, #name))

bool gl_find_python(void) {
    static atomic_bool is_found;
    if (!is_found) {
        is_found = FIND(Py_IsInitialized) && FIND(PyGILState_Ensure) && FIND(PyGILState_Release) &&
                   FIND(PyErr_Clear) && FIND(Py_DecRef) && FIND(PyImport_GetModuleDict) &&
                   FIND(PyDict_GetItemString) && FIND(PyObject_GetAttrString) &&
                   FIND(PyObject_IsInstance) && FIND(PyUnicode_AsUTF8) && FIND(PyLong_AsLong) &&
                   FIND(PyCapsule_GetPointer) && FIND(Py_BuildValue) &&
                   FIND(PyUnicode_DecodeFSDefault) && FIND(PyRun_StringFlags) &&
                   FIND(PyBaseObject_Type) && FIND(PyModuleDef_Type);
        (void)dlerror();
    }
    return is_found && gl_python.Py_IsInitialized();
}

void gl_py_release(gl_py_object **variable) { gl_python.Py_DecRef(*variable); }

gl_py_object *gl_py_module(const char *name) {
    return gl_python.PyDict_GetItemString(gl_python.PyImport_GetModuleDict(), name);
}

gl_py_object *gl_py_attribute(gl_py_object *object, const char *name) {
    gl_py_object *value = object ? gl_python.PyObject_GetAttrString(object, name) : 0;
    gl_python.PyErr_Clear();
    return value;
}

bool gl_py_attribute_is(gl_py_object *object, const char *name, const char *text) {
    GL_PY_OWNED gl_py_object *value = gl_py_attribute(object, name);
    const char *found = value ? gl_python.PyUnicode_AsUTF8(value) : 0;
    gl_python.PyErr_Clear();
    return found && strcmp(found, text) == 0;
}

bool gl_py_run(const char *code, const char *variable, const char *path) {
    enum { FILE_INPUT = 257 };
    GL_PY_OWNED gl_py_object *globals =
        gl_python.Py_BuildValue("{sN}", variable, gl_python.PyUnicode_DecodeFSDefault(path));
    GL_PY_OWNED gl_py_object *result =
        globals ? gl_python.PyRun_StringFlags(code, FILE_INPUT, globals, globals, 0) : 0;
    gl_python.PyErr_Clear();
    return result;
}

void *gl_py_capsule(gl_py_object *object, const char *name) {
    GL_PY_OWNED gl_py_object *capsule = gl_py_attribute(object, name);
    void *pointer = capsule ? gl_python.PyCapsule_GetPointer(capsule, 0) : 0;
    gl_python.PyErr_Clear();
    return pointer;
}
