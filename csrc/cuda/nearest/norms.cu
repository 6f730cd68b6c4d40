// Measures the rows, for the cosine. A thread adds its row's squares as `measure` would.
#include "cuda/device/launch.cuh"
#include "cuda/nearest/staging.cuh"

namespace gl::nearest {
namespace {

constexpr int threads = staging_threads, slices = 8;

// The first blocks take the queries, and any others the points.
template <class S>
__global__ void __launch_bounds__(threads) measure_norms(const __grid_constant__ Search<S> s) {
    __shared__ Staged<S, threads, slices> staged;
    int first = blockIdx.x * threads, of_queries = gl_round_up(s.p.q, threads);
    bool are_points = first >= of_queries;
    const RowSet<S> &rows = are_points ? s.points : s.queries;
    int count = are_points ? s.p.n : s.p.q;
    first -= are_points ? of_queries : 0;
    S sum = 0;
    for_each_step<slices, S>(
        s.p.d,
        [&](int ready) {
            for (int i = 0; i < ready; i++)
                for (auto &column : staged.slices[i].columns)
                    sum = add_term<false>(column[threadIdx.x], column[threadIdx.x], sum);
        },
        Stager(rows, staged, false, [&](int j) { return min(first + j, count - 1); }));
    if (int row = first + threadIdx.x; row < count)
        const_cast<Norm<S> *>(rows.norms)[row] =
            is_moderate(-sum) ? norm_of(S(1), -sum) : measure(rows, row);
}

} // namespace
} // namespace gl::nearest

cudaError_t gl_launch_norms(const gl_nearest_panel *x, bool with_points, cudaStream_t stream) {
    using namespace gl::nearest;
    int64_t blocks = gl_ceil_div(x->p.q, threads) + with_points * gl_ceil_div(x->p.n, threads);
    return with_search(x, [&](auto s, auto zero) {
        return gl::launch(measure_norms<decltype(zero)>, {gl::grid_for(blocks), threads}, stream,
                          s);
    });
}
