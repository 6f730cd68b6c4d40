/* The search for each query's nearest points. */
#include "cpu/nearest/nearest.h"

#include <inttypes.h>

#include "call/on_gpu.h"
#include "call/operation.h"
#include "core/normalise.h"
#include "core/overlap.h"
#include "ops/operations.h"

static const gl_operand_spec operands[] = {[GL_QUERIES] = {.name = "queries"},
                                           [GL_POINTS] = {.name = "points"},
                                           [GL_SCORES] = {"scores", .access = GL_OUTPUT},
                                           [GL_INDICES] = {"indices", .access = GL_OUTPUT}};

typedef struct {
    int64_t k;
    gl_metric metric;
} search_options;

static const search_options defaults = {1, GL_L2};
static const char *const metrics[] = {"l2", "dot", "cosine", 0};
static const gl_option_spec own_options[] = {
    {"k", GL_OPTION_INTEGER, .offset = offsetof(search_options, k)},
    {"metric", GL_OPTION_CHOICE, offsetof(search_options, metric), .choices = metrics},
    {0}};

static gl_status check_inputs(const gl_request *r, int64_t k) {
    const gl_tensor *queries = r->operands[GL_QUERIES], *points = r->operands[GL_POINTS];
    for (int i = GL_QUERIES; i <= GL_POINTS; i++)
        if (!gl_dtype_is_float(r->operands[i]->dtype) && !gl_dtype_is_byte(r->operands[i]->dtype))
            return GL_FAIL(GL_BAD_TYPE,
                           "%s is %s, but nearest takes real floats, uint8 or int8; cast it first",
                           operands[i].name, gl_dtype_name(r->operands[i]->dtype));
    if ((queries->ndim != 1 && queries->ndim != 2) || points->ndim != 2 ||
        queries->shape[queries->ndim - 1] != points->shape[1])
        return GL_FAIL(GL_BAD_VALUE,
                       "queries must be (q, d) or (d,), and points (n, d) with the same d, but "
                       "their shapes are %s and %s",
                       GL_SHAPE_TEXT(queries), GL_SHAPE_TEXT(points));
    if (points->shape[1] > GL_MOST_COLUMNS)
        return GL_FAIL(GL_BAD_VALUE,
                       "d is %" PRId64 ", but nearest takes at most %" PRId64 " columns",
                       points->shape[1], GL_MOST_COLUMNS);
    if (k < 1) return GL_FAIL(GL_BAD_VALUE, "k is %" PRId64 ", but must be at least 1", k);
    if (k > points->shape[0])
        return GL_FAIL(GL_BAD_VALUE, "k is %" PRId64 ", but there are only %" PRId64 " points", k,
                       points->shape[0]);
    return GL_OK;
}

static gl_status check_given_results(const gl_request *r, gl_dtype score_dtype) {
    const gl_tensor *scores = r->operands[GL_SCORES], *indices = r->operands[GL_INDICES];
    if (scores->dtype != score_dtype)
        return GL_FAIL(GL_BAD_TYPE, "scores is %s, but for these inputs it must be %s",
                       gl_dtype_name(scores->dtype), gl_dtype_name(score_dtype));
    if (indices->dtype != GL_I32 && indices->dtype != GL_I64)
        return GL_FAIL(GL_BAD_TYPE, "indices is %s, but must be int64 or int32",
                       gl_dtype_name(indices->dtype));
    if (gl_tensor_size(scores) == 0) return GL_OK;
    if (scores->device != indices->device)
        return GL_FAIL(GL_BAD_VALUE, "scores is on %s and indices on %s; put them on one device",
                       gl_device_text(scores->device).text, gl_device_text(indices->device).text);
    for (int result = GL_SCORES; result <= GL_INDICES; result++)
        for (int i = GL_QUERIES; i < result; i++)
            if (gl_tensors_overlap(r->operands[result], r->operands[i]))
                return GL_FAIL(GL_BAD_VALUE, "%s overlaps %s; give it memory of its own",
                               operands[result].name, operands[i].name);
    return GL_OK;
}

/* Sums of bytes are exact, so they are in float64 if they could pass 2^24. */
static gl_dtype dtype_of_scores(gl_dtype a, gl_dtype b, int64_t d, gl_metric metric) {
    if (!gl_dtype_is_byte(a) || !gl_dtype_is_byte(b) || metric == GL_COSINE)
        return gl_sum_dtype(a, b);
    return d > gl_longest_exact_sum(a, b, metric) ? GL_F64 : GL_F32;
}

static gl_status check(gl_request *r) {
    const search_options *o = r->options;
    GL_TRY(check_inputs(r, o->k));
    const gl_tensor *queries = r->operands[GL_QUERIES], *points = r->operands[GL_POINTS];
    gl_dtype score_dtype =
        dtype_of_scores(queries->dtype, points->dtype, points->shape[1], o->metric);
    int ndim = queries->ndim;
    const int64_t matrix[] = {queries->shape[0], o->k}, *shape = matrix + 2 - ndim;
    GL_TRY(gl_check_result(r, GL_SCORES, score_dtype, ndim, shape));
    GL_TRY(gl_check_result(r, GL_INDICES, r->int32_indices ? GL_I32 : GL_I64, ndim, shape));
    if (!r->new_results) GL_TRY(check_given_results(r, score_dtype));
    if (r->operands[GL_INDICES]->dtype == GL_I32 && points->shape[0] > INT32_MAX)
        return GL_FAIL(GL_BAD_VALUE, "%" PRId64 " points are too many for int32 indices; %s",
                       points->shape[0],
                       r->int32_indices ? "JAX holds int64 with jax_enable_x64" : "use int64");
    return GL_OK;
}

/* That of the product which a search avoids storing. */
static gl_cost cost(const gl_request *r) {
    double terms =
        (double)gl_tensor_size(r->operands[GL_QUERIES]) * (double)r->operands[GL_POINTS]->shape[0];
    return (gl_cost){2 * terms, .in_float64 = r->operands[GL_SCORES]->dtype == GL_F64};
}

/* A single query and its results become rows. */
static void orient(gl_request *r) {
    for (int i = GL_QUERIES; i <= GL_INDICES; i++)
        if (r->operands[i]->ndim == 1) gl_tensor_insert_axis(r->operands[i], 0);
}

static gl_nearest_problem problem_of(const gl_request *r) {
    const search_options *o = r->options;
    const gl_tensor *queries = r->operands[GL_QUERIES], *points = r->operands[GL_POINTS];
    gl_nearest_problem p = {queries->shape[0], points->shape[0], points->shape[1], o->k,
                            .metric = o->metric};
    gl_matrix *matrices[] = {&p.queries, &p.points, &p.scores, &p.indices};
    for (int i = GL_QUERIES; i <= GL_INDICES; i++) gl_matrix_of(r->operands[i], 0, matrices[i]);
    return p;
}

static gl_status perform(gl_call *call, gl_summary *explained) {
    gl_nearest_problem p = problem_of(call->requests);
    gl_operand_set on_host = gl_host_operands(call->requests);
    gl_status status;
    if (gl_perform_on_gpu(call, &gl_nearest_routine, &p, on_host, explained, &status))
        return status;
    return explained ? gl_add_summary(explained, gl_plan_cpu_nearest(&p, call->kernel))
                     : gl_cpu_nearest(&p, call->kernel);
}

const gl_operation gl_op_nearest = {GL_DECLARE(operands, own_options, defaults),
                                    .check = check,
                                    .cost = cost,
                                    .orient = orient,
                                    .perform = perform,
                                    .cpu_kernels = (const char *const[]){"filter", "reference", 0},
                                    .gpu_kernels = gl_gpu_nearest_kernels,
                                    .returns_indices = true};

gl_status gl_nearest(gl_metric metric, const gl_array *queries, const gl_array *points, int64_t k,
                     const gl_array *scores, const gl_array *indices, const gl_options *options) {
    if ((unsigned)metric > GL_COSINE)
        return GL_FAIL(GL_BAD_VALUE, "metric, %d, is not a gl_metric", (int)metric);
    return gl_perform_public(&gl_op_nearest, &(search_options){k, metric}, 1,
                             (const gl_array *[]){queries, points, scores, indices}, options);
}
