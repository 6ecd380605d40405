/* SPDX-License-Identifier: BSD-3-Clause
 * Waking the operations that wait.
 */

#include "news.h"

#include "thread.h"

#include <sys/eventfd.h>

atomic_uint cis_news;

static UCS_LIST_HEAD(listeners); /* Under the lock. */

static void unlist(cis_listener_t *listener)
{
    if (listener->link.next != NULL) {
        ucs_list_del(&listener->link);
        listener->link.next = NULL;
    }
}

void cis_news_announce(void)
{
    cis_listener_t *listener, *next;

    ++cis_news;
    cis_wake_waiters();
    cis_thread_wake(&cis_resumer);
    ucs_list_for_each_safe (listener, next, &listeners, link) {
        eventfd_write(listener->fd, 1);
        unlist(listener);
    }
}

void cis_news_listen(cis_listener_t *listener, int fd)
{
    cis_lock();
    unlist(listener);
    listener->fd = fd;
    ucs_list_add_tail(&listeners, &listener->link);
    cis_unlock();
}

void cis_news_stop_listening(cis_listener_t *listener)
{
    cis_lock();
    unlist(listener);
    cis_unlock();
}
