#include "cuda/plan.h"

#include <inttypes.h>
#include <string.h>

#include "core/normalise.h"
#include "cuda/tuning/timing.h"

#define ONLY(name) (1U << GL_FAMILY_##name)
#define OWN_NAME(name, ...) {#name, ONLY(name), false},

#define IF_COMPLEX(name, kind, regimes, traits) | ((traits) & GL_TAKES_COMPLEX ? ONLY(name) : 0)
#define IF_ALIKE(name, kind, regimes, traits) | ((traits) & GL_SUMS_ALIKE ? ONLY(name) : 0)

static const unsigned take_complex = 0 GL_FAMILIES(IF_COMPLEX), sum_alike = 0 GL_FAMILIES(IF_ALIKE);

/* A name stands for the first of its families that takes the product. */
typedef struct {
    const char *name;
    unsigned families;
    bool only_tiny;
} kernel_name;

static const kernel_name names[] = {
    GL_FAMILIES(OWN_NAME) /* and the aliases: */
    {"tiny", ONLY(short_k) | ONLY(direct), true},
    {"tall", ONLY(short_k), false},
    {"gram", ONLY(long_k), false},
    {"thin", ONLY(few_rows) | ONLY(long_k), false},
    {0},
};

static const kernel_name *look_up(const char *kernel) {
    const kernel_name *row = names;
    while (row->name && strcmp(row->name, kernel) != 0) row++;
    return row;
}

const char *gl_gpu_kernel_name(int index) {
    return (size_t)index < sizeof names / sizeof *names ? names[index].name : 0;
}

static void fold_batch(gl_gemm_problem *p) {
    if (p->batch == 1 || gl_fold_batch(p)) return;
    gl_gemm_problem mirror = gl_gemm_transposed(p);
    if (gl_fold_batch(&mirror)) *p = gl_gemm_transposed(&mirror);
}

/* Notes that `family` takes the product as `bid` says, and returns whether the choice is made. */
static bool settle(gl_gemm_plan *best, gl_gemm_plan *bid, gl_family family) {
    bool predicts = bid->summary.microseconds > 0;
    bid->family = family;
    if (bid != best && predicts && bid->summary.microseconds < best->summary.microseconds) {
        bid->problem = best->problem, bid->in_steps = false;
        *best = *bid;
    }
    return !predicts;
}

static void choose(unsigned families, const gl_gpu *gpu, gl_regime regime, gl_gemm_plan *best) {
    gl_gemm_plan spare, *bid = best;
#define OFFER(name, kind, regimes, traits)                                                         \
    if (families & ONLY(name) && regime & ((regimes) | GL_FORCED) &&                               \
        gl_plan_##name(&best->problem, gpu, regime, &bid->name, &bid->summary)) {                  \
        if (settle(best, bid, GL_FAMILY_##name)) return;                                           \
        spare.summary = (gl_summary){0}, bid = &spare;                                             \
    }
    GL_FAMILIES(OFFER)
}

/* Offers it as it is, to those of the families that are `able`. */
static gl_status plan_among(unsigned able, const gl_gemm_problem *p, const gl_gpu *gpu,
                            const char *kernel, gl_gemm_plan *plan) {
    gl_summary *summary = &plan->summary;
    *summary = (gl_summary){0};
    plan->problem = *p;
    plan->family = GL_NO_FAMILY;
    plan->in_steps = false;
    if (p->k == 0) {
        summary->kernel = "epilogue";
        summary->reason = "k or alpha is 0, so nothing is multiplied";
        return GL_OK;
    }
    if (kernel) {
        const kernel_name *row = look_up(kernel);
        if (!row->only_tiny || gl_is_tiny(p)) choose(row->families & able, gpu, GL_FORCED, plan);
    } else {
        fold_batch(&plan->problem);
        choose(able, gpu, gl_regime_of(&plan->problem, gpu), plan);
    }
    if (plan->family == GL_NO_FAMILY)
        return GL_FAIL(GL_BAD_VALUE,
                       "kernel '%s' cannot compute this %" PRId64 " x %" PRId64 " x %" PRId64
                       " product of %s and %s: %s; use kernel='auto'",
                       kernel ? kernel : "auto", p->m, p->n, p->k, gl_dtype_name(p->a.dtype),
                       gl_dtype_name(p->b.dtype),
                       summary->reason ? summary->reason : "it is made for other shapes or types");
    if (kernel && !summary->reason) summary->reason = "it was asked for";
    summary->kernel = names[plan->family].name;
    return GL_OK;
}

static gl_status plan_whole(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                            gl_gemm_plan *plan) {
    return plan_among(gl_is_complex(p) ? take_complex : ~0U, p, gpu, kernel, plan);
}

/* Adding up a method's steps. */

typedef struct {
    gl_gemm_plan *plan;
    double largest, passes; /* the work of a product, and microseconds */
    bool predicted;         /* every product's time */
} tally;

static gl_status count_product(gl_steps *s, const gl_gemm_problem *p) {
    tally *t = s->context;
    gl_gemm_plan step;
    GL_TRY(gl_plan_gemm(p, &s->gpu, s->kernel, &step));
    gl_summary *total = &t->plan->summary;
    int64_t bytes = s->workspace - GL_UNALLOCATED + step.summary.workspace_bytes;
    total->library_bytes =
        gl_max(total->workspace_bytes + total->library_bytes, bytes + step.summary.library_bytes);
    total->workspace_bytes = gl_max(total->workspace_bytes, bytes);
    total->library_bytes -= total->workspace_bytes;
    total->microseconds += step.summary.microseconds;
    t->predicted &= step.summary.microseconds > 0;
    double work = (double)p->batch * (double)p->m * (double)p->n * (double)p->k;
    if (work <= t->largest) return GL_OK;
    t->largest = work;
    t->plan->family = step.family;
    total->kernel = step.summary.kernel;
    total->triangular = step.summary.triangular;
    return GL_OK;
}

static gl_status count_pass(gl_steps *s, const gl_gemm_problem *p, const gl_sums *sums) {
    int64_t size = gl_dtype_size(sums->values.dtype) * (sums->twin ? 2 : 1) +
                   gl_dtype_size(p->epilogue.out.dtype) * (sums->out_twin ? 2 : 1);
    double bytes = (double)p->batch * (double)p->m * (double)p->n * (double)size;
    ((tally *)s->context)->passes +=
        gl_pass_microseconds(1, p->triangle ? bytes / 2 : bytes, s->gpu.tuning);
    return GL_OK;
}

/* Sets `passes` to their time, unless it is null. */
static gl_status plan_steps(gl_method *method, const gl_gemm_problem *p, const gl_gpu *gpu,
                            const char *kernel, gl_gemm_plan *plan, double *passes) {
    tally t = {plan, .predicted = true};
    plan->summary = (gl_summary){0};
    GL_TRY(method(&(gl_steps){count_product, count_pass, &t, kernel, *gpu, GL_UNALLOCATED}, p));
    plan->summary.microseconds = t.predicted ? plan->summary.microseconds + t.passes : 0;
    plan->problem = *p;
    plan->in_steps = true;
    plan->steps = (gl_steps_plan){method, kernel, *gpu};
    if (passes) *passes = t.passes;
    return GL_OK;
}

/* The one kernel that takes any product, and needs no memory. */
static gl_status plan_without_room(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                                   gl_gemm_plan *plan) {
    if (kernel)
        return GL_FAIL(
            GL_BAD_VALUE,
            "kernel '%s' cannot compute this product within the memory limit; use kernel='auto'",
            kernel);
    bool tiled_will_do = !gl_is_complex(p) && !p->triangle;
    GL_TRY(plan_whole(p, gpu, tiled_will_do ? "tiled" : "reference", plan));
    plan->summary.reason = "the memory limit leaves no room for a faster way";
    return GL_OK;
}

/* Choosing between a whole product and steps. */

static bool real_form_wins(const gl_gemm_plan *real, double passes, const gl_gemm_plan *library,
                           const gl_gpu *gpu) {
    const gl_gemm_problem *p = &library->problem;
    bool halves_the_work = !gl_dtype_is_complex(p->a.dtype) || !gl_dtype_is_complex(p->b.dtype);
    if (real->family == GL_FAMILY_tiled) return false;
    if (real->family == GL_FAMILY_cublas && !halves_the_work) return false;
    if (real->summary.microseconds > 0)
        return real->summary.microseconds < library->summary.microseconds;
    return 2 * passes < gl_library_microseconds(p, gpu);
}

static gl_status plan_complex(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                              gl_gemm_plan *plan) {
    bool has_whole = plan_whole(p, gpu, kernel, plan) == GL_OK;
    if (has_whole && (kernel || plan->family != GL_FAMILY_cublas)) return GL_OK;
    gl_gemm_plan real;
    double passes;
    gl_status status =
        plan_steps(gl_complex_steps, has_whole ? &plan->problem : p, gpu, kernel, &real, &passes);
    if (has_whole && (status != GL_OK || !real_form_wins(&real, passes, plan, gpu))) return GL_OK;
    if (status != GL_OK)
        return status == GL_NO_MEMORY ? plan_without_room(p, gpu, kernel, plan) : status;
    *plan = real;
    plan->summary.reason = "a complex product is a real one of twice the size";
    return GL_OK;
}

static gl_status plan_asymmetric(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                                 gl_gemm_plan *plan) {
    GL_TRY((gl_is_complex(p) ? plan_complex : plan_whole)(p, gpu, kernel, plan));
    if (p->triangle != GL_UPPER || gl_diagonal_side(p, gpu) == p->n) return GL_OK;
    gl_gemm_plan blocks;
    if (plan_steps(gl_triangle_steps, p, gpu, kernel, &blocks, 0) != GL_OK ||
        (plan->summary.microseconds > 0 &&
         plan->summary.microseconds <= blocks.summary.microseconds))
        return GL_OK;
    *plan = blocks;
    plan->summary.triangular = true;
    return GL_OK;
}

static gl_status plan_symmetric(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                                gl_gemm_plan *plan) {
    if (kernel && look_up(kernel)->families == ONLY(reference))
        return plan_whole(p, gpu, kernel, plan);
    gl_status status = plan_steps(gl_symmetric_steps, p, gpu, kernel, plan, 0);
    if (status == GL_NO_MEMORY) return plan_without_room(p, gpu, kernel, plan);
    GL_TRY(status);
    gl_gemm_plan whole;
    if (!gl_is_complex(p) && !p->triangle &&
        plan_among(sum_alike, p, gpu, kernel, &whole) == GL_OK &&
        (whole.summary.microseconds > 0
             ? whole.summary.microseconds < plan->summary.microseconds
             : whole.family == plan->family && !plan->summary.triangular)) {
        *plan = whole;
        return GL_OK;
    }
    plan->summary.reason = plan->summary.triangular
                               ? "the product is symmetric, so one triangle is computed"
                               : "the product is symmetric, so both triangles get the same sums";
    return GL_OK;
}

gl_status gl_plan_gemm(const gl_gemm_problem *p, const gl_gpu *gpu, const char *kernel,
                       gl_gemm_plan *plan) {
    return (p->k == 0     ? plan_whole
            : p->symmetry ? plan_symmetric
                          : plan_asymmetric)(p, gpu, kernel, plan);
}
