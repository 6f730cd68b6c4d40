/* The softmax of attention, in float32. A row's pitch leaves room to work on whole registers. */
#pragma once

#include <math.h>

/* A row is taken in pieces this long, whose sums are added in float64. */
enum { SOFTMAX_PIECE = 256 };

/* `count` elements of a row of a mask as addends, in whole registers: where they are, or else in
 * `buffer`. */
INLINE const float *addends_of(gl_matrix row, int64_t count, float *buffer) {
    if (row.dtype == GL_F32 && row.cs == 1 && count % WORDS == 0) return row.data;
    const uint8_t *flags = row.data;
    if (row.dtype == GL_F32)
        for (int64_t j = 0; j < count; j++) buffer[j] = ((const float *)row.data)[j * row.cs];
    else if (row.cs == 1)
        for (int64_t j = 0; j < count; j++) buffer[j] = flags[j] ? 0 : -INFINITY;
    else
        for (int64_t j = 0; j < count; j++) buffer[j] = flags[j * row.cs] ? 0 : -INFINITY;
    for (int64_t j = count; j % WORDS != 0; j++) buffer[j] = 0;
    return buffer;
}

INLINE floats *register_at(float *row, int64_t j) { return (floats *)(row + j); }

/* Scales and masks a row, pads it with -inf, and returns its largest number. */
INLINE float mask_scores(bool masked, float *scores, int64_t keys, const gl_softmax *call,
                         gl_matrix row) {
    const floats lowest = splat_f32(-INFINITY), factor = splat_f32(call->scale);
    const float hiding = call->hiding;
    floats largest = lowest;
    float buffer[SOFTMAX_PIECE];
    for (int64_t start = 0; start < keys; start += SOFTMAX_PIECE) {
        int count = (int)gl_min(SOFTMAX_PIECE, keys - start);
        const float *addends =
            masked ? addends_of(gl_matrix_at(row, 0, 0, start), count, buffer) : 0;
        for (int j = 0; j < count; j += WORDS) {
            floats *at = register_at(scores, start + j), x = *at * factor;
            if (masked) {
                floats addend = *(const unaligned_f32 *)(addends + j);
                x = fma_f32(*at, factor, addend);
                x = (floats)choose((words)(addend <= hiding), (words)lowest, (words)x);
            }
            if (j + WORDS > count)
                x = (floats)choose((words)((ints){WORD_NUMBERS(0)} < count - j), (words)x,
                                   (words)lowest);
            largest = (floats)choose((words)(x > largest), (words)x, (words)largest);
            *at = x;
        }
    }
    float most = largest[0];
    UNROLLED for (int i = 1; i < WORDS; i++) most = largest[i] > most ? largest[i] : most;
    return most;
}

/* In the rest, `length` is whole registers. This returns the sum that it divided by. */
static double weigh_row(float *scores, int64_t length, float largest) {
    floats shift = splat_f32(largest == -INFINITY ? 0 : largest);
    double total = 0;
    for (int64_t start = 0; start < length; start += SOFTMAX_PIECE) {
        floats sum = {0};
        for (int64_t j = start; j < gl_min(length, start + SOFTMAX_PIECE); j += WORDS) {
            floats *at = register_at(scores, j);
            sum += *at = exp_plus_f32(*at - shift, splat_f32(-0.0F), -0.0F);
        }
        total += add_lanes_f32(sum);
    }
    float factor = total == 0 ? 0 : (float)(1 / total);
    float least = (float)(FLT_MIN * total); /* subnormal weights would slow the products */
    for (int64_t j = 0; j < length; j += WORDS) {
        floats *at = register_at(scores, j);
        *at = (floats)((words)*at & ~(words)(*at < least)) * factor;
    }
    return total;
}

INLINE float mean_above(float centre, float *weights, float *slopes, int64_t length) {
    floats sums[2] = {{0}};
    int64_t j = 0;
    for (; j + WORDS < length; j += (int64_t)2 * WORDS) {
        UNROLLED for (int i = 0; i < 2; i++) sums[i] =
            fma_f32(register_at(weights, j)[i], register_at(slopes, j)[i] - centre, sums[i]);
    }
    if (j < length) sums[0] += *register_at(weights, j) * (*register_at(slopes, j) - centre);
    return add_lanes_f32(sums[0] + sums[1]);
}

/* The mean is taken in two steps, since the slope of a weight near 1 cancels nearly all of it. */
static void differentiate_row(float *weights, float *slopes, int64_t length, float scale) {
    float centre = mean_above(0, weights, slopes, length);
    float rest = mean_above(centre, weights, slopes, length);
    for (int64_t j = 0; j < length; j += WORDS) {
        floats *at = register_at(slopes, j);
        *at = *register_at(weights, j) * ((*at - centre - rest) * scale);
    }
}

static void softmax(const gl_softmax *x, int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; row++) {
        int64_t i = row % x->rows, keys = gl_min(x->keys, x->visible + i);
        int64_t length = gl_round_up(keys, WORDS);
        float *scores = x->scores + row * x->pitch;
        gl_matrix addends = gl_matrix_at(x->mask, row / x->rows, i, 0);
        float largest = addends.data ? mask_scores(true, scores, keys, x, addends)
                                     : mask_scores(false, scores, keys, x, addends);
        if (length < x->keys) memset(scores + length, 0, (x->keys - length) * sizeof *scores);
        double total = weigh_row(scores, length, largest);
        float *log_sum = gl_matrix_at(x->log_sums, row / x->rows, i, 0).data;
        if (log_sum) *log_sum = total == 0 ? 0 : (float)(largest + log(total));
        if (!x->slopes) continue;
        float *slopes = x->slopes + row * x->pitch;
        memset(slopes + keys, 0, (gl_max(length, x->keys) - keys) * sizeof *slopes);
        differentiate_row(scores, slopes, length, x->scale);
    }
}
