# SPDX-License-Identifier: BSD-3-Clause
# test_contract and test_hooks state what we assume about the CUDA driver, and
# run on a real one too. test_simulator tests the simulated one.

AM_CPPFLAGS = -I$(top_srcdir)/test/sim -I$(top_srcdir)/src \
              -I$(top_srcdir)/src/uct/cuda_ipc_safe $(CUDA_CPPFLAGS) $(GTEST_CPPFLAGS) \
              $(UCX_CPPFLAGS)
AM_CFLAGS   = $(BASE_CFLAGS)
AM_CXXFLAGS = $(BASE_CXXFLAGS)
AM_LDFLAGS  = -no-install

# The stub only names the symbols; LD_LIBRARY_PATH picks the driver at run time.
LDADD = libcontract.a -lgtest_main $(GTEST_LIBS) -ldl \
        -L$(CUDA_INCLUDEDIR)/../lib/stubs -lcuda

noinst_LIBRARIES = libcontract.a
libcontract_a_SOURCES = gpu.cc gpu.h kinds.cc kinds.h nvml_client.h observe.cc \
                        observe.h process.cc process.h streams.cc used_calls.c \
                        used_calls.h ../../src/tools/measure/gpu.c
# Flags of its own give the probe's file an object of its own.
libcontract_a_CFLAGS  = $(AM_CFLAGS)

noinst_PROGRAMS = test_contract test_hooks test_simulator

test_contract_SOURCES = test_attributes.cc test_beliefs.cc test_context.cc \
                        test_costs.cc test_ipc.cc test_loading.cc test_pool.cc \
                        test_races.cc test_stream.cc test_unknown.cc test_vmm.cc

# libucm calls libucs, but does not say that it needs it.
test_hooks_SOURCES = test_hooks.cc
test_hooks_LDFLAGS = $(AM_LDFLAGS) $(UCX_LDFLAGS) -Wl,--no-as-needed
test_hooks_LDADD   = $(LDADD) -lucs -lucm

test_simulator_SOURCES = sim_clients.cc sim_controls.cc sim_misuse.cc \
                         sim_variants.cc sim_world.cc

EXTRA_DIST = real-libcuda.sh recordings recordings.py test-recordings.sh
