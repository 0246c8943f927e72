"""Text as Markdown."""

import re


def escape_markdown(text: str) -> str:
    """Return Markdown that displays `text` literally, as part of one paragraph."""
    # A colon can start an emoji or a link only if a character follows it directly.
    return re.sub(r"[\\`*_\[\]<>|&@#$~]|:(?=\S)", r"\\\g<0>", " ".join(text.split()))
