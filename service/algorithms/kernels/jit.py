"""Decorators that compile numba kernels, and the location of the kernel cache."""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.extending import intrinsic, overload_method

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


def _compute_cache_directory() -> Path:
    """Return a directory keyed by the source of every module that imports this one.

    numba does not invalidate a cached kernel when a callee in another file changes.
    """
    source_hash = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if b"service.algorithms.kernels.jit" in (source := path.read_bytes()):
            source_hash.update(source)
    cache_root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("valuegrid")
    return Path(cache_root) / f"kernels-{source_hash.hexdigest()[:16]}"


CACHE_DIRECTORY = _compute_cache_directory()
numba.config.CACHE_DIR = str(CACHE_DIRECTORY)

# With reference counting (NRT) off, passing tuples of arrays is free, but kernels cannot allocate.
_JIT_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_JIT_OPTIONS = _JIT_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_registered_method_names: set[str] = set()


def compile_kernel(function: F) -> F:
    """Compile `function` for calls from Python. It releases the GIL, so lease renewal continues."""
    return cast(F, numba.njit(cache=True, nogil=True, **_JIT_OPTIONS)(function))


def compile_inline(function: F) -> F:
    """Compile `function` for inlining into kernels. Python cannot call the result."""
    return cast(F, numba.njit(**_INLINE_JIT_OPTIONS)(function))


def create_intrinsic(get_signature: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns an LLVM IR generator into a function that kernels can call.

    Args:
        get_signature: Maps the numba types of the arguments to the intrinsic's signature.
    """

    def decorator(generate_ir: Callable[..., Any]) -> Any:
        @wraps(generate_ir)
        def resolve_types(_context: Any, *argument_types: Any) -> Any:
            return (
                get_signature(*argument_types),
                lambda _context, builder, _, arguments: generate_ir(builder, *arguments),
            )

        return intrinsic(resolve_types)

    return decorator


def compile_methods(cls: C) -> C:
    """Make the public methods of the NamedTuple `cls` callable, and inlined, in kernels.

    Methods are registered by name for all NamedTuples, so those that share a name must have the
    same signature.
    """
    for name, method in vars(cls).items():
        is_public_method = inspect.isfunction(method) and not name.startswith("_")
        if is_public_method and name not in _registered_method_names:
            _registered_method_names.add(name)
            _register_method(name, method)
    return cls


def _register_method(name: str, prototype: Callable[..., Any]) -> None:
    """Overload the method `name`, with the signature of `prototype`, to dispatch on the class."""

    @wraps(prototype)
    def find_implementation(self: Any, *_: object) -> Any:
        return getattr(self.instance_class, name, None)

    overload_method(
        numba.types.BaseNamedTuple, name, jit_options=_INLINE_JIT_OPTIONS, strict=False
    )(find_implementation)
