"""The --text option of the tutorials on language models, and the text that they use without it."""

import argparse
import re
from pathlib import Path
from pydoc_data.topics import topics


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        type=_contents,
        metavar="FILE",
        help="a UTF-8 text; by default Python's language reference, which comes with Python",
    )


def _contents(name: str) -> str:
    try:
        return Path(name).read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def split(text: str | None) -> tuple[str, str]:
    """Return nine tenths of the text to train on, and the last tenth to hold out."""
    if text is None:
        # Python's topics overlap. Each paragraph counts once, so that none is on both sides.
        paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
        prose = (" ".join(part.split()) for part in paragraphs if re.match(r"\s*[A-Z][a-z]", part))
        text = "\n".join(dict.fromkeys(prose))
    cut = len(text) * 9 // 10
    return text[:cut], text[cut:]
