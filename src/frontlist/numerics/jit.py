"""The decorators for compiled code."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# These two flags let sums vectorise, and unlike full fastmath they keep NaN checks working.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}


def inlined(function: Function) -> Function:
    """Compile a step of a kernel into its callers. It cannot allocate, or be called from Python.

    It does no reference counting, which for a tuple of arrays costs more than the arithmetic.
    """
    compile_ = numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compile_(function))


def kernel(function: Function) -> Function:
    """Compile `function` on first use, keep the result on disk, and release the GIL.

    Kernels are serial. Callers spread them over plain threads, which, unlike numba's threading
    layers, survive both a fork and concurrent callers.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    configured = numba.config.CACHE_DIR
    root = Path(configured or user_cache_path("frontlist"))
    numba.config.CACHE_DIR = os.fspath(root / _source_digest(function.__module__))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # Nowhere is writable, so each process compiles for itself.
    finally:
        numba.config.CACHE_DIR = configured
    return cast(Function, compiled)


@cache
def _source_digest(module_name: str) -> str:
    """Hash a module and the modules it calls, as numba misses edits to helpers in other files."""
    module = sys.modules[module_name]
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes())
    sources = {getattr(value, "__module__", None) or "" for value in vars(module).values()}
    for source in sorted(sources - {module_name}):
        if source.startswith("frontlist."):
            digest.update(_source_digest(source).encode())
    return digest.hexdigest()[:16]
