/* SPDX-License-Identifier: BSD-3-Clause
 * Two probe processes, joined by a socket pair and by a UCP endpoint. */
#include "pair.h"
#include "probe.h"

#include <ucp/api/ucp_version.h>

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ADDRESS_MAX = 32768
};

void cis_pair_start(cis_pair_t *pair)
{
    char *arguments[] = {program_invocation_name, "peer", NULL};
    posix_spawn_file_actions_t actions;
    int ends[2], error;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        cis_die(EXIT_FAILURE, "socketpair: %s", strerror(errno));
    }

    /* The peer writes no rows, so that descriptor is free for its socket. */
    *pair = (cis_pair_t){.socket = ends[0]};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], CIS_PROBE_FD);
    error = posix_spawn(&pair->peer, arguments[0], &actions, NULL, arguments,
                        environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) {
        cis_die(EXIT_FAILURE, "cannot start a peer: %s", strerror(error));
    }
}

void cis_pair_join(cis_pair_t *pair)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    *pair = (cis_pair_t){.socket = CIS_PROBE_FD};
}

static _Noreturn void lose_peer(void)
{
    cis_complain("the other process of the transfer ended");
    _exit(EXIT_FAILURE);
}

/* Returns whether the socket has a message. */
static bool progress(cis_pair_t *pair)
{
    struct pollfd watch = {.fd = pair->socket, .events = POLLIN};

    if (pair->worker == NULL || ucp_worker_progress(pair->worker) == 0) {
        sched_yield();
    }

    poll(&watch, 1, 0);
    if (watch.revents != 0 && !(watch.revents & POLLIN)) {
        lose_peer();
    }
    return watch.revents != 0;
}

void cis_pair_swap(cis_pair_t *pair, const void *mine, void *theirs,
                   size_t size)
{
    if (send(pair->socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size) {
        lose_peer();
    }
    while (!progress(pair)) {
    }
    if (recv(pair->socket, theirs, size, 0) != (ssize_t)size) {
        lose_peer();
    }
}

static ucs_status_t wait_for(cis_pair_t *pair, ucs_status_ptr_t request)
{
    struct pollfd watch = {.fd = pair->socket};
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        progress(pair);
        if (poll(&watch, 1, 0) > 0) {
            lose_peer();
        }
    }
    ucp_request_free(request);
    return status;
}

static ucs_status_t open_worker(cis_pair_t *pair)
{
    const ucp_params_t params        = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                        .features   = UCP_FEATURE_TAG};
    const ucp_worker_params_t worker = {0};
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);

    if (status != UCS_OK) {
        return status;
    }

    /* Staging on the GPU goes through cuda_safe, and would pass for success. */
    ucp_config_modify(config,
                      (UCP_API_MINOR < 18) ? "RNDV_FRAG_MEM_TYPE"
                                           : "RNDV_FRAG_MEM_TYPES",
                      "host");
    status = ucp_init(&params, config, &pair->context);
    ucp_config_release(config);

    return (status == UCS_OK)
               ? ucp_worker_create(pair->context, &worker, &pair->worker)
               : status;
}

ucs_status_t cis_pair_connect(cis_pair_t *pair)
{
    static char mine[ADDRESS_MAX], theirs[ADDRESS_MAX];
    const ucp_ep_params_t params = {.field_mask =
                                        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                    .address = (const ucp_address_t *)theirs};
    ucs_status_t status          = open_worker(pair), other;
    ucp_address_t *address;
    size_t length;

    if (status == UCS_OK) {
        status = ucp_worker_get_address(pair->worker, &address, &length);
    }
    if (status == UCS_OK) {
        if (length <= sizeof(mine)) {
            memcpy(mine, address, length);
        } else {
            status = UCS_ERR_EXCEEDS_LIMIT;
        }
        ucp_worker_release_address(pair->worker, address);
    }

    cis_pair_swap(pair, &status, &other, sizeof(status));
    if (status != UCS_OK || other != UCS_OK) {
        return (status != UCS_OK) ? status : other;
    }

    cis_pair_swap(pair, mine, theirs, sizeof(mine));
    return ucp_ep_create(pair->worker, &params, &pair->ep);
}

ucs_memory_type_t cis_pair_memory_type(cis_pair_t *pair, void *buffer,
                                       size_t size)
{
    const ucp_mem_map_params_t params = {.field_mask =
                                             UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                             UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                             UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                         .address = buffer,
                                         .length  = size,
                                         .flags   = UCP_MEM_MAP_NONBLOCK};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE,
                           .mem_type   = UCS_MEMORY_TYPE_UNKNOWN};
    ucp_mem_h memory;

    if (ucp_mem_map(pair->context, &params, &memory) == UCS_OK) {
        ucp_mem_query(memory, &attr);
        ucp_mem_unmap(pair->context, memory);
    }
    return attr.mem_type;
}

ucs_status_t cis_pair_move(cis_pair_t *pair, bool send, void *buffer,
                           size_t size)
{
    const ucp_request_param_t param = {0};

    return wait_for(
        pair, send
                  ? ucp_tag_send_nbx(pair->ep, buffer, size, 0, &param)
                  : ucp_tag_recv_nbx(pair->worker, buffer, size, 0, 0, &param));
}

void cis_pair_close(cis_pair_t *pair)
{
    const ucp_request_param_t param = {0};
    char token                      = 0;
    int status;

    if (pair->ep != NULL) {
        wait_for(pair, ucp_ep_close_nbx(pair->ep, &param));
    }
    cis_pair_swap(pair, &token, &token, sizeof(token));

    if (pair->worker != NULL) {
        ucp_worker_destroy(pair->worker);
    }
    if (pair->context != NULL) {
        ucp_cleanup(pair->context);
    }

    if (pair->peer != 0 && waitpid(pair->peer, &status, 0) == pair->peer &&
        status != 0) {
        lose_peer();
    }
    close(pair->socket);
}
