// The order in which blocks take the tiles of a result.
#pragma once

#include "cuda/device/divisor.h"

namespace gl {

struct Tile {
    int product, row, column; // the last two count tiles
};

// Every tile of several products. They run down bands of rows, so that those in flight together
// share operands in L2.
struct Bands {
    static constexpr int BAND = 12;
    int count, rows, columns;
    gl_wide_divisor per_product, per_band, last_height;

    static Bands of(int products, int rows, int columns) {
        return {products * rows * columns,
                rows,
                columns,
                gl_make_wide_divisor(rows * columns),
                gl_make_wide_divisor(BAND * columns),
                gl_make_wide_divisor((rows - 1) % BAND + 1)};
    }

    __device__ Tile tile(unsigned index) const {
        int product = gl_wide_quotient(index, &per_product);
        unsigned rest = index - product * rows * columns;
        int top = gl_wide_quotient(rest, &per_band) * BAND, height = min(BAND, rows - top);
        rest -= top * columns;
        int column = height == BAND ? rest / BAND : gl_wide_quotient(rest, &last_height);
        return {product, top + int(rest) - column * height, column};
    }
};

} // namespace gl
