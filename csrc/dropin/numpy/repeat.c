#include "dropin/numpy/repeat.h"

#include <string.h>

#include "dropin/blas/blas.h"

/* The operands, and two more places among the steps. */
enum { A, B, OUT, OPERANDS, OUT_ROWS = 7, OUT_COLUMNS };

static void run_loop(const gl_loop *loop, char *const *operands, const intptr_t *lengths,
                     const intptr_t *steps, void *data, intptr_t first, intptr_t count) {
    char *at[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) at[i] = operands[i] + first * steps[i];
    loop->original(at, (intptr_t[]){count, lengths[1], lengths[2], lengths[3]}, steps, data);
}

/* As NumPy does after SYRK. */
static inline void mirror(char *out, intptr_t side, intptr_t pitch, intptr_t size) {
    for (intptr_t i = 0; i < side; i++)
        for (intptr_t j = i + 1; j < side; j++)
            memcpy(out + j * pitch + i * size, out + i * pitch + j * size, (size_t)size);
}

/* Returns false unless the call was one of CBLAS's GEMM or upper SYRK on the operands themselves.
 */
static bool repeat(const gl_noted_call *call, char *const *operands, const intptr_t *lengths,
                   const intptr_t *steps) {
    static const float narrow[] = {1, 0, 0};
    static const double wide[] = {1, 0, 0};
    if (call->count != 1 || call->routine->decoder != &gl_cblas_product) return false;
    gl_dtype dtype = call->routine->dtype;
    intptr_t w[GL_NOTED_WORDS], size = gl_dtype_size(dtype);
    memcpy(w, call->words, sizeof w);
    bool is_complex = gl_dtype_is_complex(dtype), is_syrk = call->routine->symmetry;
    if (is_syrk && (steps[A] != steps[B] || steps[OUT_COLUMNS] != size ||
                    (int32_t)w[0] != GL_CBLAS_ROW_MAJOR || (int32_t)w[1] != GL_CBLAS_UPPER))
        return false;
    intptr_t *a = w + 6 - is_syrk + is_complex, *b = is_syrk ? a : a + 2, *out = b + 2 + is_complex;
    if ((char *)*a != operands[A] || (char *)*b != operands[B] || (char *)*out != operands[OUT])
        return false;
    /* NumPy's own 1 and 0 may have been on its stack. */
    if (dtype == GL_C64) a[-1] = (intptr_t)narrow, out[-1] = (intptr_t)(narrow + 1);
    if (dtype == GL_C128) a[-1] = (intptr_t)wide, out[-1] = (intptr_t)(wide + 1);
#define SEVEN(x) x, x, x, x, x, x, x
    void (*routine)(SEVEN(intptr_t), SEVEN(intptr_t), double, double);
    *(void **)&routine = call->original;
    for (intptr_t index = 1; index < lengths[0]; index++) {
        *a += steps[A], *out += steps[OUT];
        if (!is_syrk) *b += steps[B];
        routine(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12],
                w[13], call->floats[0], call->floats[1]);
        /* A constant size makes each copy one instruction. */
        if (is_syrk && size == 4) mirror((char *)*out, lengths[1], steps[OUT_ROWS], 4);
        if (is_syrk && size == 8) mirror((char *)*out, lengths[1], steps[OUT_ROWS], 8);
        if (is_syrk && size == 16) mirror((char *)*out, lengths[1], steps[OUT_ROWS], 16);
    }
    return true;
}

void gl_multiply_unhooked(gl_thread *thread, const gl_loop *loop, char **operands,
                          const intptr_t *lengths, const intptr_t *steps, void *data) {
    gl_noted_call call = {0};
    thread->runs_original = true, thread->noted = &call;
    run_loop(loop, operands, lengths, steps, data, 0, 1);
    thread->noted = 0;
    if (!repeat(&call, operands, lengths, steps))
        run_loop(loop, operands, lengths, steps, data, 1, lengths[0] - 1);
    thread->runs_original = false;
}
