# SPDX-License-Identifier: BSD-3-Clause

libcis_la_SOURCES += \
	device_api.c device_api.h \
	copy/drain.c copy/drain.h \
	copy/finish.c copy/finish.h \
	copy/flush.c copy/flush.h \
	copy/gather.c copy/gather.h \
	copy/ifaces.c copy/ifaces.h \
	copy/kernel/launch.c copy/kernel/launch.h \
	copy/kernel/pieces.h copy/kernel/ptx.inc \
	copy/local.c copy/local.h \
	copy/mover.c copy/mover.h \
	copy/post.c copy/post.h \
	copy/progress.c copy/progress.h \
	copy/queue.c copy/queue.h \
	copy/relay.c copy/relay.h \
	copy/release.c copy/release.h \
	copy/run.h \
	copy/start.c copy/start.h \
	copy/stream.c copy/stream.h \
	copy/submit.c copy/submit.h \
	copy/timer.c copy/timer.h \
	copy/waiting.c copy/waiting.h \
	copy/wakeup.c copy/wakeup.h

EXTRA_DIST = copy/kernel/copy.cu
