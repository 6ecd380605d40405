# SPDX-License-Identifier: BSD-3-Clause
# Stand-ins for the programs that meet ucx-cuda-safe. None links with UCX.

AM_CPPFLAGS = $(UCX_CPPFLAGS)
AM_CFLAGS   = $(WARN_CFLAGS)

noinst_PROGRAMS   = late_load
late_load_LDFLAGS = -no-install
late_load_LDADD   = -ldl

preloadable = -module -avoid-version -rpath /nowhere

noinst_LTLIBRARIES       = broken_stock.la other_dlsym.la other_version.la \
                           own_credentials.la short_send.la unhookable.la
broken_stock_la_LDFLAGS  = $(preloadable)
broken_stock_la_LIBADD   = -ldl
other_dlsym_la_LDFLAGS   = $(preloadable)
other_dlsym_la_LIBADD    = -ldl
other_version_la_LDFLAGS = $(preloadable)
own_credentials_la_LDFLAGS = $(preloadable)
short_send_la_LDFLAGS    = $(preloadable)
short_send_la_LIBADD     = -ldl
unhookable_la_LDFLAGS    = $(preloadable)
unhookable_la_LIBADD     = -ldl

EXTRA_DIST = common.sh memory_type.py pack_twice.py test-doctor.sh \
             test-exports.sh test-preload.sh test-run.sh test-status.sh \
             test-stock.sh transports.py unhookable.h
