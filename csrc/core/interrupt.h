/* Lets long work notice that the user wants it to stop. */
#pragma once

#include <stdbool.h>

#include "core/status.h"

/* `requested` says whether to stop. Set once, before any work starts. */
void gl_set_interrupt_hook(bool (*requested)(void));

/* Returns GL_INTERRUPTED when the work should stop; the caller must then unwind with that status.
 * Call it from the thread that entered the library, a few times a second at least. It costs one
 * clock reading, except ten times a second, when it may run the user's signal handlers. */
gl_status gl_poll_interrupt(void);
