"""A model of Flax."""

import flax.linen as nn
import jax
import numpy as np

from workloads import Arrays

ARRAYS = Arrays()


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x):
        x += nn.MultiHeadDotProductAttention(16)(nn.LayerNorm()(x))
        hidden = nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)))
        return x + nn.Dense(x.shape[-1])(hidden)


def transformer(s):
    """Four layers, 1024 wide, on 16 x 512 tokens."""
    jax.config.update("jax_default_matmul_precision", "highest")
    model, rng = nn.Sequential([Layer() for _ in range(s(4, 1))]), np.random.default_rng(0)
    x = jax.device_put(rng.standard_normal((s(16), s(512), s(1024, 32)), s.dtype))
    weights = jax.tree.map(
        lambda like: jax.device_put(rng.standard_normal(like.shape, s.dtype) / 32),
        jax.eval_shape(lambda: model.init(jax.random.key(0), x)),
    )
    forward = jax.jit(model.apply)
    return lambda: jax.block_until_ready(forward(weights, x))
