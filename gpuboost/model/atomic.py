"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from gpuboost.runtime.errors import file_errors

FilePath: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A new file to write, which takes the place of `path` only if the block succeeds."""
    with file_errors():
        target = Path(path).expanduser()
        if target.is_dir():
            raise IsADirectoryError(f"cannot write {path}: it is a folder")
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            yield target
            return
        target = target.resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
        temporary = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: FilePath, content: bytes | bytearray) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
