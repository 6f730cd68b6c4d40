#include "dropin/dropin.h"

#include <stdlib.h>

#include "dropin/checks.h"
#include "dropin/hooks/hooks.h"
#include "dropin/library.h"
#include "dropin/python/imports.h"
#include "dropin/report.h"
#include "dropin/state.h"

bool gl_dropin_start(bool always, bool check) {
    gl_turn_on(always, check);
    gl_update_modules();
    return gl_has_routines;
}

void gl_dropin_stop(bool always, bool check) {
    bool is_last = gl_turn_off(always, check);
    gl_update_modules();
    if (is_last) gl_notify_stopped();
}

bool gl_dropin_is_on(void) { return gl_start_count; }

gl_tally *gl_dropin_snapshot(void) {
    gl_tally *copy = malloc(sizeof *copy);
    if (copy) gl_read_tally(copy), gl_read_checks(copy);
    return copy;
}

int64_t gl_dropin_total(const gl_tally *before, const gl_tally *after, bool taken) {
    int64_t total = 0;
    for (int row = 0; row < GL_TALLY_ROWS; row++)
        if (after->rows[row].key.taken == taken) total += gl_calls_between(before, after, row);
    return total;
}

char *gl_dropin_report(const gl_tally *before, const gl_tally *after) {
    gl_report *report = malloc(sizeof *report);
    if (report) gl_write_report(before, after, report);
    return (char *)report;
}

void gl_dropin_free(void *memory) { free(memory); }
