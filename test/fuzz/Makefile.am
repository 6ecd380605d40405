# SPDX-License-Identifier: BSD-3-Clause
# A libFuzzer target for each thing that the module parses. The seeds of
# fuzz_NAME are in corpus/NAME.

EXTRA_DIST = corpus

if BUILD_FUZZERS
AM_CPPFLAGS = -I$(top_srcdir)/src/uct/cuda_ipc_safe $(UCX_CPPFLAGS) \
              $(CUDA_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS)
AM_LDFLAGS  = -fsanitize=fuzzer -no-install $(UCX_LDFLAGS)
LDADD       = $(top_builddir)/src/uct/cuda_ipc_safe/libcis.la $(UCX_LIBS)

noinst_PROGRAMS      = fuzz_address fuzz_key fuzz_message fuzz_table
fuzz_address_SOURCES = fuzz_address.c fuzz.h
fuzz_key_SOURCES     = fuzz_key.c fuzz.h
fuzz_message_SOURCES = fuzz_message.c fuzz.h
fuzz_table_SOURCES   = fuzz_table.c fuzz.h
endif
