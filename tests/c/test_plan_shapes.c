/* The plans for tiny and skinny products: which shapes they take, and that the shared-memory
 * layouts which they describe are sound for any layout. */
#include <string.h>

#include "check.h"
#include "cuda/gemm/list/plan.h"
#include "cuda/gemm/plan.h"
#include "planning.h"
#include "random.h"

static gl_gemm_plan plan;
static gl_gemm_problem planned; /* what its family was given */

/* The family that takes `p`, given a name or none. */
static gl_family family_for(gl_gemm_problem p, const gl_gpu *gpu, const char *kernel) {
    if (gl_plan_gemm(&p, gpu, kernel, &plan) != GL_OK) return GL_NO_FAMILY;
    planned = plan.folds ? gl_folded(&p) : p;
    CHECK(plan.summary.microseconds > 0);
    return plan.family;
}

static bool takes(const gl_gpu *gpu, gl_gemm_problem p, const char *kernel) {
    return family_for(gl_gemm_transposed(&p), gpu, 0) == family_for(p, gpu, 0) &&
           !strcmp(plan.summary.kernel, kernel) && plan.summary.reason[0];
}

static bool declines(const gl_gpu *gpu, gl_gemm_problem p) {
    gl_family family = family_for(p, gpu, 0);
    return family != GL_FAMILY_direct && family != GL_FAMILY_short_k &&
           family != GL_FAMILY_long_k && family != GL_FAMILY_few_rows &&
           family < GL_FAMILY_reference;
}

static void test_routes(void) {
    EACH_FLOAT_TYPE(t) {
        for (int64_t n = 2; n <= (t == GL_F64 ? 16 : 24); n++)
            CHECK(takes(&hopper, product(t, (1 << 25) / (n * n), n, n, n), "short_k"));
        CHECK(takes(&hopper, product(t, 1, 16, 16, 16), "direct"));
        CHECK(takes(&hopper, product(t, 1, 1 << 24, 3, 3), "short_k"));
        CHECK(takes(&hopper, product(t, 1, 1 << 22, 16, 16), "short_k"));
        CHECK(takes(&hopper, product(t, 1, 16, 16, 1 << 22), "long_k"));
        CHECK(t == GL_F64 || takes(&hopper, product(t, 100000, 8, 8, 100), "short_k"));
        CHECK(declines(&hopper, product(t, 1, 4096, 4096, 4096)));
        CHECK(declines(&hopper, product(t, 1000, 80, 80, 80)));
        CHECK(takes(&hopper, product(t, 800, 4, 3, 315), "direct"));
    }
    CHECK(takes(&hopper, product(GL_F32, 1 << 15, 32, 32, 32), "short_k"));
    CHECK(takes(&hopper, product(GL_F32, 1 << 14, 40, 40, 40), "short_k"));
    for (int64_t m = 2; m <= 16; m++) EACH_FLOAT_TYPE(t) {
            if (t == GL_F64) continue;
            CHECK(takes(&hopper, product(t, 1, m, 5081, 4981), "few_rows"));
            CHECK(t == GL_F32 || takes(&turing, product(t, 1, m, 50257, 4981), "long_k"));
        }
    CHECK(takes(&hopper, product(GL_F32, 1, 8, 100000, 320), "few_rows"));
    CHECK(takes(&hopper, product(GL_F16, 4, 8, 8191, 8191), "long_k"));

    /* Where cuBLAS is clearly faster, it keeps the product for as long as it is there. */
    gl_gpu alone = hopper;
    alone.has_cublas = false;
    gl_gemm_problem reversed = product(GL_F32, 1, 16, 8, 1 << 20);
    reversed.a.cs = -1;
    const gl_gemm_problem theirs[] = {reversed,
                                      product(GL_F16, 1, 8, 8192, 8192),
                                      product(GL_F64, 1, 16, 8192, 8192),
                                      product(GL_F64, 1, 1 << 19, 16, 32),
                                      product(GL_F64, 10000, 32, 32, 32),
                                      product(GL_F32, 1, 6000, 24, 24),
                                      product(GL_F16, 128, 20, 31, 26)};
    for (size_t i = 0; i < sizeof theirs / sizeof *theirs; i++) {
        CHECK(declines(&hopper, theirs[i]));
        CHECK(!declines(&alone, theirs[i]));
    }

    gl_gemm_problem shifted = product(GL_F32, 1, 6000, 24, 24);
    shifted.epilogue.c = (gl_matrix){address(3, 0), 1, 0, 0, .dtype = GL_F32};
    CHECK(takes(&hopper, shifted, "short_k"));

    gl_gemm_problem mixed = product(GL_F32, 1000, 3, 3, 3);
    mixed.b.dtype = GL_F16;
    CHECK(declines(&hopper, mixed));
    const char *choosy[] = {"direct", "short_k", "long_k", "few_rows", "no such"};
    for (size_t i = 0; i < sizeof choosy / sizeof *choosy; i++)
        CHECK(family_for(mixed, &hopper, choosy[i]) == GL_NO_FAMILY);
}

/* No family that is forced predicts less, by more than it is worth planning for. */
static void test_the_least_time_wins(void) {
    for (int round = 0; round < 20000; round++) {
        const gl_gpu *gpu = round % 2 ? &hopper : &a100;
        int64_t m = 1 + random_below(16), n = 33 + random_below(1 << random_below(14));
        gl_gemm_problem p = product(random_type(), 1, m, n, 65 + random_below(190));
        family_for(p, gpu, 0);
        double chosen = plan.summary.microseconds;
        for (gl_family family = 0; family < GL_NO_FAMILY; family++)
            if (family_for(p, gpu, gl_gpu_gemm_kernels[family]) == family)
                CHECK(plan.summary.microseconds > chosen - 1);
    }
}

static void test_names(void) {
    gl_gemm_problem p = product(GL_F32, 1, 3, 3, 3);
    for (gl_family family = 0; family < GL_NO_FAMILY; family++)
        CHECK(family_for(product(GL_F16, 1, 8, 8, 8), &hopper, gl_gpu_gemm_kernels[family]) ==
              family);
    p.epilogue.out.dtype = GL_F64;
    CHECK(family_for(p, &hopper, "direct") == GL_FAMILY_direct);
    CHECK(family_for(p, &hopper, "short_k") == GL_NO_FAMILY);
    CHECK(family_for(product(GL_F32, 1, 1, 1, INT32_MAX), &hopper, "direct") == GL_NO_FAMILY);
}

static void test_choices(void) {
    const gl_block_tile_plan *tiling = &plan.short_k.tiling;
    gl_gemm_problem p = product(GL_BF16, 100000, 16, 16, 16);
    CHECK(takes(&hopper, p, "short_k") && gl_shape_of_tile(tiling->register_tile).lanes == GL_WARP);
    CHECK(takes(&turing, p, "short_k") && gl_shape_of_tile(tiling->register_tile).lanes == 1);

    /* Loads are vectorized where they are aligned. */
    p = product(GL_F32, 100000, 16, 16, 16);
    CHECK(takes(&hopper, p, "short_k") && tiling->access[GL_SMEM_B] == GL_VEC_ACROSS);
    p.b.data = address(1, 4);
    CHECK(takes(&hopper, p, "short_k") && tiling->access[GL_SMEM_B] == GL_BY_ELEMENT);

    /* Interleaved matrices are taken several at a time, in long runs. */
    p = product(GL_F32, 16, 100000, 8, 8);
    p.a.rs = p.epilogue.out.rs = 16 * 8;
    p.a.bs = p.epilogue.out.bs = 8;
    CHECK(takes(&hopper, p, "short_k") && tiling->block_tile.batch_first);
    CHECK(tiling->layouts[GL_SMEM_A].run.count >= 256 &&
          tiling->layouts[GL_SMEM_OUT].run.count >= 256);

    const gl_long_k_plan *stream = &plan.long_k;
    p = product(GL_F32, 1, 16, 16, 1 << 22);
    CHECK(takes(&hopper, p, "long_k") && !stream->b_is_a_transposed);
    p.a = gl_matrix_transposed(p.b);
    CHECK(takes(&hopper, p, "long_k") && stream->b_is_a_transposed);
    gl_gpu full = hopper;
    full.memory_limit = 0;
    CHECK(takes(&full, p, "long_k") && stream->k_splits == 1 && !plan.summary.workspace_bytes);

    /* Split-K keeps the multiprocessors about equally busy, however many block tiles there are. */
    for (int card = 0; card < CARD_COUNT; card++)
        for (int64_t m = 16; m < 20000; m += m / 3) {
            CHECK(family_for(product(GL_F32, 1, m, 8, 1 << 22), cards[card], "long_k") ==
                  GL_FAMILY_long_k);
            int64_t blocks = stream->tiling.blocks * stream->k_splits;
            CHECK(4 * blocks >= 3 * gl_round_up(blocks, cards[card]->multiprocessors));
        }
}

static void test_lists(void) {
    gl_gemm_problem p = product(GL_F32, 1, 128, 128, 128);
    p.b.dtype = GL_F16;
    CHECK(gl_fits_list_kernel(&p));
    p.a.rs = INT64_C(1) << 31;
    CHECK(!gl_fits_list_kernel(&p));
    p.m = 1;
    CHECK(gl_fits_list_kernel(&p));
    const gl_gemm_problem unfit[] = {product(GL_F32, 2, 8, 8, 8), product(GL_F32, 1, 8, 8, 0),
                                     product(GL_F32, 1, 512, 512, 512),
                                     product(GL_F32, 1, 1, 1, 100000)};
    for (size_t i = 0; i < sizeof unfit / sizeof *unfit; i++)
        CHECK(!gl_fits_list_kernel(&unfit[i]));
}

/* Axes in any order, some of them padded, reversed or, in an input, broadcast. */
static gl_matrix random_layout(int operand, gl_dtype dtype, int64_t batch, int64_t rows,
                               int64_t cols) {
    int64_t lengths[] = {batch, rows, cols}, strides[3],
            stride = random_below(20) ? 1 : 2 + random_below(30);
    int64_t first = random_below(3), turn = 1 + random_below(2);
    for (int i = 0; i < 3; i++) {
        int64_t axis = (first + i * turn) % 3;
        strides[axis] = random_below(15) ? stride : -stride;
        if (operand != GL_SMEM_OUT && !random_below(10)) strides[axis] = 0;
        stride = stride * lengths[axis] + (random_below(4) ? 0 : random_below(40));
    }
    int64_t offset = random_below(2) * random_below(8) * gl_dtype_size(dtype);
    return (gl_matrix){address(operand, offset), strides[1], strides[2], strides[0],
                       .dtype = dtype};
}

enum { MOST_SHARED = 227 << 10 };

/* Copies one block tile as the kernels do, with global addresses for data, and looks up every
 * element. */
static void check_layout(const gl_smem_layout *layout, gl_matrix x, const int64_t whole[3],
                         const int64_t block_tile[3], bool is_output) {
    static int64_t source[MOST_SHARED / GL_CHUNK_BYTES];
    memset(source, 0, (size_t)layout->bytes / GL_CHUNK_BYTES * sizeof *source);
    int64_t size = gl_dtype_size(x.dtype), strides[] = {x.bs, x.rs, x.cs};
    int64_t origin = (int64_t)(uintptr_t)x.data;
    for (int axis = 0; axis < 3; axis++)
        origin += random_below(gl_ceil_div(whole[axis], block_tile[axis])) * block_tile[axis] *
                  strides[axis] * size;
    int64_t place = origin % GL_CHUNK_BYTES;

    bool sound = true;
    for (int64_t run = 0; run < (int64_t)layout->outer.count * layout->inner.count; run++) {
        int64_t outer = run / layout->inner.count, inner = run % layout->inner.count;
        int64_t from = origin + outer * layout->outer.stride + inner * layout->inner.stride;
        int64_t to = place + outer * layout->outer.pitch + inner * layout->inner.pitch;
        for (int64_t i = 0; i < layout->run_chunks.value && sound; i++) {
            int64_t chunk = to / GL_CHUNK_BYTES + i;
            sound = chunk < layout->bytes / GL_CHUNK_BYTES && !source[chunk];
            if (sound) source[chunk] = from / GL_CHUNK_BYTES + i;
        }
    }
    for (int64_t element = 0; element < block_tile[0] * block_tile[1] * block_tile[2] && sound;
         element++) {
        int64_t index[] = {element / (block_tile[1] * block_tile[2]),
                           element / block_tile[2] % block_tile[1], element % block_tile[2]};
        int64_t from = origin, to = place;
        for (int axis = 0; axis < 3; axis++) {
            from += index[axis] * strides[axis] * size;
            to += index[axis] * layout->step[axis];
        }
        sound = to >= 0 && to < layout->bytes &&
                source[to / GL_CHUNK_BYTES] * GL_CHUNK_BYTES + to % GL_CHUNK_BYTES == from;
    }
    CHECK(sound);
    if (is_output)
        CHECK((int64_t)layout->run.count * layout->inner.count * layout->outer.count ==
              block_tile[0] * block_tile[1] * block_tile[2] * size);
}

static void check_few_rows(const gl_few_rows_plan *few, const gl_gpu *gpu) {
    gl_gemm_problem p = plan.summary.transposed ? gl_gemm_transposed(&planned) : planned;
    CHECK(gpu->capability >= 80); /* for cp.async */
    int64_t size = gl_dtype_size(p.a.dtype);
    int64_t starts = (int64_t)(uintptr_t)p.b.data | (few->along_k ? p.b.cs : p.b.rs) * size;
    int64_t shift = starts % GL_CHUNK_BYTES ? GL_CHUNK_BYTES / size - 1 : 0;
    CHECK((few->along_k ? p.b.rs : p.b.cs) == 1);
    CHECK(few->padded_k >= p.k + few->along_k * shift);
    CHECK(few->width + !few->along_k * shift <= GL_FEW_ROWS_SPAN(few->along_k));
    CHECK(few->k_splits == gl_ceil_div(few->padded_k, few->split_depth) &&
          few->split_depth % GL_FEW_ROWS_STEP(few->along_k, size) == 0);
    CHECK(few->groups == gl_ceil_div(p.n, few->width) && few->blocks <= few->groups);
    CHECK(few->shared_bytes <= few->shared_limit && few->shared_limit == gpu->shared_bytes);
    CHECK(plan.summary.workspace_bytes == (few->k_splits > 1) * few->k_splits * p.m * p.n * 4);
    CHECK(!few->use_pdl || gpu->capability >= 90);
}

/* `streams` is null for short_k. */
static void check_block_tiles(const gl_block_tile_plan *tiling, const gl_long_k_plan *streams,
                              const gl_gpu *gpu) {
    gl_gemm_problem p = plan.summary.transposed ? gl_gemm_transposed(&planned) : planned;
    const gl_block_tile *block_tile = &tiling->block_tile;
    gl_tile_shape tile = gl_shape_of_tile(tiling->register_tile);
    CHECK(tile.lanes == 1 || p.a.dtype == GL_F16 ||
          (p.a.dtype == GL_BF16 && gpu->capability >= 80));
    int64_t whole[] = {p.batch, p.m, p.n, p.k};
    for (int axis = 0; axis < GL_GEMM_AXES; axis++)
        CHECK(block_tile->size[axis] <= whole[axis] &&
              block_tile->count[axis] == gl_ceil_div(whole[axis], block_tile->size[axis]));
    CHECK(tiling->shared_bytes <= (streams ? gpu->shared_bytes : 47 << 10));
    if (streams) {
        CHECK(streams->shared_limit == gpu->shared_bytes &&
              (!streams->use_pdl || gpu->capability >= 90));
        CHECK((int64_t)block_tile->tiles_m.value * block_tile->tiles_n.value *
                  block_tile->local_splits * tile.lanes <=
              GL_LONG_K_THREADS);
        CHECK(block_tile->count[GL_AXIS_K] == 1 || block_tile->size[GL_AXIS_K] % 8 == 0);
        CHECK(streams->k_splits >= 1 && streams->k_splits <= block_tile->count[GL_AXIS_K]);
    }

    const gl_matrix matrices[] = {p.a, p.b, p.epilogue.c, p.epilogue.bias, p.epilogue.out};
    int count = !streams ? GL_SMEM_OPERANDS : streams->b_is_a_transposed ? 1 : 2, end = 0;
    for (int i = 0; i < count; i++) {
        if (!matrices[i].data) continue;
        int rows = i == GL_SMEM_B ? GL_AXIS_K : GL_AXIS_M,
            cols = i == GL_SMEM_A ? GL_AXIS_K : GL_AXIS_N;
        const gl_smem_layout *layout = &tiling->layouts[i];
        CHECK(layout->offset == end && layout->bytes % GL_CHUNK_BYTES == 0);
        end += layout->bytes;
        check_layout(layout, matrices[i], (int64_t[]){p.batch, whole[rows], whole[cols]},
                     (int64_t[]){block_tile->size[GL_AXIS_BATCH], block_tile->size[rows],
                                 block_tile->size[cols]},
                     i == GL_SMEM_OUT);
        /* Vectorized accesses must not straddle two block tiles, or two subtiles. */
        int across = i == GL_SMEM_A ? GL_AXIS_M : GL_AXIS_N;
        if (tiling->access[i] == GL_VEC_ACROSS && block_tile->subtile[across] < whole[across])
            CHECK(block_tile->subtile[across] % (i <= GL_SMEM_B ? tile.across : tile.outputs) == 0);
    }
    CHECK(end * (streams ? GL_LONG_K_STAGES : 1) <= tiling->shared_bytes);
}

/* The plan covers its problem, and asks for nothing that the card lacks. */
static void check_plan(const gl_gpu *gpu) {
    const gl_gemm_problem *p = &planned;
    CHECK(plan.summary.workspace_bytes + plan.summary.library_bytes <= gpu->memory_limit);
    switch (plan.family) {
    case GL_FAMILY_direct:
        CHECK(plan.direct.blocks * (GL_DIRECT_THREADS >> plan.direct.lane_bits) >=
              p->batch * p->m * p->n);
        break;
    case GL_FAMILY_few_rows: check_few_rows(&plan.few_rows, gpu); break;
    case GL_FAMILY_short_k:
        if (!plan.short_k.realigned.rows) check_block_tiles(&plan.short_k.tiling, 0, gpu);
        CHECK(!plan.short_k.realigned.rows ||
              plan.short_k.realigned.shared_bytes <= gpu->shared_bytes);
        break;
    case GL_FAMILY_long_k: check_block_tiles(&plan.long_k.tiling, &plan.long_k, gpu); break;
    case GL_FAMILY_fp16x2: CHECK(gpu->has_wgmma); break;
    case GL_FAMILY_cublas: CHECK(gpu->has_cublas); break;
    case GL_FAMILY_tiled: CHECK(!plan.tiled.large || gl_min(p->m, p->n) > GL_TILED_SIDE); break;
    case GL_FAMILY_reference: CHECK(plan.reference.outputs == p->batch * p->m * p->n); break;
    default: break;
    }
}

static int64_t random_length(int most_bits) {
    int64_t length = 1 + random_below(INT64_C(1) << (1 + random_below(most_bits)));
    return random_below(3) ? length : gl_round_up(length, 8);
}

static void test_any_layout(void) {
    int taken[CARD_COUNT][GL_NO_FAMILY] = {0};
    for (int round = 0; round < 3200; round++) {
        gl_gpu gpu = *cards[round % CARD_COUNT];
        gpu.has_cublas = random_below(2);
        if (!random_below(4)) gpu.memory_limit = random_below(100000);
        gl_dtype t = random_type();
        int64_t sides[] = {random_length(5), random_length(5), random_length(5), random_length(5)};
        for (int i = 0; i < 2; i++) sides[random_below(4)] = random_length(i ? 8 : 24);
        gl_gemm_problem p = product(t, sides[0], sides[1], sides[2], sides[3]);
        p.a = random_layout(GL_SMEM_A, t, p.batch, p.m, p.k);
        p.b = random_layout(GL_SMEM_B, t, p.batch, p.k, p.n);
        p.epilogue.out = random_layout(GL_SMEM_OUT, t, p.batch, p.m, p.n);
        if (random_below(2)) p.epilogue.c = random_layout(GL_SMEM_C, t, p.batch, p.m, p.n);
        if (random_below(2))
            p.epilogue.bias = random_layout(GL_SMEM_BIAS, gl_sum_dtype(t, t), p.batch, p.m, p.n);
        CHECK(family_for(p, &gpu, 0) != GL_NO_FAMILY);
        check_plan(&gpu);
        for (gl_family family = 0; family < GL_NO_FAMILY; family++)
            if (family_for(p, &gpu, gl_gpu_gemm_kernels[family]) == family) {
                check_plan(&gpu);
                taken[round % CARD_COUNT][family]++;
            }
    }
    /* A family refuses a whole card only if that lacks something that its kernels need. */
    for (int card = 0; card < CARD_COUNT; card++)
        for (gl_family family = 0; family < GL_NO_FAMILY; family++) {
            const gl_gpu *gpu = cards[card];
            if (family == GL_FAMILY_tma16 && gpu->has_wgmma)
                continue; /* these layouts seldom suit it */
            bool fits = family == GL_FAMILY_fp16x2 || family == GL_FAMILY_tma16 ? gpu->has_wgmma
                        : family == GL_FAMILY_onchip ? gpu->has_wgmma || gpu->capability / 10 == 8
                        : family == GL_FAMILY_few_rows
                            ? gpu->shared_bytes >
                                  GL_FEW_ROWS_WARPS * GL_FEW_ROWS_WARP_CHUNKS * GL_CHUNK_BYTES
                            : true;
            CHECK((taken[card][family] > 0) == fits);
        }
}

/* These shapes are how tests/support/cases.py reaches that kernel. */
static void test_odd_16_bit_rows_are_realigned(void) {
    static const int64_t shapes[][4] = {{9, 77, 77, 77},     {3, 33, 47, 127},   {2, 65, 65, 113},
                                        {1, 131, 65, 81},    {63, 33, 33, 33},   {35, 64, 72, 96},
                                        {35, 127, 127, 128}, {26, 45, 1025, 114}};
    gl_gemm_plan made;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        const int64_t *x = shapes[i];
        gl_gemm_problem p = product(GL_F16, x[0], x[1], x[2], x[3]);
        CHECK(gl_plan_gemm(&p, &hopper, "short_k", &made) == GL_OK && made.short_k.realigned.rows);
        CHECK(gl_plan_gemm(&p, &turing, "short_k", &made) == GL_OK && !made.short_k.realigned.rows);
    }
    for (int64_t n = 33; n < 128; n += 2)
        CHECK(takes(&hopper, product(GL_BF16, (1 << 25) / (n * n), n, n, n), "short_k"));
}

int main(void) {
    test_odd_16_bit_rows_are_realigned();
    test_routes();
    test_the_least_time_wins();
    test_names();
    test_choices();
    test_lists();
    test_any_layout();
    return check_result();
}
