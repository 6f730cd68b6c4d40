/* Attention on a GPU: its kernel, and the size of its blocks. */
#pragma once

#include "core/attention.h"
#include "cuda/gemm/family.h"

/* Writing and reading 128 MiB of scores should take long enough to hide the launches. */
enum { GL_BLOCK_SCORES = 1 << 25, GL_LEAST_BLOCK_ROWS = 256 };

GL_LAUNCHER gl_launch_softmax(const gl_softmax *x, gl_stream stream);

/* The predicted time of the problem's rival. */
double gl_torch_attention_microseconds(const gl_attention_problem *p, const gl_gpu *gpu);
