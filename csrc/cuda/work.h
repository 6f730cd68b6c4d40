/* Work on a GPU: plan it, allocate its workspace, and launch it. Operands may be on the host. Those
 * inputs may be changed, and such a result is finished, when the work returns. */
#pragma once

#include "algo/tree.h"
#include "core/linalg.h"
#include "cuda/cuda.h"
#include "cuda/pipeline/plan.h"

typedef struct gl_work gl_work;
typedef struct gl_pipeline gl_pipeline;

/* One kind of work. */
typedef struct {
    /* Sets the summary, `bytes`, and the tree or the plan. GL_NO_MEMORY, without a message, if not
     * even the smallest tiles or blocks fit the memory limit. `bytes` must fit that limit
     * too, since gl_run_work lowers it until allocation succeeds. */
    gl_status (*plan)(gl_work *w);
    gl_status (*launch)(const gl_queue *q, const gl_work *w, char *workspace);
    gl_status (*stream)(gl_pipeline *pipeline, const gl_work *w); /* with host operands */
    double (*library_microseconds)(const gl_work *w); /* null if NVIDIA has no such routine */
} gl_routine;

/* The first two take a gl_gemm_problem, the next a gl_nearest_problem, and the last two a
 * gl_linalg_problem and a gl_attention_problem with no operand on the host. */
extern const gl_routine gl_gemm_routine, gl_symv_routine, gl_nearest_routine, gl_linalg_routine,
    gl_attention_routine;

/* Takes a gl_gemm_problem on the GPU, whose operands' `data` are arrays of their matrices'
 * addresses. Batch strides are 0, any `c` is `out`, and there is no bias. */
extern const gl_routine gl_listed_gemm_routine;

struct gl_work {
    const gl_routine *routine;
    const void *problem;
    gl_gpu_job job;
    bool must_beat_library; /* or else fail for lack of memory */
    bool has_begun;         /* set once results may have been written */

    gl_summary summary;
    int64_t bytes; /* to allocate; with host operands, each tile's kernel allocates its own too */
    gl_tree tree;  /* any other kind of plan lies in its leaf */
};

/* Runs a tree that was planned for `problem` by way of gl_gpu_planner. */
gl_status gl_launch_tree(const gl_queue *q, const void *problem, const gl_work *w, char *workspace);

/* The plan in that leaf, whose type must fit. */
#define GL_PLAN_IN(w, type)                                                                        \
    ((void)sizeof(char[GL_LEAF_BYTES - sizeof(type)]), (type *)(void *)(w)->tree.leaf)

/* What planners may know of a queue whose ordinal has been checked. The first call seeks cuBLAS. */
gl_gpu gl_cuda_facts(const gl_queue *q, int64_t memory_limit);

/* The work must be ended, whether or not this succeeds: declare it with GL_CLEANUP(gl_end_work). */
gl_status gl_plan_work(const gl_routine *routine, const void *problem, const gl_gpu_job *job,
                       gl_work *w);
static inline void gl_end_work(gl_work *w) { gl_free_tree(&w->tree); }

/* If allocation fails, this plans again with half the workspace. So with operands on the GPU, a
 * lack of memory costs a product speed and never the result. With host operands, GL_NO_MEMORY means
 * that nothing has been written. */
gl_status gl_run_work(const gl_queue *q, gl_work *w);

/* All three in turn; or, given a summary to add to, the plan alone. */
gl_status gl_do_work(const gl_queue *q, const gl_routine *routine, const void *problem,
                     const gl_gpu_job *job, gl_summary *explained);

/* Whether it is predicted to take less time than NVIDIA's routine, on the GPU and the host. */
bool gl_beats_library(const gl_work *w);

/* Independent products, each of which passes gl_fits_list_kernel. */
gl_status gl_cuda_gemm_list(const gl_queue *q, const gl_gemm_problem *items, int64_t count);

/* Whether a cuSOLVER is open. The first call looks in the usual places. */
static inline bool gl_cuda_seek_cusolver(void) { return gl_cuda_seek_library(GL_CUSOLVER); }

/* Does a problem of GL_BY_LIBRARY; or, given a summary, adds to that what it would do. */
gl_status gl_cusolver_linalg(const gl_queue *q, const gl_linalg_problem *p, int64_t memory_limit,
                             gl_summary *explained);
