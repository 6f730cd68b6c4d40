// Copies and conversions: vectorized along rows; transposed through shared memory when the two
// sides are contiguous along different axes; and by single elements otherwise.
#include "cuda/convert/convert.h"

#include "cuda/device/divisor.h"
#include "cuda/device/element.cuh"
#include "cuda/device/launch.cuh"

namespace gl {
namespace {

constexpr int threads = 256, row_threads = 128;
constexpr int min_row_length = 32; // shorter rows would be mostly ragged ends
constexpr int tile_height = 64, min_tile_height = 4;
constexpr int sector_bytes = 32;

struct Axis {
    gl_wide_divisor pieces; // into which the kernel cuts the axis
    int64_t src, dst;       // bytes from one piece to the next
};

// The work as a count of pieces (elements, 16-byte vectors or tiles), with the fastest axis first.
struct Indexing {
    const char *src;
    char *dst;
    int64_t pieces;
    const char *low, *high;                      // the addresses that src spans
    int64_t length[2], src_step[2], dst_step[2]; // of the first two axes, by element
    int ndim;
    Axis axes[GL_MAX_DIMS];

    // Moves `from` and `to` along the axes from `first` on, by what is left of a piece's number.
    __device__ __forceinline__ void locate(int first, int64_t piece, const char *&from,
                                           char *&to) const {
#pragma unroll 1
        for (int d = first; d < ndim; d++) {
            int64_t at = d + 1 < ndim ? gl_take_wide_digit(&piece, &axes[d].pieces) : piece;
            from += at * axes[d].src;
            to += at * axes[d].dst;
        }
    }
};

// 16 aligned bytes of a row of dst. Their source is read in aligned words too, with one extra if
// need be, and funnel-shifted into place.
template <class From, class To> struct RowVec {
    static constexpr int size = Vec<To>::size, bytes = size * sizeof(From);
    static constexpr int word_bytes = bytes < 4    ? 4
                                      : bytes < 16 ? bytes
                                                   : 16,
                         words = (bytes + 3) / word_bytes;
    static constexpr int per_thread = bytes < 16 ? 2 : 1;
    using Word = Vec<uint32_t, word_bytes / 4>;

    const char *from;
    char *to;
    int first, end; // the vector's elements that are in the row
    bool whole;     // whether its words are all within src's span
    Word raw[words + 1];

    __device__ __forceinline__ void load(const Indexing &indexing, int64_t piece) {
        bool exists = piece < indexing.pieces;
        int64_t j = piece * size;
        from = indexing.src, to = indexing.dst;
        if (indexing.ndim > 1) {
            j = gl_take_wide_digit(&piece, &indexing.axes[0].pieces) * size;
            indexing.locate(1, piece, from, to);
        }
        j -= uintptr_t(to) % 16 / sizeof(To);
        from += j * indexing.src_step[0];
        to += j * sizeof(To);
        first = -gl_min(j, 0);
        end = exists ? gl_min(indexing.length[0] - j, size) : 0;

        int shift = uintptr_t(from) % word_bytes;
        whole = indexing.src_step[0] == sizeof(From) && end > 0 && from - shift >= indexing.low &&
                from - shift + words * word_bytes + (shift ? word_bytes : 0) <= indexing.high;
#pragma unroll
        for (int w = 0; w <= words; w++)
            if (whole && (w < words || shift))
                raw[w] = reinterpret_cast<const Word *>(from - shift)[w];
    }

    __device__ __forceinline__ void unpack(From (&elements)[size]) const {
        constexpr int count = sizeof raw / 4;
        uint32_t bits[count];
#pragma unroll
        for (int k = 0; k < count; k++) bits[k] = raw[k / Word::size].v[k % Word::size];
        int shift = uintptr_t(from) % word_bytes;
#pragma unroll
        for (int k = 0; k + 2 < count; k++)
            bits[k] = word_bytes > 8 && shift & 8 ? bits[k + 2] : bits[k];
#pragma unroll
        for (int k = 0; k + 1 < count; k++)
            bits[k] = sizeof(From) < 8 && shift & 4 ? bits[k + 1] : bits[k];
        if constexpr (sizeof(From) <= 2)
#pragma unroll
            for (int k = 0; k + 1 < count; k++)
                bits[k] = __funnelshift_r(bits[k], bits[k + 1], 8 * shift);
        memcpy(elements, bits, bytes);
    }

    __device__ __forceinline__ void store(const Indexing &indexing) const {
        From elements[size] = {};
        if (whole) {
            unpack(elements);
        } else {
#pragma unroll
            for (int e = 0; e < size; e++)
                if (e >= first && e < end)
                    elements[e] = *reinterpret_cast<const From *>(from + e * indexing.src_step[0]);
        }
        Vec<To> vec;
#pragma unroll
        for (int e = 0; e < size; e++) vec.v[e] = round_to<To>(elements[e]);
        if (first <= 0 && end >= size) {
            *reinterpret_cast<Vec<To> *>(to) = vec;
        } else {
#pragma unroll
            for (int e = 0; e < size; e++)
                if (e >= first && e < end) reinterpret_cast<To *>(to)[e] = vec.v[e];
        }
    }
};

template <class From, class To>
__global__ void __launch_bounds__(row_threads)
    convert_rows(const __grid_constant__ Indexing indexing, int64_t block) {
    constexpr int count = RowVec<From, To>::per_thread;
    RowVec<From, To> vecs[count];
#pragma unroll
    for (int u = 0; u < count; u++)
        vecs[u].load(indexing, ((block + blockIdx.x) * count + u) * row_threads + threadIdx.x);
#pragma unroll
    for (int u = 0; u < count; u++) vecs[u].store(indexing);
}

template <class To> constexpr int tile_width = sizeof(To) <= 2 ? 128 : sizeof(To) == 16 ? 32 : 64;

// Axis 0 is the one that dst runs along, and axis 1 the one that src does. A sector of dst that two
// blocks share is slow to write, so tiles may overlap by a `halo`, within which each row of dst is
// cut at a sector's boundary.
template <class From, class To>
__global__ void __launch_bounds__(threads)
    convert_tiles(const __grid_constant__ Indexing indexing, int64_t block, int halo) {
    constexpr int width = tile_width<To>, columns_at_once = threads / tile_height,
                  count = width / columns_at_once;
    __shared__ To tile[tile_height][width + (sizeof(To) < 4 ? 4 / sizeof(To) : 1)];
    int64_t piece = block + blockIdx.x;
    int64_t left = gl_take_wide_digit(&piece, &indexing.axes[0].pieces) * (width - halo) - halo;
    int64_t top = gl_take_wide_digit(&piece, &indexing.axes[1].pieces) * tile_height;
    int first = -gl_min(left, 0), end = gl_min(indexing.length[0] - left, width);
    int height = gl_min(indexing.length[1] - top, tile_height);
    int row = threadIdx.x % tile_height, column = threadIdx.x / tile_height;
    const char *from =
        indexing.src + (left + column) * indexing.src_step[0] + (top + row) * indexing.src_step[1];
    char *to = indexing.dst + left * indexing.dst_step[0] + top * indexing.dst_step[1];
    indexing.locate(2, piece, from, to);

    From elements[count] = {};
    unsigned wanted = row < height ? end - first : 0;
#pragma unroll
    for (int k = 0; k < count; k++, from += columns_at_once * indexing.src_step[0])
        if (unsigned(column - first + k * columns_at_once) < wanted)
            elements[k] = *reinterpret_cast<const From *>(from);
#pragma unroll
    for (int k = 0; k < count; k++)
        tile[row][column + k * columns_at_once] = round_to<To>(elements[k]);
    __syncthreads();

    int lane = threadIdx.x % 32;
    row = threadIdx.x / 32;
    to += row * indexing.dst_step[1];
#pragma unroll 2
    for (; row < height; row += threads / 32, to += threads / 32 * indexing.dst_step[1]) {
        int start = halo ? halo - uintptr_t(to) % sector_bytes / sizeof(To) : 0;
        wanted = max(min(end, start + width - halo) - first, 0);
        column = start + lane;
        char *at = to + column * indexing.dst_step[0];
#pragma unroll
        for (int k = 0; k < width; k += 32)
            if (unsigned(column - first + k) < wanted)
                *reinterpret_cast<To *>(at + k * indexing.dst_step[0]) = tile[row][column + k];
    }
}

constexpr int elements_per_thread = 4;

template <class From, class To>
__global__ void __launch_bounds__(threads)
    convert_elements(const __grid_constant__ Indexing indexing, int64_t block) {
    int64_t first = (block + blockIdx.x) * elements_per_thread * threads + threadIdx.x;
    From elements[elements_per_thread];
    char *to[elements_per_thread];
#pragma unroll
    for (int u = 0; u < elements_per_thread; u++) {
        const char *from = indexing.src;
        to[u] = indexing.dst;
        indexing.locate(0, gl_min(first + u * threads, indexing.pieces - 1), from, to[u]);
        elements[u] = *reinterpret_cast<const From *>(from);
    }
#pragma unroll
    for (int u = 0; u < elements_per_thread; u++)
        if (first + u * threads < indexing.pieces)
            *reinterpret_cast<To *>(to[u]) = round_to<To>(elements[u]);
}

// Any two types, conjugated or not. Misaligned elements are moved by bytes.
__global__ void __launch_bounds__(threads)
    convert_any(const __grid_constant__ Indexing indexing, int64_t block, gl_dtype src,
                gl_dtype dst, bool conj, bool aligned) {
    int64_t piece = (block + blockIdx.x) * threads + threadIdx.x;
    if (piece >= indexing.pieces) return;
    const char *from = indexing.src;
    char *to = indexing.dst;
    indexing.locate(0, piece, from, to);
    auto convert_complex = [&](void *to, const void *from) {
        store_as(to, dst, 0, conjugated(load_as<Complex<double>>(from, src, 0), conj));
    };
    if (aligned) return convert_complex(to, from);
    alignas(16) char element[16] = {};
    for (int k = 0; k < gl_min(gl_dtype_size(src), sizeof element); k++) element[k] = from[k];
    GL_ASSERT_CASES(GL_INTEGER_DTYPES, 1 << GL_I32 | 1 << GL_I64 | 1 << GL_U8 | 1 << GL_I8);
    if (src == GL_I32)
        memset(element + 4, element[3] & 0x80 ? 0xff : 0, 4);
    else if (src != dst && gl_dtype_is_byte(src))
        store_as(element, dst, 0,
                 src == GL_U8 ? float(uint8_t(element[0])) : float(int8_t(element[0])));
    else if (gl_dtype_is_complex(dst) && (src != dst || conj))
        convert_complex(element, element);
    else if (src != dst && gl_dtype_is_float(src))
        store_as(element, dst, 0, load_as<double>(element, src, 0));
    for (int k = 0; k < gl_min(gl_dtype_size(dst), sizeof element); k++) to[k] = element[k];
}

// Walks the last axis, then the axis `second` if it is not negative, then the others backwards.
// The first two are cut into the given numbers of pieces.
Indexing indexing_of(const gl_convert_problem &p, int64_t first_pieces, int second = -1,
                     int64_t second_pieces = 0) {
    Indexing indexing = {p.src.data, p.dst.data, 1, p.src.data,
                         p.src.data + gl_dtype_size(p.src.dtype)};
    auto append = [&](int axis, int64_t pieces) {
        int d = indexing.ndim++;
        indexing.axes[d] = {gl_make_wide_divisor(pieces), p.src.strides[axis], p.dst.strides[axis]};
        indexing.pieces *= pieces;
        (p.src.strides[axis] < 0 ? indexing.low : indexing.high) +=
            p.src.strides[axis] * (p.src.shape[axis] - 1);
        if (d >= 2) return;
        indexing.length[d] = p.dst.shape[axis];
        indexing.src_step[d] = p.src.strides[axis];
        indexing.dst_step[d] = p.dst.strides[axis];
    };
    append(p.dst.ndim - 1, first_pieces);
    if (second >= 0) append(second, second_pieces);
    for (int axis = p.dst.ndim - 2; axis >= 0; axis--)
        if (axis != second) append(axis, p.dst.shape[axis]);
    return indexing;
}

template <class Kernel, class... Extra>
cudaError_t launch_pieces(Kernel kernel, const Indexing &indexing, int block_threads,
                          int block_pieces, cudaStream_t stream, Extra... extra) {
    return launch_blocks(kernel, gl_ceil_div(indexing.pieces, block_pieces), {{}, block_threads},
                         stream, indexing, extra...);
}

// Whether the start of `t`, and every step along its first `axes` axes, is a multiple of `bytes`.
bool is_aligned(const gl_tensor &t, int axes, int64_t bytes) {
    uintptr_t bits = uintptr_t(t.data);
    for (int d = 0; d < axes; d++) bits |= t.shape[d] > 1 ? t.strides[d] : 0;
    return bits % bytes == 0;
}

// The axis along which src's elements lie closest, not counting repeated ones; the last in a tie.
int densest_axis(const gl_tensor &src) {
    int best = src.ndim - 1;
    for (int d = best - 1; d >= 0; d--)
        if (src.shape[d] > 1 && src.strides[d] &&
            gl_abs(src.strides[d]) < gl_abs(src.strides[best]))
            best = d;
    return best;
}

template <class From, class To>
cudaError_t convert(const gl_convert_problem &p, cudaStream_t stream) {
    int last = p.dst.ndim - 1, across = densest_axis(p.src);
    int64_t length = p.dst.shape[last];
    bool contiguous = p.dst.strides[last] == sizeof(To);
    if (length >= min_row_length && across != last && p.dst.shape[across] >= min_tile_height) {
        bool ragged =
            contiguous && length > 4 * tile_width<To> && !is_aligned(p.dst, last, sector_bytes);
        int halo = ragged ? sector_bytes / sizeof(To) : 0;
        Indexing indexing = indexing_of(p, gl_ceil_div(length + halo, tile_width<To> - halo),
                                        across, gl_ceil_div(p.dst.shape[across], tile_height));
        return launch_pieces(convert_tiles<From, To>, indexing, threads, 1, stream, halo);
    }
    if (length >= min_row_length && contiguous) {
        using Row = RowVec<From, To>;
        int64_t early = is_aligned(p.dst, last, 16) ? 0 : Row::size - 1;
        return launch_pieces(convert_rows<From, To>,
                             indexing_of(p, gl_ceil_div(length + early, Row::size)), row_threads,
                             row_threads * Row::per_thread, stream);
    }
    return launch_pieces(convert_elements<From, To>, indexing_of(p, length), threads,
                         threads * elements_per_thread, stream);
}

} // namespace
} // namespace gl

cudaError_t gl_launch_convert(const gl_convert_problem *p, cudaStream_t stream) {
    using namespace gl;
    gl_dtype src = p->src.dtype, dst = p->dst.dtype;
    int ndim = p->dst.ndim;
    bool conj = p->src.conj != p->dst.conj;
    bool aligned = is_aligned(p->src, ndim, gl_dtype_size(src)) &&
                   is_aligned(p->dst, ndim, gl_dtype_size(dst));
    if (!aligned || conj || (src != dst && gl_dtype_is_complex(dst)))
        return launch_pieces(convert_any, indexing_of(*p, p->dst.shape[ndim - 1]), threads, threads,
                             stream, src, dst, conj, aligned);
    GL_ASSERT_CASES(GL_DTYPE_SIZES, 1 | 2 | 4 | 8 | 16);
    GL_ASSERT_CASES(GL_INTEGER_DTYPES, 1 << GL_I32 | 1 << GL_I64 | 1 << GL_U8 | 1 << GL_I8);
    if (src == dst)
        return gl_dtype_size(src) == 1   ? convert<uint8_t, uint8_t>(*p, stream)
               : gl_dtype_size(src) == 2 ? convert<uint16_t, uint16_t>(*p, stream)
               : gl_dtype_size(src) == 4 ? convert<uint32_t, uint32_t>(*p, stream)
               : gl_dtype_size(src) == 8 ? convert<uint64_t, uint64_t>(*p, stream)
                                         : convert<uint4, uint4>(*p, stream);
    if (src == GL_I32) return convert<int32_t, int64_t>(*p, stream);
    auto to_float = [&](auto from) {
        return with_float_type(dst, [&](auto to) {
            if constexpr (std::is_same_v<decltype(from), decltype(to)>)
                return cudaErrorInvalidValue; // copied above
            else
                return convert<decltype(from), decltype(to)>(*p, stream);
        });
    };
    return src == GL_U8   ? to_float(uint8_t{})
           : src == GL_I8 ? to_float(int8_t{})
                          : with_float_type(src, to_float);
}
