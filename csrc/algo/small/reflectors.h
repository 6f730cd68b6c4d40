/* QR in LAPACK's two parts, between which Q is kept as reflectors. See lanes.h. */

FUNCTION void qr_to_reflectors(const group *w, const gl_linalg_problem *p) {
    MATRIX(a, 0);
    column taus;
    fetch_padded(w, (int)p->m, (int)p->n);
    load(w, a);
    ROWS (i) taus[i] = splat(0);
    STEPS (k, (int)p->n) {
        column x;
        reflector h;
        copy_column(w, x, a, k);
        if (k + 1 < N && k + 1 < p->m) {
            find_reflector(w, x, k, &h);
            reflect_columns(w, a, &h, k);
            LATER_ROWS (i, k) {
                if (row(w, i) == k) x[i] = h.beta, taus[i] = h.tau;
                if (row(w, i) > k) x[i] = h.v[i];
            }
        }
        ROWS (i) put(w->main, row(w, i), k, x[i]);
    }
    emit(w, w->main, GL_LINALG_OUT, 0);
    ROWS (i) put(w->main, row(w, i), 0, taus[i]);
    emit(w, w->main, GL_LINALG_VALUES, 0);
}

/* From the last reflector back, each changes only the rows and columns from its own on. */
FUNCTION void q_from_reflectors(const group *w, const gl_linalg_problem *p) {
    MATRIX(q, 0);
    fetch(w, w->side, GL_LINALG_VALUES, 0);
    fetch_padded(w, (int)p->m, (int)p->n);
    set_to_identity(w, q);
    for (int k = (int)gl_min(p->m, p->n) - 1; k >= 0; k--) {
        reflector h;
        h.tau = get(w->side, k, 0);
        LATER_ROWS (i, k)
            h.v[i] = row(w, i) > k ? get(w->main, row(w, i), k) : splat(row(w, i) == k);
        reflect_columns(w, q, &h, k);
        COLUMNS (j)
            if (j == k)
                LATER_ROWS (i, k) q[j][i] = splat(row(w, i) == k) - h.tau * h.v[i];
    }
    COLUMNS (j)
        if (j < p->cols)
            ROWS (i) put(w->main, row(w, i), j, q[j][i]);
    emit(w, w->main, GL_LINALG_OUT, 0);
}

FUNCTION void any_qr(const group *w, const gl_linalg_problem *p) {
    if (p->part == GL_TO_REFLECTORS)
        qr_to_reflectors(w, p);
    else if (p->part == GL_FROM_REFLECTORS)
        q_from_reflectors(w, p);
    else
        qr(w, p);
    if (p->as_lapack) report(w, p, same(0));
}
