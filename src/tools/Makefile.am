# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe, its probe and its preload library. None links with UCX.
# layout.h explains where each is installed.

privatedir  = $(libdir)/ucx-cuda-safe
AM_CPPFLAGS = -I$(top_srcdir)/src/uct/cuda_ipc_safe $(UCX_CPPFLAGS) \
              $(CUDA_CPPFLAGS) -DCIS_PRIVATE_DIR=\"$$(realpath -ms \
              --relative-to='$(bindir)' '$(privatedir)')\"
AM_CFLAGS   = $(BASE_CFLAGS)

include compare/Makefile.inc
include measure/Makefile.inc

bin_PROGRAMS          = ucx-cuda-safe
ucx_cuda_safe_SOURCES = \
	allocators.c allocators.h child.c child.h doctor.c doctor.h layout.c \
	layout.h links.c links.h main.c \
	mpi_choices.c mpi_choices.h observe.c observe.h prometheus.c \
	prometheus.h protocol.h settings.c settings.h status.c status.h survey.c \
	survey.h table.c table.h tls.c tls.h util.c util.h \
	$(compare_sources)
ucx_cuda_safe_LDADD   = -lm
dist_man_MANS         = ucx-cuda-safe.1

private_PROGRAMS            = ucx-cuda-safe-probe
ucx_cuda_safe_probe_SOURCES = probe/start.c util.c $(route_sources)
ucx_cuda_safe_probe_LDADD   = -ldl
# A run path that yields to LD_LIBRARY_PATH: the doctor must meet the UCX that
# a loaded environment module gives to the user's programs.
ucx_cuda_safe_probe_LDFLAGS = $(UCX_LDFLAGS) -Wl,--enable-new-dtags \
	-export-dynamic

module_build        = $(top_builddir)/src/uct/cuda_ipc_safe
private_LTLIBRARIES = libucx_cuda_safe_probe.la libucx_cuda_safe_preload.la

libucx_cuda_safe_probe_la_SOURCES = \
	probe/link.c probe/link.h probe/pattern.c probe/pattern.h \
	probe/nodes.c probe/nodes.h \
	probe/main.c probe/probe.c probe/probe.h probe/system.c probe/system.h \
	probe/transfer.c probe/transfer.h util.c $(measure_sources)
libucx_cuda_safe_probe_la_CFLAGS  = $(AM_CFLAGS)
libucx_cuda_safe_probe_la_LDFLAGS = -module -avoid-version
libucx_cuda_safe_probe_la_LIBADD  = $(module_build)/libsetting.la -ldl

libucx_cuda_safe_preload_la_SOURCES = preload.c
libucx_cuda_safe_preload_la_CFLAGS  = $(WARN_CFLAGS) -fvisibility=hidden
libucx_cuda_safe_preload_la_LDFLAGS = -module -avoid-version
libucx_cuda_safe_preload_la_LIBADD  = $(module_build)/libloaded.la -ldl

# On the plugin path, UCX wants the ending that its own libucs has.
module_links = libuct_cudaipcsafe.so libuct_cudaipcsafe.so.0 \
               libuct_cudaipcsafe.so.0.0.0

install-data-hook:
	cd '$(DESTDIR)$(privatedir)' && rm -f $(private_LTLIBRARIES) && \
	for link in $(module_links); do ln -sf ../ucx/$$link . || exit; done

uninstall-local:
	rm -f $(foreach file,$(private_LTLIBRARIES:.la=.so) $(module_links), \
	                '$(DESTDIR)$(privatedir)/$(file)')
