// One step of k on the tensor cores: by wgmma on Hopper, and by mma elsewhere. Between `start` and
// `finish` the thread may do anything but touch the sums, `a` or that stage.
//
// Tensor cores truncate as they accumulate. So a step of float32 starts from zero, takes its
// smallest terms first, and is then added with proper rounding.
#pragma once

#include "cuda/gemm/onchip/decompose.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "cuda/device/hopper/ptx.cuh"
#include "cuda/device/hopper/wgmma.cuh"
#endif

namespace gl::onchip {

template <class Shape> __device__ __forceinline__ bool any_flag(uint32_t flags) {
    return shared_at<std::conditional_t<Shape::warps == 8, uint64_t, uint32_t>>(flags);
}

// What undoes the scales of a step of float32.
template <bool WideRange> struct Scales {
    float of_a;     // the warp's, or with two parts the whole factor; 0 if there is no step
    uint32_t flags; // the address of a bool for each 16 rows of b: whether they are scaled down

    __device__ float at(int column) const {
        return of_a * unscale(WideRange && shared_at<bool>(flags + column / FRAG));
    }
};

template <int Planes> __device__ __forceinline__ void transpose(Fragment (&frags)[Planes][2]) {
#pragma unroll
    for (int i = 0; i < 2 * Planes; i++) {
        Fragment &x = frags[i / 2][i % 2];
        uint32_t second = x[1];
        x[0] = movmatrix_trans(x[0]), x[1] = movmatrix_trans(x[2]);
        x[2] = movmatrix_trans(second), x[3] = movmatrix_trans(x[3]);
    }
}

// Calls f(plane of a, plane of b, fragment) for each term in the first `Frags` of a step.
template <int Planes, int Frags, class F> __device__ __forceinline__ void each_term(F f) {
#pragma unroll
    for (int order = Planes - 1; order >= 0; order--)
#pragma unroll
        for (int i = 0; i < (order + 1) * Frags; i++) f(i / Frags, order - i / Frags, i % Frags);
}

// Calls f with a value of the type that the planes hold.
template <class Shape, class F>
__device__ __forceinline__ void with_plane_type(gl_dtype dtype, F f) {
    GL_ASSERT_CASES(GL_HALF_DTYPES, 1 << GL_F16 | 1 << GL_BF16);
    if constexpr (Shape::half)
        if (dtype == GL_F16) return f(__half{});
    f(__nv_bfloat16{});
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class Shape, int Planes> class Multiplier {
  public:
    Fragment a[Planes][2] = {};

    // Stores 16 rows of b, from the row at `to` on. The words of `frags` run along k or across it.
    static __device__ __forceinline__ void store(Fragment (&frags)[Planes][2], uint32_t to,
                                                 bool along_k) {
        unsigned g = threadIdx.x % 8, h = threadIdx.x / 8 % 2, p = threadIdx.x / 16 % 2;
        to += along_k ? chunk_at(8 * h + g, p) : chunk_at(8 * p + g, h);
        auto store = [&](auto transposed) {
#pragma unroll
            for (int i = 0; i < 2 * Planes; i++)
                stmatrix_x4<transposed.value>(frags[i / 2][i % 2],
                                              (to ^ i % 2 * 2 * GL_CHUNK_BYTES) +
                                                  i / 2 * Shape::plane_bytes);
        };
        along_k ? store(std::false_type()) : store(std::true_type());
    }

    static __device__ __forceinline__ void publish() { ptx::fence_proxy_async(); }

    // `depth` of k remains, and both operands have zeros beyond it.
    template <bool WideRange>
    __device__ __forceinline__ void start(typename Shape::Sums &sum, uint32_t stage, int depth,
                                          gl_dtype dtype, Scales<WideRange>) {
        if constexpr (Shape::half) {
            with_plane_type<Shape>(dtype, [&](auto type) {
                issue<decltype(type), 2>(sum, stage);
                ptx::wgmma_wait<0>(sum); // so few terms are soon done
            });
        } else if (depth > FRAG) {
            issue<Part, 2>(step, stage);
        } else {
            issue<Part, 1>(step, stage);
        }
    }

    template <bool WideRange>
    __device__ __forceinline__ void finish(typename Shape::Sums &sum, Scales<WideRange> scales) {
        if constexpr (!Shape::half) {
            bool any_scaled_down = WideRange && scales.of_a && any_flag<Shape>(scales.flags);
            float scale = Planes == 3 ? scales.of_a * unscale(false) : scales.of_a;
            ptx::wgmma_wait<0>(step);
            if (__builtin_expect(any_scaled_down, false)) {
#pragma unroll
                for (int i = 0; i < Shape::columns / 2; i++)
                    sum[i] = fmaf(step[i], scales.at(i / 8 * FRAG), sum[i]);
            } else if (scales.of_a) {
#pragma unroll
                for (int i = 0; i < Shape::columns / 2; i++) sum[i] = fmaf(step[i], scale, sum[i]);
            }
        }
    }

  private:
    using Part = std::conditional_t<Planes == 2, __half, __nv_bfloat16>; // of float32
    using Step = float[Shape::columns / 2];
    Step step = {};

    template <class T, int Frags>
    __device__ __forceinline__ void issue(Step &into, uint32_t stage) {
        constexpr int PLANE = Shape::plane_bytes / GL_CHUNK_BYTES;
        auto b = ptx::smem_descriptor<ROW_BYTES>(stage);
        bool add = Shape::half;
        ptx::wgmma_fence();
        each_term<Planes, Frags>([&](int of_a, int of_b, int frag) {
            ptx::wgmma<T>(into, a[of_a][frag], b + (of_b * PLANE + 2 * frag), add);
            add = true;
        });
        ptx::wgmma_commit();
    }
};

#else

template <class Shape, int Planes> class Multiplier {
  public:
    Fragment a[Planes][2] = {};

    static __device__ __forceinline__ void store(Fragment (&frags)[Planes][2], uint32_t to,
                                                 bool along_k) {
        if (!along_k) transpose(frags);
        unsigned g = threadIdx.x / 4 % 8, t = threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < 8 * Planes; i++)
            shared_at<uint32_t>(to + i / 8 * Shape::plane_bytes +
                                chunk_at(i % 2 * 8 + g, i / 2 % 4) + 4 * t) =
                frags[i / 8][i / 4 % 2][i % 4];
    }

    static __device__ __forceinline__ void publish() {}

    template <bool WideRange>
    __device__ __forceinline__ void finish(typename Shape::Sums &, Scales<WideRange>) {}

    template <bool WideRange>
    __device__ __forceinline__ void start(typename Shape::Sums &sum, uint32_t stage, int,
                                          gl_dtype dtype, Scales<WideRange> scales) {
        uint32_t first = stage + chunk_at(threadIdx.x % 8, threadIdx.x / 8 % 4);
        with_plane_type<Shape>(dtype, [&](auto type) {
#pragma unroll
            for (int j = 0; j < Shape::columns / 8; j++) {
                uint32_t b[Planes][4];
#pragma unroll
                for (int plane = 0; plane < Planes; plane++)
                    ldmatrix_x4<false>(
                        b[plane],
                        &shared_at<char>(first + plane * Shape::plane_bytes + 8 * j * ROW_BYTES));
                // An A100 truncates twice as often as Hopper, and keeps a bit less. Sums of half a
                // step bring its loss back to what COMPENSATION corrects.
#pragma unroll
                for (int frag = 0; frag < Shape::step / FRAG; frag++) {
                    float part[4] = {}, *into = Shape::half ? sum + 4 * j : part;
                    each_term<Planes, 1>([&](int of_a, int of_b, int) {
                        mma_16x8x16<decltype(type)>(into, a[of_a][frag], b[of_b] + 2 * frag);
                    });
                    if constexpr (!Shape::half)
                        for (int i = 0; i < 4; i++)
                            sum[4 * j + i] = fmaf(part[i], scales.at(8 * j), sum[4 * j + i]);
                }
            }
        });
    }
};

#endif

} // namespace gl::onchip
