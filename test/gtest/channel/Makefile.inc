test_cuda_safe_SOURCES += \
    channel/line.cc channel/line.h \
    channel/test_clients.cc \
    channel/test_exporters.cc \
    channel/test_hygiene.cc
