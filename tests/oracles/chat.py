"""Makes tests/fixtures/chat: small tokenisers built like each model family's, and transformers' answers for them.

The `chat_template.jinja` files there are inputs. They are our own, in the families' documented turn formats.
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from chat_cases import TEXTS, write_cases, write_gguf, write_json
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers.tokenization_utils_base import generate_merges

FIXTURES = Path(__file__).parents[1] / "fixtures" / "chat"
CORPUS = [*TEXTS[:5], "system user assistant Today Date: the cat sat on the mat.\n\nIt is 1234 or 123 45"] * 2
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
)
FAST = "PreTrainedTokenizerFast"

# Features of Jinja and Python that published templates use.
SNIPPETS = [
    "  {% if true %}\n a\n  {% endif %}\r\nb\r\n\n",
    "{{ true }} {{ none }} {{ nothing }} {{ [1, 'a', none] }} {{ {'k': 1.0} }} {{ 7 // 2 }} {{ '<&>' }}",
    "{{ tools is none }} {{ tools is iterable }} {{ pad_token is defined }} {{ 'a' is iterable }} {{ eos_token }}",
    "{{ messages | tojson }} {{ {'b': [], 'a': [1.5, true, none, {}]} | tojson(indent=2) }}",
    "{{ {'b': 'é🦀', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{% for k, v in messages[0].items() %}{{ k.upper() }}={{ v.replace('<', '[').capitalize() }};{% endfor %}",
    "{{ ' a b '.split() }} {{ 'a,b,c'.split(',', 1) }} {{ 'ab'.endswith(('x', 'b')) }} {{ messages[0].get('x', 1) }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('|') | length }}",
    "{% for i in range(5) %}{% if i is odd %}{% continue %}{% endif %}{{ loop.previtem }}{{ i }}{% endfor %}",
    "a {%- generation %}\n b{% endgeneration -%} c{% set x %} d{% endset %}{{ x[1:] }}{{ '%s!' | format(1) }}",
    "{% set n = namespace(v=[]) %}{% for i in [1, 2.5] %}{% set n.v = n.v + [i + 1] %}{% endfor %}{{ n.v }}",
    "{% set t = (1,) %}{% macro f(x) %}{% set n = namespace() %}{% set n.v = x + x %}{{ n.v }}{% endmacro %}{{ f(t) }}",
    "{% macro f(a, b=2, c=none) %}{{ a }}{{ b * 2 }}{{ c }}{% endmacro %}{% set u = nothing %}{{ f(u, c=dict(k=1)) }}",
    "{% for x in [[1, [2]], 3] recursive %}{% set l = loop %}{{ loop(x) if x is iterable else l.depth }}{% endfor %}",
    "{% set messages = messages[1:] + messages %}{% set f = messages | map(attribute='role') %}{{ f | list }}",
    "{{ strftime_now('%d %b %Y') | length }} {{ strftime_now('%Y-%m-%d') > '2024' }}",
]


def byte_level(digits: str | None) -> Any:
    """With no `digits` pattern, SmolLM2's way of cutting words."""
    tokenizer = Tokenizer(models.BPE())
    split = pre.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated") if digits else pre.Digits(True)
    # Training on whole lines gives merges that only the right pre-tokeniser keeps from applying.
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=330, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.pre_tokenizer = pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=not digits)])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece() -> Any:
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre.Metaspace()
    lines = [" ".join(line.encode("ascii", "ignore").decode().split()) for line in CORPUS]
    trained.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=90, show_progress=False))
    pieces = sorted(trained.get_vocab(), key=lambda piece: (len(piece) == 1, trained.token_to_id(piece)))
    texts = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces, "▁▁", "▁▁▁▁", "▁▁▁"]
    vocab = {text: index for index, text in enumerate(texts)}
    merges = generate_merges(vocab, {text: -float(index) for text, index in vocab.items()})
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return add(tokenizer, "<unk> <s> </s>")


def add(tokenizer: Any, texts: str, special: bool = True, rstrip: bool = False) -> Any:
    tokenizer.add_tokens([AddedToken(text, special=special, rstrip=rstrip, normalized=False) for text in texts.split()])
    return tokenizer


def save(name: str, tokenizer: Any, kind: tuple[str, str | None], stops: str, **config: Any) -> None:
    """`kind` is the model type and GGUF's pre-tokeniser. The last of `stops` is only in the generation config."""
    folder, stop_ids = FIXTURES / name, [tokenizer.token_to_id(text) for text in stops.split()]
    if config.get("add_bos_token"):
        bos = (config["bos_token"], tokenizer.token_to_id(config["bos_token"]))
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos[0]} $A", pair=f"{bos[0]} $A $B", special_tokens=[bos]
        )
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": FAST, "eos_token": stops.split()[0], **config})
    write_json(folder / "generation_config.json", {"eos_token_id": stop_ids})
    write_json(folder / "config.json", {"model_type": kind[0], "eos_token_id": stop_ids[0]})
    write_cases(folder, TEXTS, sorted(stop_ids))
    write_gguf(folder, *kind)


def write_tokenizers() -> None:
    chatml = "<|endoftext|> <|im_start|> <|im_end|>"
    save("chatml", add(byte_level(None), chatml), ("llama", "smollm"), "<|im_end|> <|endoftext|>")

    file = json.loads(byte_level(r"\p{N}{1,3}").to_str())
    file["model"]["ignore_merges"] = True
    file["model"]["vocab"]["Hi"] = len(file["model"]["vocab"])
    markers = "<|begin_of_text|> <|end_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|>"
    llama3 = add(Tokenizer.from_str(json.dumps(file)), markers)
    stops = "<|eot_id|> <|end_of_text|>"
    save("llama3", llama3, ("llama", "llama-bpe"), stops, bos_token="<|begin_of_text|>", add_bos_token=True)

    qwen3, r1 = byte_level(r"\p{N}"), byte_level(r"\p{N}")
    qwen3.normalizer = r1.normalizer = normalizers.NFC()
    add(add(qwen3, chatml), "<tool_response> </tool_response> <think> </think>", special=False)
    save("qwen3", qwen3, ("qwen3", "qwen2"), "<|im_end|> <|endoftext|>")
    bos, eos = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
    add(add(r1, f"{eos} {bos}"), "<｜User｜> <｜Assistant｜> <think> </think>", special=False)
    save("r1", r1, ("llama", "deepseek-r1-qwen"), eos, bos_token=bos, add_bos_token=True)

    llama = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "unk_token": "<unk>", "legacy": False}
    phi3 = add(add(sentencepiece(), "</s>", special=False, rstrip=True), "<|endoftext|>")
    add(phi3, "<|assistant|> <|system|> <|end|> <|user|>", rstrip=True)
    save("phi3", phi3, ("phi3", None), "<|endoftext|> <|assistant|> <|end|>", add_bos_token=False, **llama)
    save("llama2", add(sentencepiece(), "<|pad|>"), ("llama", None), "</s>", add_bos_token=True, **llama)


def write_snippets() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(FIXTURES / "chatml")
    messages = [{"role": "user", "content": "é <a> & 'b'\n"}]
    rendered = [tokenizer.apply_chat_template(messages, chat_template=source, tokenize=False) for source in SNIPPETS]
    write_json(FIXTURES / "snippets.json", [messages[0]["content"], list(zip(SNIPPETS, rendered, strict=True))])


def write_sampling() -> None:
    logits = (torch.randn(1, 300, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 3).round(
        decimals=3
    )
    filters = []
    for temperature, top_k, top_p, min_p in [
        (1.5, 6, 1.0, 0.0),
        (0.7, 0, 0.9, 0.0),
        (1.0, 0, 1.0, 0.1),
        (2.0, 12, 0.6, 0.0),
        (1.3, 0, 0.7, 0.02),
        (1.3, 40, 0.9, 0.2),
        (1.0, 0, 0.0, 0.0),
    ]:
        steps = [
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k or logits.numel()),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
        scores = transformers.LogitsProcessorList(steps)(torch.zeros(1, 0), logits.clone()).softmax(-1)[0]
        kept = [(index, round(p, 5)) for index, p in enumerate(scores.tolist()) if p > 0]
        filters.append([temperature, top_k, top_p, min_p, kept])

    # The frequency and presence penalties are as OpenAI's API defines them.
    prompt, penalties, lowered = logits[0].topk(3).indices.tolist(), [], logits - 6
    for repetition, frequency, presence in [(1.8, 0.0, 0.0), (1.0, 0.4, 0.0), (1.0, 0.0, 1.5), (1.3, 0.7, -0.5)]:
        reply: list[int] = []
        for _ in range(40):
            penalty = transformers.RepetitionPenaltyLogitsProcessor(repetition)
            counts = torch.bincount(torch.tensor(reply, dtype=torch.long), minlength=logits.numel())
            scores = penalty(torch.tensor([prompt + reply]), lowered.clone())
            reply.append(int((scores - frequency * counts - presence * (counts > 0)).argmax()))
        penalties.append([repetition, frequency, presence, reply])

    top = logits[0].log_softmax(-1).topk(5)
    logprobs = list(zip(top.indices.tolist(), top.values.round(decimals=5).tolist(), strict=True))
    cases = {"filters": filters, "prompt": prompt, "penalties": penalties, "logprobs": logprobs}
    write_json(FIXTURES / "sampling.json", {"logits": logits[0].tolist(), **cases})


if __name__ == "__main__":
    write_tokenizers()
    write_snippets()
    write_sampling()
