/* LU of small matrices, with partial pivoting. See lanes.h. */

/* A row's place, above its first index. The least of these breaks a tie as LAPACK does. */
enum { ORIGIN_BITS = 5, ORIGIN_MASK = (1 << ORIGIN_BITS) - 1 };

/* Factors the m x n matrix in the main tile. For each of this thread's rows k, `choices` gets the
 * place and first index of the row that became pivot k.
 *
 * Registers cannot be indexed, so rows stay where they are, and only their places change. They move
 * once, as they go back to the tile. */
FUNCTION void factor_lu(const group *w, int m, int n, whole *choices) {
    MATRIX(a, 0);
    whole places[ROW_ROOM];
    load(w, a);
    ROWS (i) places[i] = same(row(w, i));
    COLUMNS (k) {
        if (k >= m || k >= n) continue;
        lane sizes[ROW_ROOM], most = splat(0);
        ROWS (i) {
            lane size = magnitude(a[k][i]);
            size = pick(size < INFINITY, size, splat(INFINITY)); /* NaN too */
            sizes[i] = row(w, i) < m ? pick(places[i] >= k, size, splat(-1)) : splat(-1);
            most = larger(most, sizes[i]);
        }
        most = largest(most);
        whole choice = same(N << ORIGIN_BITS);
        ROWS (i) {
            whole own = places[i] << ORIGIN_BITS | row(w, i);
            own = pick_whole(sizes[i] == most, own, same(N << ORIGIN_BITS));
            choice = pick_whole(own < choice, own, choice);
        }
        choice = least(choice);
        if (row(w, k / G) == k) choices[k / G] = choice;

        whole origin = choice & ORIGIN_MASK;
        ROWS (i) {
            whole displaced = pick_whole(places[i] == k, choice >> ORIGIN_BITS, places[i]);
            places[i] = pick_whole(origin == row(w, i), same(k), displaced);
        }
        column multipliers;
        SPAN (j, k, N) {
            lane u = a[j][0];
            SPAN (i, 1, R) u = pick(origin == row(w, i), a[j][i], u);
            u = from_holder(u, origin);
            if (j > k) {
                ROWS (i) a[j][i] -= multipliers[i] * u;
                continue;
            }
            divisor d = divisor_of(pick(u == 0, splat(1), u));
            ROWS (i) {
                multipliers[i] = pick(places[i] > k, divide(a[k][i], d), splat(0));
                a[k][i] = pick(places[i] > k, multipliers[i], a[k][i]);
            }
        }
    }
    synchronise();
    COLUMNS (j)
        ROWS (i) scatter(w->main, places[i], same(j), a[j][i]);
    synchronise();
}

/* The same `choices`, from given pivots; but with no places. Returns where a pivot is not a row. */
FUNCTION mask trace_pivots(const group *w, const gl_linalg_problem *p, whole *choices) {
    whole worst = same(0);
    ROWS (i) choices[i] = same(row(w, i));
    for (int k = (int)p->n - 1; k >= 0; k--) {
        whole pivot = same(k);
        EACH_MATRIX (w, l)
            PART(pivot, l) = gl_row_at(p->pivots, w->first + l, k, p->n, p->as_lapack);
        worst = pick_whole(pivot < 0, pivot, worst);
        pivot = pick_whole(pivot < 0, same(k), pivot);
        ROWS (i)
            choices[i] = pick_whole(choices[i] == k, pivot,
                                    pick_whole(choices[i] == pivot, same(k), choices[i]));
    }
    return worst < 0;
}

FUNCTION void emit_determinant(const group *w, const gl_linalg_problem *p, const whole *choices) {
    ROWS (i) {
        int k = row(w, i);
        lane pivot = get(w->main, k, k);
        put(w->main, k, k, pick(choices[i] >> ORIGIN_BITS == k, pivot, -pivot));
    }
    synchronise();
    if (!is_leader(w)) return;
    EACH_MATRIX (w, l) {
        gl_determinant d = {1, 0};
        for (int k = 0; k < (int)p->n; k++)
            gl_multiply_determinant(&d, PART(get(w->main, k, k), l));
        gl_store_determinant(p, w->first + l, d);
    }
}

FUNCTION void emit_lu(const group *w, const gl_linalg_problem *p, const whole *choices,
                      mask failed) {
    if (any(failed))
        STEPS (j, N)
            ROWS (i) put(w->main, row(w, i), j, unless(failed, get(w->main, row(w, i), j)));
    emit(w, w->main, GL_LINALG_OUT, 0);
    EACH_MATRIX (w, l)
        ROWS (i)
            if (row(w, i) < gl_min(p->m, p->n))
                gl_set_pivot(p->pivots, w->first + l, row(w, i),
                             ((int)PART(choices[i], l) >> ORIGIN_BITS) + p->as_lapack);
}
