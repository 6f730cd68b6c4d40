/* Register types of VECTOR_BYTES, for an instruction set's file to build its primitives on. */
#pragma once

#include "cpu/inline.h"

enum { WORDS = VECTOR_BYTES / 4 };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t longs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t shorts __attribute__((vector_size(VECTOR_BYTES / 2)));

/* `condition` is the result of a vector comparison. */
INLINE words choose(words condition, words yes, words no) {
    return (condition & yes) | (~condition & no);
}
