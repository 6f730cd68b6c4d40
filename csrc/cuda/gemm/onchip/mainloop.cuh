// The mainloop of a tile, by a whole block. While the tensor cores multiply one step, the threads
// store b's next step to shared memory, and start to load the one after that, which may be the
// first of another tile. decompose.cuh describes plain and wide-range passes, and probe.cuh says
// when two parts will do.
#pragma once

#include "cuda/gemm/onchip/decompose.cuh"
#include "cuda/gemm/onchip/loader.cuh"
#include "cuda/gemm/onchip/multiplier.cuh"
#include "cuda/gemm/onchip/probe.cuh"

namespace gl::onchip {

// A tile's operands, from their first elements. It has at most the shape's rows and columns.
struct TileOperands {
    const char *a, *b;
    int rows, columns, depth;
};

// How a pass cuts float32. 16-bit inputs take a plain one.
enum class Cut { TWO_PARTS, PLAIN, WIDE_RANGE };

template <class Shape, bool TriesTwoParts = false> class Mainloop {
  public:
    using Sums = typename Shape::Sums;

    // `memory` is the address of the shape's shared bytes, a multiple of 1024. Warps take b's rows
    // in reverse, so that a partial tile does not idle the same warps for both operands.
    __device__ __forceinline__ Mainloop(const OperandLayout &of_a, const OperandLayout &of_b,
                                        uint32_t memory, bool wide_range = false)
        : warp(warp_index()), a(of_a, warp * FRAG), b(of_b, left()),
          memory(__shfl_sync(~0u, memory, 0)), // or each step recomputes the address
          wide_range(wide_range) {}

    // Multiplies the TileOperands own(), and prefetches next(), which the next call must be for. If
    // there is no next tile, next() has no rows or columns.
    template <class Own, class Next>
    __device__ __forceinline__ void multiply(Sums &sum, Own own, Next next) {
        for (float &x : sum) x = 0;
        bool is_first = !depth;
#pragma unroll 1
        for (int taken = UNTRIED;; depth = 0, is_first = false) { // twice, if two parts stop short
            if (!depth) start(own(), max(taken, 0));
            if (taken != UNTRIED || (taken = add_two_parts(sum, own, next)) == UNTRIED) break;
            if (__builtin_expect(taken == ALL, true)) return;
        }
        if (!Shape::half && is_first)
            wide_range |= in_any_thread(squares_overflow(a) | squares_overflow(b));
        if (Shape::half || !wide_range) {
            Seen seen;
            if (!add_pass<Cut::PLAIN>(sum, {}, seen, next) ||
                !in_any_thread(!all_finite(sum, own())))
                return;
            wide_range = true, depth = 0;
        }
        for (float &x : sum) x = 0;
        add_wide_range(sum, own, next);
    }

  private:
    static constexpr int UNTRIED = -1, ALL = -2;
    unsigned warp;
    Loader<Shape> a, b;
    uint32_t memory, stage = 0, parity = 0;
    int depth = 0; // from the start of the step that is being loaded
    // Wide-range passes are a tenth slower, so they begin only once a plain one has overflowed, or
    // a first step shows that it would.
    bool wide_range;
    int refusals = 0; // of two parts, in a row

    static __device__ __forceinline__ bool squares_overflow(const Loader<Shape> &x) {
        return x.has_rows() && x.x.dtype == GL_F32 && !isfinite(sum_of_squares(x));
    }

    __device__ __forceinline__ void seek(TileOperands f) {
        a.seek(f.a, f.rows), b.seek(f.b, f.columns), depth = f.depth;
    }

    __device__ __forceinline__ void fetch() {
        if (__builtin_expect(depth >= Shape::step && a.is_vectorized() && b.is_vectorized(), true))
            a.fetch_vectorized(), b.fetch_vectorized();
        else
            a.fetch(depth), b.fetch(depth);
    }

    __device__ __forceinline__ void start(TileOperands f, int from = 0) {
        seek({f.a + from * a.x.k_bytes, f.b + from * b.x.k_bytes, f.rows, f.columns,
              f.depth - from});
        fetch();
    }

    __device__ int left() const { return (Shape::warps - 1 - warp) * FRAG; }

    __device__ uint32_t next_stage() const {
        return stage + Shape::stage_bytes == Shape::stages_bytes ? 0 : stage + Shape::stage_bytes;
    }

    // Takes steps until one has an element too large for the scales. Returns the depth that it
    // took, or ALL; or UNTRIED, with the first step still loaded.
    template <class Own, class Next>
    __device__ __forceinline__ int add_two_parts(Sums &sum, Own own, Next next) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        constexpr int PATIENCE = 2;
        if constexpr (TriesTwoParts) {
            if (wide_range || refusals == PATIENCE) return UNTRIED;
            TileOperands f = own();
            TileScales scales =
                probe(a, b, f.rows, f.columns, warp, left(), memory + stage, memory + next_stage());
            refusals = scales.of_a ? 0 : refusals + 1;
            if (__builtin_expect(!scales.of_a, false)) return UNTRIED;
            Seen seen;
            int rest = add_pass<Cut::TWO_PARTS>(sum, {}, seen, next, scales);
            return rest ? own().depth - rest : ALL;
        }
#endif
        return UNTRIED;
    }

    template <class Own, class Next>
    __device__ __forceinline__ void add_wide_range(Sums &sum, Own own, Next next) {
        Pass pass;
        unsigned wanted = 0; // a bit for each further pass
#pragma unroll 1
        for (;; depth = 0) {
            if (!depth) start(own());
            Seen seen;
            if (add_pass<Cut::WIDE_RANGE>(sum, pass, seen, next) && !pass.huge) {
                float risky = in_any_thread(seen.kinds & ANY_EXTREME) ? MODEST : SAFE;
                if (pass.limit != SAFE && in_any_thread(seen.has_scaled_up(risky)) &&
                    in_any_thread(!all_finite(sum, own()))) {
                    pass.limit = SAFE;
                    for (float &x : sum) x = 0;
                    continue;
                }
                unsigned in_a = in_any_thread(seen.kinds & HUGE_A),
                         in_b = in_any_thread(seen.kinds & HUGE_B);
                wanted = in_a << HUGE_A | in_b << HUGE_B | (in_a & in_b) << (HUGE_A | HUGE_B);
            }
            if (!wanted) return;
            pass.huge = __ffs(wanted) - 1;
            wanted &= wanted - 1;
        }
    }

    // Two warpgroups ping-pong on the tensor cores, so neither waits for more than the other's
    // share of b. That takes a third stage, and named barriers for odd and even steps.
    __device__ __forceinline__ void arrive_full() const {
        if constexpr (Shape::warps > 4)
            asm volatile("bar.arrive %0, 256;" ::"r"(1 + parity + (warp / 4 ^ 1)) : "memory");
    }

    __device__ __forceinline__ void wait_full() {
        if constexpr (Shape::warps > 4)
            asm volatile("bar.sync %0, 256;" ::"r"(1 + parity + warp / 4) : "memory");
        else
            __syncthreads();
        parity ^= 2;
    }

    // Returns whether any thread has seen an element that may need a further pass; or with two
    // parts, the depth that is left for one. A warp skips rows that are all outside the matrix, so
    // their sums are garbage.
    template <Cut How, class Next>
    __device__ __forceinline__ int add_pass(Sums &sum, Pass pass, Seen &seen, Next next,
                                            TileScales tile = {}) {
        constexpr bool TwoParts = How == Cut::TWO_PARTS, WideRange = How == Cut::WIDE_RANGE;
        constexpr int PLANES = TwoParts ? 2 : Shape::planes;
        // Loading sooner takes registers that only the large tile has to spare.
        constexpr bool EARLY = Shape::warps > 4;
        Multiplier<Shape, PLANES> multiplier;
        StepFactors factors(tile, depth);
        int rest = 0;
        Scales<WideRange> scales = {}; // of the step that is being multiplied
        bool last;
#pragma unroll 1
        do {
            bool has_rows = a.has_rows();
            int own_depth = depth;
            Fragment frags[PLANES][2];
            auto store = [&] {
                multiplier.store(frags, memory + stage + left() * ROW_BYTES, b.x.along_k);
            };
            uint32_t flags = memory + Shape::flags_offset + stage / Shape::stage_bytes * 8;
            auto commit_b = [&](bool flag) {
                if (How != Cut::PLAIN) shared_at<bool>(flags + left() / FRAG) = flag;
                multiplier.publish(), arrive_full();
            };
            // Waiting for one load waits for all, so both operands are consumed before this.
            auto prefetch = [&] {
                depth -= Shape::step, last = depth <= 0;
                if (last) seek(next());
                fetch();
            };
            if constexpr (Shape::half) {
                a.halves(multiplier.a), b.halves(frags);
                store(), commit_b(false);
                prefetch();
            } else if constexpr (TwoParts) {
                Halved of_a(a, tile.of_a), of_b(b, tile.of_b);
                bool has_columns = b.has_rows();
                if (EARLY) prefetch();
                if (has_columns) of_b.cut(frags), store();
                commit_b(!__all_sync(~0u, of_a.fits() & of_b.fits()));
                if (!EARLY) prefetch();
                multiplier.finish(sum, scales);
                scales = {factors.next()};
                if (has_rows) of_a.cut(multiplier.a);
            } else {
                if (__builtin_expect(a.x.dtype != GL_F32 || b.x.dtype != GL_F32, false))
                    a.widen(), b.widen();
                Scaled<WideRange> of_a(a, pass), of_b(b, pass);
                if constexpr (EARLY) {
                    bool has_columns = b.has_rows();
                    of_a.take(a, pass, HUGE_A, seen), of_b.take(b, pass, HUGE_B, seen);
                    prefetch();
                    if (has_columns) of_b.decompose(frags, HUGE_B, seen), store();
                    commit_b(of_b.scaled_down);
                } else {
                    if (b.has_rows())
                        of_b.take(b, pass, HUGE_B, seen), of_b.decompose(frags, HUGE_B, seen),
                            store();
                    of_a.take(a, pass, HUGE_A, seen);
                    commit_b(of_b.scaled_down);
                    prefetch();
                }
                multiplier.finish(sum, scales);
                scales = {unscale(of_a.scaled_down), flags};
                if (has_rows) of_a.decompose(multiplier.a, HUGE_A, seen);
            }
            if (has_rows && !a.x.along_k) transpose(multiplier.a);
            wait_full();
            multiplier.start(sum, memory + stage, own_depth, a.x.dtype, scales);
            stage = next_stage();
            if (TwoParts && __any_sync(~0u, any_flag<Shape>(flags)))
                rest = own_depth, scales = {}, last = true;
        } while (!last);
        if (!Shape::half && !TwoParts) rest = in_any_thread(seen.kinds || seen.has_scaled_up(SAFE));
        multiplier.finish(sum, scales);
        return rest;
    }

    __device__ __forceinline__ bool all_finite(const Sums &sum, TileOperands f) const {
        auto zero = [](float so_far, float x) { return fmaf(0, x, so_far); };
        return fold_outputs(sum, f.rows - int(warp) * FRAG, f.columns, 0, zero) == 0;
    }
};

// For a block with no next tile to prefetch.
template <class Shape, class Own>
__device__ __forceinline__ void multiply_tile(typename Shape::Sums &sum, const OperandLayout &a,
                                              const OperandLayout &b, Own own, uint32_t memory,
                                              bool wide_range = false) {
    Mainloop<Shape>(a, b, memory, wide_range).multiply(sum, own, [] { return TileOperands{}; });
}

} // namespace gl::onchip
