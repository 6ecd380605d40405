/* SPDX-License-Identifier: BSD-3-Clause
 * UCP, as an application uses it. For ranks only.
 *
 * UCP picks its transports from UCX_TLS, which Job sets. It sends small
 * messages eagerly, through the host: set UCX_RNDV_THRESH=0 to have all of them
 * use IPC. Handles are public, for calls that have no wrapper. */

#ifndef CIS_TEST_UCP_H
#define CIS_TEST_UCP_H

#include "gpu.h"
#include "rank.h"

#include <deque>
#include <ucp/api/ucp.h>

namespace cis_test
{

constexpr uint64_t DEFAULT_FEATURES =
    UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA;

/* A context with one worker, for one thread at a time. */
class Ucp : public Pollable
{
public:
    /* With UCP_FEATURE_WAKEUP, wait() sleeps on the worker's descriptor, so a
     * lost wake-up fails the test. */
    explicit Ucp(uint64_t features = DEFAULT_FEATURES);

    /* Another worker in the context of `owner`, which must outlive it. */
    explicit Ucp(const Ucp *owner);

    /* The peers must be done with it: end with r.barrier(&ucp). */
    ~Ucp() override;
    Ucp(const Ucp &)            = delete;
    Ucp &operator=(const Ucp &) = delete;

    unsigned progress() override;
    std::string address() const;

    /* Waits for the result of any *_nbx call, and frees the request. */
    ucs_status_t wait(ucs_status_ptr_t request);

    /* Waits for them all, and returns the first error. */
    ucs_status_t wait_all(const std::vector<ucs_status_ptr_t> &requests);

    ucs_status_ptr_t tag_recv(void *address, size_t length,
                              ucp_tag_t tag = 0) const;

    /* Waits for the next active message, then starts receiving its data. */
    ucs_status_ptr_t am_recv(void *address, size_t length);

    ucs_status_t flush();

    /* Destroys the worker with its endpoints, then the context. */
    void close();

    ucp_context_h context = nullptr;
    ucp_worker_h worker   = nullptr;

    /* What the error callbacks of its endpoints were told. */
    std::vector<ucs_status_t> ep_errors;

private:
    void create_worker();
    void sleep_until_event() const;

    uint64_t m_features;
    bool m_owns_context;
    std::deque<void *> m_active_messages;
};

/* Memory mapped for RMA. One that outlives its context is not unmapped. */
class UcpMemory
{
public:
    UcpMemory(const Ucp &ucp, const Buffer &buffer);
    UcpMemory(const Ucp &ucp, void *address, size_t length);
    ~UcpMemory();
    UcpMemory(const UcpMemory &)            = delete;
    UcpMemory &operator=(const UcpMemory &) = delete;

    /* The address and packed key, for Rank::send_bytes() and UcpRkey. */
    std::string pack() const;
    void unmap();

    ucp_mem_h handle = nullptr;

private:
    const Ucp &m_ucp;
    uint64_t m_address;
};

class UcpRkey;

/* An endpoint. Unless it is closed by hand, it goes with its worker.
 *
 * Peer error mode needs an AM transport that supports it, for example with
 * UCX_POSIX_ERROR_HANDLING=y. Operations return requests for Ucp::wait(). */
class UcpEp
{
public:
    /* Swaps addresses with a peer rank that does the same. */
    UcpEp(Ucp &ucp, Rank &rank, int peer,
          ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE);
    UcpEp(Ucp &ucp, const std::string &address,
          ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE);
    UcpEp(const UcpEp &)            = delete;
    UcpEp &operator=(const UcpEp &) = delete;

    ucs_status_ptr_t tag_send(const void *address, size_t length,
                              ucp_tag_t tag = 0) const;
    ucs_status_ptr_t am_send(const void *address, size_t length) const;

    /* `offset` is into the mapped memory. A put has arrived after a flush. */
    ucs_status_ptr_t put(const void *address, size_t length,
                         const UcpRkey &rkey, size_t offset = 0) const;
    ucs_status_ptr_t get(void *address, size_t length, const UcpRkey &rkey,
                         size_t offset = 0) const;

    /* These two wait. UCP_EP_CLOSE_FLAG_FORCE needs peer error mode. */
    ucs_status_t flush() const;
    ucs_status_t close(uint32_t flags = 0);

    ucp_ep_h handle = nullptr;

private:
    Ucp &m_ucp;
};

/* UCP wants it destroyed before its endpoint. */
class UcpRkey
{
public:
    UcpRkey(const UcpEp &ep, const std::string &packed);
    ~UcpRkey();
    UcpRkey(const UcpRkey &)            = delete;
    UcpRkey &operator=(const UcpRkey &) = delete;

    void destroy();

    ucp_rkey_h handle = nullptr;
    uint64_t address  = 0;
};

/* Of the UCX that is loaded, which need not be the one built against. */
unsigned ucx_minor();

} // namespace cis_test

#endif
