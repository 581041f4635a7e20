"""Lines for a person to read. Names from a file cannot move the cursor or break a line."""

import sys


def printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def note(kind: str, message: object) -> None:
    """One line on standard error, such as "error: ..."."""
    print(f"{kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def listed(items: list[str], limit: int = 8) -> str:
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
