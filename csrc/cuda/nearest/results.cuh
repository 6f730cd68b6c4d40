// Reading and writing a search's results as Items.
#pragma once

#include "cuda/nearest/scoring.cuh"
#include "cuda/nearest/top_k.cuh"

namespace gl::nearest {

// Result j of a query so far, from earlier panels of points.
template <class S> __device__ __forceinline__ Item held(const Search<S> &s, int query, int j) {
    if (j >= gl_min(s.p.first, s.p.k)) return {};
    S score = static_cast<S *>(s.p.scores.data)[offset_of(s.p.scores, 0, query, j)];
    const gl_matrix &x = s.p.indices;
    int64_t at = offset_of(x, 0, query, j);
    return item_of(s.p.metric == GL_L2 ? score : -score, x.dtype == GL_I64
                                                             ? static_cast<int64_t *>(x.data)[at]
                                                             : static_cast<int32_t *>(x.data)[at]);
}

template <class S>
__device__ __forceinline__ void write(const Search<S> &s, int query, int j, Item item) {
    S score = score_of<S>(item);
    static_cast<S *>(s.p.scores.data)[offset_of(s.p.scores, 0, query, j)] =
        s.p.metric == GL_L2 || !(score < 0 || score > 0) ? score : -score;
    const gl_matrix &x = s.p.indices;
    int64_t at = offset_of(x, 0, query, j);
    if (x.dtype == GL_I64)
        static_cast<int64_t *>(x.data)[at] = item.index;
    else
        static_cast<int32_t *>(x.data)[at] = item.index;
}

} // namespace gl::nearest
