/* The blocked route takes one matrix at a time through all of its steps, while that is in the
 * cache. Threads share either the matrices or each step; the bits are the same. */
#include <stdatomic.h>

#include "core/caller.h"
#include "cpu/gemm/gemm.h"
#include "cpu/linalg/leaves.h"
#include "cpu/linalg/linalg.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum {
    TASK_CYCLES = 50000,             /* matrices are grouped into tasks of about this much work */
    STEP_THREAD_CYCLES = 2000000,    /* of a matrix, for each thread that its steps keep busy */
    LONGEST_TASK_CYCLES = 200000000, /* a worker cannot be stopped within a matrix */
};

typedef struct {
    const gl_linalg_problem *p;
    gl_leaves leaves;
    gl_cpu cpu;  /* with the threads of one matrix */
    int workers; /* the threads that take whole matrices */
    int64_t task_batch;
    char *scratch;
    int64_t bytes; /* of each worker */
    _Atomic gl_status status;
} work;

/* The matrices from `index` on. They use the factor of matrix `slot`, if they need one. */
static gl_linalg_problem part_of(const gl_linalg_problem *p, int64_t index, int64_t batch,
                                 int64_t slot) {
    gl_linalg_problem part = *p;
    part.batch = batch, part.index += index * p->index_step;
    for (int role = 0; role < GL_LINALG_ROLES; role++) {
        gl_matrix *x = gl_linalg_operand(&part, role);
        bool is_temporary = role == GL_LINALG_PIVOTS && gl_keeps_factor(p->task);
        *x = gl_matrix_at(*x, is_temporary ? slot : index, 0, 0);
    }
    part.codes = gl_matrix_at(p->codes, index, 0, 0);
    part.factor = gl_matrix_at(p->factor, slot, 0, 0);
    return part;
}

static gl_status run_matrix(const work *w, const gl_linalg_problem *one, int worker) {
    return gl_cpu_run_steps(gl_linalg_steps, &(gl_blocked_problem){one, w->leaves}, &w->cpu,
                            w->scratch + worker * w->bytes);
}

static void run_task(void *context, int64_t task, int worker) {
    work *w = context;
    int64_t first = task * w->task_batch, end = gl_min(first + w->task_batch, w->p->batch);
    for (int64_t index = first; index < end && w->status == GL_OK; index++) {
        gl_linalg_problem one = part_of(w->p, index, 1, worker);
        gl_status status = run_matrix(w, &one, worker);
        if (status != GL_OK) w->status = status;
    }
}

/* A rough cost of one matrix: its multiply-adds, and its operands' way from memory. */
static double matrix_cycles(const gl_linalg_problem *p, const gl_cpu *cpu) {
    double m = (double)p->m, n = (double)p->n, cols = (double)p->cols;
    double factoring = p->task <= GL_SOLVE ? (double)gl_min(p->m, p->n) / 3 : 0;
    double multiply_adds = m * n * (cols + factoring), elements = m * (n + cols);
    return 1000 + (double)gl_dtype_size(p->a.dtype) *
                      (multiply_adds / (2 * cpu->vector_bytes) + elements / 8);
}

static void share_out(work *w) {
    const gl_linalg_problem *p = w->p;
    double cycles = matrix_cycles(p, &w->cpu);
    int workers = (int)gl_min(p->batch, gl_threads_for(cycles * (double)p->batch, &w->cpu));
    bool steps_use_more = workers < w->cpu.threads && workers < cycles / STEP_THREAD_CYCLES;
    bool has_one_factor = gl_keeps_factor(p->task) && !p->factor.bs;
    w->workers = steps_use_more || has_one_factor || cycles > LONGEST_TASK_CYCLES ? 1 : workers;
    w->cpu.threads = w->workers > 1 ? 1 : gl_threads_for(cycles, &w->cpu);
    w->task_batch = (int64_t)(TASK_CYCLES / cycles) + 1;
}

/* For each worker. Planning would be much of the cost of a call that needs only leaves. */
static gl_status plan(const work *w, gl_summary *summary) {
    const gl_leaves *leaves = &w->leaves;
    *summary = (gl_summary){"leaves", "the matrix is too small to need a product",
                            .workspace_bytes = leaves->workspace_bytes};
    if (gl_max(w->p->m, w->p->n) <=
        gl_min(leaves->lu_cols, gl_min(leaves->solve_side, leaves->cholesky_side)))
        return GL_OK;
    gl_linalg_problem one = part_of(w->p, 0, 1, 0);
    gl_summary steps;
    GL_TRY(
        gl_cpu_plan_steps(gl_linalg_steps, &(gl_blocked_problem){&one, *leaves}, &w->cpu, &steps));
    if (steps.kernel) *summary = steps;
    return GL_OK;
}

static gl_status perform(const gl_linalg_problem *p, gl_summary *explained) {
    work w = {p, .cpu = gl_cpu_facts()};
    share_out(&w);
    w.leaves = gl_cpu_leaves(p, &w.cpu);
    gl_summary summary;
    GL_TRY(plan(&w, &summary));
    w.bytes = gl_round_up(summary.workspace_bytes, 256);
    summary.workspace_bytes = w.workers * w.bytes;
    if (explained) return gl_add_summary(explained, summary);

    GL_CLEANUP(gl_return_scratch) char *scratch = 0;
    GL_TRY(gl_take_scratch(summary.workspace_bytes, &scratch));
    w.scratch = scratch;
    if (p->batch == 1) return run_matrix(&w, p, 0);
    GL_TRY(gl_parallel_for(gl_ceil_div(p->batch, w.task_batch), w.workers, run_task, &w));
    return w.status;
}

gl_status gl_cpu_linalg_by_blocks(const gl_linalg_problem *p, gl_summary *explained) {
    if (p->task != GL_SOLVE || p->batch == 1 || p->factor.bs || explained)
        return perform(p, explained);
    /* The first solve leaves the factor that the others share. */
    gl_linalg_problem first = part_of(p, 0, 1, 0), rest = part_of(p, 1, p->batch - 1, 0);
    rest.task = GL_LU_SOLVE, rest.a = p->factor;
    GL_TRY(perform(&first, 0));
    return perform(&rest, 0);
}
