// The split product's epilogue: unscales a tile of sums in shared memory, guards it, and stores it.
//
// A warp takes four rows at a time, and a lane four columns of each, so every choice that depends
// on the call's types and layout is made once for sixteen outputs.
#pragma once

#include "kernels/epilogue.cuh"
#include "kernels/hopper/panel.cuh"
#include "kernels/hopper/ptx.cuh"

namespace gl::split {

// Where a sum lies in shared memory. Both wgmma's layout and whole rows avoid bank conflicts.
__device__ __forceinline__ int staged_at(int row, int column) {
    return row * TILE + (column ^ row % 4 * 8);
}

// Whether the split may have lost too much of a scaled sum.
//
// An element under 2^-14 has a subnormal high half. Times an element y of the other line, it errs
// by at most 2^-34 |y|: 2^-36 for the low half's rounding, as much for the product of the low
// halves, which is left out, and 2^-35 because the tensor core aligns 16 other terms to its
// nominal exponent. The contract's (k + 16) u has room for 4 u of that, or 16 u once k is 32.
__device__ __forceinline__ bool doubtful(float sum, Line row, Line column, int k) {
    float lost = 0x1p-34f * (row.lossy * column.norm + column.lossy * row.norm);
    return lost > (k < 32 ? 0x1p-22f : 0x1p-20f) * fabsf(sum) || isinf(row.lossy + column.lossy);
}

// The two scales together may be beyond float32, and either alone may overflow a sum that the
// other would bring back. Two halves of their product can do neither.
__device__ __forceinline__ float unscaled(float sum, Line row, Line column) {
    int biased = (__float_as_int(row.unscale) >> 23) + (__float_as_int(column.unscale) >> 23);
    return sum * __int_as_float(biased / 2 << 23) * __int_as_float((biased - biased / 2) << 23);
}

class TileStore {
  public:
    // Loads all that does not depend on the sums, so it can run while they are being made. This
    // warp is one of `warps` that share the tile.
    __device__ __forceinline__ TileStore(const Panel &panel, int index, int warp, int warps)
        : panel(panel), e(panel.epilogue), index(index), warp(warp), warps(warps),
          lane(threadIdx.x % 32) {
        Tile tile = panel.tile(index);
        product = tile.product, top = tile.row * TILE, left = tile.column * TILE;
        rows = min(TILE, panel.a.lines - top), columns = min(TILE, panel.b.lines - left);
        packed = panel.access == GL_SPLIT_PACKETS && columns % 4 == 0;

        const Line *of_rows = row_lines(), *of_columns = column_lines();
        int any_careful = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            Line row = of_rows[4 * lane + i], column = of_columns[column_at(i)];
            row_unscale[i] = row.unscale, column_unscale[i] = column.unscale;
            row_term[i] = column_term[i] = 0;
            any_careful |= row.careful | column.careful;
        }
        if (panel.access != GL_SPLIT_ELEMENTS) {
            add_vector(e.bias, 1);
            add_vector(e.c, float(e.beta));
        }
        if (gl_varies_both_ways(e.c)) prefetch_c();
        careful = __any_sync(WHOLE_WARP, any_careful);
    }

    __device__ __forceinline__ void store(float *sums) {
        if (warp == 0 && lane == 0) panel.guarded[index] = careful;
        bool by_element = panel.access == GL_SPLIT_ELEMENTS;
        if (careful || by_element) {
            // The repair kernel overwrites a doubted output, but may need `c` from the same place.
            by_element |= guard(sums) && e.c.data == e.out.data;
            for (int i = 0; i < 4; i++) row_unscale[i] = column_unscale[i] = 1;
        }
        if (by_element)
            store_elements(sums);
        else
            store_rows(sums);
    }

  private:
    const Panel &panel;
    const gl_epilogue &e;
    int index, warp, warps, lane, product, top, left, rows, columns;
    bool packed;  // whether a lane's columns are neighbours, moved by one instruction
    bool careful; // whether any line of the tile needs the guard
    float row_unscale[4], row_term[4]; // of rows 4 * lane and on
    float column_unscale[4], column_term[4];

    template <class F> static __device__ __forceinline__ void for_each(F f) {
#pragma unroll
        for (int i = 0; i < 16; i++) f(i / 4, i % 4);
    }

    __device__ int column_at(int j) const { return packed ? 4 * lane + j : lane + 32 * j; }
    __device__ const Line *row_lines() const { return panel.statistics(panel.a, product, 0) + top; }
    __device__ const Line *column_lines() const {
        return panel.statistics(panel.b, product, 0) + left;
    }
    __device__ uint32_t *mask(int row) const {
        return panel.masks + (int64_t(index) * TILE + row) * (TILE / 32);
    }

    // The warp's rows come in fours; this steps through them one by one.
    __device__ int next_row(int row) const { return row % 4 < 3 ? row + 1 : row - 3 + 4 * warps; }

    // An addend that is broadcast is loaded once for the tile.
    __device__ __forceinline__ void add_vector(const gl_matrix &x, float weight) {
        if (!x.data || gl_varies_both_ways(x)) return;
        float values[4];
        with_input_type(x.dtype, [&](auto type) {
            auto *data =
                static_cast<const decltype(type) *>(x.data) + offset_of(x, product, top, left);
            for (int i = 0; i < 4; i++)
                values[i] =
                    data[(x.rs ? min(4 * lane + i, rows - 1) : min(column_at(i), columns - 1)) *
                         (x.rs | x.cs)];
        });
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (x.rs)
                row_term[i] = fmaf(weight, values[i], row_term[i]);
            else
                column_term[i] = fmaf(weight, values[i], column_term[i]);
        }
    }

    // Three warps could not hide the latency of device memory.
    __device__ __forceinline__ void prefetch_c() const {
#pragma unroll 1
        for (int i = 32 * warp + lane; i < 4 * rows; i += 32 * warps)
            ptx::prefetch_to_l2(
                gl_matrix_at(e.c, product, top + i / 4, left + min(i % 4 * 32, columns - 1)).data);
    }

    // Unscales the sums in place and writes the masks. Returns whether the warp doubts any.
    __device__ __forceinline__ bool guard(float *sums) const {
        const Line *of_rows = row_lines();
        Line of_column[4];
        for (int j = 0; j < 4; j++) of_column[j] = column_lines()[lane + 32 * j];
        unsigned any = 0;
#pragma unroll 1
        for (int row = 4 * warp; row < rows; row = next_row(row)) {
            Line a = of_rows[row];
            Packet<uint32_t> words;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                float &sum = sums[staged_at(row, lane) + 32 * j];
                bool redo = doubtful(sum, a, of_column[j], panel.k);
                sum = unscaled(sum, a, of_column[j]);
                redo |= isinf(sum); // the exact sum may be just short of overflow
                any |= words.v[j] = __ballot_sync(WHOLE_WARP, redo && lane + 32 * j < columns);
            }
            if (lane == 0) *reinterpret_cast<Packet<uint32_t> *>(mask(row)) = words;
        }
        __syncwarp();
        return any;
    }

    // Any types and strides, from sums that `guard` has unscaled.
    __device__ __forceinline__ void store_elements(const float *sums) const {
#pragma unroll 1
        for (int row = 4 * warp; row < rows; row = next_row(row)) {
            auto words = *reinterpret_cast<const Packet<uint32_t> *>(mask(row));
            float c[4] = {}, bias[4] = {};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                int column = left + min(lane + 32 * j, columns - 1);
                if (e.c.data) c[j] = load_at<float>(e.c, product, top + row, column);
                if (e.bias.data) bias[j] = load_at<float>(e.bias, product, top + row, column);
            }
#pragma unroll
            for (int j = 0; j < 4; j++) {
                int column = lane + 32 * j;
                if (column < columns && !(careful && words.v[j] >> lane & 1))
                    store_as(e.out.data, e.out.dtype,
                             offset_of(e.out, product, top + row, left + column),
                             combine(e, sums[staged_at(row, column)], c[j], bias[j]));
            }
        }
    }

    __device__ __forceinline__ void store_rows(const float *sums) const {
        int64_t out = offset_of(e.out, product, top + 4 * warp, left);
#pragma unroll 1
        for (int row = 4 * warp; row < rows; row += 4 * warps, out += 4 * warps * e.out.rs) {
            float x[4][4], addend[4][4];
            read(x, sums + row * TILE);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float unscale = __shfl_sync(WHOLE_WARP, row_unscale[i], row / 4);
                float term = __shfl_sync(WHOLE_WARP, row_term[i], row / 4);
                for (int j = 0; j < 4; j++) {
                    x[i][j] = x[i][j] * unscale * column_unscale[j];
                    addend[i][j] = term + column_term[j];
                }
            }
            if (gl_varies_both_ways(e.c))
                with_input_type(e.c.dtype, [&](auto type) { add_c<decltype(type)>(addend, row); });
            for_each([&](int i, int j) { x[i][j] = fmaf(float(e.alpha), x[i][j], addend[i][j]); });
            if (e.activation == GL_RELU)
                for_each([&](int i, int j) { x[i][j] = activate(GL_RELU, x[i][j]); });
            else if (e.activation == GL_GELU)
                for_each([&](int i, int j) { x[i][j] = activate(GL_GELU, x[i][j]); });
            with_input_type(e.out.dtype, [&](auto type) {
                write(x, static_cast<decltype(type) *>(e.out.data) + out, rows - row);
            });
        }
    }

    __device__ __forceinline__ void read(float (&x)[4][4], const float *sums) const {
        if (packed) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                auto four = *reinterpret_cast<const Packet<float> *>(sums + staged_at(i, 4 * lane));
                for (int j = 0; j < 4; j++) x[i][j] = four.v[j];
            }
        } else {
            for_each([&](int i, int j) { x[i][j] = sums[staged_at(i, lane) + 32 * j]; });
        }
    }

    template <class T> __device__ __forceinline__ void add_c(float (&addend)[4][4], int row) const {
        const T *c = static_cast<const T *>(e.c.data) + offset_of(e.c, product, top + row, left);
        Packet<T, 4> fours[4] = {};
        if (packed) {
#pragma unroll
            for (int i = 0; i < 4; i++, c += e.c.rs)
                if (row + i < rows && 4 * lane < columns)
                    fours[i] = reinterpret_cast<const Packet<T, 4> *>(c)[lane];
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++, c += e.c.rs)
                for (int j = 0; j < 4; j++)
                    if (row + i < rows && lane + 32 * j < columns)
                        fours[i].v[j] = (c + lane)[32 * j];
        }
        for_each([&](int i, int j) {
            addend[i][j] = fmaf(float(e.beta), float(fours[i].v[j]), addend[i][j]);
        });
    }

    template <class T>
    __device__ __forceinline__ void write(const float (&x)[4][4], T *out, int rows_left) const {
        if (packed) {
#pragma unroll
            for (int i = 0; i < 4; i++, out += e.out.rs) {
                Packet<T, 4> four;
                for (int j = 0; j < 4; j++) four.v[j] = round_to<T>(x[i][j]);
                if (i < rows_left && 4 * lane < columns)
                    reinterpret_cast<Packet<T, 4> *>(out)[lane] = four;
            }
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++, out += e.out.rs)
                for (int j = 0; j < 4; j++)
                    if (i < rows_left && lane + 32 * j < columns)
                        (out + lane)[32 * j] = round_to<T>(x[i][j]);
        }
    }
};

} // namespace gl::split
