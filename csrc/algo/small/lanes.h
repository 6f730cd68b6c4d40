/* The arithmetic of small matrices, written once for both back ends. A back end includes these
 * headers once for each type and size: in a file on the CPU, and in a class template on a GPU.
 *
 * A `group` works on several matrices in step, so it chooses by selects. A `lane` is one
 * number of each: a vector register on the CPU, and a thread's own scalar on a GPU. A `whole` is an
 * integer of each, and a `mask` the result of a comparison.
 *
 * A matrix is N columns. G threads share it, each with R rows of every column; on the CPU, G is 1.
 * It enters and leaves through a `tile`: memory that all G can reach. The back end defines
 *
 *   real, FUNCTION, N, G, R      and ROW_ROOM and SIDE_ROOM, which bound R and N at compile time
 *   MATRIX(name, slot)           declares N columns; a slot is under 3
 *   SPAN(i, first, end)          a loop that is unrolled on a GPU
 *   STEPS(k, count)              one from 0 that may stay rolled; only `entry` indexes by its k
 *   LATER_COLUMNS(j, first)      within that: at least the columns from `first` on
 *   IS_ROLLED                    whether it does
 *   EXCHANGES_ROWS               whether LU should; only if G is 1, and the matrix is N x N
 *   ELIMINATES_B                 whether, instead, it is known to be for GL_SOLVE of one column
 *   EACH_MATRIX(w, l)            a loop over the matrices that exist
 *   PART(x, l)                   one's share of a lane
 *
 *   splat, same                  a constant as a lane, and as a whole
 *   pick, pick_whole, negate, any
 *   given_any(m)                 m, where any(m) is known to be true
 *   magnitude, with_sign, larger, root, inverse_root
 *   smaller(x, y)                y if x is NaN
 *   normaliser(x)                a normal power of two near 1 / x, whose reciprocal is normal too
 *   divisor_of, divide           division by one number, several times
 *   divide_any                   the same, but an infinite quotient never becomes NaN
 *   root_divisor(x, &r)          the divisor r = root(x)
 *   entry(v, count, stride, k)   v[k * stride]
 *
 *   row(w, i)                    the row of the matrix that is this thread's i
 *   from_holder(x, row)          x in the thread that holds that row, modulo G
 *   whole_from_holder            the same for a whole
 *   total, largest, least        over the G threads
 *
 *   fetch(w, tile, role, column) starts to copy an operand in, from that column on; `await` ends it
 *   emit(w, tile, role, column)  copies one out
 *   get, put, gather, scatter    an element of a tile; the last two at a place for each matrix
 *   synchronise                  orders the threads' accesses to the tiles
 *
 * The group has the tiles `main` (N x N) and `side` (N x `width`), and its `first` matrix's index.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define COLUMNS(j) SPAN (j, 0, N)
#define ROWS(i) SPAN (i, 0, R)

/* At least this thread's rows from `first` on. The second is for use within STEPS. */
#define ROWS_FROM(i, first) SPAN (i, (first) / G, R)
#define LATER_ROWS(i, first) ROWS_FROM (i, IS_ROLLED ? 0 : (first))
/* NOLINTEND(bugprone-macro-parentheses) */

typedef lane column[ROW_ROOM];

/* Row k of a column, in every thread. */
FUNCTION lane at(const column x, int k) { return from_holder(entry(x, R, 1, k / G), same(k)); }

FUNCTION bool is_leader(const group *w) { return row(w, 0) == 0; }

FUNCTION lane unless(mask failed, lane x) { return pick(failed, splat(NAN), x); }

/* Where a code means that results become NaN. */
FUNCTION mask is_spoilt(const gl_linalg_problem *p, whole code) {
    return (p->as_lapack ? same(0) : code) != 0;
}

FUNCTION void load(const group *w, column *a) {
    COLUMNS (j)
        ROWS (i) a[j][i] = get(w->main, row(w, i), j);
}

FUNCTION void set_to_identity(const group *w, column *a) {
    COLUMNS (j)
        ROWS (i) a[j][i] = splat(row(w, i) == j);
}

FUNCTION void copy_column(const group *w, column x, column *a, int k) {
    ROWS (i) x[i] = entry(&a[0][i], N, ROW_ROOM, k);
}

/* Fills the main tile beyond its first m rows and n columns with zeros, and `diagonal`. */
FUNCTION void pad(const group *w, int m, int n, real diagonal) {
    if (m < N || n < N)
        STEPS (j, N)
            ROWS (i)
                if (row(w, i) >= m || j >= n)
                    put(w->main, row(w, i), j, splat(row(w, i) == j ? diagonal : 0));
}

FUNCTION void fetch_padded(const group *w, int m, int n) {
    fetch(w, w->main, GL_LINALG_A, 0);
    pad(w, m, n, 0);
    await();
}

/* Each thread fills the upper triangle of its own rows. */
FUNCTION void mirror_lower_triangle(const group *w) {
    STEPS (j, N)
        ROWS (i)
            if (j > row(w, i)) put(w->main, row(w, i), j, get(w->main, j, row(w, i)));
}

FUNCTION void report(const group *w, const gl_linalg_problem *p, whole code) {
    if (is_leader(w))
        EACH_MATRIX (w, l) gl_report_code(p, w->first + l, (int)PART(code, l));
}
