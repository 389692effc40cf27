"""Writes language models at their published sizes, with random bf16 weights. By default they are
DeepSeek-R1-Distill-Qwen-1.5B and Phi-3.5-mini-instruct (11 GB).

Names, shapes and shards come from transformers' own classes. The vocabularies are made up, but have the real sizes, and
the first two have their control tokens and prompt formats. A model in REPEATED gets only one layer of each kind, and a
file `layers` with which `repeat-layers` brings its GGUF to the full depth.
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
MXFP4_PARTS = ("_blocks", "_scales")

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

SLIDING, LINEAR, FULL = "sliding_attention", "linear_attention", "full_attention"
GEMMA = {"head_dim": 256, "num_key_value_heads": 1, "sliding_window": 512, "tie_word_embeddings": True}


def sizes(model_type: str, vocabulary: int, width: int, hidden: int, heads: int, kinds: list[str]) -> dict[str, Any]:
    shape = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": hidden, "num_attention_heads": heads}
    return {"model_type": model_type, "num_hidden_layers": len(kinds), "layer_types": kinds, **shape}


# The smallest of each family, and Gemma 3 1B for the benchmark. What is not given is transformers' default.
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3.5-0.8b": sizes("qwen3_5_text", 248320, 1024, 3584, 8, [LINEAR, LINEAR, LINEAR, FULL] * 6)
    | {"num_key_value_heads": 2, "linear_num_value_heads": 16, "tie_word_embeddings": True},
    "qwen3.5-35b-a3b": sizes("qwen3_5_moe_text", 248320, 2048, 512, 16, [LINEAR, LINEAR, LINEAR, FULL] * 10),
    "qwen3-30b-a3b": sizes("qwen3_moe", 151936, 2048, 6144, 32, [FULL] * 48)
    | {"head_dim": 128, "norm_topk_prob": True},
    "gemma-3-270m": sizes("gemma3_text", 262144, 640, 2048, 4, ([SLIDING] * 5 + [FULL]) * 3) | GEMMA,
    "gemma-3-1b": sizes("gemma3_text", 262144, 1152, 6912, 4, (([SLIDING] * 5 + [FULL]) * 5)[:26]) | GEMMA,
    "gemma-4-e2b": sizes("gemma4_text", 262144, 1536, 6144, 8, ([SLIDING] * 4 + [FULL]) * 7)
    | GEMMA
    | {"num_kv_shared_layers": 20, "use_double_wide_mlp": True, "final_logit_softcapping": 30.0},
    "gemma-4-26b-a4b": sizes("gemma4_text", 262144, 2816, 2112, 16, ([SLIDING] * 5 + [FULL]) * 5)
    | GEMMA
    | {"num_key_value_heads": 8, "num_global_key_value_heads": 2, "attention_k_eq_v": True, "sliding_window": 1024}
    | {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}
    | {"hidden_size_per_layer_input": 0, "final_logit_softcapping": 30.0},
    "gpt-oss-20b": sizes("gpt_oss", 201088, 2880, 2880, 64, [SLIDING, FULL] * 12) | {"num_local_experts": 32},
    "mistral-7b": sizes("ministral", 32768, 4096, 14336, 32, [FULL] * 32) | {"head_dim": 128, "sliding_window": None},
    "ministral-3-3b": sizes("ministral3", 131072, 3072, 9216, 32, [FULL] * 26) | {"tie_word_embeddings": True},
    "smollm3-3b": sizes("smollm3", 128256, 2048, 11008, 16, [FULL] * 36) | {"tie_word_embeddings": True},
}
REPEATED = [name for name in FAMILIES if name not in ("qwen3.5-0.8b", "gemma-3-270m", "gemma-3-1b", "gemma-4-e2b")]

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


def stored_bytes(name: str, shape: list[int]) -> int:
    return math.prod(shape) * (1 if name.endswith(MXFP4_PARTS) else 2)


def stored_shapes(config: Any) -> dict[str, list[int]]:
    with torch.device("meta"):
        shapes = {name: list(x.shape) for name, x in AutoModelForCausalLM.from_config(config).state_dict().items()}
    if config.tie_word_embeddings:
        del shapes["lm_head.weight"]
    for name in [name for name in shapes if config.model_type == "gpt_oss" and name.endswith("_proj")]:
        experts, inputs, outputs = shapes.pop(name)
        blocks = [experts, outputs, inputs // 32]
        shapes |= {f"{name}_blocks": [*blocks, 16], f"{name}_scales": blocks}
    return shapes


def write_shard(path: Path, shapes: dict[str, list[int]]) -> None:
    """Streams a safetensors file. Tensors are cut from one stretch of noise, which is much faster than drawing each."""
    noise = (torch.randn(1_000_003) * 0.02).bfloat16().view(torch.uint8).numpy().tobytes()
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + stored_bytes(name, shape)
        header[name] = {
            "dtype": "U8" if name.endswith(MXFP4_PARTS) else "BF16",
            "shape": shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for index, (name, shape) in enumerate(shapes.items()):
            values = b"\x80\x3f" * shape[0] if "norm" in name or "scal" in name else noise[2 * index :]  # gains are 1
            values = bytes([120]) * (1 << 20) if name.endswith("_scales") else values
            size = stored_bytes(name, shape)
            for start in range(0, size, len(values)):
                file.write(values[: size - start])


def write_model(folder: Path, config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if folder.name in REPEATED:
        kinds = list(dict.fromkeys(config["layer_types"]))
        (folder / "layers").write_text(" ".join(str(kinds.index(kind)) for kind in config["layer_types"]))
        config = config | {"num_hidden_layers": len(kinds), "layer_types": kinds}
    if folder.name in FAMILIES:
        written = AutoConfig.for_model(**config).to_dict()
        config = {key: value for key, value in written.items() if key != "no_rope_layers"}
    else:
        config = COMMON | config
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    shards: dict[int, dict[str, list[int]]] = {}
    total = 0
    for name, shape in stored_shapes(AutoConfig.from_pretrained(folder)).items():
        total += stored_bytes(name, shape)
        shards.setdefault(1 + total // SHARD_BYTES, {})[name] = shape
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
} | {name: (config, config["vocab_size"] - 64, R1_TOKENS, [], R1_SETTINGS) for name, config in FAMILIES.items()}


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
