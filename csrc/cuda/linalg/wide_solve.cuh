// Part of Small: solves with many right-hand sides, of which each thread holds R whole. x[k] is
// their row k. The factors stay in the tile, so nothing passes between threads.

// Unrolled whole, this would overflow the instruction cache. So the rows go in blocks, and rotate
// until the block in hand comes first.
template <bool Upper>
FUNCTION void substitute_wide(const group *w, column *x, int n, bool unit_diagonal) {
    constexpr int BLOCK = N % 8 ? 4 : 8;
    auto nth = [](int place) { return Upper ? N - 1 - place : place; };
#pragma unroll 1
    for (int done = 0; done < N; done += BLOCK) {
        auto subtract = [&](int j, int k) {
            lane factor = get(w->main, nth(done + j), nth(done + k));
            ROWS (i) x[nth(j)][i] -= factor * x[nth(k)][i];
        };
        if (nth(Upper ? done + BLOCK - 1 : done) < n) {
            SPAN (k, 0, BLOCK) {
                divisor d = divisor_of(unit_diagonal ? real(1)
                                                     : get(w->main, nth(done + k), nth(done + k)));
                if (!unit_diagonal)
                    ROWS (i) x[nth(k)][i] = divide_any(x[nth(k)][i], d);
                SPAN (j, k + 1, BLOCK) subtract(j, k);
            }
            SPAN (later, 1, N / BLOCK)
                if (done + later * BLOCK < (Upper ? N : n))
                    SPAN (k, 0, BLOCK)
                        SPAN (j, 0, BLOCK) subtract(later * BLOCK + j, k);
        }
        ROWS (i) {
            lane moved[N];
            COLUMNS (j) moved[j] = x[nth((j + BLOCK) % N)][i];
            COLUMNS (j) x[nth(j)][i] = moved[j];
        }
    }
}

// For GL_INV and the solves. The group's width is at most N, and its two tiles are alike.
FUNCTION void solve_wide(const group *w, const gl_linalg_problem *p) {
    MATRIX(x, 0);
    whole choices[R];
    mask failed = is_spoilt(p, fetch_factors(w, p, choices));
    bool inverts = gl_inverts(p), is_triangle = p->task == GL_SOLVE_TRIANGULAR;
    int n = int(p->n);
    auto origin_of = [&](int k) { return from_holder(choices[k / G], k) & ORIGIN_MASK; };
    synchronise();
    pad(w, n, n, 1);
    synchronise();
    for (int64_t first = 0; first < p->cols; first += w->width) {
        if (first > 0) fetch(w, w->side, GL_LINALG_B, first), await();
        COLUMNS (k) {
            whole origin = p->is_transposed ? k : origin_of(k);
            ROWS (i)
                x[k][i] =
                    !inverts && k < n ? get(w->side, origin, row(w, i)) : real(origin == row(w, i));
        }
        if (!is_triangle || !p->upper)
            substitute_wide<false>(w, x, n,
                                   is_triangle ? p->unit_diagonal
                                               : p->task != GL_CHO_SOLVE && !p->is_transposed);
        if (!is_triangle || p->upper)
            substitute_wide<true>(w, x, n, p->unit_diagonal || p->is_transposed);
        synchronise();
        if (p->is_transposed) {
            COLUMNS (k) {
                whole place = origin_of(k);
                ROWS (i) put(w->side, place, row(w, i), x[k][i]);
            }
        } else {
            COLUMNS (k)
                ROWS (i) put(inverts ? w->main : w->side, k, row(w, i), unless(failed, x[k][i]));
        }
        if (inverts) break;
        emit(w, w->side, GL_LINALG_OUT, first);
    }
    if (inverts) emit(w, w->main, GL_LINALG_OUT, 0);
}
