# SPDX-License-Identifier: BSD-3-Clause
# One program holds all tests of the module; see common/fixture.h.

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
    common/footprint.cc \
    common/gpu.h \
    common/hold.cc common/hold.h \
    common/importer.cc common/importer.h \
    common/interpose.cc common/interpose.h \
    common/job.cc common/job.h \
    common/log_capture.cc \
    common/main.cc \
    common/observe.h \
    common/options.cc \
    common/places.cc common/places.h \
    common/process.h \
    common/rank.cc common/rank.h \
    common/route.cc \
    common/run_rank.cc \
    common/sim.cc common/sim.h \
    common/spawn.cc \
    common/stage.cc common/stage.h \
    common/supervise.cc \
    common/traffic.cc common/traffic.h \
    common/ucp.cc common/ucp.h \
    common/uct.cc common/uct.h \
    common/usage.cc

noinst_PROGRAMS = test_cuda_safe
test_cuda_safe_SOURCES = \
    base/test_reasons.cc \
    base/test_wire.cc \
    channel/line.cc channel/line.h \
    channel/test_clients.cc \
    channel/test_containers.cc \
    channel/test_exporters.cc \
    channel/test_hygiene.cc \
    common/test_fixture.cc \
    copy/test_batching.cc \
    copy/test_bounds.cc \
    copy/test_drain.cc \
    copy/test_faults.cc \
    copy/test_kernel.cc \
    copy/test_lists.cc \
    copy/test_promptness.cc \
    copy/test_refused_get.cc \
    copy/test_relay.cc \
    copy/test_retries.cc \
    copy/test_transfer.cc \
    copy/test_wakeup.cc \
    cuda/test_arena.cc \
    cuda/test_context_end.cc \
    cuda/test_drivers.cc \
    cuda/test_environment.cc \
    cuda/test_nodes.cc \
    cuda/test_pool.cc \
    cuda/test_segment.cc \
    cuda/test_vmm.cc \
    export/test_backlog.cc \
    export/test_dereg.cc \
    export/test_free.cc \
    export/test_invalidate.cc \
    export/test_limit.cc \
    export/test_unseen.cc \
    export/test_wait.cc \
    import/test_cache.cc \
    import/test_closers.cc \
    import/test_death.cc \
    import/test_fallback.cc \
    import/test_hit.cc \
    import/test_proof.cc \
    import/test_owner.cc \
    import/test_refusal.cc \
    import/test_reuse.cc \
    import/test_waiting.cc \
    stress/model_agent.cc stress/model_agent.h \
    stress/player.cc \
    stress/program.cc stress/program.h \
    stress/test_comparison.cc \
    stress/test_concurrency.cc \
    stress/test_differential.cc \
    stress/test_growth.cc \
    stress/test_model.cc \
    stress/test_scale.cc \
    stress/test_soak.cc \
    stress/test_sweep.cc \
    ucp/test_device_api.cc \
    ucp/test_extremes.cc \
    ucp/test_failover.cc \
    ucp/test_fallback.cc \
    ucp/test_kinds.cc \
    ucp/test_links.cc \
    ucp/test_memory_types.cc \
    ucp/test_mixed_peers.cc \
    ucp/test_rendezvous.cc \
    ucp/test_traffic.cc \
    uct/test_close.cc \
    uct/test_keys.cc \
    uct/test_lifetime.cc \
    uct/test_query.cc \
    uct/test_settings.cc \
    uct/test_smoke.cc \
    uct/test_threads.cc

# For the parsers only. The ranks load the module as any program does.
test_cuda_safe_LDADD = $(top_builddir)/src/uct/cuda_ipc_safe/libcis.la $(LDADD)

# The tests for other UCX series alone, which are much quicker to build.
EXTRA_PROGRAMS = test_compat
test_compat_SOURCES = copy/test_lists.cc copy/test_refused_get.cc \
    export/test_unseen.cc ucp/test_device_api.cc ucp/test_memory_types.cc \
    ucp/test_mixed_peers.cc ucp/test_failover.cc uct/test_smoke.cc

# The same objects with the runtime, and the parsers, of the build in SANITIZED,
# which was configured with --enable-sanitize=$(SANITIZERS).
EXTRA_PROGRAMS += sanitized
sanitized_SOURCES = $(test_cuda_safe_SOURCES) common/read_locks.c
sanitized_LDADD   = $(SANITIZED)/src/uct/cuda_ipc_safe/libcis.la $(LDADD)
sanitized_LDFLAGS = $(AM_LDFLAGS) -fsanitize=$(SANITIZERS)

# Parsing GoogleTest is almost half the cost of each test file.
precompiled.h.gch:
	$(AM_V_GEN)echo '#include "common/fixture.h"' >precompiled.h && \
	$(CXXCOMPILE) -MD -MP -MF precompiled.d -MT $@ -x c++-header -o $@ precompiled.h
-include precompiled.d
test_objects = $(test_cuda_safe_OBJECTS) $(test_compat_OBJECTS)
$(test_objects): precompiled.h.gch
$(test_objects): private AM_CXXFLAGS += -fpch-preprocess -include precompiled.h

CLEANFILES = $(EXTRA_PROGRAMS) precompiled.d precompiled.h precompiled.h.gch
