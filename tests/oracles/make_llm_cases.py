"""Fills the folder that the `published_*` tests of ggml-llm read from GGML_LLM_CASES.

It gets SmolLM2-135M-Instruct, transformers' answers with it, GGUFs from Python's `gguf` and llama.cpp's tools, and
llama.cpp's perplexity on each.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import llm_gguf
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 48
CONVERSATIONS = [
    (None, ["What is the capital of France?", "And of Spain?"]),
    ("You answer in one sentence.", ["Why is the sky blue?"]),
    (None, ["Traduis « 12 345 cafés ☕ » en anglais.\n\n  Merci !"]),
]


def converse(model: Any, tokenizer: Any, system: str | None, questions: list[str]) -> dict[str, Any]:
    messages = [{"role": "system", "content": system}] if system else []
    turns = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        prompt_ids = prompt["input_ids"][0].tolist()
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=MAX_TOKENS)[0, len(prompt_ids) :].tolist()
        stopped = ids[-1] == tokenizer.eos_token_id
        ids = ids[:-1] if stopped else ids
        text = tokenizer.decode(ids)
        messages.append({"role": "assistant", "content": text})
        turns.append({"question": question, "prompt_ids": prompt_ids, "ids": ids, "text": text, "stopped": stopped})
    return {"system": system, "turns": turns}


def run(*command: str | Path) -> str:
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of llama.cpp's programs")
    arguments = parser.parse_args()
    out, tools = arguments.out, arguments.llama_cpp.absolute()
    torch.set_num_threads(1)

    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"], local_dir=out / "smollm2")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    conversations = [converse(model, tokenizer, *conversation) for conversation in CONVERSATIONS]
    llm_gguf.write(out / "F32.gguf", model, tokenizer, "smollm")

    # Three chunks of 512 tokens, from Python's own manual.
    text = " ".join((topics["execmodel"] + topics["objects"]).split())
    (out / "text.txt").write_text(tokenizer.decode(tokenizer.encode(text)[:1600]), encoding="utf-8")
    perplexity = {}
    for kind in ["F16", "Q8_0", "Q4_0", "Q4_K_M"]:
        file = out / f"{kind}.gguf"
        run(tools / "llama-quantize", out / "F32.gguf", file, kind, "1")
        log = run(tools / "llama-perplexity", "-m", file, "-f", out / "text.txt", "-c", "512", "-b", "512", "-t", "1")
        perplexity[file.name] = float(re.findall(r"PPL = ([\d.]+)", log)[-1])
    run(tools / "llama-gguf-split", "--split-max-tensors", "100", out / "F32.gguf", out / "split")

    cases = {"max_tokens": MAX_TOKENS, "conversations": conversations, "perplexity": perplexity}
    (out / "cases.json").write_text(json.dumps(cases | {"llama_cpp": str(tools)}))


if __name__ == "__main__":
    main()
