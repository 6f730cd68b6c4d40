/* The blocks of algo/attention.c on invented GPUs. Nothing is computed: each step is only counted.
 */
#include <math.h>

#include "algo/attention.h"
#include "algo/tree.h"
#include "check.h"
#include "cuda/attention/plan.h"
#include "cuda/gemm/plan.h"
#include "planning.h"

enum { STACKS = 2, GROUP = 3, HEADS = 5, D = 72, WORKSPACE = 20 };

static double multiply_adds, weighed_rows;
static uintptr_t workspace_end;

static gl_status multiply(const gl_backend *b, const gl_gemm_problem *p, const void *leaf,
                          char *workspace) {
    const gl_gemm_plan *plan = leaf;
    CHECK((uintptr_t)workspace % 256 == 0);
    CHECK((uintptr_t)workspace + plan->summary.workspace_bytes <= workspace_end);
    multiply_adds += gl_multiply_adds(p);
    return (void)b, GL_OK;
}

static gl_status softmax(const gl_backend *b, const void *arguments) {
    const gl_softmax *x = arguments;
    uintptr_t bytes = x->heads * x->rows * x->pitch * sizeof(float);
    uintptr_t end = (uintptr_t)x->scores + bytes;
    CHECK(x->keys <= x->pitch && end <= (x->slopes ? (uintptr_t)x->slopes : workspace_end));
    CHECK((uintptr_t)x->slopes + bytes <= workspace_end);
    weighed_rows += (double)(x->heads * x->rows);
    return (void)b, GL_OK;
}

/* Returns false if one row does not fit the memory limit. */
static bool run(const gl_gpu *gpu, int64_t length, bool causal, bool backward) {
    gl_attention_problem p = {STACKS, GROUP, HEADS, length, length,
                              D,      D,     1,     causal, .backward = backward};
    if (!backward) p.stacks *= GROUP, p.repeats = 1;
    gl_tensor tensors[GL_ATTENTION_ROLES];
    for (int role = 0; role < (backward ? GL_ATTENTION_ROLES : GL_ATTENTION_GRAD); role++) {
        gl_tensor *t = &tensors[role];
        CHECK(gl_tensor_init(t, GL_F32, 0, 5, (int64_t[]){STACKS, GROUP, HEADS, length, D}) ==
              GL_OK);
        t->data = address(role, 0);
        if (gl_follows_keys(role)) t->strides[1] = 0;
        if (role != GL_ATTENTION_MASK && role != GL_ATTENTION_LOG_SUMS) p.operands[role] = t;
    }
    gl_attention_leaves leaves = {softmax, GL_BLOCK_SCORES, GL_LEAST_BLOCK_ROWS, GL_BLOCK_SCORES,
                                  INT32_MAX};
    gl_attention_tasks tasks;
    if (gl_cut_attention(&p, &leaves, gpu->memory_limit, &tasks) != GL_OK) return false;

    gl_backend b = gl_gpu_planner(gpu, 0);
    b.multiply = multiply;
    GL_CLEANUP(gl_free_tree) gl_tree tree;
    CHECK(gl_plan_algorithm(&b, gl_attention_steps, &tasks, gpu->memory_limit, INFINITY, &tree) ==
          GL_OK);
    CHECK(tree.summary.workspace_bytes + tree.summary.library_bytes <= gpu->memory_limit);
    multiply_adds = weighed_rows = 0;
    workspace_end = (uintptr_t)address(WORKSPACE, tree.summary.workspace_bytes);
    CHECK(gl_run_tree(&b, &tasks, &tree, address(WORKSPACE, 0)) == GL_OK);

    double rows = (double)(length * STACKS * GROUP * HEADS);
    double share = multiply_adds / (rows * (double)(length * D * (backward ? 5 : 2)));
    CHECK(weighed_rows == rows);
    CHECK(causal && length > 2000 ? share > 0.5 && share < 0.6 : causal ? share <= 1 : share == 1);
    return true;
}

int main(void) {
    static const int64_t lengths[] = {1, 197, 4099, 20000};
    for (int way = 0; way < 4; way++) {
        for (int card = 0; card < CARD_COUNT; card++)
            for (int i = 0; i < 4; i++) CHECK(run(cards[card], lengths[i], way % 2, way / 2));
        gl_gpu cramped = hopper;
        cramped.memory_limit = 10000;
        CHECK(run(&cramped, 300, way % 2, way / 2));
        CHECK(!run(&cramped, 4099, way % 2, way / 2));
    }
    return check_result();
}
