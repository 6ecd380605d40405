# SPDX-License-Identifier: BSD-3-Clause
# Tests of the module's parts that need neither a driver nor a peer.

AM_CPPFLAGS = -I$(top_srcdir)/src/uct/cuda_ipc_safe \
              $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS)
AM_LDFLAGS  = -no-install $(UCX_LDFLAGS)
LDADD       = $(top_builddir)/src/uct/cuda_ipc_safe/libcis.la $(UCX_LIBS) -ldl

noinst_PROGRAMS = structures
EXTRA_DIST      = test-layers.sh test-structures.sh
