/* Register types of VECTOR_BYTES, for an instruction set's file to build its primitives on. */
#pragma once

#include "cpu/simd/inline.h"

enum { WORDS = VECTOR_BYTES / 4 };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t longs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t shorts __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef double two_doubles __attribute__((vector_size(16)));

/* f(i, x) for the number i of each word. */
#define FOUR_WORDS(f, first, x) f(first, x), f((first) + 1, x), f((first) + 2, x), f((first) + 3, x)
#if VECTOR_BYTES == 16
#define EACH_WORD(f, x) FOUR_WORDS(f, 0, x)
#elif VECTOR_BYTES == 32
#define EACH_WORD(f, x) FOUR_WORDS(f, 0, x), FOUR_WORDS(f, 4, x)
#else
#define EACH_WORD(f, x)                                                                            \
    FOUR_WORDS(f, 0, x), FOUR_WORDS(f, 4, x), FOUR_WORDS(f, 8, x), FOUR_WORDS(f, 12, x)
#endif

/* The number of each word, with the bits of `x` inverted. */
#define INVERTED(i, x) ((i) ^ (x))
#define WORD_NUMBERS(x) EACH_WORD(INVERTED, x)

/* `condition` is the result of a vector comparison. */
INLINE words choose(words condition, words yes, words no) {
    return (condition & yes) | (~condition & no);
}
