# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe, its probe, and the preload library for UCX before 1.22. Only
# the probe links with UCX. layout.h explains where each is installed.

privatedir  = $(libdir)/ucx-cuda-safe
AM_CPPFLAGS = $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS) -DCIS_PRIVATE_DIR=\"$$(realpath \
              -ms --relative-to='$(bindir)' '$(privatedir)')\"
AM_CFLAGS   = $(BASE_CFLAGS)

bin_PROGRAMS          = ucx-cuda-safe
ucx_cuda_safe_SOURCES = \
	child.c child.h doctor.c doctor.h layout.c layout.h main.c protocol.h \
	settings.c settings.h table.c table.h tls.c tls.h util.c util.h
ucx_cuda_safe_LDADD   = -ldl
dist_man_MANS         = ucx-cuda-safe.1

private_PROGRAMS            = ucx-cuda-safe-probe
ucx_cuda_safe_probe_SOURCES = \
	probe/gpu.c probe/gpu.h probe/main.c probe/pair.c probe/pair.h \
	probe/probe.c probe/probe.h probe/system.c probe/system.h \
	probe/transfer.c probe/transfer.h util.c
ucx_cuda_safe_probe_LDADD   = $(UCP_LIBS) -ldl
# A run path that yields to LD_LIBRARY_PATH: the doctor must meet the UCX that
# a loaded environment module gives to the user's programs.
ucx_cuda_safe_probe_LDFLAGS = $(UCX_LDFLAGS) -Wl,--enable-new-dtags

private_LTLIBRARIES                 = libucx_cuda_safe_preload.la
libucx_cuda_safe_preload_la_SOURCES = preload.c
libucx_cuda_safe_preload_la_CFLAGS  = $(WARN_CFLAGS) -fvisibility=hidden
libucx_cuda_safe_preload_la_LDFLAGS = -module -avoid-version
libucx_cuda_safe_preload_la_LIBADD  = -ldl

install-data-hook:
	rm -f '$(DESTDIR)$(privatedir)/libucx_cuda_safe_preload.la'
	ln -sf ../ucx/libuct_cudaipcsafe.so.0 '$(DESTDIR)$(privatedir)/'

uninstall-local:
	rm -f '$(DESTDIR)$(privatedir)/libucx_cuda_safe_preload.so' \
	      '$(DESTDIR)$(privatedir)/libuct_cudaipcsafe.so.0'
