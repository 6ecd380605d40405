# SPDX-License-Identifier: BSD-3-Clause
# One internal library serves both the module and the unit tests.

AM_CPPFLAGS = -I$(srcdir) $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS) -fvisibility=hidden

noinst_LTLIBRARIES = libcis.la
libcis_la_SOURCES  = \
	base/chunk_table.c base/chunk_table.h \
	base/fork.c base/fork.h \
	base/id.h \
	base/lock.c base/lock.h \
	base/news.c base/news.h \
	base/process.c base/process.h \
	base/ranges.c base/ranges.h \
	base/reason.c base/reason.h \
	base/stats.c base/stats.h \
	base/status.c base/status.h \
	base/table.c base/table.h \
	base/thread.c base/thread.h \
	base/ticket.h \
	base/wire.c base/wire.h \
	channel/channel.c channel/channel.h \
	channel/directory.c channel/directory.h \
	channel/door.c channel/door.h \
	channel/message.c channel/message.h \
	channel/socket.c channel/socket.h \
	channel/words.c channel/words.h \
	cuda/access.c cuda/access.h \
	cuda/context.c cuda/context.h \
	cuda/ctx_list.c cuda/ctx_list.h \
	cuda/device.c cuda/device.h \
	cuda/driver.c cuda/driver.h \
	cuda/hook_table.h \
	cuda/kind.h \
	cuda/legacy.c \
	cuda/memory.c cuda/memory.h \
	cuda/nvlink.c cuda/nvlink.h \
	cuda/pool.c \
	cuda/revive.c cuda/revive.h \
	cuda/scope.c cuda/scope.h \
	cuda/vmm.c cuda/vmm.h \
	export/chunks.c export/chunks.h \
	export/client.c export/client.h \
	export/export.c export/export.h \
	export/registration.c export/registration.h \
	export/scratch.c export/scratch.h \
	export/server.c export/server.h \
	export/unmaps.c export/unmaps.h \
	import/chunks.c import/chunks.h \
	import/fetch.c import/fetch.h \
	import/importer.c import/importer.h \
	import/link.c import/link.h \
	import/mapping.c import/mapping.h \
	import/open.c import/open.h \
	import/peer.c import/peer.h \
	import/proof.c import/proof.h \
	import/question.c import/question.h \
	import/refusal.c import/refusal.h \
	import/resolve.c import/resolve.h \
	import/rkey.c import/rkey.h \
	import/room.c import/room.h \
	import/slots.c import/slots.h \
	import/view.c import/view.h \
	ep.c ep.h \
	iface.c iface.h \
	md.c md.h \
	runtime.c runtime.h \
	settings.c settings.h

# UCX opens only names that end in .so.0 and have a single underscore. It has
# no way to unregister a component, so the module must never be unloaded.
moduledir                     = $(libdir)/ucx
module_LTLIBRARIES            = libuct_cudaipcsafe.la
libuct_cudaipcsafe_la_SOURCES = hooks.c hooks.h memory_types.c memory_types.h
libuct_cudaipcsafe_la_LIBADD  = libcis.la -ldl
libuct_cudaipcsafe_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete

include $(srcdir)/abi/Makefile.inc
include $(srcdir)/copy/Makefile.inc

install-data-hook:
	rm -f $(DESTDIR)$(moduledir)/libuct_cudaipcsafe.la

uninstall-local:
	rm -f $(DESTDIR)$(moduledir)/libuct_cudaipcsafe.so*
