// Copies of an operand's block tile between global and shared memory, by cp.async on the way in.
// plan_smem.h describes the layout. `smem` is always a 32-bit shared-memory address.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <initializer_list>

#include "core/overlap.h"
#include "cuda/device/element.cuh"
#include "cuda/device/shared.cuh"
#include "cuda/gemm/block_tile/plan.h"

namespace gl {

__device__ __forceinline__ int smem_base() {
    extern __shared__ __align__(16) char memory[];
    return int(shared_address(memory));
}

struct TileIndex {
    uint32_t batch, m, n;
};

__device__ __forceinline__ TileIndex tile_index(const gl_block_tile &block_tile, uint32_t block) {
    uint32_t batches = block_tile.count[GL_AXIS_BATCH], rows = block_tile.count[GL_AXIS_M];
    uint32_t cols = block_tile.count[GL_AXIS_N], n = 0;
    if (cols > 1) n = block % cols, block /= cols;
    if (rows == 1) return {block, 0, n};
    if (batches == 1) return {0, block, n};
    if (block_tile.batch_first) return {block % batches, block / batches, n};
    return {block / rows, block % rows, n};
}

// An operand as the kernels see it. Addresses and distances are in bytes.
struct Operand {
    uintptr_t data;
    int64_t advance[GL_GEMM_AXES]; // from one block tile to the next
    uintptr_t begin, end;          // the span of its elements
    uintptr_t first_interior;      // the origins of tiles whose chunks are all in that span
    uint64_t interior_bytes;
    int64_t global_jump; // from a thread's chunk to its next
    int32_t shared_jump;
    gl_smem_layout layout;
    gl_dtype dtype;

    __device__ __forceinline__ uintptr_t origin(TileIndex at) const {
        return data + at.batch * advance[GL_AXIS_BATCH] + at.m * advance[GL_AXIS_M] +
               at.n * advance[GL_AXIS_N];
    }

    __device__ __forceinline__ bool is_interior(uintptr_t origin) const {
        return origin - first_interior < interior_bytes;
    }

    // Where the element at a block tile's origin lies in shared memory.
    __device__ __forceinline__ int smem_of(uintptr_t origin) const {
        return smem_base() + layout.offset + int(origin % GL_CHUNK_BYTES);
    }
};

inline Operand make_operand(const gl_gemm_problem &p, const gl_block_tile_plan &plan, int which) {
    const gl_matrix matrices[] = {p.a, p.b, p.epilogue.c, p.epilogue.bias, p.epilogue.out};
    const gl_matrix &x = matrices[which];
    const int64_t whole[] = {p.batch, p.m, p.n, p.k}, strides[] = {x.bs, x.rs, x.cs};
    const int axes[] = {GL_AXIS_BATCH, which == GL_SMEM_B ? GL_AXIS_K : GL_AXIS_M,
                        which == GL_SMEM_A ? GL_AXIS_K : GL_AXIS_N};
    Operand s = {};
    if (!x.data) return s;
    int64_t size = gl_dtype_size(x.dtype);
    gl_span span = gl_matrix_span(x, p.batch, whole[axes[1]], whole[axes[2]]);
    s.data = reinterpret_cast<uintptr_t>(x.data);
    s.begin = span.begin;
    s.end = span.end;
    for (int i = 0; i < GL_MATRIX_AXES; i++)
        if (whole[axes[i]] != 1)
            s.advance[axes[i]] = strides[i] * size * plan.block_tile.size[axes[i]];
    s.layout = plan.layouts[which];
    int64_t first = gl_round_up(s.begin, GL_CHUNK_BYTES);
    int64_t past =
        s.end - s.end % GL_CHUNK_BYTES - (s.layout.run_chunks.value - 1) * GL_CHUNK_BYTES;
    for (const gl_smem_level &level : {s.layout.inner, s.layout.outer})
        (level.stride < 0 ? first : past) -= level.stride * (level.count - 1);
    s.global_jump = s.layout.slabs_at_once * s.layout.outer.stride;
    s.shared_jump = s.layout.slabs_at_once * s.layout.outer.pitch;
    s.first_interior = first;
    s.interior_bytes = gl_max(0, past - first);
    s.dtype = x.dtype;
    return s;
}

template <class Address> __device__ __forceinline__ Address chunk_of(Address x) {
    return x & ~Address(GL_CHUNK_BYTES - 1);
}

// Shares out the chunks of the first `slabs` slabs, of `runs` runs each, among a group of threads.
// Calls f(global, smem, into_run) for each, where `into_run` is the byte offset within its run.
template <int Threads, int Unroll, class F>
__device__ __forceinline__ void for_each_chunk(const Operand &x, uintptr_t origin, int smem,
                                               int runs, int slabs, F f) {
    const gl_smem_layout &layout = x.layout;
    int at_once = layout.slabs_at_once;
#pragma unroll 1
    for (int i = threadIdx.x % Threads; i < at_once * layout.slab_chunks.value; i += Threads) {
        int slab = i, run = gl_take_digit(&slab, layout.slab_chunks);
        int at = gl_take_digit(&run, layout.run_chunks) * GL_CHUNK_BYTES;
        if (run >= runs) continue;
        uintptr_t global = origin + uint32_t(slab) * layout.outer.stride +
                           uint32_t(run) * layout.inner.stride + at;
        int shared = smem + slab * layout.outer.pitch + run * layout.inner.pitch + at;
#pragma unroll 1
        while (slab < slabs) {
#pragma unroll
            for (int j = 0; j < Unroll; j++) {
                if (slab < slabs) f(global, shared, at);
                slab += at_once;
                global += x.global_jump;
                shared += x.shared_jump;
            }
        }
    }
}

// Shares out the chunks of a single run of `bytes`. Calls f(global, smem) for each.
template <int Threads, class F>
__device__ __forceinline__ void along_run(uintptr_t global, int smem, int bytes, F f) {
    constexpr int unroll = 4, step = Threads * GL_CHUNK_BYTES;
    int at = threadIdx.x % Threads * GL_CHUNK_BYTES;
    char *chunk = reinterpret_cast<char *>(global) + at;
    smem += at;
#pragma unroll 1
    for (bytes -= at; bytes > 0; bytes -= unroll * step) {
#pragma unroll
        for (int j = 0; j < unroll; j++)
            if (bytes > j * step) f(reinterpret_cast<uintptr_t>(chunk + j * step), smem + j * step);
        chunk += unroll * step;
        smem += unroll * step;
    }
}

__device__ __forceinline__ void cp_async(uintptr_t chunk, int smem) {
    __pipeline_memcpy_async(&shared_at<char>(smem), reinterpret_cast<void *>(chunk),
                            GL_CHUNK_BYTES);
}

// cp_async of a chunk that may reach outside a span, beyond which nothing is read.
__device__ __forceinline__ void load_within(uintptr_t begin, uintptr_t end, uintptr_t chunk,
                                            int smem) {
    if (chunk >= begin && chunk + GL_CHUNK_BYTES <= end) {
        cp_async(chunk, smem);
    } else if (chunk < end && chunk + GL_CHUNK_BYTES > begin) {
        Vec<uint16_t> part;
#pragma unroll
        for (int i = 0; i < part.size; i++) {
            uintptr_t at = chunk + 2 * i;
            part.v[i] = at >= begin && at < end ? __ldca(reinterpret_cast<uint16_t *>(at)) : 0;
        }
        shared_at<Vec<uint16_t>>(smem) = part;
    }
}

// load_block_tile for a tile that reaches outside the operand's span.
template <int Threads>
__device__ __noinline__ void load_edge_tile(const Operand &x, uintptr_t origin, int smem) {
    uintptr_t begin = x.begin, end = x.end;
    auto load = [&](uintptr_t global, int shared, int) {
        load_within(begin, end, chunk_of(global), chunk_of(shared));
    };
    for_each_chunk<Threads, 1>(x, origin, smem, x.layout.inner.count, x.layout.outer.count, load);
}

// Starts to copy a full block tile, even at the operand's edge. The surplus elements are never
// used, so only the two ends of the operand's span need predication.
template <int Threads>
__device__ __forceinline__ void load_block_tile(const Operand &x, uintptr_t origin, int smem) {
    const gl_smem_layout &layout = x.layout;
    if (!x.is_interior(origin))
        load_edge_tile<Threads>(x, origin, smem);
    else if (layout.outer.count == 1)
        along_run<Threads>(chunk_of(origin), chunk_of(smem),
                           layout.run_chunks.value * GL_CHUNK_BYTES, cp_async);
    else
        for_each_chunk<Threads, 4>(x, origin, smem, layout.inner.count, layout.outer.count,
                                   [](uintptr_t global, int shared, int) {
                                       cp_async(chunk_of(global), chunk_of(shared));
                                   });
}

template <class Unit> __device__ __forceinline__ void store_unit(uintptr_t global, int smem) {
    __stwb(reinterpret_cast<Unit *>(global), shared_at<Unit>(smem));
}

// The two addresses are equal modulo 16.
template <int Threads>
__device__ __forceinline__ void store_run(uintptr_t global, int smem, int bytes) {
    int head = min(-smem & (GL_CHUNK_BYTES - 1), bytes), tail = head + chunk_of(bytes - head);
    along_run<Threads>(global + head, smem + head, tail - head, store_unit<uint4>);
    if (tail - head == bytes) return;
    int at = 2 * (threadIdx.x % Threads);
    if (at >= head) at += tail - head;
    if (at < bytes) store_unit<uint16_t>(global + at, smem + at);
}

// Stores the first `matrices` x `rows` x `cols` elements of a block tile, and no other byte.
template <int Threads>
__device__ __forceinline__ void store_block_tile(const Operand &x, uintptr_t origin, int matrices,
                                                 int rows, int cols) {
    auto items = [&](const gl_smem_level &level) {
        int axis = level.axis;
        return level.per_index * (axis == 0 ? matrices : axis == 1 ? rows : axis == 2 ? cols : 1);
    };
    int run_bytes = items(x.layout.run), smem = x.smem_of(origin);
    if (x.layout.outer.count == 1) return store_run<Threads>(origin, smem, run_bytes);
    auto store = [&](uintptr_t global, int shared, int into_run) {
        int from = shared % unsigned(GL_CHUNK_BYTES) - into_run, to = from + run_bytes;
        global = chunk_of(global);
        shared = chunk_of(shared);
        if (from <= 0 && to >= GL_CHUNK_BYTES) return store_unit<uint4>(global, shared);
        to = min(to, GL_CHUNK_BYTES);
#pragma unroll 1
        for (int at = max(from, 0); at < to;) {
            bool wide = at % 4 == 0 && at + 4 <= to;
            if (wide)
                store_unit<uint32_t>(global + at, shared + at);
            else
                store_unit<uint16_t>(global + at, shared + at);
            at += wide ? 4 : 2;
        }
    };
    for_each_chunk<Threads, 1>(x, origin, smem, items(x.layout.inner), items(x.layout.outer),
                               store);
}

} // namespace gl
