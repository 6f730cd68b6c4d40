/* Every planner, on the largest problems that a call accepts. The sanitizer reports any size that
 * overflows. */
#include "check.h"
#include "cpu/gemm/plan.h"
#include "cpu/nearest/nearest.h"
#include "cpu/symv/symv.h"
#include "cuda/pipeline/plan.h"
#include "planning.h"
#include "random.h"

enum { MOST_BITS = 56, ALL_ON_HOST = (1 << GL_ROLES) - 1 };

/* A power of two or just under, which often takes all of `bits`. Returns the bits that it took. */
static int random_length(int bits, int64_t *length) {
    if (random_below(3)) bits = (int)random_below(random_below(2) ? bits + 1 : gl_min(bits, 7) + 1);
    *length = ((int64_t)1 << bits) - (bits > 1 ? random_below(2) : 0);
    return bits;
}

static gl_matrix perhaps_broadcast(gl_matrix x) {
    if (random_below(2)) x.bs = 0;
    if (random_below(3) == 0) x.rs = 0;
    if (random_below(3) == 0) x.cs = 0;
    return x;
}

static gl_gemm_problem huge_product(gl_dtype dtype) {
    int64_t batch = 1, sides[3], first = random_below(3);
    int bits = MOST_BITS - (random_below(2) ? random_length(MOST_BITS, &batch) : 0);
    int one = random_length(bits, &sides[first]);
    int other = random_length(bits - one, &sides[(first + 1) % 3]);
    random_length(bits - (int)gl_max(one, other), &sides[(first + 2) % 3]);
    gl_gemm_problem p = product(dtype, batch, sides[0], sides[1], sides[2]);
    p.a = perhaps_broadcast(p.a), p.b = perhaps_broadcast(p.b);
    return random_below(2) ? p : gl_gemm_transposed(&p);
}

static gl_gpu_job random_job(void) {
    gl_gpu_job job = {*cards[random_below(CARD_COUNT)], 0, ALL_ON_HOST};
    if (random_below(8) == 0) job.gpu.memory_limit = INT64_MAX;
    return job;
}

static bool fits(gl_summary summary, const gl_gpu_job *job) {
    return summary.workspace_bytes >= 0 && summary.workspace_bytes <= job->gpu.memory_limit;
}

static void plan_a_product(void) {
    bool is_complex = random_below(3) == 0;
    gl_gemm_problem p = huge_product(is_complex ? GL_C128 : random_type());
    gl_cpu cpu = gl_cpu_facts();
    gl_cpu_gemm_plan on_cpu;
    CHECK(gl_plan_cpu_gemm(&p, &cpu, 0, &on_cpu) == GL_OK && on_cpu.summary.workspace_bytes >= 0);

    gl_gpu_job job = random_job();
    gl_tiling t;
    CHECK(gl_plan_tiling(&p, ALL_ON_HOST, job.gpu.memory_limit, &t));
    CHECK(fits((gl_summary){.workspace_bytes = t.bytes}, &job));
    if (is_complex) return; /* its plan would visit each of countless panels */
    gl_gemm_plan resident;
    CHECK(gl_plan_gemm(&p, &job.gpu, 0, &resident) == GL_OK && fits(resident.summary, &job));
}

static void plan_a_symv(void) {
    int64_t n, r;
    random_length(MOST_BITS - random_length(MOST_BITS / 2, &n), &r);
    gl_gemm_problem p = product(random_type(), 1, n, r, n);
    p.a = perhaps_broadcast(p.a), p.b = perhaps_broadcast(p.b);
    gl_cpu cpu = gl_cpu_facts();
    gl_cpu_symv_plan on_cpu;
    gl_plan_cpu_symv(&p, &cpu, 0, &on_cpu);
    CHECK(gl_is_small_symv(&p) ? n < 256 : on_cpu.summary.workspace_bytes > n);

    gl_gpu_job job = random_job();
    gl_summary summary;
    gl_status status = gl_plan_streamed_symv(&p, &job, &(gl_tiling){0}, &summary);
    CHECK(status == GL_OK ? fits(summary, &job) : status == GL_NO_MEMORY && n > 1 << 18);
}

static void plan_a_search(void) {
    gl_nearest_problem p = {.metric = (gl_metric)random_below(3)};
    int of_d = random_length(__builtin_ctzll(GL_MOST_COLUMNS), &p.d);
    int of_n = random_length(MOST_BITS - of_d, &p.n);
    int of_k = random_length((int)gl_min(of_n, 10), &p.k);
    random_length(MOST_BITS - (int)gl_max(of_d, of_k), &p.q);
    p.k = gl_min(p.k, p.n);
    p.queries = perhaps_broadcast(dense(0, random_type(), 1, p.q, p.d));
    p.points = perhaps_broadcast(dense(1, random_type(), 1, p.n, p.d));
    p.scores = dense(2, gl_sum_dtype(p.queries.dtype, p.points.dtype), 1, p.q, p.k);
    p.indices = dense(3, GL_I64, 1, p.q, p.k);
    CHECK(gl_plan_cpu_nearest(&p, 0).workspace_bytes > p.k);

    gl_gpu_job job = random_job();
    if (random_below(2)) job.on_host = 0;
    gl_summary summary;
    gl_status status = gl_plan_nearest_tiling(&p, &job, &(gl_nearest_tiling){0}, &summary);
    CHECK(status == GL_OK ? fits(summary, &job) : status == GL_NO_MEMORY && p.d > 1 << 14);
}

int main(void) {
    for (int round = 0; round < 20000; round++) {
        CHECK(gl_set_num_threads(1 << random_below(8)) == GL_OK);
        plan_a_product();
        plan_a_symv();
        plan_a_search();
    }
    return check_result();
}
