/* The Python interpreter that the process may have. The drop-in is loaded into programs of every
 * kind, so it looks these functions up, and relies on the layout of no object. */
#pragma once

#include <stdbool.h>

#include "core/status.h"

typedef struct gl_py_object gl_py_object;

typedef struct {
    int (*Py_IsInitialized)(void);
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int state);
    void (*PyErr_Clear)(void);
    void (*Py_DecRef)(gl_py_object *object);
    gl_py_object *(*PyImport_GetModuleDict)(void);
    gl_py_object *(*PyDict_GetItemString)(gl_py_object *dict, const char *key);
    gl_py_object *(*PyObject_GetAttrString)(gl_py_object *object, const char *name);
    int (*PyObject_IsInstance)(gl_py_object *object, gl_py_object *type);
    const char *(*PyUnicode_AsUTF8)(gl_py_object *text);
    long (*PyLong_AsLong)(gl_py_object *number);
    void *(*PyCapsule_GetPointer)(gl_py_object *capsule, const char *name);
    gl_py_object *(*Py_BuildValue)(const char *format, ...);
    gl_py_object *(*PyUnicode_DecodeFSDefault)(const char *path);
    gl_py_object *(*PyRun_StringFlags)(const char *code, int start, gl_py_object *globals,
                                       gl_py_object *locals, void *flags);
    gl_py_object *PyBaseObject_Type, *PyModuleDef_Type;
} gl_python_api;

extern gl_python_api gl_python;

/* Whether an interpreter is running, and gl_python is filled in. It may call the loader. */
bool gl_find_python(void);

/* The rest need the GIL. They pass a null object through, and leave no exception set. */

/* Declares a variable that owns its reference, or is null, until it goes out of scope. */
#define GL_PY_OWNED GL_CLEANUP(gl_py_release)
void gl_py_release(gl_py_object **variable);

/* Borrowed from sys.modules, or null. It imports nothing. */
gl_py_object *gl_py_module(const char *name);

/* A new reference, or null. */
gl_py_object *gl_py_attribute(gl_py_object *object, const char *name);

bool gl_py_attribute_is(gl_py_object *object, const char *name, const char *text);

/* Runs statements that find a path in one variable. False if they raise an exception. */
bool gl_py_run(const char *code, const char *variable, const char *path);

/* What the unnamed capsule in an attribute points to, or null. */
void *gl_py_capsule(gl_py_object *object, const char *name);
