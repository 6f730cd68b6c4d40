#include "plan/shapes_box.h"

enum {
    SHORT_K_SHARED_LIMIT = 48 << 10, /* what any GPU grants unasked */
    SHORT_K_BLOCKS_PER_SM = 4,       /* smaller boxes, until there are this many */
    LEAST_BOX_BYTES = 2 << 10,
    MAX_BOX_COLS = 256,
    INTERLEAVED_RUN_BYTES = 256,
    LONG_K_BOX_COLS = 32,
    LONG_K_BLOCKS_PER_SM = 3,        /* what the registers allow */
    SHARED_BYTES_RESERVED = 1 << 10, /* by the driver, for each block */
    LEAST_BOXES_PER_SPLIT = 2,
    MAX_WAVES = 4,
    /* Below this many multiplications, bank conflicts cost less than the search for a padding. */
    LEAST_WORK_TO_PAD = 1 << 22
};

gl_tile_shape gl_shape_of_tile(gl_shape_tile tile) {
    static const gl_tile_shape shapes[GL_SHAPE_TILE_COUNT] = {
        {1, 1, 1, 1}, {2, 2, 1, 1},  {3, 3, 1, 1},   {4, 1, 1, 1},    {4, 4, 1, 1},
        {8, 4, 1, 1}, {8, 8, 8, 32}, {16, 8, 8, 32}, {16, 16, 8, 32}, {32, 16, 8, 32}};
    return shapes[tile];
}

static int64_t round_down(int64_t x, int64_t unit) { return gl_max(x / unit, 1) * unit; }

/* The longest side of at most `limit`, in whole units, that cuts `length` into even parts. */
static int64_t even_side(int64_t length, int64_t limit, int64_t unit) {
    if (length <= limit) return length;
    int64_t parts = gl_ceil_div(length, round_down(limit, unit));
    return gl_min(length, gl_round_up(gl_ceil_div(length, parts), unit));
}

static void set_box(const gl_gemm_problem *p, const int64_t size[GL_BOX_AXES],
                    gl_shape_plan *plan) {
    gl_tile_shape tile = gl_shape_of_tile(plan->tile);
    int64_t whole[GL_BOX_AXES] = {p->batch, p->m, p->n, p->k};
    gl_shape_box *box = &plan->box;
    for (int axis = 0; axis < GL_BOX_AXES; axis++) {
        box->size[axis] = (int32_t)size[axis];
        box->count[axis] = gl_ceil_div(whole[axis], size[axis]);
    }
    box->tiles_m = gl_make_divisor(gl_ceil_div(size[GL_BOX_M], tile.rows));
    box->tiles_n = gl_make_divisor(gl_ceil_div(size[GL_BOX_N], tile.cols));
    box->batch_first = p->batch > 1 && gl_abs(p->a.bs) < gl_abs(p->a.rs);
    plan->blocks = box->count[GL_BOX_BATCH] * box->count[GL_BOX_M] * box->count[GL_BOX_N];
}

static int64_t tiles_in_matrix(const gl_shape_box *box) {
    return (int64_t)box->tiles_m.value * box->tiles_n.value;
}

/* The indices that each lane of a block's first warp touches first; see register_tile.cuh. */
typedef struct {
    int32_t matrix[GL_WARP], row[GL_WARP], b_col[GL_WARP], out_col[GL_WARP], k[GL_WARP];
} lane_indices;

static lane_indices first_accesses(const gl_shape_plan *plan) {
    const gl_shape_box *box = &plan->box;
    lane_indices at = {0};
    bool is_mma = gl_shape_of_tile(plan->tile).lanes > 1;
    int slices = plan->method == GL_SHAPE_LONG_K ? GL_LANE_SLICES : 1;
    uint32_t matrix = 0, row = 0, col = 0;
    for (int lane = 0, slice = 0; lane < GL_WARP; lane++) {
        if (is_mma) {
            at.row[lane] = (int32_t)gl_min(lane / 4, box->size[GL_BOX_M] - 1);
            at.b_col[lane] = (int32_t)gl_min(lane / 4, box->size[GL_BOX_N] - 1);
            at.out_col[lane] = (int32_t)gl_min(lane % 4 * 2, box->size[GL_BOX_N] - 1);
            at.k[lane] = (int32_t)gl_min(lane % 4 * 2, box->size[GL_BOX_K] - 1);
            continue;
        }
        at.matrix[lane] = slices > 1 ? 0 : (int32_t)gl_min(matrix, box->size[GL_BOX_BATCH] - 1);
        at.row[lane] = (int32_t)row;
        at.b_col[lane] = at.out_col[lane] = (int32_t)col;
        at.k[lane] = slices > 1 ? slice + (int32_t)matrix * slices : 0;
        if (++slice < slices) continue;
        slice = 0;
        if (++col < box->tiles_n.value) continue;
        col = 0;
        if (++row < box->tiles_m.value) continue;
        row = 0;
        matrix++;
    }
    return at;
}

/* Lays out the first `count` images one after another. Their size, or 0 if one cannot be made. */
static int64_t plan_images(const gl_gemm_problem *p, int count, int threads, gl_shape_plan *plan) {
    const int32_t *size = plan->box.size;
    gl_tile_shape tile = gl_shape_of_tile(plan->tile);
    lane_indices at = first_accesses(plan);
    int64_t whole[GL_BOX_AXES] = {p->batch, p->m, p->n, p->k};
    int64_t tiles = size[GL_BOX_BATCH] * tiles_in_matrix(&plan->box);
    if ((double)p->batch * (double)p->m * (double)p->n * (double)p->k < LEAST_WORK_TO_PAD)
        tiles = 0;
    int64_t k = gl_round_up(size[GL_BOX_K], tile.depth);
    const struct {
        const gl_matrix *matrix;
        int row_axis, col_axis;
        const int32_t *rows, *cols;
        int64_t elements_per_tile;
    } operands[GL_IMAGE_COUNT] = {
        {&p->a, GL_BOX_M, GL_BOX_K, at.row, at.k, tile.rows * k},
        {&p->b, GL_BOX_K, GL_BOX_N, at.k, at.b_col, k * tile.cols},
        {&p->epilogue.c, GL_BOX_M, GL_BOX_N, at.row, at.out_col, tile.rows * tile.cols},
        {&p->epilogue.bias, GL_BOX_M, GL_BOX_N, at.row, at.out_col, tile.rows * tile.cols},
        {&p->epilogue.out, GL_BOX_M, GL_BOX_N, at.row, at.out_col, tile.rows * tile.cols}};

    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        if (!operands[i].matrix->data) continue;
        int rows = operands[i].row_axis, cols = operands[i].col_axis;
        gl_image_request request = {*operands[i].matrix,
                                    {p->batch, whole[rows], whole[cols]},
                                    {size[GL_BOX_BATCH], size[rows], size[cols]},
                                    i == GL_IMAGE_OUT,
                                    threads,
                                    {at.matrix, operands[i].rows, operands[i].cols},
                                    tiles * operands[i].elements_per_tile / GL_WARP};
        if (!gl_plan_image(&request, &plan->images[i])) return 0;
        plan->images[i].offset = (int32_t)bytes;
        bytes += plan->images[i].bytes;
    }
    return bytes;
}

static int64_t operand_bytes(gl_matrix x, int64_t batch, int64_t rows, int64_t cols) {
    if (!x.data) return 0;
    return (x.bs ? batch : 1) * (x.rs ? rows : 1) * (x.cs ? cols : 1) * gl_dtype_size(x.dtype);
}

static int64_t box_bytes(const gl_gemm_problem *p, int64_t batch, int64_t m, int64_t n) {
    const gl_epilogue *e = &p->epilogue;
    return operand_bytes(p->a, batch, m, p->k) + operand_bytes(p->b, batch, p->k, n) +
           operand_bytes(e->c, batch, m, n) + operand_bytes(e->bias, batch, m, n) +
           batch * m * n * gl_dtype_size(e->out.dtype);
}

/* How many matrices to take together so that runs are long, if their rows alternate in memory. */
static int64_t interleaved_matrices(gl_matrix x) {
    if (x.bs <= 0 || x.bs >= INTERLEAVED_RUN_BYTES || x.bs >= gl_max(x.rs, x.cs)) return 1;
    return gl_ceil_div(INTERLEAVED_RUN_BYTES, x.bs * gl_dtype_size(x.dtype));
}

/* The most items, up to `limit`, that end close to a whole turn of the workers. */
static int64_t fill_workers(int64_t limit, int64_t tiles_per_item, int64_t workers) {
    int64_t turns = limit * tiles_per_item / workers;
    return turns ? gl_max(1, turns * workers / tiles_per_item) : limit;
}

static void choose_short_k_box(const gl_gemm_problem *p, gl_tile_shape tile, int64_t bytes,
                               int64_t size[GL_BOX_AXES]) {
    int64_t column_bytes = p->k * gl_dtype_size(p->b.dtype);
    int64_t n =
        even_side(p->n, gl_min(MAX_BOX_COLS, gl_max(bytes / 2 / column_bytes, GL_WARP)), 16);
    int64_t tiles_n = gl_ceil_div(n, tile.cols);
    int64_t workers = tile.lanes > 1 ? GL_SHORT_K_THREADS / GL_WARP : GL_WARP;
    int64_t batch = gl_max(interleaved_matrices(p->a), interleaved_matrices(p->epilogue.out));
    batch = even_side(p->batch, gl_min(batch, gl_max(1, bytes / 2 / (column_bytes * n))), 1);

    int64_t m = p->m;
    if (m <= GL_WARP || (m <= bytes && box_bytes(p, batch, m, n) <= bytes)) {
        int64_t first = box_bytes(p, 1, m, n), further = box_bytes(p, 2, m, n) - first;
        batch = 1 + gl_max(0, bytes - first) / further;
        batch = fill_workers(batch, gl_ceil_div(m, tile.rows) * tiles_n, workers);
        if (batch > 16) batch -= batch % 8; /* so that every box starts as the first does */
    } else {
        int64_t first = box_bytes(p, batch, 1, n), further = box_bytes(p, batch, 2, n) - first;
        int64_t unit = tile.rows == 3 ? 24 : gl_max(tile.rows, 8);
        int64_t units = gl_max(1, gl_max(bytes - first, bytes / 2) / further / unit);
        m = unit * fill_workers(units, unit / tile.rows * tiles_n * batch, workers);
    }
    size[GL_BOX_BATCH] = gl_min(batch, p->batch);
    size[GL_BOX_M] = gl_min(m, p->m);
    size[GL_BOX_N] = n;
    size[GL_BOX_K] = p->k;
}

/* In how many matrices the workers start at once. Each then keeps its tile and moves on through
 * the batch, which saves finding a new place as long as it leaves no workers idle. */
static int64_t short_k_copies(const gl_shape_box *box, gl_tile_shape tile) {
    int64_t workers = GL_SHORT_K_THREADS / tile.lanes, tiles = tiles_in_matrix(box);
    int64_t lowest_bit = tiles & -tiles;
    return gl_min(workers / gl_min(lowest_bit, workers), box->size[GL_BOX_BATCH]);
}

/* The short-k kernel has code for float64 results of float64 products alone. */
static bool suits_sum(gl_matrix x, gl_dtype sum) {
    return !x.data || (x.dtype == GL_F64) == (sum == GL_F64);
}

bool gl_plan_short_k(const gl_gemm_problem *p, const gl_gpu *gpu, gl_box_choice choice,
                     gl_shape_plan *plan) {
    const gl_epilogue *e = &p->epilogue;
    gl_dtype sum = gl_gemm_sum_dtype(p);
    if (!suits_sum(e->c, sum) || !suits_sum(e->bias, sum) || !suits_sum(e->out, sum)) return false;
    if (p->k > SHORT_K_SHARED_LIMIT / GL_CHUNK_BYTES) return false;

    gl_tile_shape tile = gl_shape_of_tile(choice.tile);
    double spread = (double)p->batch * (double)gl_dtype_size(p->a.dtype) *
                    ((double)(p->m + p->k) * (double)p->n + (double)p->m * (double)p->k) /
                    (gpu->multiprocessors * SHORT_K_BLOCKS_PER_SM);
    int64_t bytes = spread < (double)choice.box_bytes ? (int64_t)spread : choice.box_bytes;
    *plan = (gl_shape_plan){.method = GL_SHAPE_SHORT_K, .tile = choice.tile, .splits = 1};
    /* Gaps and short runs can make the images much larger than the elements in them. */
    for (bytes = gl_max(bytes, LEAST_BOX_BYTES); bytes >= LEAST_BOX_BYTES / 2; bytes /= 2) {
        int64_t size[GL_BOX_AXES];
        choose_short_k_box(p, tile, bytes, size);
        set_box(p, size, plan);
        plan->box.copies = (int32_t)short_k_copies(&plan->box, tile);
        int64_t shared = plan_images(p, GL_IMAGE_COUNT, GL_SHORT_K_THREADS, plan);
        if (!shared || plan->blocks > INT32_MAX) return false;
        plan->shared_bytes = (int32_t)shared;
        if (shared <= SHORT_K_SHARED_LIMIT) return true;
    }
    return false;
}

static bool mirrors(const gl_gemm_problem *p) {
    return p->m == p->n && p->a.data == p->b.data && p->a.rs == p->b.cs && p->a.cs == p->b.rs &&
           (p->batch == 1 || p->a.bs == p->b.bs);
}

/* The number of splits that leaves the least of the GPU idle in the last wave of blocks. */
static int64_t choose_splits(const gl_shape_plan *plan, const gl_gpu *gpu, int64_t split_bytes) {
    int64_t resident =
        (gpu->shared_bytes + SHARED_BYTES_RESERVED) / (plan->shared_bytes + SHARED_BYTES_RESERVED);
    int64_t slots = gpu->multiprocessors * gl_min(resident, LONG_K_BLOCKS_PER_SM);
    int64_t most =
        gl_min(plan->box.count[GL_BOX_K] / LEAST_BOXES_PER_SPLIT, gpu->memory_limit / split_bytes);
    int64_t best = 1;
    double best_time = 0;
    for (int waves = 0; waves <= MAX_WAVES; waves++) {
        int64_t splits = gl_max(1, gl_min(most, waves * slots / plan->blocks));
        /* A block takes about as long to start and end as to work through its stages once. */
        int64_t boxes = gl_ceil_div(plan->box.count[GL_BOX_K], splits) + GL_LONG_K_STAGES;
        double time = (double)gl_ceil_div(plan->blocks * splits, slots) * (double)boxes;
        if (waves && time >= 0.9 * best_time) continue;
        best = splits;
        best_time = time;
    }
    return best;
}

bool gl_plan_long_k(const gl_gemm_problem *p, const gl_gpu *gpu, gl_box_choice choice,
                    gl_shape_plan *plan) {
    gl_tile_shape tile = gl_shape_of_tile(choice.tile);
    int64_t element = gl_dtype_size(p->a.dtype), sum = gl_dtype_size(gl_gemm_sum_dtype(p));
    int64_t lane_slices = tile.lanes > 1 ? 1 : GL_LANE_SLICES;
    int64_t most_tiles = GL_LONG_K_THREADS / tile.lanes / lane_slices;
    int64_t n = even_side(p->n, LONG_K_BOX_COLS, tile.cols);
    int64_t tiles_n = gl_ceil_div(n, tile.cols);
    int64_t m = gl_abs(p->a.cs) <= gl_abs(p->a.rs) ? choice.box_bytes / choice.run_bytes
                                                   : choice.run_bytes / element;
    m = gl_min(round_down(m, tile.rows), most_tiles / tiles_n * tile.rows);
    if (p->m <= gl_min(2 * m, most_tiles / tiles_n * tile.rows)) m = p->m;
    int64_t groups = most_tiles / (gl_ceil_div(m, tile.rows) * tiles_n);

    *plan = (gl_shape_plan){.method = GL_SHAPE_LONG_K, .tile = choice.tile};
    plan->box.copies = (int32_t)(groups * lane_slices);
    plan->b_mirrors_a = mirrors(p) && m == p->m && n == p->n;
    plan->shared_limit = (int32_t)gpu->shared_bytes;
    plan->early_launch = gpu->has_wgmma;
    /* A multiple of 8 keeps a run's address modulo 16 the same in every stage. */
    int64_t k_unit = (int64_t)plan->box.copies * tile.depth;
    if (k_unit % 8) k_unit *= 2;
    int64_t per_k = (m + (p->m == m && !plan->b_mirrors_a ? n : 0)) * element;
    int64_t k = gl_min(choice.box_bytes / per_k,
                       p->k * p->batch * gl_ceil_div(p->m, m) / gpu->multiprocessors);
    int64_t stage;
    for (k = round_down(k, k_unit);;
         k = k > k_unit ? round_down(k / 2, k_unit) : round_down(k / 2, 8)) {
        set_box(p, (int64_t[]){1, m, n, gl_min(k, p->k)}, plan);
        stage = plan_images(p, plan->b_mirrors_a ? 1 : 2, GL_LONG_K_THREADS, plan);
        if (stage <= gl_min(2 * choice.box_bytes, gpu->shared_bytes / GL_LONG_K_STAGES)) break;
        if (k == 8) return false;
    }
    if (plan->blocks > INT32_MAX) return false;
    if (plan->b_mirrors_a) {
        gl_image *a = &plan->images[GL_IMAGE_A];
        plan->images[GL_IMAGE_B] = (gl_image){.step = {0, a->step[2], a->step[1]}};
    }
    plan->shared_bytes = (int32_t)gl_max(stage * GL_LONG_K_STAGES, groups * m * n * sum);

    int64_t split_bytes = plan->blocks * m * n * sum;
    plan->splits = (int32_t)choose_splits(plan, gpu, split_bytes);
    plan->workspace_bytes = plan->splits > 1 ? plan->splits * split_bytes : 0;
    return true;
}
