# SPDX-License-Identifier: BSD-3-Clause
# The simulated driver. It is never installed: contrib/sim runs it from here.

noinst_LTLIBRARIES = libcuda.la libcudart.la libnvidia-ml.la

AM_CPPFLAGS = $(CUDA_CPPFLAGS)

# Without -rpath, libtool makes no shared library that it will not install.
shared = -rpath /nowhere -no-undefined -Wl,-z,nodelete

libcuda_la_SOURCES = \
    address.c alloc.c batch.c caller.c calls.h capture.c context.c controls.c \
    copy.c cudasim.h device.c entry.c event.c handle.c identity.h ipc.c \
    loader.c malloc.c memory.h pointer.c pool.c queue.c queue.h region.c \
    report.c rules.c settings.c share.c sim.h stream.c vmm.c world.c world.h
# With LTO, code that only the hookable entry points jump to could be renamed.
libcuda_la_CFLAGS = $(BASE_CFLAGS) -fvisibility=hidden -fno-lto
# As in the real driver, cuGetProcAddress must not hand out interposed symbols.
libcuda_la_LDFLAGS = $(shared) -version-number 1 -Wl,-Bsymbolic

# Every process under contrib/sim loads this one, so it has no sanitizer.
libcudart_la_SOURCES = cudart.c
libcudart_la_CFLAGS = $(WARN_CFLAGS)
libcudart_la_LDFLAGS = $(shared) -version-number 12 \
                       -Wl,--version-script=$(srcdir)/cudart.map
libcudart_la_LIBADD = -ldl

libnvidia_ml_la_SOURCES = identity.h nvml.c
libnvidia_ml_la_CFLAGS = $(BASE_CFLAGS)
libnvidia_ml_la_LDFLAGS = $(shared) -version-number 1
libnvidia_ml_la_LIBADD = -ldl

EXTRA_DIST = cudart.map
