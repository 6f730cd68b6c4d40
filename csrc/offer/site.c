#include "offer/site.h"

#include <stdlib.h>

#include "call/call.h"
#include "call/staging.h"
#include "core/normalise.h"
#include "cpu/scratch.h"
#include "offer/sides.h"

/* A matrix must be held whole, so a call may take this many times the usual workspace. */
enum { MOST_ROOMS = 7 };

static int64_t within_limit(int device, int64_t bytes, int64_t held) {
    int64_t limit = gl_cuda_memory_limit(device);
    return limit < 0 ? bytes : gl_min(bytes, limit - held);
}

const char *gl_enter_gpu(gl_site *site, int device, double bytes) {
    if (bytes > (double)within_limit(device, MOST_ROOMS * gl_cuda_capped_room(device), 0))
        return "it needs more of the GPU's memory than the switch may take";
    site->allocator = gl_cuda_capped_allocator(0); /* its stream is never captured */
    site->queue = (gl_queue){device, GL_THREAD_STREAM, .allocator = &site->allocator};
    gl_status status = gl_cuda_enter(&site->queue);
    if (status == GL_OK && !site->queue.capturing) return 0;
    if (status == GL_OK) gl_cuda_leave(&site->queue);
    site->queue.device = GL_CPU;
    return status == GL_OK ? "the thread's stream is being captured" : gl_why_it_failed(status);
}

void gl_leave_site(gl_site *site) {
    if (!gl_is_on_gpu(site)) return;
    gl_drop_twins(site, 0);
    gl_cuda_settle_capped(&site->queue);
    gl_cuda_leave(&site->queue);
}

void gl_drop_twins(gl_site *site, int kept) {
    while (site->twin_count > kept)
        gl_cuda_return_scratch(&site->queue, site->twins[--site->twin_count].on_gpu.data);
}

int64_t gl_room_for_step(const gl_site *site, int64_t bytes) {
    int device = site->queue.device;
    int64_t held = 0;
    for (int i = 0; i < site->twin_count; i++) held += site->twins[i].bytes;
    return gl_max(within_limit(device, gl_cuda_capped_room(device) + bytes, held), 1);
}

static bool is_by_columns(gl_matrix x, const int64_t shape[3]) {
    return shape[2] == 1 || (shape[1] > 1 && gl_abs(x.rs) < gl_abs(x.cs));
}

/* Gives `x` new strides in the same order, and returns its bytes. `pad` spaces out long runs. */
static int64_t lay_out(gl_matrix *x, const int64_t shape[3], int64_t (*pad)(int64_t bytes)) {
    bool by_columns = is_by_columns(*x, shape);
    int64_t size = gl_dtype_size(x->dtype), pitch = shape[by_columns ? 1 : 2] * size;
    if (pad && pitch >= 1024) pitch = pad(pitch);
    int64_t each = pitch * shape[by_columns ? 2 : 1];
    *x = (gl_matrix){0, pitch / size, 1, shape[0] > 1 ? each / size : 0, .dtype = x->dtype};
    if (by_columns) *x = gl_matrix_transposed(*x);
    return shape[0] * each;
}

/* A download faults in only what is dense. */
bool gl_allocate_like(const gl_site *site, gl_matrix like, const int64_t shape[3], gl_matrix *x) {
    *x = like;
    int64_t bytes = lay_out(x, shape, gl_is_on_gpu(site) ? 0 : gl_cpu_pitch);
    x->data = malloc((size_t)bytes);
    if (x->data) gl_prefer_huge_pages(x->data, bytes);
    return x->data;
}

static int64_t whole_chunks(int64_t bytes) { return gl_round_up(bytes, 16); }

const char *gl_add_twin(gl_site *site, gl_matrix *x, const int64_t shape[3]) {
    if (site->twin_count == GL_MOST_TWINS) return GL_NO_ROOM;
    int64_t bytes = lay_out(x, shape, whole_chunks);
    gl_status status = gl_cuda_take_scratch(&site->queue, bytes, &x->data);
    if (status != GL_OK) return gl_why_it_failed(status);
    site->twins[site->twin_count++] = (gl_twin){.on_gpu = *x, bytes};
    return 0;
}

static gl_tensor tensor_of(gl_matrix x, int device, const int64_t shape[3]) {
    return gl_matrix_tensor(x, device, shape[0], shape[1], shape[2]);
}

void gl_copy_offered(gl_matrix to, gl_matrix from, const int64_t shape[3]) {
    gl_tensor dst = tensor_of(to, GL_CPU, shape), src = tensor_of(from, GL_CPU, shape);
    (void)gl_copy(0, &dst, &src);
}

const char *gl_use_twin(gl_site *site, gl_matrix *x, const int64_t shape[3], bool is_input) {
    gl_matrix host = *x;
    for (const gl_twin *twin = site->twins; twin < site->twins + site->twin_count; twin++) {
        if (twin->host.data != host.data || twin->host.bs != host.bs) continue;
        if (twin->host.rs == host.rs && twin->host.cs == host.cs) return *x = twin->on_gpu, NULL;
        if (twin->host.rs == host.cs && twin->host.cs == host.rs)
            return *x = gl_matrix_transposed(twin->on_gpu), NULL;
    }
    const int64_t own[] = {host.bs ? shape[0] : 1, shape[1], shape[2]};
    const char *why = gl_add_twin(site, x, own);
    if (why) return why;
    site->twins[site->twin_count - 1].host = host;
    gl_tensor to = tensor_of(*x, site->queue.device, own), from = tensor_of(host, GL_CPU, own);
    return is_input ? gl_why_it_failed(gl_cuda_copy(&site->queue, &to, &from)) : 0;
}

const char *gl_download(gl_site *site, gl_matrix to, gl_matrix twin, const int64_t shape[3]) {
    gl_tensor dst = tensor_of(to, GL_CPU, shape), src = tensor_of(twin, site->queue.device, shape);
    gl_convert_problem sorted;
    gl_convert_problem_of(&dst, &dst, &sorted);
    if (gl_tensor_is_contiguous(&sorted.dst)) (void)gl_fault_in(&sorted.dst);
    return gl_why_it_failed(gl_cuda_copy(&site->queue, &dst, &src));
}
