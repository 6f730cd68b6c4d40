// Copies and conversions: by packets along rows, by tiles when the sides run along different axes,
// and by single elements for whatever is left.
#include "kernels/convert.h"

#include "kernels/divisor.cuh"
#include "kernels/element.cuh"

namespace gl {
namespace {

constexpr int threads = 256;
constexpr int min_row_length = 32; // shorter rows would be mostly ragged ends
constexpr int side = 64;           // of a tile
constexpr int min_tile_height = 4;

struct Axis {
    Divisor pieces;   // into which the kernel cuts the axis
    int64_t src, dst; // bytes from one piece to the next
};

// The work as a count of pieces (elements, packets or tiles), with the fastest axis first.
struct Walk {
    const char *src;
    char *dst;
    int64_t pieces;
    int64_t length[2], src_step[2], dst_step[2]; // of the first two axes, by element
    int ndim;
    Axis axes[GL_MAX_DIMS];

    // Moves `from` and `to` along the axes from `first` on, by what is left of a piece's number.
    __device__ __forceinline__ void locate(int first, int64_t piece, const char *&from,
                                           char *&to) const {
#pragma unroll 1
        for (int d = first; d < ndim; d++) {
            int64_t at = d + 1 < ndim ? axes[d].pieces.split(piece) : piece;
            from += at * axes[d].src;
            to += at * axes[d].dst;
        }
    }
};

// The 16-byte packets of a row are aligned in dst. What they are made from is read in aligned words
// too, one more than it fills if need be, and shifted into place.
template <class From, class To> struct RowPacket {
    static constexpr int size = Packet<To>::size, bytes = size * sizeof(From);
    static constexpr int word_bytes = bytes < 16 ? bytes : 16, words = bytes / word_bytes;
    static constexpr int per_thread = bytes >= 16 ? 1 : bytes * 2 >= 16 ? 16 / bytes : 2;
    using Word = Packet<uint32_t, word_bytes / 4>;

    const char *from;
    char *to;
    int first, end; // the packet's elements that are in the row
    bool whole;     // and its words too
    Word raw[words + 1];

    __device__ __forceinline__ void load(const Walk &walk, int64_t piece) {
        bool exists = piece < walk.pieces;
        int64_t j = piece * size;
        from = walk.src, to = walk.dst;
        if (walk.ndim > 1) {
            j = walk.axes[0].pieces.split(piece) * size;
            walk.locate(1, piece, from, to);
        }
        j -= uintptr_t(to) % 16 / sizeof(To);
        from += j * walk.src_step[0];
        to += j * sizeof(To);
        int before = gl_min(j, 16), after = gl_min(walk.length[0] - j, 32);
        first = -before, end = exists ? after : 0;

        int shift = uintptr_t(from) % word_bytes;
        whole = walk.src_step[0] == sizeof(From) && before * int(sizeof(From)) >= shift &&
                end * int(sizeof(From)) >= bytes + (shift ? word_bytes - shift : 0);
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
        if constexpr (sizeof(From) == 2)
#pragma unroll
            for (int k = 0; k + 1 < count; k++)
                bits[k] = __funnelshift_r(bits[k], bits[k + 1], 8 * shift);
        memcpy(elements, bits, bytes);
    }

    __device__ __forceinline__ void store(const Walk &walk) const {
        From elements[size] = {};
        if (whole) {
            unpack(elements);
        } else {
#pragma unroll
            for (int e = 0; e < size; e++)
                if (e >= first && e < end)
                    elements[e] = *reinterpret_cast<const From *>(from + e * walk.src_step[0]);
        }
        Packet<To> packet;
#pragma unroll
        for (int e = 0; e < size; e++) packet.v[e] = round_to<To>(elements[e]);
        if (first <= 0 && end >= size) {
            *reinterpret_cast<Packet<To> *>(to) = packet;
        } else {
#pragma unroll
            for (int e = 0; e < size; e++)
                if (e >= first && e < end) reinterpret_cast<To *>(to)[e] = packet.v[e];
        }
    }
};

template <class From, class To>
__global__ void __launch_bounds__(threads)
    convert_rows(const __grid_constant__ Walk walk, int64_t block) {
    constexpr int count = RowPacket<From, To>::per_thread;
    RowPacket<From, To> packets[count];
#pragma unroll
    for (int u = 0; u < count; u++)
        packets[u].load(walk, ((block + blockIdx.x) * count + u) * threads + threadIdx.x);
#pragma unroll
    for (int u = 0; u < count; u++) packets[u].store(walk);
}

// Axis 0 is the one that dst runs along, and axis 1 the one that src does.
template <class From, class To>
__global__ void __launch_bounds__(threads)
    convert_tiles(const __grid_constant__ Walk walk, int64_t block) {
    constexpr int lines = threads / side, count = side / lines;
    __shared__ To tile[side][side + (sizeof(To) == 2 ? 2 : 1)];
    int64_t piece = block + blockIdx.x;
    int64_t at[2];
    at[0] = walk.axes[0].pieces.split(piece) * side;
    at[1 - 0] = walk.axes[1 - 0].pieces.split(piece) * side;
    int width = gl_min(walk.length[0] - at[0], side), height = gl_min(walk.length[1] - at[1], side);
    int place = threadIdx.x % side, line = threadIdx.x / side;
    const char *from =
        walk.src + (at[0] + line) * walk.src_step[0] + (at[1] + place) * walk.src_step[1];
    char *to = walk.dst + (at[0] + place) * walk.dst_step[0] + (at[1] + line) * walk.dst_step[1];
    walk.locate(2, piece, from, to);

    From elements[count] = {};
    int left = place < height ? width - line : 0;
#pragma unroll
    for (int k = 0; k < count; k++, from += lines * walk.src_step[0])
        if (k * lines < left) elements[k] = *reinterpret_cast<const From *>(from);
#pragma unroll
    for (int k = 0; k < count; k++) tile[place][line + k * lines] = round_to<To>(elements[k]);
    __syncthreads();
    left = place < width ? height - line : 0;
#pragma unroll 4
    for (int k = 0; k < left; k += lines, to += lines * walk.dst_step[1])
        *reinterpret_cast<To *>(to) = tile[line + k][place];
}

constexpr int elements_per_thread = 4;

template <class From, class To>
__global__ void __launch_bounds__(threads)
    convert_elements(const __grid_constant__ Walk walk, int64_t block) {
    int64_t first = (block + blockIdx.x) * elements_per_thread * threads + threadIdx.x;
    From elements[elements_per_thread];
    char *to[elements_per_thread];
#pragma unroll
    for (int u = 0; u < elements_per_thread; u++) {
        const char *from = walk.src;
        to[u] = walk.dst;
        walk.locate(0, gl_min(first + u * threads, walk.pieces - 1), from, to[u]);
        elements[u] = *reinterpret_cast<const From *>(from);
    }
#pragma unroll
    for (int u = 0; u < elements_per_thread; u++)
        if (first + u * threads < walk.pieces)
            *reinterpret_cast<To *>(to[u]) = round_to<To>(elements[u]);
}

// Elements that are not aligned to their size are moved by bytes, and converted in registers.
__global__ void __launch_bounds__(threads)
    convert_unaligned(const __grid_constant__ Walk walk, int64_t block, gl_dtype src,
                      gl_dtype dst) {
    int64_t piece = (block + blockIdx.x) * threads + threadIdx.x;
    if (piece >= walk.pieces) return;
    const char *from = walk.src;
    char *to = walk.dst;
    walk.locate(0, piece, from, to);
    alignas(8) char element[8] = {};
    for (int k = 0; k < gl_dtype_size(src); k++) element[k] = from[k];
    if (src == GL_I32)
        memset(element + 4, element[3] & 0x80 ? 0xff : 0, 4);
    else if (src != dst && gl_dtype_is_float(src))
        store_as(element, dst, 0, load_as<double>(element, src, 0));
    for (int k = 0; k < gl_dtype_size(dst); k++) to[k] = element[k];
}

// Walks the last axis, then the axis `second` if it is not negative, then the others backwards.
// The first two are cut into the given numbers of pieces.
Walk walk_of(const gl_convert_problem &p, int64_t first_pieces, int second = -1,
             int64_t second_pieces = 0) {
    Walk walk = {p.src.data, p.dst.data, 1};
    auto append = [&](int axis, int64_t pieces) {
        int d = walk.ndim++;
        walk.axes[d] = {Divisor::of(pieces), p.src.strides[axis], p.dst.strides[axis]};
        walk.pieces *= pieces;
        if (d >= 2) return;
        walk.length[d] = p.dst.shape[axis];
        walk.src_step[d] = p.src.strides[axis];
        walk.dst_step[d] = p.dst.strides[axis];
    };
    append(p.dst.ndim - 1, first_pieces);
    if (second >= 0) append(second, second_pieces);
    for (int axis = p.dst.ndim - 2; axis >= 0; axis--)
        if (axis != second) append(axis, p.dst.shape[axis]);
    return walk;
}

template <class Kernel, class... Extra>
cudaError_t launch(Kernel kernel, const Walk &walk, int pieces_per_block, cudaStream_t stream,
                   Extra... extra) {
    int64_t blocks = gl_ceil_div(walk.pieces, pieces_per_block);
    for (int64_t first = 0; first < blocks; first += grid_for(blocks))
        kernel<<<grid_for(blocks - first), threads, 0, stream>>>(walk, first, extra...);
    return cudaGetLastError();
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
    if (length >= min_row_length && across != last && p.dst.shape[across] >= min_tile_height)
        return launch(
            convert_tiles<From, To>,
            walk_of(p, gl_ceil_div(length, side), across, gl_ceil_div(p.dst.shape[across], side)),
            1, stream);
    if (length >= min_row_length && p.dst.strides[last] == sizeof(To)) {
        using Row = RowPacket<From, To>;
        int64_t early = is_aligned(p.dst, last, 16) ? 0 : Row::size - 1;
        return launch(convert_rows<From, To>, walk_of(p, gl_ceil_div(length + early, Row::size)),
                      threads * Row::per_thread, stream);
    }
    return launch(convert_elements<From, To>, walk_of(p, length), threads * elements_per_thread,
                  stream);
}

} // namespace
} // namespace gl

cudaError_t gl_launch_convert(const gl_convert_problem *p, cudaStream_t stream) {
    using namespace gl;
    gl_dtype src = p->src.dtype, dst = p->dst.dtype;
    int ndim = p->dst.ndim;
    if (!is_aligned(p->src, ndim, gl_dtype_size(src)) ||
        !is_aligned(p->dst, ndim, gl_dtype_size(dst)))
        return launch(convert_unaligned, walk_of(*p, p->dst.shape[ndim - 1]), threads, stream, src,
                      dst);
    if (src == dst)
        return gl_dtype_size(src) == 2   ? convert<uint16_t, uint16_t>(*p, stream)
               : gl_dtype_size(src) == 4 ? convert<uint32_t, uint32_t>(*p, stream)
                                         : convert<uint64_t, uint64_t>(*p, stream);
    if (src == GL_I32) return convert<int32_t, int64_t>(*p, stream);
    if (src == GL_I64) return convert<int64_t, int32_t>(*p, stream);
    return with_float_type(src, [&](auto from) {
        return with_float_type(dst, [&](auto to) {
            if constexpr (std::is_same_v<decltype(from), decltype(to)>)
                return cudaErrorInvalidValue; // copied above
            else
                return convert<decltype(from), decltype(to)>(*p, stream);
        });
    });
}
