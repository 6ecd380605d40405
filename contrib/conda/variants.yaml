# SPDX-License-Identifier: BSD-3-Clause
# For another series, pass --variant ucx=1.18 to rattler-build.
ucx: ["1.22"]
c_compiler: [gcc]
c_compiler_version: ["15"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
