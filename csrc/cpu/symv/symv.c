/* symv in one pass over the triangle, along whichever axis is contiguous. The rows are cut into
 * bands of equal area, each of which adds into its own copy of the result. */
#include "cpu/symv/symv.h"

#include <math.h>
#include <string.h>

#include "core/caller.h"
#include "cpu/copy.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum {
    PASS_VECTORS = 16, /* share one pass over the matrix */
    STRIP_BYTES =
        2048, /* of each row of a strip that is copied, to stay in the first-level cache */
    IN_PLACE_VECTORS = 8, /* for more, an aligned copy of each strip pays */
    MOST_BANDS = 64,
    BAND_ROWS = 128, /* on average, at least: each band costs a vector to clear and add */
    POLL_PRODUCTS = 1 << 22,
    AT_ONCE_ROWS = 2 * BAND_ROWS, /* fewer make one band */
};

static bool is_loadable(const gl_gemm_problem *p) {
    gl_dtype sum = gl_gemm_sum_dtype(p);
    return (p->a.dtype == sum || sum == GL_F32) && (p->a.cs == 1 || p->a.rs == 1);
}

bool gl_is_small_symv(const gl_gemm_problem *p) {
    return p->n == 1 && p->m < AT_ONCE_ROWS && is_loadable(p);
}

void gl_plan_cpu_symv(const gl_gemm_problem *p, const gl_cpu *cpu, const char *kernel,
                      gl_cpu_symv_plan *plan) {
    bool reference = kernel && strcmp(kernel, "reference") == 0;
    *plan = (gl_cpu_symv_plan){
        .summary.kernel = reference ? "reference" : "strips",
        .summary.reason = kernel ? "asked for by name"
                                 : "each strip of the triangle is read once and used both ways",
        .reference = reference,
    };
    if (!reference && gl_is_small_symv(p)) return;
    int64_t size = gl_dtype_size(gl_gemm_sum_dtype(p)), vectors = gl_min(p->n, PASS_VECTORS);
    double cycles = (double)p->m * (double)p->m * (double)(size * (vectors + 3)) / 64;
    plan->threads = gl_threads_for(cycles, cpu);
    if (reference) return;
    plan->bands = 1; /* a power of two divides evenly among the usual thread counts */
    while (plan->bands < MOST_BANDS && 2 * plan->bands * BAND_ROWS <= p->m) plan->bands *= 2;
    plan->threads = (int)gl_min(plan->threads, plan->bands);
    plan->vector_bytes = gl_cpu_pitch(p->m * size);
    if (!is_loadable(p) || vectors > IN_PLACE_VECTORS)
        plan->strip_bytes = GL_CPU_STRIP_ROWS * STRIP_BYTES;
    plan->summary.workspace_bytes =
        (plan->bands + 1) * vectors * plan->vector_bytes + plan->threads * plan->strip_bytes;
}

typedef struct {
    const gl_cpu_symv_plan *plan;
    const gl_isa *isa;
    gl_matrix a; /* with its rows along memory */
    bool upper;  /* which triangle of that view holds the data */
    int64_t n, vectors;
    gl_matrix x, partials; /* a vector to a row, and a band to a matrix */
    char *strips;
} work;

/* The first `band` bands hold that share of the triangle's area. */
static int64_t first_row(const work *w, int64_t band) {
    if (band == w->plan->bands) return w->n;
    double share = (double)band / (double)w->plan->bands;
    int64_t row = (int64_t)((double)w->n * (w->upper ? 1 - sqrt(1 - share) : sqrt(share)));
    return row - row % GL_CPU_STRIP_ROWS;
}

/* Points the strip at some columns of its rows: in place, or converted into `scratch`. */
static void locate(const work *w, gl_strip *s, char *scratch, int64_t col, int64_t cols) {
    gl_matrix part = gl_matrix_at(w->a, 0, s->row, col);
    if (scratch) {
        gl_matrix copy = gl_dense_matrix(scratch, w->x.dtype, s->rows, cols);
        gl_copy_matrix(w->isa, copy, part, s->rows, cols);
        part = copy;
    }
    s->a = part.data, s->dtype = part.dtype, s->rs = part.rs, s->col = col, s->cols = cols;
}

static void run_band(void *context, int64_t band, int worker) {
    const work *w = context;
    const gl_sum_kernels *kernels = gl_kernels_for(w->isa, w->x.dtype);
    char *scratch = w->plan->strip_bytes ? w->strips + worker * w->plan->strip_bytes : NULL;
    gl_strip s = {.x = w->x.data,
                  .y = (char *)w->partials.data + band * w->partials.bs * gl_dtype_size(w->x.dtype),
                  .upper = w->upper,
                  .pitch = w->x.rs,
                  .vectors = w->vectors};
    memset(s.y, 0, w->vectors * w->plan->vector_bytes);
    /* A strip that is converted, or that several vectors use, has to stay in the cache. */
    bool is_kept = scratch || w->vectors > 1;
    int64_t step = is_kept ? STRIP_BYTES / gl_dtype_size(w->x.dtype) : w->n;
    int64_t height = is_kept ? GL_CPU_STRIP_ROWS : BAND_ROWS;
    int64_t lanes = w->isa->vector_bytes / gl_dtype_size(w->x.dtype);
    int64_t bottom = first_row(w, band + 1), unpolled = 0;

    for (s.row = first_row(w, band); s.row < bottom; s.row += height) {
        s.rows = gl_min(height, bottom - s.row);
        /* Starting on a whole register keeps the loads and stores of x and y aligned. */
        int64_t left = w->upper ? s.row & -lanes : 0, right = w->upper ? w->n : s.row + s.rows;
        for (int64_t col = left; col < right; col += step) {
            locate(w, &s, scratch, col, gl_min(step, right - col));
            kernels->strip(&s);
        }
        unpolled += s.rows * (right - left) * s.vectors;
        if (unpolled < POLL_PRODUCTS) continue;
        if (gl_task_is_cancelled()) return;
        unpolled = 0;
    }
}

/* Whether the data is the upper triangle when the matrix is viewed with its rows along memory. */
static bool is_upper(gl_matrix a) {
    return a.cs == 1 || (a.rs != 1 && gl_abs(a.cs) <= gl_abs(a.rs));
}

gl_status gl_cpu_small_symv(const gl_gemm_problem *p) {
    _Alignas(64) char x[AT_ONCE_ROWS * sizeof(double)], y[sizeof x];
    const gl_isa *isa = gl_isa_in_force();
    gl_dtype sum = gl_gemm_sum_dtype(p);
    bool upper = is_upper(p->a);
    gl_strip s = {p->a.data,    p->b.data,    y,
                  p->a.dtype,   upper,        .rs = upper ? p->a.rs : p->a.cs,
                  .vectors = 1, .rows = p->m, .cols = p->m};
    if (p->b.dtype != sum || p->b.rs != 1) {
        gl_copy_matrix(isa, gl_dense_matrix(x, sum, p->m, 1), p->b, p->m, 1);
        s.x = x;
    }
    memset(y, 0, gl_round_up(p->m * gl_dtype_size(sum), 64));
    gl_kernels_for(isa, sum)->strip(&s);
    gl_finish_column(isa, &p->epilogue, y, sum, p->m);
    return GL_OK;
}

/* One pass over the matrix, for the vectors from `first` on. */
static gl_status run_pass(const gl_gemm_problem *p, work *w, int64_t first) {
    w->vectors = gl_min(PASS_VECTORS, p->n - first);
    gl_copy_matrix(w->isa, w->x, gl_matrix_transposed(gl_matrix_at(p->b, 0, 0, first)), w->vectors,
                   p->m);
    GL_TRY(gl_parallel_for(w->plan->bands, w->plan->threads, run_band, w));
    gl_matrix partials =
        gl_dense_matrix(w->partials.data, w->x.dtype, w->plan->bands, w->partials.bs);
    GL_TRY(gl_add_partials(w->isa, partials, w->plan->bands, w->vectors * w->partials.rs,
                           w->plan->threads));
    gl_epilogue e = gl_epilogue_at(p->epilogue, 0, 0, first);
    e.c = gl_matrix_transposed(e.c);
    e.out = gl_matrix_transposed(e.out);
    gl_finish(w->isa, &e, w->partials, 1, w->vectors, p->m);
    return GL_OK;
}

static gl_status run_in_bands(const gl_gemm_problem *p, const gl_cpu_symv_plan *plan) {
    GL_CLEANUP(gl_return_scratch) char *scratch = NULL;
    GL_TRY(gl_take_scratch(plan->summary.workspace_bytes, &scratch));
    gl_dtype sum = gl_gemm_sum_dtype(p);
    bool upper = is_upper(p->a);
    gl_matrix vectors = gl_dense_matrix(scratch, sum, gl_min(p->n, PASS_VECTORS),
                                        plan->vector_bytes / gl_dtype_size(sum));
    work w = {.plan = plan,
              .isa = gl_isa_in_force(),
              .a = upper ? p->a : gl_matrix_transposed(p->a),
              .upper = upper,
              .n = p->m,
              .x = vectors,
              .partials = gl_matrix_at(vectors, 1, 0, 0),
              .strips = gl_matrix_at(vectors, 1 + plan->bands, 0, 0).data};
    for (int64_t first = 0; first < p->n; first += PASS_VECTORS) {
        if (first > 0) GL_TRY(gl_poll_interrupt());
        GL_TRY(run_pass(p, &w, first));
    }
    return GL_OK;
}

gl_status gl_cpu_symv(const gl_gemm_problem *p, const gl_cpu_symv_plan *plan) {
    if (plan->reference) return gl_cpu_reference(p, true, plan->threads);
    return gl_is_small_symv(p) ? gl_cpu_small_symv(p) : run_in_bands(p, plan);
}
