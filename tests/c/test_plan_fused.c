/* The plans of fused attention on invented GPUs. */
#include "check.h"
#include "cuda/attention/fused/plan.h"
#include "planning.h"

enum { BATCH = 3, HEADS = 5, GROUP = 4, WORKSPACE = 20 };

typedef struct {
    gl_attention_problem p;
    gl_tensor tensors[GL_ATTENTION_ROLES];
} call;

/* Grouped heads, with a mask that they all share. */
static void describe(call *c, int64_t length, int64_t d, bool backward) {
    c->p =
        (gl_attention_problem){BATCH, GROUP, HEADS, length, length, d, d, 1, .backward = backward};
    for (int role = 0; role < (backward ? GL_ATTENTION_ROLES : GL_ATTENTION_LOG_SUMS); role++) {
        gl_tensor *t = &c->tensors[role];
        int64_t shape[] = {BATCH, GROUP, HEADS, length, role == GL_ATTENTION_MASK ? length : d};
        CHECK(gl_tensor_init(t, GL_F32, 0, 5, shape) == GL_OK);
        t->data = address(role, 0);
        if (gl_follows_keys(role) || role == GL_ATTENTION_MASK) t->strides[1] = 0;
        if (role == GL_ATTENTION_MASK) t->strides[2] = 0;
        if (role != GL_ATTENTION_LOG_SUMS) c->p.operands[role] = t;
    }
}

static void check_panels(const gl_fused_plan *plan, int64_t bytes) {
    char *workspace = address(WORKSPACE, 0);
    int covered = 0;
    for (int unit = 0; unit < plan->units; unit += plan->panel.units) {
        gl_fused_panel x = gl_fused_panel_at(plan, unit, workspace);
        CHECK(x.units > 0 && x.section > 0 && x.members == GROUP);
        CHECK((char *)(x.evidence + x.units) <= workspace + plan->zeroed_bytes);
        CHECK((char *)x.mask_tiles.data >= workspace + plan->zeroed_bytes);
        CHECK(plan->mask_tiles == (int64_t)BATCH * x.row_tiles * x.key_tiles);
        char *end = (char *)((float *)x.mask_tiles.data + plan->mask_tiles);
        int64_t tiles[] = {(int64_t)GROUP * x.row_tiles, x.key_tiles, x.key_tiles,
                           (int64_t)GROUP * x.row_tiles * x.backward};
        for (int i = 0; i < GL_PACKED; i++) {
            CHECK(x.packed[i] >= end && (uintptr_t)x.packed[i] % 16 == 0);
            end = x.packed[i] + x.units * tiles[i] * gl_packed_tile_bytes(x.width);
        }
        CHECK(end <= workspace + bytes);
        covered += x.units;
    }
    CHECK(covered == BATCH * HEADS);
}

int main(void) {
    call c;
    gl_fused_plan plan;
    gl_summary summary;
    static const int64_t lengths[] = {2, 197, 4099, 20000}, limits[] = {100 << 20, 2LL << 30};
    for (int way = 0; way < 32; way++) {
        describe(&c, lengths[way % 4], way / 4 % 2 ? 72 : 8, way / 8 % 2);
        gl_gpu gpu = hopper;
        gpu.memory_limit = limits[way / 16];
        CHECK(gl_plan_fused(&c.p, &gpu, &plan, &summary));
        CHECK(summary.workspace_bytes <= gpu.memory_limit && summary.microseconds > 0);
        check_panels(&plan, summary.workspace_bytes);
    }

    describe(&c, 4099, 64, true);
    gl_gpu cramped = hopper;
    cramped.memory_limit = 1 << 20;
    CHECK(!gl_plan_fused(&c.p, &cramped, &plan, &summary));
    CHECK(!gl_plan_fused(&c.p, &a100, &plan, &summary));
    CHECK(!gl_plan_fused(&c.p, &sliver, &plan, &summary));
    c.tensors[GL_ATTENTION_DQ].strides[0] = 0; /* so two items would add to it */
    CHECK(!gl_plan_fused(&c.p, &hopper, &plan, &summary));
    describe(&c, 1 << 17, 64, false);
    c.p.is_awaited = true;
    CHECK(gl_plan_fused(&c.p, &hopper, &plan, &summary) && plan.panel.units == 2);
    describe(&c, 1 << 17, 64, true);
    c.p.is_awaited = true;
    CHECK(!gl_plan_fused(&c.p, &hopper, &plan, &summary));
    describe(&c, 100, 129, false);
    CHECK(!gl_plan_fused(&c.p, &hopper, &plan, &summary));
    return check_result();
}
