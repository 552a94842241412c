"""The `visoc` command: argument parsing and display, with no logic of its own."""

import io
import os
import signal
import sys

from visoc.base.errors import Error
from visoc.base.progress import showing

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as shells report these signals


def main() -> None:
    from visoc.cli import display
    from visoc.cli.commands import app

    display.install_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not end a run in an ASCII terminal
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        with showing(display.progress):
            app(prog_name="visoc")
    except Error as error:
        display.fail(str(error))
    except MemoryError:
        display.fail("out of memory")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_BROKEN_PIPE)
