"""The one rule for derived work: windows, features, predictions and results.

It is keyed on its inputs' content, its settings and the code that makes it. It is
checked before it is trusted, and never destroyed until its replacement is whole.
A training run is not derived work: no change of code ends it.
"""

import ast
import hashlib
import io
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import joblib
import numpy as np

from bfm2._base.files import locked, write_whole
from bfm2._base.hashing import digest

PACKAGE = Path(__file__).parents[1]
_LIBRARIES = tuple(map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))


def stored_array(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The array in ``path``, which is computed if it is absent or damaged."""
    with locked(path.with_suffix(".lock")):  # Another process may want the same.
        with suppress(FileNotFoundError):
            content = path.read_bytes()
            if hashlib.sha256(content[:-32]).digest() == content[-32:]:
                return np.load(io.BytesIO(content))
        np.save(stream := io.BytesIO(), array := compute())
        content = stream.getvalue()
        write_whole(path, content + hashlib.sha256(content).digest())
    return array


@cache
def code_digest(module: str) -> str:
    """Of a module of bfm2 and all of bfm2 that it imports. Prose does not count."""
    trees: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = PACKAGE.joinpath(*name.split(".")[1:])
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if name.startswith("bfm2.") and name not in trees and path.is_file():
            trees[name], imported = _syntax(path)
            waiting += imported
    return digest(sorted(trees.values()))


@cache
def _syntax(path: Path) -> tuple[str, list[str]]:
    """A digest of a file's syntax tree without docstrings, and what it may import."""
    tree, imported = ast.parse(path.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
            imported.append(f"{node.module}")
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return digest(ast.unparse(tree)), imported


def function_digest(function: object) -> str:
    """Of a user's function: its code, and the values and functions that it uses."""
    return digest(*_parts(function, {}))


def _parts(value: object, seen: dict[int, object]) -> Iterator[str]:
    inner: list[object] = []
    if isinstance(value, FunctionType | type | ModuleType):
        if id(value) in seen:
            return
        seen[id(value)] = value
        home = sys.modules.get(getattr(value, "__module__", value.__name__))
        name, file = getattr(home, "__name__", ""), getattr(home, "__file__", "") or ""
        if name.startswith("bfm2") or file.startswith(_LIBRARIES) or name == "builtins":
            yield from (name, value.__name__, code_digest(name))
        elif isinstance(value, ModuleType):
            yield _syntax(Path(file))[0] if file.endswith(".py") else name
        elif isinstance(value, type):
            members = [m for n, m in vars(value).items() if n[0] != "_" or callable(m)]
            unwrapped = (getattr(m, "fget", getattr(m, "__func__", m)) for m in members)
            inner = [*value.__bases__, *unwrapped]
        else:
            yield from _bytecode(value.__code__, value.__doc__)
            inner = [value.__globals__.get(name) for name in _names(value.__code__)]
            inner += [value.__defaults__, value.__kwdefaults__]
        if isinstance(value, FunctionType):
            inner += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, partial):
        inner = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        inner = [value.__func__, value.__self__]
    elif isinstance(value, dict | list | tuple):
        yield str(len(value))
        inner = [*value.items()] if isinstance(value, dict) else [*value]
    elif hasattr(value, "detach"):  # The pickle of a tensor holds its address.
        inner = [value.detach().cpu().double().numpy()]
    elif callable(value) and getattr(value, "__dict__", None):
        inner = [type(value), vars(value)]
    else:
        inner = [type(value)]
        try:
            yield joblib.hash(value)
        except Exception:  # Such as an open file: it cannot be told from another.
            yield repr(value)
    for part in inner:
        yield from _parts(part, seen)


def _bytecode(code: CodeType, docstring: str | None) -> Iterator[str]:
    """A lambda, or a function typed at a prompt, has no source to parse."""
    yield code.co_code.hex() + " ".join(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bytecode(constant, None)
        elif docstring is None or constant is not docstring:
            yield joblib.hash(constant)


def _names(code: CodeType) -> list[str]:
    nested = (c for c in code.co_consts if isinstance(c, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]
