/* Some solvers of cuBLAS and of cuSOLVER, which only return 7. A handle is its stream, and an odd
 * one has emulated math. */
#include <stdint.h>

static int set(int *place, int value) { return *place = value, 0; }

int cublasGetStream_v2(void *handle, void **stream) { return *stream = handle, 0; }
int cublasGetPointerMode_v2(void *handle, int *mode) { return set(mode, !handle); }
int cublasGetMathMode(void *handle, int *mode) { return set(mode, !handle); }
int cublasGetSmCountTarget(void *handle, int *count) { return set(count, !handle); }
int cusolverDnGetStream(void *handle, void **stream) { return *stream = handle, 0; }
int cusolverDnGetMathMode(void *handle, int *mode) {
    return set(mode, 1 + (int)((uintptr_t)handle % 2));
}

int cublasStrsm_v2(void) { return 7; }
int cublasDgetrsBatched(void) { return 7; }
int cusolverDnXpotrf(void) { return 7; }
int cusolverDnSgetrf(void) { return 7; }
int cusolverDnSgesvdjBatched(void) { return 7; }
int cusolverDnXgesvdjSetSortEig(void) { return 7; }
int cusolverDnSpotrf(void) { return cusolverDnXpotrf() + 1; }
