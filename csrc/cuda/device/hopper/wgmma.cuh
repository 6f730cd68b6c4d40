// wgmma: a warpgroup's asynchronous products of 16-bit matrices, with float32 accumulators. Thread
// 32w + 4g + t holds, in register 4j + 2h + d, row 16w + 8h + g and column 8j + 2t + d.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

namespace gl::ptx {

// A shared-memory matrix descriptor, with the 64- or 128-byte swizzle. The rows run along k
// (K-major) or, if wgmma is told to transpose, across k (MN-major).
struct Descriptor {
    uint32_t chunk, format;

    // Advances the start address, in units of 16 bytes.
    __device__ Descriptor operator+(int chunks) const { return {chunk + chunks, format}; }
    // For an MN-major matrix that is wider than a row: the bytes from one block to the next.
    __device__ Descriptor with_leading_offset(int bytes) const {
        return {chunk | bytes >> 4 << 16, format};
    }
    __device__ uint64_t bits() const { return uint64_t(format) << 32 | chunk; }
};

template <int RowBytes> __device__ __forceinline__ Descriptor smem_descriptor(uint32_t address) {
    constexpr uint32_t swizzle = RowBytes == 128 ? 1 : 2, eight_rows = 8 * RowBytes >> 4;
    return {(address & 0x3ffff) >> 4, swizzle << 30 | eight_rows};
}

__device__ __forceinline__ void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `Pending` groups are unfinished.
template <int Pending> __device__ __forceinline__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The same, and keeps reads of `d` after the wait.
template <int Pending, int Sums> __device__ __forceinline__ void wgmma_wait(float (&d)[Sums]) {
    wgmma_wait<Pending>();
#pragma unroll
    for (float &x : d) asm volatile("" : "+f"(x)::"memory");
}

// clang-format off
#define GL_SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define GL_SIXTEEN(i) GL_SUMS_4(i), GL_SUMS_4(i + 4), GL_SUMS_4(i + 8), GL_SUMS_4(i + 12)
#define GL_SUMS_16 GL_SIXTEEN(0)
#define GL_SUMS_32 GL_SUMS_16, GL_SIXTEEN(16)
#define GL_SUMS_48 GL_SUMS_32, GL_SIXTEEN(32)
#define GL_SUMS_64 GL_SUMS_48, GL_SIXTEEN(48)
#define GL_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define GL_NAMES_32 GL_NAMES_16 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define GL_NAMES_48 GL_NAMES_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define GL_NAMES_64 GL_NAMES_48 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define GL_WGMMA_OF(types, columns, sums, flag, rest, ...) \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " flag ", 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types \
                 " {" GL_NAMES_##sums "}, " rest ";\n}" \
                 : GL_SUMS_##sums : "r"(int(add)), __VA_ARGS__)
#define GL_WGMMA(...) \
    if constexpr (std::is_same_v<T, __half>) GL_WGMMA_OF("f16.f16", __VA_ARGS__); \
    else GL_WGMMA_OF("bf16.bf16", __VA_ARGS__)
// clang-format on

// d = a b, or d += a b, for a 64 x 16 matrix of T and one of 16 rows and 64 or 128 columns.
template <class T, bool TransA = false, bool TransB = false, int Sums>
__device__ __forceinline__ void wgmma(float (&d)[Sums], Descriptor a, Descriptor b, bool add) {
#define GL_DESCRIPTORS "l"(a.bits()), "l"(b.bits()), "n"(int(TransA)), "n"(int(TransB))
    if constexpr (Sums == 32) {
        GL_WGMMA(64, 32, "%32", "%33, %34, add, 1, 1, %35, %36", GL_DESCRIPTORS);
    } else {
        GL_WGMMA(128, 64, "%64", "%65, %66, add, 1, 1, %67, %68", GL_DESCRIPTORS);
    }
}

// The same with a warp's 16 rows of `a` in its registers, as for mma, and 32 to 128 columns.
template <class T, bool TransB = false, int Sums>
__device__ __forceinline__ void wgmma(float (&d)[Sums], const uint32_t (&a)[4], Descriptor b,
                                      bool add) {
#define GL_FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(int(TransB))
    if constexpr (Sums == 16) {
        GL_WGMMA(32, 16, "%16", "{%17, %18, %19, %20}, %21, add, 1, 1, %22", GL_FACTORS);
    } else if constexpr (Sums == 32) {
        GL_WGMMA(64, 32, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, %38", GL_FACTORS);
    } else if constexpr (Sums == 48) {
        GL_WGMMA(96, 48, "%48", "{%49, %50, %51, %52}, %53, add, 1, 1, %54", GL_FACTORS);
    } else {
        GL_WGMMA(128, 64, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, %70", GL_FACTORS);
    }
}

} // namespace gl::ptx
