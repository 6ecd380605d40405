# SPDX-License-Identifier: BSD-3-Clause
# One internal library serves both the module and the unit tests.

AM_CPPFLAGS = -I$(srcdir) $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS) -fvisibility=hidden

noinst_LTLIBRARIES = libcis.la
libcis_la_SOURCES  = \
	abi/abi.h \
	abi/adapter.h \
	abi/component.c \
	abi/iface.c \
	abi/layout.h \
	abi/md.c \
	abi/version.c \
	base/id.h \
	base/reason.c base/reason.h \
	base/stats.c base/stats.h \
	base/sync.c base/sync.h \
	cuda/context.c cuda/context.h \
	cuda/device.c cuda/device.h \
	cuda/driver.c cuda/driver.h \
	cuda/legacy.c \
	cuda/memory.c cuda/memory.h \
	cuda/pool.c \
	cuda/scope.h \
	cuda/ticket.h \
	cuda/vmm.c \
	share/attach.c share/attach.h \
	share/cache.c share/cache.h \
	share/channel.c share/channel.h \
	share/export.c share/export.h \
	share/lease.c share/lease.h \
	share/peer.c share/peer.h \
	share/process.c share/process.h \
	share/ranges.c share/ranges.h \
	share/reaper.c share/reaper.h \
	share/registration.c share/registration.h \
	share/revoke.c share/revoke.h \
	share/server.c share/server.h \
	share/socket.c share/socket.h \
	share/table.c share/table.h \
	share/wire.c share/wire.h \
	queue/gather.c queue/gather.h \
	queue/lane.c queue/lane.h \
	queue/post.c queue/post.h \
	queue/progress.c \
	queue/queue.c queue/queue.h \
	queue/submit.c \
	queue/wakeup.c queue/wakeup.h \
	ep.c ep.h \
	iface.c iface.h \
	md.c md.h \
	rkey.c rkey.h \
	settings.c settings.h

# UCX opens only names that end in .so.0 and have a single underscore. It has
# no way to unregister a component, so the module must never be unloaded.
moduledir                     = $(libdir)/ucx
module_LTLIBRARIES            = libuct_cudaipcsafe.la
libuct_cudaipcsafe_la_SOURCES = component.c
libuct_cudaipcsafe_la_LIBADD  = libcis.la $(UCX_LIBS) -ldl
libuct_cudaipcsafe_la_LDFLAGS = $(UCX_LDFLAGS) -version-info 0:0:0 \
                                -Wl,-z,nodelete

install-data-hook:
	rm -f $(DESTDIR)$(moduledir)/libuct_cudaipcsafe.la

uninstall-local:
	rm -f $(DESTDIR)$(moduledir)/libuct_cudaipcsafe.so*
