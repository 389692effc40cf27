"""Downloads SmolLM3-3B (6 GB) into a folder, and writes what transformers computes with it in F32 (13 GB of memory)."""

import json
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MESSAGES = [{"role": "system", "content": "/no_think"}, {"role": "user", "content": "What is the capital of France?"}]


def main() -> None:
    out = Path(sys.argv[1])
    snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=["*.json", "*.jinja", "*.safetensors"], local_dir=out)
    model = AutoModelForCausalLM.from_pretrained(out, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(out).apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_tensors="pt"
    )
    result = model.generate(
        **prompt, do_sample=False, max_new_tokens=6, output_logits=True, return_dict_in_generate=True
    )
    best = torch.cat(result.logits).log_softmax(-1).max(-1)
    prompt_ids = prompt["input_ids"][0].tolist()
    expected = {"prompt_ids": prompt_ids, "ids": best.indices.tolist(), "logprobs": best.values.tolist()}
    (out / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
