// What a consumer warpgroup does with one item: a step for each streamed tile, and the results.
//
// Passes that hold rows of q take the softmax online. That of dq leaves each row's shift, sum and
// mean slope in the trailers, for the passes that hold keys. So the backward pass needs no
// log-sum-exp, which would be lost beside a mask of the lowest float.
#pragma once

#include "cuda/attention/fused/pipeline.cuh"
#include "cuda/attention/fused/products.cuh"

namespace gl::fused {

// With a mask, a score is product * exponent of q * `scale` + mask, and `rate` is log2(e). Without
// one, the product stands for the score, and `rate` includes the scale but not the exponent.
struct Factors {
    float scale, rate;
    float rows_loss, keys_loss, slopes_loss; // to truncation, of a step's sums along each
};

__device__ __forceinline__ float exp2_of(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class S> struct Consumer {
    static constexpr int SUMS = S::WIDTH / 2;
    static constexpr int PARTS = S::HAS_SLOPES && SUMS == 64 ? 2 : 1; // for lack of registers
    using Scores = float[SCORES];
    static constexpr bool BOTH = S::PASS == Pass::DK_AND_DV;

    const gl_fused_panel &p;
    const Factors &factors;
    Head head;
    int tile;
    HeldTile<S::WIDTH> held[S::HELD];
    float totals[1 + BOTH][SUMS] = {};
    // For each of the thread's two rows: from the trailer of each held tile; and the online
    // softmax's shift, and the thread's shares of its sum and of the sum of the slopes.
    float exponent[S::HELD][2], mean_slope[2];
    float shift[2] = {-FLT_MAX, -FLT_MAX}, sum[2] = {}, drift[2] = {};
    float coarsest[2] = {}; // the largest `unscale` of the forward pass's weights

    __device__ bool has_mask() const { return p.x[GL_ATTENTION_MASK].data; }
    __device__ float rate_for(float of_q) const { return (has_mask() ? 1 : of_q) * factors.rate; }

    __device__ __forceinline__ void hold(Slot<S> &slots, int group, const Item &item) {
#pragma unroll 1
        for (int i = 0; i < group * S::HELD; i++) slots.await(), slots.next().release();
        ptx::sync_warpgroup(group);
#pragma unroll
        for (int i = 0; i < S::HELD; i++) {
            slots.await();
            held[i].shared_low = slots.base + (group * S::HELD + i) * S::HALF_BYTES;
            held[i].order = item.orders[i];
            held[i].take(slots.tile());
#pragma unroll
            for (int row = 0; row < 2; row++) {
                exponent[i][row] = of_row<S>(slots.tile(), S::HOLDS_KEYS, row);
                mean_slope[row] = of_row<S>(slots.tile(), 1, row);
            }
            slots.next().release();
        }
        ptx::fence_proxy_async(), ptx::sync_warpgroup(group);
#pragma unroll 1
        for (int i = (group + 1) * S::HELD; i < S::GROUPS * S::HELD; i++)
            slots.await(), slots.next().release();
    }

    // x = f(i, x, addend) for a tile of the mask that varies. Its offsets fit 32 bits.
    template <class T, class F>
    __device__ __forceinline__ void read_mask(float (&x)[SCORES], int other, F f) const {
        const gl_heads &mask = p.x[GL_ATTENTION_MASK];
        int down = S::HOLDS_KEYS ? mask.cs : mask.rs, across = S::HOLDS_KEYS ? mask.rs : mask.cs;
        int last_row = (S::HOLDS_KEYS ? p.keys : p.rows) - 1 - tile * TILE;
        int last_column = (S::HOLDS_KEYS ? p.rows : p.keys) - 1 - other * TILE - first_column();
        const T *origin = static_cast<const T *>(mask.data) + offset_of(p, mask, head) +
                          (int64_t(tile) * down + int64_t(other) * across) * TILE;
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const T *start =
                origin + min(row_in_tile(row), last_row) * down + first_column() * across;
            asm("" : "+l"(start)); // so that each address is one multiply-add
#pragma unroll
            for (int j = 0; j < SCORES / 2; j++) {
                int i = j / 2 * 4 + 2 * row + j % 2;
                x[i] = f(i, addend_of(p, __ldg(start + min(further(i), last_column) * across)));
            }
        }
    }

    // Turns products into masked scores. `addend` is the mask's summary for the tile.
    __device__ __forceinline__ void score(float (&x)[SCORES], const OfColumns &columns, int other,
                                          float addend) const {
#pragma unroll
        for (int i = 0; i < SCORES; i++)
            x[i] *= S::HOLDS_KEYS ? exponent[0][i / 2 % 2] : columns[i];
        if (has_mask()) {
            auto add = [&](int i, float y) {
                float of_q = S::HOLDS_KEYS ? columns[i] : exponent[0][i / 2 % 2];
                return fmaf(x[i], of_q * factors.scale, y);
            };
            if (!isnan(addend)) {
#pragma unroll
                for (int i = 0; i < SCORES; i++) x[i] = add(i, addend);
            } else if (p.mask_is_bool) {
                read_mask<uint8_t>(x, other, add);
            } else {
                read_mask<float>(x, other, add);
            }
        }
        bool on_diagonal = p.causal && other == tile;
        int keys = S::HOLDS_KEYS ? TILE : p.keys - other * TILE;
        if (!on_diagonal && keys >= TILE) return;
#pragma unroll
        for (int i = 0; i < SCORES; i++) {
            int row = row_in_tile(i / 2 % 2), seen = on_diagonal ? min(keys, row + 1) : keys;
            if (S::HOLDS_KEYS ? further(i) < row - first_column()
                              : further(i) >= seen - first_column())
                x[i] = -INFINITY;
        }
    }

    // Turns scores into weights, of which a row's largest is 1, and gives what that one weighs
    // beside the shift. The shift moves only if that would pass 2, so totals are seldom rescaled.
    __device__ __forceinline__ void weigh_online(Scores &x, float (&share)[2]) {
        float rate[2], largest[2];
        bool moves[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            rate[row] = rate_for(exponent[0][row]);
            largest[row] = largest_in_row(x, row, [](float y) { return y; });
            float lead = (largest[row] - shift[row]) * rate[row];
            moves[row] = lead > 1, share[row] = moves[row] ? 1 : exp2_of(lead);
            largest[row] = fmaxf(largest[row], -FLT_MAX);
        }
        if (__any_sync(WHOLE_WARP, moves[0] || moves[1])) {
            float factor[2] = {1, 1};
#pragma unroll
            for (int row = 0; row < 2; row++) {
                if (moves[row]) {
                    factor[row] = exp2_of((shift[row] - largest[row]) * rate[row]);
                    shift[row] = largest[row];
                }
                sum[row] *= factor[row], drift[row] *= factor[row], coarsest[row] *= factor[row];
            }
#pragma unroll
            for (int i = 0; i < SUMS; i++) totals[0][i] *= factor[i / 2 % 2];
        }
#pragma unroll
        for (int i = 0; i < SCORES; i++)
            x[i] = exp2_of((x[i] - largest[i / 2 % 2]) * rate[i / 2 % 2]);
#pragma unroll
        for (int row = 0; row < 2; row++) sum[row] = fmaf(sum_of(x, row), share[row], sum[row]);
    }

    static __device__ __forceinline__ float sum_of(const Scores &x, int row) {
        float even = x[2 * row], odd = x[2 * row + 1];
#pragma unroll
        for (int i = 2 * row + 4; i < SCORES; i += 4) even += x[i], odd += x[i + 1];
        return even + odd;
    }

    static __device__ __forceinline__ void scale(Scores &x, const OfColumns &factors) {
#pragma unroll
        for (int i = 0; i < SCORES; i++) x[i] *= factors[i];
    }

    // `first` has k or q, and `second` has v or grad.
    struct Step {
        Slot<S> first, second;
        int other;
        float addend;
    };

    // Waits for a step's products, and makes the weights of its last product with a streamed tile.
    // Trailers are read before the waits, since wgmma keeps other reads waiting.
    __device__ __forceinline__ void weigh(const Step &step, Scores &x, Scores &slopes,
                                          const OfColumns &of_first, Weights &weights) {
        uint32_t first = step.first.tile(), second = step.second.tile();
        score(x, of_first, step.other, step.addend);
        OfColumns shifts = of_columns<S>(first, 1), of_second = of_columns<S>(second, 0);
        float of_tile = of_row<S>(second, 1, 0), share[2];
        if constexpr (S::HOLDS_KEYS) {
#pragma unroll
            for (int i = 0; i < SCORES; i++)
                x[i] = exp2_of((x[i] - shifts[i]) * rate_for(of_first[i]));
        } else {
            weigh_online(x, share);
        }
        if constexpr (S::HAS_SLOPES) {
            OfColumns columns = of_columns<S>(second, 1), of_grad = of_columns<S>(second, 0);
            ptx::wgmma_wait<0>(slopes);
#pragma unroll
            for (int i = 0; i < SCORES; i++) {
                int row = i / 2 % 2;
                float own = exponent[1][row];
                slopes[i] = x[i] * (S::HOLDS_KEYS ? fmaf(slopes[i], own, -columns[i]) * of_grad[i]
                                                  : fmaf(slopes[i], columns[i], -mean_slope[row]) *
                                                        (own * share[row]));
            }
            if constexpr (!S::HOLDS_KEYS)
                drift[0] += sum_of(slopes, 0), drift[1] += sum_of(slopes, 1);
            if constexpr (BOTH)
                scale(x, of_grad);
            else
                step.second.release();
            scale(slopes, of_columns<S>(first, 0));
            if constexpr (!BOTH) weights.scale_and_cut(slopes);
        } else if constexpr (S::HOLDS_KEYS) {
            scale(x, of_second);
            weights.scale_and_cut(x);
        } else {
            // The weights' bound is known, so they are cut while the exponentials are under way.
            scale(x, of_second);
            weights.cut(x);
#pragma unroll
            for (int row = 0; row < 2; row++)
                coarsest[row] = fmaxf(coarsest[row], weights.unscale[row] = share[row] * of_tile);
        }
    }

    // Takes steps for as long as advance(step) gives another. It runs while a step's last product
    // is under way.
    template <class Advance>
    __device__ __forceinline__ void take_steps(Step &step, Advance advance) {
        Scores x, slopes;
        Weights weights;
        float terms[SUMS / PARTS];
#pragma unroll 1
        for (bool has_more = true; has_more;) {
            held[0].template start_scores<S::HOLDS_KEYS>(x, step.first.tile());
            if constexpr (S::HAS_SLOPES)
                held[1].template start_scores<S::HOLDS_KEYS>(slopes, step.second.tile());
            if constexpr (PARTS > 1) ptx::wgmma_wait<1>(x);
            OfColumns columns = of_columns<S>(step.first.tile(), !S::HOLDS_KEYS);
            if constexpr (PARTS == 1) ptx::wgmma_wait<S::HAS_SLOPES>(x);
            weigh(step, x, slopes, columns, weights);
            Slot<S> weighed = S::HAS_SLOPES ? step.first : step.second;
            if constexpr (BOTH) {
                Weights of_v;
                float earlier[SUMS];
                of_v.scale_and_cut(x);
                of_v.start<S>(earlier, step.second.tile(), 0);
                weights.scale_and_cut(slopes);
                ptx::wgmma_wait<0>(earlier);
                weights.start<S>(terms, weighed.tile(), 0);
                step.second.release();
                of_v.add(totals[1], earlier);
            } else {
                weights.start<S>(terms, weighed.tile(), 0);
            }
            if constexpr (!S::HAS_SLOPES) step.first.release();
            if constexpr (PARTS > 1) {
                ptx::wgmma_wait<0>(terms);
                weights.add(totals[0], terms);
                weights.start<S>(terms, weighed.tile(), S::WIDTH / 2);
            }
            has_more = advance(step);
            ptx::wgmma_wait<0>(terms);
            weighed.release();
            weights.add(totals[0] + SUMS - SUMS / PARTS, terms);
        }
    }

    // Stores totals * factor * (1 + excess) in one rounding, so that the excess is not lost. A
    // result that is not finite puts the unit in doubt.
    __device__ __forceinline__ void store(int role, float (&x)[SUMS], const float (&factor)[2],
                                          const float (&excess)[2]) const {
        const gl_heads &result = p.x[role];
        int first = tile * TILE + row_in_tile(0), rows = (S::HOLDS_KEYS ? p.keys : p.rows) - first;
        int columns =
            (role == GL_ATTENTION_DQ || role == GL_ATTENTION_DK ? p.d : p.value_d) - first_column();
        float *to = row_of(p, result, head, first) + first_column() * result.cs, zeros[4] = {};
#pragma unroll
        for (int i = 0; i < SUMS; i++) {
            int row = i / 2 % 2;
            x[i] = fmaf(x[i], factor[row], x[i] * (factor[row] * excess[row]));
            zeros[i % 4] = fmaf(x[i], 0, zeros[i % 4]);
        }
        if ((zeros[0] != zeros[1] && rows > 0) || (zeros[2] != zeros[3] && rows > 8)) doubt();
        if (result.cs == 1 && (uintptr_t(to) / 4 | result.rs | columns) % 2 == 0) {
#pragma unroll
            for (int i = 0; i < SUMS; i += 2)
                if (int row = i % 4 * 4; row < rows && further(i) < columns)
                    *reinterpret_cast<float2 *>(to + row * result.rs + further(i)) = {x[i],
                                                                                      x[i + 1]};
        } else {
#pragma unroll
            for (int i = 0; i < SUMS; i++)
                if (int row = i / 2 % 2 * 8; row < rows && further(i) < columns)
                    to[row * result.rs + further(i) * result.cs] = x[i];
        }
    }

    __device__ void doubt() const { p.evidence[head.unit].is_doubted = true; }

    __device__ __forceinline__ void finish() {
        float loss = S::HOLDS_KEYS ? factors.rows_loss : factors.keys_loss;
        float of_slopes = loss + factors.slopes_loss;
        if constexpr (S::HOLDS_KEYS) {
            float scale = fabsf(p.scale) / TOP;
            if (S::HAS_SLOPES)
                store(GL_ATTENTION_DK, totals[0], {scale, scale}, {of_slopes, of_slopes});
            if (S::PASS != Pass::DK)
                store(GL_ATTENTION_DV, totals[BOTH], {1 / TOP, 1 / TOP}, {loss, loss});
        } else {
            float scale = (S::HAS_SLOPES ? p.scale : 1) / TOP, factor[2], excess[2];
#pragma unroll
            for (int row = 0; row < 2; row++) {
                sum[row] = sum_over<4>(sum[row]);
                float inverse = sum[row] == 0 ? 0 : __fdividef(1, sum[row]);
                // A row that selects one value has lost nothing to truncation.
                excess[row] = fmaf(-sum[row], inverse, 1);
                if constexpr (S::HAS_SLOPES)
                    save_softmax(row, fmaf(inverse, excess[row], inverse));
                else
                    check_range(row);
                excess[row] += S::HAS_SLOPES ? of_slopes : sum[row] == 1 ? 0 : loss;
                factor[row] = inverse * scale;
            }
            store(S::HAS_SLOPES ? GL_ATTENTION_DQ : GL_ATTENTION_OUT, totals[0], factor, excess);
            if (!S::HAS_SLOPES && p.x[GL_ATTENTION_LOG_SUMS].data) store_log_sums();
        }
    }

    // The forward pass cuts weights to 2^-39 of their bound, which is too coarse for a row whose
    // results are all far under that bound.
    __device__ __forceinline__ void check_range(int row) const {
        float largest = largest_in_row(totals[0], row, [](float x) { return fabsf(x); });
        if (largest < coarsest[row] * TOP && tile * TILE + row_in_tile(row) < p.rows) doubt();
    }

    // Each lane of a row writes one number. With the drift, a row's slopes add up to 0.
    __device__ __forceinline__ void save_softmax(int row, float inverse) const {
        float correction = sum_over<4>(drift[row]) * inverse * (top_over(exponent[1][row]) / TOP);
        int lane = threadIdx.x % 4;
        char *to = packed_tile(p, lane < 2 ? GL_PACKED_GRAD : GL_PACKED_Q, head, tile) + S::TRAILER;
        *reinterpret_cast<float *>(to + trailer_at(lane > 0, row_in_tile(row))) =
            lane == 0   ? inverse * exponent[1][row]
            : lane == 1 ? mean_slope[row] + correction
                        : shift[row];
    }

    __device__ __forceinline__ void store_log_sums() const {
        int row = threadIdx.x % 2, index = tile * TILE + row_in_tile(row);
        float total = row ? sum[1] : sum[0];
        float unit = has_mask() ? 1 : (row ? exponent[0][1] : exponent[0][0]) * factors.scale;
        if (threadIdx.x % 4 < 2 && index < p.rows)
            *row_of(p, p.x[GL_ATTENTION_LOG_SUMS], head, index) =
                total == 0 ? 0 : fmaf(row ? shift[1] : shift[0], unit, logf(total));
    }

    __device__ __forceinline__ void stream(Slot<S> &slots, Item item) {
        bool is_present = tile >= 0 && tile < S::held_tiles(p);
        int2 tiles = S::streamed_tiles(p, item);
        const gl_heads &table = p.mask_tiles;
        int64_t down = S::HOLDS_KEYS ? table.cs : table.rs;
        int across = S::HOLDS_KEYS ? table.rs : table.cs;
        for (; head.member < S::end_member(p, item) && tiles.x < tiles.y; head.member++) {
            const float *summaries = nullptr;
            if (has_mask() && is_present) summaries = row_of(p, table, head, 0) + tile * down;
            float next = summaries ? summaries[tiles.x * across] : 0;
            Step step = {slots, slots, tiles.x - 1};
            bool is_needed;
            auto advance = [&](Step &step) {
                int other = ++step.other;
                if (other == tiles.y) return is_needed = false;
                step.addend = __shfl_sync(WHOLE_WARP, next, 0);
                if (summaries && other + 1 < tiles.y) next = summaries[(other + 1) * across];
                step.first = slots.next(), step.second = slots.next();
                step.first.await(), step.second.await();
                bool is_ahead = p.causal && (S::HOLDS_KEYS ? tile > other : other > tile);
                return is_needed = is_present && !is_ahead &&
                                   !__any_sync(WHOLE_WARP, step.addend == -INFINITY);
            };
            advance(step);
#pragma unroll 1
            while (step.other < tiles.y) {
                if (is_needed)
                    take_steps(step, advance);
                else
                    step.first.release(), step.second.release(), advance(step);
            }
        }
        head = item.head;
        if (is_present) finish();
    }
};

} // namespace gl::fused
