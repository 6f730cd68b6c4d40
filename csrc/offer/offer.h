/* How the drop-in offers the library a call that was meant for another BLAS. */
#pragma once

#include <stdatomic.h>

#include "core/linalg.h"

/* A SYMV's triangle is `a`. The last two come from NumPy's loops, or are LAPACK's eigh, svd or qr,
 * so have host operands of any strides. If one is passed on, its results may have been written to,
 * unless they replace an input or it `spares_results`. On a GPU, the last is a solver of cuBLAS or
 * cuSOLVER instead. */
typedef enum {
    GL_OFFER_GEMM,
    GL_OFFER_SYMV,
    GL_OFFER_LISTED_GEMM, /* on a GPU, which holds the addresses of the matrices */
    GL_OFFER_LAPACK,
    GL_OFFER_MATMUL,
    GL_OFFER_LINALG
} gl_offered;

/* A call of TRSM or LAPACK on the host. It may replace `a` by its factors, and may then replace `b`
 * by the solution of a x = alpha b. Each matrix has contiguous rows or columns. */
typedef struct {
    gl_linalg_task solve; /* GL_CHO_SOLVE, GL_LU_SOLVE or GL_SOLVE_TRIANGULAR, by the kind of `a` */
    bool factors;
    bool inverts;              /* `b` is the identity, and is absent; the solution replaces `a` */
    bool is_transposed;        /* an LU stands for its matrix's transpose */
    bool upper, unit_diagonal; /* of a triangular matrix; Cholesky's triangle is the lower */
    int64_t m, n, cols;        /* only `cols` may be 0 */
    gl_matrix a, b, pivots;    /* the pivots count from 1 */
    double alpha;
    /* If it is present, it alone is set: to about 1 / (alpha times the 1-norm of the inverse). */
    gl_matrix rcond;
} gl_lapack_problem;

/* LAPACK takes as long to solve for so many columns as for one, since it reads all of `a`. */
enum { GL_FEW_COLUMNS = 8 };

/* Runs the call that was intercepted, or only the part that gemmlet has left undone. */
typedef void gl_original_function(const void *context, bool only_the_rest);

/* The difference of LU factors that cannot be compared. */
#define GL_OTHER_PIVOTS (-1)

typedef struct {
    gl_original_function *run_original;
    const void *context;
    bool is_done; /* so the rest is set */
    float seconds, original_seconds, difference;
} gl_comparison;

typedef struct {
    /* As in core/problem.h, except that nothing is known of its addresses, or of overlaps. The
     * strides of `out` run along its rows. Its symmetry is set only with a triangle. */
    gl_gemm_problem problem;
    gl_offered operation;
    bool always; /* take it even if no gain is predicted */
    void *stream;
    gl_comparison *comparison; /* null, or where to compare it with the original */

    /* For host operands. The last two keep their values from call to call, unless `accelerate` is
     * called or stopped under `run`. */
    int threads;         /* the most that it may use, if this is positive */
    bool may_start_cuda; /* false in what looks like one of a pool's many workers */
    int run;             /* the process number of `run`'s command, or 0 under `accelerate` */

    const gl_lapack_problem *lapack; /* in place of `problem` */

    /* For the last two kinds. */
    bool gains_on_cpu;               /* so it is taken even if no GPU is */
    const gl_linalg_problem *linalg; /* in place of `problem`, with no length of 0 */
    atomic_bool *doubts;   /* false for each of its matrices, and then true for those left undone */
    int64_t skipped, kept; /* unless `kept` is 0, GL_EIGH's results are only a range of them */
    bool spares_results;   /* they must survive a pass for a matrix that is not finite */

    /* Null, or slower checks that only a call about to be taken needs. It returns why not to. */
    const char *(*late_check)(const void *context);
    const void *context;
} gl_offer;

typedef struct {
    const char *why; /* how it was taken, or why it was not; it lasts for good */
    bool taken;      /* if not, the original may run as though nothing had happened */
    bool failed;     /* after it had been taken, on a GPU */
} gl_verdict;

#define GL_NO_ROOM "there was not enough memory"
#define GL_TOO_LARGE "it is too large"
#define GL_TOO_SMALL "it is too small for a GPU"
#define GL_NUMPY_IS_AS_FAST "NumPy is as fast"
#define GL_DOUBTFUL "a matrix is not finite, or is nearly singular or indefinite"

/* The batch, rows and columns of an operand of `linalg`. */
static inline void gl_offered_shape(const gl_offer *offer, int role, int64_t shape[3]) {
    const gl_linalg_problem *p = offer->linalg;
    shape[0] = p->batch, shape[1] = gl_linalg_rows(p, role), shape[2] = gl_linalg_cols(p, role);
    if (offer->kept && role != GL_LINALG_A) shape[role == GL_LINALG_VALUES ? 1 : 2] = offer->kept;
}

static inline gl_verdict gl_pass(const char *why) { return (gl_verdict){.why = why}; }
static inline gl_verdict gl_take(const char *how) {
    return (gl_verdict){.why = how, .taken = true};
}

typedef struct gl_attention_sizes gl_attention_sizes; /* see offer/attention.h */
typedef struct gl_attention_offer gl_attention_offer;

typedef struct {
    gl_verdict (*on_host)(const gl_offer *offer);
    gl_verdict (*on_gpu)(const gl_offer *offer); /* the calling thread's current one */
    void (*rest)(void);                          /* gives idle GPU memory back */
    int (*vector_bytes)(void);                   /* of the registers that the CPU's kernels use */
    const char *(*refusal_of_attention)(const gl_attention_sizes *sizes, bool always);
    gl_verdict (*attend)(const gl_attention_offer *offer);
} gl_offer_functions;

extern const gl_offer_functions gl_offers;
