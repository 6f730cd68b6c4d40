/* Solves with small matrices, and all else that begins with their LU. See lanes.h. */

/* Solves for x by one triangle of the first n rows and columns. Long factors stay in the tile. */
FUNCTION void substitute(const group *w, column *a, const divisor *diagonal, column x, int n,
                         bool upper, bool unit_diagonal) {
    COLUMNS (step) {
        int k = upper ? N - 1 - step : step, own = k / G;
        if ((unsigned)k >= (unsigned)n) continue; /* or LU would store each of its own such tests */
        lane solved = unit_diagonal ? x[own] : divide_any(x[own], diagonal[own]);
        if (G == 1) x[own] = solved;
        solved = from_holder(solved, same(k));
        ROWS_FROM (i, upper ? 0 : k) {
            lane factor = IS_ROLLED ? get(w->main, row(w, i), k) : a[k][i];
            if (upper ? row(w, i) < k : row(w, i) > k) x[i] -= factor * solved;
        }
    }
    if (G > 1 && !unit_diagonal) /* once more, which is quicker than a select at each step */
        ROWS (i) x[i] = divide_any(x[i], diagonal[i]);
}

/* The factors are in the main tile, and the first columns of `b` in the other. */
FUNCTION void emit_solutions(const group *w, const gl_linalg_problem *p, const whole *choices,
                             mask failed) {
    MATRIX(a, 0);
    divisor diagonal[ROW_ROOM];
    if (!IS_ROLLED) load(w, a);
    ROWS (i)
        diagonal[i] = divisor_of(p->unit_diagonal ? splat(1) : get(w->main, row(w, i), row(w, i)));
    bool inverts = gl_inverts(p), is_triangle = p->task == GL_SOLVE_TRIANGULAR;
    tile t = inverts ? w->main : w->side;
    int n = (int)p->n;
    for (int64_t first = 0; first < p->cols; first += w->width) {
        if (first > 0) fetch(w, w->side, GL_LINALG_B, first), await();
        int count = (int)gl_min(w->width, p->cols - first);
        for (int j = 0; j < count; j++) {
            column x;
            ROWS (i) {
                whole origin = p->is_transposed ? same(row(w, i)) : choices[i] & ORIGIN_MASK;
                x[i] = inverts ? pick(origin == j, splat(1), splat(0)) : gather(t, origin, same(j));
            }
            synchronise();
            if (p->task == GL_CHO_SOLVE || p->is_transposed || (is_triangle && !p->upper))
                substitute(w, a, diagonal, x, n, false, false);
            else if (!is_triangle && !ELIMINATES_B)
                substitute(w, a, diagonal, x, n, false, true);
            if (p->is_transposed) {
                substitute(w, a, diagonal, x, n, true, true);
                ROWS (i) scatter(t, choices[i] & ORIGIN_MASK, same(j), x[i]);
                continue;
            }
            if (!is_triangle || p->upper) substitute(w, a, diagonal, x, n, true, false);
            ROWS (i) put(t, row(w, i), j, unless(failed, x[i]));
        }
        if (inverts) break;
        emit(w, w->side, GL_LINALG_OUT, first);
    }
    if (inverts) emit(w, w->main, GL_LINALG_OUT, 0);
}

/* Fetches the operands, and leaves factors in the main tile. Returns the code, and reports it
 * unless the task is GL_DET. */
FUNCTION whole fetch_factors(const group *w, const gl_linalg_problem *p, whole *choices) {
    fetch(w, w->main, GL_LINALG_A, 0);
    if (gl_is_solve(p->task)) fetch(w, w->side, GL_LINALG_B, 0);
    whole code = same(N + 1), pivots[ROW_ROOM];
    if (p->task == GL_LU_SOLVE) read_pivots(w, p, pivots);
    await();
    ROWS (i) choices[i] = in_place(row(w, i));
    if (gl_makes_lu(p->task) && EXCHANGES_ROWS)
        factor_by_exchanges(w, choices);
    else if (gl_makes_lu(p->task))
        factor_lu(w, (int)p->m, (int)p->n, choices);
    if (p->task == GL_DET) return same(0);
    if (p->task == GL_CHO_SOLVE) mirror_lower_triangle(w);
    if (p->task == GL_LU_SOLVE) {
        mask is_astray = trace_pivots(w, pivots, choices);
        if (!p->as_lapack) code = pick_whole(is_astray, same(GL_BAD_PIVOT), code);
    }

    int count = gl_judges_pivots(p) ? (int)gl_min(p->m, p->n) : 0;
    ROWS (i) {
        int k = row(w, i);
        if (k >= count) continue;
        lane pivot = magnitude(get(w->main, k, k));
        code = pick_whole((pivot == 0) & (code > k + 1), same(k + 1), code);
        if (gl_has_lu(p->task) && !p->as_lapack)
            code = pick_whole(pivot == INFINITY, same(GL_INFINITE_PIVOT), code);
    }
    code = least(code);
    code = pick_whole(code > N, same(0), code);
    report(w, p, code);
    return code;
}

FUNCTION void solve(const group *w, const gl_linalg_problem *p) {
    whole choices[ROW_ROOM];
    mask failed = is_spoilt(p, fetch_factors(w, p, choices));
    if (p->task == GL_DET)
        emit_determinant(w, p, choices);
    else if (p->task == GL_LU_FACTOR)
        emit_lu(w, p, choices, failed);
    else
        emit_solutions(w, p, choices, failed);
}
