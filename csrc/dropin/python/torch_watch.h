/* A kernel in Python costs every call many microseconds, which a small model would notice. So that
 * for PyTorch's efficient attention is registered only while calls are worth taking. At other
 * times, a hook weighs and counts them. Which calls are taken is the same either way.
 *
 * The C++ names spell out every argument's type. A release of PyTorch that changes one is not
 * hooked, and has the kernel registered from the start. */
#pragma once

#include "dropin/routine.h"

extern const gl_decoder gl_torch_watcher, gl_torch_bypass;

#define GL_TORCH_ARGUMENTS "ERKNS_6TensorES3_S3_RKSt8optionalIS1_EbdbS4_IdE"
#define GL_TORCH_KERNEL                                                                            \
    "_ZN2at6native44_scaled_dot_product_efficient_attention_cuda" GL_TORCH_ARGUMENTS

/* How a model built by AOTInductor reaches that kernel, without the dispatcher. */
#define GL_TORCH_BYPASS "_ZN2at4cuda39_scaled_dot_product_efficient_attention" GL_TORCH_ARGUMENTS

#pragma GCC visibility push(default)

/* Starts to watch, and returns whether it can. `core` is dlopen's handle of torch._C. `wake` must
 * register the kernel, stop the watch, and return whether the kernel is in place. */
bool gl_dropin_watch_attention(void *core, bool (*wake)(void));
void gl_dropin_unwatch_attention(void);

#pragma GCC visibility pop
