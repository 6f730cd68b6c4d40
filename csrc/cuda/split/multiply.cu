// The split product, as the parts that Hopper's persistent kernel needs.
#include "cuda/device/hopper/kernel.cuh"
#include "cuda/split/guard.cuh"

namespace gl::split {
namespace {

using hopper::Ring;

// Tensor cores truncate as they accumulate. So the high halves' product starts from zero at each
// step and is added to `sum` with proper rounding, while the tensor cores go on with the cross
// terms. Those weigh 2^-11 as much, and can stay in the tensor cores' accumulator throughout.
// A float16 operand has no low halves; `low_a` says which cross term is left, unless `Both` are.
template <bool Both>
__device__ __forceinline__ void multiply_tile(float (&sum)[64], int steps, bool low_a, int group,
                                              Ring &ring) {
    constexpr int NEXT = 2, LOW = 4; // descriptor offsets of 16 further elements, and of low halves
    float high[64], cross[64];
    for (float &x : sum) x = 0;
    auto start = [&](int step, ptx::Descriptor a, ptx::Descriptor b) {
        ptx::wgmma<__half>(high, a, b, false);
        ptx::wgmma<__half>(high, a + NEXT, b + NEXT, true);
        ptx::wgmma_commit();
        auto cross_a = a + (low_a ? LOW : 0), cross_b = b + (low_a ? 0 : LOW);
        ptx::wgmma<__half>(cross, cross_a, cross_b, step > 0);
        ptx::wgmma<__half>(cross, cross_a + NEXT, cross_b + NEXT, true);
        if constexpr (Both) {
            ptx::wgmma<__half>(cross, a, b + LOW, true);
            ptx::wgmma<__half>(cross, a + NEXT, b + LOW + NEXT, true);
        }
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>(high);
    };
    auto overlap = [&] {
#pragma unroll
        for (int i = 0; i < 64; i++) sum[i] += high[i];
    };
    hopper::consume_tile(ring, steps, group, start, overlap, [&] { ptx::wgmma_wait<0>(cross); });
#pragma unroll
    for (int i = 0; i < 64; i++) sum[i] = fmaf(cross[i], 1 / LOW_SCALE, sum[i]);
}

struct Product {
    static constexpr int STORING_WARPS = 3;
    Panel panel;

    __host__ __device__ const Bands &schedule() const { return panel.tiles; }
    __device__ int steps() const { return panel.steps; }

    __device__ bool gives_up() const {
        if (!panel.wary || !is_often_lossy(panel)) return false;
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < panel.tiles.count;
             i += gridDim.x * blockDim.x)
            panel.left[i] = EVERYTHING;
        return true;
    }

    __device__ auto copier(Tile own, Tile partners) const {
        const char *a = panel.parts(panel.a, own.product, own.row);
        const char *b = panel.parts(panel.b, own.product, own.column);
        bool same_a = a == panel.parts(panel.a, partners.product, partners.row);
        bool same_b = b == panel.parts(panel.b, partners.product, partners.column);
        return [=](int64_t step, Ring ring) {
            hopper::copy_step(ring.a(), a + step * STEP_BYTES, same_a, ring.full());
            hopper::copy_step(ring.b(), b + step * STEP_BYTES, same_b, ring.full());
        };
    }

    __device__ __forceinline__ void multiply(float (&sum)[64], Ring &ring, int group) const {
        bool low_a = panel.a.source.dtype != GL_F16, low_b = panel.b.source.dtype != GL_F16;
        if (low_a && low_b)
            multiply_tile<true>(sum, panel.steps, true, group, ring);
        else
            multiply_tile<false>(sum, panel.steps, low_a, group, ring);
    }

    __device__ __forceinline__ GuardedStore epilogue(int index, int warp, int warps) const {
        return {panel, index, warp, warps};
    }
};

} // namespace

cudaError_t multiply(const Panel &panel, int multiprocessors, cudaStream_t stream) {
    return hopper::launch_product(Product{panel}, multiprocessors, stream);
}

} // namespace gl::split
