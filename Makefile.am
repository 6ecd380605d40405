# SPDX-License-Identifier: BSD-3-Clause
# The module and its tools are installed; tests and benchmarks are only built.

ACLOCAL_AMFLAGS = -I m4

SUBDIRS = src/uct/cuda_ipc_safe src/tools

if BUILD_TESTS
SUBDIRS += test/sim
if HAVE_GTEST
SUBDIRS += test/contract test/gtest
endif
SUBDIRS += test/unit test/apps test/tools test/fuzz bench
endif

EXTRA_DIST = LICENSE autogen.sh environment.yml contrib docs test/abi test/clients test/bench

AM_DISTCHECK_CONFIGURE_FLAGS = --with-ucx=$(UCX_PREFIX) \
                               --with-cuda=$(CUDA_INCLUDEDIR)/..
