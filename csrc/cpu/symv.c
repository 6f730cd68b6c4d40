/* symv in one pass over the triangle, along whichever axis is contiguous. The rows are cut into
 * slices of equal area, each of which adds into its own copy of the result. */
#include <math.h>
#include <string.h>

#include "core/caller.h"
#include "cpu/copy.h"
#include "cpu/cpu.h"
#include "cpu/epilogue.h"
#include "cpu/routes.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

enum { POLL_PRODUCTS = 1 << 22 };

typedef struct {
    const gl_cpu_symv_plan *plan;
    const gl_isa *isa;
    gl_matrix a; /* with its rows along memory */
    bool upper;  /* which triangle of that view holds the data */
    int64_t n, vectors;
    gl_matrix x, partials; /* a vector to a row, and a slice to a matrix */
    char *strips;
} work;

/* The first `slice` slices hold that share of the triangle's area. */
static int64_t first_row(const work *w, int64_t slice) {
    if (slice == w->plan->slices) return w->n;
    double share = (double)slice / (double)w->plan->slices;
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

static void run_slice(void *context, int64_t slice, int worker) {
    const work *w = context;
    const gl_sum_kernels *kernels = gl_kernels_for(w->isa, w->x.dtype);
    char *scratch = w->plan->strip_bytes ? w->strips + worker * w->plan->strip_bytes : NULL;
    gl_strip s = {.x = w->x.data,
                  .y =
                      (char *)w->partials.data + slice * w->partials.bs * gl_dtype_size(w->x.dtype),
                  .upper = w->upper,
                  .pitch = w->x.rs,
                  .vectors = w->vectors};
    memset(s.y, 0, w->vectors * w->plan->vector_bytes);
    /* A strip that is converted, or that several vectors use, has to stay in the cache. */
    int64_t step =
        scratch || w->vectors > 1 ? GL_CPU_STRIP_BYTES / gl_dtype_size(w->x.dtype) : w->n;
    int64_t lanes = w->isa->vector_bytes / gl_dtype_size(w->x.dtype);
    int64_t bottom = first_row(w, slice + 1), unpolled = 0;

    for (s.row = first_row(w, slice); s.row < bottom; s.row += GL_CPU_STRIP_ROWS) {
        s.rows = gl_min(GL_CPU_STRIP_ROWS, bottom - s.row);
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

/* One pass over the matrix, for the vectors from `first` on. */
static gl_status run_pass(const gl_symv_problem *p, work *w, int64_t first) {
    w->vectors = gl_min(GL_CPU_SYMV_VECTORS, p->r - first);
    gl_copy_matrix(w->isa, w->x, gl_matrix_transposed(gl_matrix_at(p->x, 0, 0, first)), w->vectors,
                   p->n);
    GL_TRY(gl_parallel_for(w->plan->slices, w->plan->threads, run_slice, w));
    gl_matrix slices =
        gl_dense_matrix(w->partials.data, w->x.dtype, w->plan->slices, w->partials.bs);
    GL_TRY(gl_add_slices(w->isa, slices, w->plan->slices, w->vectors * w->partials.rs,
                         w->plan->threads));
    gl_epilogue e = gl_epilogue_at(p->epilogue, 0, 0, first);
    e.c = gl_matrix_transposed(e.c);
    e.out = gl_matrix_transposed(e.out);
    gl_finish(w->isa, &e, w->partials, 1, w->vectors, p->n);
    return GL_OK;
}

gl_status gl_cpu_symv(const gl_symv_problem *p, const gl_cpu_symv_plan *plan) {
    if (plan->reference) {
        gl_gemm_problem product = {.m = p->n,
                                   .n = p->r,
                                   .k = p->n,
                                   .batch = 1,
                                   .a = p->a,
                                   .b = p->x,
                                   .epilogue = p->epilogue};
        return gl_cpu_reference(&product, true, plan->threads);
    }
    char *scratch;
    GL_TRY(gl_take_scratch(plan->workspace_bytes, &scratch));
    gl_dtype sum = gl_sum_dtype(p->a.dtype, p->x.dtype);
    bool upper = p->a.cs == 1 || (p->a.rs != 1 && gl_abs(p->a.cs) <= gl_abs(p->a.rs));
    gl_matrix vectors = gl_dense_matrix(scratch, sum, gl_min(p->r, GL_CPU_SYMV_VECTORS),
                                        plan->vector_bytes / gl_dtype_size(sum));
    work w = {.plan = plan,
              .isa = gl_isa_in_force(),
              .a = upper ? p->a : gl_matrix_transposed(p->a),
              .upper = upper,
              .n = p->n,
              .x = vectors,
              .partials = gl_matrix_at(vectors, 1, 0, 0),
              .strips = gl_matrix_at(vectors, 1 + plan->slices, 0, 0).data};
    gl_status status = run_pass(p, &w, 0);
    for (int64_t first = GL_CPU_SYMV_VECTORS; first < p->r && status == GL_OK;
         first += GL_CPU_SYMV_VECTORS) {
        status = gl_poll_interrupt();
        if (status == GL_OK) status = run_pass(p, &w, first);
    }
    gl_return_scratch(scratch);
    return status;
}
