test_cuda_safe_SOURCES += wire/test_live.cc wire/test_version1.cc

# For the parsers only. The ranks load the module as any program does.
test_cuda_safe_LDADD = $(top_builddir)/src/uct/cuda_ipc_safe/libcis.la $(LDADD)
