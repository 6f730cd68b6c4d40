/* What this processor is, and which instruction set is in force.
 *
 * Every entry point of the CPU back end may be called from several threads at once and after fork,
 * and returns GL_OK, GL_NO_MEMORY or GL_INTERRUPTED. */
#pragma once

#include "cpu/simd/isa.h"

typedef struct {
    int threads;
    double gflops;           /* estimated float32 GEMM rate of one thread */
    int vector_bytes;        /* of a register */
    int tile_bytes;          /* of one row of a register tile */
    int64_t l2_bytes;        /* of one core */
    const gl_isa *with_duos; /* the instruction set in force if it has `duos` or `amx`, or null */
} gl_cpu;

const gl_isa *gl_isa_in_force(void);

/* Facts about this processor, with the thread count and instruction set now in force. */
gl_cpu gl_cpu_facts(void);

/* The processor's name, and that of the instruction set in force. */
const char *gl_cpu_name(void);
const char *gl_cpu_isa(void);

/* The instruction sets that this processor can run, best first, and then null. */
const char *const *gl_cpu_isas(void);

/* Forces one of them, for tests and benchmarks. GL_BAD_VALUE if it is not available. */
gl_status gl_cpu_force_isa(const char *name);

/* The least work that repays calling in another thread. */
enum { GL_THREAD_CYCLES = 30000 };

static inline int gl_threads_for(double cycles, const gl_cpu *cpu) {
    double wanted = cycles * (1.0 / GL_THREAD_CYCLES);
    return wanted >= cpu->threads ? cpu->threads : wanted < 1 ? 1 : (int)wanted;
}
