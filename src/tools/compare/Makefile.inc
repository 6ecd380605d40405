# SPDX-License-Identifier: BSD-3-Clause
compare_sources = \
	%D%/ask.c %D%/ask.h %D%/choose.c %D%/choose.h %D%/tune.c %D%/tune.h \
	%D%/compare.c %D%/compare.h %D%/print.c %D%/print.h %D%/results.h
