#include "dropin/cublas/solvers.h"

#include <cublas_api.h>
#include <string.h>

#include "cuda/vendor/data_type.h"

typedef struct {
    /* A letter for each argument after the handle.
     *   options     Side, Uplo, Trans, Diag, Job; and `t`, a type
     *   lengths     m, n, k; `r` right-hand sides; `#` matrices; `w` of a workspace
     *   arrays      A, B, C and V, with leading dimensions a, b, c and v; Pivots; `E` for values
     *   info        `I` for each matrix, `i` for the call, and `h` for the call, in host memory
     *   the rest    `*` is alpha, and `_` is not read */
    const char *arguments;
    gl_linalg_task task;
    bool is_listed; /* each array but the pivots is one of addresses */
    gl_qr_part part;
    bool overlooks_nan; /* as the original is seen to */
} form;

static const form forms[] = {
    [GL_GPU_TRSM] = {"SUTDmn*AaBb", .task = GL_SOLVE_TRIANGULAR},
    [GL_GPU_TRSM_BATCHED] = {"SUTDmn*AaBb#", GL_SOLVE_TRIANGULAR, .is_listed = true},
    [GL_GPU_POTRF] = {"UnAa_wI", .task = GL_CHOLESKY},
    [GL_GPU_XPOTRF] = {"_UntAat____I", .task = GL_CHOLESKY},
    [GL_GPU_POTRF_BATCHED] = {"UnAaI#", GL_CHOLESKY, true, .overlooks_nan = true},
    [GL_GPU_POTRS] = {"UnrAaBbi", .task = GL_CHO_SOLVE},
    [GL_GPU_XPOTRS] = {"_UnrtAatBbi", .task = GL_CHO_SOLVE},
    [GL_GPU_POTRS_BATCHED] = {"UnrAaBbi#", GL_CHO_SOLVE, .is_listed = true},
    [GL_GPU_GETRF] = {"mnAa_PI", .task = GL_LU_FACTOR},
    [GL_GPU_XGETRF] = {"_mntAaPt____I", .task = GL_LU_FACTOR},
    [GL_GPU_GETRF_BATCHED] = {"nAaPI#", GL_LU_FACTOR, .is_listed = true},
    [GL_GPU_GETRS] = {"TnrAaPBbi", .task = GL_LU_SOLVE},
    [GL_GPU_XGETRS] = {"_TnrtAaPtBbi", .task = GL_LU_SOLVE},
    [GL_GPU_GETRS_BATCHED] = {"TnrAaPBbh#", GL_LU_SOLVE, .is_listed = true},
    [GL_GPU_GETRI_BATCHED] = {"nAaPCcI#", GL_LU_SOLVE, .is_listed = true},
    [GL_GPU_MATINV_BATCHED] = {"nAaCcI#", GL_INV, .is_listed = true},
    [GL_GPU_SYEVD] = {"JUnAaE_wI", .task = GL_EIGH},
    [GL_GPU_XSYEVD] = {"_JUntAatEt____I", .task = GL_EIGH},
    [GL_GPU_SYEVJ_BATCHED] = {"JUnAaE_wI_#", GL_EIGH, .overlooks_nan = true},
    [GL_GPU_XSYEV_BATCHED] = {"_JUntAatEt____I#", .task = GL_EIGH},
    [GL_GPU_GESVDJ_BATCHED] = {"JmnAaECcVv_wI_#", GL_SVD, .overlooks_nan = true},
    [GL_GPU_GEQRF] = {"mnAaE_wi", GL_QR, .part = GL_TO_REFLECTORS},
    [GL_GPU_XGEQRF] = {"_mntAatEt____i", GL_QR, .part = GL_TO_REFLECTORS},
    [GL_GPU_GEQRF_BATCHED] = {"mnAaEh#", GL_QR, true, GL_TO_REFLECTORS},
    [GL_GPU_ORGQR] = {"mnkAaE_wi", GL_QR, .part = GL_FROM_REFLECTORS},
};

enum { LETTERS = 'z' - '#' + 1 };

/* Each argument, under its letter. One that the routine lacks is 0, unless it has a default. */
typedef struct {
    intptr_t of[LETTERS];
    bool has[LETTERS];
    const form *form;
    gl_dtype dtype;
} arguments;

#define ARG(letter) (x->of[(letter) - '#'])

static bool has(const arguments *x, char letter) { return x->has[letter - '#']; }

/* Returns false if its types differ, or are not float32 or float64. */
static bool read_arguments(gl_blas_call *call, arguments *x) {
    unsigned flags = call->routine->flags;
    *x = (arguments){.form = &forms[flags / GL_GPU_FORM], .dtype = call->routine->dtype};
    ARG('#') = 1, ARG('t') = -1;
    bool types_agree = true;
    for (const char *letter = x->form->arguments; *letter; letter++) {
        intptr_t word = gl_next(&call->arguments);
        if (strchr(flags & GL_ILP64 ? "SUTDJt" : "SUTDJtmnkr#wabcv", *letter)) word = (int32_t)word;
        if (*letter == 't' && ARG('t') >= 0) types_agree &= word == ARG('t');
        ARG(*letter) = word, x->has[*letter - '#'] = true;
    }
    if (!has(x, 'm')) ARG('m') = ARG('n');
    if (!has(x, 't')) return true;
    x->dtype = ARG('t') == CUDA_R_64F ? GL_F64 : GL_F32;
    return types_agree && ARG('t') == gl_cuda_type(x->dtype);
}

/* Of an array that the routine has. */
static gl_matrix matrix(const arguments *x, char letter, int64_t cols) {
    int64_t ld = ARG(letter + 'a' - 'A');
    bool is_strided = ARG('#') > 1 && !x->form->is_listed;
    return (gl_matrix){(void *)ARG(letter), 1, ld, is_strided ? ld * cols : 0, .dtype = x->dtype};
}

static gl_matrix vector(const arguments *x, char letter, int64_t length, gl_dtype dtype) {
    return (gl_matrix){(void *)ARG(letter), 1, 0, ARG('#') > 1 ? length : 0, .dtype = dtype};
}

/* The original reports whatever this refuses. */
static const char *check(const arguments *x) {
    int64_t m = ARG('m'), n = ARG('n'), side = ARG('S') == CUBLAS_SIDE_RIGHT ? n : m;
    gl_linalg_task task = x->form->task;
    bool skips_vectors = task == GL_SVD && !ARG('J');
    if ((uintptr_t)(ARG('S') | ARG('U') | ARG('D') | ARG('J')) > 1 ||
        (uintptr_t)ARG('T') > CUBLAS_OP_C ||
        (m | n | ARG('k') | ARG('r') | ARG('#') | ARG('w')) < 0)
        return GL_ILLEGAL;
    if (!m || !n || !ARG('#') || (has(x, 'r') && !ARG('r')) || (has(x, 'k') && !ARG('k')))
        return GL_EMPTY;
    if (has(x, 'P') && !ARG('P')) return "it has no pivots";
    for (const char *letter = skips_vectors ? "AEI" : "ABCVEIih*"; *letter; letter++)
        if (has(x, *letter) && !ARG(*letter)) return GL_ILLEGAL;
    if (ARG('a') < side || (has(x, 'b') && ARG('b') < m) || (has(x, 'c') && ARG('c') < m) ||
        (has(x, 'v') && ARG('v') < n) || (has(x, 'k') && (n > m || ARG('k') > n)) ||
        (task == GL_INV && n > GL_STACK_SIDE) ||
        (task == GL_CHO_SOLVE && x->form->is_listed && ARG('r') != 1))
        return GL_ILLEGAL;
    int64_t longest =
        gl_max(gl_max(gl_max(m, n), gl_max(ARG('r'), ARG('#'))), gl_max(ARG('a'), ARG('b')));
    double elements =
        (double)ARG('#') * (double)gl_max(ARG('a'), ARG('b')) * (double)gl_max(n, ARG('r'));
    if (longest > INT32_MAX || elements > 0x1p48 || (task != GL_QR && side > GL_LONGEST_SQUARE))
        return GL_TOO_LARGE;
    return 0;
}

/* x a = b becomes a' x' = b'. */
static void describe_trsm(const arguments *x, gl_linalg_problem *p) {
    bool on_right = ARG('S') == CUBLAS_SIDE_RIGHT, flips = (ARG('T') != CUBLAS_OP_N) != on_right;
    p->m = p->n = ARG(on_right ? 'n' : 'm'), p->cols = ARG(on_right ? 'm' : 'n');
    p->upper = (ARG('U') == CUBLAS_FILL_MODE_UPPER) != flips;
    p->unit_diagonal = ARG('D') == CUBLAS_DIAG_UNIT;
    if (flips) p->a = gl_matrix_transposed(p->a);
    if (on_right) p->b = gl_matrix_transposed(p->b);
}

static gl_linalg_problem describe(const arguments *x, bool is_ilp64) {
    const form *f = x->form;
    int64_t m = ARG('m'), n = ARG('n'), shorter = gl_min(m, n);
    gl_linalg_problem p = {f->task,
                           .batch = ARG('#'),
                           m,
                           n,
                           has(x, 'r')        ? ARG('r')
                           : has(x, 'C')      ? m
                           : f->task == GL_QR ? n
                                              : 0,
                           .part = f->part,
                           .a = matrix(x, 'A', n),
                           .b = matrix(x, 'B', 0),
                           .values = vector(x, 'E', f->is_listed ? 0 : shorter, x->dtype),
                           .pivots = vector(x, 'P', shorter, is_ilp64 ? GL_I64 : GL_I32),
                           .info = vector(x, has(x, 'I') ? 'I' : 'i', has(x, 'I'), GL_I32),
                           .as_lapack = true,
                           .is_transposed = f->task == GL_LU_SOLVE && ARG('T') != CUBLAS_OP_N,
                           .overlooks_nan = f->overlooks_nan};
    if (f->task == GL_EIGH && ARG('J')) p.right = p.a;
    if (f->task == GL_SOLVE_TRIANGULAR)
        describe_trsm(x, &p);
    else if (p.is_transposed || ARG('U') == CUBLAS_FILL_MODE_UPPER)
        p.a = gl_matrix_transposed(p.a);
    if (f->task != GL_EIGH && (f->task != GL_SVD || ARG('J')))
        p.out = has(x, 'B') ? p.b : has(x, 'C') ? matrix(x, 'C', m) : p.a;
    if (f->task == GL_SVD) {
        if (ARG('J')) p.right = gl_matrix_transposed(matrix(x, 'V', n));
        gl_make_svd_tall(&p);
        p.cols = p.m;
    }
    if (has(x, 'k')) p.n = ARG('k');
    for (int role = 0; f->is_listed && role <= GL_LINALG_VALUES; role++)
        if (gl_linalg_operand(&p, role)->data) p.listed |= 1u << role;
    return p;
}

gl_verdict gl_handle_gpu_solver(gl_blas_call *call, gl_handle_reader *read_handle, int failure) {
    arguments all, *x = &all;
    gl_handle_facts facts = {.handle = (void *)gl_next(&call->arguments)};
    bool has_types = read_arguments(call, x);
    call->type = has_types ? gl_dtype_name(x->dtype) : "other";
    call->m = ARG('m'), call->n = ARG('n'), call->batch = ARG('#');
    call->k = has(x, 'r')                ? ARG('r')
              : has(x, 'k')              ? ARG('k')
              : has(x, 'S') && !ARG('S') ? ARG('m')
                                         : ARG('n');
    facts.dtype = x->dtype, facts.has_scalar = has(x, '*');
    const char *why = has_types ? check(x) : GL_UNKNOWN_TYPES;
    if (why || (why = read_handle(call, &facts))) return gl_pass(why);
    if (ARG('*') && !gl_scalar_is(gl_scalar_at((void *)ARG('*'), x->dtype), 1))
        return gl_pass("alpha is not 1");

    gl_linalg_problem p = describe(x, call->routine->flags & GL_ILP64);
    if (facts.allows_tf32 && !call->always && p.task == GL_SOLVE_TRIANGULAR && p.n > GL_STACK_SIDE)
        return gl_pass("TF32 was asked for");
    gl_offer offer = {.operation = GL_OFFER_LINALG, call->always, facts.stream, .linalg = &p};
    gl_verdict verdict = gl_submit_from_gpu(&offer, gl_original_of(call));
    call->result = verdict.failed ? failure : 0;
    if (verdict.taken && ARG('h')) *(int *)ARG('h') = 0;
    return verdict;
}
