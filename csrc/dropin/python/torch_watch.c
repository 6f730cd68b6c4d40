#include "dropin/python/torch_watch.h"

#include <dlfcn.h>
#include <string.h>

#include "dropin/hooks/hooks.h"
#include "dropin/python/torch.h"

/* From PyTorch's stable C interface, whose handle of a tensor is a reference to it in C++. */
static struct {
    int (*aoti_torch_get_dim)(const void *tensor, int64_t *rank);
    int (*aoti_torch_get_sizes)(const void *tensor, int64_t **shape);
    int (*aoti_torch_get_dtype)(const void *tensor, int32_t *dtype);
    int (*aoti_torch_get_device_index)(const void *tensor, int32_t *device);
    void *dispatch; /* has the kernel's signature, and goes through the dispatcher */
} torch;

static bool (*_Atomic waker)(void); /* null unless watching */

#define FIND(name) (*(void **)&torch.name = dlsym(core, #name))

/* A library that binds its own calls directly would bypass the hook. */
static bool sees_calls(void) {
    for (const gl_hook *hook = gl_hooks; hook < gl_hooks + GL_THUNKS; hook++)
        if (hook->library && hook->routine->decoder == &gl_torch_watcher)
            return !hook->library->is_incomplete &&
                   gl_find_import(&hook->library->object, GL_TORCH_KERNEL);
    return false;
}

static bool can_watch(void *core) {
    /* Elsewhere, the address of the results is in a register that the thunks do not keep. */
    bool can =
        GL_INTEGER_REGISTERS == 6 && sees_calls() && FIND(aoti_torch_get_dim) &&
        FIND(aoti_torch_get_sizes) && FIND(aoti_torch_get_dtype) &&
        FIND(aoti_torch_get_device_index) &&
        (torch.dispatch = dlsym(core, "_ZN2at4_ops39_scaled_dot_product_efficient_attention4"
                                      "callERKNS_6TensorES4_S4_RKSt8optionalIS2_EbdbS5_IdE"));
    (void)dlerror();
    return can;
}

bool gl_dropin_watch_attention(void *core, bool (*wake)(void)) {
    if (!torch.dispatch && !can_watch(core)) return false;
    waker = wake;
    return true;
}

void gl_dropin_unwatch_attention(void) { waker = 0; }

static bool read_shape(const void *tensor, int64_t shape[4]) {
    int64_t rank, *lengths;
    if (torch.aoti_torch_get_dim(tensor, &rank) || rank != 4 ||
        torch.aoti_torch_get_sizes(tensor, &lengths))
        return false;
    return memcpy(shape, lengths, 4 * sizeof *shape), true;
}

static bool read_sizes(const void *q, const void *k, const void *v, gl_attention_sizes *s) {
    enum { HALF = 5, FLOAT = 6, BFLOAT16 = 15 }; /* all that the kernel takes */
    int32_t dtype, device;
    if (!read_shape(q, s->q) || !read_shape(k, s->k) || !read_shape(v, s->v) ||
        torch.aoti_torch_get_dtype(q, &dtype) || torch.aoti_torch_get_device_index(q, &device))
        return false;
    s->device = device;
    s->dtype = dtype == FLOAT ? GL_F32 : dtype == HALF ? GL_F16 : GL_BF16;
    return dtype == FLOAT || dtype == HALF || dtype == BFLOAT16;
}

/* The System V ABI puts the address of the results, q, k, v, the mask and `compute_log_sumexp` in
 * registers, with `dropout_p`. The first argument on the stack is `is_causal`. */
static gl_verdict watch(gl_blas_call *call) {
    bool (*wake)(void) = waker;
    const gl_registers *registers = call->arguments.registers;
    const intptr_t *words = registers->integers;
    gl_attention_sizes s = {.rival = GL_FUSED_RIVAL};
    if (!wake || !read_sizes((void *)words[1], (void *)words[2], (void *)words[3], &s))
        return gl_pass(0);
    s.masked = ((const char *)words[4])[sizeof(void *)] != 0; /* a std::optional of one pointer */
    s.causal = (uint8_t)call->arguments.stack[0] != 0;
    const char *objection = registers->floats[0].f64 != 0 ? "it has dropout" : 0;
    if (gl_dropin_weigh_attention(&s, objection) != GL_PASS_ATTENTION && wake())
        call->original = torch.dispatch;
    return gl_pass(0);
}

/* The watch would take the first of such calls, and the kernels none of the rest. */
static gl_verdict end_watch(gl_blas_call *call) {
    bool (*wake)(void) = waker;
    (void)call;
    if (wake) wake();
    return gl_pass(0);
}

const gl_decoder gl_torch_watcher = {.handle = watch}, gl_torch_bypass = {.handle = end_watch};
