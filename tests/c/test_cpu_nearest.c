/* Nearest neighbours on every instruction set. Each pair's score is held to its error bound, and
 * each search must return exactly what sorting those scores gives. */
#include <fenv.h>
#include <time.h>

#include "core/caller.h"
#include "cpu/nearest/nearest.h"
#include "cpu_operands.h"
#include "ops/operations.h"

typedef enum {
    PLAIN,
    OFFSET,
    CLUSTERS,    /* far apart, and so tight that the filter's product is all rounding error */
    NEAR_TIES,   /* scores that differ in their last bits */
    FEW_VALUES,  /* many ties and duplicates */
    WORST_FIRST, /* for distances */
    LOPSIDED,    /* near ties, among points whose squares underflow */
    UNDERFLOWING,
    OVERFLOWING,
    FAR_QUERY, /* its square overflows, and its distances do not */
    ANY_MAGNITUDE,
    SPECIAL_ROWS,
    KINDS
} kind;

typedef struct {
    int64_t q, n, d, k;
    gl_metric metric;
    kind data;
    gl_dtype query_type, point_type;
} search;

typedef struct {
    double score, cost;
    int64_t index;
} scored;

static double uniform(void) { return (double)random_below(1LL << 40) * 0x1p-39 - 1; }

static void fill_row(double *row, const search *s, gl_dtype t, int64_t i, bool is_point) {
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0};
    int top = t == GL_F64 ? 1023 : t == GL_F16 ? 15 : 127, digits = fraction_bits(t);
    int64_t choice = random_below(12);
    double ulp = ldexp(1, -digits), scale = 1;
    if (s->data == UNDERFLOWING) scale = ldexp(1, -(top + digits) / 2 + 2);
    if (s->data == LOPSIDED) scale = ldexp(1, is_point ? -top * 3 / 4 : top / 4);
    if (s->data == FAR_QUERY) scale = ldexp(1, top / 2 + 1);
    if (s->data == OVERFLOWING) scale = ldexp(1, top / 2 + 2 - (int)choice / 6);
    if (s->data == ANY_MAGNITUDE) scale = ldexp(1, top - (int)random_below(2 * top + digits));
    for (int64_t l = 0; l < s->d; l++) {
        double x = uniform();
        switch (s->data) {
        case OFFSET: x += 1000; break;
        case CLUSTERS: x += (double)((choice + l) % 6 - 3) / sqrt(ulp); break;
        case LOPSIDED:
        case NEAR_TIES: x = is_point ? 1 + (double)(l % 3) / 7 + 4 * x * ulp : x; break;
        case FEW_VALUES: x = l < 3 ? rint(2 * x) : 0; break;
        case WORST_FIRST: x += is_point ? (double)(s->n - i) : 0; break;
        case FAR_QUERY: x = l > 0 ? 0 : is_point ? 0.2 + 0.2 * x : 1.1 * (i == 0); break;
        case SPECIAL_ROWS:
            if (choice == 3 || (choice < 3 && l == i % s->d)) x = specials[choice];
            break;
        default: break;
        }
        row[l] = x * scale;
    }
}

static operand vectors(const search *s, bool are_points) {
    int64_t count = are_points ? s->n : s->q;
    gl_dtype t = are_points ? s->point_type : s->query_type;
    operand o =
        poisoned(t, random_below(2) ? BY_ROWS : random_below(INPUT_LAYOUTS), 1, count, s->d);
    double *row = calloc(s->d, sizeof *row);
    if (!row) abort();
    for (int64_t i = 0; i < count; i++) {
        fill_row(row, s, t, i, are_points);
        gl_convert_problem p = {
            .src = {NULL, GL_F64, GL_CPU, 1, .shape = {1}, .strides = {sizeof *row}},
            .dst = {NULL, t, GL_CPU, 1, .shape = {1}, .strides = {gl_dtype_size(t)}}};
        for (int64_t l = 0; l < s->d; l++) {
            p.src.data = (char *)(row + l), p.dst.data = element_of(&o, i * s->d + l);
            if (t == GL_F32)
                *(float *)p.dst.data = (float)row[l];
            else if (gl_cpu_convert(&p) != GL_OK)
                abort();
        }
    }
    free(row);
    return o;
}

/* Where long double is not in hardware it is too slow, and the bounds allow for double's error. */
#ifdef __x86_64__
typedef long double wide;
#else
typedef double wide;
#endif

/* A power of two that brings the largest element near 1. */
static double scale_of(const double *x, int64_t d) {
    double largest = 0x1p-1000;
    for (int64_t l = 0; l < d; l++)
        if (fabs(x[l]) > largest) largest = fabs(x[l]);
    return isinf(largest) ? 1 : ldexp(1, -ilogb(largest));
}

static bool is_accurate(const gl_nearest_problem *p, const double *x, const double *y, double got) {
    bool f64 = p->scores.dtype == GL_F64, cosine = p->metric == GL_COSINE;
    wide x_scale = cosine ? scale_of(x, p->d) : 1, y_scale = cosine ? scale_of(y, p->d) : 1;
    wide sum = 0, size = 0, xx = 0, yy = 0;
    for (int64_t l = 0; l < p->d; l++) {
        wide a = x[l] * x_scale, b = y[l] * y_scale;
        wide term = p->metric == GL_L2 ? (a - b) * (a - b) : a * b;
        sum += term, size += term < 0 ? -term : term, xx += a * a, yy += b * b;
    }
    if (cosine) {
        if (!isfinite(xx + yy)) return isnan(got);
        if (xx == 0 || yy == 0) return got == 0;
        wide lengths = sqrt((double)(xx * yy));
        sum /= lengths, size *= 2 / lengths;
    }
    if (isnan(size)) return isnan(got);
    if (size > (f64 ? DBL_MAX : FLT_MAX) / 2 && !isfinite(got)) return !isnan(got) || p->metric;
    if (isinf(size)) return f64; /* only the check has overflowed */
    wide bound =
        (wide)(p->d + 16) * ((f64 ? 0x1p-53 : 0x1p-24) * size + (f64 ? 0x1p-1074 : 0x1p-149));
    return got - sum <= bound && sum - got <= bound;
}

static int by_cost(const void *first, const void *second) {
    const scored *x = first, *y = second;
    if (!isnan(x->cost) != !isnan(y->cost)) return isnan(x->cost) ? 1 : -1;
    if (x->cost < y->cost || x->cost > y->cost) return x->cost < y->cost ? -1 : 1;
    return x->index < y->index ? -1 : 1;
}

/* For each query, all the points in order. Each is scored in a search of its own. */
static scored *sort_all(gl_nearest_problem p, const operand *queries, const operand *points) {
    scored *all = calloc(p.q * p.n, sizeof *all);
    if (!all) abort();
    GL_ASSUME(size_of(queries) == p.q * p.d && size_of(points) == p.n * p.d);
    double *x = values_of(queries), *y = values_of(points);
    operand scores = poisoned(p.scores.dtype, BY_ROWS, 1, p.q, 1);
    operand indices = poisoned(GL_I64, BY_ROWS, 1, p.q, 1);
    gl_nearest_problem one = p;
    one.n = one.k = 1, one.scores = scores.view, one.indices = indices.view;
    for (int64_t j = 0; j < p.n; j++) {
        one.points = gl_matrix_at(p.points, 0, j, 0);
        CHECK(gl_cpu_nearest(&one, "reference") == GL_OK);
        for (int64_t i = 0; i < p.q; i++) {
            double score = value_at(element_of(&scores, i), p.scores.dtype);
            all[i * p.n + j] = (scored){score, p.metric == GL_L2 ? score : -score, j};
            if ((i + j) % 8 == 0) CHECK(is_accurate(&p, x + i * p.d, y + j * p.d, score));
        }
    }
    for (int64_t i = 0; i < p.q; i++) qsort(all + i * p.n, p.n, sizeof *all, by_cost);
    free(x), free(y), free(scores.memory), free(indices.memory);
    return all;
}

static void check_results(gl_nearest_problem p, const char *kernel, const scored *all) {
    operand scores = poisoned(p.scores.dtype, random_below(OUTPUT_LAYOUTS), 1, p.q, p.k);
    operand indices =
        poisoned(random_below(2) ? GL_I32 : GL_I64, random_below(OUTPUT_LAYOUTS), 1, p.q, p.k);
    p.scores = scores.view, p.indices = indices.view;
    CHECK(gl_cpu_nearest(&p, kernel) == GL_OK);
    int64_t wrong = 0;
    for (int64_t at = 0; at < p.q * p.k; at++) {
        scored wanted = all[at / p.k * p.n + at % p.k];
        double score = value_at(element_of(&scores, at), p.scores.dtype);
        const void *index = element_of(&indices, at);
        wrong += isnan(wanted.score) ? !isnan(score) : score != wanted.score;
        wrong +=
            wanted.index != (p.indices.dtype == GL_I32 ? *(int32_t *)index : *(int64_t *)index);
    }
    CHECK(wrong == 0);
    CHECK(wipe(&scores) && wipe(&indices));
    free(scores.memory), free(indices.memory);
}

static void check_search(search s) {
    long failed_before = checks_failed;
    operand queries = vectors(&s, false), points = vectors(&s, true);
    gl_nearest_problem p = {s.q, s.n, s.d, s.k, queries.view, points.view, .metric = s.metric};
    p.scores.dtype = gl_sum_dtype(s.query_type, s.point_type);
    scored *all = sort_all(p, &queries, &points);
    gl_set_num_threads(1);
    check_results(p, "filter", all);
    gl_set_num_threads(2 + (int)random_below(4));
    check_results(p, "reference", all);
    fesetround(FE_UPWARD);
    check_results(p, NULL, all);
    CHECK(fegetround() == FE_UPWARD);
    fesetround(FE_TONEAREST);
    if (checks_failed > failed_before)
        printf("%s: %ld in %ld x %ld, k %ld, metric %d, data %d, types %d %d\n", gl_cpu_isa(), s.q,
               s.n, s.d, s.k, s.metric, s.data, s.query_type, s.point_type);
    free(all), free(queries.memory), free(points.memory);
}

static void check_kinds_of_data(void) {
    for (kind data = 0; data < KINDS; data++)
        for (int i = 0; i < 15; i++) {
            search s = {1 + random_below(36),
                        200 + random_below(200),
                        i % 2 ? 1 + random_below(4) : 5 + random_below(36),
                        1 + random_below(8),
                        .metric = i % 3,
                        data};
            s.query_type = i < 6 ? GL_F32 : i < 12 ? GL_F64 : random_type();
            s.point_type = i < 12 ? s.query_type : random_type();
            check_search(s);
        }
}

static void check_shapes(void) {
    static const search shapes[] = {
        {1, 1, 1, 1, .data = PLAIN},
        {1, 40000, 2, 3, .data = FEW_VALUES}, /* threads share the points */
        {9, 6000, 3, 2, .data = WORST_FIRST}, /* and filter them */
        {530, 50, 5, 1, .data = PLAIN},       /* several blocks of queries */
        {9, 1024, 3, 1024, .data = SPECIAL_ROWS},
        {9, 2500, 2, 1024, .data = PLAIN},
        {18, 110, 530, 2, .data = PLAIN}, /* several steps of terms */
        {2, 5, 17000, 2, .data = PLAIN},
    };
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        search s = shapes[i];
        s.metric = random_below(3);
        s.query_type = random_below(2) ? GL_F32 : GL_F64, s.point_type = GL_F32;
        check_search(s);
    }
}

static void check_no_terms(gl_metric metric) {
    scored all[2 * 5];
    for (int i = 0; i < 2 * 5; i++) all[i] = (scored){.index = i % 5};
    gl_nearest_problem p = {2, 5, 0, 3, .scores.dtype = GL_F32, .metric = metric};
    check_results(p, NULL, all);
    check_results(p, "filter", all);
}

static bool always(void *context) { return !context; }

/* A search that would take days, of one vector repeated. */
static void check_endless(int64_t q) {
    static float row[64], scores[1000];
    static int64_t indices[1000];
    gl_matrix same = {row, 0, 1, 0, GL_F32, false};
    gl_nearest_problem p = {q,
                            1LL << 44,
                            64,
                            1,
                            same,
                            same,
                            {scores, 1, 1, 0, GL_F32, false},
                            {indices, 1, 1, 0, GL_I64, false},
                            GL_L2,
                            0};
    gl_set_num_threads(3);
    const gl_caller *before = gl_set_caller(&(gl_caller){.should_stop = always});
    time_t start = time(NULL);
    CHECK(gl_cpu_nearest(&p, NULL) == GL_INTERRUPTED);
    CHECK(time(NULL) - start < 30);
    gl_set_caller(before);

    p.q = q << 30, p.k = 1024;
    CHECK(gl_plan_cpu_nearest(&p, NULL).workspace_bytes < 3 * (3 << 20));
    CHECK(strcmp(gl_plan_cpu_nearest(&p, NULL).kernel, "filter") == 0);
    CHECK(strcmp(gl_plan_cpu_nearest(&p, "reference").kernel, "reference") == 0);
    p.n = 1 << 24, p.k = 1 << 20;
    CHECK(gl_plan_cpu_nearest(&p, NULL).workspace_bytes < 3LL * (40 << 20));
}

int main(void) {
    const char *const *kernels = gl_op_nearest.cpu_kernels;
    CHECK(gl_find_name(kernels, "filter") >= 0 && gl_find_name(kernels, "reference") >= 0);
    CHECK(gl_find_name(kernels, "packed") < 0);
    check_endless(1);
    check_endless(1000);
    for (int isa = 0; gl_cpu_isas()[isa]; isa++) {
        CHECK(gl_cpu_force_isa(gl_cpu_isas()[isa]) == GL_OK);
        check_kinds_of_data();
        check_shapes();
        for (gl_metric metric = GL_L2; metric <= GL_COSINE; metric++) check_no_terms(metric);
    }
    return check_result();
}
