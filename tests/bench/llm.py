"""Language models on the CPU, against a native llama.cpp on the same ggml, file and threads."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import HERE, ROOT, Bench, run

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN, LLAMA = "r1-distill-qwen-1.5b", "llama-8b"
# The tokens that are cached, that are fed, and that are fed at a time.
PREFILL, DECODE, LATE_DECODE = "0 512 512", "0 128 1", "2000 32 1"


def llama_peer(work: Path, program: Path = HERE / "llama_peer.cpp") -> Path:
    """A program on llama.cpp with its own defaults, tuned for this CPU, from the tree that carries our ggml."""
    build, peer = work / "llama-build", work / program.stem
    pin = ["cargo", "metadata", "--format-version=1", "--locked", "--manifest-path", ROOT / "vendor/pin/Cargo.toml"]
    carrier = next(p for p in json.loads(run(pin).stdout)["packages"] if p["name"] == "llama-cpp-sys-2")
    source = Path(carrier["manifest_path"]).with_name("llama.cpp")
    unwanted = [f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")]
    run(["cmake", "-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *unwanted])
    run(["cmake", "--build", build, "--target", "llama", "--parallel", os.cpu_count() or 1])
    includes = [f"-I{source / 'include'}", f"-I{source / 'ggml/include'}"]
    libraries = [f"-L{build / 'bin'}", f"-Wl,-rpath,{build / 'bin'}", "-lllama", "-lggml", "-lggml-base"]
    run(["c++", "-O2", "-std=c++17", *includes, program, *libraries, "-o", peer])
    return peer


def converted(bench: Bench, model: str, dtype: str, layers: int | None = None) -> Path:
    """`layers` cuts short a model whose layers are repeated."""
    name = f"{Path(model).name}-{dtype}" + (f"-{layers}-layers" if layers else "")
    gguf, source = bench.work / f"{name}.gguf", bench.work / model if model != SMOL else model
    if not gguf.exists():
        if model != SMOL and not Path(source).exists():
            run([sys.executable, ROOT / "tests/oracles/make_full_size_llm.py", bench.work, "--only", model])
        order, short = Path(source) / "layers", gguf.with_suffix(".short")
        run([bench.programs / "llm-cli", "convert", "-m", source, "--isq", dtype, short if order.exists() else gguf])
        if order.exists():
            run([bench.programs / "repeat-layers", short, gguf, *order.read_text().split()[:layers]])
            short.unlink()
    return gguf


def gigabytes_a_token(path: Path) -> float:
    """Every tensor, except for an embedding that is not also the output head, and the experts that are not chosen."""
    import gguf

    reader = gguf.GGUFReader(path)
    keys = {key.split(".")[-1]: field for key, field in reader.fields.items()}
    chosen = keys["expert_used_count"].contents() / keys["expert_count"].contents() if "expert_count" in keys else 1
    sizes = {t.name: float(t.n_bytes) * (chosen if "_exps." in t.name else 1) for t in reader.tensors}
    return float(sum(sizes.values()) - (sizes["token_embd.weight"] if "output.weight" in sizes else 0)) / 1e9


def against_llama_cpp(
    bench: Bench,
    model: str,
    label: str,
    targets: dict[str, tuple[float, float]],
    factor: int,
    layers: int | None = None,
) -> None:
    peer = llama_peer(bench.work)
    for dtype, (least_prefill, least_decode) in targets.items():
        with bench.started:
            gguf, name = converted(bench, model, dtype, layers), f"{label} {dtype}"
            both = {"ours": bench.ours("llm", gguf), "peer": bench.start(peer, gguf, bench.threads)}
            rates = bench.race(PREFILL, both, factor)
            bench.report.compare(
                f"{name} prefill", "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), least_prefill
            )
            rates = bench.race(DECODE, both | {"bandwidth": bench.bandwidth()}, factor)
            bench.report.compare(
                f"{name} decode", "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), least_decode
            )
            bench.report.share_of_limit(
                f"{name} decode", rates["ours"], gigabytes_a_token(gguf), rates["bandwidth"], None
            )
            if dtype == "Q4_0" and model in (SMOL, QWEN):
                rates = bench.race(LATE_DECODE, both, factor)
                late = f"{name} decode after 2,000 tokens"
                bench.report.compare(late, "tokens/s", rates["ours"], ("llama.cpp", rates["peer"]), None)
            for line in (PREFILL, DECODE):
                bench.show_profile(line, "llm", gguf)


def smol(bench: Bench) -> None:
    against_llama_cpp(bench, SMOL, "SmolLM2", {"Q4_0": (1.5, 1.2), "Q8_0": (1.5, 1.2), "F16": (0.95, 0.95)}, 2)


def qwen(bench: Bench) -> None:
    """Random weights, in the shape of DeepSeek-R1-Distill-Qwen-1.5B."""
    against_llama_cpp(bench, QWEN, "Qwen2 1.5B", {"Q4_0": (1.5, 1.2), "Q8_0": (1.5, 1.2)}, 1)


def families(bench: Bench) -> None:
    """Random weights. The mixtures have a quarter of their layers, so that both programs fit in memory at once."""
    models = [
        ("qwen3.5-0.8b", "Qwen3.5 0.8B", "Q4_0", None),
        ("gemma-3-1b", "Gemma 3 1B", "Q4_0", None),
        ("qwen3-30b-a3b", "Qwen3 30B-A3B, 12 layers,", "Q4_0", 12),
        ("gpt-oss-20b", "gpt-oss 20B, 6 layers, MXFP4 and", "Q8_0", 6),
    ]
    for model, label, dtype, layers in models:
        against_llama_cpp(bench, model, label, {dtype: (1.5, 1.2)}, 1, layers)


def neighbour(bench: Bench) -> None:
    """Decoding on cores of which another process keeps one busy: the default threads against fixed numbers of them."""
    pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[: bench.threads]))]
    command = [*pinned, bench.programs / "ggml-bench", "llm", converted(bench, SMOL, "Q8_0"), "--device", "cpu"]
    fixed = {f"--threads {count}": bench.start(*command, "--threads", count) for count in (1, bench.threads)}
    busy = subprocess.Popen([*pinned, sys.executable, "-c", "while True: pass"])
    try:
        rates = bench.race(DECODE, fixed | {"default": bench.start(*command)}, 2)
    finally:
        busy.kill()
        busy.wait()
    for name in fixed:
        label = f"SmolLM2 Q8_0 beside a busy process: {rates['default']:.0f} tokens/s / {name} {rates[name]:.0f}"
        bench.report.check(label, rates["default"] / rates[name], least=0.85)
