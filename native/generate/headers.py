"""The driver's entry points, as NVIDIA's typedef headers declare them."""

import importlib.metadata
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

_TYPEDEF = re.compile(r"\*\s*PFN_(cu\w+?)_v(\d+)(_pt[a-z]{2})?\)\s*\((.*?)\);", re.DOTALL)


class Abi(NamedTuple):
    """One exported form of an entry point."""

    base: str  # the name that cuGetProcAddress takes
    legacy_export: str  # the export's name without a per-thread suffix
    suffix: str  # _ptsz or _ptds if stream 0 is the thread's own
    version: int
    parameters: tuple[str, ...]

    @property
    def export(self) -> str:
        return self.legacy_export + self.suffix

    @property
    def pointer_type(self) -> str:
        return f"PFN_{self.base}_v{self.version}{self.suffix}"

    @property
    def signature(self) -> str:
        return ", ".join(self.parameters) or "void"

    @property
    def names(self) -> list[str]:
        return [re.findall(r"\w+", parameter.partition("[")[0])[-1] for parameter in self.parameters]

    @property
    def stream(self) -> str | None:
        pairs = zip(self.parameters, self.names, strict=True)
        return next((name for text, name in pairs if re.fullmatch(r"CUstream \w+", text)), None)

    def arguments(self) -> str:
        """For a call to the legacy form that means the same."""
        return ", ".join(
            f"{name} ? {name} : CU_STREAM_PER_THREAD" if self.suffix and name == self.stream else name
            for name in self.names
        )


def include_directory(distribution: str, header: str) -> Path:
    files = importlib.metadata.files(distribution) or []
    return next(Path(file.locate()).parent for file in files if file.name == header)


def read_abis(typedefs: str) -> list[Abi]:
    """Exports are numbered in order of age, and a per-thread twin goes with the newest legacy forms."""
    found: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for base, version, suffix, parameters in _TYPEDEF.findall(typedefs):
        found[base, suffix][int(version)] = parameters
    abis = []
    for (base, suffix), versions in sorted(found.items()):
        first = len(found.get((base, ""), versions)) - len(versions) + 1
        for rank, (version, text) in enumerate(sorted(versions.items()), first):
            parameters = tuple(" ".join(part.split()) for part in text.split(",") if part.strip() != "void")
            abis.append(Abi(base, base + (f"_v{rank}" if rank > 1 else ""), suffix, version, parameters))
    return abis


def interop_abis(include: Path) -> list[Abi]:
    """Those of OpenGL and VDPAU that make a context, in types that need neither's headers."""
    text = "".join((include / f"cuda{name}Typedefs.h").read_text() for name in ("GL", "VDPAU"))
    text = re.sub(r"\bVdpGetProcAddress\b", "void", re.sub(r"\bVdpDevice\b", "uint32_t", text))
    return [abi for abi in read_abis(text) if abi.base.endswith("CtxCreate")]


def api_header(abis: list[Abi]) -> str:
    """cuda.h with every ABI declared under its exported name, and no name standing for another."""
    lines = [
        "#pragma once",
        "#define __CUDA_API_VERSION_INTERNAL",
        "#define NVML_NO_UNVERSIONED_FUNC_DEFS",
        "#pragma GCC visibility push(default)",
        "#include <cuda.h>",
        "#include <cudaTypedefs.h>",
        "#include <nvml.h>",
        *(f"#undef {abi.export}" for abi in abis),
        *(f"CUresult {abi.export}({abi.signature});" for abi in abis),
        *(f"typedef CUresult (*{abi.pointer_type})({abi.signature});" for abi in abis),
        "#pragma GCC visibility pop",
    ]
    return "\n".join(lines) + "\n"


def version_script(exports: list[str]) -> str:
    return "{\nglobal:\n" + "".join(f"  {name};\n" for name in exports) + "local: *;\n};\n"
