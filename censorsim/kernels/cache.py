"""The cache of compiled kernels on disk."""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys

from censorsim._utils.console import print_notice
from censorsim.kernels.cache_directory import ensure_cache_directory


def get_target_features() -> str:
    """Return the features of the processor that numba compiles for, as "+avx2,-avx512f,..."."""
    features = numba.config.CPU_FEATURES
    return get_host_cpu_features() if features is None else features


@cache
def get_cache_directory() -> Path:
    """Return the cache directory for this exact source, compiler and target processor.

    numba detects edits only to a kernel's defining file, and takes no lock. In this directory every
    writer of a file writes the same code, so jobs on different processors can share a home
    directory.
    """
    target = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name(), get_target_features()
    digest = hashlib.sha256(f"{numba.__version__} {sys.version} {target}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return ensure_cache_directory(digest.hexdigest()[:16])


@cache
def print_compilation_notice() -> None:
    """Tell the user that kernels are being compiled, once per process."""
    print_notice("Compiling kernels for this machine. Later runs reuse them.")


class CacheLocator:
    """Locates entries by content alone, so that installations of the same source share them."""

    @classmethod
    def from_function(cls, _function: Any, _source_file: str) -> "CacheLocator":
        return cls()

    def get_cache_path(self) -> str:
        return str(get_cache_directory())

    def ensure_cache_path(self) -> None:
        get_cache_directory().mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return get_cache_directory().name

    def get_disambiguator(self) -> str:
        return "0"


class CacheFormat(CompileResultCacheImpl):
    """numba's format for a compiled function, in the directory of `CacheLocator`."""

    _locator_classes = (CacheLocator,)


class KernelCache(FunctionCache):
    """A function cache that loads code without initialising the compiler, which slows start-up.

    An unreadable entry is recompiled, and a failure to write an entry is ignored.
    """

    _impl_class = CacheFormat

    def list_files(self) -> list[Path]:
        """Return this kernel's index file and code files."""
        return list(Path(self.cache_path).glob(f"{self._impl.filename_base}.*nb[ic]"))

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # The only part of the initialisation that compiled code needs.
        try:
            compiled = self._load_overload(signature, context)
        except Exception:  # Unpickling a corrupt file can raise almost any exception.
            compiled = None
            for file in self.list_files():
                with suppress(OSError):
                    file.unlink()
        if compiled is None:
            print_compilation_notice()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            self._save_overload(signature, compiled)
