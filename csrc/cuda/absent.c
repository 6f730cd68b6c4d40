/* The back end of a build without CUDA. No queue can be entered, so most of it is never reached. */
#include "cuda/linalg/pivot_terms.h"
#include "cuda/work.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static gl_status absent(void) {
    return GL_FAIL(GL_DEVICE_FAILURE,
                   "this build of gemmlet has no CUDA support; reinstall it with "
                   "nvcc on PATH and GEMMLET_CUDA=on");
}

gl_status gl_cuda_device_count(int *count) { return absent(); }
const gl_gpu_info *gl_cuda_info(int device) { return 0; }
gl_status gl_cuda_resolve(int *device) { return absent(); }
gl_status gl_cuda_check_usable(int device) { return absent(); }
bool gl_cuda_is_started(int device) { return false; }
void gl_cuda_shut_down(void) {}
gl_cuda_build gl_cuda_get_build(void) { return (gl_cuda_build){0}; }
int gl_cuda_library_version(gl_nvidia_library which) { return 0; }
const char *gl_cuda_library_path(gl_nvidia_library which) { return 0; }
bool gl_cuda_seek_library(gl_nvidia_library which) { return false; }
gl_status gl_cuda_open_library(gl_nvidia_library which, const char *path) { return absent(); }
gl_status gl_cuda_enter(gl_queue *q) { return absent(); }
void gl_cuda_leave(const gl_queue *q) {}
gl_status gl_cuda_follow(gl_queue *q, gl_stream other) { return absent(); }
gl_status gl_cuda_precede(const gl_queue *q, gl_stream other) { return absent(); }
gl_status gl_cuda_record(const gl_queue *q, gl_event *event) { return absent(); }
gl_status gl_cuda_await(const gl_queue *q, gl_event event) { return absent(); }
bool gl_cuda_is_complete(gl_event event) { return true; }
gl_status gl_cuda_wait(gl_event event) { return absent(); }
void gl_cuda_destroy_event(gl_event event) {}
gl_status gl_cuda_finish(const gl_queue *q) { return absent(); }
gl_status gl_cuda_synchronize(const gl_queue *q) { return absent(); }
gl_status gl_cuda_allocate(const gl_queue *q, int64_t bytes, void **memory) { return absent(); }
void gl_cuda_free(int device, void *memory) {}
void gl_cuda_share_with_peers(int device) {}
uint64_t gl_cuda_allocation_id(const void *pointer) { return 0; }
uint64_t gl_cuda_capture_id(const gl_queue *q) { return 0; }
bool gl_cuda_make_room(void) { return false; }
gl_status gl_cuda_take_scratch(const gl_queue *q, int64_t bytes, void **memory) { return absent(); }
void gl_cuda_return_scratch(const gl_queue *q, void *memory) {}
void gl_cuda_set_memory_limit(int device, int64_t bytes) {}
int64_t gl_cuda_memory_limit(int device) { return -1; }
gl_status gl_cuda_empty_cache(const gl_queue *q) { return absent(); }
gl_gpu gl_cuda_facts(const gl_queue *q, int64_t memory_limit) { return (gl_gpu){0}; }
const gl_routine gl_gemm_routine, gl_symv_routine, gl_nearest_routine, gl_linalg_routine,
    gl_attention_routine, gl_listed_gemm_routine;
gl_status gl_cusolver_linalg(const gl_queue *q, const gl_linalg_problem *p, int64_t memory_limit,
                             gl_summary *explained) {
    return absent();
}
gl_status gl_plan_work(const gl_routine *routine, const void *problem, const gl_gpu_job *job,
                       gl_work *w) {
    w->tree.children = 0;
    return absent();
}
gl_status gl_run_work(const gl_queue *q, gl_work *w) { return absent(); }
gl_status gl_do_work(const gl_queue *q, const gl_routine *routine, const void *problem,
                     const gl_gpu_job *job, gl_summary *explained) {
    return absent();
}
bool gl_beats_library(const gl_work *w) { return false; }
gl_status gl_cuda_gemm_list(const gl_queue *q, const gl_gemm_problem *items, int64_t count) {
    return absent();
}
gl_status gl_cuda_copy(const gl_queue *q, const gl_tensor *dst, const gl_tensor *src) {
    return absent();
}
gl_status gl_cuda_zero(const gl_queue *q, void *memory, int64_t bytes) { return absent(); }
gl_status gl_cuda_current_device(int *device) { return absent(); }
bool gl_cuda_in_primary_context(int device) { return false; }
gl_allocator gl_cuda_capped_allocator(void *result) { return (gl_allocator){0}; }
int64_t gl_cuda_capped_room(int device) { return 0; }
void gl_cuda_trim_capped(void) {}
void gl_cuda_settle_capped(const gl_queue *q) {}
GL_LAUNCHER gl_launch_pivot_terms(const gl_linalg_problem *p, gl_matrix terms, gl_stream stream) {
    return 1;
}
