test_cuda_safe_SOURCES += \
    revoke/stage.cc revoke/stage.h \
    revoke/test_cache.cc \
    revoke/test_death.cc \
    revoke/test_dereg.cc \
    revoke/test_free.cc \
    revoke/test_hit.cc \
    revoke/test_limit.cc \
    revoke/test_scale.cc
