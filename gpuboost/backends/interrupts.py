"""Ctrl-C ends a fit wherever it lands, and leaves nothing behind for the next one."""

import _thread
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from gpuboost.backends import select

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def interruptible(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For the calls that start long work.

    Python ignores an exception in a finaliser, such as a `__del__` or a weak reference's callback,
    and a fit runs thousands of those. While `function` runs, such a Ctrl-C is sent again.
    """

    @wraps(function)
    def run(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if threading.current_thread() is not threading.main_thread():  # only it gets signals
            return function(*arguments, **options)
        earlier_hook = sys.unraisablehook
        try:
            sys.unraisablehook = partial(_resend_interrupts, earlier_hook)
            return function(*arguments, **options)
        except KeyboardInterrupt as interrupt:
            _finish_transfers()
            # A notebook keeps the last traceback, whose frames would hold on to the GPU's arrays.
            traceback.clear_frames(interrupt.__traceback__)
            raise
        finally:
            sys.unraisablehook = earlier_hook

    return run


class _InterruptWhenDropped:
    """Sent from Python code inside the hook, the interrupt would land there and be lost again."""

    __del__ = staticmethod(_thread.interrupt_main)


def _resend_interrupts(earlier_hook: Callable[[Any], object], ignored: Any) -> object:
    if issubclass(ignored.exc_type, KeyboardInterrupt):
        return _InterruptWhenDropped()
    return earlier_hook(ignored)


def _finish_transfers() -> None:
    """Their buffers are about to return to the pools."""
    for backend in list(select.gpus.opened.values()):
        with suppress(RuntimeError):  # a GPU that has failed, or a forked parent's
            backend.synchronize()
            backend.release()
