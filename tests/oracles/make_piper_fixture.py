"""Makes tests/fixtures/piper: the recipe of a tiny Piper voice, and what transformers' VitsModel makes of it.

The recipe has both kinds of residual block. tests/support/src/piper.rs writes it as ONNX, with one kind or the other,
and with or without the layers for several speakers.
"""

import math
import re
from pathlib import Path
from unittest.mock import patch

import torch
from piper_case import Case
from seeded import Recipe, uniform
from torch import nn
from transformers import VitsConfig, VitsModel

FOLDER = Path(__file__).parent.parent / "fixtures" / "piper"
SYMBOLS, LATENTS = 96, 8
KERNELS, DILATIONS = [3, 5], [[1, 2], [2, 6]]

# From transformers' names to those in Piper's export, in order.
RENAMES = [
    (r"^text_encoder\.embed_tokens", "enc_p.emb"),
    (r"^text_encoder\.project", "enc_p.proj"),
    (r"^text_encoder", "enc_p"),
    (r"\.layers\.(\d)\.attention", r".attn_layers.\1"),
    (r"\.layers\.(\d)\.layer_norm", r".norm_layers_1.\1"),
    (r"\.layers\.(\d)\.final_layer_norm", r".norm_layers_2.\1"),
    (r"\.layers\.(\d)\.feed_forward", r".ffn_layers.\1"),
    (r"\.([qkvo])(ut)?_proj", r".conv_\1"),
    (r"^duration_predictor\.flows\.([1-4])", lambda match: f"dp.flows.{2 * int(match[1]) - 1}"),
    (r"^duration_predictor", "dp"),
    (r"^flow\.flows\.(\d)", lambda match: f"flow.flows.{2 * int(match[1])}"),
    (r"^((dp|flow).*)\.conv_(pre|proj|post)", r"\1.\3"),
    (r"conv_dds", "convs"),
    (r"convs_dilated", "convs_sep"),
    (r"convs_pointwise", "convs_1x1"),
    (r"translate", "m"),
    (r"log_scale", "negated_logs"),
    (r"wavenet", "enc"),
    (r"(norm.*)\.weight", r"\1.gamma"),
    (r"(norm.*)\.bias", r"\1.beta"),
    (r"^decoder", "dec"),
    (r"^embed_speaker", "emb_g"),
    (r"upsampler", "ups"),
]
UNUSED = re.compile(r"posterior_encoder|duration_predictor\.(post_|flows\.1\.)")


class SingleBlock(nn.Module):
    """HiFi-GAN's second kind of residual block, which medium voices have and transformers lacks."""

    def __init__(self, width: int, taps: int, dilations: list[int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(width, width, taps, dilation=d, padding="same") for d in dilations)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for conv in self.convs:
            x = x + conv(nn.functional.leaky_relu(x, 0.1))
        return x


def draw(recipe: Recipe, name: str, shape: list[int]) -> torch.Tensor:
    """Values that keep every layer's output near unit size, so that each matters to the result."""
    if re.search(r"conv_[qkvo]\.weight", name):
        shape = [*shape, 1]
    deviation, mean = 0.1, 0.0
    if name.endswith("gamma"):
        mean = 1.0
    elif name.endswith("negated_logs"):
        mean = -1.2
    elif name.endswith(".m"):
        mean = -2.0
    elif "emb" in name:
        deviation = 0.3
    elif name.endswith("weight"):
        gain = 0.3 if name == "enc_p.proj.weight" else 0.5 if "conv_post" in name else 1.0
        deviation = gain / math.sqrt(math.prod(shape[1:]))
    values = torch.from_numpy(recipe.draw(name, shape, deviation, mean))
    return -values if name.endswith("negated_logs") else values


def build(recipe: Recipe, paired: bool, speakers: int = 1) -> VitsModel:
    config = VitsConfig(
        vocab_size=SYMBOLS,
        hidden_size=16,
        num_hidden_layers=2,
        ffn_dim=24,
        flow_size=LATENTS,
        prior_encoder_num_flows=3,
        prior_encoder_num_wavenet_layers=2,
        upsample_initial_channel=16,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=KERNELS,
        resblock_dilation_sizes=DILATIONS,
        num_speakers=speakers,
        speaker_embedding_size=12 if speakers > 1 else 0,
    )
    model = VitsModel(config).eval()
    if not paired:
        blocks = [SingleBlock(width, *kind) for width in (8, 4) for kind in zip(KERNELS, DILATIONS, strict=True)]
        model.decoder.resblocks = nn.ModuleList(blocks)
    for module in list(model.modules()):
        if nn.utils.parametrize.is_parametrized(module):
            nn.utils.parametrize.remove_parametrizations(module, "weight")
    for name, parameter in model.named_parameters():
        if not UNUSED.match(name):
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
            parameter.data = draw(recipe, name, list(parameter.shape)).reshape(parameter.shape)
    return model


def record(model: VitsModel, name: str, case: Case) -> None:
    model.noise_scale, model.noise_scale_duration = case.noise_scale, case.noise_w
    model.speaking_rate = 1 / case.length_scale
    logs: list[torch.Tensor] = []
    with (
        torch.no_grad(),
        model.duration_predictor.register_forward_hook(lambda module, inputs, output: logs.append(output)),
        patch("torch.randn", lambda *shape: torch.from_numpy(case.noise(LATENTS, 1)[0])),
        patch("torch.randn_like", lambda like: torch.from_numpy(case.noise(LATENTS, like.shape[2])[1])),
    ):
        samples = model(torch.tensor([case.ids]), speaker_id=case.speaker).waveform
    case.save(FOLDER / name, (logs[0].exp() * case.length_scale).numpy(), samples.numpy())


def ids(count: int) -> list[int]:
    return [int((value + 1) / 2 * SYMBOLS) for value in uniform(2, "ids", count)]


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    recipe = Recipe(seed=7)
    medium, high = build(recipe, paired=False), build(recipe, paired=True)
    several = build(recipe, paired=False, speakers=3)
    recipe.save(FOLDER / "recipe.json")
    record(medium, "quiet", Case(ids(33)))
    record(medium, "single", Case(ids(1)))
    # These two need several windows in every stage. The first has noise beyond the splines' range.
    record(medium, "noisy", Case(ids(150), noise_scale=0.667, noise_w=3.0, length_scale=2.5))
    record(high, "paired", Case(ids(70), noise_scale=0.5, noise_w=0.8, length_scale=4.0))
    record(several, "speaker", Case(ids(40), noise_scale=0.5, noise_w=0.8, speaker=2))


if __name__ == "__main__":
    main()
