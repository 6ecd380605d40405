# SPDX-License-Identifier: BSD-3-Clause
compare_sources = \
	%D%/compare.c %D%/compare.h %D%/print.c %D%/print.h %D%/results.h
