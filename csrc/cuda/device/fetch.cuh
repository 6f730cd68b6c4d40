// Loading several elements of a run-time type at once. The loads are issued together and nothing
// waits for them until `decode`, so a kernel can prefetch its next step of k into registers.
#pragma once

#include "cuda/device/element.cuh"

namespace gl {

__device__ __forceinline__ void prefetch_to_l2(const void *pointer) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer));
}

// N elements, as the bits in memory, of any float type that S holds exactly, and
// perhaps of uint8 or int8.
template <class S, int N, bool TakesBytes = false> struct Fetched {
    GL_ASSERT_CASES(GL_FLOAT_DTYPES, 1 << GL_F16 | 1 << GL_BF16 | 1 << GL_F32 | 1 << GL_F64);

    // Separate words, because widening a narrow element to 64 bits would wait for its load.
    static constexpr int words = sizeof(S) / 4;
    uint32_t bits[N][words];

    // Element e is data[offset(e)] if wanted(e), and otherwise zero.
    template <class Offset, class Wanted>
    __device__ __forceinline__ void load(const void *data, gl_dtype dtype, Offset offset,
                                         Wanted wanted) {
        auto load_from = [&](auto *typed) {
#pragma unroll
            for (int e = 0; e < N; e++) {
                if constexpr (sizeof *typed == 8) {
                    uint2 pair = wanted(e) ? __ldg(typed + offset(e)) : uint2{};
                    bits[e][0] = pair.x;
                    bits[e][words - 1] = pair.y;
                } else {
                    bits[e][0] = wanted(e) ? __ldg(typed + offset(e)) : 0;
                }
            }
        };
        if (TakesBytes && gl_dtype_is_byte(dtype))
            load_from(static_cast<const uint8_t *>(data));
        else if (gl_dtype_is_half(dtype))
            load_from(static_cast<const uint16_t *>(data));
        else if (words == 1 || dtype == GL_F32)
            load_from(static_cast<const uint32_t *>(data));
        else
            load_from(static_cast<const uint2 *>(data));
    }

    __device__ __forceinline__ void decode(gl_dtype dtype, S (&values)[N]) const {
        auto decode_by = [&](auto value_of) {
#pragma unroll
            for (int e = 0; e < N; e++) values[e] = value_of(bits[e]);
        };
        int sign = dtype == GL_I8 ? 128 : 0;
        if (TakesBytes && gl_dtype_is_byte(dtype)) // 2^23 + a byte has that byte as its last
            decode_by([&](auto &b) {
                return __uint_as_float(b[0] ^ (0x4b000000 | sign)) - (0x1p23f + sign);
            });
        else if (dtype == GL_F16)
            decode_by([](auto &b) { return __half2float(__ushort_as_half(b[0])); });
        else if (dtype == GL_BF16)
            decode_by([](auto &b) { return __uint_as_float(b[0] << 16); });
        else if (words == 1 || dtype == GL_F32)
            decode_by([](auto &b) { return __uint_as_float(b[0]); });
        else
            decode_by([](auto &b) { return __hiloint2double(b[words - 1], b[0]); });
    }
};

} // namespace gl
