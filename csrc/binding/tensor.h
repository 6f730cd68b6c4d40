/* gemmlet.Tensor. */
#pragma once

#include "binding/operand.h"

/* A Tensor is a root, which stands for a block of memory, or a view of a root. */
typedef struct gl_tensor_object {
    PyObject ob_base;
    gl_tensor tensor;              /* never byte-swapped or conjugated */
    struct gl_tensor_object *root; /* null in a root */
    PyObject *weak_references;

    /* In a root. */
    PyObject *owner;        /* of memory that is not from our pool */
    PyObject *torch_tensor; /* whose version a write must advance */
    void *pooled;
    gl_event written; /* after the latest write */
    bool written_on_legacy;
} gl_tensor_object;

extern PyTypeObject *gl_tensor_type;

static inline bool gl_is_tensor(PyObject *object) { return Py_TYPE(object) == gl_tensor_type; }

static inline gl_tensor_object *gl_tensor_root(gl_tensor_object *t) {
    return t->root ? t->root : t;
}

int gl_add_tensor_type(PyObject *module);

/* A root over memory that `owner`, which may be null, keeps alive. */
gl_tensor_object *gl_tensor_wrap(const gl_tensor *t, PyObject *owner);

/* A root with new memory for the contiguous `t`. `queue` is its device's, if that is a GPU. */
gl_tensor_object *gl_tensor_new(const gl_tensor *t, const gl_queue *queue);
gl_tensor_object *gl_tensor_new_on_host(const gl_tensor *t, bool zero);

PyObject *gl_tensor_view(gl_tensor_object *of, const gl_tensor *t);

/* Remembers that the queue's present work writes a root. */
int gl_note_tensor_write(gl_tensor_object *root, const gl_queue *queue);

/* The methods, by file. */
typedef PyObject *gl_tensor_method(gl_tensor_object *self, PyObject *argument);
typedef PyObject *gl_tensor_getter(gl_tensor_object *self, void *closure);
typedef PyObject *gl_tensor_keyword_method(gl_tensor_object *self, PyObject *const *args,
                                           Py_ssize_t count, PyObject *keywords);

/* tensor_views.c */
gl_tensor_method gl_tensor_index, gl_tensor_transpose, gl_tensor_reshape_method;
gl_tensor_getter gl_tensor_get_t, gl_tensor_get_mt;

/* tensor_copies.c */
gl_tensor_method gl_tensor_to, gl_tensor_astype, gl_tensor_copy;
extern PyMethodDef gl_tensor_functions[];

/* tensor_exports.c */
gl_tensor_method gl_tensor_numpy, gl_tensor_dlpack_device;
gl_tensor_keyword_method gl_tensor_array, gl_tensor_dlpack;
gl_tensor_getter gl_tensor_get_array_interface, gl_tensor_get_cuda_array_interface;
