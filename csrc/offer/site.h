/* Where the steps of an offered solve or factorisation run. Every operand is named by its place in
 * host memory. On a GPU it also has a *twin*, which later steps reuse in place of an upload. */
#pragma once

#include "cuda/cuda.h"
#include "offer/offer.h"

enum { GL_MOST_TWINS = 6 };

typedef struct {
    gl_matrix host, on_gpu;
    int64_t bytes;
} gl_twin;

typedef struct {
    gl_queue queue; /* its device is GL_CPU, or a GPU that has been entered */
    gl_allocator allocator;
    gl_twin twins[GL_MOST_TWINS];
    int twin_count;
} gl_site;

/* For a variable that is declared with GL_CLEANUP(gl_leave_site). */
#define GL_CPU_SITE {.queue.device = GL_CPU}

static inline bool gl_is_on_gpu(const gl_site *site) { return site->queue.device != GL_CPU; }

/* The functions that return text give null, or why the call must be passed on. */

/* Moves the site from the CPU to a GPU that has started, if `bytes` may be held there. */
const char *gl_enter_gpu(gl_site *site, int device, double bytes);
void gl_leave_site(gl_site *site);

/* Points `x` at its twin. A new twin is filled from the host if `is_input`. */
const char *gl_use_twin(gl_site *site, gl_matrix *x, const int64_t shape[3], bool is_input);

/* Memory without a name on the host, which lasts as long as the twins. */
const char *gl_add_twin(gl_site *site, gl_matrix *x, const int64_t shape[3]);

/* Waits for the GPU, and meanwhile faults `to` in. */
const char *gl_download(gl_site *site, gl_matrix to, gl_matrix twin, const int64_t shape[3]);

/* Frees all but the first few. A twin must go before its name has other values or another shape. */
void gl_drop_twins(gl_site *site, int kept);

/* What a step on the GPU may allocate, if it needs `bytes` beside its workspace. */
int64_t gl_room_for_step(const gl_site *site, int64_t bytes);

/* Gives `x` host memory for free(), with the type and order of `like`. Returns whether it could. */
bool gl_allocate_like(const gl_site *site, gl_matrix like, const int64_t shape[3], gl_matrix *x);

/* Between such memory and the matrix that it is like. That takes no scratch, so cannot fail. */
void gl_copy_offered(gl_matrix to, gl_matrix from, const int64_t shape[3]);
