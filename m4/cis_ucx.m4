dnl SPDX-License-Identifier: BSD-3-Clause
dnl Finds an installed UCX: its headers for all, and its libraries for the tests.
dnl
dnl   UCX_PREFIX, UCX_LIBDIR, UCX_SERIES (such as 1.22)
dnl   UCX_CPPFLAGS, UCX_LDFLAGS, UCX_LIBS (uct, ucs, ucm), UCP_LIBS (also ucp)
AC_DEFUN([CIS_CHECK_UCX], [
AC_ARG_WITH([ucx],
    [AS_HELP_STRING([--with-ucx=DIR],
        [the prefix of UCX @<:@default: that of ucx_info on PATH@:>@])])

AS_CASE([$with_ucx],
    [no], [AC_MSG_ERROR([a UCX transport cannot be built without UCX])],
    [yes|""], [
        AC_PATH_PROG([UCX_INFO], [ucx_info], [/usr/bin/ucx_info])
        with_ucx=$(dirname "$UCX_INFO")/..])
AS_IF([test ! -f "$with_ucx/include/uct/api/uct.h"],
    [AC_MSG_ERROR([no UCX headers under $with_ucx: install UCX's development package, or pass --with-ucx=DIR])])
UCX_PREFIX=$(cd "$with_ucx" && pwd -P)
CIS_PREFIX_FLAGS([$UCX_PREFIX], [libuct], [UCX])

AC_MSG_CHECKING([the UCX series])
cis_header=$UCX_PREFIX/include/uct/api/version.h
cis_major=$(sed -n 's/^.define  *UCT_VERNO_MAJOR  *//p' "$cis_header")
cis_minor=$(sed -n 's/^.define  *UCT_VERNO_MINOR  *//p' "$cis_header")
UCX_SERIES=$cis_major.$cis_minor
AC_MSG_RESULT([$UCX_SERIES])
cis_header=$srcdir/src/uct/cuda_ipc_safe/abi/run.h
cis_oldest=$(sed -n 's/^.define CIS_UCX_OLDEST //p' "$cis_header")
cis_newest=$(sed -n 's/^.define CIS_UCX_NEWEST //p' "$cis_header")
AS_IF([test "$cis_major" != 1 || test "$cis_minor" -lt "$cis_oldest" || test "$cis_minor" -gt "$cis_newest"],
    [AC_MSG_ERROR([UCX $UCX_SERIES in $UCX_PREFIX is not supported: pass --with-ucx=DIR for one from 1.$cis_oldest to 1.$cis_newest. The headers of any of them give a module that serves them all.])])

dnl By file name, or libtool would follow the stale .la files of UCX's wheel.
UCX_LIBS="-l:libuct.so -l:libucs.so -l:libucm.so"

AC_SUBST([UCX_PREFIX])
AC_SUBST([UCX_LIBDIR])
AC_SUBST([UCX_SERIES])
AC_SUBST([UCX_CPPFLAGS])
AC_SUBST([UCX_LDFLAGS])
AC_SUBST([UCX_LIBS])
AC_SUBST([UCP_LIBS], ["-l:libucp.so $UCX_LIBS"])
])
