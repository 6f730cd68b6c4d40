// Cuts float32 values into two float16 parts, at scales that probe.cuh chooses for a whole tile.
// docs/accuracy.md has the method.
#pragma once

#include "cuda/device/halves.cuh"
#include "cuda/gemm/onchip/decompose.cuh"

namespace gl::onchip {

struct TileScales {
    float of_a, of_b; // powers of two; 0 if the tile needs three parts
};

// The elements of a lane, scaled.
class Halved {
  public:
    template <class Elements> __device__ __forceinline__ Halved(const Elements &x, float scale) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            values[i] = x[i] * scale;
            asm volatile("" : "+f"(values[i])); // as in Scaled::take
        }
    }

    __device__ __forceinline__ bool fits() const {
        return sum_of_squares(values) < LARGEST_HALF * LARGEST_HALF;
    }

    __device__ __forceinline__ void cut(Fragment (&parts)[2][2]) const {
#pragma unroll
        for (int i = 0; i < 8; i++)
            cut_in_halves({values[pair_at(i)], values[pair_at(i) + 1]}, parts[0][i / 4][i % 4],
                          parts[1][i / 4][i % 4]);
    }

  private:
    static constexpr float LARGEST_HALF = 65504;
    float values[16];
};

// What multiplies each step's sums: it undoes the scales, and gives back the loss to truncation.
// No float32 is that little above 1, so the next one up serves in the right share of the steps.
class StepFactors {
  public:
    __device__ __forceinline__ StepFactors(TileScales scales, int depth) {
        // The loss is that of terms whose signs are mixed. While the sums are hardly larger than a
        // step's, rounding undoes some of the gift.
        constexpr float LOSS = 5.05e-8f, UNDONE = 4.8e-8f;
        constexpr uint32_t GOLDEN = 0x9e3779b9;
        plain = 2 * __float_as_uint(1) - __float_as_uint(scales.of_a * scales.of_b); // 1 over that
        share = (LOSS + UNDONE * rsqrtf(depth)) * (0x1p32f / FLT_EPSILON);
        owed = threadIdx.x * GOLDEN;
    }

    __device__ __forceinline__ float next() {
        owed += share;
        return __uint_as_float(plain + (owed < share));
    }

  private:
    uint32_t plain, share, owed; // the last two out of 2^32
};

} // namespace gl::onchip
