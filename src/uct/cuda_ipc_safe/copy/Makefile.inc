# SPDX-License-Identifier: BSD-3-Clause

libcis_la_SOURCES += \
	copy/drain.c copy/drain.h \
	copy/finish.c copy/finish.h \
	copy/flush.c copy/flush.h \
	copy/gather.c copy/gather.h \
	copy/post.c copy/post.h \
	copy/progress.c copy/progress.h \
	copy/queue.c copy/queue.h \
	copy/release.c copy/release.h \
	copy/stream.c copy/stream.h \
	copy/submit.c copy/submit.h \
	copy/wakeup.c copy/wakeup.h
