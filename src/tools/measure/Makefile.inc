# SPDX-License-Identifier: BSD-3-Clause
# The measuring program; measure.h says what it does.

# Two ranks and their transfers. The doctor and bench/ build on these too.
harness_sources = \
	%D%/area.c %D%/area.h %D%/gpu.c %D%/gpu.h %D%/lane.c %D%/lane.h \
	%D%/pair.c %D%/pair.h %D%/workload.c %D%/workload.h

measure_sources = $(harness_sources) \
	%D%/bare.c %D%/bare.h %D%/closing.c %D%/jobs.h %D%/machine.c \
	%D%/measure.c %D%/measure.h %D%/safety.c %D%/speed.c %D%/spin.h

# These go into the executable itself, which must export their symbols.
route_sources = %D%/route.c %D%/route.h
