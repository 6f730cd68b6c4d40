// How fused attention's work is shared out, and how its tiles reach shared memory.
//
// An item is a few adjacent tiles, one for each consumer warpgroup to hold while the other side's
// tiles stream past. One producer thread claims items, and loads all of their tiles by TMA into a
// ring of slots: first those to hold, and then two for each step.
#pragma once

#include "cuda/attention/fused/panel.cuh"
#include "cuda/device/hopper/ptx.cuh"

namespace gl::fused {

struct Item {
    Head head;           // its unit is negative after the last item
    int first_held_tile; // those before 0, or beyond the last, are absent
    uint32_t orders[2];  // of the bands, for the scores and the slopes: a digit of 4 bits for each
};

template <int Columns, Pass Which> struct Shape : Layout<Columns> {
    using L = Layout<Columns>;
    static constexpr int WIDTH = Columns;
    static constexpr Pass PASS = Which;
    static constexpr bool HOLDS_KEYS = PASS >= Pass::DK;
    static constexpr bool HAS_SLOPES = PASS != Pass::OUT && PASS != Pass::DV;
    static constexpr int HELD = 1 + HAS_SLOPES; // operands
    static constexpr int GROUPS = 2, THREADS = (GROUPS + 1) * 128;

    // Shared memory has the held tiles' low halves, the slots, and for each slot a Mailbox.
    struct Mailbox {
        Item item; // in an item's first slot
        uint64_t full, empty;
    };
    static constexpr int LOW_BYTES = GROUPS * HELD * L::HALF_BYTES;
    static constexpr int SLOT_BYTES = (L::BYTES + 8 * L::ROW_BYTES - 1) & -(8 * L::ROW_BYTES);
    static constexpr int ROOM = ((227 << 10) - LOW_BYTES) / (SLOT_BYTES + sizeof(Mailbox));
    static constexpr int SLOTS = ROOM < 10 ? ROOM : 10;
    static constexpr int MAILBOXES = LOW_BYTES + SLOTS * SLOT_BYTES;
    static constexpr int SHARED_BYTES = MAILBOXES + SLOTS * sizeof(Mailbox);

    // The first of each pair makes the scores, and the second the slopes.
    static __device__ constexpr int operand(bool of_keys, int i) {
        return of_keys ? GL_PACKED_K + i : i ? GL_PACKED_GRAD : GL_PACKED_Q;
    }

    static __host__ __device__ int held_tiles(const gl_fused_panel &p) {
        return HOLDS_KEYS ? p.key_tiles : p.row_tiles;
    }
    static __host__ __device__ int items_of_head(const gl_fused_panel &p) {
        return (held_tiles(p) + GROUPS - 1) / GROUPS;
    }
    static __host__ __device__ int heads_of_unit(const gl_fused_panel &p) {
        return HOLDS_KEYS ? 1 : p.members;
    }
    static __host__ __device__ int items(const gl_fused_panel &p) {
        return p.units * heads_of_unit(p) * items_of_head(p);
    }

    // Sections of units go in turn. Within one, the items with the most causal steps go first.
    static __device__ Item item(const gl_fused_panel &p, unsigned index) {
        if (index >= items(p)) return {{-1}};
        unsigned each = heads_of_unit(p), of_section = p.section * each * items_of_head(p);
        int first = index / of_section * p.section;
        unsigned heads = min(p.section, p.units - first) * each;
        int rank = index % of_section / heads, head = index % of_section % heads;
        return {{first + int(head / each), int(head % each)},
                HOLDS_KEYS ? rank * GROUPS : p.row_tiles - (rank + 1) * GROUPS};
    }

    // An item streams these tiles, of its own head or, if it holds keys, of each member.
    static __device__ int2 streamed_tiles(const gl_fused_panel &p, Item item) {
        if (HOLDS_KEYS) return {p.causal ? item.first_held_tile : 0, p.row_tiles};
        return {0, p.causal ? min(p.key_tiles, item.first_held_tile + GROUPS) : p.key_tiles};
    }
    static __device__ int end_member(const gl_fused_panel &p, Item item) {
        return HOLDS_KEYS ? p.members : item.head.member + 1;
    }
};

template <class S> struct Slot {
    using Mailbox = typename S::Mailbox;
    uint32_t base, index = 0, parity = 0; // `base` is that of shared memory

    __device__ uint32_t tile() const { return base + S::LOW_BYTES + index * S::SLOT_BYTES; }
    __device__ uint32_t mailbox() const { return base + S::MAILBOXES + index * sizeof(Mailbox); }
    __device__ uint32_t full() const { return mailbox() + offsetof(Mailbox, full); }
    __device__ uint32_t empty() const { return mailbox() + offsetof(Mailbox, empty); }

    // Moves on, and returns the slot that it was.
    __device__ Slot next() {
        Slot before = *this;
        if (++index == S::SLOTS) index = 0, parity ^= 1;
        return before;
    }

    // Each consumer warp calls these two for every slot, whether or not it needs the tile.
    __device__ void await() const { ptx::wait(full(), parity); }
    __device__ void release() const {
        ptx::fence_proxy_async(); // or TMA could overtake a read that waits behind the mask's
        __syncwarp();
        if (threadIdx.x % GL_WARP == 0) ptx::arrive(empty());
    }
};

template <class S> __device__ __forceinline__ void init_barriers(Slot<S> slot) {
    for (; slot.parity == 0; slot.next()) {
        ptx::init_barrier(slot.full(), 1);
        ptx::init_barrier(slot.empty(), 4 * S::GROUPS);
    }
    ptx::fence_proxy_async();
}

// Tensor cores cut each term to the precision of the sum so far. So the bands of columns are summed
// from the smallest up, and an outlier channel costs the others no digits until it is reached.
template <int Bands> __device__ __forceinline__ uint32_t order_of(const float *a, const float *b) {
    float sizes[Bands];
#pragma unroll
    for (int i = 0; i < Bands; i++) sizes[i] = fmaxf(a[i] * b[i], 0);
    uint32_t order = 0;
#pragma unroll
    for (int i = 1; i < Bands; i++) {
        int rank = 0;
#pragma unroll
        for (int j = 0; j < Bands; j++) rank += j < i ? sizes[j] <= sizes[i] : sizes[j] < sizes[i];
        order |= i << 4 * rank;
    }
    return order;
}

template <class S> __device__ __forceinline__ void produce(const gl_fused_panel &p, Slot<S> slot) {
    auto load = [&](int operand, Head head, int tile) {
        ptx::wait(slot.empty(), slot.parity ^ 1);
        ptx::arrive_expect_tx(slot.full(), S::BYTES);
        ptx::tma_load(slot.tile(), packed_tile(p, operand, head, tile), S::BYTES, slot.full());
        slot.next();
    };
    int *claimed = &p.counters[int(S::PASS)];
    for (unsigned index = blockIdx.x;; index = gridDim.x + atomicAdd(claimed, 1)) {
        Item item = S::item(p, index);
        const auto &largest = p.evidence[max(item.head.unit, 0)].largest;
#pragma unroll
        for (int i = 0; i < S::HELD; i++)
            item.orders[i] = order_of<S::WIDTH / 16>(largest[S::operand(false, i)],
                                                     largest[S::operand(true, i)]);
        ptx::wait(slot.empty(), slot.parity ^ 1);
        shared_at<Item>(slot.mailbox()) = item;
        if (item.head.unit < 0) return ptx::arrive(slot.full());
#pragma unroll 1
        for (int i = 0; i < S::GROUPS * S::HELD; i++)
            load(S::operand(S::HOLDS_KEYS, i % S::HELD), item.head,
                 min(max(item.first_held_tile + i / S::HELD, 0), S::held_tiles(p) - 1));
        int2 tiles = S::streamed_tiles(p, item);
        for (Head head = item.head; head.member < S::end_member(p, item); head.member++)
#pragma unroll 1
            for (int i = 2 * tiles.x; i < 2 * tiles.y; i++)
                load(S::operand(!S::HOLDS_KEYS, i & 1), head, i >> 1);
    }
}

} // namespace gl::fused
