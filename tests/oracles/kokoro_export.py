"""Kokoro's ONNX export: its stages under onnxruntime, and the tensors of TTS.cpp's GGUF that make up each weight."""

import json
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import save_file

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
Floats: TypeAlias = NDArray[np.float32]

# The node that ends each stage, and whether its channels come before its time.
STAGES = {
    "context": ("/encoder/bert_encoder/Add", False),
    "text": ("/encoder/text_encoder/Transpose_2", True),
    "features": ("/encoder/predictor/text_encoder/Concat_4", False),
    "durations": ("/encoder/predictor/ReduceSum", False),
    "frames": ("/encoder/Clip", False),
    "pitch": ("/encoder/F0_proj/Conv", True),
    "energy": ("/encoder/N_proj/Conv", True),
    "latents": ("/decoder/decoder/decode.3/Div_4", True),
    "source": ("/decoder/decoder/generator/Concat_3", True),
    "samples": ("/decoder/Reshape", False),
}

# From PyTorch's names to TTS.cpp's, in order. A `*` is the gain's half and then the bias's.
RENAMES = [
    (r"^bert\.embeddings\.word_embeddings\.weight", "albert.token_embd"),
    (r"^bert\.embeddings\.(position|token_type)_embeddings\.weight", r"albert.\1_embd"),
    (r"^bert\.embeddings\.LayerNorm", "albert.norm"),
    (r"^bert\.encoder\.embedding_hidden_mapping_in", "albert.embd"),
    (r"^bert\.encoder\.albert_layer_groups\.0\.albert_layers", "albert.layer"),
    (r"attention\.(q|k|v)(uery|ey|alue)", r"\1"),
    (r"attention\.dense", "o"),
    (r"attention\.LayerNorm", "ffn_norm"),
    (r"full_layer_layer_norm", "attn_norm"),
    (r"ffn_output", "ffn_out"),
    (r"^bert_encoder", "predictor.encode"),
    (r"\.linear_layer|\.l_linear", ""),
    (r"^(albert\..*|predictor\.(encode|duration_proj))\.weight", r"\1"),
    (r"^text_encoder\.cnn\.(\d)\.\d", r"text_encoder.layers.\1"),
    (r"^predictor\.text_encoder\.lstms\.([024])", r"predictor.layers.\1.lstm"),
    (r"^predictor\.text_encoder\.lstms\.([135])\.fc", r"predictor.layers.\1.*"),
    (r"^predictor\.lstm", "predictor.duration_lstm"),
    (r"^predictor\.shared", "predictor.shared_lstm"),
    (r"\.(F0|N)\.", r".\1_blocks."),
    (r"(F0|N)_proj\.weight", r"\1_proj_kernel"),
    (r"^predictor", "duration_predictor"),
    (r"^decoder\.encode", "decoder.encoder_block"),
    (r"^decoder\.decode", "decoder.decoder_blocks"),
    (r"asr_res\.0", "asr_conv"),
    (r"(norm\d)\.fc", r"\1_*"),
    (r"noise_convs\.(\d)", r"noise_blocks.\1.conv"),
    (r"noise_res\.(\d)", r"noise_blocks.\1.resblock"),
    (r"adain(\d)\.(\d)\.fc", r"\2.*\1"),
    (r"(alpha\d|convs\d)\.(\d)", r"\2.\1"),
    (r"(?<!\.\d)\.(weight|bias)$", r"_\1"),
]


def download() -> Path:
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def vocabulary() -> dict[str, int]:
    return json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text(encoding="utf-8"))["model"]["vocab"]


def in_gguf(name: str) -> list[str]:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    name = f"kokoro.{name.lower()}"
    return [name.replace("*", half) for half in ("gamma", "beta")] if "*" in name else [name]


class Weight:
    """An initializer. Its values, transposed if need be, are those of `parts` one after another."""

    def __init__(self, tensor: onnx.TensorProto, parts: list[str], user: onnx.NodeProto) -> None:
        self.tensor, self.parts, self.user, self.transposed = tensor, parts, user, user.op_type == "MatMul"

    def part_shape(self, shape: list[int]) -> list[int]:
        """The shape of each part, if the whole has `shape`."""
        if self.user.op_type == "LSTM":
            return [2 * shape[1] // len(self.parts), *shape[2:]]
        if "token_type" in self.parts[0]:
            return shape[1:]
        return shape[::-1] if self.transposed else [shape[0] // len(self.parts), *shape[1:]]


def weights(graph: onnx.GraphProto) -> list[Weight]:
    """The initializers that were learnt, each with the first node that uses it."""
    left, found = {tensor.name: tensor for tensor in graph.initializer}, []
    for node in graph.node:
        module = re.sub(r"^(F0|N|shared)", r"predictor.\1", ".".join(node.name.split("/")[2:-1]))
        for place, name in enumerate(node.input):
            if name not in left or "stft" in name:
                continue
            if node.op_type == "LSTM" and 1 <= place <= 3:
                kind, sides = [("weights", [0]), ("weights", [1]), ("biases", [0, 1])][place - 1]
                lists = [f"{in_gguf(module)[0]}.0.{way}{kind}" for way in ("", "reverse_")]
                parts = [f"{stem}.{2 * gate + side}" for stem in lists for side in sides for gate in (0, 3, 1, 2)]
            elif name.startswith(("encoder.", "decoder.")):
                parts = in_gguf(name.split(".", 1)[1]) * (2 if "token_type" in name else 1)
            elif node.op_type in ("Conv", "ConvTranspose", "MatMul"):
                layer = node.input[2].split(".", 1)[1].removesuffix(".bias") if len(node.input) > 2 else module
                parts = in_gguf(f"{layer}.weight")
            else:
                continue
            found.append(Weight(left.pop(name), parts, node))
    return found


class Reference:
    """The export under onnxruntime, with the end of each stage as an output."""

    def __init__(self, model: onnx.ModelProto) -> None:
        outputs = {node.name: node.output[0] for node in model.graph.node}
        del model.graph.output[:]
        for node, _ in STAGES.values():
            model.graph.output.append(onnx.helper.make_tensor_value_info(outputs[node], onnx.TensorProto.FLOAT, None))
        self.session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(self, phonemes: str, voice: Floats, speed: float) -> dict[str, Floats]:
        """Each stage as [time, channels], with the inputs."""
        table = vocabulary()
        ids, style = np.array([[0, *(table[symbol] for symbol in phonemes), 0]]), voice[len(phonemes) - 1]
        feed = {"input_ids": ids, "style": style[None], "speed": np.array([speed], np.float32)}
        stages = {"ids": ids[0].astype(np.float32), "speed": feed["speed"]}
        for (name, (_, transposed)), values in zip(STAGES.items(), self.session.run(None, feed), strict=True):
            stages[name] = np.ascontiguousarray(values[0].T if transposed else values[0])
        return stages


def save(path: Path, phonemes: str, stages: dict[str, Floats]) -> None:
    """Writes a case as models/kokoro/src/parity.rs reads it."""
    save_file(stages, path, {"phonemes": phonemes})
    voiced, samples = (stages["pitch"] > 10).mean(), stages["samples"]
    print(f"{path}: {stages['frames'].sum():.0f} frames, {voiced:.0%} voiced, with a peak of {abs(samples).max():.2f}")
