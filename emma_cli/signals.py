"""Make Ctrl-C and SIGTERM stop a command, wherever in its work they land."""

import _thread
import signal
import sys
import threading

_RESEND_AFTER_S = 0.05


class Terminated(KeyboardInterrupt):
    """SIGTERM, as from a scheduler or `timeout`. It tidies up as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated


def stop_on_signals() -> None:
    """Raise `Terminated` on SIGTERM, and send an interrupt again if Python drops it.

    Python drops what is raised in a finalizer or in a callback from C, and threadpoolctl runs such callbacks
    before every job. The interrupt is sent later, since one raised inside the hook would be dropped too.
    """
    report = sys.unraisablehook

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        if not issubclass(dropped.exc_type, KeyboardInterrupt):
            report(dropped)
            return
        number = signal.SIGTERM if dropped.exc_type is Terminated else signal.SIGINT
        timer = threading.Timer(_RESEND_AFTER_S, _thread.interrupt_main, [number])
        timer.daemon = True
        timer.start()

    signal.signal(signal.SIGTERM, _terminate)
    sys.unraisablehook = resend
