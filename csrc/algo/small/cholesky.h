/* Cholesky of small matrices. See lanes.h. */

/* Factors the lower triangle of the first n rows and columns, and returns the code. The rest of `a`
 * may hold anything, before and after. */
FUNCTION whole factor_cholesky(const group *w, column *a, int n, bool overlooks_nan) {
    whole code = same(0);
    COLUMNS (k) {
        if (k >= n && k % 4 == 0) break; /* seldom, so that a step can overlap the last */
        lane pivot = at(a[k], k), diagonal;
        divisor d = root_divisor(pivot, &diagonal);
        mask fails = overlooks_nan ? pivot <= 0 : negate(pivot > 0);
        if (k < n) code = pick_whole((code == 0) & fails, same(k + 1), code);
        ROWS_FROM (i, k) a[k][i] = row(w, i) == k ? diagonal : divide(a[k][i], d);
        SPAN (j, k + 1, N) {
            lane l = at(a[k], j);
            ROWS_FROM (i, j) a[j][i] -= a[k][i] * l;
        }
    }
    return code;
}

FUNCTION void cholesky(const group *w, const gl_linalg_problem *p) {
    MATRIX(a, 0);
    fetch(w, w->main, GL_LINALG_A, 0);
    await();
    load(w, a);
    whole code = factor_cholesky(w, a, (int)p->n, p->overlooks_nan);
    mask failed = is_spoilt(p, code);
    COLUMNS (j)
        ROWS (i)
            if (row(w, i) >= j || !p->as_lapack)
                put(w->main, row(w, i), j, unless(failed, row(w, i) < j ? splat(0) : a[j][i]));
    emit(w, w->main, GL_LINALG_OUT, 0);
    report(w, p, code);
}
