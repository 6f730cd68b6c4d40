/* The routines of a CPU's BLAS and LAPACK, and what must be learnt of a library that has them. */
#include <stdlib.h>

#include "dropin/blas/blas.h"
#include "dropin/blas/threads.h"

/* NumPy's linalg loops have been offered already, as a whole, when they call LAPACK. */
static bool is_implementation(const gl_object *object) {
    return gl_find_function(object, "isamax_") || gl_find_function(object, "cblas_isamax") ||
           gl_find_function(object, "PyInit__umath_linalg");
}

/* Calls ISAMAX with an n whose low 32 bits are 2 and whose 64 bits are negative, so only an ILP64
 * library returns 0. A LAPACK without a BLAS shows its width by how much ILAVER writes. */
static unsigned width_in(const gl_object *library) {
    const int64_t count = INT64_MIN + 2, step = 1;
    const float x[] = {1, 2};
    int (*fortran)(const int64_t *n, const float *x, const int64_t *step);
    int (*c)(int64_t n, const float *x, int64_t step);
    void (*get_version)(int64_t *major, int64_t *minor, int64_t *patch);
    if ((*(void **)&fortran = gl_find_function(library, "isamax_")))
        return fortran(&count, x, &step) ? GL_LP64 : GL_ILP64;
    if ((*(void **)&c = gl_find_function(library, "cblas_isamax")))
        return c(count, x, step) ? GL_LP64 : GL_ILP64;
    if (!(*(void **)&get_version = gl_find_function(library, "ilaver_"))) return GL_EITHER_WIDTH;
    int64_t version[3] = {-1};
    get_version(&version[0], &version[1], &version[2]);
    return version[0] < 0 ? GL_LP64 : GL_ILP64;
}

static void find_thread_count(const gl_object *library, gl_blas_info *info) {
    for (const char *const *name = gl_thread_getters; *name && !info->get_threads; name++)
        *(void **)&info->get_threads = gl_find_function(library, *name);
    /* Debian's libblas.so.3 has no getter, but imports OpenBLAS's own variable. */
    const Elf64_Rela *entry = gl_find_import(library, "blas_cpu_number");
    if (entry && ELF64_R_TYPE(entry->r_info) == GL_GLOB_DAT)
        info->threads = *(const int **)(library->base + entry->r_offset);
}

void *gl_probe_blas(const gl_routine *routine, const gl_object *library) {
    unsigned width = routine->flags % GL_FORM;
    if (width == GL_EITHER_WIDTH) width = width_in(library);
    gl_blas_info *info = width == GL_EITHER_WIDTH ? 0 : malloc(sizeof *info);
    if (!info) return 0;
    *info = (gl_blas_info){.is_ilp64 = width == GL_ILP64};
    find_thread_count(library, info);
    return info;
}

/* The last four of Fortran's are MKL's names, which programs also give to functions of their own.
 */
/* clang-format off */
#define FORTRAN_NAMES(name, capitals, decoder, dtype, form, symmetry)                              \
    {name "_", decoder, dtype, GL_EITHER_WIDTH + GL_FORM * (form), symmetry, false},               \
    {name "_64_", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, false},                   \
    {"scipy_" name "_", decoder, dtype, GL_LP64 + GL_FORM * (form), symmetry, false},              \
    {"scipy_" name "_64_", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, false},          \
    {name, decoder, dtype, GL_EITHER_WIDTH + GL_FORM * (form), symmetry, true},                    \
    {name "_64", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, true},                     \
    {capitals, decoder, dtype, GL_EITHER_WIDTH + GL_FORM * (form), symmetry, true},                \
    {capitals "_64", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, true}
#define CBLAS_NAMES(name, decoder, dtype, form, symmetry)                                          \
    {"cblas_" name, decoder, dtype, GL_EITHER_WIDTH + GL_FORM * (form), symmetry, false},          \
    {"cblas_" name "_64", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, false},           \
    {"cblas_" name "64_", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, false},           \
    {"scipy_cblas_" name, decoder, dtype, GL_LP64 + GL_FORM * (form), symmetry, false},            \
    {"scipy_cblas_" name "64_", decoder, dtype, GL_ILP64 + GL_FORM * (form), symmetry, false}
#define PRODUCT(name, capitals, dtype, symmetry)                                                   \
    FORTRAN_NAMES(name, capitals, &gl_fortran_product, dtype, 0, symmetry),                        \
    CBLAS_NAMES(name, &gl_cblas_product, dtype, 0, symmetry)
#define LAPACK(name, capitals, decoder)                                                            \
    FORTRAN_NAMES("s" name, "S" #capitals, decoder, GL_F32, GL_##capitals, GL_ASYMMETRIC),         \
    FORTRAN_NAMES("d" name, "D" #capitals, decoder, GL_F64, GL_##capitals, GL_ASYMMETRIC)
/* clang-format on */

static const gl_routine routines[] = {
    PRODUCT("sgemm", "SGEMM", GL_F32, GL_ASYMMETRIC),
    PRODUCT("dgemm", "DGEMM", GL_F64, GL_ASYMMETRIC),
    PRODUCT("cgemm", "CGEMM", GL_C64, GL_ASYMMETRIC),
    PRODUCT("zgemm", "ZGEMM", GL_C128, GL_ASYMMETRIC),
    PRODUCT("ssyrk", "SSYRK", GL_F32, GL_SYMMETRIC),
    PRODUCT("dsyrk", "DSYRK", GL_F64, GL_SYMMETRIC),
    PRODUCT("csyrk", "CSYRK", GL_C64, GL_SYMMETRIC),
    PRODUCT("zsyrk", "ZSYRK", GL_C128, GL_SYMMETRIC),
    PRODUCT("cherk", "CHERK", GL_C64, GL_HERMITIAN),
    PRODUCT("zherk", "ZHERK", GL_C128, GL_HERMITIAN),
    CBLAS_NAMES("strsm", &gl_solver, GL_F32, GL_CBLAS_TRSM, GL_ASYMMETRIC),
    CBLAS_NAMES("dtrsm", &gl_solver, GL_F64, GL_CBLAS_TRSM, GL_ASYMMETRIC),
    LAPACK("trsm", TRSM, &gl_solver),
    LAPACK("trtrs", TRTRS, &gl_solver),
    LAPACK("trtri", TRTRI, &gl_solver),
    LAPACK("potrf", POTRF, &gl_solver),
    LAPACK("potrs", POTRS, &gl_solver),
    LAPACK("posv", POSV, &gl_solver),
    LAPACK("potri", POTRI, &gl_solver),
    LAPACK("pocon", POCON, &gl_solver),
    LAPACK("getrf", GETRF, &gl_solver),
    LAPACK("getrs", GETRS, &gl_solver),
    LAPACK("gesv", GESV, &gl_solver),
    LAPACK("getri", GETRI, &gl_solver),
    LAPACK("gecon", GECON, &gl_solver),
    LAPACK("syev", SYEV, &gl_orthogonal),
    LAPACK("syevd", SYEVD, &gl_orthogonal),
    LAPACK("syevr", SYEVR, &gl_orthogonal),
    LAPACK("gesdd", GESDD, &gl_orthogonal),
    LAPACK("gesvd", GESVD, &gl_orthogonal),
    LAPACK("geqrf", GEQRF, &gl_orthogonal),
    LAPACK("orgqr", ORGQR, &gl_orthogonal),
    {0},
};

const gl_api gl_blas_api = {routines, .is_implementation = is_implementation};
