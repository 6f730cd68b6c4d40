/* Descriptors, overlap and normalisation, against enumeration of small random views. */
#include <string.h>

#include "check.h"
#include "core/normalise.h"
#include "core/overlap.h"
#include "ops/operations.h"
#include "ops/product.h"
#include "random.h"

enum { ARENA = 4096, ROUNDS = 30000 };

static char arena[ARENA];

static gl_tensor random_view(void) {
    gl_tensor t = {.data = arena + ARENA / 2 + random_below(40),
                   .dtype = random_type(),
                   .device = GL_CPU,
                   .ndim = (int)random_below(4)};
    int64_t unit = random_below(4) ? gl_dtype_size(t.dtype) : 1;
    for (int i = 0; i < t.ndim; i++) {
        t.shape[i] = random_below(20) ? 1 + random_below(4) : 0;
        t.strides[i] = (random_below(25) - 12) * unit;
    }
    return t;
}

/* Where the element at a C-order index starts. */
static ptrdiff_t offset_at(const gl_tensor *t, int64_t index) {
    ptrdiff_t offset = t->data - arena;
    for (int i = t->ndim - 1; i >= 0; i--) {
        offset += index % t->shape[i] * t->strides[i];
        index /= t->shape[i];
    }
    return offset;
}

static void count_uses(const gl_tensor *t, unsigned char uses[ARENA]) {
    memset(uses, 0, ARENA);
    for (int64_t i = 0; i < gl_tensor_size(t); i++)
        for (int byte = 0; byte < gl_dtype_size(t->dtype); byte++) uses[offset_at(t, i) + byte]++;
}

static void overlap_is_exact(void) {
    unsigned char x[ARENA], y[ARENA];
    gl_tensor a = random_view(), b = random_view();
    count_uses(&a, x);
    count_uses(&b, y);
    bool shared = false, repeated = false;
    for (int i = 0; i < ARENA; i++) {
        shared |= x[i] && y[i];
        repeated |= x[i] > 1;
    }
    CHECK(gl_tensors_overlap(&a, &b) == shared);
    CHECK(gl_tensor_overlaps_itself(&a) == repeated);
}

/* A view of a new shape exists exactly if the strides that its first steps imply fit every
 * index. */
static void reshape_finds_every_view(void) {
    gl_tensor t = random_view(), implied = t, view = t;
    int64_t size = gl_tensor_size(&t), left = size;
    if (size == 0) return;
    implied.ndim = 3;
    for (int i = 2; i >= 0; i--) {
        do implied.shape[i] = i ? 1 + random_below(left) : left;
        while (left % implied.shape[i] != 0);
        implied.strides[i] = offset_at(&t, size / left % size) - offset_at(&t, 0);
        left /= implied.shape[i];
    }
    bool exists = true, found = gl_tensor_reshape(&view, 3, implied.shape);
    for (int64_t i = 0; i < size; i++) {
        exists &= offset_at(&implied, i) == offset_at(&t, i);
        CHECK(offset_at(&view, i) == offset_at(&t, i));
    }
    CHECK(found == exists);
}

static void a_convert_problem_pairs_the_same_elements(void) {
    gl_tensor dst = random_view(), src = dst;
    int64_t size = gl_tensor_size(&dst);
    if (size == 0 || gl_tensor_overlaps_itself(&dst)) return;
    for (int i = 0; i < src.ndim; i++)
        if (random_below(3) == 0) src.strides[i] = random_below(41) - 20;
    static ptrdiff_t source_of[ARENA];
    for (int64_t i = 0; i < size; i++) source_of[offset_at(&dst, i)] = offset_at(&src, i);

    gl_convert_problem p;
    gl_convert_problem_of(&dst, &src, &p);
    CHECK(gl_tensor_size(&p.dst) == size && p.dst.ndim > 0);
    for (int i = 0; i < p.dst.ndim; i++)
        CHECK(p.dst.strides[i] > 0 && (!i || p.dst.strides[i] <= p.dst.strides[i - 1]));
    for (int64_t i = 0; i < size; i++)
        CHECK(source_of[offset_at(&p.dst, i)] == offset_at(&p.src, i));
}

static gl_tensor dense(int ndim, const int64_t *shape) {
    gl_tensor t;
    CHECK(gl_tensor_init(&t, GL_F32, GL_CPU, ndim, shape) == GL_OK);
    t.data = arena;
    return t;
}

static int64_t problems_of(gl_tensor a, gl_tensor b, gl_gemm_problem *last) {
    gl_tensor out;
    gl_request r = {&gl_op_matmul,
                    &(gl_product_options){.alpha.real = 1},
                    {&a, &b, 0, 0, &out},
                    .new_results = 1 << GL_OUT};
    if (gl_check_product(&r, 0) != GL_OK) return -1;
    out.data = arena;
    gl_orient_product(&r);
    int64_t count = gl_merge_batch_axes(r.operands, GL_ROLES, &out);
    gl_gemm_problem_of(&r, count - 1, last);
    return count;
}

static void batch_axes_merge(void) {
    gl_gemm_problem p = {.is_normwise = true}; /* callers do not clear it */
    gl_tensor stack = dense(4, (int64_t[]){2, 5, 3, 4});
    CHECK(problems_of(stack, dense(1, (int64_t[]){4}), &p) == 1 && !p.is_normwise);
    CHECK(p.batch == 10 && p.m == 3 && p.n == 1 && p.k == 4 && p.a.bs == 12 && p.b.bs == 0);
    CHECK(problems_of(stack, dense(3, (int64_t[]){5, 4, 6}), &p) == 2);
    CHECK(p.batch == 5 && p.a.data == arena + 240 && p.b.data == arena && p.b.bs == 24);
    CHECK(problems_of(stack, dense(3, (int64_t[]){4, 4, 6}), &p) == -1);
    CHECK(strstr(gl_error_message(), "(2, 5, 3, 4)") != 0);
}

static void sizes_that_overflow_are_refused(void) {
    gl_tensor t = dense(2, (int64_t[]){3, 1});
    t.strides[1] = INT64_MIN;
    CHECK(gl_tensor_check(&t) == GL_OK);
    t.strides[0] = INT64_MIN / 2;
    CHECK(gl_tensor_check(&t) == GL_BAD_VALUE);
    CHECK(gl_tensor_init(&t, GL_F16, GL_CPU, 3, (int64_t[]){0, 1LL << 31, 1LL << 31}) ==
          GL_BAD_VALUE);
    CHECK(gl_tensor_init(&t, GL_F16, GL_CPU, 1, (int64_t[]){-1}) == GL_BAD_VALUE);
}

static void long_interleaved_views_are_told_apart(void) {
    gl_tensor even = dense(2, (int64_t[]){1 << 24, 1 << 10}), odd;
    even.strides[0] *= 2;
    even.strides[1] *= 2;
    odd = even;
    odd.data += 4;
    CHECK(!gl_tensors_overlap(&even, &odd) && !gl_tensor_overlaps_itself(&even));
}

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        overlap_is_exact();
        reshape_finds_every_view();
        a_convert_problem_pairs_the_same_elements();
    }
    batch_axes_merge();
    sizes_that_overflow_are_refused();
    long_interleaved_views_are_told_apart();
    return check_result();
}
