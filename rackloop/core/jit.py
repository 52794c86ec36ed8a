"""Compiling kernels with numba, cached on disk.

A module that says `WRAPAROUND = False` does without the test for a negative index, which is a fifth
of a parser's time. Such an index is then out of bounds.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import ir, rewrites, types
from numba.core.caching import FunctionCache
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys
from numba.core.types.containers import BaseTuple, Tuple

from rackloop.core.user_folders import user_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# numba has one setting for the folder, and threads may import modules at the same time.
_choosing_folder = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing: its caller passes every array in.

    That lets numba leave out reference counts, which cost more than a small kernel's work.
    Kernels release the GIL, and divide by zero as numpy does.
    """
    return _compile(function)


def inlined(function: Function) -> Function:
    """A step of a kernel, merged into its callers. Python cannot call it."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache first loads the whole compiler and scipy, which takes a quarter second.

    It also fails the call when a file is damaged or the disk is full.
    """

    def load_overload(self, signature: object, context: object) -> object:
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # whatever unpickling makes of a file that a power cut left unfinished
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        # It reads the index first, which a full disk may have kept damaged.
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            self._save_overload(signature, compiled)


@rewrites.register_rewrite("after-inference")
class _NoWraparound(rewrites.Rewrite):  # type: ignore[misc]
    """Has array indexes taken as unsigned."""

    def match(self, function: Any, block: Any, _types: Any, signatures: Any) -> bool:
        if function.func_id.func.__globals__.get("WRAPAROUND") is False:
            for node in [*block.find_exprs("getitem"), *block.find_insts(ir.SetItem)]:
                array, index, *value = signatures[node].args
                if isinstance(array, types.Array):
                    unsigned = array, _unsigned(index), *value
                    signatures[node] = signatures.pop(node).replace(args=unsigned)
        return False  # the block itself stays as it is


def _unsigned(index: Any) -> Any:
    if isinstance(index, BaseTuple):
        return Tuple([_unsigned(each) for each in index])
    return types.uintp if isinstance(index, types.Integer) else index


def _share_versions(compiled: Any) -> None:
    """numba types a caller's counter by its first value too, and would compile for that as well."""
    template_for = compiled.get_call_template

    def general(kind: Any) -> Any:
        starts_a_count = isinstance(kind, types.IntegerLiteral) and abs(kind.literal_value) <= 1
        return kind.literal_type if starts_a_count else kind

    compiled.get_call_template = lambda kinds, named: template_for([*map(general, kinds)], named)


def _compile(function: Function, **options: bool) -> Function:
    with _choosing_folder:
        numba.config.CACHE_DIR = str(_cache_folder() / _fingerprint(function.__globals__))
        compiled = numba.njit(
            nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options
        )(function)
        compiled._cache = _QuickCache(function)
        _share_versions(compiled)
        numba.config.CACHE_DIR = os.environ.get("NUMBA_CACHE_DIR", "")
    return cast(Function, compiled)


def unwritable_cache() -> Path | None:
    """The folder that should keep the kernels for the next start, if it cannot."""
    return None if _cache_folder() == _wanted_folder() else _wanted_folder()


@functools.cache
def _wanted_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_folder("cache"))


@functools.cache
def _cache_folder() -> Path:
    folder = _wanted_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        # Private and not reused: the cache holds code, so it cannot have a guessable name.
        folder = Path(tempfile.mkdtemp(prefix="rackloop-kernels-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _fingerprint(names: dict[str, Any]) -> str:
    """A digest of what a module compiles in from other files, whose changes numba overlooks."""
    digest = hashlib.blake2b(f"{numba.config.BOUNDSCHECK}".encode(), digest_size=6)
    for name, value in names.items():
        if name.isupper() and isinstance(value, int):
            digest.update(f"{name}={value}".encode())
        elif isinstance(value, numba.core.dispatcher.Dispatcher | _Intrinsic):
            home = value.__module__
            if home != names["__name__"]:
                digest.update(_module_fingerprint(home))
    return digest.hexdigest()


@functools.cache
def _module_fingerprint(name: str) -> bytes:
    names = vars(sys.modules[name])
    return Path(names["__file__"]).read_bytes() + _fingerprint(names).encode()
