# SPDX-License-Identifier: BSD-3-Clause
# Real clients. The test-*.sh scripts run them.

AM_CFLAGS  = $(WARN_CFLAGS)
AM_LDFLAGS = -no-install

noinst_PROGRAMS = loopback_only

if HAVE_MPI
mpi_programs = mpi_check
noinst_PROGRAMS += $(mpi_programs)
$(mpi_programs): CC = $(MPICC)
endif

mpi_check_SOURCES = mpi/device.c mpi/endurance.c mpi/main.c mpi/mpi_check.h \
                    mpi/pattern.c mpi/route.c mpi/slices.c mpi/transfers.c
mpi_check_CPPFLAGS = -I$(top_srcdir)/test/sim $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS)

# Naming all of UCX makes MPI use the configured one. CUDA's stub only names the
# symbols; LD_LIBRARY_PATH picks the driver at run time.
mpi_check_LDFLAGS = $(AM_LDFLAGS) $(UCX_LDFLAGS) -Wl,--no-as-needed
mpi_check_LDADD   = $(UCP_LIBS) -ldl -L$(CUDA_INCLUDEDIR)/../lib/stubs -lcuda

EXTRA_DIST = launch.sh test-mpi.sh test-mpi-memory.sh test-perftest.sh
