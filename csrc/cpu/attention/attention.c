/* Threads share either the tasks of algo/attention.h or each step; the bits are the same. */
#include "cpu/attention/attention.h"

#include <stdatomic.h>

#include "algo/attention.h"
#include "cpu/gemm/gemm.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum { SOFTMAX_TASK_SCORES = 1 << 14, SOFTMAX_CYCLES = 2 /* for each score */ };

typedef struct {
    gl_cpu cpu; /* first, so that a back end's context leads here; with the threads of one step */
    gl_attention_tasks tasks;
    char *scratch;
    int64_t bytes; /* of each worker */
    _Atomic gl_status status;
} work;

static int64_t task_rows(const gl_softmax *x) { return gl_ceil_div(SOFTMAX_TASK_SCORES, x->pitch); }

static void softmax_rows(void *context, int64_t task, int worker) {
    (void)worker;
    const gl_softmax *x = context;
    int64_t first = task * task_rows(x);
    gl_isa_in_force()->softmax(x, first, gl_min(task_rows(x), x->heads * x->rows - first));
}

static gl_status softmax(const gl_backend *b, const void *arguments) {
    const work *w = b->context;
    const gl_softmax *x = arguments;
    if (w->status != GL_OK || gl_task_is_cancelled()) return GL_INTERRUPTED;
    int64_t rows = x->heads * x->rows;
    return gl_parallel_for(gl_ceil_div(rows, task_rows(x)),
                           gl_threads_for(SOFTMAX_CYCLES * (double)(rows * x->keys), &w->cpu),
                           softmax_rows, (void *)x);
}

/* A block stays near the second-level cache, but has enough rows to repay packing k and v. */
static const gl_attention_leaves leaves = {softmax, .most_scores = 1 << 17, .least_rows = 192,
                                           .batch_scores = 1 << 14, .most_terms = 64};

static void run_task(void *context, int64_t task, int worker) {
    work *w = context;
    if (w->status != GL_OK) return;
    gl_attention_tasks one = w->tasks;
    one.first_task = task, one.end_task = task + 1;
    gl_status status =
        gl_cpu_run_steps(gl_attention_steps, &one, &w->cpu, w->scratch + worker * w->bytes);
    if (status != GL_OK) w->status = status;
}

/* How many threads take whole tasks. */
static int workers_for(const work *w) {
    const gl_attention_problem *p = w->tasks.problem;
    double heads = (double)p->stacks * (double)p->repeats * (double)p->heads;
    /* The 8 further rows stand for reading k and v. */
    double cycles = heads * (double)(p->rows + 8) * (double)p->keys *
                    (SOFTMAX_CYCLES + (double)(p->d + p->value_d) * 2 / w->cpu.vector_bytes);
    int threads = gl_threads_for(cycles, &w->cpu);
    return 2 * w->tasks.end_task <= threads ? 1 : (int)gl_min(threads, w->tasks.end_task);
}

gl_status gl_cpu_attention(const gl_attention_problem *p, gl_summary *explained) {
    enum { MOST_BYTES = 256 << 20 }; /* of a worker's blocks, unless one row needs more */
    work w = {.cpu = gl_cpu_facts()};
    (void)gl_cut_attention(p, &leaves, MOST_BYTES, &w.tasks);
    int workers = workers_for(&w);
    if (workers > 1) w.cpu.threads = 1;

    gl_attention_tasks one_stack = w.tasks;
    one_stack.end_task /= p->stacks;
    gl_summary summary;
    GL_TRY(gl_cpu_plan_steps(gl_attention_steps, &one_stack, &w.cpu, &summary));
    w.bytes = gl_round_up(summary.workspace_bytes, 256);
    summary.kernel = "blocked", summary.workspace_bytes = workers * w.bytes;
    if (explained) return gl_add_summary(explained, summary);

    GL_CLEANUP(gl_return_scratch) char *scratch = 0;
    GL_TRY(gl_take_scratch(summary.workspace_bytes, &scratch));
    w.scratch = scratch;
    if (workers == 1) return gl_cpu_run_steps(gl_attention_steps, &w.tasks, &w.cpu, scratch);
    GL_TRY(gl_parallel_for(w.tasks.end_task, workers, run_task, &w));
    return w.status;
}
