/* SPDX-License-Identifier: BSD-3-Clause
 * Tells operations that wait that they may now be able to start: an owner has
 * answered or hung up, or a mapping has closed.
 */

#ifndef CIS_NEWS_H
#define CIS_NEWS_H

#include <ucs/datastruct/list.h>

#include <stdatomic.h>

/* Grows with each announcement, under the lock. Any thread may read it. An
 * operation reads it before it tries, so that it misses none. */
extern atomic_uint cis_news;

/* An event descriptor that a sleeping worker polls. A zeroed one is ready. */
typedef struct {
    int fd;
    ucs_list_link_t link;
} cis_listener_t;

/* With the lock held. It also wakes the resumer, and all in cis_wait. */
void cis_news_announce(void);

/* These two take the lock. The next announcement signals fd, once. */
void cis_news_listen(cis_listener_t *listener, int fd);
void cis_news_stop_listening(cis_listener_t *listener);

#endif
