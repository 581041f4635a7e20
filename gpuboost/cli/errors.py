"""The library's messages, in the words of the command."""

import re

# The extra that installs each optional package.
EXTRAS = {"matplotlib": "plot", "graphviz": "plot", "onnx": "onnx"}
# Each argument of the library that a message may advise, and the option that stands for it.
OPTIONS = {
    r"allow_rounding=True": "--allow-rounding",
    r"category_names=False": "--category-codes",
    r"calendars=True": "--calendars",
    r"sparse=False": "--dense",
    r"export_xgboost\(path, missing=([^)]+)\)": r"--missing=\1",
    r'device="(\w+)"': r"--device \1",
}


def explained(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        if extra := EXTRAS.get(package):
            return f'This needs {package}: pip install "gpuboost-trees[{extra}]"'
    message = str(error) or type(error).__name__
    for argument, option in OPTIONS.items():
        message = re.sub(argument, option, message)
    return message
