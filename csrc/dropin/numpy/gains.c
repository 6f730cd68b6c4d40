/* The limits leave a margin: on one thread of an AMD EPYC, against NumPy's wheel, gemmlet is
 * about 1.2 times as fast or more at each. A call costs it about 2 microseconds more than it costs
 * NumPy. */
#include "dropin/numpy/gains.h"

#include "dropin/library.h"

/* The longest side that gains, in registers of 16 bytes and in wider ones. */
typedef struct {
    int narrow, wide;
} longest_side;

/* Narrow registers also need a longer stack. `repaid` is how many times it repays a call. */
static bool fits(longest_side longest, int64_t side, int64_t repaid) {
    if (repaid < 1 || side > longest.wide || !gl_offer_table) return false;
    return (side <= longest.narrow && repaid >= 4) || gl_offer_table->vector_bytes() > 16;
}

/* NumPy calls BLAS for each matrix, which costs least for a vector, and has no BLAS for float16. */
static bool product_gains(gl_dtype dtype, const gl_tally_key *s) {
    static const longest_side sides[] = {
        [GL_F32] = {4, 8}, [GL_F64] = {4, 6}, [GL_C64] = {0, 4}, [GL_C128] = {0, 3}};
    if (dtype == GL_F16) return gl_shape_size(s) >= 2048;
    bool has_vector = s->m == 1 || s->n == 1;
    if (s->k == 1 || (s->m == 1 && s->n == 1) || (has_vector && gl_dtype_is_complex(dtype)))
        return false;
    return fits(sides[dtype], gl_max(gl_max(s->m, s->n), s->k),
                s->batch / (has_vector ? 512 : 128));
}

/* A stack kernel fills its lanes with matrices, and pads an oblong one to a square. */
static bool linalg_gains(const gl_loop *loop, const gl_tally_key *s) {
    static const struct {
        int least_batch, least_rows; /* of all its matrices */
        longest_side longest;
    } limits[] = {[GL_CHOLESKY] = {16, 192, {12, 32}}, [GL_DET] = {16, 256, {0, 32}},
                  [GL_INV] = {16, 128, {4, 32}},       [GL_SOLVE] = {16, 512, {0, 32}},
                  [GL_EIGH] = {4, 64, {8, 32}},        [GL_SVD] = {4, 32, {16, 32}},
                  [GL_QR] = {16, 96, {16, 32}}};
    int64_t side = gl_max(s->m, s->n);
    if (s->batch < limits[loop->task].least_batch || side == 1 || side > GL_STACK_SIDE ||
        side * side > 40 * gl_min(s->m, s->n))
        return false;
    return fits(limits[loop->task].longest, side,
                gl_min(s->batch, 1 << 20) * side / limits[loop->task].least_rows);
}

bool gl_gains_on_cpu(const gl_loop *loop, const gl_tally_key *shape) {
    return loop->is_product ? product_gains(loop->dtype, shape) : linalg_gains(loop, shape);
}

/* A product that is worth its transfers is of float16, or reaches BLAS. */
bool gl_may_gain_on_gpu(const gl_loop *loop, const gl_tally_key *shape) {
    double elements = (double)shape->batch * (double)shape->m * (double)shape->n;
    return !loop->is_product && gl_max(shape->m, shape->n) > GL_STACK_SIDE && elements >= 0x1p17;
}
