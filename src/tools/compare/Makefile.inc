# SPDX-License-Identifier: BSD-3-Clause
compare_sources = \
	%D%/ask.c %D%/ask.h %D%/choose.c %D%/choose.h %D%/compare.c %D%/compare.h \
	%D%/json.c %D%/json.h %D%/plan.c %D%/plan.h %D%/plot.c %D%/plot.h \
	%D%/print.c %D%/print.h %D%/results.c %D%/results.h %D%/tune.c %D%/tune.h \
	%D%/turns.c %D%/turns.h
