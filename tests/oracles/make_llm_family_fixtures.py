"""Adds today's families to tests/fixtures/llm: seeded checkpoints under their published names, what transformers
computes with them, and what llama.cpp's converter makes of them.

    make_llm_family_fixtures.py CONVERTER [--ggufs FOLDER] [NAME...]

CONVERTER is a llama.cpp tree with `conversion` and `gguf-py`, as `tests/slow.sh llm-families` fetches it. With
`--ggufs`, it only writes the converter's files of the fixtures as they are.
"""

import argparse
import importlib
import json
import math
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import seeded
import torch
import transformers
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

OUT = Path(__file__).parents[1] / "fixtures" / "llm"
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "max_position_embeddings": 2048,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rms_norm_eps": 1e-6,
    "vocab_size": 272,
    "bos_token_id": 257,
    "eos_token_id": 258,
    "pad_token_id": 256,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64}
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 2}
SLIDING, FULL = "sliding_attention", "full_attention"

QWEN35 = {
    "num_hidden_layers": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "layer_types": ["linear_attention"] * 3 + [FULL],
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
}
GEMMA4 = {
    "model_type": "gemma4_text",
    "sliding_window": 45,
    "global_head_dim": 64,
    "final_logit_softcapping": 4.0,
    "vocab_size_per_layer_input": 272,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 1e3},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e4},
    },
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "num_local_experts": 6,
    "num_experts_per_tok": 4,
    "sliding_window": 64,
    "layer_types": [SLIDING, FULL],
    "rope_theta": 150000,
}


def text(name: str, config: dict[str, Any]) -> dict[str, Any]:
    return {"architectures": [f"{name}ForCausalLM"], **SIZES, **config}


def with_tower(name: str, kind: str, tower: dict[str, Any], config: dict[str, Any], **more: Any) -> dict[str, Any]:
    outer = {"architectures": [f"{name}ForConditionalGeneration"], "model_type": kind, **more}
    return outer | {"text_config": SIZES | config, "vision_config": TOWER | tower}


CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3-moe": text("Qwen3Moe", {"model_type": "qwen3_moe", "norm_topk_prob": True, "rope_scaling": YARN, **EXPERTS}),
    "qwen35": with_tower(
        "Qwen3_5",
        "qwen3_5",
        {"depth": 1, "num_heads": 2, "out_hidden_size": 64},
        {"model_type": "qwen3_5_text", "mtp_num_hidden_layers": 1, "tie_word_embeddings": True, **QWEN35},
        tie_word_embeddings=True,
    ),
    "qwen35-moe": text(
        "Qwen3_5Moe", {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64, **QWEN35, **EXPERTS}
    ),
    "gemma3": with_tower(
        "Gemma3",
        "gemma3",
        {"model_type": "siglip_vision_model", "image_size": 32},
        {
            "model_type": "gemma3_text",
            "num_hidden_layers": 6,
            "query_pre_attn_scalar": 32,
            "sliding_window": 45,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "gemma4": with_tower(
        "Gemma4",
        "gemma4",
        {"num_key_value_heads": 2, "position_embedding_size": 8},
        {
            **GEMMA4,
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
        },
    ),
    "gemma4-moe": text(
        "Gemma4",
        {
            **GEMMA4,
            "layer_types": [SLIDING, FULL],
            "num_kv_shared_layers": 0,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 4,
            "moe_intermediate_size": 32,
        },
    ),
    "gpt-oss": text(
        "GptOss",
        {**GPT_OSS, "rope_scaling": YARN | {"truncate": False}, "quantization_config": {"quant_method": "mxfp4"}},
    ),
    "gpt-oss-float": text("GptOss", {**GPT_OSS, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "mistral": text("Mistral", {"model_type": "mistral", "sliding_window": None, "rope_theta": 1e6}),
    "ministral": text("Ministral", {"model_type": "ministral", "sliding_window": 45, "layer_types": [FULL, SLIDING]}),
    "smollm3": text("SmolLM3", {"model_type": "smollm3", "num_hidden_layers": 4, "head_dim": 16}),
    "ministral3": with_tower(
        "Mistral3",
        "mistral3",
        {"model_type": "pixtral", "image_size": 32, "head_dim": 16},
        {
            "model_type": "ministral3",
            "tie_word_embeddings": True,
            "rope_parameters": {
                **YARN,
                "rope_theta": 1e6,
                "beta_fast": 8.0,
                "beta_slow": 0.5,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.1,
            },
        },
    ),
}
# llama.cpp's converter drops Ministral's window.
UNCONVERTED = ["ministral"]


def float_config(name: str) -> Any:
    config = {key: value for key, value in json.loads(json.dumps(CONFIGS[name])).items() if "quant" not in key}
    return transformers.AutoConfig.for_model(**config)


def model_class(name: str) -> Any:
    return getattr(transformers, CONFIGS[name]["architectures"][0])


def stored_shapes(name: str) -> dict[str, list[int]]:
    """As transformers saves the model, with one tensor to stand for a tower."""
    with tempfile.TemporaryDirectory() as scratch:
        model_class(name)(float_config(name)).save_pretrained(scratch, save_original_format=name != "qwen35-moe")
        shapes = {key: list(value.shape) for key, value in load_file(Path(scratch) / "model.safetensors").items()}
    if "text_config" in CONFIGS[name]:
        of_tower = [key for key in shapes if "language_model" not in key and "lm_head" not in key]
        kept = min(key for key in of_tower if "vis" in key)
        shapes = {key: shape for key, shape in shapes.items() if key == kept or key not in of_tower}
    if name == "qwen35":  # its layer that predicts a further token
        last = {key: shape for key, shape in shapes.items() if ".layers.3." in key}
        shapes |= {"mtp.layers.0." + key.split(".layers.3.")[1]: shape for key, shape in last.items()}
        shapes |= {f"mtp.{norm}.weight": [64] for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
        shapes["mtp.fc.weight"] = [64, 128]
    if name == "gpt-oss":
        for key in [key for key in shapes if key.endswith("_proj")]:
            experts, inputs, outputs = shapes.pop(key)
            shapes[f"{key}_scales"] = [experts, outputs, inputs // 32]
            shapes[f"{key}_blocks"] = [experts, outputs, inputs // 32, 16]
    return shapes


def spread(model: str, name: str, shape: list[int]) -> tuple[float, float]:
    """A tensor's deviation and mean."""
    if name.endswith(("_blocks", "_scales")):
        return (73.8, 128.0) if name.endswith("_blocks") else (0.8, 123.0)
    if name.endswith(("gate.weight", "router.weight", "router.proj.weight")) and shape[0] == 6:
        return 3 / math.sqrt(shape[1]), 0.0  # so sharp that the last expert chosen weighs little, should a GPU swap it
    if name.endswith("A_log"):
        return 1.0, -2.5  # some heads remember for a hundred tokens
    if name.endswith("sinks"):
        return 1.0, 2.0
    if name.endswith("gate_up_proj_bias"):
        return 3.0, 0.0  # past the clamps at times
    if name.endswith("bias"):
        return 0.2, 0.0
    if model.startswith("gemma4") and name.endswith(("q_norm.weight", "k_norm.weight")):
        return 0.08, 0.4  # its scores are not scaled
    if len(shape) == 1:
        is_less_one = model.startswith(("gemma3", "qwen35")) and "linear_attn" not in name
        return 0.2, 0.0 if is_less_one else 1.0
    if model.startswith("gpt-oss") and "down_proj" in name:
        return 0.2 / math.sqrt(shape[1]), 0.0
    return 1.3 / math.sqrt(shape[-1]), 0.0


def stored_tensors(name: str) -> dict[str, NDArray[Any]]:
    tensors = seeded.weights(OUT / name / "weights.json")
    return {key: v.astype(np.uint8) if key.endswith(("_blocks", "_scales")) else v for key, v in tensors.items()}


def write_folder(name: str, folder: Path, tensors: dict[str, NDArray[Any]]) -> None:
    for source in (OUT / name / "config.json", OUT / "tokenizer.json", OUT / "tokenizer_config.json"):
        shutil.copy(source, folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def load(name: str) -> Any:
    tensors = stored_tensors(name)
    for key in [key.removesuffix("_blocks") for key in tensors if key.endswith("_blocks")]:
        blocks, scales = (torch.from_numpy(tensors.pop(f"{key}_{part}")) for part in ("blocks", "scales"))
        tensors[key] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).numpy()
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(name, Path(scratch), tensors)
        options = {"attn_implementation": "eager", "dtype": torch.float32, "output_loading_info": True}
        model, report = model_class(name).from_pretrained(scratch, config=float_config(name), **options)
    missing = [key for key in report["missing_keys"] if "language_model" in key or "text_config" not in CONFIGS[name]]
    assert not missing, missing
    return model.eval()


def convert(name: str, target: Path) -> None:
    """With llama.cpp's converter, which is only told how to read the fixtures' tokeniser."""
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    base = importlib.import_module("conversion.base").TextModel
    base.get_vocab_base_pre = lambda *_: "gpt-2"
    converter = conversion.get_model_class(CONFIGS[name]["architectures"][0])
    converter.no_mtp = name == "qwen35-moe"
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(name, Path(scratch), stored_tensors(name))
        model = converter(Path(scratch), gguf.LlamaFileType.ALL_F32, target, eager=True)
        inner = getattr(model, "impl", model)
        inner.set_vocab = inner._set_vocab_gpt2
        if name.startswith("gemma"):  # it would cut the embedding to the tokeniser's size
            vocabulary = json.loads((OUT / "tokenizer.json").read_text())
            vocabulary["model"]["vocab"] |= {f"[PAD{index}]": index for index in range(264, 272)}
            (Path(scratch) / "tokenizer.json").write_text(json.dumps(vocabulary))
        model.write()


def describe_gguf(name: str) -> dict[str, Any]:
    """The converter's keys, and each tensor's shape, type and product with a seeded vector."""
    gguf = importlib.import_module("gguf")
    with tempfile.TemporaryDirectory() as scratch:
        convert(name, Path(scratch) / "model.gguf")
        reader = gguf.GGUFReader(Path(scratch) / "model.gguf")
        metadata = {key: {field.types[-1].name: field.contents()} for key, field in reader.fields.items()}
        tensors = {}
        for tensor in reader.tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type).reshape([*map(int, tensor.shape[::-1])])
            parts = {tensor.name: values}
            if "gate_up_exps" in tensor.name:
                halves = zip(("gate", "up"), np.split(values, 2, axis=1), strict=True)
                parts = {tensor.name.replace("gate_up", part): half for part, half in halves}
            for key, part in parts.items():
                product = part.ravel().astype(float) @ seeded.uniform(0, key, part.size).astype(float)
                tensors[key] = [list(part.shape), tensor.tensor_type.name, float(f"{product:.7g}")]
    own = {key: value for key, value in metadata.items() if key.split(".")[0] not in ("GGUF", "tokenizer", "general")}
    return {"metadata": own | {"general.architecture": metadata["general.architecture"]}, "tensors": tensors}


def make_case(name: str, seed: int) -> None:
    common = importlib.import_module("make_llm_fixtures")
    folder, recipe = OUT / name, seeded.Recipe(seed)
    folder.mkdir(exist_ok=True)
    common.save_json(folder / "config.json", CONFIGS[name])
    for key, shape in stored_shapes(name).items():
        recipe.draw(key, shape, *spread(name, key, shape))
    recipe.save(folder / "weights.json")
    if name not in UNCONVERTED:
        common.save_json(folder / "converted.json", describe_gguf(name))
    common.save_answers(folder, load(name), seed, transformers.AutoTokenizer.from_pretrained(OUT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converter", type=Path)
    parser.add_argument("names", nargs="*", default=list(CONFIGS))
    parser.add_argument("--ggufs", type=Path)
    arguments = parser.parse_args()
    sys.path[:0] = [str(arguments.converter), str(arguments.converter / "gguf-py")]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in arguments.names:
        if not arguments.ggufs:
            make_case(name, 100 + list(CONFIGS).index(name))
        elif name not in UNCONVERTED:
            arguments.ggufs.mkdir(parents=True, exist_ok=True)
            convert(name, arguments.ggufs / f"{name}.gguf")


if __name__ == "__main__":
    main()
