// Messages between blocks that run at once, through global memory that starts as zeros.
#pragma once

#include <stdint.h>
#include <string.h>

namespace gl {

// Each 32-bit word travels with the number of its step, in one store, so no fence is needed.
template <class Value> struct Letter {
    static constexpr int WORDS = sizeof(Value) / 4;
    volatile uint64_t words[WORDS];

    __device__ void send(Value value, int step) {
        unsigned bits[WORDS];
        memcpy(bits, &value, sizeof value);
#pragma unroll
        for (int i = 0; i < WORDS; i++) words[i] = uint64_t(step + 1) << 32 | bits[i];
    }

    __device__ Value receive(int step) const {
        unsigned bits[WORDS];
        for (bool arrived = false; !arrived;) {
            arrived = true;
#pragma unroll
            for (int i = 0; i < WORDS; i++) {
                uint64_t word = words[i];
                bits[i] = unsigned(word);
                arrived &= word >> 32 == unsigned(step + 1);
            }
        }
        Value value;
        memcpy(&value, bits, sizeof value);
        return value;
    }
};

} // namespace gl
