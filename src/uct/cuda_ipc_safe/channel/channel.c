/* SPDX-License-Identifier: BSD-3-Clause
 * Connections between processes of one user, and the thread that serves them.
 */
#include "channel.h"
#include "base/process.h"
#include "base/stats.h"
#include "base/status.h"
#include "base/thread.h"
#include "directory.h"
#include "door.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* Messages or callers taken from one socket before the others get a turn. */
#define CIS_TURN 16

/* We hang up on a peer that leaves this many messages unread. */
#define CIS_MAX_UNREAD (1U << 18)

/* Seconds without accepting, when there is no descriptor to accept into. */
#define CIS_ACCEPT_PAUSE 0.1

typedef struct {
    ucs_list_link_t link;
    cis_head_t message[]; /* With all that follows the head. */
} cis_queued_t;

/* Under the lock. Only the service thread closes a descriptor while it runs,
 * so it may use them without. */
static struct {
    cis_thread_t thread;
    ucs_list_link_t conns;
    double next_timer;
    int epoll;
    int stop_event;
    int listener;
    int status_listener;
    int directory_listener;
    cis_door_t door;
    bool reading; /* It may hold a message that is not yet acted on. */
    unsigned turns;
    unsigned waiters;        /* For the end of a turn. */
    double resume_accepting; /* 0 unless paused. */
    cis_conn_t *(*admit)(void);
} service = {.epoll              = -1,
             .stop_event         = -1,
             .listener           = -1,
             .status_listener    = -1,
             .directory_listener = -1,
             .door               = {-1, -1}};

static bool watch(int op, int fd, uint32_t events, void *tag)
{
    struct epoll_event event = {.events = events, .data.ptr = tag};

    return epoll_ctl(service.epoll, op, fd, &event) == 0;
}

static bool conn_add(cis_conn_t *conn, int fd)
{
    if (!watch(EPOLL_CTL_ADD, fd, EPOLLIN, conn)) {
        cis_fd_close(&fd);
        return false;
    }

    conn->fd = fd;
    ucs_list_head_init(&conn->queue);
    ucs_list_add_tail(&service.conns, &conn->link);
    return true;
}

static void conn_close(cis_conn_t *conn)
{
    cis_queued_t *queued, *next;

    ucs_list_for_each_safe (queued, next, &conn->queue, link) {
        free(queued);
    }

    /* Closing alone would not do, while a spawned child has a copy. */
    watch(EPOLL_CTL_DEL, conn->fd, 0, NULL);
    cis_conn_drop(conn);
    cis_fd_close(&conn->fd);
    ucs_list_del(&conn->link);
    conn->ops->closed(conn);
}

void cis_conn_drop(cis_conn_t *conn)
{
    if (!conn->dropped) {
        conn->dropped = true;
        shutdown(conn->fd, SHUT_RDWR); /* Wakes the service thread, too. */
    }
}

void cis_conn_expel(cis_conn_t *conn)
{
    conn->misbehaved = true;
    cis_conn_drop(conn);
}

static cis_io_t transmit(cis_conn_t *conn, const cis_head_t *message,
                         const int *fds, unsigned fd_count)
{
    cis_io_t result = cis_socket_send(conn->fd, message, fds, fd_count);

    if (result == CIS_IO_DONE) {
        ++cis_stats[CIS_STAT_MESSAGES_SENT];
    } else if (result == CIS_IO_CLOSED) {
        cis_conn_drop(conn);
    }

    return result;
}

bool cis_conn_try_send(cis_conn_t *conn, const cis_msg_with_fds_t *msg)
{
    return !conn->dropped && (conn->queued == 0) &&
           (transmit(conn, &msg->packet.message.head, msg->fds,
                     msg->fd_count) == CIS_IO_DONE);
}

void cis_conn_send(cis_conn_t *conn, const cis_head_t *message)
{
    cis_queued_t *queued;

    if (conn->dropped || ((conn->queued == 0) &&
                          (transmit(conn, message, NULL, 0) != CIS_IO_LATER))) {
        return;
    }

    if (conn->queued == CIS_MAX_UNREAD) {
        cis_conn_expel(conn);
        return;
    }

    queued = malloc(sizeof(*queued) + cis_message_length(message));
    if ((queued == NULL) ||
        ((conn->queued == 0) &&
         !watch(EPOLL_CTL_MOD, conn->fd, EPOLLIN | EPOLLOUT, conn))) {
        free(queued);
        cis_conn_drop(conn);
        return;
    }

    memcpy(queued->message, message, cis_message_length(message));
    ucs_list_add_tail(&conn->queue, &queued->link);
    ++conn->queued;
}

static void conn_send_queued(cis_conn_t *conn)
{
    cis_queued_t *queued, *next;
    int sent = 0;

    /* No faster than we read, or the answers would pile up at the peer. */
    ucs_list_for_each_safe (queued, next, &conn->queue, link) {
        if ((++sent > (CIS_TURN / 2)) ||
            (transmit(conn, queued->message, NULL, 0) != CIS_IO_DONE)) {
            return;
        }

        ucs_list_del(&queued->link);
        --conn->queued;
        free(queued);
    }

    watch(EPOLL_CTL_MOD, conn->fd, EPOLLIN, conn);
}

static void conn_serve_unlocking(cis_conn_t *conn, uint32_t events)
{
    cis_io_t result = CIS_IO_DONE;
    cis_msg_with_fds_t msg;

    if ((events & EPOLLOUT) && !conn->dropped) {
        conn_send_queued(conn);
    }

    for (int i = 0; (i < CIS_TURN) && (result == CIS_IO_DONE) && !conn->dropped;
         ++i) {
        cis_unlock();
        result = cis_socket_receive(conn->fd, &msg);
        cis_lock();

        if (result == CIS_IO_DONE) {
            ++cis_stats[CIS_STAT_MESSAGES_RECEIVED];
            if (!conn->ops->received(conn, &msg)) {
                result = CIS_IO_MALFORMED;
            }

            cis_msg_close_fds(&msg);
        }
    }

    conn->misbehaved |= result == CIS_IO_MALFORMED;
    if (conn->dropped || conn->misbehaved || (result == CIS_IO_CLOSED)) {
        conn_close(conn);
    }
}

static void watch_listeners(uint32_t events)
{
    int *listeners[] = {&service.listener, &service.status_listener,
                        &service.directory_listener, &service.door.inner};

    for (size_t i = 0; i < ucs_static_array_size(listeners); ++i) {
        watch(EPOLL_CTL_MOD, *listeners[i], events, listeners[i]);
    }
}

static void tell_status(int fd)
{
    if (cis_socket_is_ours(fd)) {
        cis_status_send(fd);
    }

    cis_fd_close(&fd);
}

static void take_client(int fd)
{
    cis_conn_t *conn = cis_socket_is_ours(fd) ? service.admit() : NULL;

    if (conn == NULL) {
        ++cis_stats[CIS_STAT_CLIENTS_DROPPED];
        cis_fd_close(&fd);
    } else if (!conn_add(conn, fd)) {
        conn->ops->closed(conn);
    }
}

static void accept_callers(const int *listener)
{
    for (int i = 0; i < CIS_TURN; ++i) {
        int fd = (listener == &service.door.inner)
                     ? cis_door_accept(*listener)
                     : cis_socket_accept(*listener);

        if (fd < 0) {
            /* The caller stays in the backlog, and would keep us spinning. */
            if ((errno != EAGAIN) && (errno != ECONNABORTED)) {
                watch_listeners(0);
                service.resume_accepting = cis_now() + CIS_ACCEPT_PAUSE;
            }
            return;
        }

        if (listener == &service.status_listener) {
            tell_status(fd);
        } else {
            take_client(fd);
        }
    }
}

/* Acts on what was due at now. Returns when to look again. */
static double run_timers(double now)
{
    double next = INFINITY;
    cis_conn_t *conn;

    if (service.resume_accepting > now) {
        next = service.resume_accepting;
    } else if (service.resume_accepting != 0) {
        watch_listeners(EPOLLIN);
        service.resume_accepting = 0;
    }

    ucs_list_for_each (conn, &service.conns, link) {
        if (conn->deadline > now) {
            next = (conn->deadline < next) ? conn->deadline : next;
        } else if (conn->deadline != 0) {
            cis_conn_expel(conn);
        }
    }

    return next;
}

static int milliseconds_until(double deadline)
{
    const double longest = 3600;
    double left          = deadline - cis_now();

    if (isinf(deadline)) {
        return -1;
    }

    return (left <= 0) ? 0
                       : (int)(((left < longest) ? left : longest) * 1e3) + 1;
}

static double serve_unlocking(void)
{
    struct epoll_event events[256];
    /* Taken first, so that after this process was stopped for a while, we read
     * what callers sent in time before judging them silent. */
    double now  = cis_now();
    int timeout = milliseconds_until(service.next_timer);
    int count;

    cis_unlock();
    count = epoll_wait(service.epoll, events, ucs_static_array_size(events),
                       timeout);
    cis_lock();

    service.reading = true;
    for (int i = 0; i < count; ++i) {
        void *tag = events[i].data.ptr;

        if ((tag == &service.listener) || (tag == &service.status_listener) ||
            (tag == &service.directory_listener) ||
            (tag == &service.door.inner)) {
            accept_callers(tag);
        } else if (tag != &service.stop_event) {
            conn_serve_unlocking(tag, events[i].events);
        }
    }

    service.reading = false;
    ++service.turns;
    if (service.waiters > 0) {
        cis_wake_waiters();
    }

    service.next_timer = run_timers(now);
    return 0;
}

/* Until a moment with nothing left to read. Others' chatter cannot keep that
 * away for more than a few turns. */
void cis_channel_catch_up_unlocking(double deadline)
{
    const unsigned most_turns = 64, first = service.turns;
    struct pollfd unread = {.fd = service.epoll, .events = POLLIN};

    ++service.waiters;
    while (service.thread.started && ((service.turns - first) < most_turns) &&
           (service.reading || (poll(&unread, 1, 0) > 0)) &&
           cis_wait(deadline)) {
    }
    --service.waiters;
}

void cis_channel_init(cis_conn_t *(*admit)(void))
{
    service.thread.name = "cuda_safe_serve";
    service.thread.work = serve_unlocking;
    service.admit       = admit;
    ucs_list_head_init(&service.conns);
}

static void service_close_fds(void)
{
    cis_fd_close(&service.listener);
    cis_fd_close(&service.status_listener);
    cis_directory_leave();
    cis_fd_close(&service.directory_listener);
    cis_fd_close(&service.door.inner);
    cis_fd_close(&service.door.outer);
    cis_fd_close(&service.stop_event);
    cis_fd_close(&service.epoll);

    service.resume_accepting = 0;
}

static void listen_on(int *listener, int fd)
{
    *listener = fd;
    if ((*listener >= 0) &&
        !watch(EPOLL_CTL_ADD, *listener, EPOLLIN, listener)) {
        cis_fd_close(listener);
    }
}

bool cis_channel_start(void)
{
    if (service.thread.started) {
        return true;
    }

    service.epoll      = CIS_FD_FROM(epoll_create1(EPOLL_CLOEXEC));
    service.stop_event = CIS_FD_FROM(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if ((service.epoll < 0) || (service.stop_event < 0) ||
        !watch(EPOLL_CTL_ADD, service.stop_event, EPOLLIN,
               &service.stop_event) ||
        !cis_thread_start(&service.thread)) {
        service_close_fds();
        return false;
    }

    listen_on(&service.status_listener,
              cis_socket_listen(CIS_SOCKET_STATUS, &cis_process.id));
    return true;
}

bool cis_channel_listen(void)
{
    if ((service.listener >= 0) || !cis_channel_start()) {
        return service.listener >= 0;
    }

    listen_on(&service.listener,
              cis_socket_listen(CIS_SOCKET_CHANNEL, &cis_process.id));
    if (service.listener < 0) {
        return false;
    }

    listen_on(&service.directory_listener, cis_directory_listen());
    cis_door_open(&cis_process.id, &service.door);
    listen_on(&service.door.inner, service.door.inner);
    return true;
}

void cis_channel_describe(cis_owner_t *owner)
{
    owner->network = (service.listener < 0) ? 0 : cis_process.network;
    owner->door    = (service.door.inner < 0) ? -1 : service.door.outer;
    owner->directory =
        (service.directory_listener < 0) ? 0 : cis_directory_digest();
}

static cis_connect_t reach(const cis_owner_t *owner, int *fd_p)
{
    const cis_id_t *process = &owner->process;
    cis_connect_t result    = cis_socket_connect(process, fd_p);

    /* Silence in its own namespace means that the exporter is gone. */
    if ((result == CIS_CONNECT_ABSENT) &&
        (owner->network == cis_process.network)) {
        return CIS_CONNECT_DEAD;
    }

    if (result == CIS_CONNECT_ABSENT) {
        result = cis_directory_connect(process, fd_p);
    }

    if ((result == CIS_CONNECT_ABSENT) && (owner->door >= 0)) {
        result = cis_door_connect(process, owner->door, fd_p);
    }

    /* It had a socket in our directory, which has been removed. */
    return ((result == CIS_CONNECT_ABSENT) && (owner->directory != 0) &&
            (owner->directory == cis_directory_digest()))
               ? CIS_CONNECT_DEAD
               : result;
}

cis_connect_t cis_channel_connect(cis_conn_t *conn, const cis_owner_t *owner)
{
    int fd;
    cis_connect_t result = reach(owner, &fd);

    if (result != CIS_CONNECTED) {
        return result;
    }

    if (!cis_channel_start()) {
        cis_fd_close(&fd);
        return CIS_CONNECT_FAILED;
    }

    return conn_add(conn, fd) ? CIS_CONNECTED : CIS_CONNECT_FAILED;
}

void cis_channel_stop_unlocking(void)
{
    cis_conn_t *conn, *next;

    if (service.thread.started) {
        eventfd_write(service.stop_event, 1);
        cis_thread_stop_unlocking(&service.thread);
    }

    ucs_list_for_each_safe (conn, next, &service.conns, link) {
        conn_close(conn);
    }

    service_close_fds();
}
