/* The planners of the onchip and tma16 kernels, against invented GPUs. */
#include <string.h>

#include "check.h"
#include "cuda/gemm/plan.h"
#include "planning.h"
#include "random.h"

static gl_gemm_plan plan;

static gl_family chosen(gl_gemm_problem p, const gl_gpu *gpu, const char *kernel) {
    return gl_plan_gemm(&p, gpu, kernel, &plan) == GL_OK ? plan.family : GL_NO_FAMILY;
}

static gl_gemm_problem layer(gl_dtype dtype, int64_t m, int64_t n, int64_t k) {
    gl_gemm_problem p = product(dtype, 1, m, n, k);
    p.epilogue.bias = (gl_matrix){address(3, 0), 0, 1, 0, .dtype = dtype};
    p.epilogue.activation = GL_GELU;
    return p;
}

static void test_float32_in_the_middle(void) {
    const int64_t shapes[][4] = {
        {1, 512, 512, 512},   {1, 64, 8192, 8192},  {1, 1 << 20, 128, 128}, {1, 128, 128, 1 << 20},
        {512, 256, 256, 256}, {96, 1024, 64, 1024}, {8192, 64, 64, 64},     {1, 16384, 2048, 32}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        gl_gemm_problem p = product(GL_F32, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]);
        CHECK(chosen(p, &hopper, 0) == GL_FAMILY_onchip && plan.summary.reason);
        CHECK(plan.summary.microseconds < gl_library_microseconds(&p, &hopper));
        CHECK(chosen(p, &rtx_4090, 0) == GL_FAMILY_cublas);
        p.precision = GL_PRECISION_TF32;
        CHECK(chosen(p, &hopper, 0) == GL_FAMILY_cublas);
        p.precision = GL_PRECISION_IEEE;
        CHECK(chosen(p, &hopper, 0) == GL_FAMILY_cublas);
        CHECK(chosen(p, &hopper, "onchip") == GL_NO_FAMILY);
    }
    CHECK(chosen(product(GL_F32, 1, 4096, 4096, 4096), &a100, 0) == GL_FAMILY_onchip);
    CHECK(chosen(product(GL_F32, 1, 64, 64, 32), &hopper, 0) != GL_FAMILY_onchip);
}

static bool tries_two_parts(gl_gemm_problem p, const gl_gpu *gpu) {
    return chosen(p, gpu, "onchip") == GL_FAMILY_onchip && plan.onchip.tries_two_parts;
}

static void test_two_parts_need_hopper_float32_and_depth(void) {
    gl_gemm_problem p = product(GL_F32, 1, 1024, 1024, 1024);
    CHECK(tries_two_parts(p, &hopper) && !tries_two_parts(p, &a100));
    p.a.dtype = GL_F16;
    CHECK(!tries_two_parts(p, &hopper));
    CHECK(!tries_two_parts(product(GL_F32, 1, 1024, 1024, 128), &hopper));
}

static gl_gpu card_named(const char *name, int multiprocessors) {
    gl_gpu gpu = hopper;
    gpu.multiprocessors = multiprocessors;
    gl_recognise_card(name, gpu.capability, &gpu);
    return gpu;
}

static void test_each_card_has_its_own_rates(void) {
    gl_gemm_problem p = product(GL_F32, 1, 128, 8192, 8192),
                    large = product(GL_F32, 1, 2048, 2048, 2048);
    gl_gpu fast[] = {card_named("NVIDIA H200", 132), card_named("NVIDIA GH200 480GB", 132),
                     card_named("NVIDIA H800", 132)};
    gl_gpu slow[] = {card_named("NVIDIA H20", 78), card_named("NVIDIA H20-3e", 78),
                     card_named("not yet made", 132)};
    for (int i = 0; i < 3; i++) {
        CHECK(chosen(p, &fast[i], 0) == GL_FAMILY_onchip &&
              chosen(large, &fast[i], 0) == GL_FAMILY_fp16x2);
        CHECK(chosen(p, &slow[i], 0) == GL_FAMILY_cublas &&
              chosen(large, &slow[i], 0) == GL_FAMILY_cublas);
        CHECK(fast[i].float64_slowdown == (i < 2 ? 1 : 64) && slow[i].float64_slowdown == 64);
    }
}

static void test_clusters_fit_a_partition_of_a_card(void) {
    gl_gpu partition = card_named("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16);
    int64_t largest[2] = {0};
    for (int64_t k = 256; k <= 4096; k += 128)
        for (int i = 0; i < 2; i++) {
            CHECK(chosen(product(GL_F32, 1, 128, 128, k), i ? &partition : &hopper, "onchip") ==
                  GL_FAMILY_onchip);
            largest[i] = gl_max(largest[i], plan.onchip.cluster);
        }
    CHECK(largest[0] == 4 && largest[1] <= GL_SURE_CLUSTER);
}

static void test_sixteen_bits(void) {
    CHECK(chosen(layer(GL_F16, 8192, 3072, 768), &hopper, 0) == GL_FAMILY_tma16);
    CHECK(chosen(layer(GL_F16, 8192, 3072, 768), &a100, 0) == GL_FAMILY_cublas);
    CHECK(chosen(layer(GL_BF16, 4096, 4096, 32768), &hopper, 0) == GL_FAMILY_cublas);
    CHECK(chosen(product(GL_F16, 1, 8192, 3072, 768), &hopper, 0) == GL_FAMILY_cublas);
    CHECK(chosen(product(GL_F16, 3000, 101, 101, 201), &hopper, 0) == GL_FAMILY_onchip);

    gl_gemm_problem p = product(GL_F16, 2, 64, 64, 64);
    CHECK(chosen(p, &hopper, "tma16") == GL_FAMILY_tma16);
    gl_gemm_problem unfit[] = {p, p, p, p, p, p};
    unfit[0].a.data = address(0, 8);
    unfit[1].a.rs = 68;
    unfit[2].b.rs = -64;
    unfit[3].b.bs = -4096;
    unfit[4].a.cs = 2;
    unfit[5].b.dtype = GL_BF16;
    for (size_t i = 0; i < sizeof unfit / sizeof *unfit; i++)
        CHECK(chosen(unfit[i], &hopper, "tma16") == GL_NO_FAMILY &&
              strstr(gl_error_message(), "aligned to 16 bytes"));
}

static void test_loads_stay_aligned_and_inside(void) {
    gl_matrix x = dense(0, GL_F32, 2, 8, 8);
    CHECK(gl_onchip_load_width(x, 8, 8, false) == 4 && gl_onchip_load_width(x, 7, 8, false) == 4);
    CHECK(gl_onchip_load_width(x, 8, 7, false) == 1);
    CHECK(gl_onchip_load_width(gl_matrix_transposed(x), 7, 8, false) == 1);
    CHECK(gl_onchip_load_width(gl_matrix_at(x, 0, 0, 2), 8, 4, false) == 2);
    CHECK(gl_onchip_load_width(x, 8, 6, false) == 2);
    CHECK(gl_onchip_load_width(gl_matrix_at(x, 0, 0, 1), 8, 6, false) == 1);
    x.bs++;
    CHECK(gl_onchip_load_width(x, 8, 8, false) == 1);
    x.dtype = GL_F16;
    CHECK(gl_onchip_load_width(x, 8, 8, false) == 0);
}

static int64_t random_length(int bits) { return 1 + random_below(1LL << random_below(bits + 1)); }

/* No k split is empty, and a plan asks for nothing that the card lacks. */
static void test_any_plan(void) {
    int clustered = 0, reduced = 0;
    for (int round = 0; round < 20000; round++) {
        gl_gpu gpu = *cards[round % CARD_COUNT];
        gpu.memory_limit = random_length(30) - 1;
        int64_t batch = random_length(6), m = random_length(14), n = random_length(14);
        gl_gemm_problem p = product(round % 3 ? GL_F32 : GL_BF16, batch, m, n, random_length(22));
        if (chosen(p, &gpu, "onchip") != GL_FAMILY_onchip) {
            CHECK(!gpu.has_wgmma && gpu.capability / 10 != 8);
            continue;
        }
        const gl_onchip_plan *f = &plan.onchip;
        int64_t tiles = batch * gl_ceil_div(m, f->side) * gl_ceil_div(n, f->side) * f->k_splits;
        CHECK(f->split_depth % GL_ONCHIP_STEP == 0 &&
              f->k_splits == gl_ceil_div(p.k, f->split_depth));
        CHECK(f->blocks >= 1 && f->blocks <= tiles);
        CHECK(gl_onchip_shared_bytes(f->side, p.a.dtype != GL_F32) <= gpu.shared_bytes);
        CHECK(plan.summary.workspace_bytes <= gpu.memory_limit);
        if (f->cluster > 1) {
            clustered++;
            CHECK(gpu.has_wgmma && f->cluster == f->k_splits && f->blocks == tiles);
        } else if (f->k_splits > 1) {
            reduced++;
            int64_t sums = plan.summary.transposed ? n * gl_round_up(m, 4) : m * gl_round_up(n, 4);
            CHECK(plan.summary.workspace_bytes >= 4 * batch * f->k_splits * sums);
        }
    }
    CHECK(clustered > 100 && reduced > 100);
}

int main(void) {
    test_float32_in_the_middle();
    test_two_parts_need_hopper_float32_and_depth();
    test_each_card_has_its_own_rates();
    test_clusters_fit_a_partition_of_a_card();
    test_sixteen_bits();
    test_loads_stay_aligned_and_inside();
    test_any_plan();
    return check_result();
}
