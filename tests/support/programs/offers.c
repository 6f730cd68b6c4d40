/* Stands in for libgemmlet beside a copy of the drop-in. It prints each offer and takes it, without
 * computing anything. */
#include <dlfcn.h>
#include <stdio.h>

#include "offer/offer.h"

/* By which the drop-in knows libgemmlet. */
gl_status gl_gemm_under_test(void) __asm__("gl_gemm");
gl_status gl_gemm_under_test(void) { return GL_OK; }

static void use_stack(void) {
    volatile char deep[768 << 10];
    for (size_t i = sizeof deep; i > 0; i -= 1024) deep[i - 1] = 0;
}

static gl_verdict on_host(const gl_offer *offer) {
    use_stack();
    printf("host %d %d\n", offer->may_start_cuda, offer->run);
    (void)fflush(stdout);
    return gl_take("by the mock");
}

/* Addresses are printed as numbers. */
static gl_verdict describe(const gl_linalg_problem *p, const void *stream) {
    printf("task %d of %ld %ldx%ld, %ld, upper %d unit %d transposed %d stream %zu", p->task,
           p->batch, p->m, p->n, p->cols, p->upper, p->unit_diagonal, p->is_transposed,
           (size_t)stream);
    for (int role = 0; role < GL_LINALG_ROLES; role++) {
        const gl_matrix *x = gl_linalg_operand(p, role);
        if (x->data)
            printf("; %c%s %zu %ld %ld %ld", "abovrpi"[role],
                   gl_in_set(p->listed, role) ? "[]" : "", (size_t)x->data, x->bs, x->rs, x->cs);
    }
    printf("\n");
    (void)fflush(stdout);
    return gl_take("by the mock");
}

/* As the real one may, it calls the cuBLASLt that it finds with dlsym. */
static gl_verdict on_gpu(const gl_offer *offer) {
    if (offer->linalg) return describe(offer->linalg, offer->stream);
    const char *why = offer->late_check ? offer->late_check(offer->context) : 0;
    if (why) return gl_pass(why);
    void *library = dlopen("libcublasLt.so.mock", RTLD_NOW | RTLD_NOLOAD);
    if (library) ((int (*)(void))dlsym(library, "cublasLtMatmul"))();
    return gl_take(offer->problem.precision == GL_PRECISION_TF32 ? "as TF32" : "by the mock");
}

static void rest(void) {}

const gl_offer_functions gl_offers = {.on_host = on_host, .on_gpu = on_gpu, .rest = rest};
