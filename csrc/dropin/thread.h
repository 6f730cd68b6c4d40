/* The drop-in's per-thread state. It is not TLS: the first use of dynamic TLS may take the loader
 * lock, and a running process may have no static TLS left. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { GL_TALLY_ROWS = 4096, GL_NOTED_WORDS = 14 };

/* How many calls reached a hook, and the last of them. */
typedef struct {
    int count;
    const struct gl_routine *routine;
    void *original;
    intptr_t words[GL_NOTED_WORDS];
    double floats[2];
} gl_noted_call;

/* Never freed. A new thread reuses the state of one that has exited, counts included. */
typedef struct gl_thread {
    struct gl_thread *next;
    atomic_bool is_in_use;
    uintptr_t stack, stack_bytes; /* the thread's own, once known */
    char *alternate_stack;
    bool runs_original;    /* or an offer, so its calls are not seen */
    gl_noted_call *noted;  /* null, or where to note those calls */
    const void *forwarder; /* the hook of its last call, if that call may be forwarded */
    uintptr_t forwarded_from;
    _Atomic uint64_t calls[GL_TALLY_ROWS]; /* for each row of the tally */
} gl_thread;

extern gl_thread *_Atomic gl_threads;
extern pthread_key_t gl_thread_key;

/* Call it once. */
void gl_prepare_threads(void);

/* Both keep errno. They return null until threads are prepared, or if memory is short. */
gl_thread *gl_register_thread(void);

static inline gl_thread *gl_this_thread(void) {
    gl_thread *thread = pthread_getspecific(gl_thread_key);
    return thread ? thread : gl_register_thread();
}

/* Calls a function with at least 1 MiB of stack. Returns false if that cannot be mapped. */
bool gl_call_with_large_stack(void (*function)(void *context), void *context);
