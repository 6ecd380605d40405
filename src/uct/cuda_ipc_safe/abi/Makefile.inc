# SPDX-License-Identifier: BSD-3-Clause
# One binary for every UCX: imports.h and series.h say how.

AM_CPPFLAGS       += '-Ducs_global_opts=(*cis_abi_global_opts)'
libcis_la_SOURCES += abi/log.c

$(libcis_la_OBJECTS): $(srcdir)/abi/Makefile.inc

libuct_cudaipcsafe_la_SOURCES += \
	abi/abi.h abi/layout.h abi/run.h abi/series.h \
	abi/adapter.c abi/adapter.h \
	abi/attach.c \
	abi/component.c abi/component.h \
	abi/failover.c abi/failover.h \
	abi/iface.c \
	abi/imports.c abi/imports.h \
	abi/md.c abi/md.h \
	abi/stock.c abi/stock.h \
	abi/stock_iface.c abi/stock_iface.h \
	abi/stock_md.c abi/stock_md.h \
	abi/tls.c abi/tls.h

# The optimiser of a whole program would not see what assembly defines.
abi/imports.lo: override CFLAGS += -fno-lto

# What imports.h lacks must not link. A sanitizer's calls are left for later.
libuct_cudaipcsafe_la_LDFLAGS += $(if $(SANITIZE),,$(no_undefined))
no_undefined                   = -Wl,-z,defs

# src/tools uses these two as well. The preload library has no sanitizer.
libloaded_la_SOURCES  = abi/loaded.c abi/loaded.h
libloaded_la_CFLAGS   = $(WARN_CFLAGS) -fvisibility=hidden
libsetting_la_SOURCES = abi/setting.c abi/setting.h

parts = libloaded.la libsetting.la libucx16.la libucx17.la libucx18.la \
        libucx19.la libucx20.la libucx21.la libucx22.la libucx23.la

noinst_LTLIBRARIES           += $(parts)
libuct_cudaipcsafe_la_LIBADD += $(parts)

libucx16_la_SOURCES  = abi/per_series.c
libucx16_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=16
libucx17_la_SOURCES  = abi/per_series.c
libucx17_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=17
libucx18_la_SOURCES  = abi/per_series.c
libucx18_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=18
libucx19_la_SOURCES  = abi/per_series.c
libucx19_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=19
libucx20_la_SOURCES  = abi/per_series.c
libucx20_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=20
libucx21_la_SOURCES  = abi/per_series.c
libucx21_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=21
libucx22_la_SOURCES  = abi/per_series.c
libucx22_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=22
libucx23_la_SOURCES  = abi/per_series.c
libucx23_la_CPPFLAGS = $(AM_CPPFLAGS) -DCIS_UCX_MINOR=23
