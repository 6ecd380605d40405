# SPDX-License-Identifier: BSD-3-Clause
# The transport's ordinary work, through UCT, UCP and UCX's tools.

test_cuda_safe_SOURCES += \
    transport/test_batching.cc \
    transport/test_handle_cache.cc \
    transport/test_keys.cc \
    transport/test_query.cc \
    transport/test_settings.cc \
    transport/test_smoke.cc \
    transport/test_transfer.cc \
    transport/test_ucp.cc \
    transport/test_wakeup.cc \
    transport/traffic.cc transport/traffic.h

test_compat_SOURCES += transport/test_smoke.cc transport/traffic.cc
