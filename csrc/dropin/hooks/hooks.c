#include "dropin/hooks/hooks.h"

#include <stdlib.h>
#include <string.h>

#include "core/integer.h"

static const gl_api *const apis[] = {
    &gl_blas_api,   &gl_import_api,
#ifdef GL_WITH_CUDA
    &gl_cublas_api, &gl_cusolver_api, &gl_jacobi_api,
#endif
};

gl_hook gl_hooks[GL_THUNKS];
gl_library gl_libraries[GL_LIBRARIES];
atomic_int gl_library_count;
const char *gl_unhooked;
atomic_bool gl_has_routines;

static int hook_count;

/* A Bloom filter with one hash, which spares most GOT entries a search of the hooks. */
static bool *may_be_hooked(uintptr_t function) {
    static bool marks[1 << 13];
    return &marks[function / 16 % sizeof marks];
}

/* Another object, or the same one reloaded, may be at its address, with unhooked symbols. */
static bool is_still_loaded(const gl_library *library) {
    gl_object now;
    int count;
    if (!gl_object_at_index(gl_object_index_of(library->object.start, &count), &now) ||
        now.start != library->object.start || now.end != library->object.end)
        return false;
    if (!library->hooked_name) return library->api->is_implementation(&now);
    const Elf64_Sym *symbol = gl_find_symbol(&now, library->hooked_name, 0);
    return symbol && !gl_object_contains(&now, now.base + symbol->st_value);
}

static void forget_unloaded_libraries(void) {
    for (gl_library *l = gl_libraries; l < gl_libraries + gl_library_count; l++) {
        if (!l->api || is_still_loaded(l)) continue;
        l->api = 0;
        for (gl_hook *hook = gl_hooks; hook < gl_hooks + hook_count; hook++) {
            if (hook->library != l) continue;
            free(hook->info);
            *hook = (gl_hook){0};
        }
    }
}

static gl_library *add_library(const gl_api *api, const gl_object *object, bool is_implementation) {
    gl_library *library = gl_libraries;
    while (library < gl_libraries + gl_library_count && library->api) library++;
    if (library == gl_libraries + GL_LIBRARIES) {
        gl_unhooked = "some libraries, since too many have a BLAS";
        return 0;
    }
    *library = (gl_library){.object = *object,
                            .is_implementation = is_implementation,
                            .may_forward = gl_find_import(object, "dlopen")};
    library->api = api;
    if (library == gl_libraries + gl_library_count) gl_library_count++;
    return library;
}

/* An IFUNC is left alone: its symbol's value is a resolver, and not the routine. */
static bool hook_definition(gl_library *library, const gl_routine *routine, Elf64_Sym *symbol) {
    int i = 0;
    while (i < hook_count && gl_hooks[i].library) i++;
    if (i == GL_THUNKS || ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) return false;
    uintptr_t base = library->object.base, original = base + symbol->st_value;
    gl_hooks[i] = (gl_hook){library, routine, .original = (void *)original};
    hook_count += i == hook_count;
    if (!gl_patch_word(&library->object, &symbol->st_value, (uintptr_t)gl_thunks[i] - base)) {
        gl_hooks[i].library = 0;
        return false;
    }
    *may_be_hooked(original) = true;
    library->hooked_name = routine->name;
    return true;
}

static bool is_code(const gl_object *object, const Elf64_Sym *symbol) {
    int type = ELF64_ST_TYPE(symbol->st_info);
    return (type == STT_FUNC || type == STT_GNU_IFUNC) &&
           gl_object_contains(object, object->base + symbol->st_value);
}

static void hook_exports(const gl_api *api, const gl_object *object) {
    for (const gl_library *l = gl_libraries; l < gl_libraries + gl_library_count; l++)
        if (l->api == api && l->object.start == object->start) return;
    bool is_implementation = api->is_implementation(object);
    gl_library *library = is_implementation ? add_library(api, object, true) : 0;
    for (const gl_routine *routine = api->routines; routine->name; routine++) {
        if (routine->has_generic_name && !is_implementation) continue;
        for (Elf64_Sym *symbol = 0; (symbol = gl_find_symbol(object, routine->name, symbol));) {
            if (!is_code(object, symbol)) continue;
            if (!library && !(library = add_library(api, object, is_implementation))) return;
            library->is_incomplete |= !hook_definition(library, routine, symbol);
            if (api != &gl_libc_api) gl_has_routines = true;
            if (api->is_auxiliary) continue;
            strncpy(library->name, *object->file ? object->file : "the program",
                    sizeof library->name - 1);
        }
    }
}

/* A lazy entry that is not yet bound needs no patch, since the loader will bind it to the thunk. */
static void hook_import(const gl_object *object, const Elf64_Rela *entry) {
    uint64_t type = ELF64_R_TYPE(entry->r_info), *slot = (void *)(object->base + entry->r_offset);
    if ((type != GL_JUMP_SLOT && type != GL_GLOB_DAT && type != GL_ABS64) || entry->r_addend ||
        (uintptr_t)slot % sizeof *slot)
        return;
    uint64_t function = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!*may_be_hooked(function)) return;
    for (int i = 0; i < hook_count; i++) {
        gl_hook *hook = &gl_hooks[i];
        if (hook->library && (uintptr_t)hook->original == function &&
            strcmp(hook->routine->name, gl_imported_name(object, entry)) == 0)
            hook->library->is_incomplete |= !gl_patch_word(object, slot, (uintptr_t)gl_thunks[i]);
    }
}

static void hook_imports_from(int first) {
    gl_object object;
    for (int i = first; hook_count > 0 && gl_object_at_index(i, &object); i++)
        for (int table = 0; table < 2; table++)
            for (const Elf64_Rela *entry = object.imports[table].begin;
                 entry < object.imports[table].end; entry++)
                hook_import(&object, entry);
}

bool gl_hook_new_objects(const void *initialising) {
    static uint64_t known_loads;
    uint64_t loads = gl_load_count();
    if (loads == known_loads) return false;
    /* Some of those loads may have been undone, or gone to other namespaces. Then a few objects are
     * looked at twice, which changes nothing. */
    int count, index = gl_object_index_of((uintptr_t)initialising, &count);
    int first = (int)gl_max(0, count - (int64_t)(loads - known_loads));
    /* At start-up, an earlier constructor may have left a thread in the middle of dlopen. */
    if (index < first) return false;
    known_loads = loads;

    forget_unloaded_libraries();
    gl_object object;
    for (int i = first; gl_object_at_index(i, &object); i++) {
        for (size_t j = 0; j < sizeof apis / sizeof *apis; j++) hook_exports(apis[j], &object);
        if (!*object.file && gl_find_symbol(&object, "__gmon_start__", 0))
            gl_unhooked = "libraries that are loaded later, since the program was built for gprof";
    }
    hook_imports_from(first);
    return true;
}

void gl_hook_libc(void) {
    static bool is_done;
    if (is_done) return;
    is_done = true;
    gl_object object;
    for (int i = 0; gl_object_at_index(i, &object); i++) hook_exports(&gl_libc_api, &object);
    hook_imports_from(0);
}
