/* What the planners know from measuring a card. It decides speed and the order of sums, never
 * whether a result is right. */
#pragma once

#include "cuda/tuning/gpu.h"

/* The cost model, which benchmarks/tune.py fits. Each family's `time_of` shows how its constants
 * combine. They are microseconds unless said. `start` is the time of the smallest product, and
 * `memory` is a multiple of the time that the operands take at the card's peak bandwidth. Those
 * named for a warp or a block are its share of a multiprocessor's throughput; the rest are
 * latencies. */

typedef struct {
    double start, memory, round, complex_miss, line, shuffle, epilogue;
    double warp, warp_round, warp_line, warp_epilogue;
} gl_direct_costs;

typedef struct {
    double memory, instruction, byte, activation;
    double block_byte, strided_byte, warp_instruction, multiply_add, output_activation,
        scalar_output, bank_cycle;
} gl_short_k_kernel_costs;

typedef struct {
    double start, mma;
    gl_short_k_kernel_costs kernels[3]; /* for FMA on up to 4 bytes, FMA on more, and mma */
} gl_short_k_costs;

typedef struct {
    double start, memory, wave, step, instruction, sum, activation, reduce, reduce_byte;
    double block, block_step, block_byte, block_sum, block_split, mma_instruction, bank_cycle;
} gl_long_k_costs;

typedef struct {
    double start, memory, wave, unaligned, staged_k, staged_element, reduce, reduce_byte;
    double group, row, row_activation, step, step_row, step_unaligned;
} gl_few_rows_costs;

typedef struct {
    double start, memory;     /* of a panel's three launches, and of its decomposition */
    double step;              /* one tile, one step of k */
    double store, slow_store; /* one tile's epilogue, and the same element by element */
    double activation;        /* more for a smooth one */
} gl_fp16x2_costs;

typedef struct {
    double start, memory, step;
    double store[3], activation; /* of a tile, by its gl_tile_access; and more for a smooth one */
    double addend;               /* more for one that is not broadcast */
} gl_tma16_costs;

typedef struct {
    double memory, step, tile; /* the last two for a block that has a multiprocessor to itself */
    double scalar_loads;       /* more for each step of an operand that is not vectorized */
    double epilogue;           /* more for a general one */
    double crowding;           /* the share by which each further block slows it */
    double padding;            /* the share that rows outside the matrix save */
} gl_onchip_kernel_costs;

typedef struct {
    double start, merge;  /* of a launch, and of split-K within a cluster */
    double scalar_memory; /* the share more memory time for an operand that is not vectorized */
    double half_step;     /* the share of a step that is saved if k ends early in it */
    double transposed_a;  /* more for each step, if a's columns are contiguous */
    gl_onchip_kernel_costs kernels[2][2]; /* by whether inputs have 16 bits, and tiles are large */
} gl_onchip_costs;

/* H is for 16-bit inputs, whose rows are aligned to 16, 4 or 2 bytes. Batches of float32 differ
 * if the results are small, or if they are narrow and both inputs are contiguous along k. */
typedef enum {
    GL_SGEMM,
    GL_SGEMM_BATCH,
    GL_SGEMM_SMALL,
    GL_SGEMM_DOTS,
    GL_HGEMM,
    GL_HGEMM_4_BYTES,
    GL_HGEMM_2_BYTES,
    GL_TF32,
    GL_TF32_UNALIGNED,
    GL_DGEMM,
    GL_DGEMM_UNALIGNED,
    GL_CGEMM,
    GL_ZGEMM,
    GL_CUBLAS_KINDS
} gl_cublas_kind;

typedef struct {
    double waste; /* of memory's time, as a share of the least */
    double rate;  /* a multiprocessor's multiply-adds a microsecond, in 128 x 128 tiles */
    double tile_64x32, square_tiles[4]; /* how much slower those are; sides of 64, 32, 16 and 8 */
    double tile_k;                      /* the length of k that costs as much as a tile's ends */
    double latency, reduce, split_k;    /* of a term; and with split-K, which is a length */
    double start, ragged; /* more than the least; and the length of k more for unaligned rows */
} gl_gemm_kernel_costs;

typedef struct {
    double memory, latency, reduce, matrix, matrix_k, output;
    double short_run; /* the bytes that are wasted with each contiguous row or column */
} gl_gemv_kernel_costs;

typedef struct {
    double start, pass, pass_memory, pass_matrix; /* a pass fills a buffer and reads it again */
    gl_gemv_kernel_costs gemv;
    gl_gemm_kernel_costs gemm[GL_CUBLAS_KINDS];
} gl_cublas_costs;

typedef struct {
    double start, memory, latency, tile_k, term, large_term, epilogue_k;
} gl_tiled_costs;

typedef struct {
    double start, latency, multiply_add;
} gl_reference_costs;

typedef struct {
    double start, memory;
} gl_pass_costs;

typedef struct {
    gl_direct_costs direct;
    gl_short_k_costs short_k;
    gl_long_k_costs long_k;
    gl_few_rows_costs few_rows;
    gl_fp16x2_costs fp16x2;
    gl_tma16_costs tma16;
    gl_onchip_costs onchip;
    gl_cublas_costs cublas;
    gl_tiled_costs tiled;
    gl_reference_costs reference;
    gl_pass_costs reduce, epilogue; /* of split-K, and of an algorithm */
} gl_costs;

/* The rest is set by hand, since timing one family against another cannot show it. */

/* The bytes that a block tile aims for. Smaller ones make more blocks, which hide longer
 * arithmetic. */
typedef struct {
    int64_t short_k, long_k;
    int64_t vectorized; /* of a long k with GL_VEC_4X4, which covers a stage's overhead sooner */
    int64_t tiny_half;  /* of tiny 16-bit matrices */
    int64_t small;      /* of those with inputs_per_output or more, and of a long 16-bit k whose */
    int64_t inputs_per_output, brief_bytes; /* inputs are under brief_bytes */
    int64_t run;                            /* the contiguous bytes in each read of a long k */
    int64_t short_k_blocks; /* tiles shrink until each multiprocessor has this many */
    /* Six times the bytes that memory gives a multiprocessor in a cycle: bank conflicts may take a
     * sixth of that time for nothing. */
    int64_t spare_cycle;
} gl_block_tile_sizes;

/* Of short_k's kernel that realigns: the latency for each byte of a warp's, and a multiprocessor's
 * time for a warp and for a byte, without and with compact sums. */
typedef struct {
    double latency, warp[2], byte[2], memory;
} gl_realigned_costs;

/* If recomputing every tile would make fp16x2 take `worst_case` times as long as cuBLAS, its time
 * counts `caution` times. */
typedef struct {
    double tile, worst_case, caution; /* the first is the microseconds of one tile's guard */
} gl_recompute_policy;

typedef struct {
    /* Padding an operand for cuBLAS costs a launch and a pass, which pays from this many
     * multiply-adds in all, and this many for each element moved. */
    double from_work, from_intensity;
    double pairs_from_intensity; /* where cuBLAS can load two elements at once anyway */
    double bytes_per_second, multiplications_per_second; /* the rest weigh peeling */
    double batch_slowdown, extra_launch_seconds, l2_share;
    int64_t rows_for_sectors; /* in a class, from which it starts on whole sectors */
} gl_padding_policy;

typedef struct gl_symv_costs {
    double start, row, memory; /* as in the cost model, for one read of the triangle */
} gl_symv_costs;

/* An attention kernel's forward pass, and then its backward pass. A step is 64 rows against 64 keys
 * on one multiprocessor, and costs `step` and `column` for each column. */
typedef struct {
    double start, item, step, column, masked_step, memory;
} gl_attention_costs;

typedef struct gl_tuning {
    const char *card; /* as CUDA names it */
    gl_costs costs;
    double bandwidth;     /* for each multiprocessor, of a card that does not give its own */
    double without_wgmma; /* how much slower onchip is with mma, which is an estimate */
    /* In steps of onchip with three parts. `step` lies between that of two and 1, since the data
     * decides which a tile takes. */
    struct {
        double step, probe;
    } two_parts;
    gl_block_tile_sizes block_tile;
    gl_realigned_costs realigned;
    gl_recompute_policy recompute;
    gl_padding_policy padding;
    struct {
        double outputs[2], work[2];
    } triangle;             /* a gl_step_costs' least, for each multiprocessor */
    int64_t direct_threads; /* lanes share outputs until there are about this many */
    int64_t large_tiles;    /* of `tiled`: fewer leave too much of the card idle */
    gl_symv_costs symv, cublas_symv;
    int64_t symv_direct_order; /* up to which rereading the matrix costs less than a launch */
    /* Tiles get lower until each multiprocessor has this many. The tallest end unevenly, so for one
     * vector, whose records are small anyway, it takes more. */
    int64_t symv_tiles, symv_tall_tiles;
    gl_attention_costs fused[2], torch_fused[2],
        torch_unfused[2]; /* PyTorch's are on the low side */
} gl_tuning;
