"""The sources avoid what is known to break under MSVC. docs/development.md gives the reasons."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2] / "csrc"
SOURCES = sorted(path for path in ROOT.rglob("*") if path.suffix in (".h", ".cpp", ".cuh", ".cu"))

# A pattern, and an example of what it forbids.
RULES = {
    "types that differ": (r"(?<!long )\blong\b(?! long)|\b(uint|ushort|ssize_t)\b", "long i;"),
    "POSIX constants": (r"\bM_(PI|E|LN2|LOG2E|SQRT2)\b", "2 * M_PI"),
    "operators as words": (r"\b(and|or|not|xor)\b", "a and b"),
    "GNU extensions": (r"\b(__attribute__|__builtin_\w+|__int128)\b", "__int128 wide;"),
    "macros of windows.h": (r"\b(small|near|far|IN|OUT|interface)\b", "bool small;"),
    "CUtensorMap by value": (r"__global__[^{;]*\bCUtensorMap \w", "__global__ f(CUtensorMap m)"),
    "a kernel in ?: (use kernel_if)": (r"(\?|\s:)\s*&?\w+_kernel\b(?!\()", "a ? b_kernel<1> : c"),
}
ALLOWED_UNDER_A_GUARD = ("GNU extensions",)


def code_of(path):
    """The text without comments and strings, on its original lines."""
    comment_or_string = r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"'
    text = path.read_text(encoding="utf-8")
    return re.sub(comment_or_string, lambda m: "\n" * m[0].count("\n"), text, flags=re.DOTALL)


@pytest.mark.parametrize("rule", RULES)
def test_forbidden_code(rule):
    pattern, example = RULES[rule]
    assert re.search(pattern, example)
    found = []
    for path in SOURCES:
        code = code_of(path)
        if rule in ALLOWED_UNDER_A_GUARD and ("_MSC_VER" in code or "__GNUC__" in code):
            continue
        for match in re.finditer(pattern, code):
            line = code.count("\n", 0, match.start()) + 1
            found.append(f"{path.relative_to(ROOT)}:{line}: {match[0]}")
    assert not found


def test_every_kernel_is_named_so_that_the_rules_see_it():
    code = "".join(map(code_of, SOURCES))
    names = re.findall(r"__global__[^{;]*?\bvoid\s+(?:__launch_bounds__[^{;]*?\)\s+)?(\w+)\(", code)
    assert len(names) == code.count("__global__")
    assert not [name for name in names if not name.endswith("_kernel")]


def includes_of(path, seen):
    for name in re.findall(r'#include ["<]([^">]+)', path.read_text(encoding="utf-8")):
        if name not in seen:
            seen.add(name)
            for header in filter(Path.is_file, (path.parent / name, ROOT / name)):
                includes_of(header, seen)
    return seen


def test_no_torch_header_reaches_nvcc():
    def from_torch(path):
        return [name for name in includes_of(path, set()) if re.match("torch/|ATen/|c10/", name)]

    assert from_torch(ROOT / "checks.cpp")  # through two headers
    assert not {path.name: from_torch(path) for path in ROOT.rglob("*.cu") if from_torch(path)}


def test_sources_are_ascii():
    assert not [path.name for path in SOURCES if not path.read_bytes().isascii()]


def test_no_two_sources_share_an_object_file_name():
    stems = Counter(path.stem.lower() for path in SOURCES if path.suffix in (".cpp", ".cu"))
    assert not [stem for stem, count in stems.items() if count > 1]
