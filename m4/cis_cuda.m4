dnl SPDX-License-Identifier: BSD-3-Clause
dnl Finds CUDA's headers. The driver is opened at run time, never linked.
dnl
dnl   CUDA_CPPFLAGS, CUDA_INCLUDEDIR
AC_DEFUN([CIS_CHECK_CUDA], [
AC_REQUIRE([AC_CANONICAL_HOST])
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=DIR],
        [a CUDA toolkit or a conda prefix @<:@default: the prefix of UCX, $CUDA_HOME, /usr/local/cuda@:>@])])

AS_CASE([$with_cuda],
    [no],     [AC_MSG_ERROR([a CUDA transport cannot be built without CUDA's headers])],
    [yes|""], [cis_roots="$UCX_PREFIX $CUDA_HOME /usr/local/cuda /usr"],
    [cis_roots=$with_cuda])

AC_MSG_CHECKING([for cuda.h])
CUDA_INCLUDEDIR=
for cis_root in $cis_roots; do
    for cis_dir in "$cis_root/targets/$host_cpu-linux/include" \
                   "$cis_root/targets/sbsa-linux/include" "$cis_root/include"; do
        AS_IF([test -z "$CUDA_INCLUDEDIR" && test -f "$cis_dir/cuda.h"],
              [CUDA_INCLUDEDIR=$(cd "$cis_dir" && pwd)])
    done
done
AC_MSG_RESULT([${CUDA_INCLUDEDIR:-no}])
AS_CASE([$CUDA_INCLUDEDIR],
    [""], [AC_MSG_ERROR([no cuda.h under $cis_roots: install CUDA's headers, or pass --with-cuda=DIR])],
    [/usr/include], [CUDA_CPPFLAGS=],
    [CUDA_CPPFLAGS="-isystem $CUDA_INCLUDEDIR"])

AC_MSG_CHECKING([the version of the CUDA headers])
cis_version=$(sed -n 's/^.define  *CUDA_VERSION  *//p' "$CUDA_INCLUDEDIR/cuda.h")
AC_MSG_RESULT([$cis_version])
AS_IF([test "${cis_version:-0}" -lt 12080],
    [AC_MSG_ERROR([the CUDA headers in $CUDA_INCLUDEDIR are older than 12.8: pass --with-cuda=DIR for newer ones. The driver that runs the module may be older.])])

AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_INCLUDEDIR])
])
