#include "core/interrupt.h"

#include <stdint.h>
#include <time.h>

enum { POLL_INTERVAL_MS = 100 };

static bool (*hook)(void);
static _Thread_local int64_t last_poll_ms;

void gl_set_interrupt_hook(bool (*requested)(void)) { hook = requested; }

gl_status gl_poll_interrupt(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
    if (!hook || now_ms - last_poll_ms < POLL_INTERVAL_MS) return GL_OK;
    last_poll_ms = now_ms;
    return hook() ? GL_FAIL(GL_INTERRUPTED, "interrupted") : GL_OK;
}
