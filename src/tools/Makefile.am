# SPDX-License-Identifier: BSD-3-Clause
# The preload library for UCX before 1.22. layout.h explains the directory.

privatedir  = $(libdir)/ucx-cuda-safe
AM_CPPFLAGS = $(UCX_CPPFLAGS)

private_LTLIBRARIES                 = libucx_cuda_safe_preload.la
libucx_cuda_safe_preload_la_SOURCES = layout.h preload.c
libucx_cuda_safe_preload_la_CFLAGS  = $(WARN_CFLAGS) -fvisibility=hidden
libucx_cuda_safe_preload_la_LDFLAGS = -module -avoid-version
libucx_cuda_safe_preload_la_LIBADD  = -ldl

install-data-hook:
	rm -f $(DESTDIR)$(privatedir)/libucx_cuda_safe_preload.la
	ln -sf ../ucx/libuct_cudaipcsafe.so.0 $(DESTDIR)$(privatedir)/

uninstall-local:
	rm -f $(DESTDIR)$(privatedir)/libucx_cuda_safe_preload.so \
	      $(DESTDIR)$(privatedir)/libuct_cudaipcsafe.so.0
