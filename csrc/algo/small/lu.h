/* LU of small matrices, with partial pivoting. See lanes.h. */

/* A row's place, above its first index. The least of these breaks a tie as LAPACK does. */
enum { ORIGIN_BITS = 5, ORIGIN_MASK = (1 << ORIGIN_BITS) - 1 };

FUNCTION whole in_place(int k) { return same(k << ORIGIN_BITS | k); }

/* What pivots are chosen by: the magnitude, with NaN as infinity, and at most `limit`. */
FUNCTION lane size_within(lane x, lane limit) { return smaller(magnitude(x), limit); }

FUNCTION divisor divisor_of_pivot(lane x) { return divisor_of(pick(x == 0, splat(1), x)); }

/* The same as factor_lu, for a short square that one thread holds. Selects exchange its rows. */
FUNCTION void factor_by_exchanges(const group *w, whole *choices) {
    MATRIX(a, 0);
    load(w, a);
    ROWS (i) choices[i] = same(i);
    COLUMNS (k) {
        lane most = size_within(a[k][k], splat(INFINITY));
        whole place = same(k);
        SPAN (i, k + 1, N) {
            lane size = size_within(a[k][i], splat(INFINITY));
            place = pick_whole(size > most, same(i), place), most = larger(most, size);
        }
        SPAN (i, k + 1, N) {
            mask moves = place == i;
            whole origin = choices[i];
            choices[i] = pick_whole(moves, choices[k], origin);
            choices[k] = pick_whole(moves, origin, choices[k]);
            COLUMNS (j) {
                lane x = a[j][i];
                a[j][i] = pick(moves, a[j][k], x), a[j][k] = pick(moves, x, a[j][k]);
            }
        }
        choices[k] |= place << ORIGIN_BITS;
        divisor d = divisor_of_pivot(a[k][k]);
        SPAN (i, k + 1, N) {
            a[k][i] = divide(a[k][i], d);
            SPAN (j, k + 1, N) a[j][i] -= a[k][i] * a[j][k];
        }
    }
    COLUMNS (j)
        ROWS (i) put(w->main, i, j, a[j][i]);
}

/* The element of a column that is in the chosen row, in every thread. */
FUNCTION lane chosen_entry(const group *w, const column x, const mask *is_chosen, whole choice) {
    lane u = x[0];
    SPAN (i, 1, R) u = pick(is_chosen[i], x[i], u);
    return from_holder(u, choice);
}

/* Factors the m x n matrix in the main tile. For each of this thread's rows k, `choices` gets the
 * place and first index of the row that became pivot k. If the group ELIMINATES_B, the column in
 * the other tile is solved for by L on the way, and only U is kept.
 *
 * Registers cannot be indexed, so rows stay where they are, and only their places change. They move
 * once, as they go back to the tile. */
FUNCTION void factor_lu(const group *w, int m, int n, whole *choices) {
    MATRIX(a, 0);
    whole keys[ROW_ROOM];  /* each row's place and first index */
    lane limits[ROW_ROOM]; /* infinite while it may become a pivot, and then negative */
    column b;
    load(w, a);
    ROWS (i) {
        keys[i] = in_place(row(w, i)), limits[i] = splat(row(w, i) < m ? INFINITY : -1);
        if (ELIMINATES_B) b[i] = get(w->side, row(w, i), 0);
    }
    COLUMNS (k) {
        if (k >= m || k >= n) continue;
        lane sizes[ROW_ROOM], most = sizes[0] = size_within(a[k][0], limits[0]);
        SPAN (i, 1, R) most = larger(most, sizes[i] = size_within(a[k][i], limits[i]));
        most = largest(most);
        whole choice = pick_whole(sizes[0] == most, keys[0], in_place(N));
        SPAN (i, 1, R)
            choice = pick_whole((sizes[i] == most) & (keys[i] < choice), keys[i], choice);
        choice = least(choice);
        if (!ELIMINATES_B && row(w, k / G) == k) choices[k / G] = choice;

        mask is_chosen[ROW_ROOM];
        ROWS (i) {
            whole at_k = same(k << ORIGIN_BITS | row(w, i));
            is_chosen[i] = keys[i] == choice;
            if (!ELIMINATES_B) /* which leaves ties to the first index */
                keys[i] = pick_whole(keys[i] == at_k, (choice & ~ORIGIN_MASK) | row(w, i), keys[i]);
            keys[i] = pick_whole(is_chosen[i], at_k, keys[i]);
            limits[i] = pick(is_chosen[i], splat(-1), limits[i]);
        }
        if (k + 1 >= N) continue;
        divisor d = divisor_of_pivot(chosen_entry(w, a[k], is_chosen, choice));
        column multipliers;
        ROWS (i) {
            multipliers[i] = pick(limits[i] > 0, divide(a[k][i], d), splat(0));
            if (!ELIMINATES_B) a[k][i] = pick(limits[i] > 0, multipliers[i], a[k][i]);
        }
        SPAN (j, k + 1, N) {
            lane u = chosen_entry(w, a[j], is_chosen, choice);
            ROWS (i) a[j][i] -= multipliers[i] * u;
        }
        if (!ELIMINATES_B) continue;
        lane u = chosen_entry(w, b, is_chosen, choice);
        ROWS (i)
            b[i] = pick(limits[i] > 0, b[i] - multipliers[i] * u, b[i]); /* u may be infinite */
    }
    synchronise();
    COLUMNS (j)
        ROWS (i) scatter(w->main, keys[i] >> ORIGIN_BITS, same(j), a[j][i]);
    if (ELIMINATES_B)
        ROWS (i) scatter(w->side, keys[i] >> ORIGIN_BITS, same(0), b[i]);
    synchronise();
}

/* Of this thread's rows. One that is not a row's index becomes negative. */
FUNCTION void read_pivots(const group *w, const gl_linalg_problem *p, whole *pivots) {
    ROWS (i) {
        int k = row(w, i);
        whole pivot = same(k);
        if (k < p->n)
            EACH_MATRIX (w, l)
                PART(pivot, l) = gl_row_at(p->pivots, w->first + l, k, p->n, p->as_lapack);
        pivots[i] = pivot;
    }
}

/* The same `choices`, from those; but with no places. Returns where one of them is negative. */
FUNCTION mask trace_pivots(const group *w, whole *pivots, whole *choices) {
    whole all = same(0);
    ROWS (i) {
        all |= pivots[i], choices[i] = same(row(w, i));
        pivots[i] = pick_whole(pivots[i] < 0, choices[i], pivots[i]);
    }
    COLUMNS (step) {
        int k = N - 1 - step;
        whole pivot = whole_from_holder(pivots[k / G], same(k));
        ROWS (i)
            choices[i] = pick_whole(choices[i] == k, pivot,
                                    pick_whole(choices[i] == pivot, same(k), choices[i]));
    }
    return all < 0;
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
