"""Which CUDA packages are installed, whether they agree, and the command that makes them agree.

It reads their metadata only, since a mismatched CuPy cannot be imported.
"""

import re
from dataclasses import dataclass
from importlib import metadata

DISTRIBUTION = "gpuboost-trees"
NEWEST_CUDA = 13

CUPY_BUILDS = {"cupy-cuda11x": 11, "cupy-cuda12x": 12, "cupy-cuda13x": 13, "cupy": None}
BINDINGS = "cuda-bindings"
NVRTC_12, NVRTC_13 = "nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc"
CUDA_13_PARTS = (NVRTC_13, "nvidia-cuda-runtime")
# Libraries that pin CUDA packages of their own, so that ours must follow them.
NEIGHBOURS = ("torch", "cudf-cu12", "cudf-cu13")


@dataclass(frozen=True)
class Packages:
    versions: dict[str, str]  # of those that are installed
    neighbours: dict[str, int]  # the major CUDA version that each was built for

    @classmethod
    def installed(cls) -> "Packages":
        versions, neighbours = {}, {}
        for name in (*CUPY_BUILDS, BINDINGS, NVRTC_12, *CUDA_13_PARTS, *NEIGHBOURS):
            for found in metadata.distributions(name=name):
                versions[name] = found.version
                pinned = re.search(r"-cu(\d\d)\b", " ".join([name, *(found.requires or ())]))
                if pinned and name in NEIGHBOURS:
                    neighbours[name] = int(pinned[1])
                break  # the first on the path is the one that is imported
        return cls(versions, neighbours)

    def __str__(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items()) or "none"

    def fault(self, driver_cuda: int) -> str | None:
        """Why these cannot work with a driver for that major version of CUDA, if it shows."""
        builds = self._cupy_builds()
        if not builds:
            return "CuPy is not installed"
        if len(builds) > 1:
            return f"{' and '.join(builds)} are both installed, and overwrite each other"
        build, cuda = builds[0], CUPY_BUILDS[builds[0]]
        if cuda and cuda > driver_cuda:
            return f"{build} needs a driver for CUDA {cuda}, and this one is for CUDA {driver_cuda}"
        if cuda and self._bindings_cuda() not in (None, cuda):
            return f"{build} does not match {BINDINGS} {self.versions[BINDINGS]}"
        if NVRTC_13 in self.versions and driver_cuda < 13:
            return (
                f"CuPy compiles with {NVRTC_13} {self.versions[NVRTC_13]}, whose kernels a driver "
                f"for CUDA {driver_cuda} cannot load"
            )
        return None

    def cure(self, driver_cuda: int) -> str:
        """The steps to a working install, as a sentence."""
        cuda = min(driver_cuda, NEWEST_CUDA, *self.neighbours.values())
        cuda = max(cuda, 12)  # there is no extra for older ones
        unwanted = self._cupy_builds()
        if self._bindings_cuda() not in (None, cuda):
            unwanted.append(BINDINGS)
        if cuda < 13:
            unwanted += [name for name in CUDA_13_PARTS if name in self.versions]
        removal = f"pip uninstall -y {' '.join(unwanted)} && " if unwanted else ""
        command = f'`{removal}pip install "{DISTRIBUTION}[cuda{cuda}]"`'
        others = [name for name, built_for in self.neighbours.items() if built_for != cuda]
        if others:
            return (
                f"Replace {' and '.join(others)} with a build for CUDA {cuda}, then run {command}."
            )
        return f"Run {command}."

    def _cupy_builds(self) -> list[str]:
        return [name for name in CUPY_BUILDS if name in self.versions]

    def _bindings_cuda(self) -> int | None:
        return int(self.versions[BINDINGS].split(".")[0]) if BINDINGS in self.versions else None
