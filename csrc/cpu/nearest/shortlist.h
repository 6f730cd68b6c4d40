/* The best points so far for one query. A point's cost is its score, negated where the largest is
 * best. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint64_t rank; /* in the order of costs, with one zero, and one NaN after all the rest */
    int64_t index;
} gl_neighbour;

/* The bar of a new shortlist: it comes after every point. */
static const gl_neighbour gl_no_neighbour = {UINT64_MAX, INT64_MAX};

static inline gl_neighbour gl_neighbour_at(double cost, int64_t index) {
    uint64_t bits;
    cost += 0;
    memcpy(&bits, &cost, sizeof bits);
    bits ^= -(bits >> 63) | (uint64_t)1 << 63;
    return (gl_neighbour){isnan(cost) ? UINT64_MAX : bits, index};
}

static inline double gl_cost_of(gl_neighbour x) {
    double cost;
    x.rank ^= ((x.rank >> 63) - 1) | (uint64_t)1 << 63;
    memcpy(&cost, &x.rank, sizeof cost);
    return cost;
}

/* As one wide comparison, which needs no branch. */
static inline bool gl_is_better(gl_neighbour x, gl_neighbour y) {
    return ((__uint128_t)x.rank << 64 | (uint64_t)x.index) <
           ((__uint128_t)y.rank << 64 | (uint64_t)y.index);
}

/* At least the best k so far, in no order. It grows by half before the worst are dropped, which
 * costs less for each newcomer than keeping a heap would. For a small k, keeping just k in order
 * costs less still. */
typedef struct {
    gl_neighbour bar; /* only better ones can be among the best k */
    gl_neighbour *items;
    int64_t count;
} gl_shortlist;

enum { GL_MOST_IN_ORDER = 16 };

static inline int64_t gl_shortlist_room(int64_t k) { return k + k / 2 + 1; }

/* Drops most of those that are not among the best k, and raises the bar. */
void gl_shorten(gl_shortlist *list, int64_t k);

/* Says whether that raised the bar. */
static inline bool gl_offer_neighbour(gl_shortlist *list, int64_t k, gl_neighbour x) {
    if (k <= GL_MOST_IN_ORDER) {
        if (!gl_is_better(x, list->bar)) return false;
        int64_t at = list->count < k ? list->count++ : k - 1;
        for (; at > 0 && gl_is_better(x, list->items[at - 1]); at--)
            list->items[at] = list->items[at - 1];
        list->items[at] = x;
        if (list->count == k) list->bar = list->items[k - 1];
        return list->count == k;
    }
    list->items[list->count] = x;
    list->count += gl_is_better(x, list->bar);
    if (list->count < gl_shortlist_room(k)) return false;
    gl_shorten(list, k);
    return true;
}

/* Puts the best k first, in order. */
void gl_sort_best(gl_neighbour *x, int64_t count, int64_t k);
