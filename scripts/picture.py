"""Draws what commands print as an SVG, for the README.

    python scripts/picture.py docs/terminal.svg "CAPTION" "gpudoctor" "gpudoctor install torch"

Each command really runs, in a terminal emulator (`pip install pyte`), and a question that defaults to yes is
answered. If the machine is simulated, say so in the caption.
"""

import argparse
import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterator
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

COLUMNS = 100
ROWS = 200
CELL_WIDTH = 7.8
LINE_HEIGHT = 18
MARGIN = 16
COLOURS = {"red": "#ff7b72", "green": "#7ee787", "brown": "#e3b341", "blue": "#79c0ff", "cyan": "#76e3ea"}
PLAIN = "#e6edf3"
BACKGROUND = "#161b22"
FAINT = "#9198a1"


def play(command: str, screen: pyte.Screen) -> None:
    """Run a command in a pseudo-terminal, and feed its prompt and its output to the screen."""
    stream = pyte.ByteStream(screen)
    stream.feed(f"\x1b[36m$\x1b[0m \x1b[1m{command}\x1b[0m\r\n".encode())
    controller, terminal = os.openpty()
    variables = {**os.environ, "TERM": "xterm", "COLUMNS": str(COLUMNS), "LINES": str(ROWS)}
    with subprocess.Popen(
        shlex.split(command), stdin=terminal, stdout=terminal, stderr=terminal, env=variables
    ):
        os.close(terminal)
        with contextlib.suppress(OSError):  # a pseudo-terminal ends with EIO
            while chunk := os.read(controller, 65536):
                stream.feed(chunk)
                if screen.display[screen.cursor.y].rstrip().endswith("[Y/n]"):
                    os.write(controller, b"y\n")
    os.close(controller)
    stream.feed(b"\r\n")


def spans(screen: pyte.Screen, row: int) -> Iterator[str]:
    """Yield the SVG of each run of cells in a row that share a style."""
    length = len(screen.display[row].rstrip())
    cells = [screen.buffer[row][column] for column in range(length)]
    for (colour, bold), run in groupby(cells, lambda cell: (cell.fg, cell.bold)):
        attributes = ""
        if colour in COLOURS:
            attributes += f' fill="{COLOURS[colour]}"'
        if bold:
            attributes += ' font-weight="bold"'
        text = escape("".join(cell.data for cell in run), quote=False)
        if attributes:
            yield f"<tspan{attributes}>{text}</tspan>"
        else:
            yield text


def drawing(screen: pyte.Screen, caption: str) -> str:
    """Return the SVG of the screen, under a caption."""
    lines = [f'<tspan fill="{FAINT}">{escape(caption)}</tspan>', ""]
    for row in range(screen.cursor.y - 1):
        lines.append("".join(spans(screen, row)))
    texts = []
    for number, line in enumerate(lines):
        if line:
            baseline = MARGIN + 13 + number * LINE_HEIGHT
            texts.append(f'<text x="{MARGIN}" y="{baseline}" xml:space="preserve">{line}</text>\n')

    width = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="12.9" fill="{PLAIN}">\n'
        f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>\n{"".join(texts)}</svg>\n'
    )


def main() -> None:
    """Run the commands, and write the picture."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("caption")
    parser.add_argument("commands", nargs="+")
    options = parser.parse_args()
    screen = pyte.Screen(COLUMNS, ROWS)
    for command in options.commands:
        play(command, screen)
    options.file.write_text(drawing(screen, options.caption), encoding="utf-8")


if __name__ == "__main__":
    main()
