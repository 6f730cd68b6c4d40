// A 16-bit product, as a Product for device/hopper/persistent_kernel.cuh.
#include "cuda/gemm/tma16/plan.h"

#include "cuda/device/hopper/epilogue.cuh"
#include "cuda/device/hopper/persistent_kernel.cuh"
#include "cuda/runtime/driver.h"

namespace gl::tma16 {
namespace {

using hopper::PipelineState, hopper::TILE, hopper::CLUSTER;

// A step of an operand is two 64 x 64 TMA boxes: K-major, or MN-major for wgmma to transpose.
constexpr int BOX = GL_TMA16_STEP, BOX_BYTES = hopper::STEP_BYTES / 2;
static_assert(TILE == GL_TMA16_TILE && TILE == 2 * BOX && hopper::ROW_BYTES == 2 * BOX);

struct Operand {
    CUtensorMap map;
    bool mn_major, batched;

    // `x` is rows by k, so b is transposed.
    cudaError_t encode_map(gl_matrix x, int64_t batch, int64_t rows, int64_t k) {
        mn_major = !gl_has_tma_rows(x), batched = x.bs && batch > 1;
        cuuint64_t lengths[] = {cuuint64_t(mn_major ? rows : k), cuuint64_t(mn_major ? k : rows),
                                cuuint64_t(batched ? batch : 1)};
        cuuint64_t row_bytes = 2 * (mn_major ? x.cs : x.rs);
        cuuint64_t strides[] = {row_bytes, batched ? 2 * x.bs : row_bytes};
        cuuint32_t box[] = {BOX, BOX, 1}, ones[] = {1, 1, 1};
        // The wider is slower for boxes whose rows straddle cache lines.
        auto promotion = row_bytes % hopper::ROW_BYTES ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                                       : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
        return cudaError_t(gl_driver.encode_tensor_map(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, x.data, lengths, strides, box, ones,
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, promotion,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    }

    __device__ int matrix(Tile tile) const { return batched ? tile.product : 0; }

    // With `multicast`, each block of the cluster loads one box for both.
    __device__ __forceinline__ void load(uint32_t to, int matrix, int top, int start,
                                         bool multicast, uint32_t barrier) const {
        auto load_box = [&](int box, auto load) {
            int row = top + box * BOX;
            load(to + box * BOX_BYTES, &map,
                 {mn_major ? row : start, mn_major ? start : row, matrix}, barrier);
        };
        if (multicast)
            load_box(blockIdx.x % CLUSTER, ptx::tma_load_box_multicast);
        else
            load_box(0, ptx::tma_load_box), load_box(1, ptx::tma_load_box);
    }
};

struct Epilogue : hopper::TileEpilogue {
    bool mirrors;

    template <class... Arguments>
    __device__ __forceinline__ Epilogue(bool mirrors, const Arguments &...arguments)
        : TileEpilogue(arguments...), mirrors(mirrors) {
        load_addends([] {});
    }

    __device__ __forceinline__ void store(const float *sums, bool) const {
        if (by_rows)
            store_rows(sums, [](float (&)[4], int, int) {});
        else
            store_elements(sums, [](int) { return [](int) { return false; }; });
        if (mirrors && top != left)
            with_stored_type<float>(e.out.dtype,
                                    [&](auto type) { store_mirrored<decltype(type)>(sums); });
    }

    // A tile above the diagonal has all its rows. A lane transposes 4 x 4 sums, and a warp takes 16
    // rows by 32 columns, so that it reads every bank and writes whole sectors.
    template <class T> __device__ __forceinline__ void store_mirrored(const float *sums) const {
        float alpha = float(e.alpha);
#pragma unroll 1
        for (int patch = (warp + warps / 2) % warps; patch / 8 * 32 < columns; patch += warps) {
            int row = patch % 8 * 16 + lane / 8 * 4, column = patch / 8 * 32 + lane % 8 * 4;
            Vec<float> x[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                x[i] = *reinterpret_cast<const Vec<float> *>(sums +
                                                             hopper::staged_at(row + i, column));
            T *out =
                static_cast<T *>(e.out.data) + offset_of(e.out, product, left + column, top + row);
#pragma unroll
            for (int j = 0; j < 4 && column + j < columns; j++, out += e.out.rs) {
                Vec<T, 4> quad;
                for (int i = 0; i < 4; i++) quad.v[i] = round_to<T>(fmaf(alpha, x[i].v[j], 0));
                if (vectorized)
                    *reinterpret_cast<Vec<T, 4> *>(out) = quad;
                else
                    for (int i = 0; i < 4; i++) out[i] = quad.v[i];
            }
        }
    }
};

struct Product {
    static constexpr int EPILOGUE_WARPS = 11; // with fewer, a short k waits for the epilogue
    static constexpr int OWN_SHARED_BYTES = 0;
    Operand a, b;
    gl_epilogue e;
    gl_tile_access access;
    TileOrder tiles;
    int m, n, k;
    gl_dtype dtype;
    bool mirrors;

    __host__ __device__ const TileOrder &schedule() const { return tiles; }
    __device__ int steps() const { return (k + BOX - 1) / BOX; }

    __device__ bool skips_mainloop() const { return false; }

    __device__ auto tma_loader(Tile own, Tile peers) const {
        bool same_a = a.matrix(own) == a.matrix(peers) && own.row == peers.row;
        bool same_b = b.matrix(own) == b.matrix(peers) && own.column == peers.column;
        return [=](int step, PipelineState pipe) {
            a.load(pipe.a(), a.matrix(own), own.row * TILE, step * BOX, same_a, pipe.full());
            b.load(pipe.b(), b.matrix(own), own.column * TILE, step * BOX, same_b, pipe.full());
        };
    }

    template <class T, bool TransA, bool TransB>
    __device__ __forceinline__ void multiply_as(float (&sum)[64], PipelineState &pipe,
                                                int group) const {
        auto start = [&](int step, ptx::Descriptor a, ptx::Descriptor b) {
            constexpr int ALONG = 2, ACROSS = hopper::ROW_BYTES; // chunks to the next 16 of k
            if (TransB) b = b.with_leading_offset(BOX_BYTES);
#pragma unroll
            for (int i = 0; i < BOX / 16; i++)
                ptx::wgmma<T, TransA, TransB>(sum, a + i * (TransA ? ACROSS : ALONG),
                                              b + i * (TransB ? ACROSS : ALONG), step > 0 || i > 0);
            ptx::wgmma_commit();
            ptx::wgmma_wait<1>();
        };
        hopper::consume_tile(pipe, steps(), group, start, [] {}, [&] { ptx::wgmma_wait<0>(sum); });
    }

    __device__ __forceinline__ bool multiply(float (&sum)[64], PipelineState &pipe,
                                             int group) const {
        auto by_layout = [&](auto type) {
            using T = decltype(type);
            if (a.mn_major)
                b.mn_major ? multiply_as<T, true, true>(sum, pipe, group)
                           : multiply_as<T, true, false>(sum, pipe, group);
            else
                b.mn_major ? multiply_as<T, false, true>(sum, pipe, group)
                           : multiply_as<T, false, false>(sum, pipe, group);
        };
        GL_ASSERT_CASES(GL_HALF_DTYPES, 1 << GL_F16 | 1 << GL_BF16);
        dtype == GL_F16 ? by_layout(__half{}) : by_layout(__nv_bfloat16{});
        return false;
    }

    __device__ __forceinline__ Epilogue epilogue(int index, int warp, int warps) const {
        return {mirrors, e, tiles.tile(index), m, n, access, warp, warps};
    }
};

} // namespace
} // namespace gl::tma16

cudaError_t gl_launch_tma16(const gl_gemm_problem *p, const gl_tma16_plan *plan, void *,
                            cudaStream_t stream) {
    using namespace gl;
    tma16::Product product = {{},
                              {},
                              p->epilogue,
                              gl_tile_access_for(&p->epilogue),
                              TileOrder::of(p->batch, gl_ceil_div(p->m, GL_TMA16_TILE),
                                            gl_ceil_div(p->n, GL_TMA16_TILE),
                                            plan->mirrors ? GL_UPPER : p->triangle),
                              int(p->m),
                              int(p->n),
                              int(p->k),
                              p->a.dtype,
                              plan->mirrors};
    cudaError_t error = product.a.encode_map(p->a, p->batch, p->m, p->k);
    if (!error) error = product.b.encode_map(gl_matrix_transposed(p->b), p->batch, p->n, p->k);
    return error ? error : hopper::launch_persistent(product, plan->multiprocessors, stream);
}
