# SPDX-License-Identifier: BSD-3-Clause
"""Fills the wheel with what `make install` installs.

The wheel holds no Python. pip puts its files in the environment's bin, lib and
share, where the command finds its parts as in any other prefix.
"""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = ("autogen.sh", "configure.ac", "Makefile.am", "VERSION")
SOURCE_FOLDERS = ("m4", "src", "test", "bench", "packaging")


def locate(package: str, folder: str) -> str:
    return str(distribution(package).locate_file(folder))


def install(root: Path, scratch: Path) -> Path:
    """Builds in a copy, so that a configured checkout is left as it is."""
    source, prefix = scratch / "source", scratch / "prefix"
    leftovers = shutil.ignore_patterns("*.o", "*.lo", "*.la", ".libs", ".deps")
    for folder in SOURCE_FOLDERS:
        shutil.copytree(root / folder, source / folder, ignore=leftovers)
    for file in SOURCES:
        shutil.copy(root / file, source)

    configure = [
        "./configure",
        "--disable-tests",
        "--disable-dependency-tracking",
        f"--prefix={prefix}",
        f"--libdir={prefix}/lib",
        f"--with-ucx={locate('libucx-cu12', 'libucx')}",
        "--with-cuda="
        + locate("nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime"),
    ]
    # That UCX is gone after the build, so no run path may name it.
    make = ["make", f"-j{os.cpu_count()}", "install-strip", "UCX_LDFLAGS="]
    for command in (["sh", "autogen.sh"], configure, make):
        subprocess.run(command, cwd=source, check=True)
    return prefix


class AutotoolsHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        prefix = install(Path(self.root), Path(self.scratch.name))

        platform = sysconfig.get_platform().replace("-", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {
            str(prefix / "bin/ucx-cuda-safe"): "ucx-cuda-safe"
        }
        # `pip install --target` drops all of lib, so the command has a second
        # place to look.
        shutil.copytree(
            prefix / "lib/ucx-cuda-safe", prefix / "libexec/ucx-cuda-safe"
        )
        # Not lib/ucx: a UCX in the same environment would load the module
        # into every program.
        build_data["shared_data"] = {
            str(file): str(file.relative_to(prefix))
            for pattern in ("lib*/ucx-cuda-safe/*", "share/man/man1/*")
            for file in prefix.glob(pattern)
        }
