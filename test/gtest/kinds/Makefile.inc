test_cuda_safe_SOURCES += \
    kinds/places.cc kinds/places.h \
    kinds/test_containers.cc \
    kinds/test_nodes.cc \
    kinds/test_pool.cc \
    kinds/test_reasons.cc \
    kinds/test_ucp.cc \
    kinds/test_vmm.cc \
    kinds/traffic.cc kinds/traffic.h
