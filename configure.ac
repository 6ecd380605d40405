dnl SPDX-License-Identifier: BSD-3-Clause
dnl The module needs only UCX and CUDA's headers. GoogleTest and MPI add tests.
AC_PREREQ([2.69])
m4_define([CIS_RELEASE], m4_normalize(m4_include([VERSION])))
AC_INIT([cuda_ipc_safe], CIS_RELEASE, [], [ucx-cuda-ipc-safe])
AC_CONFIG_SRCDIR([src/uct/cuda_ipc_safe/Makefile.am])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])

AM_INIT_AUTOMAKE([1.13 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
CIS_BUILD_FLAGS
CIS_CHECK_UCX
CIS_CHECK_CUDA

AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([tests],
    [AS_HELP_STRING([--disable-tests],
        [build no simulator, tests or benchmarks])])
AM_CONDITIONAL([BUILD_TESTS], [test "x$enable_tests" != xno])
AC_ARG_VAR([TEST_PATTERN], [make check runs only the tests that match this])

CIS_CHECK_GTEST
CIS_CHECK_MPI

AC_CONFIG_FILES([
    Makefile
    bench/Makefile
    packaging/rpm/ucx-cuda-ipc-safe.spec
    src/tools/Makefile
    src/uct/cuda_ipc_safe/Makefile
    test/apps/Makefile
    test/unit/Makefile
    test/contract/Makefile
    test/fuzz/Makefile
    test/gtest/Makefile
    test/sim/Makefile
    test/tools/Makefile
])
AC_OUTPUT

AC_MSG_NOTICE([$PACKAGE_NAME $PACKAGE_VERSION
  UCX:          $UCX_SERIES in $UCX_PREFIX
  CUDA headers: $CUDA_INCLUDEDIR
  GoogleTest:   $cis_have_gtest
  MPI:          ${MPICC:-no}
  Prefix:       $prefix])
