/* Fused attention on Hopper; docs/attention.md has the method.
 *
 * A unit is one head of k and v, with the heads of q that share it: its members. A panel is as many
 * units as fit the workspace. Its operands are first packed into tiles of float16 halves. Tensor
 * cores then compute every unit, and plain float32 computes again those that are in doubt. */
#pragma once

#include "core/attention.h"
#include "cuda/device/divisor.h"
#include "cuda/gemm/family.h"

enum {
    GL_FUSED_TILE = 64,     /* rows of q, or keys */
    GL_FUSED_WIDEST = 128,  /* the most columns */
    GL_FUSED_TRAILER = 512, /* the bytes that follow a packed tile: two floats for each row */
    GL_FUSED_AXES = 3,      /* of the units */
    GL_FUSED_BANDS = GL_FUSED_WIDEST / 16,
    GL_FUSED_PASSES = 5
};

/* An operand. Strides count elements. Those of the units go from the fastest axis. */
typedef struct {
    void *data;
    int64_t rs, cs, member, unit[GL_FUSED_AXES];
} gl_heads;

typedef enum { GL_PACKED_Q, GL_PACKED_K, GL_PACKED_V, GL_PACKED_GRAD, GL_PACKED } gl_packed;

/* What is known of a unit's data. For each operand, the largest magnitude in each band of 16
 * columns, and then the largest sum of a row's magnitudes. */
typedef struct {
    float largest[GL_PACKED][GL_FUSED_BANDS + 1];
    int is_doubted;
} gl_evidence;

typedef struct {
    gl_heads x[GL_ATTENTION_ROLES];
    /* A float for each tile of the mask: what it adds to every score, or NaN if that varies. */
    gl_heads mask_tiles;
    gl_wide_divisor lengths[GL_FUSED_AXES], per_member; /* the last is `row_tiles` */
    int first_unit, units, members;
    int rows, keys, row_tiles, key_tiles;
    int d, value_d, width; /* the last is what both are padded to: a multiple of 32 */
    int section;           /* so many units' keys fit in L2 together */
    int multiprocessors;
    float scale, hiding;
    bool causal, backward, mask_is_bool;

    /* Zeros before a panel starts. */
    int *counters; /* for each pass, the items that have been claimed */
    gl_evidence *evidence;

    char *packed[GL_PACKED]; /* [unit][member][tile], or for k and v [unit][tile] */
} gl_fused_panel;

typedef struct {
    gl_fused_panel panel; /* the first, without its workspace */
    int units;
    int64_t mask_tiles;
    int64_t zeroed_bytes, mask_offset, packed_offsets[GL_PACKED]; /* in the workspace */
} gl_fused_plan;

GL_INLINE int gl_packed_tile_bytes(int width) {
    return 4 * GL_FUSED_TILE * width + GL_FUSED_TRAILER;
}

/* Says whether the kernels can take the problem. The summary has the reason if not. */
bool gl_plan_fused(const gl_attention_problem *p, const gl_gpu *gpu, gl_fused_plan *plan,
                   gl_summary *summary);

/* The panel that starts at a unit. */
gl_fused_panel gl_fused_panel_at(const gl_fused_plan *plan, int first_unit, char *workspace);

/* The first runs once for all panels, and the others for each, in this order. */
GL_LAUNCHER gl_launch_fused_mask(const gl_fused_panel *x, int64_t tiles, gl_stream stream);
GL_LAUNCHER gl_launch_fused_pack(const gl_fused_panel *x, gl_stream stream);
GL_LAUNCHER gl_launch_fused_passes(const gl_fused_panel *x, gl_stream stream);
GL_LAUNCHER gl_launch_fused_careful(const gl_fused_panel *x, gl_stream stream);
