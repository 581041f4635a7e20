"""Errors of Python's own kinds that `except XGBoostError`, which is ValueError, catches too."""

from collections.abc import Iterator
from contextlib import contextmanager


class ParameterTypeError(TypeError, ValueError):
    """A parameter's value is of the wrong type."""


class OutOfMemoryError(MemoryError, ValueError):
    """The GPU has no room."""


class FileError(OSError, ValueError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    pass


class FolderError(FileError, IsADirectoryError):
    pass


class FilePermissionError(FileError, PermissionError):
    pass


_FILE_ERRORS: dict[type[OSError], type[FileError]] = {
    FileNotFoundError: MissingFileError,
    IsADirectoryError: FolderError,
    PermissionError: FilePermissionError,
    OSError: FileError,
}


@contextmanager
def file_errors() -> Iterator[None]:
    """Raise the block's errors about files as `FileError`."""
    try:
        yield
    except OSError as error:
        if (kind := _FILE_ERRORS.get(type(error))) is None:
            raise
        details = (error.errno, error.strerror, error.filename) if error.filename else error.args
        raise kind(*details) from None
