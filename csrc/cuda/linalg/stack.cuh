// The kernels for stacks of small matrices. Each warp works alone, on 32 / G matrices.
#pragma once

#include "cuda/device/launch.cuh"
#include "cuda/linalg/plan.h"
#include "cuda/linalg/small.cuh"

namespace gl {

struct StackJob {
    gl_linalg_problem p;
    Transfer transfers[GL_LINALG_RIGHT + 1];
    int width, side_pitch, side_slot;
    int64_t last_block; // from which to go backwards, or 0
};

enum { STACK_WARPS = 4 };

// Left to itself, the compiler spends registers on early loads, and too few warps fit.
template <gl_linalg_task Task, class S, bool OneColumn> constexpr int least_blocks() {
    constexpr int WORDS = S::N * S::R * sizeof(typename S::real) / 4; // of a thread's rows
    if (Task == GL_SVD && S::N == 8) return 3; // or it would spill, to fit a fourth
    if (Task >= GL_EIGH || WORDS > 72) return 0;
    if (Task == GL_INV && S::N > GL_EXACT_SIDE) return 3;
    if (Task == GL_SOLVE && S::N > GL_EXACT_SIDE) return WORDS <= 32 ? 8 : WORDS <= 36 ? 7 : 4;
    bool awaits_memory = OneColumn || Task == GL_LU_FACTOR || Task == GL_INV;
    return awaits_memory && S::N <= 4 && sizeof(typename S::real) == 4 ? (S::N <= 3 ? 12 : 10) : 4;
}

// Task is the function of algo/small, where GL_INV stands for `solve_wide`. An Exact
// kernel has only matrices of its own side, and only that task, except that GL_LU_FACTOR
// stands for GL_DET too, and GL_LU_SOLVE for the other solves by given factors. One that has
// OneColumn on the right has only that task too.
template <gl_linalg_task Task, class S, bool Exact, bool OneColumn>
__global__ void __launch_bounds__(STACK_WARPS *GL_WARP, least_blocks<Task, S, OneColumn>())
    stack_kernel(const __grid_constant__ StackJob job, int64_t first_block) {
    extern __shared__ __align__(16) char shared[];
    using T = typename S::real;
    constexpr bool IS_WIDE = Task == GL_INV && (!Exact || S::G > 1);
    constexpr int MATRICES = S::MATRICES, PITCH = S::pitch_for(S::N), SLOT = S::slot_for(PITCH);
    gl_linalg_problem p = job.p; // what is set below is then known to the compiler
    if constexpr (Exact || OneColumn) {
        p.m = p.n = Exact ? S::N : p.n;
        if (Task != GL_LU_SOLVE) p.unit_diagonal = p.is_transposed = false;
        if (Task == GL_INV) p.cols = S::N;
        if (Task == GL_SOLVE) p.as_lapack = false, p.listed = 0;
        p.task = Task == GL_LU_FACTOR && p.task == GL_DET               ? GL_DET
                 : Task == GL_LU_SOLVE && p.task == GL_CHO_SOLVE        ? GL_CHO_SOLVE
                 : Task == GL_LU_SOLVE && p.task == GL_SOLVE_TRIANGULAR ? GL_SOLVE_TRIANGULAR
                                                                        : Task;
    }
    if (OneColumn) p.cols = 1;
    if (Task == GL_EIGH || Task == GL_SVD) p.listed = 0;
    int warp = threadIdx.x / GL_WARP, own = threadIdx.x % GL_WARP / S::G;
    int64_t block =
        job.last_block ? job.last_block - (first_block + blockIdx.x) : first_block + blockIdx.x;
    int64_t first = (block * (blockDim.x / GL_WARP) + warp) * MATRICES;
    if (first >= job.p.batch) return;
    int count = int(gl_min(MATRICES, job.p.batch - first));
    int side_pitch = IS_WIDE ? PITCH : OneColumn ? 1 : job.side_pitch;
    int side_slot = IS_WIDE ? SLOT : S::slot_for(side_pitch);
    T *main = reinterpret_cast<T *>(shared) +
              warp * MATRICES * (SLOT + (OneColumn ? side_slot : job.side_slot));
    T *side = main + MATRICES * SLOT;
    int width = Exact && Task == GL_INV ? S::N : OneColumn ? 1 : job.width;
    bool has_square_sides = IS_WIDE || (Exact && !OneColumn && S::G == 1);
    const typename S::group w = {
        job.transfers,
        first,
        first + own,
        count,
        width,
        own < count,
        Task == GL_SOLVE && OneColumn,
        Task < GL_EIGH,
        {main, main + own * SLOT, PITCH, SLOT, true, false},
        {side, side + own * side_slot, side_pitch, side_slot, has_square_sides, !IS_WIDE},
        p.listed,
        p.listed ? S::find_scattered(job.transfers, first, count) : 0};
    if constexpr (Task == GL_CHOLESKY) S::cholesky(&w, &p);
    if constexpr (IS_WIDE) S::solve_wide(&w, &p);
    if constexpr (Task > GL_CHOLESKY && Task < GL_EIGH && !IS_WIDE) S::solve(&w, &p);
    if constexpr (Task == GL_EIGH) S::eigh(&w, &p);
    if constexpr (Task == GL_SVD) S::svd(&w, &p);
    if constexpr (Task == GL_QR) S::any_qr(&w, &p);
}

// At most `width` columns move at a time.
inline Transfer transfer_of(const gl_linalg_problem &p, int role, int side, int width) {
    gl_matrix x = *gl_linalg_operand(&p, role);
    if (!x.data) return {};
    int64_t all = gl_linalg_cols(&p, role);
    int rows = int(gl_linalg_rows(&p, role)), cols = int(gl_min(all, width));
    bool down = rows > 1 && (cols == 1 || gl_abs(x.rs) < gl_abs(x.cs));
    unsigned inner = down ? rows : cols, elements = rows * cols;
    int64_t along = down ? x.rs : x.cs, across = down ? x.cs : x.rs;
    auto by = [](unsigned n) { return ((1u << Transfer::SHIFT) + n - 1) / n; };
    bool is_listed = gl_in_set(p.listed, role);
    bool is_dense = cols == all && (inner == 1 || along == 1) &&
                    (inner == elements || across == inner) &&
                    (p.batch == 1 || is_listed || x.bs == elements);
    Transfer::Form form = !is_dense || rows != side ? Transfer::ANY
                          : cols == 1               ? Transfer::VECTOR
                          : cols != side            ? Transfer::ANY
                          : down                    ? Transfer::TURNED_SQUARE
                                                    : Transfer::SQUARE;
    return {x.data,   x.bs,      x.cs,         along, across,   all,       inner,
            elements, by(inner), by(elements), down,  is_dense, is_listed, form};
}

// The fewest threads that have the registers for a matrix, and for its vectors. Fewer threads make
// fewer shuffles, and repeat less of the scalar work.
constexpr int threads_for(gl_linalg_task task, int side, int element_bytes, bool one_column) {
    if (task == GL_SOLVE && side == GL_WARP) return side; // a whole warp finds a pivot at once
    int matrices = task == GL_SVD ? 3 : task >= GL_EIGH ? 2 : 1;
    int registers = task == GL_SVD && side <= 12 ? 144 : 72 * matrices, threads = 1;
    if (one_column && side > GL_EXACT_SIDE && element_bytes == 4) registers = 36; // for more warps
    while (matrices * side * side * element_bytes / 4 > threads * registers &&
           side % (2 * threads) == 0)
        threads *= 2;
    return threads;
}

template <gl_linalg_task Task, bool Exact, bool OneColumn, class T, int Side>
cudaError_t launch_small(const gl_linalg_problem &p, cudaStream_t stream) {
    using S = Small<T, Side, threads_for(Task, Side, sizeof(T), OneColumn)>;
    StackJob job = {p};
    job.width = int(gl_min(p.cols, gl_max(Side, 8)));
    job.side_pitch = S::pitch_for(Task == GL_INV ? Side : job.width);
    job.side_slot = p.b.data || p.part == GL_FROM_REFLECTORS ? S::slot_for(job.side_pitch) : 0;
    for (int role = 0; role <= GL_LINALG_RIGHT; role++)
        job.transfers[role] = transfer_of(
            p, role, Side, gl_is_solve(p.task) && role != GL_LINALG_A ? job.width : Side);
    int warp_bytes = S::MATRICES * (S::slot_for(S::pitch_for(Side)) + job.side_slot) * sizeof(T);
    int warps = int(gl_min(STACK_WARPS, (48 << 10) / warp_bytes));
    int64_t blocks = gl_ceil_div(p.batch, warps * S::MATRICES);
    // Callers copy a stack just before it is factored in place, so its end is still in L2. Its
    // start then is, for the solve that follows.
    if (p.as_lapack && p.task <= GL_LU_FACTOR) job.last_block = blocks - 1;
    return launch_blocks(stack_kernel<Task, S, Exact, OneColumn>, blocks,
                         {1, unsigned(warps * GL_WARP), warps * warp_bytes}, stream, job);
}

template <gl_linalg_task Task, bool Exact, class T, int Side, int... Longer>
cudaError_t launch_stack_of(const gl_linalg_problem &p, cudaStream_t stream) {
    if constexpr (sizeof...(Longer) > 0)
        if (gl_max(p.m, p.n) > Side) return launch_stack_of<Task, Exact, T, Longer...>(p, stream);
    if constexpr (Task == GL_SOLVE || Task == GL_LU_SOLVE)
        if (p.cols == 1 && p.b.data && (Exact || p.task == GL_SOLVE))
            return launch_small<Task, Exact, true, T, Side>(p, stream);
    return launch_small<Task, Exact, false, T, Side>(p, stream);
}

// A side is rounded up to one of a few, which keeps the build short: Short, and then the long ones.
template <gl_linalg_task Task, int... Short>
cudaError_t launch_stack(const gl_linalg_problem *p, cudaStream_t stream) {
    if (p->a.dtype == GL_F64)
        return launch_stack_of<Task, false, double, Short..., 16, 32>(*p, stream);
    return launch_stack_of<Task, false, float, Short..., 12, 16, 24, 32>(*p, stream);
}

} // namespace gl
