// A block takes one tile, and each warp 16 of its rows. As in short_k.cu, there is no pipeline.
#include "cuda/device/launch.cuh"
#include "cuda/device/mma.cuh"
#include "cuda/gemm/block_tile/copy.cuh"
#include "cuda/gemm/short_k/plan_realigned.h"

namespace gl::realigned {

constexpr int unit = GL_REALIGNED_UNIT, most_units = GL_REALIGNED_SIDE / unit,
              chunk_bytes = GL_CHUNK_BYTES;

// An operand. Distances are in bytes.
struct Lines {
    uintptr_t data, begin, end;   // the last two are the span of its elements
    int64_t matrix, down, across; // from one tile to the next
    int64_t stride;               // between lines
    int lines, pitch;             // of a padded tile in shared memory
    gl_divisor chunks;            // in that pitch
    bool are_rows, are_aligned;

    // `x` has `rows` x `cols` elements, and a tile has `tile_rows` x `tile_cols`.
    Lines(gl_matrix x, int64_t batch, int64_t rows, int64_t cols, int tile_rows, int tile_cols)
        : data(uintptr_t(x.data)), matrix(2 * x.bs),
          down(rows > tile_rows ? 2 * x.rs * tile_rows : 0),
          across(cols > tile_cols ? 2 * x.cs * tile_cols : 0), are_rows(x.cs == 1) {
        gl_span span = gl_matrix_span(x, batch, rows, cols);
        begin = span.begin, end = span.end;
        stride = 2 * (are_rows ? x.rs : x.cs), lines = are_rows ? tile_rows : tile_cols;
        pitch = gl_realigned_pitch(are_rows ? tile_cols : tile_rows);
        chunks = gl_make_divisor(pitch / chunk_bytes);
        are_aligned = (data | matrix | stride) % chunk_bytes == 0;
    }
};

struct Job {
    Lines a, b, out;
    int64_t m, n;
    int k, rows, cols, b_offset;
    uint32_t tiles_m, tiles_n;
    float alpha;
    bool is_compact;
};

// A block's part of an operand, and its place in shared memory.
struct Tile {
    const Lines &x;
    uintptr_t origin;
    int smem, lines, bytes; // the last two are what exists, and are of one line

    __device__ __forceinline__ Tile(const Lines &x, TileIndex at, int smem, int rows, int cols)
        : x(x), origin(x.data + at.batch * x.matrix + at.m * x.down + at.n * x.across), smem(smem),
          lines(x.are_rows ? rows : cols), bytes(2 * (x.are_rows ? cols : rows)) {}

    // How far into its first chunk a line starts.
    __device__ int shift(int line) const {
        return (uint32_t(origin) + line * uint32_t(x.stride)) % chunk_bytes;
    }

    // Shares out the chunks of lines `first` to `end` among some threads, and calls
    // f(global, shared, offset) for each that has any of its line, where it lies at that offset.
    template <class F>
    __device__ __forceinline__ void each_chunk(int first, int end, int thread, int threads,
                                               F f) const {
        int at_once = gl_quotient(threads, x.chunks), line = thread;
        int at = gl_take_digit(&line, x.chunks) * chunk_bytes;
        if (line >= at_once) return;
        line += first;
        uintptr_t global = origin + line * x.stride + at;
        int shared = smem + line * x.pitch + at;
#pragma unroll 2
        for (; line < end;
             line += at_once, global += at_once * x.stride, shared += at_once * x.pitch)
            if (int offset = at - int(global % chunk_bytes); offset < bytes)
                f(chunk_of(global), shared, offset);
    }

    __device__ __forceinline__ void load() const {
        uintptr_t last = origin + (lines - 1) * x.stride;
        auto with = [&](auto copy) { each_chunk(0, lines, threadIdx.x, blockDim.x, copy); };
        if (min(origin, last) >= x.begin + chunk_bytes &&
            max(origin, last) + bytes + chunk_bytes <= x.end)
            with([](uintptr_t chunk, int shared, int) { cp_async(chunk, shared); });
        else
            with([&](uintptr_t chunk, int shared, int) {
                load_within(x.begin, x.end, chunk, shared);
            });
    }

    // Stores lines `first` to `first` + 15, by a warp: whole chunks, and then the two ends.
    __device__ __forceinline__ void store(int first) const {
        int lane = threadIdx.x % GL_WARP, end = min(first + unit, lines);
        each_chunk(first, end, lane, GL_WARP, [&](uintptr_t chunk, int shared, int offset) {
            if (offset >= 0 && offset + chunk_bytes <= bytes) store_unit<uint4>(chunk, shared);
        });
        if (x.are_aligned && bytes % chunk_bytes == 0) return;
#pragma unroll 4
        for (int line = first + lane / 16; line < end; line += 2) {
            int start = shift(line), stop = start + bytes;
            int at = lane % 8 * 2 + (lane & 8 ? chunk_of(stop) : 0);
            if (at >= start && at < stop && (start > 0 || lane & 8))
                store_unit<uint16_t>(chunk_of(origin + line * x.stride) + at,
                                     smem + line * x.pitch + at);
        }
    }
};

// Shifts a line to the start of its place, and pads its `bytes` with zeros up to its last chunk.
__device__ __forceinline__ void realign(int smem, int shift, int bytes, int pitch) {
    int end = smem + pitch - chunk_bytes;
    uint32_t selector = shift & 2 ? 0x5432 : 0x3210;
    uint4 low = shared_at<uint4>(smem);
    auto next = [&] {
        uint4 high = shared_at<uint4>(smem + chunk_bytes);
        uint32_t w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        low = high;
#pragma unroll
        for (int i = 0; i < 6; i++) w[i] = shift & 8 ? w[i + 2] : w[i];
#pragma unroll
        for (int i = 0; i < 5; i++) w[i] = shift & 4 ? w[i + 1] : w[i];
        Vec<uint32_t> x;
#pragma unroll
        for (int i = 0; i < 4; i++) x.v[i] = __byte_perm(w[i], w[i + 1], selector);
        return x;
    };
#pragma unroll 2
    for (; bytes >= chunk_bytes; bytes -= chunk_bytes, smem += chunk_bytes)
        shared_at<Vec<uint32_t>>(smem) = next();
    if (bytes) {
        Vec<uint32_t> x = next();
#pragma unroll
        for (int i = 0; i < 4; i++) x.v[i] &= __funnelshift_lc(~0u, 0, max(8 * bytes - 32 * i, 0));
        shared_at<Vec<uint32_t>>(smem) = x, smem += chunk_bytes;
    }
#pragma unroll 1
    for (; smem < end; smem += chunk_bytes) shared_at<uint4>(smem) = {};
}

// Reads 16 x 16 fragments of a tile whose lines run along k, or else across it. Word 2i + j of a
// fragment is half i of its k and half j of its other side, for a; and the reverse, for b.
template <bool AlongK> struct Fragments {
    int first, side_step, k_step;

    __device__ __forceinline__ Fragments(const Tile &t, bool is_a) {
        int lane = threadIdx.x % GL_WARP, low = lane / 8 % 2, high = lane / 16;
        bool lines_first = is_a == AlongK;
        first = t.smem + (lane % 8 + 8 * (lines_first ? low : high)) * t.x.pitch +
                (lines_first ? high : low) * chunk_bytes;
        side_step = unit * (AlongK ? t.x.pitch : 2), k_step = unit * (AlongK ? 2 : t.x.pitch);
    }

    __device__ __forceinline__ void load(uint32_t (&x)[4], int side, int k) const {
        ldmatrix_x4<!AlongK>(x, &shared_at<char>(first + side * side_step + k * k_step));
    }
};

template <class F> __device__ __forceinline__ void with_fragments(const Tile &t, bool is_a, F f) {
    t.x.are_rows == is_a ? f(Fragments<true>(t, is_a)) : f(Fragments<false>(t, is_a));
}

template <class T>
__global__ void __launch_bounds__(most_units *GL_WARP, 4)
    realigned_kernel(const __grid_constant__ Job job) {
#if __CUDA_ARCH__ >= 800
    TileIndex at = {blockIdx.x};
    if (job.tiles_n > 1) at.n = at.batch % job.tiles_n, at.batch /= job.tiles_n;
    if (job.tiles_m > 1) at.m = at.batch % job.tiles_m, at.batch /= job.tiles_m;
    int rows = gl_min(job.m - int64_t(at.m) * job.rows, job.rows),
        cols = gl_min(job.n - int64_t(at.n) * job.cols, job.cols);
    Tile a(job.a, {at.batch, at.m, 0}, smem_base(), rows, job.k),
        b(job.b, {at.batch, 0, at.n}, smem_base() + job.b_offset, job.k, cols);
    a.load(), b.load();
    __pipeline_commit(), __pipeline_wait_prior(0);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < job.a.lines + job.b.lines; i += blockDim.x) {
        bool of_a = i < job.a.lines;
        int line = of_a ? i : i - job.a.lines, pitch = of_a ? job.a.pitch : job.b.pitch;
        int bytes = of_a ? (line < a.lines) * a.bytes : (line < b.lines) * b.bytes;
        realign((of_a ? a.smem : b.smem) + line * pitch, of_a ? a.shift(line) : b.shift(line),
                bytes, pitch);
    }
    __syncthreads();

    int warp = warp_index(), lane = threadIdx.x % GL_WARP, steps = (job.k + unit - 1) / unit;
    uint32_t of_a[most_units][4];
    with_fragments(a, true, [&](auto fragments) {
#pragma unroll
        for (int k = 0; k < most_units; k++)
            if (k < steps) fragments.load(of_a[k], warp, k);
    });
    __syncthreads();

    // A row of sums is put where it has the alignment that it will have in global memory.
    Tile out(job.out, at, smem_base(), rows, cols);
    int row = warp * unit + lane / 4, pitch = job.is_compact ? out.bytes : job.out.pitch;
    int first = out.smem + row * pitch + out.shift(job.is_compact ? 0 : row) + lane % 4 * 4;
    with_fragments(b, false, [&](auto fragments) {
#pragma unroll 1
        for (int side = 0; side * unit < cols; side++, first += 2 * unit) {
            float sums[8] = {};
#pragma unroll
            for (int k = 0; k < most_units; k++) {
                if (k == steps) break;
                uint32_t of_b[4];
                fragments.load(of_b, side, k);
                mma_16x8x16<T>(sums, of_a[k], of_b), mma_16x8x16<T>(sums + 4, of_a[k], of_b + 2);
            }
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (int column = i / 4 * 8 + i % 2; column < cols - side * unit - lane % 4 * 2)
                    shared_at<T>(first + i / 2 % 2 * 8 * pitch + 2 * column) =
                        round_to<T>(fmaf(job.alpha, sums[i], 0));
        }
    });
    __syncwarp();
    if (!job.is_compact) return out.store(warp * unit);
    if (int top = warp * unit; top < rows)
        store_run<GL_WARP>(out.origin + top * pitch, out.smem + out.shift(0) + top * pitch,
                           min(rows - top, unit) * pitch);
#else
    __trap(); // no plan leads here
#endif
}

} // namespace gl::realigned

cudaError_t gl_launch_realigned(const gl_gemm_problem *p, const gl_realigned_plan *plan,
                                cudaStream_t stream) {
    using namespace gl;
    using namespace gl::realigned;
    int rows = plan->rows, cols = plan->cols, depth = gl_round_up(p->k, unit);
    Job job = {{p->a, p->batch, p->m, p->k, rows, depth},
               {p->b, p->batch, p->k, p->n, depth, cols},
               {p->epilogue.out, p->batch, p->m, p->n, rows, cols},
               p->m,
               p->n,
               int(p->k),
               rows,
               cols,
               plan->a_bytes,
               uint32_t(gl_ceil_div(p->m, rows)),
               uint32_t(gl_ceil_div(p->n, cols)),
               float(p->epilogue.alpha),
               plan->is_compact};
    Launch shape = {unsigned(plan->blocks), unsigned(rows / unit * GL_WARP), plan->shared_bytes,
                    plan->shared_bytes > 48 << 10 ? plan->shared_limit : 0};
    return launch(p->a.dtype == GL_F16 ? realigned_kernel<__half> : realigned_kernel<__nv_bfloat16>,
                  shape, stream, job);
}
