"""Has transformers' Whisper decode speech from espeak-ng greedily, and records its tokens, times and scores.

python tests/oracles/make_whisper_case.py tests/fixtures/whisper     a small seeded model, saved as a recipe
python tests/oracles/make_whisper_case.py FOLDER --published openai/whisper-tiny
python tests/oracles/make_whisper_case.py FOLDER --turbo             large-v3-turbo's shape, with seeded weights

The last two also write the model as whisper.cpp's `ggml-model.bin`.
"""

import argparse
import json
import math
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from scipy.io import wavfile
from scipy.signal import resample_poly
from seeded import Recipe
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import GenerationConfig, WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.models.whisper.configuration_whisper import NON_SPEECH_TOKENS_MULTI
from transformers.models.whisper.tokenization_whisper import LANGUAGES
from whisper_cpp_file import whisper_cpp_name, write_whisper_cpp

RATE = 16_000
TASKS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
CLIPS = {
    "en": "Please remember to water the plants while we are away. My sister bought a small house near the river "
    "last year. Could you tell me where the nearest library is? Thank you for calling, and have a pleasant evening.",
    "de": "Guten Morgen. Ich möchte heute mit dem Zug nach Berlin fahren, aber das Wetter ist sehr schlecht.",
    "es": "Buenos días. Mi hermana compró una casa pequeña cerca del río el año pasado.",
}


@dataclass
class Ask:
    clip: str
    language: str | None = None
    translate: bool = False
    prompt: str = ""


def speak(text: str, voice: str, path: Path, speed: int = 150) -> None:
    with tempfile.NamedTemporaryFile(suffix=".wav") as spoken:
        subprocess.run(["espeak-ng", "-v", voice, "-s", str(speed), "-z", "-w", spoken.name, text], check=True)
        rate, samples = wavfile.read(spoken.name)
    wavfile.write(path, RATE, resample_poly(samples * 0.8, RATE, rate).astype(np.int16))


def decode(model: Any, tokenizer: Tokenizer, samples: NDArray[np.float32], ask: Ask) -> dict[str, object]:
    config, generation = model.config, model.generation_config
    extractor = WhisperFeatureExtractor(config.num_mel_bins, chunk_length=config.max_source_positions // 50)
    inputs = extractor(samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    encoded = model.model.encoder(inputs.input_features)
    language, context = ask.language or "en", []
    options: dict[str, Any] = {}
    if generation.is_multilingual:
        if not ask.language:
            language = tokenizer.id_to_token(int(model.detect_language(encoder_outputs=encoded)[0])).strip("<|>")
        options = {"language": language, "task": "translate" if ask.translate else "transcribe"}
    if ask.prompt:
        context = [generation.prev_sot_token_id, *tokenizer.encode(f" {ask.prompt}", add_special_tokens=False).ids]
        options["prompt_ids"] = torch.tensor(context)
    context += [generation.decoder_start_token_id]
    after_start = model(encoder_outputs=encoded, decoder_input_ids=torch.tensor([context])).logits[0, -1]
    start = len(context) + 2 * generation.is_multilingual
    output = model.generate(
        **inputs,
        **options,
        max_new_tokens=config.max_target_positions - start,
        return_timestamps=True,
        return_token_timestamps=True,
        return_dict_in_generate=True,
        output_scores=True,
        force_unique_generate_call=True,
    )
    tokens = output["sequences"][0, start:].tolist()
    scores = torch.stack([step.reshape(-1) for step in output["scores"]])
    # The published lists leave the languages' tokens allowed. We rule them out, so they are no part of our total.
    scores[:, generation.decoder_start_token_id : generation.no_timestamps_token_id] = -math.inf
    scores = scores.log_softmax(-1)
    return asdict(ask) | {
        "detected": language,
        "tokens": tokens,
        "logprobs": [round(float(step[token]), 6) for step, token in zip(scores, tokens, strict=True)],
        "token_ends": [round(time, 2) for time in output["token_timestamps"][0, start:].tolist()],
        "no_speech": float(after_start.softmax(-1)[generation.no_timestamps_token_id - 1]),
        "text": tokenizer.decode([token for token in tokens if token < generation.eos_token_id]).strip(),
    }


def record(model: Any, tokenizer: Tokenizer, folder: Path, asks: list[Ask]) -> list[dict[str, object]]:
    with torch.inference_mode():
        clips = [(wavfile.read(folder / ask.clip)[1] / 32768).astype(np.float32) for ask in asks]
        return [decode(model, tokenizer, samples, ask) for samples, ask in zip(clips, asks, strict=True)]


def seeded_model(tokenizer: Tokenizer, languages: int, recipe: Recipe, **sizes: int) -> Any:
    """Adds the special tokens to `tokenizer`, and makes a model for it."""
    codes = [f"<|{code}|>" for code in list(LANGUAGES)[:languages]]
    end = tokenizer.get_vocab_size()
    times = [f"<|{position / 50:.2f}|>" for position in range(sizes["max_source_positions"] + 1)]
    tokenizer.add_special_tokens(
        ["<|endoftext|>", "<|startoftranscript|>", *codes, *(f"<|{t}|>" for t in TASKS), *times]
    )
    ids: dict[str, Any] = dict(bos_token_id=end, eos_token_id=end, pad_token_id=end, decoder_start_token_id=end + 1)
    hidden: dict[str, Any] = {f"{stack}_ffn_dim": 4 * sizes["d_model"] for stack in ("encoder", "decoder")} | sizes
    config = WhisperConfig(vocab_size=tokenizer.get_vocab_size(), begin_suppress_tokens=None, **ids, **hidden)
    config._attn_implementation = "eager"
    with torch.device("meta"):
        model = WhisperForConditionalGeneration(config).eval()

    def draw(name: str, shape: torch.Size) -> NDArray[np.float32]:
        if name.endswith("layer_norm.weight"):
            return recipe.draw(name, shape, 0.1, 1.0)
        if name.endswith("bias") or "embed_" in name:
            return recipe.draw(name, shape, 0.05 if name.endswith("bias") else 4 if "decoder.embed_p" in name else 0.5)
        # Sharp attention and strong layers make each token depend on the audio and on the tokens before it.
        return recipe.draw(name, shape, 1.5 / math.sqrt(math.prod(shape[1:])))

    shapes = {name: tensor.shape for name, tensor in model.state_dict().items() if name != "proj_out.weight"}
    weights = {name: torch.from_numpy(draw(name, shape)) for name, shape in shapes.items()}
    model.load_state_dict(weights | {"proj_out.weight": weights["model.decoder.embed_tokens.weight"]}, assign=True)
    model.tie_weights()
    translate, layers = end + 2 + languages, config.decoder_layers
    symbols = [token for token in NON_SPEECH_TOKENS_MULTI if token < (256 if end < 50_000 else end)]
    model.generation_config = GenerationConfig(
        **ids,
        is_multilingual=True,
        lang_to_id={code: end + 2 + index for index, code in enumerate(codes)},
        task_to_id={"translate": translate, "transcribe": translate + 1},
        prev_sot_token_id=translate + 3,
        no_timestamps_token_id=translate + 5,
        max_initial_timestamp_index=50,
        suppress_tokens=[*symbols, *range(end + 1, translate + 5)],
        alignment_heads=[
            [at, head] for at in range(layers // 2, layers) for head in range(config.decoder_attention_heads)
        ],
    )
    return model


def small(folder: Path, seed: int) -> None:
    """It hears 2 s at a time."""
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(CLIPS.values(), vocab_size=400, min_frequency=1, show_progress=False)
    tokenizer, recipe = Tokenizer.from_str(trained.to_str()), Recipe(seed)
    model = seeded_model(
        tokenizer,
        99,
        recipe,
        d_model=64,
        encoder_layers=2,
        decoder_layers=3,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        max_source_positions=100,
        max_target_positions=40,
    )
    speak("Where is the nearest library?", "en-us", folder / "clip.wav", speed=165)
    asks = [Ask("clip.wav"), Ask("clip.wav", "de", translate=True), Ask("clip.wav", "es", prompt="Mi río, the Zug")]
    cases = record(model, tokenizer, folder, asks)
    model.config.to_json_file(folder / "config.json")
    (folder / "generation_config.json").write_text(json.dumps(model.generation_config.to_diff_dict()) + "\n")
    model.generation_config.is_multilingual = False
    del model.generation_config.lang_to_id, model.generation_config.task_to_id
    english = record(model, tokenizer, folder, [Ask("clip.wav")])
    expected = {"cases": cases, "english_only": english, "languages": list(LANGUAGES.items())}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "whisper-cpp-names.json").write_text(json.dumps({n: whisper_cpp_name(n) for n in recipe.tensors}) + "\n")
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n")
    recipe.save(folder / "recipe.json")


def download(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def full_size(folder: Path, source: Path, asks: list[Ask]) -> None:
    model = WhisperForConditionalGeneration.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    for language, text in CLIPS.items():
        speak(text, "en-us" if language == "en" else language, folder / f"{language}.wav")
    cases = record(model, Tokenizer.from_file(str(source / "tokenizer.json")), folder, asks)
    (folder / "expected.json").write_text(json.dumps({"model": str(source), "cases": cases}))
    write_whisper_cpp(source, folder / "ggml-model.bin", np.float32)


def turbo_shape(seed: int, positions: int) -> tuple[Any, Tokenizer]:
    """Random weights never end their text, so its decoder has fewer `positions` than 448."""
    published = json.loads((download("openai/whisper-tiny") / "tokenizer.json").read_text())
    published["model"]["vocab"].pop("<|endoftext|>", None)
    tokenizer = Tokenizer.from_str(json.dumps(published | {"added_tokens": [], "post_processor": None}))
    model = seeded_model(
        tokenizer,
        100,
        Recipe(seed),
        num_mel_bins=128,
        d_model=1280,
        encoder_layers=32,
        decoder_layers=4,
        encoder_attention_heads=20,
        decoder_attention_heads=20,
        max_source_positions=1500,
        max_target_positions=positions,
    )
    return model, tokenizer


def turbo(folder: Path, seed: int) -> None:
    model, tokenizer = turbo_shape(seed, 24)
    model.save_pretrained(folder / "model")
    tokenizer.save(str(folder / "model/tokenizer.json"))
    del model
    full_size(folder, folder.resolve() / "model", [Ask("en.wav", "yue")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--published", help="a model on the Hub")
    parser.add_argument("--turbo", action="store_true")
    parser.add_argument("--seed", type=int, default=3)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.published:
        asks = [Ask("en.wav"), Ask("de.wav"), Ask("es.wav", "es", translate=True)]
        full_size(args.folder, download(args.published), [*asks, Ask("de.wav", "de", prompt="Grüße aus Köln, Zoë.")])
    else:
        (turbo if args.turbo else small)(args.folder, args.seed)


if __name__ == "__main__":
    main()
