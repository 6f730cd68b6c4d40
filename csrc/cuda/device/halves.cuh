// Cutting float32 into two float16 halves, whose three products stand for one in float32.
#pragma once

#include <cuda_fp16.h>
#include <stdint.h>

namespace gl {

__device__ inline float power_of_two(int exponent) {
    return __int_as_float((exponent + 127) << 23);
}

// x = high + low / low_scale, for a pair of numbers under 65520. The error is at most 2^-23 of x,
// or 2^-25 / low_scale if that is more.
__device__ __forceinline__ void cut_in_halves(float2 x, uint32_t &high, uint32_t &low,
                                              float2 low_scale = {1, 1}) {
    __half2 first = __float22half2_rn(x);
    float2 kept = __half22float2(first);
    __half2 second = __floats2half2_rn((x.x - kept.x) * low_scale.x, (x.y - kept.y) * low_scale.y);
    high = reinterpret_cast<uint32_t &>(first), low = reinterpret_cast<uint32_t &>(second);
}

} // namespace gl
