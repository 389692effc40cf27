"""Makes tests/fixtures/kokoro: the recipe of a tiny Kokoro, and what onnxruntime makes of it.

The reference is the published graph itself, with every width divided by 16 and weights from a seed.
tests/support/src/kokoro.rs writes those weights in the export's layout or in TTS.cpp's.

python tests/oracles/make_kokoro_fixture.py
"""

import json
import math
from pathlib import Path

import numpy as np
import onnx
from kokoro_export import Floats, Reference, Weight, download, save, vocabulary, weights
from onnx import numpy_helper
from seeded import Recipe

FOLDER = Path(__file__).parent.parent / "fixtures" / "kokoro"
PHONEMES, SPEED = "hˈI ðɛɹ.", 1.7
# The decoder's inputs have two more channels, for pitch and energy.
WIDTHS = {width: width // 16 for width in (64, 128, 256, 512, 640, 768, 1024, 2048)}
WIDTHS |= {514: 34, 1028: 68, 1090: 70, 2180: 140}


def draw(recipe: Recipe, name: str, shape: list[int]) -> Floats:
    """Values that keep every layer's output near unit size, with phonemes of a few frames and some unvoiced."""
    deviation, mean = 0.1, 0.0
    if name.endswith(("norm", ".gamma")) or "alpha" in name:
        mean = 1.0
    elif name.endswith("duration_proj_bias"):
        mean = -8.55
    elif name.endswith("f0_proj_bias"):
        mean = 18.0
    elif name.endswith("conv_post_bias"):
        mean = -1.5
    elif len(shape) > 1:
        gains = {"f0_proj": 15.0, "f0_conv": 0.05, "duration_proj": 25.0, "conv_post": 0.3, "m_source": 3.0}
        # Without these, twelve passes leave all phonemes alike.
        gains |= {"layer.0.o": 0.2, "ffn_out": 0.4}
        deviation = next((gain for part, gain in gains.items() if part in name), 1.0) / math.sqrt(math.prod(shape[1:]))
    return recipe.draw(name, shape, deviation, mean)


def replace(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(np.ascontiguousarray(values), tensor.name))


def shrink(graph: onnx.GraphProto, learnt: list[Weight], recipe: Recipe) -> None:
    for weight in learnt:
        shape = [WIDTHS.get(size, size) for size in weight.tensor.dims]
        if "position" in weight.tensor.name:
            shape[0] = weight.tensor.dims[0]
        values = np.stack([draw(recipe, part, weight.part_shape(shape)) for part in weight.parts])
        replace(weight.tensor, values[0].T if weight.transposed else values.reshape(shape))

    stored, done = {tensor.name: tensor for tensor in graph.initializer}, {weight.tensor.name for weight in learnt}
    makers = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        if node.op_type == "Mul" and "Reciprocal" in node.input[0]:
            phase = makers[makers[makers[node.input[1]].input[0]].input[0]]
            replace(stored[node.input[0]], 1 / numpy_helper.to_array(stored[phase.input[0]]))
        for attribute in node.attribute:
            if attribute.name in ("hidden_size", "group"):
                attribute.i = {1: 1, **WIDTHS}[attribute.i]
    for tensor in (tensor for name, tensor in stored.items() if name not in done):
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.int64 and values.size < 8:
            replace_with = np.array([WIDTHS.get(size, size) for size in values.ravel().tolist()], np.int64)
            tensor.raw_data = replace_with.tobytes()
        elif values.dtype == np.float32 and values.ndim > 0 and values.shape[-1] in WIDTHS:
            replace(tensor, values[..., : WIDTHS[values.shape[-1]]])
    del graph.value_info[:]
    graph.input[1].type.tensor_type.shape.dim[1].dim_value = WIDTHS[256]


def describe(weight: Weight) -> list[object]:
    """A weight as `Stored` in tests/support/src/kokoro.rs. One that has a name of its own needs no node."""
    node, tensor = weight.user, weight.tensor
    has_name = tensor.name.startswith(("encoder.", "decoder."))
    user = None if has_name or node.input[1] != tensor.name else [node.op_type, node.name, node.input[1:4]]
    return [tensor.name, list(tensor.dims), weight.transposed, [p.removeprefix("kokoro.") for p in weight.parts], user]


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    model, recipe = onnx.load(download()), Recipe(seed=3)
    learnt = weights(model.graph)
    shrink(model.graph, learnt, recipe)
    names = ["af_heart", "am_adam", "bf_emma"]
    voices = [recipe.draw(f"kokoro.voice_tensors.{name}", [510, WIDTHS[256]], 0.5) for name in names]
    recipe.save(FOLDER / "recipe.json")
    lines = ",\n".join(json.dumps(describe(weight), separators=(",", ":"), default=list) for weight in learnt)
    (FOLDER / "export.json").write_text(f"[\n{lines}\n]\n")
    (FOLDER / "vocabulary.json").write_text(json.dumps(vocabulary(), ensure_ascii=False) + "\n", encoding="utf-8")
    stages = Reference(model).run(PHONEMES, voices[0], SPEED)

    # Rounding decides the source's phase in empty bins, so a whole pass can be compared only if that has no weight.
    for tensor in model.graph.initializer:
        if "noise_convs" in tensor.name and tensor.name.endswith("weight"):
            replace(tensor, numpy_helper.to_array(tensor) * (np.arange(22) < 11).astype(np.float32)[:, None])
    stages["samples_without_phase"] = Reference(model).run(PHONEMES, voices[0], SPEED)["samples"]
    save(FOLDER / "case.safetensors", PHONEMES, stages)


if __name__ == "__main__":
    main()
