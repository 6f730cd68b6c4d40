"""Models of transformers, with random weights."""

import torch
import transformers

from workloads.tensors import ARRAYS, inference, seeded, training

__all__ = ["ARRAYS"]


def last_state(model, tokens):
    step = inference(model, tokens)
    return lambda: step().last_hidden_state


@seeded
def gpt2_training(s, dtype, dropout):
    rates = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], dropout)
    config = transformers.GPT2Config(n_layer=s(12, 1), **rates)
    model = transformers.GPT2LMHeadModel(config).to(dtype)
    model.loss_type = "ForCausalLM"
    tokens = torch.randint(model.config.vocab_size, (s(8), s(1024)))
    first = model.transformer.h[0].mlp.c_fc.weight
    return training(model, lambda: model(tokens, labels=tokens).loss, first)


@seeded
def bert(s, dtype, batch, length):
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=s(12, 1))).to(dtype)
    return last_state(model, torch.randint(model.config.vocab_size, (s(batch), s(length))))


@seeded
def llama(s, dtype, key_heads):
    """Four layers, 2048 wide, with 16 heads of queries."""
    config = transformers.LlamaConfig(
        hidden_size=s(2048, 256),
        intermediate_size=s(5632),
        num_hidden_layers=s(4, 1),
        num_attention_heads=16,
        num_key_value_heads=key_heads,
        max_position_embeddings=8192,
        use_cache=False,
    )
    model = transformers.LlamaModel(config).to(dtype)
    return last_state(model, torch.randint(config.vocab_size, (1, s(8192))))
