// The algorithms of algo/small, for matrices in the registers of a warp. lanes.h there names the
// primitives. Row r of a matrix belongs to thread r % G of its group, so triangles share out
// evenly.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "core/determinant.h"
#include "cuda/linalg/arithmetic.cuh"

namespace gl {

// How a warp copies its matrices of one operand, with neighbouring threads on neighbouring
// elements. A matrix has `elements`, in lines of `inner`: rows or, if it `is_transposed`, columns.
struct Transfer {
    // x / inner is x * by_inner >> SHIFT, for any x in a warp's tiles.
    static constexpr int SHIFT = 22;
    void *data;
    int64_t bs, cs, inner_stride, outer_stride, cols;
    unsigned inner, elements, by_inner, by_elements;
    bool is_transposed, is_dense;
    bool is_listed; // `data` has the address of each matrix
    enum Form : char { ANY, SQUARE, TURNED_SQUARE, VECTOR } form; // the rest are dense, with N rows
};

#define FUNCTION __device__ __forceinline__ static
#define MATRIX(name, slot) column name[N]
#define SPAN(i, first, end) _Pragma("unroll") for (int i = 0; i < (end); i++) if (i >= (first))
#define STEPS(k, count)                                                                            \
    _Pragma("unroll (IS_ROLLED ? 1 : N)") for (int k = 0; k < N; k++) if (k < (count))
#define LATER_COLUMNS(j, first)                                                                    \
    SPAN (j, 0, N)                                                                                 \
        if ((j | (N > 16 ? 7 : 3) * IS_ROLLED) >= (first))
#define EACH_MATRIX(w, l) for (int l = 0; l < int((w)->exists); l++)
#define PART(x, l) (x)
#define ELIMINATES_B (!EXCHANGES_ROWS && w->solves_one_column)

template <class Real, int Side, int Threads> struct Small {
    using real = Real;
    using lane = Real;
    using whole = int;
    using mask = bool;
    using divisor = Divisor<Real>;
    static constexpr int N = Side, G = Threads, R = N / G, ROW_ROOM = R, SIDE_ROOM = N;
    static constexpr bool IS_ROLLED = N > 8, EXCHANGES_ROWS = G == 1;

    static constexpr int MATRICES = 32 / G;

    // The elements from one row of a tile to the next, and from one matrix's tile to the next. The
    // second is an odd multiple of G, so that a column meets every bank once.
    __host__ __device__ static constexpr int pitch_for(int cols) {
        return G == 1 ? cols : cols | 1;
    }
    __host__ __device__ static constexpr int slot_for(int pitch) { return N * pitch | G; }

    struct tile {
        real *warps, *own;
        int pitch, slot;
        bool may_be_square, may_be_vector; // what the operands that pass through it can be
    };

    struct group {
        const Transfer *transfers;
        int64_t warps_first, first;
        int count, width; // of the warp's matrices
        bool exists, solves_one_column;
        bool is_brief; // so that it matters how quickly squares are copied by columns
        tile main, side;
        gl_operand_set listed, scattered; // the second are not one after another
    };

    // Most lists name the matrices of one array, in order. This votes once, before any work, since
    // the compiler keeps a second copy of whatever follows a vote within a branch.
    FUNCTION gl_operand_set find_scattered(const Transfer *transfers, int64_t first, int count) {
        gl_operand_set found = 0;
        int own = min(int(threadIdx.x % 32), count - 1);
        SPAN (role, 0, GL_LINALG_VALUES + 1) {
            const Transfer &x = transfers[role];
            real *const *addresses = static_cast<real *const *>(x.data) + first;
            bool is_astray = x.is_listed && addresses[own] != addresses[0] + own * x.elements;
            found |= gl_operand_set(__any_sync(ALL_LANES, is_astray)) << role;
        }
        return found;
    }

    FUNCTION lane splat(real x) { return x; }
    FUNCTION whole same(int x) { return x; }
    FUNCTION lane pick(mask m, lane yes, lane no) { return m ? yes : no; }
    FUNCTION whole pick_whole(mask m, whole yes, whole no) { return m ? yes : no; }
    FUNCTION mask negate(mask m) { return !m; }
    FUNCTION bool any(mask m) { return m; } // threads may diverge, since no such branch shuffles
    FUNCTION lane magnitude(lane x) { return fabs(x); }
    FUNCTION lane with_sign(lane x, lane sign) { return copysign(x, sign); }
    FUNCTION lane larger(lane x, lane y) { return fmax(x, y); }
    FUNCTION lane smaller(lane x, lane y) { return sizeof(real) == 4 ? fmin(x, y) : x < y ? x : y; }
    FUNCTION lane root(lane x) { return sqrt(x); }
    FUNCTION lane inverse_root(lane x) { return refined_inverse_root(x); }
    FUNCTION divisor divisor_of(lane x) { return divisor::of(x); }
    FUNCTION divisor root_divisor(lane x, lane *r) { return divisor::of_root(x, *r); }
    FUNCTION mask given_any(mask) { return true; }
    FUNCTION lane divide(lane x, divisor d) { return d.into(x); }
    FUNCTION lane divide_any(lane x, divisor d) { return d.into_any(x); }

    FUNCTION lane normaliser(lane x) {
        auto inverted = [](int word, int shift, int bias) {
            return (2 * bias - min(max(word >> shift & (2 * bias + 1), 1), 2 * bias - 1)) << shift;
        };
        if constexpr (sizeof(real) == 4)
            return __int_as_float(inverted(__float_as_int(x), 23, 127));
        else
            return __hiloint2double(inverted(__double2hiint(x), 20, 1023), 0);
    }

    // By selects, since an index would move the array from registers to memory.
    FUNCTION lane entry(const lane *v, int count, int stride, int k) {
        lane x = v[0];
        SPAN (j, 1, count) x = pick(j == k, v[j * stride], x);
        return x;
    }

    FUNCTION int row(const group *, int i) { return i * G + int(threadIdx.x % G); }

    template <class T> FUNCTION T from_holder(T x, whole row) {
        return G == 1 ? x : __shfl_sync(ALL_LANES, x, row, G);
    }
    FUNCTION whole whole_from_holder(whole x, whole row) { return from_holder(x, row); }

    template <class T, class F> FUNCTION T reduce(T x, F f) {
#pragma unroll
        for (int step = 1; step < G; step *= 2) x = f(x, __shfl_xor_sync(ALL_LANES, x, step));
        return x;
    }

    FUNCTION lane total(lane x) {
        return reduce(x, [](lane a, lane b) { return rounded_sum(a, b); });
    }

    // The largest must not be negative, so that its bits compare as it does.
    FUNCTION lane largest(lane x) {
#if __CUDA_ARCH__ >= 800
        if constexpr (G == 32 && sizeof(real) == 4)
            return __int_as_float(__reduce_max_sync(ALL_LANES, __float_as_int(x)));
#endif
        return reduce(x, [](lane a, lane b) { return fmax(a, b); });
    }

    FUNCTION whole least(whole x) {
#if __CUDA_ARCH__ >= 800
        if constexpr (G == 32) return __reduce_min_sync(ALL_LANES, x);
#endif
        return reduce(x, [](int a, int b) { return min(a, b); });
    }

    // Never fused with a product, or the threads of a group could disagree.
    FUNCTION lane rounded_sum(lane a, lane b) {
        if constexpr (sizeof(real) == 4)
            return __fadd_rn(a, b);
        else
            return __dadd_rn(a, b);
    }

    FUNCTION lane get(tile t, int i, int j) { return t.own[i * t.pitch + j]; }
    FUNCTION void put(tile t, int i, int j, lane x) { t.own[i * t.pitch + j] = x; }
    FUNCTION lane gather(tile t, whole i, whole j) { return get(t, i, j); }
    FUNCTION void scatter(tile t, whole i, whole j, lane x) { put(t, i, j, x); }
    FUNCTION void synchronise() { __syncwarp(); }

    // Where element e of dense squares goes. For some sides and steps, offset(lane + step) is the
    // sum of the two.
    static constexpr bool IS_POWER = (N & (N - 1)) == 0, CAN_TURN = IS_POWER || N <= 5;
    template <bool Turned> FUNCTION unsigned offset(unsigned e) {
        constexpr int PITCH = pitch_for(N), SLOT = slot_for(PITCH);
        unsigned lines = e / N, matrix = lines / N;
        if (Turned) return matrix * SLOT + e % N * PITCH + lines % N;
        return e + lines * (PITCH - N) + matrix * (SLOT - N * PITCH);
    }

    template <bool Inward> FUNCTION void copy(real *global, real *shared) {
        if constexpr (Inward)
            __pipeline_memcpy_async(shared, global, sizeof(real));
        else
            __stwb(global, *shared);
    }

    template <bool Inward, bool Turned> FUNCTION void transfer_squares(real *start, real *tiles) {
        constexpr unsigned STEP = Turned && !IS_POWER ? 32 / (N * N) * N * N : 32,
                           END = MATRICES * N * N;
        unsigned lane = threadIdx.x % 32;
        real *global = start + lane, *shared = tiles + offset<Turned>(lane);
#pragma unroll
        for (unsigned e = 0; e < END; e += STEP)
            if (lane < min(STEP, END - e)) copy<Inward>(global + e, shared + offset<Turned>(e));
    }

    template <bool Inward>
    FUNCTION void transfer_any(const group *w, tile t, int role, int64_t column) {
        const Transfer &x = w->transfers[role];
        real *start = static_cast<real *>(x.data) + w->warps_first * x.bs;
        real *const *addresses = static_cast<real *const *>(x.data) + w->warps_first;
        bool is_listed = gl_in_set(w->listed, role);
        if (is_listed) start = addresses[0];
        bool is_dense = x.is_dense && !gl_in_set(w->scattered, role);
        unsigned lane = threadIdx.x % 32, count = w->count * x.elements;
        unsigned along = x.is_transposed ? t.pitch : 1, across = x.is_transposed ? 1 : t.pitch;
        auto visit = [&](unsigned e, bool is_dense) {
            unsigned matrix = e * x.by_elements >> x.SHIFT, rest = e - matrix * x.elements;
            unsigned line = rest * x.by_inner >> x.SHIFT, at = rest - line * x.inner;
            real *shared = t.warps + (matrix * t.slot + line * across + at * along);
            if (is_dense)
                copy<Inward>(start + e, shared);
            else if ((x.is_transposed ? line : at) < x.cols - column)
                copy<Inward>((is_listed ? addresses[matrix] : start + matrix * x.bs) +
                                 (column * x.cs + line * x.outer_stride + at * x.inner_stride),
                             shared);
        };
        if (N >= 5 && MATRICES >= 4 && is_dense && x.elements >= 25) {
#pragma unroll 1 // an element's place is worked out once, for all of the matrices
            for (unsigned e = lane; e < x.elements; e += 32) {
                unsigned line = e * x.by_inner >> x.SHIFT;
                real *global = start + e;
                real *shared = t.warps + (line * across + (e - line * x.inner) * along);
#pragma unroll 4
                for (int m = 0; m < w->count; m++, global += x.elements, shared += t.slot)
                    copy<Inward>(global, shared);
            }
        } else if (is_dense) {
#pragma unroll 4
            for (unsigned e = lane; e < count; e += 32) visit(e, true);
        } else {
#pragma unroll 1
            for (unsigned e = lane; e < count; e += 32) visit(e, false);
        }
    }

    template <bool Inward>
    FUNCTION void transfer(const group *w, tile t, int role, int64_t column) {
        const Transfer &x = w->transfers[role];
        bool is_whole = w->count == MATRICES && !gl_in_set(w->scattered, role);
        bool has_squares = N > 1 && t.may_be_square && role != GL_LINALG_VALUES;
        bool has_vectors = N == 1 || t.may_be_vector || role == GL_LINALG_VALUES;
        auto start = [&](int elements) {
            return gl_in_set(w->listed, role)
                       ? static_cast<real *const *>(x.data)[w->warps_first]
                       : static_cast<real *>(x.data) + w->warps_first * elements;
        };
        if ((N % 2 || IS_POWER) && has_squares && is_whole && x.form == x.SQUARE) {
            transfer_squares<Inward, false>(start(N * N), t.warps);
        } else if (CAN_TURN && w->is_brief && has_squares && is_whole &&
                   x.form == x.TURNED_SQUARE) {
            transfer_squares<Inward, CAN_TURN>(start(N * N), t.warps);
        } else if (has_vectors && is_whole && x.form == x.VECTOR) {
            unsigned lane = threadIdx.x % 32;
            real *global = start(N) + lane;
            bool has_no_gaps = t.pitch == 1 && t.slot == N;
#pragma unroll
            for (unsigned e = 0; e < MATRICES * N; e += 32) {
                unsigned at = lane + e;
                copy<Inward>(global + e,
                             t.warps + (has_no_gaps ? at : at / N * t.slot + at % N * t.pitch));
            }
        } else if (x.data) {
            transfer_any<Inward>(w, t, role, column);
        }
    }

    FUNCTION void fetch(const group *w, tile t, int role, int64_t column) {
        transfer<true>(w, t, role, column);
    }

    FUNCTION void await() {
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncwarp();
    }

    FUNCTION void emit(const group *w, tile t, int role, int64_t column) {
        __syncwarp();
        transfer<false>(w, t, role, column);
        __syncwarp();
    }

#include "algo/small/small.h"

#include "cuda/linalg/wide_solve.cuh"
};

} // namespace gl
