"""Limits BLAS to one thread, since the thread count changes the order of summation."""

import threading
from contextlib import ContextDecorator, ExitStack
from functools import cache

from threadpoolctl import ThreadpoolController

get_thread_pools = cache(ThreadpoolController)  # Finding the libraries is slow, so do it once.


class SingleThreadLimit(ContextDecorator):
    """A reentrant, process-wide limit that is lifted when its last holder exits."""

    def __init__(self) -> None:
        self.lock, self.holders, self.limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.limit.enter_context(get_thread_pools().limit(limits=1))
            self.holders += 1

    def find_new_libraries(self) -> None:
        """Extend the limit to any BLAS that has been imported since the last search."""
        with self.lock:
            get_thread_pools.cache_clear()
            if self.holders:
                self.limit.enter_context(get_thread_pools().limit(limits=1))

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limit.close()


ONE_BLAS_THREAD = SingleThreadLimit()
