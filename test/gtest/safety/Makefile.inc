# SPDX-License-Identifier: BSD-3-Clause
# The tests behind docs/guarantees.md.

test_cuda_safe_SOURCES += \
    safety/interpose.cc safety/interpose.h \
    safety/model_agent.cc safety/model_agent.h \
    safety/refusals.h \
    safety/support.cc safety/support.h \
    safety/test_bounds.cc \
    safety/test_close.cc \
    safety/test_comparison.cc \
    safety/test_concurrency.cc \
    safety/test_drain.cc \
    safety/test_environment.cc \
    safety/test_fallback.cc \
    safety/test_fallback_ucp.cc \
    safety/test_faults.cc \
    safety/test_lifetime.cc \
    safety/test_model.cc \
    safety/test_rendezvous.cc \
    safety/test_soak.cc \
    safety/test_sweep.cc
