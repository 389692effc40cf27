#!/usr/bin/env python3
"""Write a Mimi with weights from a seed, and what transformers makes of a clip with it.

    make_mimi_case.py OUTDIR [--size small|odd|full] [--seed N] [--weights-only]
    make_mimi_case.py OUTDIR --published FOLDER [--kyutai FILE] --clip SPEECH.wav
    make_mimi_case.py tests/fixtures/mimi --fixtures

A case is OUTDIR/transformers/ and OUTDIR/kyutai.safetensors, which hold the same codec, with expected.json (the codes)
and expected.safetensors (the clip, and what all the codes and the first three of each frame decode to). The `moshi`
package must agree at full size; --weights-only does not need it. --published takes the weights from a copy of
kyutai/mimi, and a 16-bit mono clip at 24 kHz. Kyutai's file is Moshi's tokenizer-*.safetensors, or is made from those.
--fixtures rewrites the committed cases, which hold recipes in place of weights and of the clip.
"""

import argparse
import json
import math
import os
import re
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from seeded import Recipe, uniform
from torch import Tensor

SMALL = dict(num_filters=4, hidden_size=128, num_attention_heads=2, intermediate_size=96, num_hidden_layers=2)
# Each has its settings and its clip's samples, which pass the attention ring's end and stop within a frame.
SIZES: dict[str, tuple[dict[str, Any], int]] = {
    "full": ({}, 150 * 1920 + 700),
    # All that Kyutai's file does not state is as published, and so are the codes that Moshi takes.
    "small": (SMALL | dict(codebook_dim=16, num_quantizers=8), 150 * 1920 + 700),
    # Nothing is as published, and the codebooks are as wide as the latent, so that they have no projections.
    "odd": (
        SMALL
        | dict(hidden_size=48, num_attention_heads=4, sliding_window=9, rope_theta=50.0, norm_eps=0.1)
        | dict(sampling_rate=16000, upsampling_ratios=[5, 4, 2], kernel_size=5, last_kernel_size=1, compress=1)
        | dict(codebook_size=64, codebook_dim=48, num_quantizers=5, num_semantic_quantizers=2),
        60 * 80 + 53,
    ),
}
FEW = 3  # codebooks in the second decoding
NEAR_TIE = 0.02  # see near_ties
FIXTURE_STEP = 23  # a fixture keeps one sample in this many, which meets every phase of every stride

KYUTAI_NAMES = [
    (r"^(encoder|decoder)\.layers\.(.*)\.conv\.", r"\1.model.\2.conv.conv."),
    (r"^downsample\.conv", "downsample.conv.conv.conv"),
    (r"^upsample\.conv", "upsample.convtr.convtr.convtr"),
    (r"_transformer\.layers", "_transformer.transformer.layers"),
    (r"q_proj\.weight", "in_proj_weight"),
    (r"o_proj", "out_proj"),
    (r"mlp\.fc", "linear"),
    (r"input_layernorm", "norm1"),
    (r"post_attention_layernorm", "norm2"),
    (r"self_attn_layer_scale", "layer_scale_1"),
    (r"mlp_layer_scale", "layer_scale_2"),
    (r"semantic_residual_vector_quantizer", "rvq_first"),
    (r"acoustic_residual_vector_quantizer", "rvq_rest"),
    (r"layers\.(\d+)\.codebook", r"vq.layers.\1._codebook"),
    (r"embed_sum", "embedding_sum"),
    (r"initialized", "_initialized"),
]


def configure(settings: dict[str, Any]) -> Any:
    full = tf.MimiConfig()
    return tf.MimiConfig(
        **settings,
        num_key_value_heads=settings.get("num_attention_heads", full.num_attention_heads),
        upsample_groups=settings.get("hidden_size", full.hidden_size),
        vector_quantization_hidden_dimension=settings.get("codebook_dim", full.codebook_dim),
    )


def stored_shapes(config: Any) -> dict[str, list[int]]:
    """The tensors of the published file, whose names lack the two modules that hold each half in memory."""
    with torch.device("meta"):
        tensors = tf.MimiModel(config).state_dict()
    holders = r"^(?:en|de)coder\." if any("_seanet" in name for name in tensors) else "^"  # older versions have none
    names = {name: re.sub(holders, "", name).replace("_seanet", "") for name in tensors}
    return {names[name]: list(tensor.shape) for name, tensor in tensors.items()}


def is_transposed(name: str, config: Any) -> bool:
    return any(name.startswith(f"decoder.layers.{3 * at + 2}.conv") for at in range(len(config.upsampling_ratios)))


def spread(name: str, shape: list[int], config: Any) -> tuple[float, float]:
    """A deviation and a mean that keep signals near unit size, and let every part show in the output."""
    if name.endswith("initialized"):
        return 0.0, 1.0
    if name.endswith("cluster_usage"):
        return 0.05, 2.0
    if name.endswith("embed_sum"):
        return 0.8, 0.0
    if name.endswith("scale"):
        return 0.08, 0.3
    if name.endswith("layernorm.weight"):
        return 0.1, 1.0
    if name.endswith("bias"):
        return 0.03, 0.0
    inputs = 2 * shape[0] if is_transposed(name, config) else math.prod(shape[1:])
    gain = 4.0 if name == "encoder.layers.0.conv.weight" else 0.1 if shape[0] == 1 else 1.0
    return gain * (1.5 if re.search("[qk]_proj", name) else 1.0) / math.sqrt(inputs), 0.0


def draw(config: Any, recipe: Recipe) -> dict[str, Tensor]:
    shapes = stored_shapes(config).items()
    return {name: torch.from_numpy(recipe.draw(name, shape, *spread(name, shape, config))) for name, shape in shapes}


def kyutai_name(name: str, config: Any) -> str:
    if is_transposed(name, config):
        return name.replace("layers", "model").replace(".conv.", ".convtr.convtr.")
    for pattern, replacement in KYUTAI_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def as_kyutai(weights: dict[str, Tensor], config: Any) -> dict[str, Tensor]:
    """Kyutai joins q, k and v, and rotates neighbours where transformers rotates halves."""

    def interleaved(rows: Tensor) -> Tensor:
        return rows.view(config.num_attention_heads, 2, -1, rows.shape[1]).transpose(1, 2).reshape(rows.shape)

    result = {}
    for name, tensor in weights.items():
        if "q_proj" in name:
            keys, values = (weights[name.replace("q_proj", other)] for other in ("k_proj", "v_proj"))
            tensor = torch.cat([interleaved(tensor), interleaved(keys), values])
        if not re.search("[kv]_proj", name):
            result[kyutai_name(name, config)] = tensor
    return result


def write_weights(folder: Path, config: Any, weights: dict[str, Tensor]) -> None:
    config.save_pretrained(folder / "transformers")
    save_file(weights, folder / "transformers/model.safetensors", metadata={"format": "pt"})
    save_file(as_kyutai(weights, config), folder / "kyutai.safetensors")


def seeded_clip(samples: int) -> Tensor:
    """Noise whose level changes every 1,000 samples, as tests/support/src/mimi.rs makes it."""
    levels = uniform(0, "levels", math.ceil(samples / 1000)).repeat(1000)[:samples]
    return torch.from_numpy(uniform(0, "clip", samples) * levels)


def read_clip(path: Path) -> Tensor:
    with wave.open(str(path)) as wav:
        if (wav.getnchannels(), wav.getsampwidth(), wav.getframerate()) != (1, 2, 24000):
            raise SystemExit(f"{path} must be mono, of 16 bits, at 24 kHz")
        return torch.from_numpy(np.frombuffer(wav.readframes(wav.getnframes()), "<i2") / np.float32(32768))


def near_ties(model: Any, latent: Tensor, codes: Tensor) -> list[list[int]]:
    """[frame, codebook, code] for each code that wins if the latent moves by NEAR_TIE times its values' RMS."""
    ties, book = [], 0
    for chain in (
        model.quantizer.semantic_residual_vector_quantizer,
        model.quantizer.acoustic_residual_vector_quantizer,
    ):
        residual = (latent if chain.input_proj is None else chain.input_proj(latent))[0].T.double()
        reach = NEAR_TIE * residual.square().mean(1, keepdim=True).sqrt()
        for layer in chain.layers:
            entries, own = layer.codebook.embed.double(), codes[0, book, :, None]
            squares, chosen = torch.cdist(residual, entries).square(), entries[own[:, 0]]
            # The distance to the plane halfway between two entries is the lead over twice the distance between them.
            is_near = squares - squares.gather(1, own) < 2 * reach * torch.cdist(chosen, entries)
            ties += [[frame, book, code] for frame, code in is_near.scatter(1, own, False).nonzero().tolist()]
            residual, book = residual - chosen, book + 1
    return sorted(ties)


def write_expected(case: Path, target: Path, clip: Tensor, step: int = 1) -> tuple[Tensor, Tensor]:
    """Gives the codes, and their audio. The whole clip goes through at once, with no streaming state."""
    model, report = tf.MimiModel.from_pretrained(case / "transformers", output_loading_info=True)
    assert not any(report.values()), report
    latents: list[Tensor] = []
    downsample = next(module for name, module in model.named_modules() if name.endswith("downsample"))
    downsample.register_forward_hook(lambda _, __, latent: latents.append(latent))
    codes = model.eval().encode(clip[None, None]).audio_codes
    audio, few = (model.decode(codes[:, :count]).audio_values.flatten() for count in (None, FEW))
    tensors = {"audio": audio[::step].clone(), "audio_of_few": few[::step].clone()}
    save_file(tensors | ({"clip": clip} if step == 1 else {}), target / "expected.safetensors")
    expected = {"samples": len(clip), "step": step, "few": FEW, "codes": codes[0].T.tolist()}
    ties = near_ties(model, latents[0], codes)
    expected |= {"semantic": model.config.num_semantic_quantizers, "near_ties": ties}
    (target / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
    distinct = [len(book.unique()) for book in codes[0]]
    print(f"{target}: {codes.shape[2]} frames, {min(distinct)} to {max(distinct)} distinct codes in a codebook")
    print(f"  {len(ties)} near ties among {codes.numel()} codes")
    print(f"  audio of deviation {audio.std():.3f} and peak {audio.abs().max():.3f}")
    return codes, audio


def check_kyutai_file(path: Path, clip: Tensor, codes: Tensor, audio: Tensor, frames: int = 12) -> None:
    """That Kyutai's own code loads the file, and takes it for the same codec."""
    os.environ["NO_TORCH_COMPILE"] = "1"
    from moshi.models import loaders

    model, codes, samples = loaders.get_mimi(path, num_codebooks=codes.shape[1]), codes[..., :frames], frames * 1920
    assert torch.equal(model.encode(clip[None, None, :samples]), codes)
    assert (model.decode(codes).flatten() - audio[:samples]).abs().max() < 1e-4


def write_fixture(target: Path, size: str, seed: int) -> None:
    (settings, samples), recipe = SIZES[size], Recipe(seed)
    config = configure(settings)
    config.save_pretrained(target)
    with tempfile.TemporaryDirectory() as scratch:
        write_weights(Path(scratch), config, draw(config, recipe))
        write_expected(Path(scratch), target, seeded_clip(samples), FIXTURE_STEP if size == "small" else 3)
    recipe.save(target / "recipe.json")
    names = {name: kyutai_name(name, config) for name in sorted(recipe.tensors) if not re.search("[kv]_proj", name)}
    (target / "kyutai-names.json").write_text(json.dumps(names, indent=0) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--weights-only", action="store_true")
    parser.add_argument("--fixtures", action="store_true")
    for name in ("--published", "--kyutai", "--clip"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    if args.kyutai and not args.published:
        parser.error("--kyutai needs --published")
    torch.set_grad_enabled(False)
    if args.fixtures:
        for size in ("small", "odd"):
            write_fixture(args.outdir / size, size, args.seed)
        return

    settings, samples = SIZES[args.size]
    args.outdir.mkdir(parents=True, exist_ok=True)
    links = {args.outdir / "transformers": args.published, args.outdir / "kyutai.safetensors": args.kyutai}
    for link, source in links.items():
        if link.is_symlink():  # from an earlier run, and never to be written through
            link.unlink()
        if source:
            link.symlink_to(source.resolve(strict=True))
    if not args.published:
        config = configure(settings)
        write_weights(args.outdir, config, draw(config, Recipe(args.seed)))
    elif not args.kyutai:
        weights, config = load_file(args.published / "model.safetensors"), tf.MimiConfig.from_pretrained(args.published)
        save_file(as_kyutai(weights, config), args.outdir / "kyutai.safetensors")
    if not args.weights_only:
        clip = read_clip(args.clip) if args.clip else seeded_clip(samples)
        codes, audio = write_expected(args.outdir, args.outdir, clip)
        if args.size == "full":
            check_kyutai_file(args.outdir / "kyutai.safetensors", clip, codes, audio)


if __name__ == "__main__":
    main()
