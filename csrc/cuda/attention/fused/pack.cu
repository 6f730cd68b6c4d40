// The passes before fused attention: cutting the operands into tiles, and summarising the mask.
#include "cuda/attention/fused/panel.cuh"

namespace gl::fused {
namespace {

constexpr int THREADS = 4 * TILE; // four for each row, which take its chunks in turn

// A scaled element under WEAK has lost bits to the low half's underflow. One under LOST has few.
constexpr float WEAK = 0x1p-3f, LOST = 0x1p-14f;

template <int Width>
__device__ __forceinline__ void load_row(const gl_fused_panel &p, const gl_heads &x, Head head,
                                         int row, int columns, float (&values)[Width / 4]) {
    const float *from = row_of(p, x, head, row);
    bool is_vectorized = x.cs == 1 && (uintptr_t(from) % 16 | columns % 4) == 0;
    auto column = [](int i) { return i / 8 * 32 + threadIdx.x % 4 * 8 + i % 8; };
    if (is_vectorized) {
#pragma unroll
        for (int i = 0; i < Width / 4; i += 4) {
            float4 four = {};
            if (column(i) < columns) four = *reinterpret_cast<const float4 *>(from + column(i));
            values[i] = four.x, values[i + 1] = four.y;
            values[i + 2] = four.z, values[i + 3] = four.w;
        }
    } else {
        from += column(0) * x.cs;
#pragma unroll
        for (int i = 0; i < Width / 4; i++, from += (i % 8 ? 1 : 25) * x.cs)
            values[i] = column(i) < columns ? *from : 0;
    }
}

// Whether a column that is not all zeros is weak in an eighth of the tile's nonzero rows. Its sums
// could then be made of elements, or of weights, that are too small for the halves.
template <int Width>
__device__ bool has_weak_column(const float (&scaled)[Width / 4], int columns, bool is_nonzero) {
    constexpr int ZERO = 1 << 16, ENOUGH = 4; // so that chance alone raises no doubt
    __shared__ int counts[Width];
    if (threadIdx.x < Width) counts[threadIdx.x] = 0;
    int rows = __syncthreads_count(is_nonzero) / 4;
    float least = WEAK;
#pragma unroll
    for (float x : scaled) least = fminf(least, fabsf(x));
#pragma unroll
    for (int i = 0; i < Width / 4 && least < WEAK && is_nonzero; i++) {
        int column = i / 8 * 32 + threadIdx.x % 4 * 8 + i % 8;
        float size = fabsf(scaled[i]);
        if (size < WEAK && column < columns)
            atomicAdd(&counts[column], size == 0 ? ZERO + 1 : size < LOST ? ENOUGH : 1);
    }
    __syncthreads();
    int count = threadIdx.x < Width ? counts[threadIdx.x] : 0;
    return count % ZERO >= max(ENOUGH, rows / 8) && count / ZERO < rows;
}

// A block packs one tile. The last units go first, so that L2 holds the first when it ends.
template <int Width>
__global__ void __launch_bounds__(THREADS, 512 / (Width + 32))
    pack(const __grid_constant__ gl_fused_panel p) {
    using L = Layout<Width>;
    pdl_launch_dependents();
    int index = blockIdx.x - 2 * p.key_tiles;
    bool is_key = index < 0;
    int operand = is_key               ? GL_PACKED_K + (index & 1)
                  : index & p.backward ? GL_PACKED_GRAD
                                       : GL_PACKED_Q;
    int64_t member = is_key ? 0 : index >> p.backward;
    int tile = is_key ? blockIdx.x / 2 : gl_take_wide_digit(&member, &p.per_member);
    Head head = {p.units - 1 - int(blockIdx.y), int(member)};
    int role = operand == GL_PACKED_GRAD ? GL_ATTENTION_GRAD : GL_ATTENTION_Q + operand;
    bool is_scored = operand <= GL_PACKED_K;

    int row = threadIdx.x / 4, source_row = tile * TILE + row;
    int columns = source_row >= (is_key ? p.keys : p.rows) ? 0 : is_scored ? p.d : p.value_d;
    float x[Width / 4];
    load_row<Width>(p, p.x[role], head, source_row, columns, x);
    double slope = 0;
    if (operand == GL_PACKED_GRAD) {
        float out[Width / 4];
        load_row<Width>(p, p.x[GL_ATTENTION_OUT], head, source_row, columns, out);
#pragma unroll
        for (int i = 0; i < Width / 4; i++) slope += double(x[i]) * out[i];
        slope = sum_over<4>(slope);
    }
    // Floats of one sign are ordered as their bits are.
    __shared__ int evidence[GL_FUSED_BANDS + 1];
    auto raise = [&](int i, float x) {
        int bits = __reduce_max_sync(WHOLE_WARP, __float_as_int(x));
        if (threadIdx.x % GL_WARP == 0) atomicMax(&evidence[i], bits);
    };
    if (threadIdx.x <= GL_FUSED_BANDS) evidence[threadIdx.x] = 0;
    __syncthreads();
    float largest = 0, norm = 0;
#pragma unroll
    for (int i = 0; i < Width / 4; i += 8) {
        float of_chunk = 0;
#pragma unroll
        for (int j = i; j < i + 8; j++)
            of_chunk = fmaxf(of_chunk, fabsf(x[j])), norm += fabsf(x[j]);
        raise(i / 4, threadIdx.x & 2 ? 0 : of_chunk),
            raise(i / 4 + 1, threadIdx.x & 2 ? of_chunk : 0);
        largest = fmaxf(largest, of_chunk);
    }
    largest = max_over<4>(largest), norm = sum_over<4>(norm);
    raise(GL_FUSED_BANDS, norm);

    // q takes the sign of the scale, so that the largest product is the largest score.
    float exponent = exponent_of(largest), factor = top_over(exponent);
    if (operand == GL_PACKED_Q && p.scale < 0) factor = -factor;
    char *to = packed_tile(p, operand, head, tile);
#pragma unroll
    for (int i = 0; i < Width / 4; i += 8) {
        alignas(uint4) uint32_t high[4], low[4];
#pragma unroll
        for (int j = i; j < i + 8; j += 2)
            cut_in_halves({x[j] *= factor, x[j + 1] *= factor}, high[j % 8 / 2], low[j % 8 / 2]);
        char *chunk = to + L::at(row, i / 2 + threadIdx.x % 4);
        *reinterpret_cast<uint4 *>(chunk) = reinterpret_cast<uint4 &>(high);
        *reinterpret_cast<uint4 *>(chunk + L::HALF_BYTES) = reinterpret_cast<uint4 &>(low);
    }
    __syncthreads();
    // The mean slope is subtracted from truncated sums, so it takes the same loss.
    float2 trailer = {exponent, is_key
                                    ? exponent / (TOP * TOP)
                                    : float(slope * factor * ((1 - truncation(p.value_d)) / TOP))};
    if (operand == GL_PACKED_V && !p.backward) {
        int bits = 0;
#pragma unroll
        for (int i = 0; i < Width / 16; i++) bits = max(bits, evidence[i]);
        float of_tile = exponent_of(__int_as_float(bits));
        trailer = {exponent * top_over(of_tile), bits ? of_tile / TOP : 0};
    }
    if (int which = threadIdx.x % 4; which < 2)
        *reinterpret_cast<float *>(to + L::TRAILER + trailer_at(which, row)) =
            which ? trailer.y : trailer.x;

    gl_evidence &all = p.evidence[head.unit];
    if (threadIdx.x <= GL_FUSED_BANDS)
        atomicMax(reinterpret_cast<int *>(&all.largest[operand][threadIdx.x]),
                  evidence[threadIdx.x]);
    bool is_doubted = !(norm < 0x1p110f);
    if (p.backward || !is_scored) is_doubted |= has_weak_column<Width>(x, columns, largest > 0);
    if (is_doubted) all.is_doubted = true;
}

// A warp summarises one tile. The table has no axis along which the mask is broadcast.
__global__ void __launch_bounds__(THREADS)
    summarise_mask(const __grid_constant__ gl_fused_panel p, int64_t tiles) {
    int64_t index = int64_t(blockIdx.x) * (THREADS / GL_WARP) + threadIdx.x / GL_WARP, rest = index;
    if (index >= tiles) return;
    const gl_heads &mask = p.x[GL_ATTENTION_MASK], &table = p.mask_tiles;
    auto take = [&](int64_t stride, int length) {
        int64_t digit = stride ? rest % length : 0;
        if (stride) rest /= length;
        return digit;
    };
    int key = take(table.cs, p.key_tiles) * TILE, row = take(table.rs, p.row_tiles) * TILE;
    int64_t origin = take(table.member, p.members) * mask.member;
    for (int axis = 0; axis < GL_FUSED_AXES; axis++)
        origin += take(table.unit[axis], p.lengths[axis].value) * mask.unit[axis];
    auto at = [&](int i, int j) {
        return addend_at(p, origin + min(row + i, p.rows - 1) * mask.rs +
                                min(key + j, p.keys - 1) * mask.cs);
    };
    constexpr int ROWS_AT_ONCE = 8;
    float first = at(0, 0);
    bool varies = false;
    for (int i = 0; i < (mask.rs ? TILE : 1) && !varies; i += ROWS_AT_ONCE) {
#pragma unroll
        for (int j = 0; j < 2 * ROWS_AT_ONCE; j++)
            varies |= at(i + j / 2, j % 2 * GL_WARP + threadIdx.x % GL_WARP) != first;
        varies = __any_sync(WHOLE_WARP, varies);
    }
    if (threadIdx.x % GL_WARP == 0) static_cast<float *>(table.data)[index] = varies ? NAN : first;
}

} // namespace
} // namespace gl::fused

using namespace gl::fused;

cudaError_t gl_launch_fused_pack(const gl_fused_panel *x, cudaStream_t stream) {
    dim3 grid(2 * x->key_tiles + x->members * x->row_tiles * (1 + x->backward), x->units);
    return with_width(
        x->width, [&](auto width) { return gl::launch(pack<width>, {grid, THREADS}, stream, *x); });
}

cudaError_t gl_launch_fused_mask(const gl_fused_panel *x, int64_t tiles, cudaStream_t stream) {
    unsigned blocks = gl_ceil_div(tiles, THREADS / GL_WARP);
    return gl::launch(summarise_mask, {blocks, THREADS}, stream, *x, tiles);
}
