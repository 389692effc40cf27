#!/usr/bin/env python3
"""Write what Kyutai's `moshi` package says, greedily, with weights from a seed or with published ones.

    make_moshi_case.py tests/fixtures/moshi
    make_moshi_case.py OUTDIR --model FOLDER

The first rewrites the committed fixtures. The second writes OUTDIR/published.json for a folder in PyTorch's layout,
which it loads in F32: 31 GB at full size. Both also need requirements-no-deps.txt.

The package does not know PersonaPlex's prompts. They are forced on it through its hooks, and its context is one frame
shorter, as PersonaPlex's is.
"""

import argparse
import copy
import io
import itertools
import json
import math
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyloudnorm
import sentencepiece
import torch
from moshi.models import LMGen, LMModel, loaders
from seeded import Recipe, uniform
from torch import Tensor

TEXT_TOKENS, CODES, RATE, HOP, PADDING = 400, 2048, 24000, 1920, 3
SILENCE = [948, 243, 1178, 546, 1736, 1030, 1978, 2008]
SINE = [430, 1268, 381, 1611, 1095, 1495, 56, 472]
ROLE = "You work for a café."
# Width, heads and layers. The small model's heads have a size for which GPUs have a fused attention kernel.
SIZES = {"small": (128, 2, 2), "tiny": (32, 2, 1)}
TEXTS = [
    "<system> You may not use this file except in compliance with the License. <system>",
    "  Two   spaces,\ta tab\nand 1234 lines ",
    "Naïve ﬁsh… 你好 🙂 Ａ<s></s><0x41><unk>",
    "e\u0301 and ▁ and \u200b",
    "x",
]


def settings(size: str, context: int, delay: int = 1) -> dict[str, Any]:
    width, heads, layers = SIZES[size]
    delays = [0, *([0] + [delay] * 7) * 2]
    temporal = {"dim": width, "num_heads": heads, "num_layers": 2, "hidden_scale": 3, "context": context}
    depth = {"dim": width, "num_heads": heads, "num_layers": layers, "dim_feedforward": 96}
    depth = {f"depformer_{key}": value for key, value in depth.items()}
    return loaders._lm_kwargs | temporal | depth | {"text_card": TEXT_TOKENS, "delays": delays}


def draw_lm(size: str, steps: int) -> tuple[Recipe, dict[str, Tensor]]:
    """Weights under the published names, with each attention matrix stacked by step."""
    shapes: dict[str, list[int]] = {}
    for name, tensor in LMModel(**settings(size, 12) | {"dep_q": steps}).state_dict().items():
        name = re.sub(r"out_projs\.\d+", "out_proj", re.sub(r"in_projs\.\d+\.weight", "in_proj_weight", name))
        shapes[name] = [shapes.get(name, [0])[0] + tensor.shape[0], *tensor.shape[1:]]
    recipe, weights = Recipe(1), {}
    for name, shape in shapes.items():
        spread = (0.1, 1.0) if "alpha" in name else (0.25, 0.0) if "emb" in name else (shape[-1] ** -0.5, 0.0)
        weights[name] = torch.from_numpy(recipe.draw(name, shape, *spread))
    return recipe, weights


def make_lm(size: str, context: int, delay: int = 1) -> LMModel:
    """A tensor's first values depend only on its name, so these are also the first 8 steps of a model with 16."""
    lm = LMModel(**settings(size, context, delay))
    lm.load_state_dict(draw_lm(size, 8)[1])
    return lm.eval()


def make_mimi() -> tuple[Recipe, Any]:
    config = copy.deepcopy(loaders._mimi_config)
    config["seanet"] |= {"dimension": 64, "n_filters": 4}
    config["quantizer"] |= {"dimension": 8, "n_q": 8, "input_dimension": 64, "output_dimension": 64}
    config["transformer"] |= {"d_model": 64, "num_heads": 1, "num_layers": 1, "dim_feedforward": 32}
    config["transformer"] |= {"input_dimension": 64, "output_dimensions": [64]}
    mimi, recipe, weights = loaders.get_mimi(None, config), Recipe(1), {}
    for name, tensor in mimi.state_dict().items():
        name = name.replace("in_projs.0.weight", "in_proj_weight").replace("out_projs.0", "out_proj")
        inputs = 2 * tensor.shape[0] if "decoder.model" in name and "convtr" in name else math.prod(tensor.shape[1:])
        kinds = {
            "_initialized|cluster_usage": (0.0, 1.0),
            "embedding_sum": (0.7, 0.0),
            "bias": (0.02, 0.0),
            "norm": (0.1, 1.0),
            "layer_scale": (0.05, 0.3),
            r"decoder\.model\.14": (0.02, 0.0),
            "": (inputs**-0.5, 0.0),
        }
        spread = next(spread for pattern, spread in kinds.items() if re.search(pattern, name))
        weights[name] = torch.from_numpy(recipe.draw(name, tensor.shape, *spread))
    mimi.load_state_dict(weights)
    return recipe, mimi


def seeded_codes(name: str, frames: int) -> list[list[int]]:
    return ((uniform(1, name, frames * 8) + 1) * (CODES // 2)).astype(int).reshape(frames, 8).tolist()


def talk(lm: LMModel, user: list[list[int]], prompt: Sequence[list[int]] = ()) -> dict[str, Any]:
    """For each frame of the user's: the tokens drawn, their logits and margins, and the frame that came out.

    `prompt` has frames of the model's own 9 tokens. The last of the user's frames is then not reached.
    """
    logits: list[Tensor] = []
    hooks = [head.register_forward_hook(lambda _, __, out: logits.append(out.flatten())) for head in lm.linears]
    position = 0

    def force(tokens: Tensor, streams: range) -> None:
        for at, stream in enumerate(streams):
            if 0 < (frame := position + 1 - lm.delays[stream]) < len(prompt):
                tokens.view(-1)[at] = prompt[frame][stream]

    generator = LMGen(
        lm,
        use_sampling=False,
        on_text_logits_hook=lambda out: logits.append(out.flatten()),
        on_text_hook=lambda token: force(token, range(1)),
        on_audio_hook=lambda tokens: force(tokens, range(1, 9)),
    )
    case: dict[str, Any] = {"context": lm.context, "delay": lm.delays[2]}
    case |= {"drawn": [], "logits": [], "margins": [], "frames": []}
    gap = math.inf
    with generator.streaming(1):
        for position, codes in enumerate([SINE] * len(prompt) + user[: len(user) - bool(prompt)]):
            logits.clear()
            out = generator.step(torch.tensor(codes).view(1, 8, 1))
            if position + 1 >= len(prompt):
                case["drawn"].append([int(own.argmax()) for own in logits])
                case["logits"].append([round(float(own.max()), 4) for own in logits])
                case["margins"].append([round(float(-own.topk(2).values.diff()), 3) for own in logits])
                case["frames"].append(None if out is None else out.flatten().tolist())
                gap = min(gap, *(float(-own.topk(2).values.diff() / own.std()) for own in logits))
    for hook in hooks:
        hook.remove()
    return case | {"smallest_gap": gap}


def save(path: Path, case: object) -> None:
    path.write_text(json.dumps(case, separators=(",", ":")) + "\n")


def tokenizers(out: Path) -> sentencepiece.SentencePieceProcessor:
    """One like Moshi's, and one with the other choices. Both are trained on our licence."""
    lines, cases = (Path(__file__).parents[2] / "LICENSE-APACHE").read_text().split("\n"), {}
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
        rules.write("FB01\t66 69\n2026\t2E 2E 2E\nFF21\t41\n65 301\tE9\n9\t20\n200B\t\n")
        rules.flush()
        kinds: dict[str, dict[str, Any]] = {
            "other": {"vocab_size": 150, "normalization_rule_tsv": rules.name, "user_defined_symbols": ["<system>"]},
            "tokenizer": {"vocab_size": TEXT_TOKENS, "normalization_rule_name": "identity", "byte_fallback": True}
            | {"split_digits": True, "remove_extra_whitespaces": False},
        }
        for name, options in kinds.items():
            file = io.BytesIO()
            train = sentencepiece.SentencePieceTrainer.train
            train(sentence_iterator=map(str.strip, lines), model_writer=file, pad_id=PADDING, minloglevel=2, **options)
            (out / f"{name}.model").write_bytes(file.getvalue())
            tokenizer = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
            cases[name] = [(text, tokenizer.encode(text)) for text in TEXTS]
    save(out / "tokenizers.json", cases)
    return tokenizer


def personaplex(out: Path, tokenizer: sentencepiece.SentencePieceProcessor) -> None:
    lm, voice = make_lm("tiny", 79), [[PADDING, *codes] for codes in seeded_codes("voice", 19)]
    pause, words = [PADDING] * 6, tokenizer.encode(f"<system> {ROLE} <system>")
    inputs: list[Tensor] = []
    lm.transformer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    for name, frames, text in [("bare", voice[:0], words[:0]), ("prompted", voice, words)]:
        inputs.clear()
        prompt = frames + [[token, *SILENCE] for token in pause + text + pause]
        save(out / f"{name}.json", talk(lm, seeded_codes("user", 40), prompt) | {"context": 80})

    # The same voice as PersonaPlex saves it: the inputs so far, and a ring of the delayed tokens.
    cache = torch.zeros(1, 17, 4, dtype=torch.long)
    for (number, frame), (stream, delay) in itertools.product(enumerate(voice), enumerate(lm.delays)):
        cache[0, stream, (number + delay) % 4] = (frame + SINE)[stream]
    embeddings = torch.stack(inputs[: len(voice) - 1])
    torch.save({"embeddings": embeddings, "cache": cache}, out / "voice.pt")
    torch.save({"embeddings": embeddings.bfloat16(), "cache": cache}, out / "voice-bf16.pt")
    clip = uniform(1, "clip", 2 * RATE) * np.linspace(0, 0.5, 2 * RATE, dtype=np.float32)
    save(out / "loudness.json", pyloudnorm.Meter(RATE).integrated_loudness(clip))


def spoken(out: Path, tokenizer: sentencepiece.SentencePieceProcessor) -> None:
    """A short call from samples to samples, on the first noise whose tokens would survive a GPU's rounding."""
    (recipe, mimi), lm = make_mimi(), make_lm("tiny", 250)
    recipe.save(out / "mimi.recipe.json")
    rounded = [copy.deepcopy(mimi) for _ in range(3)]
    for weight in (weight for other in rounded for weight in other.parameters()):
        weight *= 1 + 1e-3 * torch.randn_like(weight)
    for seed in itertools.count():
        noise = torch.from_numpy(uniform(seed, "speech", 5 * HOP)).view(1, 1, -1)
        codes = mimi.encode(noise)
        if all(other.encode(noise).equal(codes) for other in rounded):
            case = talk(lm, codes[0].T.tolist())
            text = "".join(tokenizer.id_to_piece(frame[0]) for frame in case["frames"][1:]).replace("▁", " ")
            if case["smallest_gap"] > 0.01:
                break
    frames = torch.tensor(case["frames"][1:])
    mimi.decode(frames.T[None, 1:]).numpy().tofile(out / "spoken.f32")
    data = re.sub(rb"<0x(..)>", lambda match: bytes.fromhex(match[1].decode()), text.encode())
    save(out / "spoken.json", {"seed": seed, "frames": 5, "text": data.decode(errors="replace")})


def fixtures(out: Path) -> None:
    draw_lm("small", 8)[0].save(out / "small.recipe.json")
    draw_lm("tiny", 16)[0].save(out / "tiny.recipe.json")
    cases = {
        "wrapped": ("small", 12, 1, 270),
        "growing": ("tiny", 270, 1, 300),
        "delay-0": ("tiny", 12, 0, 20),
        "delay-2": ("tiny", 12, 2, 20),
    }
    for name, (size, context, delay, frames) in cases.items():
        save(out / f"{name}.json", talk(make_lm(size, context, delay), seeded_codes("user", frames)))
    tokenizer = tokenizers(out)
    personaplex(out, tokenizer)
    spoken(out, tokenizer)


def published(out: Path, folder: Path) -> None:
    config = folder / "config.json"
    options = loaders._lm_kwargs | (json.loads(config.read_text()) if config.exists() else {})
    options = {key: value for key, value in options.items() if key in loaders._lm_kwargs}
    lm = loaders.get_moshi_lm(folder / "model.safetensors", options, dtype=torch.float32)
    save(out / "published.json", talk(lm, seeded_codes("user", 100)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ["NO_TORCH_COMPILE"] = "1"
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if args.model:
        published(args.out, args.model)
    else:
        torch.set_num_threads(1)
        fixtures(args.out)


if __name__ == "__main__":
    main()
