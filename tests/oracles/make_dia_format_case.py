#!/usr/bin/env python3
"""Write the sample files of a new format version, and what transformers says with their weights and clip.

    make_dia_format_case.py TTS_CLI tests/fixtures/formats/dia-vN

The model is as small as Dia can be. Files of a version that was released must never be written again.
"""

import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from make_dia_case import CFG_SCALE, DELAYS, HOP, PROMPT, RATE, TRANSCRIPT, build, dac_spread, dia_spread
from seeded import Recipe

CODES, MAX_TOKENS = 16, 24
IDS = dict(eos_token_id=CODES, pad_token_id=CODES + 1, bos_token_id=CODES + 2)
CLIP = Path(__file__).parents[1] / "fixtures/dia/june/expected.wav"


def main() -> None:
    program, stem = sys.argv[1:]
    torch.set_grad_enabled(False)
    sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, head_dim=8)
    sizes |= dict(num_attention_heads=2, num_key_value_heads=2)
    cross = dict(cross_hidden_size=16, cross_head_dim=8, cross_num_attention_heads=2, cross_num_key_value_heads=2)
    decoder = tf.DiaDecoderConfig(**sizes, **cross, **IDS, vocab_size=CODES + 4)
    config = tf.DiaConfig(encoder_config=tf.DiaEncoderConfig(**sizes), decoder_config=decoder, delay_pattern=DELAYS)
    dia = build(tf.DiaForConditionalGeneration, config, Recipe(1), lambda name, shape: dia_spread(name, shape, 8))
    dia.model.decoder.embeddings.offsets = torch.arange(len(DELAYS)) * (CODES + 4)
    dia.logits_dense.weight[CODES] = 0.0
    codec = tf.DacConfig(sampling_rate=RATE, encoder_hidden_size=1, decoder_hidden_size=32, codebook_size=CODES)
    dac = build(tf.DacModel, codec, Recipe(1), dac_spread)

    with wave.open(str(CLIP)) as clip:
        samples = np.frombuffer(clip.readframes(clip.getnframes()), "<i2").astype(np.float32) / 32768
    processor = tf.DiaProcessor(tf.DiaFeatureExtractor(sampling_rate=RATE, hop_length=HOP), tf.DiaTokenizer(), dac)
    inputs = processor(text=[f"{TRANSCRIPT} {PROMPT}"], audio=[samples], **IDS)
    given = processor.get_audio_prompt_len(inputs["decoder_attention_mask"])
    dia.generation_config = tf.GenerationConfig(**IDS, max_length=3072)
    settings = dict(do_sample=False, guidance_scale=CFG_SCALE, temperature=1.0, top_k=None, top_p=1.0)
    stream = dia.generate(**inputs, max_new_tokens=MAX_TOKENS, **settings)
    audio = processor.decode(stream, audio_prompt_len=given, **IDS).numpy()
    with wave.open(f"{stem}.wav", "wb") as file:
        file.setparams((1, 2, RATE, len(audio), "NONE", ""))
        file.writeframes(np.round(audio * 32767).astype("<i2").tobytes())

    with tempfile.TemporaryDirectory() as folder:
        dia.save_pretrained(f"{folder}/dia")
        dac.save_pretrained(f"{folder}/dac")
        sources = ["--model-path", f"{folder}/dia", "--dac-path", f"{folder}/dac"]
        subprocess.run([program, "convert", *sources, f"{stem}.gguf"], check=True)
    cloning = ["--audio-prompt", str(CLIP), "--audio-prompt-text", TRANSCRIPT, "--save-voice", f"{stem}.voice"]
    subprocess.run([program, "--model-path", f"{stem}.gguf", *cloning], check=True)


if __name__ == "__main__":
    main()
