/* PyTorch's attention. Its kernels are registered from Python, by gemmlet/_torch_switch, which
 * calls the exported functions. */
#pragma once

#include "dropin/python/python.h"
#include "offer/attention.h"

/* Has that package register or remove its kernels. */
void gl_update_torch(gl_py_object *core);

/* Null, or what the report should say has not been seen. */
extern const char *_Atomic gl_unseen_attention;

#pragma GCC visibility push(default)

/* For when the kernels could not be registered. */
void gl_dropin_miss_attention(void);

bool gl_dropin_is_always(void);

enum { GL_PASS_ATTENTION, GL_TAKE_ATTENTION, GL_CHECK_ATTENTION };

/* Answers with one of those, and counts a call that is passed on. `objection` is null, or a reason
 * to pass it on that lasts for good. */
int gl_dropin_weigh_attention(const gl_attention_sizes *sizes, const char *objection);

/* Whether it would be taken. This counts nothing. */
bool gl_dropin_would_attend(const gl_attention_sizes *sizes);

/* Does and counts a call that was not passed on. False if it must be after all. */
bool gl_dropin_attend(const gl_attention_offer *offer);

/* Between these two, PyTorch's own products are passed on uncounted. The second records the check,
 * unless `seconds` is 0. */
void gl_dropin_begin_check(void);
void gl_dropin_end_check(const gl_attention_sizes *sizes, float seconds, float original_seconds,
                         float difference);

#pragma GCC visibility pop
