"""Compiles unmodified kernel files for the host, into a cache that processes share."""

import fcntl
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir(), f"gpuboost-emulator-{os.getuid()}")

COMMON_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", f"-I{HERE}"]
KERNEL_FLAGS = [
    *["-O1", "-g1", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"],
    *["-fsigned-char", "-fno-threadsafe-statics", "-fno-plt", "-Werror=return-type"],
    "-fsanitize=thread,bounds,alignment,signed-integer-overflow",
    "-fsanitize=integer-divide-by-zero,shift-exponent,float-cast-overflow",
    "--param=tsan-instrument-func-entry-exit=0",
]

# No macro can turn an array declaration into a pointer.
DYNAMIC_SHARED = re.compile(
    r"extern\s+(?:__align__\(\w+\)\s+)?__shared__\s+(?:__align__\(\w+\)\s+)?([\w ]+?)\s+(\w+)\[\];"
)

# The GPU flushes float32 subnormals but keeps float64's, while x86 has one switch for both.
# So the switch is thrown around each float32 instruction.
FLOAT32_INSTRUCTION = re.compile(
    r"^\t(?:(?:add|sub|mul|div|min|max|sqrt|round|u?comi|cmp\w*)ss|cvtss2sd|cvtsd2ss)\t.*$",
    re.MULTILINE,
)
FLUSHING = r"\tldmxcsr .Lflushing(%rip)\n\g<0>\n\tldmxcsr .Lgradual(%rip)"
FLOAT_MODES = "\t.section .rodata\n.Lflushing: .long 0x9fe0\n.Lgradual: .long 0x1fa0\n"
FLUSHES_SUBNORMALS = platform.machine() == "x86_64"


class CompileError(RuntimeError):
    pass


@cache
def runtime_library():
    def build(target):
        run_compiler(
            "-O2", "-shared", "-fno-semantic-interposition", HERE / "runtime.cpp", "-o", target
        )

    return cached(build, "runtime")


def kernel_library(source, kernel_names):
    source = DYNAMIC_SHARED.sub(r"\1* const& \2 = (\1*&)emulator::dynamic_shared;", source)
    exports = [f"EXPORT_KERNEL({name})" for name in kernel_names]
    text = "\n".join(['#include "cuda.h"', source, '#include "exports.h"', *exports])
    runtime = runtime_library()

    def build(target):
        assembly = run_compiler(*KERNEL_FLAGS, "-S", "-xc++", "-", "-o", "-", text=text)
        if FLUSHES_SUBNORMALS:
            assembly = FLOAT32_INSTRUCTION.sub(FLUSHING, assembly) + FLOAT_MODES
        linking = ["-shared", "-nostartfiles", "-Wl,-z,defs", "-o", target]
        run_compiler(*linking, "-xassembler", "-", "-xnone", runtime, text=assembly)

    return cached(build, text)


def cached(build, key):
    CACHE.mkdir(mode=0o700, exist_ok=True)
    library = CACHE / f"{hashlib.sha256(emulator_text() + key.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        with open(library.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                build(library.with_suffix(".partial"))
                library.with_suffix(".partial").rename(library)
    return library


@cache
def emulator_text():
    files = [*sorted(HERE.glob("*.h")), HERE / "runtime.cpp", Path(__file__)]
    return b"".join(file.read_bytes() for file in files)


def run_compiler(*arguments, text=""):
    command = ["g++", *COMMON_FLAGS, *map(str, arguments)]
    result = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout
