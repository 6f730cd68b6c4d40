#include "offer/gpu_linalg.h"

#include "core/overlap.h"
#include "cuda/linalg/plan_gain.h"
#include "offer/sides.h"

const char *gl_choose_offered_route(const gl_offer *offer, const gl_gpu *gpu,
                                    gl_linalg_problem *p) {
    *p = *offer->linalg;
    bool is_small = gl_max(p->m, p->n) <= GL_STACK_SIDE;
    if (!is_small && p->task >= GL_EIGH) return "a side is over 32";
    /* A stack kernel shares out matrices, and the leaves of a solve share out its columns. */
    p->route =
        is_small && (p->cols <= GL_STACK_SIDE || p->batch >= 4096) ? GL_BY_STACK : GL_BY_BLOCKS;
    return offer->always || gl_linalg_gains(p, gpu) ? 0 : "NVIDIA's routine is as fast";
}

/* Where listed matrices lie is known only to the GPU. */
const char *gl_check_offered_linalg(const gl_linalg_problem *p, int device) {
    gl_tensor t[GL_LINALG_ROLES] = {0};
    for (int role = 0; role < GL_LINALG_ROLES; role++) {
        gl_matrix x = *gl_linalg_operand(p, role);
        if (!x.data || gl_in_set(p->listed, role)) continue;
        const char *why = gl_describe_offered(x, device, p->batch, gl_linalg_rows(p, role),
                                              gl_linalg_cols(p, role), &t[role]);
        if (why) return why;
    }
    bool solves = gl_is_solve(p->task) && !p->listed;
    return solves && gl_tensors_overlap(&t[GL_LINALG_A], &t[GL_LINALG_B]) ? GL_OVERLAP : 0;
}
