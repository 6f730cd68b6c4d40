/* The drop-in's scratch allocator. What a call may use depends on the card and the memory limit
 * alone, so that no other call, stream or graph can change its plan. */
#include <pthread.h>
#include <time.h>

#include "cuda/runtime/device.h"
#include "cuda/runtime/graph_scratch.h"

enum { POOL_UNIT = 32 << 20 };

/* The bytes that the pool keeps while the GPU is idle. */
static int64_t cap_of(int device) {
    return gl_min(1 << 30, gl_cuda_info(device)->memory / 50) / POOL_UNIT * POOL_UNIT;
}

/* Each busy stream, and each graph, needs scratch of its own. Allocation fails once all streams
 * together, or all graphs, hold MOST_CAPS times the cap. */
enum { MOST_CAPS = 8 };

/* A failed allocation is slow, so for a second or two after one, plans ask for less. */
static struct {
    _Atomic int64_t bytes, until;
} shortages[GL_MAX_DEVICES];

int64_t gl_cuda_capped_room(int device) {
    int64_t limit = gl_cuda_memory_limit(device), room = cap_of(device) - POOL_UNIT;
    if (shortages[device].until && time(0) > shortages[device].until) shortages[device].until = 0;
    if (shortages[device].until) room = gl_min(room, shortages[device].bytes);
    return gl_max(0, limit < 0 ? room : gl_min(limit, room));
}

/* Internal dependencies are off, since they make one stream wait for another's block. */
static cudaMemPool_t pool_for(const gl_queue *q) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    gl_device *d = gl_device_of(q);
    _Atomic(cudaMemPool_t) *kept = q->capturing ? &d->graph_pool : &d->capped_pool;
    if (*kept || !d->pool) return *kept;
    pthread_mutex_lock(&lock);
    cudaMemPool_t pool;
    uint64_t cap = (uint64_t)cap_of(q->device);
    if (!*kept &&
        gl_make_pool(q->device, MOST_CAPS * cap, q->capturing ? 0 : cap, &pool) == GL_OK) {
        gl_cuda_ignore(
            cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &(int){0}));
        *kept = pool;
    }
    pthread_mutex_unlock(&lock);
    return *kept;
}

static void *allocate(void *result, size_t bytes, int device, void *stream) {
    const gl_queue *q = gl_entered_queue();
    cudaMemPool_t pool = pool_for(q);
    if (!pool) return 0;
    cudaStream_t upkeep = gl_device_of(q)->upkeep;
    if (q->capturing) return gl_take_graph_scratch(q, pool, upkeep, bytes, result);
    void *memory;
    gl_free_ended_graph_scratch(q, upkeep);
    if (gl_cuda_check(cudaMallocFromPoolAsync(&memory, bytes, pool, stream), "allocating memory") ==
        GL_OK)
        return memory;
    shortages[device].bytes = (int64_t)bytes / 2;
    shortages[device].until = time(0) + 1;
    return 0;
}

static void release(void *result, void *memory, int device, void *stream) {
    (void)result, (void)device;
    if (gl_entered_queue()->capturing)
        gl_return_graph_scratch(gl_entered_queue(), memory);
    else
        gl_cuda_ignore(cudaFreeAsync(memory, stream));
}

gl_allocator gl_cuda_capped_allocator(void *result) {
    return (gl_allocator){result, allocate, .release = release};
}

void gl_cuda_settle_capped(const gl_queue *q) { gl_cuda_ignore(cudaStreamSynchronize(q->stream)); }

/* What queued work still uses stays until gl_empty_cache. */
void gl_cuda_trim_capped(void) {
    for (int device = 0; device < GL_MAX_DEVICES; device++) {
        gl_queue q = {.device = device};
        if (!gl_cuda_is_started(device) || gl_cuda_enter(&q) != GL_OK) continue;
        gl_free_ended_graph_scratch(&q, gl_device_of(&q)->upkeep);
        if (gl_device_of(&q)->capped_pool)
            gl_cuda_ignore(cudaMemPoolTrimTo(gl_device_of(&q)->capped_pool, 0));
        gl_cuda_leave(&q);
    }
}
