"""Save what pretrained models pass to attention, for `attention.py --activations`.

Each layer gives q, k, v and the gradient of its result, on a page of Python's manual. This needs
transformers, and downloads the models.
"""

import argparse
from pydoc_data.topics import topics
from unittest import mock

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention

MODELS = {
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "google-bert/bert-base-uncased": transformers.AutoModelForMaskedLM,
}


def record(name, tokens):
    """For each layer: whether it is causal, and its four tensors."""
    layers = []

    def attend(q, k, v, *arguments, is_causal=False, **keywords):
        out = scaled_dot_product_attention(q, k, v, *arguments, is_causal=is_causal, **keywords)
        layers.append((is_causal, tensors := [x.detach() for x in (q, k, v)]))
        out.register_hook(tensors.append)
        return out

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(topics["execmodel"], return_tensors="pt", truncation=True, max_length=tokens)
    model = MODELS[name].from_pretrained(name, attn_implementation="sdpa").eval()
    with mock.patch("torch.nn.functional.scaled_dot_product_attention", attend):
        model(ids.input_ids, labels=ids.input_ids).loss.backward()
    return layers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--heads", type=int, default=12, help="to keep of each layer")
    options = parser.parse_args()
    saved = {
        f"{name} {index}": (causal, torch.stack(tensors)[:, :, : options.heads].clone())
        for name in MODELS
        for index, (causal, tensors) in enumerate(record(name, options.tokens))
    }
    torch.save(saved, options.file)


if __name__ == "__main__":
    main()
