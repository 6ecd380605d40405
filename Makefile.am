# SPDX-License-Identifier: BSD-3-Clause
#   make                          the module and its tools, which are installed
#   make tests                    also the simulator, the tests and the benchmarks
#   make check [TEST_PATTERN=RE]  also runs the tests, or those whose names match

ACLOCAL_AMFLAGS = -I m4

SUBDIRS = src/uct/cuda_ipc_safe src/tools

gtest_dirs   = test/gtest test/contract
plain_dirs   = test/sim test/unit test/apps test/tools test/fuzz bench
DIST_SUBDIRS = $(SUBDIRS) $(gtest_dirs) $(plain_dirs)

test_dirs =
if BUILD_TESTS
if HAVE_GTEST
test_dirs += $(gtest_dirs)
endif
test_dirs += $(plain_dirs)
endif

.PHONY: tests $(test_dirs)
tests: all $(test_dirs)
$(test_dirs): all
	$(MAKE) $(AM_MAKEFLAGS) -C $@

if BUILD_TESTS
check-local: tests
	CIS_BUILD_DIR=$(abs_builddir) CIS_UCX_PREFIX=$(UCX_PREFIX) \
	    CIS_SANITIZE=$(SANITIZE) $(srcdir)/contrib/lib/run-tests '$(TEST_PATTERN)'

# An outer make has already been there if the target is distclean.
clean-local:
	for dir in $(test_dirs); do \
	    test ! -f $$dir/Makefile || $(MAKE) -C $$dir clean || exit; \
	done
endif

distclean-local:
	rm -rf test-logs

EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE autogen.sh environment.yml \
             pyproject.toml contrib docs packaging/conda packaging/hatch_build.py \
             test/abi test/bench test/clients test/docs \
             test/frameworks test/kernel test/site examples

# rpmbuild -tb takes the spec from the tarball.
dist-hook: packaging/rpm/ucx-cuda-ipc-safe.spec
	cp packaging/rpm/ucx-cuda-ipc-safe.spec $(distdir)/packaging/rpm

# It runs the tests that need no more than the build does.
AM_DISTCHECK_CONFIGURE_FLAGS = --with-ucx=$(UCX_PREFIX) \
                               --with-cuda=$(CUDA_INCLUDEDIR)/.. \
                               TEST_PATTERN='^(unit|contract)/|Compat'
