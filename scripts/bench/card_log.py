"""Reads the emulated card's log, and counts the bytes that each launch moves.

A buffer counts whole: once if the kernel's source loads from it, and once if it stores to it. `shares` lists
the kernels that touch only a part. No credit is given for a card's cache, and a second read of the same bytes
within one launch is not charged.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from installed import SCRIPTS

GPU_SOURCES = SCRIPTS.parent / "crates/ops/src/gpu"
# A product with a side shorter than this is bound by memory, and so counts as bytes.
LARGE_SIDE = 256
LARGE, THIN = "large products", "thin products"


@dataclass(frozen=True)
class Launch:
    name: str
    # The module of `GPU_SOURCES` that defines the kernel.
    module: str
    moved: float
    flops: int = 0
    buffers: tuple[int, ...] = ()
    source: Path | None = None


@cache
def modules() -> dict[str, str]:
    """Each of our kernels' names, and its module."""
    kernel = re.compile(r"#\[cube\(launch[^\n]*\n(?:\s*(?:#|//)[^\n]*\n)*[^\n]*?fn (\w+)")
    return {
        name: path.relative_to(GPU_SOURCES).parts[0].removesuffix(".rs")
        for path in GPU_SOURCES.rglob("*.rs")
        for name in kernel.findall(path.read_text())
    }


@cache
def identify(symbol: str) -> tuple[str, str]:
    """The kernel's name without its types and hash, and its module."""
    name = max((name for name in modules() if f"{symbol}_".startswith(f"{name}_")), key=len, default=None)
    if name:
        return name, modules()[name]
    return re.sub(r"(_[a-z]+_(bf16|f32|[iu]\d+).*|_[0-9a-f]{8})$", "", symbol), "burn"


@cache
def passes(source: Path) -> list[int]:
    """For each buffer: 0 if the kernel ignores it, 1 if it loads or stores, and 2 if it does both."""
    header, body = source.read_text().split("__launch_bounds__", 1)[1].split("{", 1)
    parameters = re.findall(r"\* const __restrict__ (\w+)", header)
    origins = {name: {name} for name in parameters}
    loaded, stored = set[str](), set[str]()

    def reached(names: list[str]) -> set[str]:
        return {origin for name in names for origin in origins.get(name, ())}

    for statement in body.split(";"):
        target, _, value = statement.partition(" = ")
        if store := re.search(r"\*(\w+)$", target):
            stored |= reached([store[1]])
        elif re.match(r"\*\w+$", value):
            loaded |= reached([value[1:]])
        elif found := reached(re.findall(r"\w+", value)):
            origins.setdefault(target.split()[-1], set()).update(found)
    mentioned = set(re.findall(r"\w+", body))
    # A buffer that is used in a way not understood above counts once.
    return [max((name in loaded) + (name in stored), name in mentioned) for name in parameters]


def shares(name: str, buffers: tuple[int, ...], scalars: list[int], symbol: str) -> list[float]:
    """The bytes of each buffer that a launch touches."""
    if name in ("expand_nf4", "widen_bf16"):
        # The third scalar counts the vectors to expand, which may be a part of the matrix or scratch.
        weights = scalars[2] * int(re.findall(r"_n_(\d+)", symbol)[0])
        share = weights / (buffers[0] * (2 if name == "expand_nf4" else 0.5))
        return [size * share for size in buffers[:-1]] + [weights * 2]
    if name == "append_to_cache":
        # It fills a few slots of the cache, with no more than it reads.
        return [min(size, buffers[0]) for size in buffers]
    if name in ("narrow", "sweep"):
        # These take a strip of the activations, which are their largest buffers.
        _, stride, _, width, *_ = scalars
        return [size * width / stride if size == max(buffers) else size for size in buffers]
    return list(buffers)


def kernel(words: list[str]) -> Launch:
    symbol, _, _, source, *lists = words
    buffers, scalars = ([int(number) for number in re.findall(r"\d+", text)] for text in lists)
    name, module = identify(symbol)
    touched = shares(name, tuple(buffers), scalars, symbol)
    moved = sum(size * count for size, count in zip(touched, passes(Path(source)), strict=True))
    return Launch(name, module, moved, buffers=tuple(buffers), source=Path(source))


def product(words: list[str]) -> Launch:
    m, n, k, factor_size, result_size = map(int, words[:5])
    moved = (m + n) * k * factor_size + m * n * result_size * (2 if float(words[5]) else 1)
    return Launch(LARGE if min(m, n, k) >= LARGE_SIDE else THIN, "cuBLAS", moved, flops=2 * m * n * k)


def launches(log: Path) -> list[Launch]:
    readers = {"launch": kernel, "gemm": product}
    events = (line.split(" ") for line in log.read_text().splitlines())
    return [readers[kind](words) for kind, *words in events if kind in readers]
