"""Makes tests/fixtures/llm: small seeded checkpoints of each architecture, and what transformers computes with them."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llm_gguf
import torch
from safetensors.torch import save_file
from seeded import Recipe, uniform
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

OUT = Path(__file__).parents[1] / "fixtures" / "llm"
SWITCH = 96
# Logits are kept for texts of these lengths, which lie on both sides of a cache block's end and of LongRoPE's switch.
LENGTHS = [1, 2, 64, 65, SWITCH, SWITCH + 1, 200, 300]
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TEXT = " ".join(f"On day {day} the tide came in {day * 7 % 60} minutes later than the table said." for day in range(9))
PERPLEXITY_CONTEXT = 128

COMMON = {
    "hidden_act": "silu",
    "hidden_size": 64,
    "intermediate_size": 96,
    "max_position_embeddings": 2048,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "vocab_size": 272,
    "bos_token_id": 257,
    "eos_token_id": 258,
    "pad_token_id": 256,
}


def long_rope(pairs: int) -> dict[str, Any]:
    short, long = ([round(1 + slope * pair, 2) for pair in range(pairs)] for slope in (0.15, 2.5))
    return {"short_factor": short, "long_factor": long}


CONFIGS: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama", "rope_theta": 100000, "rope_scaling": None, "tie_word_embeddings": True},
    "llama3": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "rope_theta": 5000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 256,
        },
    },
    "qwen2": {"model_type": "qwen2", "sliding_window": 16, "use_sliding_window": False, "max_window_layers": 1},
    "qwen3": {
        "model_type": "qwen3",
        "head_dim": 32,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    },
    "phi3": {
        "model_type": "phi3",
        "hidden_size": 96,
        "num_key_value_heads": 4,
        "original_max_position_embeddings": SWITCH,
        "sliding_window": 262144,
        "rope_theta": 10000.0,
        "rope_scaling": {"type": "longrope", **long_rope(12)},
    },
    "phi3-partial": {
        "model_type": "phi3",
        "tie_word_embeddings": True,
        "original_max_position_embeddings": SWITCH,
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.75, **long_rope(6)},
    },
    "phi3-window": {
        "model_type": "phi3",
        "original_max_position_embeddings": SWITCH,
        "sliding_window": 45,
        "rope_theta": 10000.0,
        "rope_scaling": {"type": "yarn", **long_rope(8)},
    },
    "qwen2-window": {"model_type": "qwen2", "sliding_window": 64, "use_sliding_window": True, "max_window_layers": 0},
}


def save_json(path: Path, entries: dict[str, Any]) -> None:
    """One entry to a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def make_tokenizer() -> Any:
    """Byte-level BPE with three control tokens and five merges, which leaves eight rows of the embedding unused."""
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n"), ("e", "r")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *specials, *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    settings = {"bos_token": specials[1], "eos_token": specials[2], "chat_template": TEMPLATE}
    save_json(OUT / "tokenizer.json", json.loads(tokenizer.to_str()))
    save_json(OUT / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **settings})
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **settings)


def make_model(folder: Path, seed: int) -> Any:
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), attn_implementation="eager")
    recipe = Recipe(seed)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2:
            values = recipe.draw(name, parameter.shape, 1.3 / math.sqrt(parameter.shape[1]))
        else:
            values = recipe.draw(name, parameter.shape, 0.2, mean=0.0 if name.endswith("bias") else 1.0)
        parameter.copy_(torch.from_numpy(values))
    recipe.save(folder / "weights.json")
    return model.eval()


def logits(model: Any, ids: list[int]) -> torch.Tensor:
    return model(torch.tensor([ids]), use_cache=False).logits[0]


def greedy(model: Any, prompt: list[int], count: int) -> dict[str, Any]:
    """Each token comes from a whole pass with no cache, so that LongRoPE's side is never in doubt."""
    ids: list[int] = []
    logprobs, leads = [], []
    for _ in range(count):
        best = logits(model, prompt + ids)[-1].log_softmax(-1).topk(2)
        assert best.values[0] - best.values[1] > 2e-4, "a near tie: change the seed"
        ids.append(int(best.indices[0]))
        logprobs.append(round(float(best.values[0]), 5))
        leads.append(float(best.values[0] - best.values[1]))
    first_tie = next((at for at, lead in enumerate(leads) if lead < 0.015), None)
    return {"prompt_ids": prompt, "ids": ids, "logprobs": logprobs, "first_tie": first_tie}


def perplexity(model: Any, ids: list[int]) -> float:
    """As llama-perplexity: the second half of each whole chunk is scored."""
    size, losses = PERPLEXITY_CONTEXT, []
    for start in range(0, len(ids) - size + 1, size):
        chunk = ids[start : start + size]
        targets = torch.tensor(chunk[size // 2 + 1 :])
        losses.append(torch.nn.functional.cross_entropy(logits(model, chunk)[size // 2 : -1], targets))
    return float(torch.stack(losses).mean().exp())


def describe_gguf(folder: Path, model: Any, tokenizer: Any) -> None:
    """Saves the metadata of the model's GGUF and where its tensors come from, for the tests to rebuild it."""
    with tempfile.TemporaryDirectory() as scratch:
        llm_gguf.write(Path(scratch) / "model.gguf", model, tokenizer, "gpt-2")
        fields = gguf.GGUFReader(Path(scratch) / "model.gguf").fields
        metadata = {key: {field.types[-1].name: field.contents()} for key, field in fields.items()}
    save_json(OUT / "tokenizer-gguf.json", {key: v for key, v in metadata.items() if key.startswith("tokenizer.")})
    own = {key: value for key, value in metadata.items() if not key.startswith(("GGUF.", "tokenizer."))}
    tensors = {
        llm_gguf.tensor_name(model.config, name): [name, llm_gguf.row_order(model.config, name, len(parameter))]
        for name, parameter in model.named_parameters()
    }
    rope = {name: values.tolist() for name, values in llm_gguf.rope_tensors(model).items()}
    save_json(folder / "gguf.json", {"metadata": own, "tensors": tensors, "rope": rope})


def make_case(name: str, seed: int, tokenizer: Any) -> None:
    folder = OUT / name
    folder.mkdir(exist_ok=True)
    save_json(folder / "config.json", COMMON | CONFIGS[name])
    model = make_model(folder, seed)
    if name != "qwen2-window":  # llama.cpp's converter drops Qwen's window
        describe_gguf(folder, model, tokenizer)
    save_answers(folder, model, seed, tokenizer)


def save_answers(folder: Path, model: Any, seed: int, tokenizer: Any) -> None:
    ids = [int((value + 1) * 128) for value in uniform(seed, "ids", LENGTHS[-1])]
    save_file({"logits": torch.stack([logits(model, ids[:n])[-1] for n in LENGTHS])}, folder / "logits.safetensors")
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "Hello there"}], add_generation_prompt=True)
    expected = {
        "ids": ids,
        "lengths": LENGTHS,
        # The second crosses LongRoPE's switch, and the third starts past it.
        "greedy": [greedy(model, ids[start:end], 40) for start, end in [(0, 30), (30, 110), (110, 230)]],
        "chat": greedy(model, chat["input_ids"], 16),
        "perplexity": perplexity(model, tokenizer.encode(TEXT)),
    }
    save_json(folder / "expected.json", expected)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / "text.txt").write_text(TEXT)
    tokenizer = make_tokenizer()
    for seed, name in enumerate(CONFIGS, start=1):
        make_case(name, seed, tokenizer)


if __name__ == "__main__":
    main()
