# SPDX-License-Identifier: BSD-3-Clause
# host_work counts on the simulated driver, with the measuring program's ranks
# and transfers. bench/run starts both and judges what they answer.

AM_CPPFLAGS = -I$(top_srcdir)/test/sim -I$(top_srcdir)/src \
              -I$(top_srcdir)/src/uct/cuda_ipc_safe \
              $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS)

include ../src/tools/measure/Makefile.inc

noinst_PROGRAMS   = host_work
host_work_SOURCES = src/host_work.c src/link.c src/link.h \
                    $(harness_sources) $(route_sources) ../src/tools/util.c
# Flags of its own give the shared files objects of their own.
host_work_CFLAGS  = $(AM_CFLAGS)
host_work_LDFLAGS = -no-install -export-dynamic $(UCX_LDFLAGS)
host_work_LDADD   = $(UCP_LIBS) -ldl

EXTRA_DIST = run ruff.toml lib
