/* A checked search for nearest neighbours: all that back ends see of it. */
#pragma once

#include "core/problem.h"

enum { GL_QUERIES, GL_POINTS, GL_SCORES, GL_INDICES }; /* its operands */

/* A score is never computed in parts: a vector must fit in scratch, and its sum in one launch. */
#define GL_MOST_COLUMNS ((int64_t)1 << 31)

/* Row i of the results gets the k best points for query i, best first. Equal scores go by index,
 * and NaN comes last. All four are plain (core/tensor.h), and the results overlap nothing.
 * q > 0, 0 <= d <= GL_MOST_COLUMNS and k > 0. */
typedef struct {
    int64_t q, n, d, k;
    gl_matrix queries, points; /* q x d and n x d, of real float types or bytes, which may differ */
    gl_matrix scores;          /* q x k, of float32 or float64, which holds both of those */
    gl_matrix indices;         /* q x k, of int64 or, if that holds them all, int32 */
    gl_metric metric;
    /* The index of the first point: 0 in a call, where k <= n. If the problem is part of one, the
     * results already hold the best of the points before, and as many as there are are kept. */
    int64_t first;
} gl_nearest_problem;

/* The most columns of bytes whose distances or dot products cannot pass 2^24, and so are exact in
 * float32. */
GL_INLINE int64_t gl_longest_exact_sum(gl_dtype a, gl_dtype b, gl_metric metric) {
    int64_t gap = a == b ? 255 : 255 + 128;
    int64_t product = (a == GL_U8 ? 255LL : 128) * (b == GL_U8 ? 255 : 128);
    return (1 << 24) / (metric == GL_L2 ? gap * gap : product);
}

/* The part that has at most q queries from i on, and n points from j on. */
GL_INLINE gl_nearest_problem gl_nearest_block(const gl_nearest_problem *p, int64_t i, int64_t j,
                                              int64_t q, int64_t n) {
    gl_nearest_problem part = *p;
    part.q = gl_min(q, p->q - i);
    part.n = gl_min(n, p->n - j);
    part.queries = gl_matrix_at(p->queries, 0, i, 0);
    part.points = gl_matrix_at(p->points, 0, j, 0);
    part.scores = gl_matrix_at(p->scores, 0, i, 0);
    part.indices = gl_matrix_at(p->indices, 0, i, 0);
    part.first += j;
    return part;
}
