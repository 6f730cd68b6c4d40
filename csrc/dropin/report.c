#include "dropin/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "dropin/hooks/hooks.h"
#include "dropin/python/torch.h"

enum { COLUMNS = 7, CELL_BYTES = 96 };

typedef gl_report_line line;

static double work_of(const line *x) { return (double)x->calls * gl_shape_size(&x->key); }

/* Keeps the lines sorted by work. Past GL_LISTED_SHAPES, those that differ only in shape are
 * summed, and keep their worst check. */
static void add_line(gl_report *report, line x) {
    line *lines = report->lines;
    for (int i = 0; i < gl_min(report->count, GL_LISTED_SHAPES); i++) {
        if (work_of(&x) <= work_of(&lines[i])) continue;
        line displaced = lines[i];
        lines[i] = x;
        x = displaced;
    }
    if (report->count >= GL_LISTED_SHAPES) x.key.m = x.key.n = x.key.k = x.key.batch = 0;
    int like = (int)gl_min(report->count, GL_LISTED_SHAPES);
    while (like < report->count && memcmp(&lines[like].key, &x.key, sizeof x.key) != 0) like++;
    if (like == report->count) {
        if (like < GL_REPORT_LINES) lines[report->count++] = x;
        return;
    }
    lines[like].calls += x.calls;
    if (x.check.calls &&
        (!lines[like].check.calls || x.check.difference > lines[like].check.difference))
        lines[like].check = x.check;
}

__attribute__((format(printf, 2, 3))) static void append(gl_report *report, const char *format,
                                                         ...) {
    va_list arguments;
    va_start(arguments, format);
    char *end = report->text + report->length;
    (void)vsnprintf(end, sizeof report->text - report->length, format, arguments);
    va_end(arguments);
    report->length += strlen(end);
}

typedef char cells[COLUMNS][CELL_BYTES];

/* Every table starts with these three columns. */
enum { KEY_COLUMNS = 3 };

static void write_key(const gl_tally_key *key, cells row) {
    (void)snprintf(row[0], CELL_BYTES, "%s", key->routine);
    (void)snprintf(row[1], CELL_BYTES, "%s", key->type);
    int used = key->batch == 1 ? 0 : snprintf(row[2], CELL_BYTES, "%" PRId64 " of ", key->batch);
    (void)snprintf(row[2] + used, (size_t)(CELL_BYTES - used), "%" PRId64 "x%" PRId64 "x%" PRId64,
                   key->m, key->n, key->k);
    if (!(key->m | key->n | key->k | key->batch)) (void)snprintf(row[2], CELL_BYTES, "others");
}

/* These two fill in the other columns, and return whether their table has the line. */

static bool write_outcome(const line *x, cells row) {
    (void)snprintf(row[3], CELL_BYTES, "%" PRId64, x->calls);
    (void)snprintf(row[4], CELL_BYTES, x->key.taken ? "taken: %s" : "passed on: %s", x->key.why);
    return true;
}

static bool write_check(const line *x, cells row) {
    const gl_check_result *c = &x->check;
    if (!c->calls) return false;
    (void)snprintf(row[3], CELL_BYTES, "%.3f", c->seconds * 1e3);
    (void)snprintf(row[4], CELL_BYTES, "%.3f", c->original_seconds * 1e3);
    (void)snprintf(row[5], CELL_BYTES, "%.2fx", c->original_seconds / c->seconds);
    for (int j = 3; !x->key.batch && j < 6; j++) (void)snprintf(row[j], CELL_BYTES, "-");
    (void)snprintf(row[6], CELL_BYTES, "%.1e", c->difference);
    if (c->difference == GL_OTHER_PIVOTS) (void)snprintf(row[6], CELL_BYTES, "other pivots");
    return true;
}

typedef struct {
    const char *title;
    cells heading;
    int columns;
    bool (*write)(const line *x, cells row);
} table;

static const table outcomes = {
    "", {"routine", "type", "m x n x k", "calls", "outcome"}, 5, write_outcome};
static const table checks = {
    "Checked beside the original routine:\n",
    {"routine", "type", "m x n x k", "gemmlet ms", "original ms", "speed", "difference"},
    7,
    write_check};

/* Line -1 is the heading. */
static bool write_row(const gl_report *report, const table *t, int i, cells row) {
    memcpy(row, t->heading, sizeof t->heading);
    if (i >= 0) write_key(&report->lines[i].key, row);
    return i < 0 || t->write(&report->lines[i], row);
}

/* Numbers are aligned on the right, and the last column is not padded. */
static void write_table(gl_report *report, const table *t) {
    cells row;
    int widths[COLUMNS] = {0}, lines = -1;
    for (int i = -1; i < report->count; i++) {
        if (!write_row(report, t, i, row)) continue;
        for (int j = 0; j < t->columns - 1; j++)
            widths[j] = (int)gl_max(widths[j], (int64_t)strlen(row[j]));
        lines++;
    }
    if (!lines) return;
    append(report, "%s", t->title);
    for (int i = -1; i < report->count; i++)
        for (int j = 0, has = write_row(report, t, i, row); has && j < t->columns; j++)
            append(report, "%*s%s", j < KEY_COLUMNS ? -widths[j] : widths[j], row[j],
                   j < t->columns - 1 ? "  " : "\n");
}

static bool is_listed(const gl_library *library) { return library->name[0]; }
static bool is_incomplete(const gl_library *library) { return library->is_incomplete; }

static bool only_calls_itself(const gl_library *library) {
    return library->calls_itself && !library->is_called;
}

static bool may_be_bypassed(const gl_library *library) {
    return library->was_hooked_late && !library->is_called;
}

/* Writes `start`, the names of the chosen libraries and `end`, unless none is chosen. */
static void name_libraries(gl_report *report, const char *start,
                           bool (*is_chosen)(const gl_library *library), const char *end) {
    int named = 0;
    for (const gl_library *l = gl_libraries; l < gl_libraries + gl_library_count; l++)
        if (is_listed(l) && is_chosen(l))
            append(report, "%s%.*s", named++ ? ", " : start, (int)strcspn(l->name, "."), l->name);
    if (named) append(report, "%s\n", end);
}

static void write_no_calls(gl_report *report) {
    if (!gl_has_routines)
        append(report,
               "Nothing can be intercepted so far: no loaded library exports the routines of a "
               "BLAS, LAPACK or cuBLAS.\n");
    name_libraries(
        report, "gemmlet saw no call to GEMM, SYRK, HERK or a solver in ", is_listed,
        ".\nOther routines are not counted, such as NumPy's for a product with a vector.");
    append(report, "A BLAS that is linked statically, or loaded with dlmopen, is out of reach.\n");
}

static void write_unseen(gl_report *report) {
    if (gl_unhooked) append(report, "Not seen: %s.\n", gl_unhooked);
    if (gl_unseen_attention) append(report, "Not seen: %s.\n", gl_unseen_attention);
    name_libraries(report, "Not seen: some calls to ", is_incomplete,
                   ", which could not be hooked.");
    name_libraries(report, "Not counted: the calls of ", only_calls_itself,
                   " to its own routines.");
    name_libraries(report, "Not seen: any calls to ", may_be_bypassed,
                   " through addresses that dlsym gave out before the first accelerate().");
}

void gl_write_report(const gl_tally *before, const gl_tally *after, gl_report *report) {
    int64_t taken = 0, all = 0;
    report->length = report->count = 0;
    for (int row = 0; row < GL_TALLY_ROWS; row++) {
        int64_t calls = gl_calls_between(before, after, row);
        if (!calls) continue;
        add_line(report, (line){after->rows[row].key, calls, after->rows[row].check});
        taken += after->rows[row].key.taken ? calls : 0;
        all += calls;
    }
    write_table(report, &outcomes);
    write_table(report, &checks);
    if (!report->count) write_no_calls(report);
    write_unseen(report);
    append(report, "gemmlet took %" PRId64 " of %" PRId64 " calls", taken, all);
}
