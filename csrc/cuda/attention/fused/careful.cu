// The careful route of fused attention: plain float32, for the units that are in doubt.
//
// A block holds one tile, as a consumer does, and streams the other side. Thread (y, x) of 16 x 16
// has rows 4y to 4y + 3; of the scores, every 16th column from x; and of the totals, columns 4x to
// 4x + 3 of each 64.
#include "cuda/attention/fused/panel.cuh"

namespace gl::fused {
namespace {

constexpr int THREADS = 256;
constexpr int CHAIN =
    8; // terms of a score that are summed apart, so a large one sees few roundings

// The halves of an element err by up to 2^-39 of its row's largest. This keeps what that can add to
// a score under 2^-21.
__device__ bool is_doubted(const gl_fused_panel &p, int unit) {
    const gl_evidence &e = p.evidence[unit];
    const float *q = e.largest[GL_PACKED_Q], *k = e.largest[GL_PACKED_K];
    double reach = 0;
    for (int i = 0; i < GL_FUSED_BANDS; i++)
        reach = fmax(reach, double(q[i]) * k[GL_FUSED_BANDS] + double(k[i]) * q[GL_FUSED_BANDS]);
    return e.is_doubted || !(reach * fabsf(p.scale) <= 0x1p18);
}

// A row's softmax, which the pass of dq leaves in the trailers. The mean slope is in two parts,
// since the slope of a weight near 1 cancels nearly all of it.
struct Softmax {
    float shift, inverse, mean, rest;
};

template <int Width, Pass Which> struct Block {
    static constexpr bool HOLDS_KEYS = Which == Pass::DK_AND_DV, BACKWARD = Which != Pass::OUT;
    using Tile = float[TILE][Width + 4];
    using Scores = float[4][4];
    using Totals = float[4][Width / 16];
    struct Shared {
        Tile streamed[2], held[1 + BACKWARD];
        float weights[TILE][TILE + 4];
    };
    static constexpr int PER_MULTIPROCESSOR = sizeof(Shared) < 110 << 10 ? 2 : 1;

    const gl_fused_panel &p;
    Shared &shared;
    Head head;
    int tile;

    static __device__ int row(int i) { return threadIdx.x / 16 * 4 + i; }
    static __device__ int column(int j) { return threadIdx.x % 16 + 16 * j; }
    static __device__ int total_column(int j) { return j / 4 * 64 + threadIdx.x % 16 * 4 + j % 4; }
    static __device__ const float4 &four(const float &x) {
        return reinterpret_cast<const float4 &>(x);
    }

    // The first `count` of q and grad, or of k and v.
    __device__ void load(Tile *to, bool of_keys, int count, int index) const {
        __syncthreads();
        for (int i = 0; i < count; i++) {
            const gl_heads &x = p.x[of_keys ? GL_ATTENTION_K + i
                                    : i     ? GL_ATTENTION_GRAD
                                            : GL_ATTENTION_Q];
            int j = threadIdx.x % Width, first = threadIdx.x / Width;
            int rows = j < (i ? p.value_d : p.d) ? (of_keys ? p.keys : p.rows) - index * TILE : 0;
            const float *from = row_of(p, x, head, index * TILE) + j * x.cs;
#pragma unroll 16
            for (int r = 0; r < TILE; r += THREADS / Width)
                to[i][first + r][j] = first + r < rows ? __ldg(from + (first + r) * x.rs) : 0;
        }
        __syncthreads();
    }

    // The held tile `which` times the transpose of the streamed one.
    __device__ __forceinline__ void multiply(Scores &x, int which) const {
        memset(x, 0, sizeof x);
        for (int first = 0; first < (which ? p.value_d : p.d); first += CHAIN) {
            Scores terms = {};
#pragma unroll
            for (int i = 0; i < 4 * CHAIN; i++) {
                float4 a = four(shared.held[which][row(i / 4 % 4)][first + i / 16 * 4]),
                       b = four(shared.streamed[which][column(i % 4)][first + i / 16 * 4]);
                float &y = terms[i / 4 % 4][i % 4];
                y = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, y))));
            }
#pragma unroll
            for (int i = 0; i < 16; i++) x[i / 4][i % 4] += terms[i / 4][i % 4];
        }
    }

    // Loads a step's tiles, and gives their masked scores and the slopes of their weights.
    __device__ __forceinline__ void score(Scores &x, Scores &slopes, int other) const {
        load(shared.streamed, !HOLDS_KEYS, 2, other);
        multiply(x, 0);
        if constexpr (BACKWARD) multiply(slopes, 1);
        const gl_heads &mask = p.x[GL_ATTENTION_MASK];
        int64_t origin = mask.data ? offset_of(p, mask, head) : 0;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            int own = tile * TILE + row(i / 4), streamed = other * TILE + column(i % 4);
            int query = HOLDS_KEYS ? streamed : own, key = HOLDS_KEYS ? own : streamed;
            float addend = query >= p.rows || key >= p.keys || (p.causal && key > query) ? -INFINITY
                           : mask.data ? addend_at(p, origin + query * mask.rs + key * mask.cs)
                                       : 0;
            float &y = x[i / 4][i % 4];
            y = addend == -INFINITY ? addend : fmaf(y, p.scale, addend);
        }
    }

    // Adds the weights times a streamed tile. A row's weights stay within its warp.
    __device__ __forceinline__ void accumulate(Totals &totals, const Scores &x, int which) const {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 16; i++) shared.weights[row(i / 4)][column(i % 4)] = x[i / 4][i % 4];
        __syncwarp();
        Totals terms = {};
#pragma unroll 4
        for (int at = 0; at < TILE; at++)
#pragma unroll
            for (int i = 0; i < 4; i++)
#pragma unroll
                for (int j = 0; j < Width / 16; j += 4) {
                    float a = shared.weights[row(i)][at], *y = &terms[i][j];
                    float4 b = four(shared.streamed[which][at][total_column(j)]);
                    y[0] += a * b.x, y[1] += a * b.y, y[2] += a * b.z, y[3] += a * b.w;
                }
#pragma unroll
        for (int i = 0; i < Width / 4; i++) totals[i % 4][i / 4] += terms[i % 4][i / 4];
    }

    __device__ __forceinline__ void store(int role, int columns, const Totals &totals) const {
        float *to = row_of(p, p.x[role], head, tile * TILE);
#pragma unroll
        for (int i = 0; i < Width / 4; i++)
            if (tile * TILE + row(i % 4) < (HOLDS_KEYS ? p.keys : p.rows) &&
                total_column(i / 4) < columns)
                to[row(i % 4) * p.x[role].rs + total_column(i / 4) * p.x[role].cs] =
                    totals[i % 4][i / 4];
    }

    // Two rows' worth of a trailer hold one row's Softmax, so half are with q and half with grad.
    __device__ Softmax &saved(int index, int query) const {
        char *end = packed_tile(p, query % 2 ? GL_PACKED_GRAD : GL_PACKED_Q, head, index + 1);
        return reinterpret_cast<Softmax *>(end - GL_FUSED_TRAILER)[query / 2];
    }

    // Turns a score into its weight, and the weight's slope into that of the product.
    __device__ __forceinline__ void differentiate(float &x, float &slope, Softmax s) const {
        bool is_hidden = x == -INFINITY;
        x = is_hidden ? 0 : expf(x - s.shift) * s.inverse;
        slope = is_hidden ? 0 : x * ((slope - s.mean - s.rest) * p.scale);
    }

    __device__ __forceinline__ void hold_rows() {
        int steps = p.causal ? min(p.key_tiles, tile + 1) : p.key_tiles;
        float shrink = 0.5f / exponent_of(p.keys); // so that the largest values do not overflow
        Scores x, slopes;
        Totals totals = {};
        Softmax rows[4] = {{-FLT_MAX}, {-FLT_MAX}, {-FLT_MAX}, {-FLT_MAX}};
        double sums[4] = {}, means[4] = {};
        for (int other = 0; other < steps; other++) {
            score(x, slopes, other);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float &shift = rows[i].shift, before = shift;
                shift = max_over<16>(
                    fmaxf(fmaxf(fmaxf(x[i][0], x[i][1]), fmaxf(x[i][2], x[i][3])), shift));
                float factor = expf(before - shift);
                sums[i] *= factor, means[i] *= factor;
#pragma unroll
                for (float &total : totals[i]) total *= factor;
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    float weight = expf(x[i][j] - shift);
                    sums[i] += weight, x[i][j] = weight * shrink;
                    if constexpr (BACKWARD) means[i] += double(weight) * slopes[i][j];
                }
            }
            if constexpr (!BACKWARD) accumulate(totals, x, 1);
        }
        const gl_heads &log_sums = p.x[GL_ATTENTION_LOG_SUMS];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            double sum = sum_over<16>(sums[i]), inverse = sum == 0 ? 0 : 1 / sum;
            if constexpr (BACKWARD) {
                double mean = sum_over<16>(means[i]) * inverse;
                rows[i] = {rows[i].shift, float(inverse), float(mean), float(mean - float(mean))};
                if (column(0) == 0) saved(tile, row(i)) = rows[i];
                memset(totals[i], 0, sizeof totals[i]);
            } else {
#pragma unroll
                for (float &total : totals[i]) total = float(total * (inverse / shrink));
                if (log_sums.data && column(0) == 0 && tile * TILE + row(i) < p.rows)
                    *row_of(p, log_sums, head, tile * TILE + row(i)) =
                        sum == 0 ? 0 : rows[i].shift + logf(sum);
            }
        }
        for (int other = 0; BACKWARD && other < steps; other++) {
            score(x, slopes, other);
#pragma unroll
            for (int i = 0; i < 16; i++)
                differentiate(x[i / 4][i % 4], slopes[i / 4][i % 4], rows[i / 4]);
            accumulate(totals, slopes, 0);
        }
        store(BACKWARD ? GL_ATTENTION_DQ : GL_ATTENTION_OUT, BACKWARD ? p.d : p.value_d, totals);
    }

    __device__ __forceinline__ void hold_keys() {
        Totals of_k = {}, of_v = {};
        for (; head.member < p.members; head.member++)
            for (int other = p.causal ? tile : 0; other < p.row_tiles; other++) {
                Scores x, slopes;
                score(x, slopes, other);
#pragma unroll
                for (int i = 0; i < 16; i++)
                    differentiate(x[i % 4][i / 4], slopes[i % 4][i / 4],
                                  saved(other, column(i / 4)));
                accumulate(of_k, slopes, 0);
                accumulate(of_v, x, 1);
            }
        head.member = 0;
        store(GL_ATTENTION_DK, p.d, of_k);
        store(GL_ATTENTION_DV, p.value_d, of_v);
    }
};

template <int Width, Pass Which>
__global__ void __launch_bounds__(THREADS, Block<Width, Which>::PER_MULTIPROCESSOR)
    attend_carefully(const __grid_constant__ gl_fused_panel p) {
    using B = Block<Width, Which>;
    extern __shared__ __align__(16) char memory[];
    pdl_launch_dependents_and_wait();
    int tiles = B::HOLDS_KEYS ? p.key_tiles : p.row_tiles, members = B::HOLDS_KEYS ? 1 : p.members;
    int items = p.units * members * tiles;
    // Usually no unit is in doubt, which the threads find out together.
    bool any = false;
    for (int unit = threadIdx.x; unit < p.units; unit += THREADS) any |= is_doubted(p, unit);
    if (!__syncthreads_or(any)) return;
    for (int item = blockIdx.x; item < items; item += gridDim.x) {
        B block = {p,
                   *reinterpret_cast<typename B::Shared *>(memory),
                   {item / tiles / members, item / tiles % members},
                   item % tiles};
        if (!is_doubted(p, block.head.unit)) continue;
        block.load(block.shared.held, B::HOLDS_KEYS, 1 + B::BACKWARD, block.tile);
        if constexpr (B::HOLDS_KEYS)
            block.hold_keys();
        else
            block.hold_rows();
    }
}

template <int Width, Pass Which> cudaError_t run(const gl_fused_panel &p, cudaStream_t stream) {
    constexpr int BYTES = sizeof(typename Block<Width, Which>::Shared);
    // An odd number, so that a block meets long and short causal items alike.
    unsigned blocks = p.multiprocessors * Block<Width, Which>::PER_MULTIPROCESSOR - 1 | 1;
    return launch(attend_carefully<Width, Which>, {blocks, THREADS, BYTES, BYTES, true}, stream, p);
}

} // namespace
} // namespace gl::fused

cudaError_t gl_launch_fused_careful(const gl_fused_panel *x, cudaStream_t stream) {
    using namespace gl::fused;
    return with_width(x->width, [&](auto width) {
        constexpr int WIDTH = width <= 64 ? 64 : 128;
        if (!x->backward) return run<WIDTH, Pass::OUT>(*x, stream);
        cudaError_t error = run<WIDTH, Pass::DQ>(*x, stream);
        return error ? error : run<WIDTH, Pass::DK_AND_DV>(*x, stream);
    });
}
