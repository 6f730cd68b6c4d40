/* Quickselect and quicksort, with partitions that do not branch on the data. */
#include "cpu/nearest/shortlist.h"

enum { SHORT_RANGE = 12 };

/* Each is moved whole, since a load would have to wait for two stores of its halves. */
static void exchange(gl_neighbour *x, gl_neighbour *y) {
    typedef uint64_t whole __attribute__((vector_size(sizeof *x), aligned(8), may_alias));
    whole was = *(whole *)x;
    *(whole *)x = *(whole *)y, *(whole *)y = was;
}

/* The median of three places that follow no pattern which data is likely to have. */
static gl_neighbour *choose_pivot(gl_neighbour *x, int64_t count) {
    gl_neighbour *three[3];
    uint64_t state = count;
    for (int i = 0; i < 3; i++) {
        state = (state + 1) * 0x9e3779b97f4a7c15;
        three[i] = x + (int64_t)((__uint128_t)state * (uint64_t)count >> 64);
    }
    bool first = gl_is_better(*three[0], *three[1]), second = gl_is_better(*three[1], *three[2]);
    bool across = gl_is_better(*three[0], *three[2]);
    return three[(first == second) + 2 * ((first != second) & (first == across))];
}

/* Returns the place of a pivot, before which come all that are better. */
static int64_t partition(gl_neighbour *x, int64_t count) {
    exchange(choose_pivot(x, count), x + count - 1);
    gl_neighbour pivot = x[count - 1];
    int64_t better = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count - 1; i++) {
        bool is_better = gl_is_better(x[i], pivot);
        exchange(x + i, x + better);
        better += is_better;
    }
    exchange(x + better, x + count - 1);
    return better;
}

void gl_shorten(gl_shortlist *list, int64_t k) {
    int64_t most = k + (list->count - k) / 4, first = 0, end = list->count;
    for (;;) {
        int64_t kept = first + partition(list->items + first, end - first) + 1;
        if (kept < k) {
            first = kept;
        } else if (kept > most) {
            end = kept - 1;
        } else {
            list->count = kept, list->bar = list->items[kept - 1];
            return;
        }
    }
}

/* Each goes to the place that is the number of better ones. */
static void sort_short(gl_neighbour *x, int64_t count) {
    gl_neighbour copy[SHORT_RANGE];
    memcpy(copy, x, count * sizeof *x);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = 0;
        for (int64_t j = 0; j < count; j++) place += gl_is_better(copy[j], copy[i]);
        x[place] = copy[i];
    }
}

void gl_sort_best(gl_neighbour *x, int64_t count, int64_t k) {
    while (count > SHORT_RANGE) {
        int64_t before = partition(x, count), after = count - before - 1;
        if (k <= before + 1) {
            count = before;
        } else if (before < after) { /* the shorter side recurses, so the stack stays shallow */
            gl_sort_best(x, before, k);
            x += before + 1, k -= before + 1, count = after;
        } else {
            gl_sort_best(x + before + 1, after, k - before - 1);
            count = before;
        }
    }
    sort_short(x, count);
}
