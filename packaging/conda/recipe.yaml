# SPDX-License-Identifier: BSD-3-Clause
# docs/install.md has the commands. Reading VERSION takes --experimental.
package:
  name: ucx-cuda-ipc-safe
  version: ${{ load_from_file("../../VERSION") | trim }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - ./autogen.sh
    - mkdir conda-build && cd conda-build
    - ../configure --prefix="$PREFIX" --with-ucx="$PREFIX" --with-cuda="$PREFIX" --disable-tests
    - make -j"$CPU_COUNT"
    - make install

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - autoconf
    - automake
    - libtool
    - make
  host:
    - ucx ${{ ucx }}.*
    - cuda-version 12.9.*
    - cuda-cudart-dev
  run:
    - ucx >=1.16
  # Only headers are used: the module binds to UCX and the driver at run time.
  ignore_run_exports:
    by_name: [cuda-version, cuda-cudart, ucx]

tests:
  - script:
      - ucx-cuda-safe --version
      - ucx-cuda-safe run -- ucx_info -c | grep UCX_CUDA_IPC_SAFE_CACHE=

about:
  summary: A UCX transport for CUDA IPC that replaces cuda_ipc
  license: BSD-3-Clause
  license_file: LICENSE
