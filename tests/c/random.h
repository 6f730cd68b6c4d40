/* The C tests' seeded random numbers. */
#pragma once

#include <stdint.h>

static inline int64_t random_below(int64_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 16) % limit;
}
