dnl SPDX-License-Identifier: BSD-3-Clause
dnl Language, warning and instrumentation flags.
dnl
dnl   BASE_CFLAGS, BASE_CXXFLAGS  what a Makefile.am normally uses
dnl   WARN_CFLAGS, WARN_CXXFLAGS  the same without sanitizers, for code that is
dnl                               loaded into foreign programs
dnl   SANITIZE                    the argument of --enable-sanitize, or empty
dnl   BUILD_FUZZERS               a conditional
AC_DEFUN([CIS_BUILD_FLAGS], [
AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AC_ARG_ENABLE([assertions],
    [AS_HELP_STRING([--enable-assertions],
        [make the module check which of its locks are held])])
AC_ARG_ENABLE([sanitize],
    [AS_HELP_STRING([--enable-sanitize=LIST],
        [build with -fsanitize=LIST, such as address,undefined or thread])])
AC_ARG_ENABLE([fuzzers],
    [AS_HELP_STRING([--enable-fuzzers],
        [build the libFuzzer targets; needs CC=clang])])

CPPFLAGS="-D_GNU_SOURCE $CPPFLAGS"

dnl UCX's callbacks have fixed signatures, so unused parameters are normal.
cis_warn="-pthread -Wall -Wextra -Wno-unused-parameter -Wformat=2 -Wvla"
AS_IF([test "x$enable_werror" = xyes], [cis_warn="$cis_warn -Werror"])
WARN_CFLAGS="-std=gnu11 $cis_warn -Wshadow -Wstrict-prototypes"
WARN_CXXFLAGS="-std=gnu++17 $cis_warn"

AS_IF([test "x$enable_assertions" = xyes],
    [WARN_CFLAGS="$WARN_CFLAGS -DCIS_ASSERTIONS"])

AS_CASE([$enable_sanitize],
    [yes],   [SANITIZE=address,undefined],
    [no|""], [SANITIZE=],
    [SANITIZE=$enable_sanitize])

cis_instrument=
AS_IF([test -n "$SANITIZE"],
    [cis_instrument="-fsanitize=$SANITIZE -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AS_IF([test "x$enable_fuzzers" = xyes],
    [cis_instrument="$cis_instrument -fsanitize=fuzzer-no-link"])
AM_CONDITIONAL([BUILD_FUZZERS], [test "x$enable_fuzzers" = xyes])

AC_SUBST([SANITIZE])
AC_SUBST([WARN_CFLAGS])
AC_SUBST([WARN_CXXFLAGS])
AC_SUBST([BASE_CFLAGS], ["$WARN_CFLAGS $cis_instrument"])
AC_SUBST([BASE_CXXFLAGS], ["$WARN_CXXFLAGS $cis_instrument"])
])

dnl CIS_PREFIX_FLAGS(DIR, LIBRARY, STEM)
dnl Sets STEM_CPPFLAGS, STEM_LDFLAGS and STEM_LIBDIR for a package under DIR.
dnl Naming /usr would upset the compiler's own search order.
AC_DEFUN([CIS_PREFIX_FLAGS], [
$3_CPPFLAGS= $3_LDFLAGS= $3_LIBDIR="$1/lib"
for cis_dir in "$1"/lib/*-linux-gnu "$1/lib" "$1/lib64"; do
    AS_IF([test -e "$cis_dir/$2.so" || test -e "$cis_dir/$2.a"],
          [$3_LIBDIR=$cis_dir])
done
AS_IF([test "$1" != /usr], [
    $3_CPPFLAGS="-isystem $1/include"
    $3_LDFLAGS="-L${$3_LIBDIR} -Wl,-rpath,${$3_LIBDIR}"])
])
