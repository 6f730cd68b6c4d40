// Loading several elements of a run-time type at once. The loads are issued together and nothing
// waits for them until `decode`, so a kernel can fetch its next step while it computes this one.
#pragma once

#include "kernels/element.cuh"

namespace gl {

// N elements, as the bits in memory, of any float type that S holds exactly.
template <class S, int N> struct Fetched {
    using Bits = std::conditional_t<sizeof(S) == 8, uint64_t, uint32_t>;
    Bits bits[N];

    // Element e is data[offset(e)] if wanted(e), and otherwise zero.
    template <class Offset, class Wanted>
    __device__ __forceinline__ void load(const void *data, gl_dtype dtype, Offset offset,
                                         Wanted wanted) {
        auto load_from = [&](auto *typed) {
#pragma unroll
            for (int e = 0; e < N; e++) bits[e] = wanted(e) ? __ldg(typed + offset(e)) : 0;
        };
        if (dtype <= GL_BF16)
            load_from(static_cast<const uint16_t *>(data));
        else if (sizeof(S) == 4 || dtype == GL_F32)
            load_from(static_cast<const uint32_t *>(data));
        else
            load_from(static_cast<const Bits *>(data));
    }

    __device__ __forceinline__ void decode(gl_dtype dtype, S (&values)[N]) const {
        auto decode_by = [&](auto value_of) {
#pragma unroll
            for (int e = 0; e < N; e++) values[e] = value_of(bits[e]);
        };
        if (dtype == GL_F16)
            decode_by([](Bits b) { return __half2float(__ushort_as_half(uint16_t(b))); });
        else if (dtype == GL_BF16)
            decode_by([](Bits b) { return __uint_as_float(uint32_t(b) << 16); });
        else if (sizeof(S) == 4 || dtype == GL_F32)
            decode_by([](Bits b) { return __uint_as_float(uint32_t(b)); });
        else
            decode_by([](Bits b) { return __longlong_as_double(b); });
    }
};

} // namespace gl
