// Each warp moves one tile, by way of shared memory, so either side may run either way.
#include "cuda/linalg/in_place.h"
#include "cuda/linalg/tile.cuh"

namespace gl {
namespace {

constexpr int WARPS = 2;

template <class T> __device__ View<T> view_of(gl_matrix x, bool is_listed, int64_t index) {
    if (is_listed) x.data = static_cast<void **>(x.data)[index];
    return {x, is_listed ? 0 : index};
}

template <class T>
__global__ void __launch_bounds__(WARPS *GL_WARP)
    move(const __grid_constant__ gl_move m, int64_t first_block) {
    extern __shared__ __align__(GL_CHUNK_BYTES) char shared[];
    int64_t number = (first_block + blockIdx.x) * WARPS + warp_index();
    int64_t across = gl_ceil_div(m.cols, TILE), tiles = across * gl_ceil_div(m.rows, TILE);
    int64_t index = number / tiles, place = number - index * tiles;
    int64_t i = place / across * TILE, j = place % across * TILE;
    if (index >= m.batch || j - i + TILE <= m.least || j - i - TILE >= m.most) return;
    int rows = tile_length(m.rows, i), cols = tile_length(m.cols, j);
    int least = int(gl_max(m.least - (j - i), -TILE)), most = int(gl_min(m.most - (j - i), TILE));

    auto each = [&](Tile<T> tile, View<T> x, auto copy) {
        tile.transfer(x, i, j, rows, cols, [&](T *global, T *own) {
            unsigned at = unsigned(own - tile.data);
            int offset = int(at / (TILE + 1)) - int(at % (TILE + 1));
            if (offset >= least && offset <= most) copy(global, own);
        });
    };
    auto fetch = [](T *global, T *own) { __pipeline_memcpy_async(own, global, sizeof(T)); };
    auto store = [](T *global, T *own) { __stwb(global, *own); };
    View<T> to = view_of<T>(m.to, m.is_to_listed, index),
            from = view_of<T>(m.from, m.is_from_listed, index);
    Tile<T> going = {reinterpret_cast<T *>(shared) + warp_index() * GL_TILE_ROOM},
            coming = {going.data + WARPS * GL_TILE_ROOM};
    each(going, from, fetch);
    if (m.exchanges) each(coming, to, fetch);
    await_tiles();
    each(going, to, store);
    if (m.exchanges) each(coming, from, store);
}

} // namespace
} // namespace gl

GL_LAUNCHER gl_launch_move(const gl_move *m, gl_stream stream) {
    using namespace gl;
    int64_t tiles = m->batch * gl_ceil_div(m->rows, TILE) * gl_ceil_div(m->cols, TILE);
    int bytes = int((1 + m->exchanges) * WARPS * GL_TILE_ROOM * gl_dtype_size(m->to.dtype));
    return launch_blocks(m->to.dtype == GL_F64 ? move<double> : move<float>,
                         gl_ceil_div(tiles, WARPS), {1, WARPS * GL_WARP, bytes}, stream, *m);
}
