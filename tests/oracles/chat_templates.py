"""Renders conversations with published chat templates, on Jinja2 as transformers sets it up.

Usage: python tests/oracles/chat_templates.py TEMPLATES FOLDER

TEMPLATES is llama.cpp's models/templates. ggml-chat's test finds FOLDER through GGML_CHAT_CASES.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

WITHOUT_TOOLS = ["HuggingFaceTB-SmolLM3-3B", "google-gemma-2-2b-it"]
# Each with the most calls that it takes in a turn.
WITH_TOOLS = {
    "Qwen-Qwen2.5-7B-Instruct": 2,
    "Qwen-Qwen3-0.6B": 2,
    "Qwen3.5-4B": 2,
    "Qwen3-Coder": 2,
    "google-gemma-4-31B-it": 2,
    "meta-llama-Llama-3.1-8B-Instruct": 1,
    "meta-llama-Llama-3.2-3B-Instruct": 1,
    "Mistral-Small-3.2-24B-Instruct-2506": 2,
    "mistralai-Ministral-3-14B-Reasoning-2512": 2,
    "mistralai-Mistral-Nemo-Instruct-2407": 2,
    "openai-gpt-oss-120b": 1,
}
# What ends a turn, and the ids that Mistral's templates add to a call, which are not the model's to choose.
NOT_GENERATED = r'(<\|im_end\|>|</s>|<\|eot_id\|>|<\|call\|>|<\|tool_response>)\s*$|\[CALL_ID\]\d{9}|, "id": "\d{9}"'

STOP = {"type": "object", "properties": {"at": {"type": "number"}, "name": {"type": "string"}}, "required": ["name"]}
TRIP = {
    "type": "object",
    "properties": {
        "to": {"type": "string", "description": 'The "city", é <b>'},
        "by": {"type": "string", "enum": ["rail", "air"], "default": "rail"},
        "back": {"type": "boolean"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "seats": {"type": "integer", "minimum": 1},
        "stops": {"type": "array", "items": STOP},
    },
    "required": ["to"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
    for name, description, parameters in [
        ("book", "Books a trip.", TRIP),
        ("time", "", {"type": "object", "properties": {}}),
    ]
]
BOOKING = {
    "to": 'Köln\n"Hbf"',
    "by": "air",
    "back": True,
    "note": "42",
    "seats": 2,
    "stops": [{"at": 1.5, "name": "A"}],
}
CALLS = [
    {"id": "000000001", "type": "function", "function": {"name": "book", "arguments": BOOKING}},
    {"id": "000000002", "type": "function", "function": {"name": "time", "arguments": {}}},
]


def turn(role: str, content: str, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def render(case: Json, *more: Json) -> str:
    texts, _ = render_jinja_template(
        [[*case["messages"], *more]],
        tools=case["tools"] or None,
        chat_template=Path(case["template"]).read_text(encoding="utf-8"),
        add_generation_prompt=not more,
        **case["variables"],
    )
    return str(texts[0])


def cases(template: Path, most_calls: int) -> Iterator[Json]:
    def case(messages: list[Json], tools: list[Any], **variables: object) -> Json:
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        made: Json = {"template": str(template), "messages": messages, "tools": tools, "variables": tokens | variables}
        return made | {"text": render(made), "reply": None}

    question = turn("user", " Go to Köln. 🦀\n")
    system = [] if "gemma-2" in template.name else [turn("system", "Be brief.")]
    exchange = [question, turn("assistant", "<think>\nHm.\n</think>\n\nWhen? ")]
    yield case([question], [])
    for thinks in (True, False):
        yield case([*system, *exchange, turn("user", "Now.")], [], enable_thinking=thinks, reasoning_effort="low")
    yield case([*exchange * 400, question], [])
    if "tools" in template.read_text(encoding="utf-8"):
        yield case([*system, question], TOOLS)
    if not most_calls:
        return

    calls: list[Any] = CALLS[:most_calls]
    calling = turn("assistant", "", tool_calls=calls, reasoning_content="So book it.", thinking="So book it.")
    results = [turn("tool", '{"ok": "é"}', tool_call_id=call["id"], name=call["function"]["name"]) for call in calls]
    yield case([*system, question, calling, *results], TOOLS)
    yield case([question, calling, *results, turn("assistant", "Done."), turn("user", "Thanks.")], TOOLS)
    asked = case([question], TOOLS, enable_thinking=True)
    whole = render(asked, calling)
    assert whole.startswith(asked["text"]), template
    yield asked | {"reply": [re.sub(NOT_GENERATED, "", whole.removeprefix(asked["text"])), calling]}


def main(templates: Path, folder: Path) -> None:
    limits = dict.fromkeys(WITHOUT_TOOLS, 0) | WITH_TOOLS
    found = [case for name, most in limits.items() for case in cases(templates.resolve() / f"{name}.jinja", most)]
    # llama.cpp's copy of this one has lost its tools.
    found += cases(Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")), 0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "templates.json").write_text(json.dumps(found), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
