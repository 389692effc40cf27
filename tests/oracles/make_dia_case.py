#!/usr/bin/env python3
"""Write a Dia and a DAC with weights from a seed, and what transformers generates with them.

    make_dia_case.py OUTDIR [--size tiny|full] [--rules june|april] [--max-tokens N] [--eos-frame F]
    make_dia_case.py OUTDIR --size full --weights-only
    make_dia_case.py tests/fixtures/dia --fixtures

A case is OUTDIR/dia/ and OUTDIR/dac/ in transformers' layout, with expected.json and expected.wav.
--fixtures rewrites the committed cases instead, which hold recipes in place of weights.

Each channel takes the largest of cond + 3 * (cond - uncond) among its legal ids. N tokens give N - 16 frames, unless
--eos-frame makes the model stop by itself. Random logits always hold near-ties, so the output head is nudged until
every choice on the decoded path wins by a margin: the expected files hold only for their own prompt and length.

transformers has only the June model. For April's, its cross-attention is replaced by one that applies RoPE.
"""

import argparse
import json
import math
import os
import types
import warnings
import wave
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as tf
from safetensors.torch import save_file
from seeded import Recipe
from torch import Tensor

CHANNELS, VOCAB, EOS, PAD, BOS = 9, 1028, 1024, 1025, 1026
DELAYS = [0, 8, 9, 10, 11, 12, 13, 14, 15]
TAIL = max(DELAYS) + 1  # tokens that yield no frame
RATE, HOP = 44100, 512
CFG_SCALE = 3.0
PROMPT = "[S1] Hi, I am Dia. Naïve café talk costs 5 €. [S2] Really? (laughs) Go on!"
HEAD = "logits_dense.weight"
TRANSCRIPT = "[S1] This is how I sound. [S2] And this is me."
CLIP_SAMPLES = 135_000  # not whole frames, and more of them than the decoder's first window has rows


@dataclass
class Case:
    max_tokens: int
    eos_frame: int | None = None
    rules: str = "june"
    clip: Path | None = None  # a WAV whose start is an audio prompt
    margin: float = 0.15  # the smallest lead of a winner, in standard deviations of the guided logits


FIXTURES = {
    "june": Case(48),
    "june-ends": Case(100, eos_frame=12),
    "june-long": Case(280, margin=0.005),  # passes the decoder's first window, and several of the codec's
    "april": Case(48, rules="april"),
    "june-clone": Case(40, clip=Path("june-long/expected.wav")),
    "april-clone": Case(30, rules="april", clip=Path("june-long/expected.wav")),
}


def configs(size: str) -> tuple[Any, Any]:
    """Full is the published shape. Tiny keeps sizes unequal, so that a mix-up cannot cancel out."""
    encoder: dict[str, int] = {}
    decoder: dict[str, int] = {}
    dac: dict[str, int] = {}
    if size == "tiny":
        encoder = dict(hidden_size=96, intermediate_size=160, num_attention_heads=2, num_key_value_heads=2)
        decoder = dict(hidden_size=64, intermediate_size=192, num_attention_heads=6, num_key_value_heads=2)
        decoder |= dict(cross_hidden_size=96, cross_head_dim=64)
        decoder |= dict(cross_num_attention_heads=6, cross_num_key_value_heads=6)
        for stack in (encoder, decoder):
            stack |= dict(num_hidden_layers=2, head_dim=64)
        dac = dict(encoder_hidden_size=4, decoder_hidden_size=96)
    stacks = dict(encoder_config=tf.DiaEncoderConfig(**encoder), decoder_config=tf.DiaDecoderConfig(**decoder))
    return tf.DiaConfig(**stacks, delay_pattern=DELAYS), tf.DacConfig(sampling_rate=RATE, **dac)


def dia_spread(name: str, shape: list[int], head_dim: int) -> tuple[float, float]:
    """A deviation and mean that keep activations near 1."""
    if name.endswith("norm.weight"):
        return 0.3, 1.0
    if "embedding" in name:
        return (1 / math.sqrt(CHANNELS) if "embeddings" in name else 1.0), 0.0
    gain = 1.0
    if "q_proj" in name or "k_proj" in name:  # unscaled scores get a deviation near 1.5
        gain = math.sqrt(1.5 / math.sqrt(head_dim))
    if "cross_attention.o_proj" in name:  # guidance multiplies this path by four
        gain = 0.4
    return gain / math.sqrt(shape[1]), 0.0


def dac_spread(name: str, shape: list[int]) -> tuple[float, float]:
    if name.endswith("alpha"):
        return 0.4, 1.1
    if name.endswith("bias"):
        return 0.1, 0.0
    if "codebook" in name:
        return 1.0, 0.0
    if "conv_t1" in name:  # [in, out, 2 * stride]: two taps reach each output sample
        return 0.7 / math.sqrt(2 * shape[0]), 0.0
    gain = 1 / 3 if "out_proj" in name else 0.4 if "res_unit" in name and "conv2" in name else 1.0
    return gain / math.sqrt(shape[1] * shape[2]), 0.0


def build(cls: Any, config: Any, recipe: Recipe, spread: Any) -> Any:
    with torch.device("meta"):
        model = cls(config)
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        drawn = threads.map(lambda name: recipe.draw(name, shapes[name], *spread(name, shapes[name])), shapes)
        model.load_state_dict(dict(zip(shapes, map(torch.from_numpy, drawn), strict=True)), assign=True)
    for module in model.modules():  # buffers are not in the state, so they are still without data
        if hasattr(module, "inv_freq"):
            for name, buffer in type(module)(module.config).named_buffers():
                setattr(module, name, buffer)
        if hasattr(module, "offsets"):
            module.offsets = torch.arange(CHANNELS) * VOCAB
    return model.eval()


def make_dac(config: Any, recipe: Recipe) -> Any:
    """The last convolution is scaled and centred so that tanh bends the peaks without clipping them."""
    model = build(tf.DacModel, config, recipe, dac_spread)
    last, seen = model.decoder.conv2, []
    hook = last.register_forward_hook(lambda _module, _inputs, out: seen.append(out - last.bias))
    model.decode(audio_codes=torch.from_numpy(np.random.default_rng(0).integers(0, EOS, (1, CHANNELS, 16))))
    hook.remove()
    gain, name, shape = 0.3 / seen[0].std().item(), "decoder.conv2.weight", list(last.weight.shape)
    last.weight.copy_(torch.from_numpy(recipe.draw(name, shape, float(f"{gain * dac_spread(name, shape)[0]:.2g}"))))
    last.bias.copy_(
        torch.from_numpy(recipe.draw("decoder.conv2.bias", [1], 0, round(-gain * seen[0].mean().item(), 2)))
    )
    return model


def rotate(x: Tensor) -> Tensor:
    """RoPE over the halves of [batch, heads, positions, size], from position 0."""
    half = x.shape[-1] // 2
    angles = torch.outer(torch.arange(x.shape[2]), 10000.0 ** (-torch.arange(half) / half))
    first, second = x[..., :half], x[..., half:]
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


def use_april_cross_attention(dia: Any) -> None:
    def forward(self: Any, x: Tensor, text: Tensor, **_: Any) -> tuple[Tensor, None]:
        projected = (self.q_proj(x), self.k_proj(text), self.v_proj(text))
        q, k, v = (part.unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for part in projected)
        mixed = torch.nn.functional.scaled_dot_product_attention(rotate(q), rotate(k), v, scale=1.0)
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), None

    for layer in dia.model.decoder.layers:
        layer.cross_attention.forward = types.MethodType(forward, layer.cross_attention)


def generate(dia: Any, inputs: Any, max_tokens: int, case: Case) -> Tensor:
    """The delayed stream, BOS row included: [rows, 9]."""
    # Any top-k would make transformers rank by the unguided logits. April's attention counts positions from 0.
    dia.generation_config = tf.GenerationConfig(bos_token_id=BOS, eos_token_id=EOS, pad_token_id=PAD, max_length=3072)
    settings = dict(do_sample=False, guidance_scale=CFG_SCALE, temperature=1.0, top_k=None, top_p=1.0)
    inputs = {key: value.clone() for key, value in inputs.items()}
    return dia.generate(**inputs, max_new_tokens=max_tokens, use_cache=case.rules == "june", **settings)[0]


def hidden_states(dia: Any, inputs: Any, stream: Tensor) -> Tensor:
    """Final decoder states along `stream`, with the text and without it: [2, rows - 1, hidden]."""
    text = torch.cat([inputs["input_ids"], torch.zeros_like(inputs["input_ids"])])
    return dia.model(input_ids=text, decoder_input_ids=stream[None, :-1].repeat(2, 1, 1), use_cache=False)[0]


def widen_margins(head: Tensor, guided: Tensor, stream: Tensor, given: int, case: Case) -> None:
    """Moves rows of `head` [channels, vocab, hidden], keeping them exact in F16, until every choice leads clearly."""
    free = (stream[1:] < EOS) & (torch.arange(len(stream) - 1)[:, None] >= given + torch.tensor(DELAYS))
    if case.eos_frame is not None:
        free[:, 0] |= stream[1:, 0] == EOS
    step, channel = free.nonzero(as_tuple=True)
    winner, index = stream[1:][free], torch.arange(len(step))
    unit = guided / guided.square().sum(dim=1, keepdim=True)  # adding unit[t] to a row adds 1 to it at step t
    for _ in range(1000):
        logits = torch.einsum("th,cvh->tcv", guided, head)
        margin = case.margin * logits[..., :EOS].std().item()
        logits[:, 0, EOS + 1 :] = logits[:, 1:, EOS:] = -math.inf
        rows = logits[free]
        score = rows[index, winner]
        rows[index, winner] = -math.inf
        best, rival = rows.max(dim=1)
        short = score - best < margin
        if not short.any():
            return
        push = 0.5 * (1.3 * margin - (score - best)[short])[:, None] * unit[step[short]]
        total, count = torch.zeros_like(head), torch.zeros(CHANNELS, VOCAB, 1)
        for ids, sign in ((winner, 1.0), (rival, -1.0)):
            total.index_put_((channel[short], ids[short]), sign * push, accumulate=True)
            count.index_put_((channel[short], ids[short]), torch.ones(len(push), 1), accumulate=True)
        head.copy_(torch.where(count > 0, (head + total / count.clamp(min=1)).half().float(), head))
    raise SystemExit("the margins did not widen; try another seed or fewer tokens")


def keep_going(dia: Any) -> None:
    """Afterwards the model does not stop unless it is asked to."""
    dia.logits_dense.weight[EOS] = 0.0


def write_expected(out: Path, dia: Any, dac: Any, case: Case) -> None:
    """Nudges the head of `dia`, and writes what it then generates."""
    if case.rules == "april":
        use_april_cross_attention(dia)
    processor = tf.DiaProcessor(tf.DiaFeatureExtractor(sampling_rate=RATE, hop_length=HOP), tf.DiaTokenizer(), dac)
    inputs, frames, given = processor(text=[PROMPT]), case.eos_frame or case.max_tokens - TAIL, 0
    if case.clip:
        with wave.open(str(out.parent / case.clip)) as clip:
            samples = np.frombuffer(clip.readframes(CLIP_SAMPLES), "<i2").astype(np.float32) / 32768
        inputs = processor(text=[f"{TRANSCRIPT} {PROMPT}"], audio=[samples])
        given = int(processor.get_audio_prompt_len(inputs["decoder_attention_mask"])) - 1
    head = dia.logits_dense.weight.view(CHANNELS, VOCAB, -1)
    head[:, EOS:] = (3 * head[:, EOS:]).half().float()  # illegal ids often score highest, so a missing mask shows
    keep_going(dia)

    planned = generate(dia, inputs, frames + TAIL, case)
    cond, uncond = hidden_states(dia, inputs, planned)
    widen_margins(head, cond + CFG_SCALE * (cond - uncond), planned, given, case)
    stream = generate(dia, inputs, case.max_tokens, case)
    audio = processor.decode(stream[None], audio_prompt_len=given + 1).numpy()
    if not torch.equal(stream, planned) or len(audio) != frames * HOP:
        raise SystemExit("the nudged model left the planned path; try another seed")
    if not (0.02 < np.sqrt(np.mean(audio**2)) < 0.6 and np.abs(audio).max() < 0.999):
        raise SystemExit("the audio is silent or saturated; try another seed")

    out.mkdir(parents=True, exist_ok=True)
    with wave.open(str(out / "expected.wav"), "wb") as file:
        file.setparams((1, 2, RATE, len(audio), "NONE", ""))
        file.writeframes(np.round(audio * 32768).astype("<i2").tobytes())
    codes = torch.stack([stream[1 + d : 1 + d + given + frames, c] for c, d in enumerate(DELAYS)], dim=1)
    logits = {"cond": head[0] @ cond[0], "uncond": head[0] @ uncond[0]}
    expected: dict[str, Any] = {
        "prompt": PROMPT,
        "settings": {"max_tokens": case.max_tokens, "cross_attention_rope": case.rules == "april"},
        "versions": {"transformers": tf.__version__, "torch": torch.__version__},
        "text_ids": inputs["input_ids"][0].tolist(),
        "codes": codes[given:].tolist(),  # [frame][channel], without the delay
        "first_step_channel0_logits": {key: [round(x, 6) for x in row.tolist()] for key, row in logits.items()},
    }
    if case.clip:
        expected["clip"] = {"transcript": TRANSCRIPT, "samples": CLIP_SAMPLES, "codes": codes[:given].tolist()}
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (out / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{out}: {frames} frames, {len(codes[given:].unique())} distinct codes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", choices=["tiny", "full"], default="tiny")
    parser.add_argument("--rules", choices=["june", "april"], default="june")
    parser.add_argument("--max-tokens", type=int, default=48)
    parser.add_argument("--eos-frame", type=int)
    parser.add_argument("--weights-only", action="store_true", help="generate nothing, as for a benchmark")
    parser.add_argument("--fixtures", action="store_true")
    args = parser.parse_args()

    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", message="`max_length` is ignored")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the same sums in the same order on every run

    (dia_config, dac_config), dia_recipe, dac_recipe = configs(args.size), Recipe(args.seed), Recipe(args.seed)
    dac = make_dac(dac_config, dac_recipe)

    def make_dia() -> Any:
        head_dim = dia_config.decoder_config.head_dim
        return build(
            tf.DiaForConditionalGeneration, dia_config, dia_recipe, lambda *a: dia_spread(a[0], a[1], head_dim)
        )

    if not args.fixtures:
        dia = make_dia()
        if args.weights_only:
            keep_going(dia)
        else:
            write_expected(args.outdir, dia, dac, Case(args.max_tokens, args.eos_frame, args.rules))
        dia.save_pretrained(args.outdir / "dia", max_shard_size="5GB")
        dac.save_pretrained(args.outdir / "dac")
        return
    for name, case in FIXTURES.items():
        dia = make_dia()
        before = dia.logits_dense.weight.clone()
        write_expected(args.outdir / name, dia, dac, case)
        moved = (dia.logits_dense.weight != before).any(dim=1).nonzero().flatten()
        patch = {"rows": moved.float(), HEAD: dia.logits_dense.weight[moved].half()}
        save_file(patch, args.outdir / name / "head.safetensors")
    for name, recipe, config in (("dia", dia_recipe, dia_config), ("dac", dac_recipe, dac_config)):
        recipe.save(args.outdir / f"{name}.recipe.json")
        config.to_json_file(args.outdir / f"{name}.config.json")


if __name__ == "__main__":
    main()
