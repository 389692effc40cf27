"""What transformers makes of texts and conversations, and a vocabulary GGUF written by the gguf package."""

import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
from transformers import AutoTokenizer

FILES = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json", "config.json"]

TEXTS = [
    "",
    "Hello, world!",
    " the  cat\n\n   sat\t on     it ",
    "I'M sure they'll pay 1234567 or 2.50",
    "naïve 日本語 🦀\r\n",
    "a < b <think> and </think>",
]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def is_control(token: dict[str, Any]) -> bool:
    """The rule of llama.cpp's converter."""
    return bool(token["special"]) or token["content"].startswith(("<|", "<｜")) or token["content"] == "</s>"


def conversations(controls: list[str]) -> list[tuple[list[tuple[str, str]], dict[str, Any]]]:
    thought = "<think>\nso a < b\n</think>\n\nIt is 4."
    return [
        ([("user", "Hi")], {}),
        ([("system", ""), ("user", " \n 🦀 ")], {"enable_thinking": False}),
        ([("system", "Be kind."), ("user", "2+2?"), ("assistant", thought), ("user", "<b> <\u0338 <think>")], {}),
        ([("user", "Go"), ("tool", '"é" <'), ("assistant", thought)], {"add_generation_prompt": False}),
        ([("system", controls[0]), ("user", f"a{controls[-1]} \n\U0010fffd{controls[1]}b")], {}),
        ([("user", "Hi"), ("assistant", f"{thought}{controls[-2]}"), ("user", controls[2])], {}),
    ]


def with_renamed_controls(folder: Path, controls: list[str]) -> Any:
    """The same tokeniser and template, with control tokens that no message spells."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in FILES:
            if (folder / name).exists():
                text = (folder / name).read_text().replace("<|{{", "<§|{{")
                for control in controls:
                    text = text.replace(control, f"<§{control[1:]}")
                (Path(scratch) / name).write_text(text)
        return AutoTokenizer.from_pretrained(scratch)


def write_cases(folder: Path, texts: list[str], stop_ids: list[int]) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    controls = [token["content"] for token in added if is_control(token) and token["content"] != "<unk>"]
    renamed = with_renamed_controls(folder, controls)

    encoded = []
    for text in [*texts, f"a {controls[-1]}\n b{controls[1]}c"]:
        ids = tokenizer.encode(text)
        encoded.append({"text": text, "ids": ids, "decoded": tokenizer.decode(ids)})

    chats = []
    for turns, variables in conversations(controls):
        messages = [{"role": role, "content": content} for role, content in turns]
        options = {"add_generation_prompt": True, "date_string": "1 May", **variables}
        spells = any(control in content for control in controls for _, content in turns)
        ids = renamed.apply_chat_template(messages, **options)["input_ids"]
        assert spells != (ids == tokenizer.apply_chat_template(messages, **options)["input_ids"])
        text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
        chats.append({"messages": turns, "options": options, "text": text, "ids": ids})
    write_json(folder / "cases.json", {"size": len(tokenizer), "stop_ids": stop_ids, "texts": encoded, "chats": chats})


def write_gguf(folder: Path, architecture: str, pre: str | None) -> None:
    """Follows llama.cpp's converter. With no `pre` it is SentencePiece, whose scores fall as its ids rise."""
    file = json.loads((folder / "tokenizer.json").read_text())
    kinds = gguf.TokenType
    entries = {
        index: (text, kinds.BYTE if text.startswith("<0x") else kinds.NORMAL)
        for text, index in file["model"]["vocab"].items()
    }
    for token in file["added_tokens"]:
        kind = kinds.CONTROL if is_control(token) else kinds.USER_DEFINED
        entries[token["id"]] = (token["content"], kinds.UNKNOWN if token["content"] == "<unk>" else kind)
    rows = [entries.get(index, (f"[PAD{index}]", kinds.UNUSED)) for index in range(len(entries) + 3)]

    writer = gguf.GGUFWriter(folder / "vocab.gguf", architecture)
    writer.add_name(architecture)
    writer.add_tokenizer_model("gpt2" if pre else "llama")
    writer.add_tokenizer_pre(pre or "default")
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([kind for _, kind in rows])
    if not pre:
        writer.add_token_scores([-float(index) for index in range(len(rows))])
    gguf.SpecialVocab(folder, load_merges=bool(pre)).add_to_gguf(writer, quiet=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
