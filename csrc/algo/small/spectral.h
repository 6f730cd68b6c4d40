/* Symmetric eigenproblems and SVDs of small matrices, by LAPACK's plan: scale, reduce by
 * reflections, and iterate. The vectors are products of reflections and rotations, so they are
 * orthonormal whatever the rank. See lanes.h. */

/* Loads the main tile, times SCALE and a power of two, and returns that power's reciprocal. */
FUNCTION lane load_scaled(const group *w, column *a, mask *is_not_finite, mask *is_infinite) {
    lane most = splat(0), zero = splat(0);
    load(w, a);
    synchronise();
    COLUMNS (j)
        ROWS (i) most = larger(most, magnitude(a[j][i])), zero += a[j][i] * 0;
    *is_not_finite = total(zero) != 0;
    most = largest(most), *is_infinite = most == INFINITY;
    lane scale = normaliser(most);
    COLUMNS (j)
        ROWS (i) a[j][i] = a[j][i] * scale * SCALE;
    return normaliser(scale);
}

/* During the reduction, d and e wait in the first two rows of the tile, which saves registers. */
FUNCTION void record(const group *w, int diagonal, int k, lane x) {
    if (is_leader(w)) put(w->main, diagonal, k, x);
}

FUNCTION void recall(const group *w, lane *d, lane *e) {
    synchronise();
    COLUMNS (k) d[k] = get(w->main, 0, k), e[k] = get(w->main, 1, k);
    synchronise();
}

/* Emits the first n of `keys` in ascending order, times `factor` / SCALE, and gives their `ranks`.
 */
FUNCTION void emit_sorted(const group *w, const lane *keys, int n, lane factor, mask failed,
                          whole *ranks) {
    COLUMNS (j) ranks[j] = same(0);
    STEPS (k, n) {
        lane key = entry(keys, N, 1, k);
        COLUMNS (j)
            ranks[j] = pick_whole(k < j ? key <= keys[j] : key < keys[j], ranks[j] + 1, ranks[j]);
    }
    COLUMNS (j) {
        ranks[j] = j < n ? pick_whole(failed, same(j), ranks[j]) : same(j);
        lane value = unless(failed, keys[j] * (1 / SCALE) * factor);
        if (is_leader(w)) scatter(w->main, ranks[j], same(0), value);
    }
    emit(w, w->main, GL_LINALG_VALUES, 0);
}

FUNCTION void emit_vectors(const group *w, column *z, const whole *ranks, mask failed, int role,
                           bool as_rows) {
    COLUMNS (j)
        ROWS (i) {
            whole own = same(row(w, i));
            scatter(w->main, as_rows ? ranks[j] : own, as_rows ? own : ranks[j],
                    unless(failed, z[j][i]));
        }
    emit(w, w->main, role, 0);
}

/* a = H a H from row and column k on, as a - v y' - y v'. */
FUNCTION void reflect_symmetric(const group *w, column *a, const reflector *h, int k) {
    column y;
    lane dot = splat(0);
    multiply_by_reflector(w, a, h, k, k, y);
    LATER_ROWS (i, k) dot += y[i] * h->v[i];
    dot = total(dot) * h->tau * (real)0.5;
    LATER_ROWS (i, k) y[i] = row(w, i) < k ? splat(0) : y[i] - dot * h->v[i];
    LATER_COLUMNS (j, k) {
        lane v = at(h->v, j), mirrored = at(y, j);
        LATER_ROWS (i, k) a[j][i] = a[j][i] - h->v[i] * mirrored - y[i] * v;
    }
}

FUNCTION void eigh(const group *w, const gl_linalg_problem *p) {
    MATRIX(a, 0);
    MATRIX(z, 1);
    int n = (int)p->n;
    mask failed, is_infinite;
    fetch_padded(w, n, n);
    mirror_lower_triangle(w);
    lane factor = load_scaled(w, a, &failed, &is_infinite), d[SIDE_ROOM], e[SIDE_ROOM];
    set_to_identity(w, z);
    STEPS (k, n) {
        column x;
        reflector h;
        copy_column(w, x, a, k);
        record(w, 0, k, at(x, k));
        if (k + 1 >= N) continue;
        find_reflector(w, x, k + 1, &h);
        record(w, 1, k, h.beta);
        if (k + 2 >= N || k + 2 >= n) continue;
        reflect_symmetric(w, a, &h, k + 1);
        reflect_rows(w, z, &h, k + 1, 1);
    }
    recall(w, d, e);
    failed |= diagonalise(w, d, e, 0, z, n, false, true);
    whole ranks[SIDE_ROOM];
    emit_sorted(w, d, n, factor, failed, ranks);
    emit_vectors(w, z, ranks, failed, GL_LINALG_RIGHT, false);
    whole code = pick_whole(is_infinite, same(!p->as_lapack), same(!p->overlooks_nan));
    report(w, p, pick_whole(failed, code, same(0)));
}

FUNCTION void svd(const group *w, const gl_linalg_problem *p) {
    MATRIX(a, 0);
    MATRIX(u, 1);
    MATRIX(v, 2);
    int n = (int)p->n;
    mask failed, is_infinite;
    fetch_padded(w, (int)p->m, n);
    lane factor = load_scaled(w, a, &failed, &is_infinite), d[SIDE_ROOM], e[SIDE_ROOM];
    set_to_identity(w, u);
    set_to_identity(w, v);
    STEPS (k, n) {
        column x;
        reflector h;
        copy_column(w, x, a, k);
        find_reflector(w, x, k, &h);
        record(w, 0, k, h.beta);
        if (k + 1 >= N) continue;
        reflect_columns(w, a, &h, k);
        if (p->out.data) reflect_rows(w, u, &h, k, 0);

        LATER_COLUMNS (j, k + 1) { /* x becomes row k */
            lane element = at(a[j], k);
            if (row(w, j / G) == j) x[j / G] = element;
        }
        find_reflector(w, x, k + 1, &h);
        record(w, 1, k, h.beta);
        if (k + 2 >= N || k + 2 >= n) continue;
        reflect_rows(w, a, &h, k + 1, k + 1);
        if (p->out.data) reflect_rows(w, v, &h, k + 1, 1);
    }
    recall(w, d, e);
    failed |= diagonalise(w, d, e, u, v, n, true, p->out.data);
    COLUMNS (j) {
        if (j < n)
            ROWS (i) v[j][i] *= with_sign(splat(1), d[j]);
        d[j] = -magnitude(d[j]);
    }
    whole ranks[SIDE_ROOM];
    emit_sorted(w, d, n, -factor, failed, ranks);
    emit_vectors(w, u, ranks, failed, GL_LINALG_OUT, false);
    emit_vectors(w, v, ranks, failed, GL_LINALG_RIGHT, true);
    report(w, p, pick_whole(failed, same(!p->overlooks_nan), same(0)));
}
