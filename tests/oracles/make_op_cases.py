"""Makes tests/fixtures/ops.safetensors: small operands, and what PyTorch, transformers and gguf make of them.

A case `NAME` has the operands `NAME.0`, `NAME.1` and so on, and the result `NAME`. Signals and images are stored with
channels last, and kernels as `conv1d` and `conv2d` take them. ggml-rs/tests/wrapper/pytorch.rs has the same cases.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

FILE = Path(__file__).parent.parent / "fixtures" / "ops.safetensors"
tensors: dict[str, Tensor] = {}


def draw(shape: Sequence[int]) -> Tensor:
    """Values between -4 and 4 that F16 holds exactly, and that are distinct if there are at most 2,048."""
    count = int(np.prod(shape))
    return ((torch.randperm(max(count, 2048))[:count] % 2048 - 1023.5) / 256).reshape(*shape).double()


def case(name: str, op: Callable[..., Tensor], *shapes: Sequence[int]) -> None:
    operands = [draw(shape) for shape in shapes]
    tensors.update({f"{name}.{at}": operand.half() for at, operand in enumerate(operands)})
    tensors[name] = op(*operands).detach().float().contiguous()


def channels_last(op: Callable[..., Tensor], **options: object) -> Callable[..., Tensor]:
    return lambda x: op(x.movedim(-1, 1), **options).movedim(1, -1)


def convolve(x: Tensor, kernel: Tensor, taps: Sequence[int], **options: object) -> Tensor:
    weight = kernel.reshape(len(kernel), *taps, -1).movedim(-1, 1)
    op = functional.conv1d if len(taps) == 1 else functional.conv2d
    return channels_last(partial(op, weight=weight), **options)(x)


def lstm(x: Tensor, from_input: Tensor, from_hidden: Tensor, bias: Tensor, *start: Tensor, reverse: bool) -> Tensor:
    """The outputs, and after them the last hidden state and cell."""
    layer = nn.LSTM(x.shape[-1], from_hidden.shape[1], batch_first=True).double()
    weights = {"weight_ih_l0": from_input / 8, "weight_hh_l0": from_hidden / 8, "bias_ih_l0": bias / 8}
    layer.load_state_dict(weights | {"bias_hh_l0": 0 * bias})
    outputs, (hidden, cell) = layer(x.flip(-2) if reverse else x, tuple(part[None] for part in start) or None)
    return torch.cat([outputs.flip(-2) if reverse else outputs, hidden[0].unsqueeze(-2), cell[0].unsqueeze(-2)], -2)


def yarn(x: Tensor, **parameters: float) -> Tensor:
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 256} | parameters
    config = LlamaConfig(head_dim=x.shape[-1], max_position_embeddings=2048, rope_parameters=rope)
    cos, sin = LlamaRotaryEmbedding(config)(x.float(), torch.tensor([[0, 3, 90, 700]]))
    rotated: Tensor = apply_rotary_pos_emb(x[None], x[None], cos, sin, unsqueeze_dim=2)[0][0]
    return rotated


def mixture(x: Tensor, scores: Tensor, up: Tensor, down: Tensor) -> Tensor:
    weights, chosen = scores.topk(2)
    hidden = torch.einsum("tkoi,ti->tko", up[chosen], x).relu()
    return (torch.einsum("tkoi,tki->tko", down[chosen], hidden) * weights.softmax(-1)[..., None]).sum(1)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor, state: Tensor) -> Tensor:
    """The outputs, and after them the state. transformers keeps a row of that for each key, and we for each value."""
    q, k = (x.repeat(1, 1, v.shape[2] // x.shape[2], 1) / 16 for x in (q, k))
    outputs, end = torch_recurrent_gated_delta_rule(
        q, k, v, g=-decay.abs() / 8, beta=beta.sigmoid(), initial_state=state.mT, output_final_state=True
    )
    return torch.cat([outputs.flatten(1), end.mT.flatten(1)], 1)


def everyday_ops() -> None:
    case("mean", lambda x: x.mean(1, keepdim=True), [2, 5, 3])
    case("max", lambda x: x.amax(-2, keepdim=True), [2, 5, 3])
    case("long max", lambda x: x.amax(-1, keepdim=True), [2, 777])
    case("maximum", torch.maximum, [3, 1, 4], [5, 1])
    case("cumsum", lambda x: x.cumsum(0), [7, 2, 3])
    case("log_softmax", lambda x: (40 * x).log_softmax(-1), [3, 21])
    case("softplus", lambda x: functional.softplus(8 * x), [3, 21])
    case("gelu_tanh", partial(functional.gelu, approximate="tanh"), [3, 21])
    case("geglu", lambda gate, up: functional.gelu(gate, approximate="tanh") * up, [2, 3, 8], [2, 3, 8])
    case("group_norm", channels_last(functional.group_norm, num_groups=2, eps=0.25), [2, 3, 2, 6])
    case("numbers first", lambda x: (1 - x) * (2 / x) + (3 + 0.5 * x), [3, 5])
    case("unsqueeze", lambda x: x.unsqueeze(-2).unsqueeze(0), [3, 5])
    case("whole powers", lambda x: torch.stack([(x / 4) ** 7, (x.abs() + 1) ** -3, x**0, x**1]), [9])
    case("other powers", lambda x: torch.stack([x.abs() ** 0.5, x.abs() ** 1.3, (x.abs() + 1) ** -0.5]), [9])
    case("argmax", lambda x: x.argmax(1, keepdim=True), [3, 40, 2, 2])
    case("top_k", lambda x: torch.cat(list(x.topk(5)), -1), [2, 3, 50])
    case("take_along_last", lambda x, y: x.take_along_dim(y.topk(3).indices, -1), [4, 9], [4, 9])
    case("mixture", mixture, [5, 8], [5, 6], [6, 4, 8], [6, 8, 4])


def windows() -> None:
    signal, image = [2, 11, 4], [2, 7, 6, 4]
    case("conv1d", partial(convolve, taps=[3], stride=2, dilation=2, padding=3), signal, [5, 12])
    case("grouped_conv1d", partial(convolve, taps=[3], groups=2, padding=1), signal, [6, 6])
    case("depthwise conv1d", partial(convolve, taps=[5], groups=4, dilation=2), signal, [4, 5])
    case("conv2d", partial(convolve, taps=[3, 2], stride=(2, 1), dilation=(1, 2), padding=(1, 2)), image, [5, 24])
    case("pointwise conv2d", partial(convolve, taps=[1, 1]), image, [3, 4])
    case("grouped_conv2d", partial(convolve, taps=[2, 3], groups=2, stride=2, padding=1), image, [6, 12])
    case("max_pool1d", channels_last(functional.max_pool1d, kernel_size=4, stride=3, padding=2), signal)
    case("avg_pool1d", channels_last(functional.avg_pool1d, kernel_size=4, stride=3, padding=2), signal)
    for op in [functional.max_pool2d, functional.avg_pool2d]:
        case(op.__name__, channels_last(op, kernel_size=(3, 2), stride=(2, 1), padding=(1, 0)), image)
    case("nearest", channels_last(functional.interpolate, size=(16, 4)), image)
    case("bilinear", channels_last(functional.interpolate, size=(5, 13), mode="bilinear"), image)
    case("aligned", channels_last(functional.interpolate, size=25, mode="linear", align_corners=True), signal)


def sequences() -> None:
    case("lstm", partial(lstm, reverse=False), [7, 3], [20, 3], [20, 5], [20])
    case("reverse lstm", partial(lstm, reverse=True), [2, 7, 3], [20, 3], [20, 5], [20], [2, 5], [2, 5])
    case("yarn", yarn, [4, 2, 32])
    case("untruncated yarn", partial(yarn, truncate=False, beta_fast=16.0, attention_factor=1.5), [4, 2, 32])


def delta_net() -> None:
    case("unpadded depthwise conv1d", partial(convolve, taps=[4], groups=20), [2, 6, 20], [20, 4])
    keys, gates = [1, 3, 2, 32], [1, 3, 4]
    case("delta_rule", delta_rule, keys, keys, [1, 3, 4, 32], gates, gates, [1, 4, 32, 32])


def decode(name: str, block: NDArray[np.uint8]) -> NDArray[np.float32]:
    """gguf lacks the two newest types: an F16 scale, and then signs, or codes of 2 bits for -1 to 2."""
    if name not in ["Q1_0", "Q2_0"]:
        return gguf.dequantize(block, gguf.GGMLQuantizationType[name])
    bits = np.unpackbits(block[2:], bitorder="little").astype(np.float32)
    codes = 2 * bits - 1 if name == "Q1_0" else bits[0::2] + 2 * bits[1::2] - 1
    return np.asarray(codes * block[:2].view(np.float16)[0], np.float32)


def read_only_types() -> None:
    """Three rows of 256 values, from random blocks whose scales give values of about one."""
    names = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0", "MXFP4", "NVFP4"]
    sizes = {name: gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]] for name in names}
    random = np.random.default_rng(1)
    for name, (values, size) in (sizes | {"Q1_0": (128, 18), "Q2_0": (64, 18)}).items():
        blocks: list[NDArray[np.uint8]] = []
        while len(blocks) * values < 3 * 256:
            block = random.integers(0, 256, size, dtype=np.uint8)
            if name == "NVFP4":
                block[:4] &= 0x7F  # its scales have no sign
            with np.errstate(all="ignore"):
                if 0.5 < np.abs(decode(name, block)).max() < 2:
                    blocks.append(block)
        tensors[f"{name}.0"] = torch.from_numpy(np.concatenate(blocks)).half()
        tensors[name] = torch.from_numpy(np.concatenate([decode(name, block) for block in blocks])).reshape(3, 256)


if __name__ == "__main__":
    torch.manual_seed(1)
    everyday_ops()
    windows()
    sequences()
    delta_net()
    read_only_types()
    save_file(tensors, FILE)
