dnl SPDX-License-Identifier: BSD-3-Clause
dnl Finds an MPI compiler, which only the MPI test programs need.
dnl
dnl   MPICC, conditional HAVE_MPI
AC_DEFUN([CIS_CHECK_MPI], [
AC_ARG_VAR([MPICC], [the MPI compiler for the test programs])
AC_ARG_WITH([mpi],
    [AS_HELP_STRING([--with-mpi=DIR],
        [the prefix of MPI @<:@default: use mpicc if it is on PATH@:>@])])

AS_CASE([$with_mpi],
    [no],     [MPICC=],
    [yes|""], [AC_PATH_PROG([MPICC], [mpicc])],
    [AC_PATH_PROG([MPICC], [mpicc], [], [$with_mpi/bin])])

AS_IF([test -n "$MPICC"], [
    AC_MSG_CHECKING([whether $MPICC works])
    cis_saved_CC=$CC CC=$MPICC
    AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include <mpi.h>]], [[return MPI_Finalize();]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no]); MPICC=])
    CC=$cis_saved_CC])

AS_IF([test -z "$MPICC" && test "x${with_mpi:-no}" != xno],
    [AC_MSG_ERROR([no working mpicc; see config.log])])
AM_CONDITIONAL([HAVE_MPI], [test -n "$MPICC"])
])
