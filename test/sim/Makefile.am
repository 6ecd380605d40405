# SPDX-License-Identifier: BSD-3-Clause
# The simulated driver. It is never installed: contrib/sim runs it from here.

noinst_LTLIBRARIES = libcuda.la libnvidia-ml.la

AM_CPPFLAGS = $(CUDA_CPPFLAGS)

# Without -rpath, libtool makes no shared library that it will not install.
shared = -rpath /nowhere -no-undefined -Wl,-z,nodelete

libcuda_la_SOURCES = \
    address.c alloc.c batch.c caller.c calls.h capture.c context.c controls.c \
    copy.c cudasim.h device.c entry.c event.c handle.c identity.h ipc.c \
    kernel.c kernels.h loader.c malloc.c memory.h module_kernel.c object.c \
    pointer.c pool.c \
    queue.c queue.h region.c report.c rules.c settings.c share.c sim.h \
    stream.c table.h vmm.c world.c world.h
# With LTO, code that only the hookable entry points jump to could be renamed.
libcuda_la_CFLAGS = $(BASE_CFLAGS) -fvisibility=hidden -fno-lto
# As in the real driver, cuGetProcAddress must not hand out interposed symbols.
libcuda_la_LDFLAGS = $(shared) -version-number 1 -Wl,-Bsymbolic

# Builds of UCX want libcudart.so.11.0, .12 or .13, and bind its symbols by that
# name. Every process under contrib/sim loads them, so they have no sanitizer.
# libtool cannot keep several versions of one library in a directory.
runtimes = .libs/libcudart.so.11.0 .libs/libcudart.so.12 .libs/libcudart.so.13
noinst_DATA = $(runtimes)
CLEANFILES = $(runtimes)

$(runtimes): cudart.c
	@$(MKDIR_P) .libs && rm -f $@
	$(AM_V_CCLD)$(CC) $(AM_CPPFLAGS) $(CPPFLAGS) $(WARN_CFLAGS) $(CFLAGS) \
	    -DRUNTIME_MAJOR=$$(echo $(@F) | cut -d. -f3) \
	    -fPIC -shared -Wl,-soname,$(@F) -Wl,--default-symver $(LDFLAGS) \
	    -o $@ $(srcdir)/cudart.c -ldl

libnvidia_ml_la_SOURCES = identity.h nvml.c nvml_api.h
libnvidia_ml_la_CFLAGS = $(BASE_CFLAGS)
libnvidia_ml_la_LDFLAGS = $(shared) -version-number 1
libnvidia_ml_la_LIBADD = -ldl

if HAVE_MPI
noinst_PROGRAMS = alltoall
$(noinst_PROGRAMS): CC = $(MPICC)
endif

alltoall_CFLAGS = $(WARN_CFLAGS)
alltoall_LDFLAGS = -no-install $(UCX_LDFLAGS) -Wl,--no-as-needed
alltoall_LDADD = $(UCP_LIBS) -L$(CUDA_INCLUDEDIR)/../lib/stubs -lcuda

EXTRA_DIST = cudart.c test-launcher.sh test-stock.sh
