/* The times of NVIDIA's solvers follow no simple model, so this lists where gemmlet's were measured
 * to be shorter, on an H200, by benchmarks/solvers.py. */
#include "cuda/linalg/plan_gain.h"

enum {
    ONE = 1,  /* a routine for one matrix */
    MANY = 2, /* a batched one */
    F32 = 4,
    BY_ROWS = 8, /* POTRF of the upper triangle */
    SOLVES = 16, /* for a given `b`, rather than for the identity */
    NOT_JACOBI = 32,
    TO_Q = 64
};

enum { ANY = INT32_MAX };

/* From the first to the second. It allows anything if it is left out. */
typedef int32_t range[2];

/* A call gains if it lies in any region of its task, and has all of that region's traits. */
typedef struct {
    gl_linalg_task task;
    unsigned traits;
    range side, batch, rights;
} region;

static const region regions[] = {
    {GL_CHOLESKY, 0, .side = {1, 32}},
    {GL_CHOLESKY, ONE | BY_ROWS, .side = {129, ANY}},
    {GL_CHOLESKY, ONE | F32, .side = {4500, ANY}},
    {GL_CHOLESKY, MANY, .side = {33, 1024}, {2, 256}},
    {GL_CHOLESKY, MANY | F32, .side = {33, 1024}, {2, ANY}},

    {GL_LU_FACTOR, ONE, .side = {1, 16384}},
    {GL_LU_FACTOR, MANY, .side = {13, 512}},
    {GL_LU_FACTOR, MANY, .side = {9, 12}, {4096, ANY}},
    {GL_LU_FACTOR, MANY, .side = {3, 8}, {32768, ANY}},

    {GL_INV, MANY, .side = {17, 32}},
    {GL_INV, MANY, .side = {5, 16}, {4096, ANY}},
    {GL_INV, MANY, .side = {1, 4}, {32768, ANY}},

    {GL_SOLVE_TRIANGULAR, ONE, .side = {65, ANY}},
    {GL_SOLVE_TRIANGULAR, ONE, .side = {33, 64}, .rights = {4096, ANY}},
    {GL_SOLVE_TRIANGULAR, ONE, .side = {9, 32}, .rights = {32768, ANY}},
    {GL_SOLVE_TRIANGULAR, MANY, .side = {200, ANY}},
    {GL_SOLVE_TRIANGULAR, MANY, .side = {65, 199}, {1, 512}},
    {GL_SOLVE_TRIANGULAR, MANY, .side = {9, 32}, {16384, ANY}},
    {GL_SOLVE_TRIANGULAR, MANY, .side = {1, 8}, {32768, ANY}, {1, 16}},
    {GL_SOLVE_TRIANGULAR, MANY, .side = {1, 4}, {32768, ANY}},
    {GL_SOLVE_TRIANGULAR, MANY, .side = {28, 199}, {128, ANY}, {128, ANY}},

    {GL_CHO_SOLVE, ONE, .side = {33, ANY}},
    {GL_CHO_SOLVE, ONE, .side = {1, 32}, .rights = {1, 4}},
    {GL_CHO_SOLVE, MANY, .side = {1, ANY}},

    {GL_LU_SOLVE, ONE, .side = {33, ANY}},
    {GL_LU_SOLVE, ONE, .side = {1, 32}, .rights = {1, 4}},
    {GL_LU_SOLVE, MANY, .side = {65, ANY}},
    {GL_LU_SOLVE, MANY, .side = {48, 64}, .rights = {16, ANY}},
    {GL_LU_SOLVE, MANY | SOLVES, .side = {25, 64}, .rights = {16, ANY}},
    {GL_LU_SOLVE, MANY | SOLVES, .side = {33, 64}, {1, 512}},
    {GL_LU_SOLVE, MANY, .side = {9, 32}, {4096, ANY}},
    {GL_LU_SOLVE, MANY | SOLVES, .side = {9, 24}, .rights = {64, ANY}},
    {GL_LU_SOLVE, MANY | SOLVES, .side = {1, 32}, .rights = {1, 3}},
    {GL_LU_SOLVE, MANY | SOLVES, .side = {1, 8}, {16384, ANY}},
    {GL_LU_SOLVE, MANY, .side = {3, 8}, {65536, ANY}},

    {GL_EIGH, 0, .side = {1, 8}},
    {GL_EIGH, NOT_JACOBI, .side = {9, 16}},
    {GL_EIGH, MANY, .side = {9, 16}, {1024, ANY}},
    {GL_EIGH, MANY, .side = {17, 32}, {512, ANY}},

    {GL_SVD, 0, .side = {1, 16}},
    {GL_SVD, MANY, .side = {17, 32}, {512, ANY}},

    {GL_QR, ONE, .side = {1, 16}},
    {GL_QR, ONE | TO_Q | F32, .side = {17, 24}},
    {GL_QR, MANY, .side = {7, 8}},
    {GL_QR, MANY | F32, .side = {9, 32}},
    {GL_QR, MANY, .side = {14, 16}},
    {GL_QR, MANY, .side = {3, 6}, {32768, ANY}},
};

static unsigned traits_of(const gl_linalg_problem *p) {
    return (p->listed || p->batch > 1 ? MANY : ONE) | (p->a.dtype == GL_F32 ? F32 : 0) |
           (p->a.cs == 1 ? BY_ROWS : 0) | (p->b.data ? SOLVES : 0) |
           (p->overlooks_nan ? 0 : NOT_JACOBI) | (p->part == GL_FROM_REFLECTORS ? TO_Q : 0);
}

static bool allows(const range r, int64_t length) {
    return !r[1] || (length >= r[0] && length <= r[1]);
}

/* cuBLAS's batched QR is quick on narrow matrices, which a stack kernel pads to squares. Blocks
 * need Hopper's products and room for them, and were measured only on squares. */
static bool is_like_those_measured(const gl_linalg_problem *p, const gl_gpu *gpu) {
    if (p->a.dtype == GL_F64 && gpu->float64_slowdown > 1) return false;
    if (p->route == GL_BY_STACK)
        return !p->listed || 4 * gl_min(p->m, p->n) >= 3 * gl_max(p->m, p->n);
    double bytes =
        (double)(p->batch * p->n) * (double)((p->n + p->cols) * gl_dtype_size(p->a.dtype));
    return p->m == p->n && gpu->has_wgmma && gpu->tensor_slowdown == 1 && gpu->has_cublas &&
           (gpu->memory_limit >= 512 << 20 || (double)gpu->memory_limit >= 4 * bytes);
}

bool gl_linalg_gains(const gl_linalg_problem *p, const gl_gpu *gpu) {
    unsigned traits = traits_of(p);
    for (const region *r = regions; r < regions + sizeof regions / sizeof *r; r++)
        if (r->task == p->task && !(r->traits & ~traits) && allows(r->side, gl_max(p->m, p->n)) &&
            allows(r->batch, p->batch) && allows(r->rights, p->cols))
            return is_like_those_measured(p, gpu);
    return false;
}
