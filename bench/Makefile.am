# SPDX-License-Identifier: BSD-3-Clause
# The measuring programs. bench/run starts them and judges what they print.

AM_CPPFLAGS = -I$(top_srcdir)/test/sim -I$(top_srcdir)/src/uct/cuda_ipc_safe \
              $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS)
# libucp must find the uct_iface_open of src/route.c.
AM_LDFLAGS  = -no-install -export-dynamic $(UCX_LDFLAGS)

# The stub only names the symbols; LD_LIBRARY_PATH picks the driver at run time.
LDADD = $(UCP_LIBS) -ldl -L$(CUDA_INCLUDEDIR)/../lib/stubs -lcuda

shared_sources = \
    src/area.c src/area.h \
    src/lane.c src/lane.h \
    src/pair.c src/pair.h \
    src/route.c src/route.h \
    src/workload.c src/workload.h

noinst_PROGRAMS = host_work timed timed_spoiled
host_work_SOURCES = $(shared_sources) src/host_work.c src/link.c src/link.h
timed_SOURCES     = $(shared_sources) src/timed.c src/bare.c src/bare.h
timed_spoiled_SOURCES = $(timed_SOURCES) src/spoil.c

EXTRA_DIST = run ruff.toml lib
