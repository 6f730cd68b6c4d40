/* What the decoders of a CPU's BLAS and LAPACK share. */
#pragma once

#include "dropin/routine.h"

/* A routine's flags are the width of its integers, plus GL_FORM times any gl_solver_form. A name
 * without a suffix is used for both widths. */
enum { GL_LP64, GL_ILP64, GL_EITHER_WIDTH, GL_FORM = 4 };

typedef enum {
    GL_TRSM,
    GL_CBLAS_TRSM,
    GL_TRTRS,
    GL_TRTRI,
    GL_POTRF,
    GL_POTRS,
    GL_POSV,
    GL_POTRI,
    GL_POCON,
    GL_GETRF,
    GL_GETRS,
    GL_GESV,
    GL_GETRI,
    GL_GECON,
    GL_SYEV,
    GL_SYEVD,
    GL_SYEVR,
    GL_GESDD,
    GL_GESVD,
    GL_GEQRF,
    GL_ORGQR
} gl_solver_form;

extern const gl_decoder gl_fortran_product, gl_cblas_product, gl_solver, gl_orthogonal;

typedef struct {
    bool is_ilp64;
    int (*get_threads)(void); /* either of these two may be null */
    const int *threads;
    int lengths[3]; /* which of a solver's arguments are its m, n and k */
} gl_blas_info;

/* A decoder's `probe`, which returns a gl_blas_info. */
void *gl_probe_blas(const gl_routine *routine, const gl_object *library);

/* Returns 0 if that is not known. */
static inline int gl_threads_of(const gl_blas_info *info) {
    return info->get_threads ? info->get_threads() : info->threads ? *info->threads : 0;
}

static inline int64_t gl_integer_in(const gl_blas_info *info, intptr_t word) {
    return info->is_ilp64 ? word : (int32_t)word;
}

static inline int64_t gl_integer_at(const gl_blas_info *info, const void *address) {
    return info->is_ilp64 ? *(const int64_t *)address : *(const int32_t *)address;
}

enum {
    GL_CBLAS_ROW_MAJOR = 101,
    GL_CBLAS_COLUMN_MAJOR,
    GL_CBLAS_NO_TRANS = 111,
    GL_CBLAS_UPPER = 121
};

/* The place of a Fortran option, in either case, among the lower-case choices, or -1. */
static inline int gl_choice_at(const char *letter, const char *choices) {
    for (int i = 0; choices[i]; i++)
        if (choices[i] == (*letter | 0x20)) return i;
    return -1;
}
