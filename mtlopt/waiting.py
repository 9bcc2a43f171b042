"""Waiting for one long call into a library, in a way that a time limit or Ctrl-C can end.

A factorisation cannot be split or stopped. So it runs on a thread of its own, and the caller looks
at the clock meanwhile. A call that nobody waits for any more runs to its end, and its result is
dropped, so it must write to nothing that others read. It must release the GIL, as NumPy's, SuperLU
and Clarabel do, and `scipy.linalg.lapack` does not.
"""

import atexit
import contextvars
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from mtlopt.clock import check_time

Result = TypeVar("Result")

#: A conic solver can take seconds on a matrix of so many entries.
LONG_ENTRIES = 10_000
_SECONDS_BETWEEN_LOOKS = 0.05
#: The calls that have not returned. BLAS must not be unloaded under them.
under_way: set[Future[Any]] = set()
# The threads that hold an object, and what tells each to free it.
_holders = weakref.WeakKeyDictionary[threading.Thread, SimpleQueue[None]]()


@atexit.register
def _end_threads() -> None:
    """Python would free what they hold from the main thread, and then exit with an error."""
    wait(under_way.copy())
    for thread, released in list(_holders.items()):
        released.put(None)
        thread.join()


def awaited(
    call: Callable[[], Result], is_long: bool, then: Callable[[], object] | None = None
) -> Result:
    """`call()`. If it may be long, it runs on a new thread, which goes on with `then`."""
    if not is_long:
        return call()
    check_time()
    outcome, context = Future[Result](), contextvars.copy_context()  # NumPy's errstate is in it

    def work() -> None:
        under_way.add(outcome)
        try:
            outcome.set_result(context.run(call))
        except BaseException as error:
            outcome.set_exception(error)
        under_way.discard(outcome)
        if then is not None:
            then()

    threading.Thread(target=work, daemon=True).start()
    while not wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
        check_time()
    return outcome.result()


class OnItsThread:
    """Stands for an awaited object that only the thread that made it can free, as SuperLU's are."""

    def __init__(self, make: Callable[[], object]) -> None:
        held, released = list[object](), SimpleQueue[None]()
        self._made = lambda: held[0]  # copies of this object share it
        weakref.finalize(self._made, released.put, None).atexit = False

        def free() -> None:
            released.get()
            held.clear()

        def hold() -> None:
            _holders[threading.current_thread()] = released
            held.append(make())

        awaited(hold, True, free)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_made")(), name)
