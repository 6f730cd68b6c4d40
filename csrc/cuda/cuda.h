/* The CUDA back end, as the layers above see it. No CUDA type appears here, so that they compile
 * without the toolkit. Nothing touches CUDA until a function that returns a status is called. */
#pragma once

#include "core/tensor.h"
#include "cuda/tuning/gpu.h"

typedef struct CUstream_st *gl_stream; /* null is the legacy default stream */
/* An event counts as complete if it is null (never recorded), or if its GPU has been reset. */
typedef struct gl_event_state *gl_event;

/* Devices. */

typedef struct {
    char name[256];
    int64_t memory;
    int capability; /* of the card; that in `facts` is of the code that runs on it */
    bool has_pools;
    const char *unusable; /* null, or why */
    gl_gpu facts;
} gl_gpu_info;

/* Counts GPUs that cannot be used too. Fails, saying why, if there is none at all. */
gl_status gl_cuda_device_count(int *count);

/* `device` must have passed gl_cuda_resolve. */
const gl_gpu_info *gl_cuda_info(int device);

/* Checks an ordinal, or replaces GL_ANY_GPU with the calling thread's current device or, if that
 * cannot be used, the first that can. None of these makes a context. */
gl_status gl_cuda_resolve(int *device);

/* The calling thread's current device, if it can be used. */
gl_status gl_cuda_current_device(int *device);

/* Whether the calling thread has no context, or has the one that gemmlet uses on `device`. */
bool gl_cuda_in_primary_context(int device);

/* Fails, saying why, if a GPU cannot be used. `device` must have passed gl_cuda_resolve. */
gl_status gl_cuda_check_usable(int device);

/* Whether this process has a context of ours on `device` (or on any, for GL_ANY_GPU) that may still
 * be used: not in a forked child, after a reset of the device, or after gl_cuda_shut_down. */
bool gl_cuda_is_started(int device);
void gl_cuda_shut_down(void);

typedef struct {
    const int *machine_code, *ptx; /* the architectures, each list ended by 0 */
    int runtime, driver;           /* 13000 for 13.0, and 0 for one that is absent */
} gl_cuda_build;

gl_cuda_build gl_cuda_get_build(void);

typedef enum { GL_CUBLAS, GL_CUSOLVER, GL_NVIDIA_LIBRARIES } gl_nvidia_library;

/* 130100 for 13.1.0. They give 0 and null unless the library is open. */
int gl_cuda_library_version(gl_nvidia_library which);
const char *gl_cuda_library_path(gl_nvidia_library which);

/* Opens the copy at `path`, unless one is open; null opens none. On success gl_cuda_seek_library no
 * longer searches. It fails for a release that is too new for the driver. */
gl_status gl_cuda_open_library(gl_nvidia_library which, const char *path);

/* Whether the library is open. The first call looks in the usual places. */
bool gl_cuda_seek_library(gl_nvidia_library which);

/* Queues and ordering. */

/* A device made current, and a stream on it. Whatever takes a queue must be called between
 * gl_cuda_enter and gl_cuda_leave, on the same thread. */
typedef struct gl_queue {
    int device;
    gl_stream stream;
    const gl_allocator *allocator; /* of scratch; null for the library's own */

    /* Set by gl_cuda_enter. */
    bool capturing;
    int partition; /* the multiprocessors of the stream's green context; 0 if it has none */
    struct CUctx_st *callers_context;
    int callers_capture_mode;
    const struct gl_queue *outer;
} gl_queue;

#define GL_THREAD_STREAM ((gl_stream)2)

/* The stream that a handle names. 0 and 1 are both the legacy default, and 2 is the thread's. */
static inline gl_status gl_stream_of(intptr_t handle, gl_stream *stream) {
    enum { LEGACY = 1, PER_THREAD = 2, FIRST_PAGE = 4096 };
    if (handle < 0 || (handle > PER_THREAD && handle < FIRST_PAGE))
        return GL_FAIL(GL_BAD_VALUE, "%lld is not a CUDA stream handle", (long long)handle);
    *stream = handle == LEGACY ? 0 : (gl_stream)handle;
    return GL_OK;
}

gl_status gl_cuda_enter(gl_queue *q);
void gl_cuda_leave(const gl_queue *q);

/* Orders the queue's later work after what `other` holds now, and the reverse. A stream that is not
 * being captured cannot be ordered with one that is, and is then passed over. */
gl_status gl_cuda_follow(gl_queue *q, gl_stream other);
gl_status gl_cuda_precede(const gl_queue *q, gl_stream other);

/* A unique id of the queue's capture; 0 if it is not being captured. */
uint64_t gl_cuda_capture_id(const gl_queue *q);

/* Records the queue's position, making the event if need be; and orders later work after such a
 * record. Under capture both do nothing. */
gl_status gl_cuda_record(const gl_queue *q, gl_event *event);
gl_status gl_cuda_await(const gl_queue *q, gl_event event);

/* These need no queue. An event that ends in an error counts as complete. */
bool gl_cuda_is_complete(gl_event event);
gl_status gl_cuda_wait(gl_event event); /* may be interrupted */
void gl_cuda_destroy_event(gl_event event);

/* Wait for the queue's stream, which may be interrupted, and for every stream of its device. */
gl_status gl_cuda_finish(const gl_queue *q);
gl_status gl_cuda_synchronize(const gl_queue *q);

/* Memory. */

/* Memory for a tensor, in the order of the queue's stream. It outlives any capture in progress. */
gl_status gl_cuda_allocate(const gl_queue *q, int64_t bytes, void **memory);

/* Frees it in the order of the legacy default stream. Safe at any time, on any thread. */
void gl_cuda_free(int device, void *memory);

/* Gives every peer of a device access to the tensors' memory on it. */
void gl_cuda_share_with_peers(int device);

/* The driver's unique id of the allocation at `pointer`, which is never reused; or 0. */
uint64_t gl_cuda_allocation_id(const void *pointer);

/* Gives back to the driver what the entered device's pool and the queue's allocator keep idle.
 * Returns false if no queue is entered, or under capture. */
bool gl_cuda_make_room(void);

/* Scratch is memory for the length of a call, such as a plan's workspace. Under capture it belongs
 * to the graph. 0 bytes give null. */
gl_status gl_cuda_take_scratch(const gl_queue *q, int64_t bytes, void **memory);
void gl_cuda_return_scratch(const gl_queue *q, void *memory);

/* For the drop-in: an allocator for a call that writes `result`, which keeps at most 1 GiB or 2% of
 * a card idle; how much a plan may ask of it; and a way to give back what it has idle. */
gl_allocator gl_cuda_capped_allocator(void *result);
int64_t gl_cuda_capped_room(int device);
void gl_cuda_trim_capped(void);

/* Waits for the queue's stream, after which that allocator keeps no more than its cap. */
void gl_cuda_settle_capped(const gl_queue *q);

/* A negative limit stands for GL_DEFAULT_MEMORY_LIMIT. Unlike a limit that was set, the default may
 * be exceeded by a copy that the call cannot do without. */
#define GL_DEFAULT_MEMORY_LIMIT ((int64_t)2 << 30)
void gl_cuda_set_memory_limit(int device, int64_t bytes);
int64_t gl_cuda_memory_limit(int device);

/* Returns to the system the device's unused pooled memory, and the pinned buffers of transfers. */
gl_status gl_cuda_empty_cache(const gl_queue *q);

/* Copies between views of one shape, each on the host or the queue's device; the GPU converts. */
gl_status gl_cuda_copy(const gl_queue *q, const gl_tensor *dst, const gl_tensor *src);

gl_status gl_cuda_zero(const gl_queue *q, void *memory, int64_t bytes);
