"""Writes DeepSeek-R1-Distill-Qwen-1.5B and Phi-3.5-mini-instruct at full size, with random bf16 weights (11 GB).

Names, shapes and shards come from transformers' own classes. The vocabularies are made up, but have the real sizes and
control tokens, and the templates give the real prompt formats.
"""

import argparse
import itertools
import json
import math
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

SHARD_BYTES = 5_000_000_000

R1_CONFIG = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "eos_token_id": 151643,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "max_window_layers": 21,
    "num_attention_heads": 12,
    "num_hidden_layers": 28,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "sliding_window": 4096,
    "use_sliding_window": False,
    "vocab_size": 151936,
}
R1_TOKENS = ["<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>", "<｜begin▁of▁sentence｜>", "<|EOT|>"]
R1_SETTINGS = {
    "bos_token": R1_TOKENS[3],
    "eos_token": R1_TOKENS[0],
    "chat_template": "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}<｜User｜>{{ m.content }}"
    "{% elif m.role == 'assistant' %}<｜Assistant｜>{{ m.content + eos_token }}{% else %}{{ m.content }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<｜Assistant｜><think>\\n' }}{% endif %}",
}

# Llama 3 8B's sizes, for the GPU benchmark. It borrows R1's tokens, and is written only when it is named (16 GB).
LLAMA_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "eos_token_id": 128000,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "vocab_size": 128256,
}

PHI_CONFIG = {
    "architectures": ["Phi3ForCausalLM"],
    "model_type": "phi3",
    "eos_token_id": [32007, 32001, 32000],
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 32,
    "original_max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [2.84 ** (pair / 47) for pair in range(48)],
        "long_factor": [1.08 * 60 ** (pair / 47) for pair in range(48)],
    },
    "sliding_window": 262144,
    "vocab_size": 32064,
}
PHI_NAMES = "endoftext assistant unused1 unused2 unused3 unused4 system end unused5 unused6 user"
PHI_TOKENS = [f"<|{name}|>" for name in PHI_NAMES.split()]
PHI_SETTINGS = {
    "eos_token": PHI_TOKENS[0],
    "chat_template": "{% for m in messages %}{{ '<|' + m.role + '|>\\n' + m.content + '<|end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}",
}

COMMON = {
    "hidden_act": "silu",
    "max_position_embeddings": 131072,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}


def write_tokenizer(folder: Path, size: int, control: list[str], plain: list[str], settings: dict[str, str]) -> None:
    """Byte-level BPE of `size` tokens, followed by the added ones."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = alphabet[:94]
    pairs = list(itertools.product(letters, letters))
    triples = ((first + second, third) for first, second in pairs for third in letters)
    merges = list(itertools.islice(itertools.chain(pairs, triples), size - len(alphabet)))
    vocabulary = {token: index for index, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(control)
    tokenizer.add_tokens(plain)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_shard(path: Path, shapes: dict[str, list[int]]) -> None:
    """Streams a safetensors file. Tensors are cut from one stretch of noise, which is much faster than drawing each."""
    noise = (torch.randn(1_000_003) * 0.02).bfloat16().view(torch.uint8).numpy().tobytes()
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for index, (name, shape) in enumerate(shapes.items()):
            values = b"\x80\x3f" * shape[0] if "norm" in name else noise[2 * index :]  # a norm's gains are 1
            size = 2 * math.prod(shape)
            for start in range(0, size, len(values)):
                file.write(values[: size - start])


def write_model(folder: Path, config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(COMMON | config, indent=1))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    shards: dict[int, dict[str, list[int]]] = {}
    total = 0
    for name, parameter in model.named_parameters():
        total += 2 * parameter.numel()
        shards.setdefault(1 + total // SHARD_BYTES, {})[name] = list(parameter.shape)
    if len(shards) == 1:
        write_shard(folder / "model.safetensors", shards[1])
        return
    places: dict[str, str] = {}
    for number, shapes in shards.items():
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / file, shapes)
        places |= dict.fromkeys(shapes, file)
    index = {"metadata": {"total_size": total}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


MODELS: dict[str, tuple[Any, ...]] = {
    "r1-distill-qwen-1.5b": (R1_CONFIG, 151643, R1_TOKENS, ["<think>", "</think>"], R1_SETTINGS),
    "phi-3.5-mini": (PHI_CONFIG, 32000, PHI_TOKENS, [], PHI_SETTINGS),
    "llama-8b": (LLAMA_CONFIG, 128000, R1_TOKENS, ["<think>", "</think>"], R1_SETTINGS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=MODELS)
    args = parser.parse_args()
    torch.manual_seed(0)
    for name in [args.only] if args.only else list(MODELS)[:2]:
        config, *tokenizer = MODELS[name]
        write_model(args.out / name, config)
        write_tokenizer(args.out / name, *tokenizer)


if __name__ == "__main__":
    main()
