#!/usr/bin/env python3
"""Saves what transformers computes with some BERTs, one text at a time, and what llama.cpp's converter makes of them.

    make_bert_cases.py CONVERTER tests/fixtures/bert    small models from a seed
    make_bert_cases.py CONVERTER DIR --published        three published models, each with its GGUF

CONVERTER is a llama.cpp tree with `conversion` and `gguf-py`, whose path `tests/slow.sh converter` prints.
"""

import argparse
import importlib
import json
import math
import shutil
import string
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import seeded
import torch
import transformers as tf
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

QUERY = "Where does the cat sleep?"
TEXTS = [
    "The cat sleeps on the warm mat.",
    "",
    "Rain",
    "Café CRÈME, naïve façade: 東京 is 9,000 km away!",
    "one [SEP] two [CLS] three [MASK] [UNK] [PAD]",
    "a\ttab,\u00a0a zero\0 byte, a soft\u00adhyphen, \u2603 and \U0001f408\r\nend",
    "x" * 100 + " " + "y" * 101,
    "Is GGML-RS the same as ggml-rs? ##s are not suffixes.",
    "The train to the coast leaves in the morning, and the dog sleeps in the kitchen until it is back. " * 2,
]


@dataclass
class Spec:
    """What the model's own files say. `pooling` is None for a reranker."""

    pooling: str | None
    normalizes: bool
    max_tokens: int


PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": Spec("mean", True, 256),
    "intfloat/e5-small-v2": Spec("mean", True, 512),
    "cross-encoder/ms-marco-MiniLM-L6-v2": Spec(None, False, 512),
}
SMALL = {
    "mean": Spec("mean", True, 200),
    "cls": Spec("cls", False, 1100),
    "last": Spec("last", True, 256),
    "rerank": Spec(None, False, 256),
}


def save_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def answers(folder: Path, spec: Spec) -> dict[str, Any]:
    """The last text has exactly as many tokens as the model takes."""
    tokenizer = tf.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    kind = tf.AutoModel if spec.pooling else tf.AutoModelForSequenceClassification
    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()

    def encode(text: str) -> Any:
        # In lists, as an empty second text would otherwise count as none.
        return (
            tokenizer([text], return_tensors="pt") if spec.pooling else tokenizer([QUERY], [text], return_tensors="pt")
        )

    room = spec.max_tokens - encode("").input_ids.numel()
    texts = [*TEXTS, " ".join(["the", "cat", "dog", "is", "in", "a", "train"][at * at % 7] for at in range(room))]
    ids, outputs = [], []
    for inputs in map(encode, texts):
        if spec.pooling:
            rows = model(**inputs).last_hidden_state[0]
            output = {"mean": rows.mean(0), "cls": rows[0], "last": rows[-1]}[spec.pooling]
        else:
            output = model(**inputs).logits[0]
        output = torch.nn.functional.normalize(output, dim=0) if spec.normalizes else output
        ids.append(inputs.input_ids[0].tolist())
        outputs.append([round(value, 7) for value in output.tolist()])
    assert len(ids[-1]) == spec.max_tokens
    return {"query": QUERY, "texts": texts, "ids": ids, "outputs": outputs}


def convert(folder: Path, target: Path, dtype: str = "F32") -> None:
    """The converter drops a reranker's pooler, so that is given to it under RoBERTa's name."""
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    base = conversion.get_model_class("BertModel")

    def filter_tensors(_: type, item: tuple[str, Any]) -> Any:
        return base.filter_tensors((item[0].replace("bert.pooler.dense", "classifier.dense"), item[1]))

    changes = {"filter_tensors": classmethod(filter_tensors), "get_vocab_base_pre": lambda *_: "bert-bge"}
    converter = type("Converter", (base,), {"model_arch": base.model_arch, **changes})
    file_type = gguf.LlamaFileType["ALL_F32" if dtype == "F32" else f"MOSTLY_{dtype}"]
    converter(folder, file_type, target, eager=True).write()


def describe_gguf(path: Path, weights: dict[str, Any]) -> dict[str, Any]:
    """Its keys, and the source of each of its tensors."""
    reader = importlib.import_module("gguf").GGUFReader(path)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith(("GGUF.", "general."))}
    fields["general.architecture"] = reader.fields["general.architecture"]
    sources = {values.tobytes(): name for name, values in weights.items()}
    return {
        "metadata": {key: {field.types[-1].name: field.contents()} for key, field in fields.items()},
        "tensors": {t.name: [sources[t.data.tobytes()], [*map(int, t.shape[::-1])]] for t in reader.tensors},
    }


def write_tokenizer(folder: Path, is_cased: bool, max_tokens: int) -> int:
    """The control tokens are not where published vocabularies have them."""
    letters = string.ascii_lowercase + string.digits + "éèTCRG"
    words = "the cat dog is in on train sleep sep cls mask where does cafe Café 東 ##ing ##ps [ ] . , ? ! # -"
    tokens = ["[PAD]", *letters, "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"##{c}" for c in letters), *words.split()]
    vocab = {token: index for index, token in enumerate(tokens)}
    tokenizer = tf.BertTokenizer(vocab, do_lower_case=not is_cased, model_max_length=max_tokens)
    tokenizer.add_tokens(["ggml-rs"])
    tokenizer.save_pretrained(folder)
    spec = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    # Published files often have these, and transformers heeds them only when asked to.
    spec["truncation"] = {"direction": "Right", "max_length": 16, "strategy": "LongestFirst", "stride": 0}
    save_json(folder / "tokenizer.json", spec)
    return len(tokenizer)


def write_modules(folder: Path, name: str, spec: Spec) -> None:
    """`cls` has the layout of sentence-transformers 6, and the others that of its earlier versions."""
    modules = [("", "models.Transformer"), ("1_Pooling", "models.Pooling"), ("2_Normalize", "models.Normalize")]
    if name == "cls":
        modules[0] = ("", "base.modules.transformer.Transformer")
        modules[1] = ("1_Pooling", "sentence_transformer.modules.pooling.Pooling")
        pooling: dict[str, object] = {"embedding_dimension": 48, "pooling_mode": "cls", "include_prompt": True}
    else:
        flags = {"cls_token": False, "mean_tokens": name == "mean", "max_tokens": False, "lasttoken": name == "last"}
        pooling = {"word_embedding_dimension": 64} | {f"pooling_mode_{mode}": is_on for mode, is_on in flags.items()}
        save_json(folder / "sentence_bert_config.json", {"max_seq_length": spec.max_tokens, "do_lower_case": False})
    entries = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.{kind}"}
        for index, (path, kind) in enumerate(modules[: 2 + spec.normalizes])
    ]
    save_json(folder / "modules.json", entries)
    save_json(folder / "1_Pooling/config.json", pooling)


def make_small(target: Path, name: str, spec: Spec, seed: int) -> None:
    """`cls` is cased, has heads that no fused kernel takes, and is longer than a run of several texts."""
    folder, recipe = target / "model", seeded.Recipe(seed)
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "max_position_embeddings": 256}
    if name == "cls":
        sizes = {"hidden_size": 48, "num_attention_heads": 4, "max_position_embeddings": 1120}
    vocab = write_tokenizer(folder, name == "cls", spec.max_tokens if name == "cls" else 512)
    config = tf.BertConfig(vocab_size=vocab, num_hidden_layers=2, intermediate_size=96, layer_norm_eps=1e-3, **sizes)
    if spec.pooling:
        write_modules(folder, name, spec)
        model = tf.BertModel(config)
    else:
        config.num_labels = 1
        model = tf.BertForSequenceClassification(config)
    config.architectures = [type(model).__name__]
    config.to_json_file(folder / "config.json")
    for key, tensor in model.state_dict().items():
        deviation = 1.3 / math.sqrt(tensor.shape[-1]) if tensor.ndim > 1 else 0.2
        recipe.draw(key, tensor.shape, deviation, float(key.endswith("LayerNorm.weight")))
    recipe.save(target / "weights.json")

    weights = seeded.weights(target / "weights.json")
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(shutil.copytree(folder, Path(scratch) / "model"))
        save_file(weights, whole / "model.safetensors")
        save_json(target / "expected.json", answers(whole, spec))
        convert(whole, Path(scratch) / "model.gguf")
        save_json(target / "gguf.json", describe_gguf(Path(scratch) / "model.gguf", weights))


def download(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def make_published(target: Path, name: str, spec: Spec) -> None:
    folder = download(name)
    save_json(target / "expected.json", answers(folder, spec))
    (target / "model").unlink(missing_ok=True)
    (target / "model").symlink_to(folder)
    convert(folder, target / "model.gguf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("converter", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--published", action="store_true")
    args = parser.parse_args()
    sys.path[:0] = [str(args.converter), str(args.converter / "gguf-py")]
    torch.set_grad_enabled(False)
    tf.logging.disable_progress_bar()
    for seed, (name, spec) in enumerate((PUBLISHED if args.published else SMALL).items()):
        if args.published:
            make_published(args.target / Path(name).name, name, spec)
        else:
            make_small(args.target / name, name, spec, seed)


if __name__ == "__main__":
    main()
