"""The emulator's shader compiler, which turns the Metal Shading Language into C++ for clang.

compile.py CLANG library SOURCE OUTPUT         preprocesses SOURCE, and lists its kernels in OUTPUT's first line
compile.py CLANG kernel LIBRARY OUTPUT NAME    compiles one kernel of such a library, as a shared object
"""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
INSTANCE = re.compile(r'template\s*\[\[host_name\(((?:\s*"[^"]*")+)\s*\)\]\]\s*kernel\s+[\w:]+\s+([^;]+>)[^;]*;')
PLAIN_KERNEL = re.compile(r'(?:\[\[host_name\("(\w+)"\)\]\]|[;}])\s*kernel\s+void\s+(\w+)')
FUNCTION_CONSTANT = re.compile(r"constant\s+(\w+)\s+(\w+)\s*\[\[function_constant\(([^\]]+)\)\]\];")

# What the shading language writes differently from C++.
REWRITES = [
    (INSTANCE.pattern, ""),
    (FUNCTION_CONSTANT.pattern, r"static \1 \2;"),
    (r"\b(\d+\.\d*)h\b", r"half(\1f)"),
    (r"(?m)^(\s+)threadgroup (\w+\s+\w+\s*\[)", r"\1static \2"),
    (r"\[\[\s*threadgroup\(\d+\)\]\]", ""),
    (r"(?m)^constant (\w+\s+\w+\s*=)", r"constexpr \1"),
    (r"constant float \* val", "const float * val"),
    (r"(?m)^\s*#pragma.*$", ""),
    # Attention and norms divide by an absent operand's size, for an address that they never read. A GPU does not trap.
    (r"%(args\.(?:ne3[123]\b|nef[123]\[\d\]))", r"%(\1 ? \1 : 1)"),
    # Here fa_vec_common.metal counts on lanes that run in lockstep, and ours take turns.
    (r"if \(tiisg == 0\) \{(?=[^{}]*\{\s*ss\[2\*qq \+ 0\] = \(s_t\))", r"simdgroup_barrier(); \g<0>"),
]


def run_clang(clang: str, source: str, *flags: str) -> str:
    command = [clang, "-x", "c++", "-std=c++20", "-w", *flags, "-"]
    return subprocess.run(command, input=source, text=True, stdout=subprocess.PIPE, check=True).stdout


def kernels(library: str) -> dict[str, str]:
    """The function that each kernel's name stands for."""
    instances = {"".join(re.findall(r'"([^"]*)"', match[1])): match[2] for match in INSTANCE.finditer(library)}
    return {match[1] or match[2]: match[2] for match in PLAIN_KERNEL.finditer(library)} | instances


def arguments(library: str, function: str) -> list[str]:
    """An expression for each parameter. Those with no attribute take the buffers in order."""
    template = re.split(r"\W", function)[0]
    parameters = re.findall(rf"kernel\s+void\s+{template}\s*\((.*?)\)\s*\{{", library, re.DOTALL)[0]
    values, buffers = [], 0
    for parameter in parameters.split(","):
        attribute = re.search(r"\[\[\s*(\w+)(?:\((\d+)\))?", parameter)
        if not attribute:
            values.append(f"{'AsReference' if '&' in parameter else 'AsPointer'}{{launch->buffer[{buffers}]}}")
            buffers += 1
        elif attribute[1] == "threadgroup":
            values.append(f"AsPointer{{launch->threadgroup_memory[{attribute[2]}]}}")
        else:
            values.append(f"AsIndex{{launch->{attribute[1]}}}")
    return values


def as_cpp(library: str, name: str) -> str:
    function = kernels(library)[name]
    body = library
    for pattern, replacement in REWRITES:
        body = re.sub(pattern, replacement, body)
    constants = "".join(f"{variable} = value_at({index});" for _, variable, index in FUNCTION_CONSTANT.findall(library))
    return f"""#include <metal_stdlib>
        {body}
        extern "C" void prepare(const Launch *given, int (*value_at)(int)) {{ launch = given; {constants} }}
        extern "C" void run_thread() {{ auto run = &{function}; run({", ".join(arguments(library, function))}); }}
    """


def main() -> None:
    clang, job, source, output, *name = sys.argv[1:]
    text, partial = Path(source).read_text(), Path(f"{output}.{os.getpid()}")
    if job == "library":
        library = run_clang(clang, text.replace("#include <metal_stdlib>", ""), "-E", "-P")
        partial.write_text(f"// {' '.join(kernels(library))}\n{library}")
    else:
        flags = ["-O2", "-march=native", "-fno-strict-aliasing", "-fno-exceptions", "-Wno-c++11-narrowing", f"-I{HERE}"]
        flags += ["-DHAS_OWN_BARRIERS"] if name[0].startswith("kernel_mul_mm") else []
        flags += ["-fno-semantic-interposition", "-shared", "-fPIC", "-nostdlib", "-Wl,-Bsymbolic", "-o", str(partial)]
        run_clang(clang, as_cpp(text, name[0]), *flags)
    # Other processes may be compiling the same.
    partial.replace(output)


if __name__ == "__main__":
    main()
