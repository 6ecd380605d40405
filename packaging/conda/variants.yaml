# SPDX-License-Identifier: BSD-3-Clause
# UCX lends its headers; those of any series give the same package.
ucx: ["1.22"]
c_compiler: [gcc]
c_compiler_version: ["15"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
