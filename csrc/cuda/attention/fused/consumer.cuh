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
};

__device__ __forceinline__ float exp2_of(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class S> struct Consumer {
    static constexpr int SUMS = S::WIDTH / 2;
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

    __device__ bool has_mask() const { return p.x[GL_ATTENTION_MASK].data; }
    __device__ float rate_for(float of_q) const { return (has_mask() ? 1 : of_q) * factors.rate; }

    __device__ __forceinline__ void hold(Slot<S> &slots, int group) {
#pragma unroll 1
        for (int i = 0; i < group * S::HELD; i++) slots.await(), slots.next().release();
        ptx::sync_warpgroup(group);
#pragma unroll
        for (int i = 0; i < S::HELD; i++) {
            slots.await();
            held[i].low = slots.base + (group * S::HELD + i) * S::HALF_BYTES;
            held[i].take(slots.tile());
#pragma unroll
            for (int row = 0; row < 2; row++) {
                exponent[i][row] = of_row<S>(slots.tile(), S::HOLDS_KEYS, row);
                mean_slope[row] = of_row<S>(slots.tile(), 1, row);
            }
            slots.next().release();
        }
        ptx::fence_proxy_async();
        ptx::sync_warpgroup(group);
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
        int last_column = (S::HOLDS_KEYS ? p.rows : p.keys) - 1 - other * TILE;
        const T *origin = static_cast<const T *>(mask.data) + offset_of(p, mask, head) +
                          (int64_t(tile) * down + int64_t(other) * across) * TILE;
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const T *start = origin + min(row_in_tile(row), last_row) * down;
            asm("" : "+l"(start)); // so that each address is one multiply-add
#pragma unroll
            for (int j = 0; j < SCORES / 2; j++) {
                int i = j / 2 * 4 + 2 * row + j % 2;
                x[i] = f(i, addend_of(p, __ldg(start + min(column_of(i), last_column) * across)));
            }
        }
    }

    // Turns products into masked scores. `addend` is the mask's summary for the tile.
    __device__ __forceinline__ void score(float (&x)[SCORES], uint32_t streamed, int other,
                                          float addend) const {
        OfColumns columns = of_columns<S>(streamed, !S::HOLDS_KEYS);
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
            if (S::HOLDS_KEYS ? column_of(i) < row : column_of(i) >= seen) x[i] = -INFINITY;
        }
    }

    // Turns scores into weights that are not yet normalised. The shift moves only if a weight would
    // pass 2, so the totals are seldom rescaled.
    __device__ __forceinline__ void weigh_online(float (&x)[SCORES]) {
        float rate[2], largest[2];
        bool moves[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            rate[row] = rate_for(exponent[0][row]);
            largest[row] = largest_in_row(x, row, [](float y) { return y; });
            moves[row] = (largest[row] - shift[row]) * rate[row] > 1;
        }
        if (__any_sync(WHOLE_WARP, moves[0] || moves[1])) {
            float factor[2] = {1, 1};
#pragma unroll
            for (int row = 0; row < 2; row++) {
                if (moves[row]) {
                    factor[row] = exp2_of((shift[row] - largest[row]) * rate[row]);
                    shift[row] = largest[row];
                }
                sum[row] *= factor[row], drift[row] *= factor[row];
            }
#pragma unroll
            for (int i = 0; i < SUMS; i++) totals[0][i] *= factor[i / 2 % 2];
        }
#pragma unroll
        for (int i = 0; i < SCORES; i++)
            x[i] = exp2_of((x[i] - shift[i / 2 % 2]) * rate[i / 2 % 2]);
        add_rows(sum, x);
    }

    static __device__ __forceinline__ void add_rows(float (&sums)[2], const float (&x)[SCORES]) {
        float parts[4] = {x[0], x[1], x[2], x[3]};
#pragma unroll
        for (int i = 4; i < SCORES; i++) parts[i % 4] += x[i];
        sums[0] += parts[0] + parts[1], sums[1] += parts[2] + parts[3];
    }

    static __device__ __forceinline__ void scale(float (&x)[SCORES], const OfColumns &factors) {
#pragma unroll
        for (int i = 0; i < SCORES; i++) x[i] *= factors[i];
    }

    // Adds the weights times a slot's tile to the totals, and releases the slot.
    __device__ __forceinline__ void accumulate(const Weights &weights, Slot<S> slot) {
        constexpr int PARTS = S::HAS_SLOPES && SUMS == 64 ? 2 : 1; // for lack of registers
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            float terms[SUMS / PARTS];
            weights.start<S>(terms, slot.tile(), part * S::WIDTH / PARTS);
            ptx::wgmma_wait<0>(terms);
            if (part == PARTS - 1) slot.release();
            weights.add(totals[0] + part * SUMS / PARTS, terms);
        }
    }

    // `first` has k or q, and `second` has v or grad.
    __device__ __forceinline__ void step(Slot<S> first, Slot<S> second, int other, float addend) {
        float x[SCORES], slopes[SCORES];
        first.await();
        held[0].template start_scores<S::HOLDS_KEYS>(x, first.tile());
        second.await();
        if constexpr (S::HAS_SLOPES)
            held[1].template start_scores<S::HOLDS_KEYS>(slopes, second.tile());
        ptx::wgmma_wait<S::HAS_SLOPES>(x);
        score(x, first.tile(), other, addend);
        if constexpr (S::HOLDS_KEYS) {
            OfColumns of_q = of_columns<S>(first.tile(), 0),
                      shifts = of_columns<S>(first.tile(), 1);
#pragma unroll
            for (int i = 0; i < SCORES; i++) x[i] = exp2_of((x[i] - shifts[i]) * rate_for(of_q[i]));
        } else {
            weigh_online(x);
        }
        if constexpr (!S::HAS_SLOPES) {
            first.release();
            scale(x, of_columns<S>(second.tile(), 0));
            return accumulate(Weights(x), second);
        } else {
            ptx::wgmma_wait<0>(slopes);
            OfColumns columns = of_columns<S>(second.tile(), 1);
            OfColumns of_grad = of_columns<S>(second.tile(), 0);
#pragma unroll
            for (int i = 0; i < SCORES; i++) {
                float own = exponent[1][i / 2 % 2];
                slopes[i] =
                    x[i] * (S::HOLDS_KEYS
                                ? fmaf(slopes[i], own, -columns[i]) * of_grad[i]
                                : fmaf(slopes[i], columns[i], -mean_slope[i / 2 % 2]) * own);
            }
            if constexpr (!S::HOLDS_KEYS) add_rows(drift, slopes);
            if constexpr (BOTH) {
                scale(x, of_grad);
                Weights weights(x);
                float of_v[SUMS], of_k[SUMS];
                weights.start<S>(of_v, second.tile(), 0);
                scale(slopes, of_columns<S>(first.tile(), 0));
                Weights gradients(slopes);
                ptx::wgmma_wait<0>(of_v);
                gradients.start<S>(of_k, first.tile(), 0);
                second.release();
                weights.add(totals[1], of_v);
                ptx::wgmma_wait<0>(of_k);
                first.release();
                gradients.add(totals[0], of_k);
            } else {
                second.release();
                scale(slopes, of_columns<S>(first.tile(), 0));
                accumulate(Weights(slopes), first);
            }
        }
    }

    // Stores one of the thread's rows times a factor, in one rounding, so that the small correction
    // for truncation is kept. A result that is not finite puts the unit in doubt.
    __device__ __forceinline__ void store(int role, const float (&x)[SUMS], int row,
                                          double factor) const {
        const gl_heads &result = p.x[role];
        int index = tile * TILE + row_in_tile(row);
        int columns = role == GL_ATTENTION_DQ || role == GL_ATTENTION_DK ? p.d : p.value_d;
        if (index >= (S::HOLDS_KEYS ? p.keys : p.rows)) return;
        float *to = row_of(p, result, head, index), y[SUMS / 2], zero = 0;
        float high = float(factor), low = float(factor - high);
#pragma unroll
        for (int i = 0; i < SUMS / 2; i++) {
            float total = x[i / 2 * 4 + 2 * row + i % 2];
            y[i] = fmaf(total, high, total * low), zero = fmaf(y[i], 0, zero);
        }
        if (zero != 0) p.evidence[head.unit].is_doubted = true;
        if (result.cs == 1 && (uintptr_t(to) % 8 | columns % 2) == 0) {
#pragma unroll
            for (int i = 0; i < SUMS / 2; i += 2)
                if (column_of(2 * i) < columns)
                    *reinterpret_cast<float2 *>(to + column_of(2 * i)) = {y[i], y[i + 1]};
        } else {
#pragma unroll
            for (int i = 0; i < SUMS / 2; i++)
                if (int column = column_of(i / 2 * 4 + i % 2); column < columns)
                    to[column * result.cs] = y[i];
        }
    }

    __device__ __forceinline__ void finish(int row) {
        double loss = truncation(min(S::HOLDS_KEYS ? p.rows : p.keys, TILE));
        double of_values = (1 + loss) / TOP;
        double of_scores = of_values * (1 + truncation(p.value_d));
        if constexpr (S::HOLDS_KEYS) {
            if (S::HAS_SLOPES) store(GL_ATTENTION_DK, totals[0], row, of_scores * fabsf(p.scale));
            if (S::PASS != Pass::DK) store(GL_ATTENTION_DV, totals[BOTH], row, of_values);
            return;
        }
        double total = sum_over<4>(double(sum[row])), inverse = total == 0 ? 0 : 1 / total;
        bool writes = threadIdx.x % 4 == 0;
        if constexpr (S::PASS == Pass::DQ) {
            store(GL_ATTENTION_DQ, totals[0], row, of_scores * p.scale * inverse);
            auto trailer = [&](int operand, int which) -> float & {
                return *reinterpret_cast<float *>(packed_tile(p, operand, head, tile) + S::TRAILER +
                                                  trailer_at(which, row_in_tile(row)));
            };
            // With this correction, a row's gradients add up to 0 as they should.
            float correction = sum_over<4>(drift[row]) * float(inverse) / exponent[1][row];
            if (!writes) return;
            trailer(GL_PACKED_Q, 1) = shift[row];
            trailer(GL_PACKED_GRAD, 0) = float(inverse) * exponent[1][row];
            trailer(GL_PACKED_GRAD, 1) = mean_slope[row] + correction;
        } else {
            // A row that selects one value has lost nothing to truncation.
            store(GL_ATTENTION_OUT, totals[0], row, total == 1 ? 1 / TOP : of_values * inverse);
            int index = tile * TILE + row_in_tile(row);
            const gl_heads &log_sums = p.x[GL_ATTENTION_LOG_SUMS];
            if (!writes || !log_sums.data || index >= p.rows) return;
            float unit = has_mask() ? 1 : exponent[0][row] * factors.scale;
            *row_of(p, log_sums, head, index) =
                total == 0 ? 0 : fmaf(shift[row], unit, logf(total));
        }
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
#pragma unroll 1
            for (int other = tiles.x; other < tiles.y; other++) {
                float addend = __shfl_sync(WHOLE_WARP, next, 0);
                if (summaries && other + 1 < tiles.y) next = summaries[(other + 1) * across];
                Slot<S> first = slots.next(), second = slots.next();
                bool is_ahead = p.causal && (S::HOLDS_KEYS ? tile > other : other > tile);
                if (is_present && !is_ahead && addend != -INFINITY)
                    step(first, second, other, addend);
                else
                    first.await(), first.release(), second.await(), second.release();
            }
        }
        head = item.head;
        if (is_present) finish(0), finish(1);
    }
};

} // namespace gl::fused
