/* SPDX-License-Identifier: BSD-3-Clause
 * How far the peer of a failed rendezvous is spared from hanging.
 *
 * UCP tells the peer nothing when a copy fails. These tests hold
 * what must happen before the peer's request ends. */

#include "common/fixture.h"

#include <netinet/in.h>

using namespace cis_test;

namespace
{

enum Connection {
    ADDRESS_OVER_POSIX,
    ADDRESS_OVER_TCP,
    SOCKADDR
};

/* What the side whose copy failed goes on to do. */
enum Moment {
    NOTHING,
    CLOSE_ENDPOINT,
    EXIT,
    NEVER
};

constexpr const char *MOMENTS[] = {"by itself", "when the endpoint closes",
                                   "when the process exits", "never"};

/* Rank 0 listens on loopback, and rank 1 calls. */
ucp_ep_h connect_by_sockaddr(Rank &r, Ucp &ucp, ucp_ep_params_t params)
{
    sockaddr_in name              = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    const ucs_sock_addr_t address = {reinterpret_cast<sockaddr *>(&name),
                                     sizeof(name)};
    ucp_listener_h listener       = nullptr;
    ucp_ep_h ep                   = nullptr;

    if (r.id() == 0) {
        ucp_listener_params_t listen = {};
        ucp_listener_attr_t attr     = {UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};

        listen.field_mask   = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                              UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        listen.sockaddr     = address;
        listen.conn_handler = {[](ucp_conn_request_h request, void *arg) {
                                   *static_cast<ucp_conn_request_h *>(arg) =
                                       request;
                               },
                               &params.conn_request};
        CHECK_UCS(ucp_listener_create(ucp.worker, &listen, &listener));
        CHECK_UCS(ucp_listener_query(listener, &attr));
        r.send(1, reinterpret_cast<sockaddr_in *>(&attr.sockaddr)->sin_port);
        wait_until(
            "a caller", [&] { return params.conn_request != nullptr; }, &ucp);
        params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    } else {
        name.sin_port = r.recv<in_port_t>(0);
        params.field_mask |=
            UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        params.flags    = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        params.sockaddr = address;
    }

    CHECK_UCS(ucp_ep_create(ucp.worker, &params, &ep));
    if (listener != nullptr) {
        ucp_listener_destroy(listener);
    }

    return ep;
}

ucp_ep_h connect(Rank &r, Ucp &ucp, Connection connection,
                 ucp_err_handling_mode_t mode)
{
    ucp_ep_params_t params = {};

    if (connection != SOCKADDR) {
        return UcpEp(ucp, r, r.peer(), mode).handle;
    }

    params.field_mask =
        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode    = mode;
    params.err_handler = {[](void *, ucp_ep_h, ucs_status_t) {}, nullptr};
    return connect_by_sockaddr(r, ucp, params);
}

/* Rank 0 sends to rank 1. */
ucs_status_ptr_t start_message(Rank &r, Ucp &ucp, ucp_ep_h ep,
                               const Buffer &buffer)
{
    const ucp_request_param_t none = {};

    return (r.id() == 0)
               ? ucp_tag_send_nbx(ep, buffer.ptr(), buffer.size(), 0, &none)
               : ucp.tag_recv(buffer.ptr(), buffer.size());
}

void fail_and_leave(Rank &r, Ucp &ucp, ucp_ep_h ep, ucs_status_ptr_t request,
                    ucp_err_handling_mode_t mode)
{
    ucp_request_param_t params = {};

    EXPECT_NE(UCS_OK, ucp.wait(request));
    EXPECT_EQ(1U, counter("failed_ops"));
    r.notify(r.peer());
    r.await(r.peer(), &ucp);

    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags =
        (mode == UCP_ERR_HANDLING_MODE_PEER) ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    ucp.wait(ucp_ep_close_nbx(ep, &params));
    r.notify(r.peer());
    r.await(r.peer(), &ucp);
}

void watch_request(Rank &r, Ucp &ucp, ucs_status_ptr_t request, Moment promised)
{
    const auto ended = [&] {
        return ucp_request_check_status(request) != UCS_INPROGRESS;
    };
    int found = NEVER;

    for (int moment = NOTHING; moment < NEVER; ++moment) {
        if (moment == EXIT) {
            r.await_exit(r.peer(), &ucp);
        } else {
            r.await(r.peer(), &ucp);
        }

        if ((found == NEVER) &&
            eventually(ended, &ucp, (moment == promised) ? 10 : 0.1)) {
            found = moment;
        }

        if (moment != EXIT) {
            r.notify(r.peer());
        }
    }

    printf("the peer's request ends %s\n", MOMENTS[found]);
    EXPECT_LE(found, promised) << MOMENTS[found];
    EXPECT_NE(UCS_OK, ucp_request_check_status(request));
    ucp_request_free(request);
}

/* With get the receiver copies, and with put the sender. */
void fail_rendezvous(Connection connection, ucp_err_handling_mode_t mode,
                     Moment promised)
{
    for (const int copier : {1, 0}) {
        Job job;

        job.env("UCX_TLS",
                std::string("cuda_copy,cuda_safe,") +
                    ((connection == ADDRESS_OVER_POSIX) ? "posix" : "tcp"));
        job.env("UCX_RNDV_SCHEME", (copier == 1) ? "get_zcopy" : "put_zcopy");
        job.env("UCX_SOCKADDR_TLS_PRIORITY", "tcp");
        job.env("UCX_POSIX_ERROR_HANDLING", "y");
        /* Without a connection manager, the news comes with a keepalive. */
        job.env("UCX_KEEPALIVE_INTERVAL",
                (connection == SOCKADDR) ? "inf" : "20ms");
        /* UCP complains about, and leaks, a request that never ends. */
        job.allow_log("").env("LSAN_OPTIONS", "detect_leaks=0");
        if (promised == NEVER) {
            job.allow_leftovers();
        }

        job.run(2, [&](Rank &r) {
            const Buffer buffer(MiB);
            Ucp ucp(UCP_FEATURE_TAG);
            ucp_ep_h ep = connect(r, ucp, connection, mode);
            const Route route;

            buffer.fill(r.id());
            ASSERT_EQ(UCS_OK, ucp.wait(start_message(r, ucp, ep, buffer)));
            ASSERT_TRUE(buffer.holds(0));
            ASSERT_TRUE(route.carried_overall(r, MiB, &ucp));

            if (r.id() == copier) {
                sim().fault(1, CUDA_ERROR_ILLEGAL_ADDRESS);
            }

            r.barrier(&ucp);
            ucs_status_ptr_t request = start_message(r, ucp, ep, buffer);
            if (r.id() == copier) {
                fail_and_leave(r, ucp, ep, request, mode);
            } else {
                watch_request(r, ucp, request, promised);
            }
        });
    }
}

} // namespace

TEST(Rendezvous, SockaddrInPeerErrorMode)
{
    NEEDS_SIM();
    fail_rendezvous(SOCKADDR, UCP_ERR_HANDLING_MODE_PEER, NOTHING);
}

TEST(Rendezvous, SockaddrWithoutErrorHandling)
{
    NEEDS_SIM();
    fail_rendezvous(SOCKADDR, UCP_ERR_HANDLING_MODE_NONE, NEVER);
}

TEST(Rendezvous, AddressOverTcpInPeerErrorMode)
{
    NEEDS_SIM();
    fail_rendezvous(ADDRESS_OVER_TCP, UCP_ERR_HANDLING_MODE_PEER, NOTHING);
}

TEST(Rendezvous, AddressOverTcpWithoutErrorHandling)
{
    NEEDS_SIM();
    fail_rendezvous(ADDRESS_OVER_TCP, UCP_ERR_HANDLING_MODE_NONE, NEVER);
}

TEST(Rendezvous, AddressOverPosixInPeerErrorMode)
{
    NEEDS_SIM();
    fail_rendezvous(ADDRESS_OVER_POSIX, UCP_ERR_HANDLING_MODE_PEER, NOTHING);
}

TEST(Rendezvous, AddressOverPosixWithoutErrorHandling)
{
    NEEDS_SIM();
    fail_rendezvous(ADDRESS_OVER_POSIX, UCP_ERR_HANDLING_MODE_NONE, NEVER);
}
