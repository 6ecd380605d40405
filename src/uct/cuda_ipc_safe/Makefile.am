# SPDX-License-Identifier: BSD-3-Clause
# One internal library serves both the module and the unit tests.

AM_CPPFLAGS = -I$(srcdir) $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS) -fvisibility=hidden

noinst_LTLIBRARIES = libcis.la
libcis_la_SOURCES  = \
	abi/abi.h abi/adapter.h abi/layout.h \
	abi/component.c abi/iface.c abi/md.c abi/version.c

# UCX opens only names that end in .so.0 and have a single underscore. It has
# no way to unregister a component, so the module must never be unloaded.
moduledir                     = $(libdir)/ucx
module_LTLIBRARIES            = libuct_cudaipcsafe.la
libuct_cudaipcsafe_la_SOURCES =
libuct_cudaipcsafe_la_LIBADD  = libcis.la $(UCX_LIBS) -ldl
libuct_cudaipcsafe_la_LDFLAGS = $(UCX_LDFLAGS) -version-info 0:0:0 \
                                -Wl,-z,nodelete

install-data-hook:
	rm -f $(DESTDIR)$(moduledir)/libuct_cudaipcsafe.la

uninstall-local:
	rm -f $(DESTDIR)$(moduledir)/libuct_cudaipcsafe.so*
