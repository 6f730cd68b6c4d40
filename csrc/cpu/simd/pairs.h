/* Registers of complex numbers: real parts in the even lanes, and imaginary ones in the odd. */

INLINE vec TYPED(swap_parts)(vec x) {
    if (sizeof(real) == 4)
        return (vec)__builtin_shufflevector((floats)x, (floats)x, WORD_NUMBERS(1));
    return (vec)__builtin_shufflevector((floats)x, (floats)x, WORD_NUMBERS(2));
}

/* All the bits of the real parts, of the imaginary ones, of both or of neither. */
INLINE words TYPED(parts)(bool re, bool im) {
    words odd = (words)(((words){WORD_NUMBERS(0)} & (uint32_t)(sizeof(real) / 4)) != 0);
    return (~odd & -(uint32_t)re) | (odd & -(uint32_t)im);
}

/* Their sign bits alone. */
INLINE words TYPED(signs)(bool re, bool im) {
    return TYPED(parts)(re, im) & (words)TYPED(splat)((real)-0.0);
}

INLINE vec TYPED(flip)(vec x, words signs) { return (vec)((words)x ^ signs); }
INLINE vec TYPED(keep)(vec x, words parts) { return (vec)((words)x & parts); }
