/* Scratch memory. The last block is kept for the next call, as faulting in a fresh one would cost
 * a middling product more than its arithmetic. */
#pragma once

#include <stdint.h>

#include "core/status.h"

/* Yields private memory aligned to a cache line, or null when `bytes` is 0. */
gl_status gl_take_scratch(int64_t bytes, char **scratch);
void gl_return_scratch(char *scratch);
