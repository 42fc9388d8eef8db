"""Passes on a script's standard error as it comes, and keeps the end of it for an explanation."""

import contextlib
import fcntl
import os
import select
import sys
import termios

assert sys.platform != "win32"

_KEPT_BYTES = 256 << 10
_STDOUT = 1
_STDERR = 2


class StderrRelay:
    """A pseudo-terminal if standard error is a terminal, so that progress bars stay alive, and else a pipe."""

    def __init__(self) -> None:
        self.reader, self.writer = _channel()
        self.open = True
        self._kept = bytearray()
        os.set_blocking(self.reader, False)
        self.resize()

    @property
    def tail(self) -> bytes:
        return bytes(self._kept[-_KEPT_BYTES:])

    @property
    def shares_stdout(self) -> bool:
        """Whether both streams go to one place. Then both take the relay, so that their lines stay in order."""
        try:
            return os.path.sameopenfile(_STDOUT, _STDERR)
        except OSError:
            return False

    def resize(self) -> None:
        """Give the pseudo-terminal the size of the real one."""
        with contextlib.suppress(OSError):
            if self.open:
                size = fcntl.ioctl(_STDERR, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self.reader, termios.TIOCSWINSZ, size)

    def pump(self) -> bool:
        """Pass on one piece, and tell whether there was one."""
        try:
            piece = os.read(self.reader, 1 << 16)
            self._kept += piece
            if len(self._kept) > 2 * _KEPT_BYTES:
                del self._kept[:-_KEPT_BYTES]
            _write(piece)
        except BlockingIOError:
            return False
        except OSError:  # the script has closed its terminal, or nobody reads ours and the script must notice
            piece = b""
        if not piece:
            self.close()
        return bool(piece)

    def close(self) -> None:
        """Stop reading. It may be called again."""
        if self.open:
            self.open = False
            os.close(self.reader)


def _channel() -> tuple[int, int]:
    if os.isatty(_STDERR):
        with contextlib.suppress(OSError):  # some containers have no /dev/pts
            reader, writer = os.openpty()
            modes = termios.tcgetattr(writer)
            modes[1] &= ~termios.OPOST  # the real terminal translates line ends
            termios.tcsetattr(writer, termios.TCSANOW, modes)
            return reader, writer
    return os.pipe()


def _write(piece: bytes) -> None:
    while piece:
        try:
            piece = piece[os.write(_STDERR, piece) :]
        except BlockingIOError:
            select.select([], [_STDERR], [])
