"""Lays a transformers model out as a GGUF with Python's `gguf` package, by the conventions of llama.cpp's converter."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


def tensor_name(config: Any, name: str) -> str:
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    return str(names.get_name(name, try_suffixes=(".weight", ".bias")))


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def row_order(config: Any, name: str, rows: int) -> list[int] | None:
    """For Llama's Q and K, the source of each row: the two halves of every head are interleaved."""
    if config.model_type != "llama" or not (".q_proj." in name or ".k_proj." in name):
        return None
    size = head_size(config)
    return [row - row % size + row % size // 2 + row % 2 * (size // 2) for row in range(rows)]


def rope_tensors(model: Any) -> dict[str, NDArray[np.float32]]:
    rope = model.config.rope_parameters
    if rope["rope_type"] == "longrope":
        return {f"rope_factors_{side}.weight": np.array(rope[f"{side}_factor"], "f4") for side in ("long", "short")}
    if rope["rope_type"] == "llama3":
        # The divisors that give transformers' own frequencies.
        scaled = model.model.rotary_emb.inv_freq.double().numpy()
        plain = rope["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
        return {"rope_freqs.weight": (plain / scaled).astype("f4")}
    return {}


def add_config(writer: Any, model: Any) -> None:
    config, rope = model.config, model.config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if config.model_type in ("llama", "qwen3"):
        writer.add_key_length(head_size(config))
        writer.add_value_length(head_size(config))
    if config.model_type in ("llama", "phi3"):
        writer.add_rope_dimension_count(int(head_size(config) * rope.get("partial_rotary_factor", 1)))
    if config.model_type == "phi3":
        writer.add_sliding_window(config.sliding_window or 0)
        writer.add_rope_scaling_orig_ctx_len(config.original_max_position_embeddings)
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)


def add_vocabulary(writer: Any, tokenizer: Any, rows: int, pre: str) -> None:
    """For byte-level BPE. `pre` is llama.cpp's name for the pre-tokeniser."""
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    tokens = {index: token for token, index in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for added in spec["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([tokens.get(index, f"[PAD{index}]") for index in range(rows)])
    writer.add_token_types([int(kinds.get(index, gguf.TokenType.UNUSED)) for index in range(rows)])
    writer.add_token_merges([" ".join(merge) for merge in spec["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def write(path: Path, model: Any, tokenizer: Any, pre: str) -> None:
    """Writes an F32 GGUF. A tied head is left out, as `named_parameters` lists it once."""
    writer = gguf.GGUFWriter(path, model.config.model_type)
    add_config(writer, model)
    add_vocabulary(writer, tokenizer, model.config.vocab_size, pre)
    for name, values in rope_tensors(model).items():
        writer.add_tensor(name, values)
    for name, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        order = row_order(model.config, name, len(values))
        writer.add_tensor(tensor_name(model.config, name), values[order] if order else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
