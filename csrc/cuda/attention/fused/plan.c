#include "cuda/attention/fused/plan.h"

#include "core/panel.h"
#include "cuda/tuning/timing.h"

enum {
    LONGEST = 1 << 24,    /* side of the scores, or stride in the mask: a tile's fit 32 bits */
    MOST_TILES = 1 << 28, /* of a panel, and of the mask */
    MOST_UNITS = 65535,   /* of a panel: the height of a grid */
    SHARED_BYTES = 227 << 10
};

static int64_t stride_of(const gl_tensor *t, int axis) {
    return t && t->shape[axis] > 1 ? t->strides[axis] / gl_dtype_size(t->dtype) : 0;
}

/* The roles among those present that have one matrix for a whole axis. */
static gl_operand_set shared_along(const gl_attention_problem *p, int axis) {
    gl_operand_set roles = 0;
    for (int role = 0; role < GL_ATTENTION_ROLES; role++)
        if (p->operands[role] && !stride_of(p->operands[role], axis)) roles |= 1u << role;
    return roles;
}

/* Gives each batch axis to the members or the units. Returns null, or why they do not fit. */
static const char *place_axes(const gl_attention_problem *p, gl_fused_panel *x) {
    const gl_operand_set keys = 1 << GL_ATTENTION_K | 1 << GL_ATTENTION_V,
                         sums = p->backward ? 1 << GL_ATTENTION_DK | 1 << GL_ATTENTION_DV : 0;
    const gl_tensor *q = p->operands[GL_ATTENTION_Q];
    int last = q->ndim - 1;
    const int64_t *shape = q->shape;
    for (int role = 0; role < GL_ATTENTION_ROLES; role++) {
        const gl_tensor *t = p->operands[role];
        if (t) x->x[role] = (gl_heads){t->data, stride_of(t, last - 1), .cs = stride_of(t, last)};
    }
    for (int axis = last - 2, placed = 0; axis >= 0; axis--) {
        if (shape[axis] == 1) continue;
        gl_operand_set shared = shared_along(p, axis),
                       results = shared >> GL_ATTENTION_DQ << GL_ATTENTION_DQ;
        bool is_members = x->members == 1 && (shared & keys) == keys && results == sums;
        if (!is_members && results) return "q is broadcast, or k and v are in different ways";
        if (!is_members && placed == GL_FUSED_AXES) return "the batch has too many axes";
        if (is_members)
            x->members = (int)shape[axis];
        else
            x->lengths[placed] = gl_make_wide_divisor(shape[axis]);
        for (int role = 0; role < GL_ATTENTION_ROLES; role++)
            *(is_members ? &x->x[role].member : &x->x[role].unit[placed]) =
                stride_of(p->operands[role], axis);
        placed += !is_members;
    }
    return 0;
}

/* Lays out the mask's table in the order that summarise_mask counts in, and returns its size. */
static int64_t place_mask_tiles(gl_fused_panel *x) {
    const gl_heads *mask = &x->x[GL_ATTENTION_MASK];
    gl_heads *table = &x->mask_tiles;
    int64_t size = mask->data != 0;
    if (mask->cs) table->cs = size, size *= x->key_tiles;
    if (mask->rs) table->rs = size, size *= x->row_tiles;
    if (mask->member) table->member = size, size *= x->members;
    for (int axis = 0; axis < GL_FUSED_AXES; axis++)
        if (mask->unit[axis]) table->unit[axis] = size, size *= x->lengths[axis].value;
    return size;
}

static int64_t tiles_of_unit(const gl_fused_panel *x, int operand) {
    if (operand == GL_PACKED_K || operand == GL_PACKED_V) return x->key_tiles;
    return operand == GL_PACKED_Q || x->backward ? (int64_t)x->members * x->row_tiles : 0;
}

/* Returns the bytes that panels of so many units need. */
static int64_t lay_out(gl_fused_plan *plan, int64_t units) {
    int64_t used = 0;
    plan->zeroed_bytes = (int64_t)(GL_FUSED_PASSES * sizeof(int) + units * sizeof(gl_evidence));
    gl_reserve(&used, plan->zeroed_bytes);
    plan->mask_offset = gl_reserve(&used, plan->mask_tiles * (int64_t)sizeof(float));
    for (int i = 0; i < GL_PACKED; i++)
        plan->packed_offsets[i] = gl_reserve(&used, units * tiles_of_unit(&plan->panel, i) *
                                                        gl_packed_tile_bytes(plan->panel.width));
    return used;
}

static const char *describe(const gl_attention_problem *p, const gl_gpu *gpu, gl_fused_plan *plan) {
    if (!gpu->has_wgmma || gpu->shared_bytes < SHARED_BYTES) return "it needs a Hopper GPU";
    if (gl_max(p->d, p->value_d) > GL_FUSED_WIDEST) return "d is over 128";
    if (p->has_no_outputs || !p->keys || !p->d) return "an operand is empty";
    int64_t heads = p->stacks * p->repeats * p->heads;
    if (gl_max(heads, gl_max(p->rows, p->keys)) > LONGEST) return "a length is over 2^24";
    const gl_tensor *mask = p->operands[GL_ATTENTION_MASK];
    gl_fused_panel *x = &plan->panel;
    gl_wide_divisor one = gl_make_wide_divisor(1);
    *x = (gl_fused_panel){.lengths = {one, one, one},
                          .per_member = gl_make_wide_divisor(gl_ceil_div(p->rows, GL_FUSED_TILE)),
                          .members = 1,
                          .rows = (int)p->rows,
                          .keys = (int)p->keys,
                          .row_tiles = (int)gl_ceil_div(p->rows, GL_FUSED_TILE),
                          .key_tiles = (int)gl_ceil_div(p->keys, GL_FUSED_TILE),
                          .d = (int)p->d,
                          .value_d = (int)p->value_d,
                          .width = (int)gl_round_up(gl_max(p->d, p->value_d), 32),
                          .multiprocessors = gpu->multiprocessors,
                          .scale = p->scale,
                          .hiding = gl_hiding_addend(p),
                          .causal = p->causal,
                          .backward = p->backward,
                          .mask_is_bool = mask && mask->dtype == GL_BOOL};
    const char *why = place_axes(p, x);
    if (why) return why;
    plan->units = (int)(heads / x->members);
    plan->mask_tiles = place_mask_tiles(x);
    const gl_heads *strides = &x->x[GL_ATTENTION_MASK];
    bool is_vast = gl_max(gl_abs(strides->rs), gl_abs(strides->cs)) > LONGEST;
    return is_vast || plan->mask_tiles > MOST_TILES ? "the mask is too large" : 0;
}

/* A multiprocessor works on about two tiles at once, and the longest item may outlast the rest. */
static double predict(const gl_fused_plan *plan, const gl_gpu *gpu) {
    const gl_fused_panel *x = &plan->panel;
    const gl_attention_costs *c = &gpu->tuning->fused[x->backward];
    const gl_heads *mask = &x->x[GL_ATTENTION_MASK];
    double step = c->step + c->column * x->width + (mask->rs ? c->masked_step : 0);
    double heads = (double)plan->units * x->members,
           panels = (double)gl_ceil_div(plan->units, x->units);
    double held = (double)gl_round_up(x->row_tiles, 2) * heads;
    double seen = (double)(x->causal ? gl_min(x->key_tiles, x->row_tiles) : x->key_tiles);
    double steps = x->causal ? seen - seen * (seen - 2) / 2 / x->row_tiles : seen;
    double longest = x->backward ? 0.43 * seen + 0.57 * x->members * x->row_tiles : seen;
    double shared = held * (steps * step + c->item) / gpu->multiprocessors;
    double tiles = 0;
    for (int i = 0; i < GL_PACKED; i++) tiles += (double)tiles_of_unit(x, i) * plan->units;
    return panels * c->start + gl_overlapped(shared, panels * 2 * (longest * step + c->item)) +
           2 * tiles * gl_packed_tile_bytes(x->width) * c->memory / gpu->bandwidth;
}

bool gl_plan_fused(const gl_attention_problem *p, const gl_gpu *gpu, gl_fused_plan *plan,
                   gl_summary *summary) {
    *summary =
        (gl_summary){"fused", .reason = "tensor cores keep each tile of the scores in registers"};
    const char *why = describe(p, gpu, plan);
    if (why) return gl_decline(summary, why);
    gl_fused_panel *x = &plan->panel;
    int64_t tile_bytes = gl_packed_tile_bytes(x->width), tiles = 0;
    for (int i = 0; i < GL_PACKED; i++) tiles += tiles_of_unit(x, i);
    const char *no_room = "one head does not fit the memory limit";
    if (tiles > MOST_TILES) return gl_decline(summary, no_room);
    gl_panel panel = {.batch = gl_min(gl_min(plan->units, MOST_UNITS), MOST_TILES / tiles)};
    if (p->is_awaited) { /* so that Ctrl-C need not wait long for a panel */
        double work = (double)x->members * x->rows * x->keys * x->width * (p->backward ? 4 : 1);
        panel.batch = (int64_t)fmin((double)panel.batch, 0x1p43 / fmax(work, 1));
        if (!panel.batch) return gl_decline(summary, "one head would take too long to interrupt");
    }
    while ((summary->workspace_bytes = lay_out(plan, panel.batch)) > gpu->memory_limit)
        if (!gl_halve_panel(&panel, (gl_panel_cuts){0})) return gl_decline(summary, no_room);
    x->units = (int)panel.batch;
    x->section = (int)gl_min(gl_max(gpu->l2_bytes / 2 / (tiles * tile_bytes), 1), x->units);
    summary->microseconds = predict(plan, gpu);
    return true;
}

gl_fused_panel gl_fused_panel_at(const gl_fused_plan *plan, int first_unit, char *workspace) {
    gl_fused_panel x = plan->panel;
    x.first_unit = first_unit, x.units = (int)gl_min(x.units, plan->units - first_unit);
    x.counters = (int *)workspace, x.evidence = (gl_evidence *)(x.counters + GL_FUSED_PASSES);
    x.mask_tiles.data = workspace + plan->mask_offset;
    for (int i = 0; i < GL_PACKED; i++) x.packed[i] = workspace + plan->packed_offsets[i];
    return x;
}
