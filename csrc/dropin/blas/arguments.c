#include "dropin/blas/arguments.h"

#include <string.h>

static const gl_form forms[] = {
    [GL_TRSM] = {"SUTDmn*AaBb", .task = GL_SOLVE_TRIANGULAR},
    [GL_CBLAS_TRSM] = {"OSUTDmn*AaBb", .task = GL_SOLVE_TRIANGULAR},
    [GL_TRTRS] = {"UTDnrAaBbI", .task = GL_SOLVE_TRIANGULAR},
    [GL_TRTRI] = {"UDnAaI", GL_SOLVE_TRIANGULAR, .inverts = true},
    [GL_POTRF] = {"UnAaI", GL_CHO_SOLVE, .factors = true},
    [GL_POTRS] = {"UnrAaBbI", .task = GL_CHO_SOLVE},
    [GL_POSV] = {"UnrAaBbI", GL_CHO_SOLVE, .factors = true},
    [GL_POTRI] = {"UnAaI", GL_CHO_SOLVE, .inverts = true},
    [GL_POCON] = {"UnAa*V--I", .task = GL_CHO_SOLVE},
    [GL_GETRF] = {"mnAaPI", GL_LU_SOLVE, .factors = true},
    [GL_GETRS] = {"TnrAaPBbI", .task = GL_LU_SOLVE},
    [GL_GESV] = {"nrAaPBbI", GL_LU_SOLVE, .factors = true},
    [GL_GETRI] = {"nAaPWwI", GL_LU_SOLVE, .inverts = true},
    [GL_GECON] = {"MnAa*V--I", .task = GL_LU_SOLVE},
    [GL_SYEV] = {"JUnAaVWwI", GL_EIGH, .factors = true},
    [GL_SYEVD] = {"JUnAaVWwXxI", GL_EIGH, .factors = true},
    [GL_SYEVR] = {"JRUnAa--FL-NVBbPWwXxI", GL_EIGH, .factors = true},
    [GL_GESDD] = {"JmnAaVBbCcWw-I", GL_SVD, .factors = true},
    [GL_GESVD] = {"JKmnAaVBbCcWwI", GL_SVD, .factors = true},
    [GL_GEQRF] = {"mnAaVWwI", GL_QR, .factors = true},
    [GL_ORGQR] = {"mnrAaVWwI", .task = GL_QR},
};

const gl_form *gl_form_of(const gl_routine *routine) { return &forms[routine->flags / GL_FORM]; }

static bool is_cblas(const gl_routine *routine) { return *gl_form_of(routine)->arguments == 'O'; }

int gl_place_of(const gl_routine *routine, char letter) {
    const char *arguments = gl_form_of(routine)->arguments, *found = strchr(arguments, letter);
    return found ? (int)(found - arguments) : -1;
}

/* A length that a routine lacks is its n. */
void *gl_probe_lapack(const gl_routine *routine, const gl_object *library) {
    gl_blas_info *info = gl_probe_blas(routine, library);
    for (int axis = 0; info && axis < 3; axis++) {
        int place = gl_place_of(routine, "mnr"[axis]);
        info->lengths[axis] = place < 0 ? gl_place_of(routine, 'n') : place;
    }
    return info;
}

/* A null address gives a negative length, though not the -1 of a query. */
static int64_t length_of(const gl_routine *routine, const gl_blas_info *info, intptr_t word) {
    return is_cblas(routine) ? gl_integer_in(info, word)
           : word            ? gl_integer_at(info, (void *)word)
                             : -2;
}

/* TRSM's k is the side of its triangle, which is m if that stands on the left. */
static bool has_triangle_on_left(const gl_routine *routine, const gl_registers *registers) {
    enum { CBLAS_LEFT = 141 };
    const intptr_t *words = registers->integers;
    if (is_cblas(routine)) return (int32_t)words[1] == CBLAS_LEFT;
    return gl_form_of(routine) == &forms[GL_TRSM] && words[0] &&
           gl_choice_at((char *)words[0], "l") == 0;
}

/* As for a product, of about as many terms. */
gl_small_shape gl_small_in_lapack(const gl_routine *routine, const void *library,
                                  const gl_registers *registers, const intptr_t *stack) {
    const gl_blas_info *info = library;
    int64_t lengths[3];
    for (int axis = 0; axis < 3; axis++) {
        gl_argument_list list = {registers, stack, info->lengths[axis]};
        lengths[axis] = length_of(routine, info, gl_next(&list));
    }
    if (has_triangle_on_left(routine, registers)) lengths[2] = lengths[0];
    int64_t m = lengths[0], n = lengths[1], k = lengths[2];
    gl_small_shape shape = gl_small_shape_of(m, n, k);
    if (gl_form_of(routine)->factors) k = m == n ? gl_max(n, k) : gl_min(m, n);
    if (gl_form_of(routine)->task == GL_CHO_SOLVE) k = gl_max(k, 2 * GL_FEW_COLUMNS); /* as slow */
    return shape && m * n * k < 1 << 26 ? shape : 0;
}

static const char options[] = "OTUDSRJKM";

/* CBLAS numbers each option's values in the order of its letters, from 101, 111 and so on. */
static bool read_option(const gl_routine *routine, char letter, intptr_t word, gl_arguments *x) {
    static const char *const letters[] = {"rc",  "ntc",   "ul",    "nu", "lr",
                                          "aiv", "nvsao", "nvsao", "1oi"};
    int *const fields[] = {&x->by_columns, &x->transposed, &x->lower,     &x->unit, &x->on_right,
                           &x->range,      &x->job,        &x->right_job, &x->norm};
    int64_t i = strchr(options, letter) - options;
    int64_t choice = is_cblas(routine) ? (int32_t)word - (GL_CBLAS_ROW_MAJOR + 10 * i)
                     : word            ? gl_choice_at((const char *)word, letters[i])
                                       : -1;
    *fields[i] = (int)choice;
    return choice >= 0 && choice < (int64_t)strlen(letters[i]);
}

/* Returns false if an option is unknown, a length negative, or an address null. Only vectors
 * that are not wanted may be. */
static bool read_each(gl_blas_call *call, gl_arguments *x) {
    static const char integers[] = "mnrabcwx", addresses[] = "ABCWXVPFLNI";
    int64_t *const integer_fields[] = {&x->m,   &x->n,   &x->rights, &x->lda,
                                       &x->ldb, &x->ldc, &x->lwork,  &x->liwork};
    void **const address_fields[] = {&x->a,     &x->b,      &x->c,      &x->work,
                                     &x->iwork, &x->values, &x->pivots, &x->first,
                                     &x->last,  &x->number, &x->info};
    const gl_routine *routine = call->routine;
    bool is_legal = true;
    for (const char *letter = gl_form_of(routine)->arguments; *letter; letter++) {
        if (*letter == '*' && is_cblas(routine)) {
            x->alpha = gl_scalar_at(call->arguments.registers->floats, routine->dtype).real;
            continue;
        }
        intptr_t word = gl_next(&call->arguments);
        const char *integer = strchr(integers, *letter), *address = strchr(addresses, *letter);
        if (integer)
            is_legal &=
                (*integer_fields[integer - integers] = length_of(routine, call->info, word)) >= 0;
        else if (address)
            is_legal &= (*address_fields[address - addresses] = (void *)word) ||
                        (!x->job && strchr("BC", *letter) && gl_place_of(routine, 'J') >= 0);
        else if (strchr(options, *letter))
            is_legal &= read_option(routine, *letter, word, x);
        else if (!word)
            is_legal = false;
        else if (*letter == '*')
            x->alpha = gl_scalar_at((void *)word, routine->dtype).real;
    }
    return is_legal;
}

const char *gl_read_arguments(gl_blas_call *call, gl_arguments *x) {
    const gl_routine *routine = call->routine;
    *x = (gl_arguments){.by_columns = true, .alpha = 1};
    bool is_legal = read_each(call, x);
    if (gl_place_of(routine, 'm') < 0) x->m = x->n;
    call->m = x->m, call->n = x->n, call->k = gl_place_of(routine, 'r') < 0 ? x->n : x->rights;
    if (has_triangle_on_left(routine, call->arguments.registers)) call->k = x->m;
    if (x->lwork == -1 || x->liwork == -1) return "it asks for the size of a workspace";
    if (!is_legal) return GL_ILLEGAL;
    bool is_huge =
        gl_max(gl_max(x->m, x->n), x->rights) > INT32_MAX || gl_min(x->m, x->n) > GL_LONGEST_SQUARE;
    return is_huge ? GL_TOO_LARGE : 0;
}

gl_verdict gl_offer_lapack(gl_blas_call *call, const gl_arguments *x, gl_offer *offer) {
    offer->always = call->always, offer->threads = gl_threads_of(call->info);
    gl_original original = gl_original_of(call);
    gl_verdict verdict = gl_submit_from_host(offer, original);
    if (verdict.taken && x->info) gl_set_pivot(gl_lapack_integers(call, x->info), 0, 0, 0);
    /* A LAPACK that calls another library's BLAS must judge a matrix by that one's rounding. */
    call->has_run = strcmp(verdict.why, GL_DOUBTFUL) == 0;
    if (call->has_run) gl_run_original(&original, false);
    return verdict;
}
