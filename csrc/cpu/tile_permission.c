#include "cpu/tile_permission.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_bool granted; /* for good, and to forked children too */

void gl_update_tile_permission(void) {
#ifdef __x86_64__
    enum { GET_PERMISSIONS = 0x1022, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    if (granted) return;
    const char *asks = getenv("GEMMLET_AMX");
    if (!asks || strcmp(asks, "0") != 0)
        syscall(SYS_arch_prctl, REQUEST_PERMISSION, (long)TILE_DATA);
    uint64_t features = 0;
    if (syscall(SYS_arch_prctl, GET_PERMISSIONS, &features) == 0 && features >> TILE_DATA & 1)
        granted = true;
#endif
}

bool gl_may_use_tiles(void) { return granted; }
