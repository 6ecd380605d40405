# SPDX-License-Identifier: BSD-3-Clause
# One program holds all tests of the module; see common/fixture.h. Each folder
# adds its files to test_cuda_safe_SOURCES in a Makefile.inc.

AM_CPPFLAGS = -I$(srcdir) -I$(top_srcdir)/test/sim \
              -I$(top_srcdir)/src/uct/cuda_ipc_safe \
              $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS) $(GTEST_CPPFLAGS)
AM_CXXFLAGS = $(BASE_CXXFLAGS)
AM_LDFLAGS  = -no-install $(UCX_LDFLAGS)

# The stub only names the symbols; LD_LIBRARY_PATH picks the driver at run time.
LDADD = libfixture.a $(GTEST_LIBS) $(UCP_LIBS) -ldl \
        -L$(CUDA_INCLUDEDIR)/../lib/stubs -lcuda

noinst_LIBRARIES = libfixture.a
libfixture_a_SOURCES = \
    common/base.cc common/base.h \
    common/board.cc common/board.h \
    common/buffer.cc \
    common/bytes.cc \
    common/context.cc \
    common/fixture.h \
    common/gpu.h \
    common/job.cc common/job.h \
    common/log_capture.cc \
    common/main.cc \
    common/observe.h \
    common/options.cc \
    common/process.h \
    common/rank.cc common/rank.h \
    common/route.cc \
    common/run_rank.cc \
    common/scenario.cc common/scenario.h \
    common/sim.cc common/sim.h \
    common/spawn.cc \
    common/supervise.cc \
    common/ucp.cc common/ucp.h \
    common/uct.cc common/uct.h \
    common/usage.cc

noinst_PROGRAMS = test_cuda_safe
test_cuda_safe_SOURCES = common/test_fixture.cc
EXTRA_DIST =

# The tests for other UCX series alone, which are much quicker to build.
EXTRA_PROGRAMS = test_compat
test_compat_SOURCES =

# Parsing GoogleTest is almost half the cost of each test file.
precompiled.h.gch:
	$(AM_V_GEN)echo '#include "common/fixture.h"' >precompiled.h && \
	$(CXXCOMPILE) -MD -MP -MF precompiled.d -MT $@ -x c++-header -o $@ precompiled.h
-include precompiled.d
test_objects = $(test_cuda_safe_OBJECTS) $(test_compat_OBJECTS)
$(test_objects): precompiled.h.gch
$(test_objects): private AM_CXXFLAGS += -include precompiled.h

CLEANFILES = $(EXTRA_PROGRAMS) precompiled.d precompiled.h precompiled.h.gch

include $(srcdir)/transport/Makefile.inc
include $(srcdir)/revoke/Makefile.inc
include $(srcdir)/channel/Makefile.inc
include $(srcdir)/kinds/Makefile.inc
include $(srcdir)/wire/Makefile.inc
include $(srcdir)/safety/Makefile.inc
