#include "dropin/python/imports.h"

#include <stdlib.h>
#include <string.h>

#include "dropin/numpy/replace.h"
#include "dropin/python/torch.h"
#include "dropin/python/torch_watch.h"
#include "dropin/routine.h"

/* A row for each extension module: its package, its name, and a function that makes or undoes the
 * changes, according to whether the switch is on. That runs with the GIL, once the module is
 * complete and after each start and stop. */
#define MODULES(ROW)                                                                               \
    ROW("numpy.linalg", "_umath_linalg", gl_update_numpy) ROW("torch", "_C", gl_update_torch)

#define MODULE(package, name, update) {package "." name, update},
static const struct {
    const char *name;
    void (*update)(gl_py_object *module);
} modules[] = {MODULES(MODULE)};

enum { MODULE_COUNT = sizeof modules / sizeof *modules };

static int update(gl_py_object *module) {
    for (int i = 0; i < MODULE_COUNT; i++)
        if (gl_py_attribute_is(module, "__name__", modules[i].name)) modules[i].update(module);
    return 0;
}

void gl_update_modules(void) {
    if (!gl_find_python()) return;
    int state = gl_python.PyGILState_Ensure();
    for (int i = 0; i < MODULE_COUNT; i++) update(gl_py_module(modules[i].name));
    gl_python.PyGILState_Release(state);
}

/* From Python's stable ABI: PyModuleDef_Slot, and what follows the object header of a PyModuleDef.
 * The header's size differs between builds. */
enum { EXEC_SLOT = 2 };

typedef struct {
    int kind;
    int (*function)(gl_py_object *module);
} slot;

typedef struct {
    void *init, *index, *copy, *name, *doc, *size, *methods;
    slot *slots;
} definition;

/* A module that is initialised in phases is complete after its last slot, so this adds one. The
 * list is never freed, since the definition is static. */
static void update_after_slots(gl_py_object *object) {
    GL_PY_OWNED gl_py_object *header =
        gl_py_attribute(gl_python.PyBaseObject_Type, "__basicsize__");
    if (!header) return;
    definition *d = (definition *)((char *)object + gl_python.PyLong_AsLong(header));
    size_t count = 0;
    for (; d->slots && d->slots[count].kind; count++)
        if (d->slots[count].function == update) return;
    slot *slots = count ? calloc(count + 2, sizeof *slots) : 0;
    if (!slots) return;
    memcpy(slots, d->slots, count * sizeof *slots);
    slots[count] = (slot){EXEC_SLOT, update};
    d->slots = slots;
}

/* A PyInit function returns the module, its definition, or null with an exception set. */
static gl_verdict handle_import(gl_blas_call *call) {
    gl_py_object *(*initialise)(void);
    *(void **)&initialise = call->original;
    gl_py_object *result = initialise();
    call->result = (intptr_t)result;
    if (!result || !gl_find_python()) return gl_take(0);
    if (gl_python.PyObject_IsInstance(result, gl_python.PyModuleDef_Type) == 1)
        update_after_slots(result);
    else
        update(result);
    return gl_take(0);
}

static const gl_decoder importing = {.handle = handle_import};

#define ROUTINE(package, name, update) {"PyInit_" name, .decoder = &importing},
static const gl_routine routines[] = {
    MODULES(ROUTINE){GL_TORCH_KERNEL, .decoder = &gl_torch_watcher},
    {GL_TORCH_BYPASS, .decoder = &gl_torch_bypass},
    {0}};

static bool is_implementation(const gl_object *object) {
    (void)object;
    return false;
}

const gl_api gl_import_api = {routines, is_implementation, .is_auxiliary = true};
