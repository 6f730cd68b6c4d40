#include "cpu/processor.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "core/summary.h"

enum { LEAST_L2_BYTES = 256 << 10, USUAL_L2_BYTES = 512 << 10, MOST_L2_BYTES = 2 << 20 };

static const gl_isa *available[5]; /* best first */
static const char *names[6];       /* of those, then null */
static const gl_isa *_Atomic in_force;
static int64_t l2_bytes;
static const char *name = "unnamed processor";

#ifdef __x86_64__
/* Adds AVX-512 to `available`, with and without its bfloat16 extension. Returns how many that is.
 * Only on AMD's processors is that extension faster than widening to float32. */
static int add_avx512(void) {
    static gl_isa with_bf16;
    available[0] = &gl_isa_avx512;
    if (!__builtin_cpu_supports("avx512bf16")) return 1;
    with_bf16 = gl_isa_avx512;
    with_bf16.name = "avx512_bf16", with_bf16.duos = &gl_duos_avx512_bf16;
    available[1] = &gl_isa_avx512;
    available[__builtin_cpu_is("amd") ? 0 : 1] = &with_bf16;
    return 2;
}
#endif

static void inspect(void) {
    int count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        count = add_avx512();
    if (count && __builtin_cpu_supports("amx-bf16")) {
        static gl_isa with_amx;
        with_amx = gl_isa_avx512;
        with_amx.name = "amx", with_amx.amx = &gl_amx;
        memmove(available + 1, available, count++ * sizeof *available);
        available[0] = &with_amx;
    }
    unsigned eax, ebx, ecx, edx;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C))
        available[count++] = &gl_isa_avx2;

    static unsigned brand[13]; /* 48 characters and a terminator */
    for (unsigned leaf = 0, *w = brand; leaf < 3; leaf++, w += 4)
        __get_cpuid(0x80000002 + leaf, w, w + 1, w + 2, w + 3);
    char *text = (char *)brand;
    for (size_t end = strlen(text); end > 0 && text[end - 1] == ' '; end--) text[end - 1] = '\0';
    if (*text) name = text + strspn(text, " ");
#elif defined(__aarch64__)
    name = "64-bit Arm";
#endif
    available[count] = &gl_isa_portable;
    for (int i = 0; i <= count; i++) names[i] = available[i]->name;
    long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    l2_bytes =
        reported > 0 ? gl_min(gl_max(reported, LEAST_L2_BYTES), MOST_L2_BYTES) : USUAL_L2_BYTES;
    in_force = available[0];
}

const gl_isa *gl_isa_in_force(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!in_force) pthread_once(&once, inspect);
    return in_force;
}

gl_cpu gl_cpu_facts(void) {
    const gl_isa *isa = gl_isa_in_force();
    return (gl_cpu){.threads = gl_get_num_threads(),
                    .gflops = isa->gflops,
                    .vector_bytes = isa->vector_bytes,
                    .tile_bytes = isa->tile_bytes,
                    .l2_bytes = l2_bytes,
                    .with_duos = isa->duos || isa->amx ? isa : NULL};
}

const char *gl_cpu_name(void) {
    gl_isa_in_force();
    return name;
}

const char *gl_cpu_isa(void) { return gl_isa_in_force()->name; }

const char *const *gl_cpu_isas(void) {
    gl_isa_in_force();
    return names;
}

gl_status gl_cpu_force_isa(const char *wanted) {
    int index = gl_find_name(gl_cpu_isas(), wanted);
    if (index < 0)
        return GL_FAIL(GL_BAD_VALUE, "instruction set '%s' is not available here; the best is '%s'",
                       wanted, names[0]);
    in_force = available[index];
    return GL_OK;
}
