// The split product's epilogue: unscales a tile of sums in shared memory, guards it, and stores it.
#pragma once

#include "cuda/device/hopper/store.cuh"
#include "cuda/split/panel.cuh"

namespace gl::split {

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

// Whether lossy lines are common, going by a scattered sample that is the same in every warp.
__device__ __forceinline__ bool is_often_lossy(const Panel &panel) {
    constexpr unsigned SCATTER[] = {0xc13fa9a9, 0x91e10da5}; // fractions far from any simple one
    unsigned lane = threadIdx.x % 32 + 1;
    auto sample = [&](const Operand &x) {
        int product = __umulhi(lane * SCATTER[0], panel.products_of(x));
        return panel.statistics(x, product, 0)[__umulhi(lane * SCATTER[1], x.lines)].lossy != 0;
    };
    return __popc(__ballot_sync(WHOLE_WARP, sample(panel.a) | sample(panel.b))) > 1;
}

class GuardedStore : hopper::TileStore {
  public:
    // Loads all that does not depend on the sums.
    __device__ __forceinline__ GuardedStore(const Panel &panel, int index, int warp, int warps)
        : TileStore(panel.epilogue, panel.tiles.tile(index), panel.a.lines, panel.b.lines,
                    panel.access, warp, warps),
          panel(panel), index(index) {
        int any_careful = 0;
        load_addends([&] {
            const Line *of_rows = row_lines(), *of_columns = column_lines();
#pragma unroll
            for (int i = 0; i < 4; i++) {
                Line row = of_rows[4 * lane + i], column = of_columns[column_at(i)];
                row_unscale[i] = row.unscale, column_unscale[i] = column.unscale;
                any_careful |= row.careful | column.careful;
            }
        });
        careful = __any_sync(WHOLE_WARP, any_careful);
    }

    __device__ __forceinline__ void store(float *sums) {
        if (warp == 0 && lane == 0) panel.left[index] = careful ? MASKED : NOTHING;
        bool by_element = !by_rows;
        if (careful || by_element) {
            // The repair kernel overwrites a doubted output, but may need `c` from the same place.
            // Otherwise it overwrites the whole of a tile with many, whose masks need not be whole.
            bool in_place = e.c.data == e.out.data;
            int enough = in_place || !careful ? TILE * TILE : MAX_DOTS,
                doubted = guard(sums, enough);
            if (doubted > enough) return;
            by_element |= doubted && in_place;
            for (int i = 0; i < 4; i++) row_unscale[i] = column_unscale[i] = 1;
        }
        if (by_element)
            store_elements(sums, [&](int row) {
                auto words = *reinterpret_cast<const Packet<uint32_t> *>(mask(row));
                return [=](int j) { return careful && words.v[j] >> lane & 1; };
            });
        else
            store_rows(sums, [&](float (&x)[4], int four, int i) {
                float unscale = __shfl_sync(WHOLE_WARP, row_unscale[i], four);
                for (int j = 0; j < 4; j++) x[j] = x[j] * unscale * column_unscale[j];
            });
    }

  private:
    const Panel &panel;
    int index;
    bool careful;                            // whether any line of the tile needs the guard
    float row_unscale[4], column_unscale[4]; // of rows 4 * lane and on, and of the lane's columns

    __device__ const Line *row_lines() const { return panel.statistics(panel.a, product, 0) + top; }
    __device__ const Line *column_lines() const {
        return panel.statistics(panel.b, product, 0) + left;
    }
    __device__ uint32_t *mask(int row) const {
        return panel.masks + (int64_t(index) * TILE + row) * (TILE / 32);
    }

    // Unscales the sums in place and writes the masks. Returns how many the warp doubts, and stops
    // once that is more than `enough`.
    __device__ __forceinline__ int guard(float *sums, int enough) const {
        const Line *of_rows = row_lines();
        Line of_column[4];
        for (int j = 0; j < 4; j++) of_column[j] = column_lines()[lane + 32 * j];
        int doubted = 0;
#pragma unroll 1
        for (int row = 4 * warp; row < rows && doubted <= enough; row = next_row(row)) {
            Line a = of_rows[row];
            Packet<uint32_t> words;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                float &sum = sums[hopper::staged_at(row, lane) + 32 * j];
                bool redo = doubtful(sum, a, of_column[j], panel.k);
                sum = unscaled(sum, a, of_column[j]);
                redo |= isinf(sum); // the exact sum may be just short of overflow
                words.v[j] = __ballot_sync(WHOLE_WARP, redo && lane + 32 * j < columns);
                doubted += __popc(words.v[j]);
            }
            if (lane == 0) *reinterpret_cast<Packet<uint32_t> *>(mask(row)) = words;
        }
        __syncwarp();
        return doubted;
    }
};

} // namespace gl::split
