dnl SPDX-License-Identifier: BSD-3-Clause
dnl Finds GoogleTest, which only the tests need.
dnl
dnl   GTEST_CPPFLAGS, GTEST_LIBS (without a main), conditional HAVE_GTEST
AC_DEFUN([CIS_CHECK_GTEST], [
AC_ARG_WITH([gtest],
    [AS_HELP_STRING([--with-gtest=DIR],
        [the prefix of GoogleTest @<:@default: use it if it is found@:>@])])

cis_have_gtest=no
AS_IF([test "x$with_gtest" != xno], [
    AS_CASE([$with_gtest],
        [yes|""], [GTEST_CPPFLAGS= GTEST_LDFLAGS=],
        [CIS_PREFIX_FLAGS([$with_gtest], [libgtest], [GTEST])])
    GTEST_LIBS="$GTEST_LDFLAGS -lgtest"

    cis_saved_CXXFLAGS=$CXXFLAGS cis_saved_LIBS=$LIBS
    CXXFLAGS="-std=gnu++17 -pthread $GTEST_CPPFLAGS" LIBS="$GTEST_LIBS $LIBS"
    AC_MSG_CHECKING([for GoogleTest])
    AC_LANG_PUSH([C++])
    AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include <gtest/gtest.h>]],
                         [[testing::InitGoogleTest(); return RUN_ALL_TESTS();]])],
        [cis_have_gtest=yes])
    AC_LANG_POP([C++])
    AC_MSG_RESULT([$cis_have_gtest])
    CXXFLAGS=$cis_saved_CXXFLAGS LIBS=$cis_saved_LIBS

    AS_IF([test -n "$with_gtest" && test $cis_have_gtest = no],
        [AC_MSG_ERROR([cannot link with GoogleTest; see config.log])])])

AC_SUBST([GTEST_CPPFLAGS])
AC_SUBST([GTEST_LIBS])
AM_CONDITIONAL([HAVE_GTEST], [test $cis_have_gtest = yes])
])
