"""Fills a folder for ggml-chat's `published_*` tests, which find it through GGML_CHAT_CASES.

Usage: python tests/oracles/chat_published.py FOLDER
"""

import json
import random
import shutil
import sys
from pathlib import Path

from chat_cases import FILES, TEXTS, write_cases, write_gguf
from huggingface_hub import snapshot_download


def main(folder: Path) -> None:
    source = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES))
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, folder / name)

    # transformers 5's GPT2Tokenizer drops the step of tokenizer.json that splits digits, which llama.cpp keeps too.
    config = folder / "tokenizer_config.json"
    config.write_text(config.read_text().replace("GPT2Tokenizer", "PreTrainedTokenizerFast"))

    draw = random.Random(0)
    parts = [*"aZé日🦀09½ \n\t\r\u00a0.,<|>_-", "'s", "'LL", "   ", "the", " the", "2024", "<|im_end|>"]
    noise = ["".join(draw.choices(parts, k=draw.randrange(40))) for _ in range(500)]
    stop_id = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
    write_cases(folder, [Path(__file__).read_text(), *TEXTS, *noise], [stop_id])
    write_gguf(folder, "llama", "smollm")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
