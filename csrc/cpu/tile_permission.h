/* Linux lets a process use AMX's tile registers only once it has asked. From then on, sigaltstack
 * refuses it any stack too small to save them, such as one of the customary 8 KiB. So gemmlet asks
 * only when a product needs them, and not if GEMMLET_AMX=0. It uses the permission whoever asked.
 */
#pragma once

#include <stdbool.h>

/* A system call, until the answer is yes. */
void gl_update_tile_permission(void);

/* The latest answer. */
bool gl_may_use_tiles(void);
