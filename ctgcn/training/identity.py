"""A hash of a value that covers the code it would run, so that edited code gets a new one.

It is the same in any process. A user's own functions and classes are read: their bytecode,
defaults and closures, and the globals that they name. An installed library counts by its version
and the file concerned; ctgcn by the source of the module and of all that it imports.
"""

import dataclasses
import dis
import hashlib
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ctgcn.data.hashing import file_checksum

PACKAGE = Path(__file__).parents[1]
LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
# What these make is hashed as arrays, so a change to a reader need not retrain a network.
READERS = ("ctgcn.data", "ctgcn.imaging", "ctgcn.errors")
# What Python, Flax and scikit-learn note on a class or an instance, in ways that vary between runs.
BOOKKEEPING = re.compile(r"__(?!(call|init|post_init|getitem)__).*|_(abc_impl|state|id|parent_ref)")


_file_hash = cache(file_checksum)  # as it was when first seen, since that is the code that runs


def source_hash(files: Iterable[Path]) -> str:
    return hashlib.sha256("".join(map(_file_hash, sorted(files))).encode()).hexdigest()


@cache
def _own_source(module: str) -> str:
    found, waiting = set[Path](), [module]
    while waiting:
        name = waiting.pop()
        place = PACKAGE.joinpath(*name.split(".")[1:])
        file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
        if file.exists() and file not in found and not name.startswith(READERS):
            found.add(file)
            imports = r"from (ctgcn\.[\w.]+) import (\([^)]*|.*)"
            for parent, names in re.findall(imports, file.read_text("utf-8")):
                waiting += [parent, *(f"{parent}.{word}" for word in re.findall(r"\w+", names))]
    return source_hash(found)


def _in_library(file: str) -> bool:
    """Packages may also be borrowed from another environment, through a .pth file or PYTHONPATH."""
    return file.startswith(LIBRARY_FOLDERS) or bool(re.search(r"\W(site|dist)-packages\W", file))


def _installed(module: str, file: str | None = None) -> str | None:
    """What stands for the code of ctgcn or of a library; None if it is the user's own."""
    top = module.partition(".")[0]
    file = file or getattr(sys.modules.get(module), "__file__", None)
    if file and file.startswith(str(PACKAGE)):
        return _own_source(module)
    if file and _in_library(file) and Path(file).is_file():
        return f"{getattr(sys.modules.get(top), '__version__', '')} {_file_hash(file)}"
    return top if top in sys.stdlib_module_names and not (file and Path(file).is_file()) else None


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _steps(function: FunctionType) -> list[dis.Instruction]:
    return [step for code in _all_code(function.__code__) for step in dis.get_instructions(code)]


def _written(function: FunctionType) -> set[str]:
    """The outer variables that a function itself changes: logs and counters, not settings."""
    steps, found = _steps(function), set()
    for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        grown = second.argval in ("append", "add", "extend") and second.opname != "LOAD_CONST"
        # `x[key] = ...` stores at once, and `x[key] += ...` first copies both operands.
        changed = (
            grown or third.opname == "STORE_SUBSCR" or (third.opname, third.arg) == ("COPY", 2)
        )
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF") or (
            changed and step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        ):
            found.add(step.argval)
    return found


def _named_globals(function: FunctionType) -> dict[str, Any]:
    """What a function reads of its own module, and of the user's other modules."""
    steps = _steps(function)
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    words = {name for code in _all_code(function.__code__) for name in code.co_names}
    found = {name: function.__globals__[name] for name in loaded if name in function.__globals__}
    found |= _closure(function)
    for name in _written(function) & found.keys():
        if isinstance(found[name], list | dict | set | int):
            del found[name]
    plain = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(plain, plain[1:], plain[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            # Importing it now keeps the hash the same later.
            with suppress(ImportError, ValueError):
                module = __import__(
                    step.argval, function.__globals__, {}, names.argval, level.argval
                )
                found[f"import {module.__name__}"] = module
    modules = [v for v in found.values() if isinstance(v, ModuleType)]
    for module in modules:  # the list grows by the submodules that are named
        if not _installed(module.__name__):
            members = {name: value for name, value in vars(module).items() if name in words}
            found |= {f"{module.__name__}.{name}": value for name, value in members.items()}
            modules += [
                m for m in members.values() if isinstance(m, ModuleType) and m not in modules
            ]
    return found


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet filled
            found[name] = cell.cell_contents
    return found


def _attributes(value: Any) -> dict[str, Any]:
    names = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__") or ())
    slots = {name: getattr(value, name, None) for name in names}
    found = slots | dict(getattr(value, "__dict__", {}))
    return {name: part for name, part in found.items() if not BOOKKEEPING.fullmatch(name)}


def _parts(value: Any) -> tuple[Any, ...]:
    """What a value that is not plain data is made of."""
    if isinstance(value, FunctionType):
        module, code = value.__globals__.get("__name__", ""), value.__code__
        given = value.__defaults__, value.__kwdefaults__
        if known := _installed(module, code.co_filename):
            # Optax's cosine schedule turns its whole number of steps into a float when first used.
            cells = {k: float(v) if type(v) is int else v for k, v in _closure(value).items()}
            return known, code.co_qualname, code.co_firstlineno, *given, cells
        return code, *given, _named_globals(value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, type):
        known = _installed(value.__module__)
        return (known, value.__qualname__) if known else (value.__bases__, _attributes(value))
    if isinstance(value, ModuleType):
        return value.__name__, _installed(value.__name__)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property | cached_property):
        return (value.fget if isinstance(value, property) else value.func,)
    if dataclasses.is_dataclass(value):
        fields = (f.name for f in dataclasses.fields(value) if f.compare and f.name != "parent")
        return type(value), {name: getattr(value, name, None) for name in fields}
    if hasattr(value, "get_params"):  # scikit-learn
        return type(value), value.get_params(deep=False)
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # jax.jit and its like
        return type(value), getattr(value, "__wrapped__", wrapped), getattr(value, "bwd", None)
    if type(value).__module__.partition(".")[0] in ("logging", "_io", "_thread", "weakref"):
        return (type(value),)
    attributes = _attributes(value)
    return type(value), attributes or re.sub(r" at 0x\w+", "", repr(value))


def _hash(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    if value is None or isinstance(value, str | bytes | int | float | complex | Path | np.dtype):
        return repr(value)
    if id(value) in seen:
        return seen[id(value)][1]
    seen[id(value)] = value, "itself"  # holding the value keeps its id from being used again
    if isinstance(value, Mapping):
        parts = sorted(f"{_hash(k, seen)}:{_hash(v, seen)}" for k, v in list(value.items()))
    elif isinstance(value, set | frozenset):
        parts = sorted(_hash(item, seen) for item in value)
    elif isinstance(value, tuple | list):
        parts = [_hash(item, seen) for item in value]
    elif hasattr(type(value), "__array__") and "key" not in str(getattr(value, "dtype", "")):
        array = np.asarray(value)
        plain = np.array(repr(array.tolist())) if array.dtype.hasobject else array
        content = np.ascontiguousarray(plain).reshape(-1).view(np.uint8).data  # not a copy
        parts = [str(array.dtype), str(array.shape), hashlib.sha256(content).hexdigest()]
    else:
        parts = [_hash(part, seen) for part in _parts(value)]
    found = hashlib.sha256(repr(parts).encode("utf-8", "backslashreplace")).hexdigest()
    seen[id(value)] = value, found
    return found


def identity(value: Any) -> str:
    """The hash of a method, a function, or any value made of such things."""
    return _hash([value], {})
