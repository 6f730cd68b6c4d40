/* The path of a call that reaches one of the drop-in's loops. It may or may not hold the GIL, and
 * never calls Python. */
#include "dropin/numpy/loops.h"

#include <stdlib.h>
#include <string.h>

#include "dropin/numpy/gains.h"
#include "dropin/numpy/repeat.h"
#include "dropin/state.h"
#include "dropin/submit.h"

int (*gl_numpy_threads)(void);

typedef struct {
    const gl_loop *loop;
    char **operands;
    const intptr_t *lengths, *steps;
    void *data;
    gl_tally_key key;    /* which has the shape */
    atomic_bool *doubts; /* as in gl_offer */
} loop_call;

/* Returns false if a stride is not a whole number of elements. A vector becomes a column. */
static bool describe(const loop_call *c, gl_matrix *const *matrices) {
    int count = 0, axes[GL_LOOP_OPERANDS] = {0};
    for (const char *letter = c->loop->signature; *letter; letter++) {
        count += *letter == ')';
        if (*letter >= 'a') axes[count]++;
    }
    int64_t size = gl_dtype_size(c->loop->dtype);
    const intptr_t *own = c->steps + count;
    for (int i = 0; i < count; own += axes[i++]) {
        int64_t bs = c->key.batch > 1 ? c->steps[i] : 0;
        int64_t rs = axes[i] > 0 ? own[0] : 0, cs = axes[i] > 1 ? own[1] : 0;
        if ((bs | rs | cs) % size) return false;
        *matrices[i] =
            (gl_matrix){c->operands[i], rs / size, cs / size, bs / size, .dtype = c->loop->dtype};
    }
    return true;
}

static bool decode_product(const loop_call *c, gl_gemm_problem *p) {
    *p = (gl_gemm_problem){c->key.m, c->key.n, c->key.k, c->key.batch, .epilogue.alpha = 1};
    return describe(c, (gl_matrix *[GL_LOOP_OPERANDS]){&p->a, &p->b, &p->epilogue.out});
}

static bool decode_linalg(const loop_call *c, gl_linalg_problem *p) {
    const gl_loop *loop = c->loop;
    int64_t m = c->key.m, n = c->key.n;
    *p = (gl_linalg_problem){
        loop->task,        .batch = c->key.batch, m, n, loop->is_full ? gl_max(m, n) : c->key.k,
        .part = loop->part};
    gl_matrix *matrices[GL_LOOP_OPERANDS];
    for (int i = 0; i < GL_LOOP_OPERANDS; i++) matrices[i] = gl_linalg_operand(p, loop->roles[i]);
    if (!describe(c, matrices)) return false;
    if (loop->is_upper) p->a = gl_matrix_transposed(p->a), p->out = gl_matrix_transposed(p->out);
    if (p->task == GL_SVD) gl_make_svd_tall(p);
    if (p->part == GL_TO_REFLECTORS) p->out = p->a, p->cols = n;
    /* NumPy does not check the number of reflectors that it is given. */
    return p->part != GL_FROM_REFLECTORS || c->lengths[loop->is_full ? 2 : 3] == gl_min(m, n);
}

/* The stack's, and one for each different letter. */
static int count_lengths(const char *signature) {
    int count = 1;
    for (const char *letter = signature; *letter; letter++)
        count += *letter >= 'a' && strchr(signature, *letter) == letter;
    return count;
}

/* Runs NumPy's loop on some of the matrices. It advances the addresses that it is given. */
static void pass_on(const loop_call *c, int64_t first, int64_t count) {
    char *operands[GL_LOOP_OPERANDS];
    intptr_t lengths[GL_LOOP_LENGTHS];
    memcpy(lengths, c->lengths, (size_t)count_lengths(c->loop->signature) * sizeof *lengths);
    lengths[0] = count;
    int i = 0;
    for (const char *letter = c->loop->signature; *letter; letter++)
        if (*letter == ')') operands[i] = c->operands[i] + first * c->steps[i], i++;
    c->loop->original(operands, lengths, c->steps, c->data);
}

/* Errors add up over the runs of matrices, as they do when NumPy itself cuts a stack. */
static void pass_on_doubts(const loop_call *c) {
    const bool *doubts = (const bool *)c->doubts, *end = doubts + c->key.batch;
    for (const bool *run, *after = doubts; (run = memchr(after, true, (size_t)(end - after)));) {
        if (!(after = memchr(run, false, (size_t)(end - run)))) after = end;
        pass_on(c, run - doubts, after - run);
    }
}

static void run_original(const void *context, bool only_the_rest) {
    const loop_call *c = context;
    if (!only_the_rest)
        pass_on(c, 0, c->key.batch);
    else if (c->doubts)
        pass_on_doubts(c);
}

/* It is not inlined, so that a small call does not pay for its stack frame. */
__attribute__((noinline)) static gl_verdict submit(loop_call *c, bool gains_on_cpu) {
    gl_linalg_problem linalg;
    gl_offer offer = {.operation = c->loop->is_product ? GL_OFFER_MATMUL : GL_OFFER_LINALG,
                      .always = gl_always_count > 0,
                      .threads = gl_numpy_threads ? gl_numpy_threads() : 0,
                      .gains_on_cpu = gains_on_cpu,
                      .linalg = &linalg};
    if (!(c->loop->is_product ? decode_product(c, &offer.problem) : decode_linalg(c, &linalg)))
        return gl_pass("its strides or lengths are irregular");
    if (!c->loop->is_product && !(c->doubts = calloc((size_t)c->key.batch, sizeof *c->doubts)))
        return gl_pass(GL_NO_ROOM);
    offer.doubts = c->doubts;
    gl_verdict verdict = gl_submit_from_host(&offer, (gl_original){c->key, run_original, c});
    if (verdict.taken) run_original(c, true);
    free(c->doubts);
    return verdict;
}

/* A solve's k is its number of right-hand sides, and a factorisation's its shorter side. */
static gl_tally_key key_of(const gl_loop *loop, const intptr_t *lengths) {
    gl_tally_key key = {loop->name, gl_dtype_name(loop->dtype), .m = lengths[1], lengths[1],
                        lengths[1], .batch = lengths[0]};
    if (loop->is_product)
        key.k = lengths[2], key.n = lengths[3];
    else if (loop->task >= GL_SVD)
        key.n = lengths[2], key.k = gl_min(key.m, key.n);
    else if (loop->task == GL_SOLVE)
        key.k = loop->has_vector ? 1 : lengths[2];
    return key;
}

/* LAPACK has little to reduce in a diagonal matrix. The first column and the subdiagonal of a
 * stack's two ends stand for it. */
static bool looks_diagonal(const loop_call *c) {
    enum { LEAST_SIDE = 12 };
    gl_linalg_problem p;
    gl_linalg_task task = c->loop->task;
    if (c->loop->is_product || task < GL_EIGH || c->key.k < LEAST_SIDE || !decode_linalg(c, &p))
        return false;
    for (int end = 0; end < 2; end++) {
        const double *a = (const double *)p.a.data + end * (p.batch - 1) * p.a.bs;
        for (int64_t i = 1; i < p.m; i++)
            if (a[i * p.a.rs + (gl_min(i, p.n) - 1) * p.a.cs] != 0 || a[i * p.a.rs] != 0)
                return false;
    }
    return true;
}

/* After SYRK, NumPy mirrors the triangle of x @ x.T on one thread. Out of the cache, that takes
 * longer than several threads need for a few terms each. */
static bool is_mostly_mirroring(const gl_loop *loop, char *const *operands, const intptr_t *lengths,
                                const intptr_t *steps) {
    enum { LEAST_SIDE = 2048, LEAST_THREADS = 4, TERMS_A_THREAD = 32 };
    if (lengths[1] < LEAST_SIDE || lengths[3] != lengths[1] || operands[0] != operands[1] ||
        steps[3] != steps[6] || steps[4] != steps[5] || gl_dtype_is_complex(loop->dtype))
        return false;
    intptr_t threads = gl_numpy_threads ? gl_numpy_threads() : 0;
    return threads >= LEAST_THREADS && lengths[2] > 1 && lengths[2] <= TERMS_A_THREAD * threads;
}

/* Returns whether the call is done. NumPy gives any product but float16's to BLAS, where it is
 * offered and counted, unless it is offered here or is a stack of tiny matrices. */
static bool intercept(const gl_loop *loop, char **operands, const intptr_t *lengths,
                      const intptr_t *steps, void *data) {
    enum { UNHOOKED_BATCH = 4, UNHOOKED_TERMS = 1 << 15 };
    bool reaches_blas = loop->is_product && loop->dtype != GL_F16;
    if (!gl_start_count) return false;
    bool is_single = reaches_blas && lengths[0] == 1;
    if (is_single && !is_mostly_mirroring(loop, operands, lengths, steps)) return false;
    loop_call c = {loop, operands, lengths, steps, data, key_of(loop, lengths), .doubts = 0};
    double size = gl_shape_size(&c.key);
    if (size == 0 || size > 0x1p60) return false;
    bool gains_on_cpu = is_single || (gl_gains_on_cpu(loop, &c.key) && !looks_diagonal(&c));
    bool is_offered = gains_on_cpu || gl_always_count || gl_may_gain_on_gpu(loop, &c.key);
    bool is_unhooked = !is_offered && reaches_blas;
    if (is_unhooked &&
        (c.key.batch < UNHOOKED_BATCH || c.key.m * c.key.n * c.key.k > UNHOOKED_TERMS))
        return false;
    gl_verdict verdict = is_offered ? submit(&c, gains_on_cpu) : gl_pass(GL_NUMPY_IS_AS_FAST);
    c.key.why = verdict.why, c.key.taken = verdict.taken;
    gl_thread *thread = gl_this_thread();
    if (!thread) return verdict.taken;
    gl_count(thread, c.key, 0);
    if (!is_unhooked || thread->runs_original) return verdict.taken;
    gl_multiply_unhooked(thread, loop, operands, lengths, steps, data);
    return true;
}

/* numpy.linalg computes float32 in float64. NumPy 2.0 has two ufuncs where later releases have one
 * svd or qr_r_raw; each pair shares its loops. */
/* clang-format off */
#define PRODUCT(dtype) "matmul", "numpy.matmul", "(n?,k),(k,m?)->(n?,m?)", dtype, .is_product = true
#define LINALG(attribute, name, signature, task, ...)                                              \
    attribute, "numpy.linalg." name, signature, GL_F64, false, task, .roles = {A, __VA_ARGS__}
enum { A = GL_LINALG_A, B = GL_LINALG_B, OUT = GL_LINALG_OUT, VALUES = GL_LINALG_VALUES,
       RIGHT = GL_LINALG_RIGHT };
#define LOOPS(ROW)                                                                                 \
    ROW(0, PRODUCT(GL_F16))                                                                        \
    ROW(1, PRODUCT(GL_F32))                                                                        \
    ROW(2, PRODUCT(GL_F64))                                                                        \
    ROW(3, PRODUCT(GL_C64))                                                                        \
    ROW(4, PRODUCT(GL_C128))                                                                       \
    ROW(5, LINALG("solve", "solve", "(m,m),(m,n)->(m,n)", GL_SOLVE, B, OUT))                       \
    ROW(6, LINALG("solve1", "solve", "(m,m),(m)->(m)", GL_SOLVE, B, OUT), .has_vector = true)      \
    ROW(7, LINALG("inv", "inv", "(m, m)->(m, m)", GL_INV, OUT))                                    \
    ROW(8, LINALG("det", "det", "(m,m)->()", GL_DET, OUT))                                         \
    ROW(9, LINALG("slogdet", "slogdet", "(m,m)->(),()", GL_DET, OUT, VALUES))                      \
    ROW(10, CHOLESKY("cholesky_lo"))                                                               \
    ROW(11, CHOLESKY("cholesky_up"), .is_upper = true)                                             \
    ROW(12, EIGH("eigh_lo"))                                                                       \
    ROW(13, EIGH("eigh_up"), .is_upper = true)                                                     \
    ROW(14, EIGVALSH("eigvalsh_lo"))                                                               \
    ROW(15, EIGVALSH("eigvalsh_up"), .is_upper = true)                                             \
    ROW(16, LINALG("svd", "svd", "(m,n)->(p)", GL_SVD, VALUES))                                    \
    ROW(17, LINALG("svd_m", "svd", "(m,n)->(m)", GL_SVD, VALUES))                                  \
    ROW(18, SVD("svd_s", "(m,n)->(m,p),(p),(p,n)"))                                                \
    ROW(19, SVD("svd_m_s", "(m,n)->(m,m),(m),(m,n)"))                                              \
    ROW(20, SVD("svd_f", "(m,n)->(m,m),(p),(n,n)"), .is_full = true)                               \
    ROW(21, SVD("svd_m_f", "(m,n)->(m,m),(m),(n,n)"), .is_full = true)                             \
    ROW(22, REFLECTORS("qr_r_raw", "(m,n)->(p)"))                                                  \
    ROW(23, REFLECTORS("qr_r_raw_m", "(m,n)->(m)"))                                                \
    ROW(24, Q("qr_reduced", "(m,n),(k)->(m,k)"))                                                   \
    ROW(25, Q("qr_complete", "(m,n),(n)->(m,m)"), .is_full = true)
#define CHOLESKY(attribute) LINALG(attribute, "cholesky", "(m,m)->(m,m)", GL_CHOLESKY, OUT)
#define EIGH(attribute) LINALG(attribute, "eigh", "(m,m)->(m),(m,m)", GL_EIGH, VALUES, RIGHT)
#define EIGVALSH(attribute) LINALG(attribute, "eigvalsh", "(m,m)->(m)", GL_EIGH, VALUES)
#define SVD(attribute, signature) LINALG(attribute, "svd", signature, GL_SVD, OUT, VALUES, RIGHT)
#define REFLECTORS(attribute, signature)                                                           \
    LINALG(attribute, "qr", signature, GL_QR, VALUES), .part = GL_TO_REFLECTORS
#define Q(attribute, signature)                                                                    \
    LINALG(attribute, "qr", signature, GL_QR, VALUES, OUT), .part = GL_FROM_REFLECTORS

/* NumPy tells a loop nothing by which to know its row, so each row has a function of its own. */
#define REPLACEMENT(row, ...)                                                                      \
    static void loop_##row(char **operands, const intptr_t *lengths, const intptr_t *steps,        \
                           void *data) {                                                           \
        if (!intercept(&gl_loops[row], operands, lengths, steps, data))                            \
            gl_loops[row].original(operands, lengths, steps, data);                                \
    }
#define LOOP(row, ...) [row] = {loop_##row, __VA_ARGS__},
LOOPS(REPLACEMENT)
gl_loop gl_loops[] = {LOOPS(LOOP) {0}};
/* clang-format on */
