"""Writes transformers' Whisper in whisper.cpp's format. The benchmark has whisper.cpp itself run such files."""

import json
import struct
from pathlib import Path

import numpy as np
from safetensors import safe_open
from transformers import WhisperFeatureExtractor
from transformers.convert_slow_tokenizer import bytes_to_unicode

RENAMED = {
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}
SIZES = ["vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
SIZES += ["max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"]


def whisper_cpp_name(name: str) -> str:
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


def write_whisper_cpp(source: Path, target: Path, matrix_type: type[np.float32] | type[np.float16]) -> None:
    config = json.loads((source / "config.json").read_text())
    vocabulary = json.loads((source / "tokenizer.json").read_text())["model"]["vocab"]
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    tokens = [bytes(byte_of[letter] for letter in token) for token in sorted(vocabulary, key=vocabulary.get)]
    filters = WhisperFeatureExtractor(config["num_mel_bins"]).mel_filters.T.astype("<f4")
    with target.open("wb") as file, safe_open(source / "model.safetensors", "np") as weights:
        file.write(struct.pack("<12i", 0x67676D6C, *(config[size] for size in SIZES), matrix_type is np.float16))
        file.write(struct.pack("<2i", *filters.shape) + filters.tobytes())
        file.write(struct.pack("<i", len(tokens)) + b"".join(struct.pack("<i", len(t)) + t for t in tokens))
        for stored in (name for name in weights.keys() if name.startswith("model.")):  # noqa: SIM118
            name, tensor = whisper_cpp_name(stored), weights.get_tensor(stored)
            tensor = tensor.astype(matrix_type if tensor.ndim > 1 and "positional" not in name else np.float32)
            tensor = tensor[:, None] if ".conv" in name and tensor.ndim == 1 else tensor
            header = [tensor.ndim, len(name), tensor.dtype == np.float16, *reversed(tensor.shape)]
            file.write(struct.pack(f"<{len(header)}i", *header) + name.encode() + tensor.tobytes())
