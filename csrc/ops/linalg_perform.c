/* From a checked solve or factorisation to a back end. The batch goes in pieces, so that the copies
 * and temporaries of each fit in memory. */
#include "call/staging.h"
#include "core/caller.h"
#include "core/normalise.h"
#include "cpu/linalg/linalg.h"
#include "cpu/scratch.h"
#include "cuda/work.h"
#include "ops/linalg.h"

/* A piece on a GPU is kept short enough for Ctrl-C, and one on the CPU near its cache. */
enum { GPU_PIECE_BYTES = 1 << 30, CPU_PIECE_BYTES = 64 << 20 };

typedef struct {
    gl_call *call;
    gl_summary *explained;
    gl_dtype dtype;
    int device, devices[GL_LINALG_ROLES]; /* that computes, and of each operand */
    bool has_used_gpu;
    uint64_t first_failure, *first_failure_on_gpu;
    int32_t code; /* of a lone matrix on the CPU, which may take less time than to allocate it */
} job;

static gl_linalg_route route_of(const job *j, const gl_linalg_problem *p, int device) {
    bool is_small = gl_max(p->m, p->n) <= GL_STACK_SIDE, is_empty = gl_min(p->m, p->n) == 0;
    if (p->task >= GL_EIGH) return is_small ? GL_BY_STACK : is_empty ? GL_BY_BLOCKS : GL_BY_LIBRARY;
    /* A stack kernel shares out matrices, and the leaves of a solve share out its columns. */
    bool has_enough = p->cols <= GL_STACK_SIDE || p->batch >= (device == GL_CPU ? 16 : 4096);
    if (device == GL_CPU && !gl_cpu_stack_pays(p, j->dtype)) has_enough = false;
    return is_small && (has_enough || is_empty) ? GL_BY_STACK : GL_BY_BLOCKS;
}

static bool needs_copy(const job *j, const gl_linalg_problem *p, int role, int device) {
    const gl_matrix *x = gl_linalg_operand(p, role);
    return x->data && (j->devices[role] != device || (role <= GL_LINALG_B && x->dtype != j->dtype));
}

static gl_status stage(job *j, gl_linalg_problem *p, int role, int device) {
    gl_matrix *x = gl_linalg_operand(p, role);
    gl_tensor t = gl_matrix_tensor(*x, j->devices[role], p->batch, gl_linalg_rows(p, role),
                                   gl_linalg_cols(p, role));
    GL_TRY(
        gl_stage_operand_on(j->call, role, &t, device, role <= GL_LINALG_B ? j->dtype : x->dtype));
    gl_matrix_of(&t, 0, x);
    return GL_OK;
}

static gl_status add_temporary(job *j, int device, gl_dtype dtype, const int64_t shape[3],
                               gl_matrix *x) {
    gl_tensor t;
    GL_TRY(gl_tensor_init(&t, dtype, device, 3, shape));
    GL_TRY(gl_add_temporary(j->call, GL_LINALG_A, &t));
    gl_matrix_of(&t, 0, x);
    return GL_OK;
}

static gl_status add_temporaries(job *j, gl_linalg_problem *p, int device) {
    if (device == GL_CPU && p->batch == 1)
        p->codes = (gl_matrix){&j->code, .dtype = GL_I32};
    else
        GL_TRY(add_temporary(j, device, GL_I32, (int64_t[]){p->batch, 1, 1}, &p->codes));
    if (!gl_keeps_factor(p->task)) return GL_OK;
    int64_t batch = p->a.bs ? p->batch : 1, size = gl_dtype_size(j->dtype);
    int64_t pitch = device == GL_CPU ? gl_cpu_pitch(p->n * size) : gl_round_up(p->n * size, 16);
    GL_TRY(add_temporary(j, device, j->dtype, (int64_t[]){batch, p->n, pitch / size}, &p->factor));
    return add_temporary(j, device, GL_I32, (int64_t[]){batch, p->n, 1}, &p->pivots);
}

/* Makes a stack of vectors for one matrix into one right-hand side, unless a stack kernel would do
 * better to factor that matrix again for each. */
static void fold_vectors(gl_linalg_problem *p, int device) {
    bool pays = p->n > GL_STACK_SIDE ||
                (device == GL_CPU ? p->batch > GL_STACK_SIDE : p->n > 8 && p->batch > 8192);
    if (!pays || !gl_is_solve(p->task) || p->cols != 1 || p->a.bs || p->pivots.bs || p->info.data)
        return;
    p->b.cs = p->b.bs, p->out.cs = p->out.bs, p->b.bs = p->out.bs = 0;
    p->cols = p->batch, p->batch = 1;
}

static gl_status stage_and_run(job *j, gl_linalg_problem *p, int device) {
    for (int role = 0; role < GL_LINALG_ROLES; role++)
        if (needs_copy(j, p, role, device)) GL_TRY(stage(j, p, role, device));
    fold_vectors(p, device);
    p->route = route_of(j, p, device);
    if (p->route == GL_BY_BLOCKS) GL_TRY(add_temporaries(j, p, device));
    p->a.dtype = j->dtype; /* even if it is empty */
    p->first_failure = device == GL_CPU ? &j->first_failure : j->first_failure_on_gpu;
    if (device == GL_CPU) return gl_cpu_linalg(p, j->explained);
    const gl_queue *q = &j->call->queue;
    if (p->route == GL_BY_LIBRARY)
        return gl_cusolver_linalg(q, p, gl_memory_left(j->call), j->explained);
    gl_gpu_job on_gpu = {.gpu = gl_cuda_facts(q, gl_memory_left(j->call))};
    return gl_do_work(q, &gl_linalg_routine, p, &on_gpu, j->explained);
}

static gl_status perform_piece(job *j, const gl_linalg_problem *p, int64_t first, int64_t length,
                               int device) {
    gl_call *call = j->call;
    const gl_staged *mark = call->staged;
    int64_t device_bytes = call->device_bytes;
    gl_linalg_problem piece = length < p->batch ? gl_linalg_piece(p, first, length) : *p;
    gl_status status = gl_end_staging(call, mark, stage_and_run(j, &piece, device));
    call->device_bytes = device_bytes;
    j->has_used_gpu |= status == GL_OK && device != GL_CPU;
    bool cpu_instead = status == GL_NO_MEMORY && device != GL_CPU && call->cpu_will_do;
    return cpu_instead ? perform_piece(j, p, first, length, GL_CPU) : status;
}

/* What the batch shares is copied again for each piece, so a piece may be at least as large. */
static int64_t piece_length(const job *j, const gl_linalg_problem *p, int device) {
    double size = (double)gl_dtype_size(j->dtype), each = 0, shared = 0;
    if (p->batch == 1) return 1;
    for (int role = 0; role < GL_LINALG_ROLES; role++)
        if (needs_copy(j, p, role, device))
            *(gl_linalg_operand(p, role)->bs ? &each : &shared) +=
                size * (double)gl_linalg_rows(p, role) * (double)gl_linalg_cols(p, role);
    if (route_of(j, p, device) == GL_BY_BLOCKS) {
        each += size;
        if (gl_keeps_factor(p->task))
            *(p->a.bs ? &each : &shared) += size * (double)p->n * (double)(p->n + 32);
    }
    double room = device == GL_CPU ? CPU_PIECE_BYTES
                                   : (double)gl_min(gl_memory_left(j->call) / 2, GPU_PIECE_BYTES);
    if (room < shared) room = shared;
    if (each * (double)p->batch <= room) return p->batch;
    return gl_ceil_div(p->batch, gl_ceil_div(p->batch, gl_max(1, (int64_t)(room / each))));
}

/* A piece that lacks memory is done again in halves, unless it may have overwritten an input. */
static gl_status perform_problem(job *j, const gl_linalg_problem *p) {
    int device = j->device;
    if (device != GL_CPU && j->call->cpu_will_do && route_of(j, p, device) == GL_BY_LIBRARY &&
        !gl_cuda_seek_cusolver())
        device = GL_CPU;
    bool is_in_place = p->out.data && (p->out.data == p->a.data || p->out.data == p->b.data);
    for (int64_t first = 0, length = piece_length(j, p, device); first < p->batch;) {
        length = gl_min(length, p->batch - first);
        if (first > 0) GL_TRY(gl_poll_interrupt());
        gl_summary before = j->call->copied;
        gl_status status = perform_piece(j, p, first, length, device);
        if (status == GL_NO_MEMORY && length > 1 && !is_in_place) {
            length /= 2, j->call->copied = before;
            continue;
        }
        if (status != GL_OK || j->explained) return status;
        first += length;
    }
    return GL_OK;
}

/* Restates it as core/linalg.h has it: by lower triangles, and with no wide SVD. */
static void normalise(gl_linalg_problem *p, const gl_linalg_options *o) {
    bool upper = !o->lower || o->upper || o->uplo % 2;
    if (p->task == GL_SOLVE_TRIANGULAR) p->upper = upper, p->unit_diagonal = o->unit_diagonal;
    if (upper && (p->task == GL_CHOLESKY || p->task == GL_CHO_SOLVE || p->task == GL_EIGH))
        p->a = gl_matrix_transposed(p->a);
    if (upper && p->task == GL_CHOLESKY) p->out = gl_matrix_transposed(p->out);
    if (p->task == GL_SVD) gl_make_svd_tall(p);
}

/* `numbers` has no memory: its offsets count the matrices in C order. */
static gl_status perform_all(job *j, gl_tensor numbers) {
    const gl_request *r = j->call->requests;
    const gl_linalg_options *o = r->options;
    gl_tensor *group[GL_LINALG_ROLES + 1] = {[GL_LINALG_ROLES] = &numbers};
    for (int role = 0; role < GL_LINALG_ROLES; role++)
        if ((group[role] = r->operands[role])) j->devices[role] = group[role]->device;
    int64_t problems = gl_merge_batch_axes(group, GL_LINALG_ROLES + 1, &numbers);
    const gl_tensor *a = group[GL_LINALG_A];
    for (int64_t i = 0; i < problems; i++) {
        gl_linalg_problem p = {o->task, .batch = a->ndim > 2 ? a->shape[a->ndim - 3] : 1,
                               a->shape[a->ndim - 2], a->shape[a->ndim - 1], o->cols};
        for (int role = 0; role < GL_LINALG_ROLES; role++)
            if (group[role]) gl_matrix_of(group[role], i, gl_linalg_operand(&p, role));
        gl_matrix number;
        gl_matrix_of(&numbers, i, &number);
        p.index = (int64_t)((uintptr_t)number.data - (uintptr_t)GL_UNALLOCATED) / 2;
        p.index_step = number.bs;
        normalise(&p, o);
        if (i > 0) GL_TRY(gl_poll_interrupt());
        GL_TRY(perform_problem(j, &p));
        if (j->explained) break;
    }
    return GL_OK;
}

static gl_status perform_and_wait(job *j, const gl_tensor *numbers) {
    const gl_queue *q = &j->call->queue;
    if (q->capturing)
        return GL_FAIL(GL_BAD_VALUE, "a check waits for the GPU, so it cannot be captured in a "
                                     "graph; pass check=False or, from C, an info array");
    uint64_t word = 0;
    gl_tensor here = {(char *)&word, GL_I64, GL_CPU, .ndim = 0}, there = here;
    gl_status status = gl_cuda_take_scratch(q, sizeof word, (void **)&j->first_failure_on_gpu);
    if (status == GL_NO_MEMORY && j->call->cpu_will_do)
        return j->device = GL_CPU, perform_all(j, *numbers);
    GL_TRY(status);
    there.data = (char *)j->first_failure_on_gpu, there.device = q->device;
    status = gl_cuda_zero(q, there.data, sizeof word);
    if (status == GL_OK) status = perform_all(j, *numbers);
    if (status == GL_OK && j->has_used_gpu) status = gl_copy(q, &here, &there);
    gl_cuda_return_scratch(q, there.data);
    if (word > j->first_failure) j->first_failure = word;
    return status;
}

/* The messages begin as NumPy's do. */
static gl_status refuse_matrix(gl_linalg_task task, uint64_t word, const gl_tensor *numbers) {
    const char *what = ~word % 4 == -GL_BAD_PIVOT
                           ? "Counting from 0, a pivot is not the index of a row"
                       : ~word % 4 == -GL_INFINITE_PIVOT
                           ? "Matrix has an infinite entry, or its LU factors overflow"
                       : task == GL_CHOLESKY ? "Matrix is not positive definite"
                       : task == GL_EIGH ? "Eigenvalues did not converge, or an entry is not finite"
                       : task == GL_SVD  ? "SVD did not converge, or an entry is not finite"
                                         : "Singular matrix";
    int axes = numbers->ndim - 2;
    int64_t index[GL_MAX_DIMS], number = (int64_t)(~word / 4);
    for (int axis = axes - 1; axis >= 0; number /= numbers->shape[axis--])
        index[axis] = number % numbers->shape[axis];
    if (axes == 0) return GL_FAIL(GL_BAD_MATRIX, "%s", what);
    return GL_FAIL(GL_BAD_MATRIX, "%s, at index %s of the stack", what,
                   gl_shape_text(axes, index).text);
}

gl_status gl_perform_linalg(gl_call *call, gl_summary *explained) {
    const gl_request *r = call->requests;
    const gl_linalg_options *o = r->options;
    job j = {call, explained, o->dtype, .device = call->queue.device};
    gl_tensor numbers = *r->operands[GL_LINALG_A];
    numbers.shape[numbers.ndim - 2] = numbers.shape[numbers.ndim - 1] = 1;
    GL_TRY(gl_tensor_init(&numbers, GL_F16, GL_CPU, numbers.ndim, numbers.shape));
    numbers.data = GL_UNALLOCATED;
    bool checks = o->check && !explained && o->task != GL_DET && o->task != GL_QR;
    GL_TRY(checks && gl_queue_of(call) ? perform_and_wait(&j, &numbers) : perform_all(&j, numbers));
    return checks && j.first_failure ? refuse_matrix(o->task, j.first_failure, &numbers) : GL_OK;
}
