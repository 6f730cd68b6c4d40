#include "offer/linalg_call.h"

#include "call/call.h"
#include "core/normalise.h"
#include "cpu/linalg/linalg.h"
#include "cuda/linalg/pivot_terms.h"
#include "cuda/work.h"
#include "offer/sides.h"
#include "ops/linalg.h"
#include "ops/operations.h"

/* From this side, a corner of a matrix is factored first, so that a bad one wastes little time. */
enum { PROBED_SIDE = 2048, CORNERS = 8 };

/* LAPACK's solvers also copy any matrix that they write through the host's temporaries, often while
 * OpenBLAS's threads are still waiting busily after its last call. */
static const double LAPACK_TRAFFIC = 2.5, LAPACK_SECONDS = 3e-3;

/* A problem, restated as a request of gl.linalg. */
typedef struct {
    gl_tensor tensors[GL_LINALG_ROLES];
    gl_linalg_options options;
    gl_request request;
} linalg_request;

static void restate(const gl_linalg_problem *p, int device, linalg_request *r) {
    static const gl_operation *const operations[] = {[GL_CHOLESKY] = &gl_op_cholesky,
                                                     [GL_LU_FACTOR] = &gl_op_lu_factor,
                                                     [GL_DET] = &gl_op_slogdet,
                                                     [GL_INV] = &gl_op_inv,
                                                     [GL_SOLVE] = &gl_op_solve,
                                                     [GL_LU_SOLVE] = &gl_op_lu_solve,
                                                     [GL_CHO_SOLVE] = &gl_op_cho_solve,
                                                     [GL_SOLVE_TRIANGULAR] =
                                                         &gl_op_solve_triangular,
                                                     [GL_EIGH] = &gl_op_eigh,
                                                     [GL_SVD] = &gl_op_svd,
                                                     [GL_QR] = &gl_op_qr};
    const gl_operation *operation = operations[p->task];
    r->options = *(const gl_linalg_options *)operation->default_options;
    r->options.check = false;
    r->options.lower = !p->upper, r->options.unit_diagonal = p->unit_diagonal;
    r->options.full_matrices = p->cols == p->m, r->options.compute_uv = p->out.data;
    r->options.dtype = p->a.dtype, r->options.cols = p->cols;
    r->request = (gl_request){operation, .options = &r->options};
    for (int role = 0; role < GL_LINALG_ROLES; role++) {
        gl_matrix x = *gl_linalg_operand(p, role);
        if (!x.data) continue;
        gl_tensor *t = r->request.operands[role] = &r->tensors[role];
        *t =
            gl_matrix_tensor(x, device, p->batch, gl_linalg_rows(p, role), gl_linalg_cols(p, role));
        if (role == GL_LINALG_VALUES || role == GL_LINALG_PIVOTS) t->ndim = 2;
    }
}

static double bytes_of(const gl_linalg_problem *p, int role) {
    const gl_matrix *x = gl_linalg_operand(p, role);
    if (!x->data) return 0;
    return (double)(x->bs ? p->batch : 1) * (double)gl_linalg_rows(p, role) *
           (double)gl_linalg_cols(p, role) * (double)gl_dtype_size(x->dtype);
}

/* The twins, and a factor or cuSOLVER's copies and workspace. */
static double bytes_on_gpu(const gl_linalg_problem *p) {
    double bytes = 0;
    for (int role = 0; role < GL_LINALG_ROLES; role++) bytes += bytes_of(p, role);
    return p->task >= GL_EIGH ? 3 * bytes : bytes + bytes_of(p, GL_LINALG_A);
}

const char *gl_seek_gpu(gl_site *site, const gl_offer *offer, const gl_linalg_problem *p,
                        double speed) {
    if (gl_max(p->m, p->n) <= GL_STACK_SIDE) return GL_TOO_SMALL;
    linalg_request r;
    restate(p, GL_CPU, &r);
    gl_workload w = {0};
    gl_add_workload(&w, &r.request);
    w.float_flops /= speed, w.double_flops /= speed;
    if (offer->lapack) w.gpu_latency += LAPACK_SECONDS;
    if (offer->lapack && (p->cols > GL_FEW_COLUMNS || offer->lapack->factors))
        w.bytes *= LAPACK_TRAFFIC;
    int device;
    const char *why = gl_gpu_for_host(offer, &w, p->task >= GL_EIGH, &device);
    return why ? why : gl_enter_gpu(site, device, bytes_on_gpu(p));
}

/* The operands are at the site. gl.linalg has no function for a part of a QR. */
static gl_status run(gl_site *site, const gl_linalg_problem *p) {
    bool on_gpu = gl_is_on_gpu(site);
    int64_t room = on_gpu ? gl_room_for_step(site, (int64_t)bytes_of(p, GL_LINALG_A)) : 0;
    if (p->task == GL_QR)
        return on_gpu ? gl_cusolver_linalg(&site->queue, p, room, 0) : gl_cpu_linalg_by_stack(p, 0);
    linalg_request r;
    restate(p, site->queue.device, &r);
    gl_call call = {r.request.operation, &r.request, 1, .queue = site->queue, .memory_cap = room};
    GL_TRY(gl_prepare_call(&call));
    return gl_run_call(&call);
}

static bool is_result(const gl_linalg_problem *p, int role) {
    if (role == GL_LINALG_PIVOTS) return p->task == GL_LU_FACTOR;
    return role >= GL_LINALG_OUT && !(role == GL_LINALG_VALUES && p->part == GL_FROM_REFLECTORS);
}

#define SHAPE(p, role)                                                                             \
    (int64_t[]) { (p)->batch, gl_linalg_rows(p, role), gl_linalg_cols(p, role) }

/* Sets `there` to the same problem at the site. A GPU may still be at work on return. */
static const char *start(gl_site *site, const gl_linalg_problem *p, gl_linalg_problem *there) {
    *there = *p;
    for (int role = 0; gl_is_on_gpu(site) && role < GL_LINALG_ROLES; role++) {
        gl_matrix *x = gl_linalg_operand(there, role);
        const char *why = x->data ? gl_use_twin(site, x, SHAPE(p, role), !is_result(p, role)) : 0;
        if (why) return why;
    }
    gl_status status = run(site, there);
    if (status == GL_OK || gl_is_on_gpu(site)) return gl_why_it_failed(status);
    return status == GL_NO_MEMORY ? GL_NO_ROOM : GL_TOO_LARGE;
}

static const char *fetch(gl_site *site, const gl_linalg_problem *p, const gl_linalg_problem *there,
                         int role) {
    gl_matrix to = *gl_linalg_operand(p, role);
    if (!gl_is_on_gpu(site) || !to.data || !is_result(p, role)) return 0;
    return gl_download(site, to, *gl_linalg_operand(there, role), SHAPE(p, role));
}

static const char *perform(gl_site *site, const gl_linalg_problem *p, atomic_bool *doubts) {
    gl_linalg_problem there;
    const char *why = start(site, p, &there);
    for (int role = 0; !why && doubts && role < GL_LINALG_ROLES; role++)
        why = fetch(site, p, &there, role);
    if (!why && doubts && p->task != GL_QR) gl_mark_doubts(p, doubts);
    return why;
}

const char *gl_perform_offered(gl_site *site, const gl_linalg_problem *p, atomic_bool *doubts) {
    if (gl_is_on_gpu(site) && p->task == GL_CHOLESKY && p->batch == 1 && p->n >= PROBED_SIDE) {
        gl_linalg_problem corner = *p;
        corner.m = corner.n = p->n / CORNERS;
        const char *why = perform(site, &corner, doubts);
        gl_drop_twins(site, 0);
        if (why || doubts[0]) return why;
    }
    return perform(site, p, doubts);
}

/* The terms take the place of the factor, which a GPU does not send back. */
const char *gl_factor_offered(gl_site *site, const gl_linalg_problem *p, gl_matrix *diagonal,
                              atomic_bool *doubts) {
    *diagonal = p->out, diagonal->rs += diagonal->cs;
    if (!gl_is_on_gpu(site)) return perform(site, p, doubts);
    const int64_t shape[] = {p->batch, p->n, 2};
    gl_linalg_problem there;
    gl_matrix terms = *diagonal = (gl_matrix){p->out.data, 2, 1, 2 * p->n, .dtype = GL_F64};
    const char *why = start(site, p, &there);
    if (!why) why = gl_add_twin(site, &terms, shape);
    if (!why && gl_launch_pivot_terms(&there, terms, site->queue.stream)) why = GL_GPU_FAILED;
    if (!why) why = gl_download(site, *diagonal, terms, shape);
    if (!why) why = fetch(site, p, &there, GL_LINALG_PIVOTS);
    if (!why) gl_mark_pivots(p, *diagonal, doubts);
    return why;
}
