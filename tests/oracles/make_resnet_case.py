#!/usr/bin/env python3
"""Draws three pictures, and saves the classes that transformers' ResNet gives them.

tests/oracles/make_resnet_case.py tests/fixtures/resnet        a small model from a seed
tests/oracles/make_resnet_case.py DIR --published microsoft/resnet-50
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from PIL import ExifTags, Image, ImageDraw, ImageOps
from seeded import Recipe


def draw(width: int, height: int) -> Image.Image:
    """A flag on a pole, under the sun."""
    picture = Image.new("RGB", (width, height), "skyblue")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0.8 * height, width, height), "forestgreen")
    pen.rectangle((0.35 * width, 0.15 * height, 0.37 * width, 0.85 * height), "white")
    pen.rectangle((0.37 * width, 0.15 * height, 0.65 * width, 0.4 * height), "crimson")
    pen.circle((0.75 * width, 0.55 * height), height / 12, "gold")
    return picture


def write_pictures(target: Path) -> list[str]:
    draw(300, 256).save(target / "exact.png")
    draw(500, 375).save(target / "large.png")
    # As a phone saves it: on its side, with a tag that says so.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw(150, 200).rotate(90, expand=True).save(target / "turned.jpg", exif=exif, quality=90, subsampling=0)
    return ["exact.png", "large.png", "turned.jpg"]


def small_model(target: Path) -> Any:
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 32], depths=[2, 1, 2], num_labels=10)
    model, recipe = tf.ResNetForImageClassification(config), Recipe(1)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            values = recipe.draw(name, tensor.shape, math.sqrt(1 / tensor[0].numel()))
        elif tensor.ndim == 1:
            values = recipe.draw(name, tensor.shape, 0.2, float(name.endswith(("weight", "running_var"))))
        else:
            continue
        tensor.copy_(torch.from_numpy(values))
    recipe.save(target / "weights.json")
    config.to_json_file(target / "config.json")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("--published")
    args = parser.parse_args()
    args.target.mkdir(parents=True, exist_ok=True)
    if args.published:
        model = tf.ResNetForImageClassification.from_pretrained(args.published)
        processor = tf.ConvNextImageProcessorPil.from_pretrained(args.published)
    else:
        model = small_model(args.target)
        statistics = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
        processor = tf.ConvNextImageProcessorPil(size={"shortest_edge": 224}, resample=3, **statistics)
    expected = {}
    for name in write_pictures(args.target):
        inputs = processor(ImageOps.exif_transpose(Image.open(args.target / name)), return_tensors="pt")
        top = model.eval()(**inputs).logits[0].softmax(0).topk(10)
        pairs = zip(top.values.tolist(), top.indices.tolist(), strict=True)
        expected[name] = [[round(probability, 7), model.config.id2label[index]] for probability, index in pairs]
    (args.target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        main()
