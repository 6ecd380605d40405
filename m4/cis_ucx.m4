dnl SPDX-License-Identifier: BSD-3-Clause
dnl Finds an installed UCX and refuses a series that abi/ does not describe.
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
AS_CASE([$UCX_SERIES],
    [1.1[[6-9]]|1.2[[0-3]]], [],
    [AC_MSG_ERROR([UCX $UCX_SERIES in $UCX_PREFIX is not supported: a transport depends on UCX's private layouts, which are known for 1.16 to 1.23. Pass --with-ucx=DIR for one of those.])])

UCX_LIBS="-luct -lucs -lucm"
cis_saved_LDFLAGS=$LDFLAGS
LDFLAGS="$UCX_LDFLAGS $LDFLAGS"
AC_CHECK_LIB([uct], [uct_tl_register], [:],
    [AC_MSG_ERROR([cannot link with libuct in $UCX_LIBDIR; see config.log])],
    [-lucs -lucm])
LDFLAGS=$cis_saved_LDFLAGS

AC_SUBST([UCX_PREFIX])
AC_SUBST([UCX_LIBDIR])
AC_SUBST([UCX_SERIES])
AC_SUBST([UCX_CPPFLAGS])
AC_SUBST([UCX_LDFLAGS])
AC_SUBST([UCX_LIBS])
AC_SUBST([UCP_LIBS], ["-lucp $UCX_LIBS"])
])
