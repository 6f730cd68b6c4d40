// Loads an operand of any layout into registers, a step at a time.
#pragma once

#include "cuda/gemm/onchip/layout.cuh"

namespace gl::onchip {

// How an operand is read. The inner axis is the one with the shorter stride.
struct OperandLayout {
    int64_t row_bytes, k_bytes, outer_bytes, inner_bytes;
    gl_dtype dtype;
    int width; // see gl_onchip_load_width
    int along_k;

    // `x` is rows by k, so b is transposed.
    __host__ __device__ static OperandLayout of(gl_matrix x, int64_t rows, int64_t k, bool half) {
        int64_t size = gl_dtype_size(x.dtype), row = x.rs * size, step = x.cs * size;
        bool along_k = gl_onchip_reads_along_k(x, rows, k);
        return {row,
                step,
                along_k ? row : step,
                along_k ? step : row,
                x.dtype,
                gl_onchip_load_width(x, rows, k, half),
                along_k};
    }
};

// A read-only load, with a hint that L2 should prefetch 256 bytes.
template <int Bytes> __device__ __forceinline__ void load(uint32_t *x, const char *from) {
#define GL_LOAD(operands, ...)                                                                     \
    asm volatile("ld.global.nc.L2::256B." operands ";" : __VA_ARGS__ : "l"(from))
    if constexpr (Bytes == 2)
        GL_LOAD("u16 %0, [%1]", "=r"(x[0]));
    else if constexpr (Bytes == 4)
        GL_LOAD("u32 %0, [%1]", "=r"(x[0]));
    else if constexpr (Bytes == 8)
        GL_LOAD("v2.u32 {%0, %1}, [%2]", "=r"(x[0]), "=r"(x[1]));
    else
        GL_LOAD("v4.u32 {%0, %1, %2, %3}, [%4]", "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]));
#undef GL_LOAD
}

// A lane's share of a warp's 16 rows: in each fragment of a step, four adjacent elements along the
// inner axis, at two positions of the outer. Whatever lies outside the matrix is 0. Nothing waits
// for the loads until the elements are asked for.
template <class Shape> class Loader {
  public:
    const OperandLayout &x;

    __device__ __forceinline__ Loader(const OperandLayout &x, int top) : x(x), top(top) {}

    // `data` is a tile's first element.
    __device__ __forceinline__ void seek(const char *data, int tile_rows) {
        unsigned lane = opaque_lane();
        next = data + top * x.row_bytes + element_at(lane / 4) * x.outer_bytes +
               lane % 4 * 4 * x.inner_bytes;
        rows = tile_rows - top;
    }

    __device__ bool has_rows() const { return rows > 0; }

    // Whether a whole step can be read by vectorized loads.
    __device__ bool is_vectorized() const { return rows >= FRAG && x.width == 4; }

    __device__ __forceinline__ void fetch_vectorized() { fetch<SIZE, 4>(SIZE, Everywhere()); }

    // Starts to load the next step, from whose start `depth` of k remains.
    __device__ __forceinline__ void fetch(int depth) {
        if (rows >= FRAG && depth >= Shape::step && x.width == 1)
            return fetch<SIZE, 1>(SIZE, Everywhere());
        unsigned lane = opaque_lane();
        int outers = (x.along_k ? rows : depth) - element_at(lane / 4),
            inners = (x.along_k ? depth : rows) - lane % 4 * 4;
        int outer_shift = x.along_k ? 0 : FRAG, inner_shift = FRAG - outer_shift;
        auto inside = [&](int frag, int outer, int inner) {
            return outer < outers - frag * outer_shift && inner < inners - frag * inner_shift;
        };
        if (x.width == 4)
            fetch<SIZE, 4>(SIZE, inside);
        else if (!Shape::half && x.width == 2)
            fetch<SIZE, 2>(SIZE, inside);
        else if (x.width > 0)
            fetch<SIZE, 1>(SIZE, inside);
        else if (Shape::half || gl_dtype_is_half(x.dtype))
            fetch<2, 1>(x.inner_bytes, inside);
        else
            fetch<SIZE, 1>(x.inner_bytes, inside);
    }

    // Converts any 16-bit elements into the floats that operator[] gives.
    __device__ __forceinline__ void widen() {
        GL_ASSERT_CASES(GL_HALF_DTYPES, 1 << GL_F16 | 1 << GL_BF16);
        if (x.dtype == GL_F32) return;
#pragma unroll
        for (uint32_t &word : bits)
            word = x.dtype == GL_BF16 ? word << 16
                                      : __float_as_uint(__half2float(__ushort_as_half(word)));
    }

    // By fragment, position on the outer axis, and element of the inner.
    __device__ float operator[](int i) const { return __uint_as_float(bits[i]); }

    __device__ __forceinline__ void halves(Fragment (&frags)[1][2]) const {
        uint32_t selector = x.width > 1 ? 0x3210 : 0x5410;
#pragma unroll
        for (int i = 0; i < 4 * FRAGS; i++) {
            const uint32_t *words = bits + i / 4 * 8 + i % 2 * 4;
            frags[0][i / 4][i % 4] = i / 2 % 2 == 0 ? __byte_perm(words[0], words[1], selector)
                                     : x.width > 1  ? words[1]
                                                    : __byte_perm(words[2], words[3], selector);
        }
    }

  private:
    static constexpr int FRAGS = Shape::step / FRAG, SIZE = Shape::half ? 2 : 4;

    struct Everywhere {
        __device__ bool operator()(int, int, int) const { return true; }
    };

    uint32_t bits[8 * FRAGS];
    const char *next;
    int top, rows;

    template <int Size, int Width, class Inside>
    __device__ __forceinline__ void fetch(int64_t inner, Inside inside) {
        constexpr int bytes = Size * Width, words = (bytes + 3) / 4;
        for (uint32_t &word : bits) word = 0;
#pragma unroll
        for (int frag = 0; frag < FRAGS; frag++, next += FRAG * x.k_bytes) {
#pragma unroll
            for (int h = 0; h < 2; h++) {
                const char *at = next + 2 * h * x.outer_bytes;
#pragma unroll
                for (int i = 0; i < 4 / Width; i++, at += Width * inner)
                    if (inside(frag, 2 * h, i * Width))
                        load<bytes>(bits + 8 * frag + 4 * h + i * words, at);
            }
        }
    }
};

} // namespace gl::onchip
