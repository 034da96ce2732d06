"""The decorators that compile functions with numba, and the cache of compiled code."""

import ast
import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    InTreeCacheLocator,
)

F = TypeVar("F", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]

_jit = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)

KERNELS: list[Any] = []
"""Every kernel that has been imported."""


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. The kernel runs without the GIL."""
    return _compiled(function, nogil=True)


def short_kernel(function: F) -> F:
    """Like `kernel`, but keep the GIL: a busy thread that took it would hold it far longer."""
    return _compiled(function, nogil=False)


def inlined(function: F) -> F:
    """Compile a step of a kernel into its callers. It can't allocate, and Python can't call it.

    Without numba's runtime it counts no references to its arrays, which takes atomic instructions
    and can be most of a loop's time.
    """
    return cast(F, _jit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False))


def is_compiled(kernel: Any) -> bool:
    """Whether a kernel has code for this processor, in memory or on disk."""
    if kernel.signatures or not isinstance(kernel._cache, _Cache):
        return bool(kernel.signatures)
    return bool(kernel.targetctx.codegen().magic_tuple() in kernel._cache._cache_file.targets())


def can_save(kernel: Any) -> bool:
    """Whether there is a writable folder for a kernel's code."""
    cache = kernel._cache
    return isinstance(cache, _Cache) and not isinstance(cache._impl.locator, _ReadOnlyPackage)


def _compiled(function: F, *, nogil: bool) -> F:
    # numba notices a change only in the kernel's own file, though it compiles in code and
    # constants from others. It names the cached file after the function.
    function.__qualname__ += f"_{_fingerprint(Path(inspect.getfile(function)))[:8]}"
    if numba.config.BOUNDSCHECK:  # Nor does it tell checked code from unchecked.
        function.__qualname__ += "_checked"
    compiled = _jit(function, nogil=nogil)
    with suppress(RuntimeError):  # It has no source file, so each start compiles anew.
        compiled._cache = _Cache(function)
    KERNELS.append(compiled)
    return cast(F, compiled)


class _ReadOnlyPackage(InTreeCacheLocator):  # type: ignore[misc]
    """The last resort, where no folder is writable: code that came with the package still loads."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _ReadOnlyPackage)


class _Cache(FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        naming = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, *naming)
        in_package = str(Path(inspect.getfile(function)).with_name("__pycache__"))
        if in_package != self.cache_path:
            self._cache_file.fallback = _CheckedFiles(in_package, *naming)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """numba's cache files, where a damaged one counts as missing and so is written again.

    numba doesn't sync them, so a power cut can leave one empty or with holes. Damaged machine code
    would crash the process, so each entry has a checksum. Unpickling garbage can raise anything.
    """

    fallback: "_CheckedFiles | None" = None
    """Where else to look: among code that was compiled into the package, as in an image."""

    def targets(self) -> list[object]:
        """The processor of each entry."""
        own = [key[1] for key in self._load_index()]
        return own + self.fallback.targets() if self.fallback else own

    def save(self, key: object, code: object) -> None:
        entry = self._dump((key, code))
        # A full disk, or a hole in the index where a file's name was, costs only time.
        with suppress(OSError, ValueError):
            super().save(key, (hashlib.sha256(entry).digest(), entry))

    def load(self, key: object) -> object:
        with suppress(Exception):
            checksum, entry = super().load(key)
            if checksum == hashlib.sha256(entry).digest():
                saved_key, code = pickle.loads(entry)
                if saved_key == key:
                    return code
        return self.fallback and self.fallback.load(key)

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


@cache
def _fingerprint(path: Path) -> str:
    """Hash a source file and every file of this package that it imports, directly or not."""
    files = [path]
    for file in files:
        files += [imported for imported in _imported_files(file) if imported not in files]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def _imported_files(path: Path) -> list[Path]:
    """List the files of this package that a source file imports."""
    stems = sorted(set(_import_targets(ast.parse(path.read_bytes()), path)))
    ours = [stem for stem in stems if stem.is_relative_to(_ROOT / "worker")]
    files = [file for stem in ours for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return [file for file in files if file.is_file()]


def _import_targets(node: ast.AST, path: Path) -> Iterator[Path]:
    """Yield the path, without ".py", of each module that the statements in `node` may import."""
    if isinstance(node, ast.Import):
        yield from (_ROOT.joinpath(*alias.name.split(".")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = path.parents[node.level - 1] if node.level else _ROOT
        module = start.joinpath(*(node.module or "").split("."))
        yield from (module, *(module / alias.name for alias in node.names))
    elif not isinstance(node, ast.expr):  # Most nodes are in expressions, which import nothing.
        for child in ast.iter_child_nodes(node):
            yield from _import_targets(child, path)
