# Everything needed to build and check the project. contrib/demo installs the
# lines without a mark, contrib/test adds "test", and .ci/run adds "ci".
name: cuda-ipc-safe
channels:
  - conda-forge
dependencies:
  - ucx=1.22
  - openmpi=5.0
  - cuda-version=12.9
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvml-dev
  - autoconf
  - automake
  - libtool
  - make
  - ccache
  - binutils
  - gcc=15
  # glibc 2.28 lets the GPU bundle run on RHEL 8 and Ubuntu 20.04.
  - sysroot_linux-64=2.28
  - gxx=15  # test
  - gtest=1.18  # test
  - python=3.12  # test
  - pip  # test
  - uv  # test
  - pyelftools=0.32  # test
  - mpi4py  # test
  - patchelf  # test
  # Their verdicts change from release to release, so these are pinned.
  - clang-format=22.1.0  # ci
  - clang-tools=22.1.0  # ci
  - clang=22.1  # ci
  - compiler-rt=22.1  # ci
  - shellcheck=0.11  # ci
  - actionlint=1.7  # ci
  - ruff=0.16  # ci
  - mypy=1.20  # ci
  - valgrind  # ci
