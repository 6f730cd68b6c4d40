// Fused attention on the tensor cores: a persistent, warp-specialized kernel for each pass. No two
// items add to one result, so the gradients take two or three passes and no atomics.
#include "cuda/attention/fused/consumer.cuh"

namespace gl::fused {
namespace {

template <class S>
__global__ void __launch_bounds__(S::THREADS, 1)
    attend(const __grid_constant__ gl_fused_panel p, const __grid_constant__ Factors factors) {
    extern __shared__ __align__(1024) char memory[];
    Slot<S> slots = {shared_address(memory)};
    if (threadIdx.x == 0) init_barriers(slots);
    __syncthreads();
    pdl_launch_dependents_and_wait();
    int group = warp_index() / 4;
    if (group == S::GROUPS) {
        ptx::shrink_registers<24>();
        if (threadIdx.x % 128 == 0) produce(p, slots);
    } else {
        ptx::grow_registers<240>();
        for (;;) {
            slots.await();
            // The shuffles tell the compiler that it is warp-uniform.
            Item item = shared_at<Item>(slots.mailbox());
            for (int *x : {&item.head.unit, &item.head.member, &item.first_held_tile})
                *x = __shfl_sync(WHOLE_WARP, *x, 0);
            for (uint32_t &x : item.orders) x = __shfl_sync(WHOLE_WARP, x, 0);
            if (item.head.unit < 0) break;
            Consumer<S> consumer = {p, factors, item.head, item.first_held_tile + group};
            consumer.hold(slots, group, item);
            consumer.stream(slots, item);
            __syncwarp(); // or the compiler takes the whole loop to be divergent
        }
    }
}

template <int Width, Pass Which> cudaError_t run(const gl_fused_panel &p, cudaStream_t stream) {
    using S = Shape<Width, Which>;
    double scale = fabs(double(p.scale)) * (1 + truncation(p.d));
    Factors factors = {float(scale), float(M_LOG2E * (p.x[GL_ATTENTION_MASK].data ? 1 : scale)),
                       float(truncation(gl_min(p.rows, TILE))),
                       float(truncation(gl_min(p.keys, TILE))), float(truncation(p.value_d))};
    unsigned blocks = gl_min(S::items(p), p.multiprocessors);
    return launch(attend<S>, {blocks, S::THREADS, S::SHARED_BYTES, S::SHARED_BYTES, true}, stream,
                  p, factors);
}

} // namespace
} // namespace gl::fused

cudaError_t gl_launch_fused_passes(const gl_fused_panel *x, cudaStream_t stream) {
    using namespace gl::fused;
    return with_width(x->width, [&](auto width) {
        if (!x->backward) return run<width, Pass::OUT>(*x, stream);
        cudaError_t error = run<width, Pass::DQ>(*x, stream);
        if constexpr (width <= 64) { // so there are registers for both totals
            return error ? error : run<width, Pass::DK_AND_DV>(*x, stream);
        } else {
            if (!error) error = run<width, Pass::DK>(*x, stream);
            return error ? error : run<width, Pass::DV>(*x, stream);
        }
    });
}
