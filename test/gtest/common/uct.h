/* SPDX-License-Identifier: BSD-3-Clause
 * The transport under test through UCT. For ranks only.
 *
 * Each object closes itself, or can be closed by hand before that, in any
 * order. Handles are public, for UCT calls that have no wrapper; those that
 * UCX does not install are in <abi/layout.h>. Methods that
 * return a status hand over UCT's own; the others throw Error on failure. */

#ifndef CIS_TEST_UCT_H
#define CIS_TEST_UCT_H

#include "gpu.h"
#include "rank.h"

#include <new>
#include <uct/api/uct.h>

namespace cis_test
{

/* A packed key with the range that it was packed for. Send it as it is. */
struct Key {
    uint64_t address;
    size_t length;
    size_t packed_size;
    uint8_t packed[256];
};

/* What every key starts with, in any format: a magic number, then this. */
constexpr size_t VERSION_OFFSET = 4;

/* Send it as it is, too. */
struct UctAddress {
    size_t device_length;
    size_t iface_length;
    uint8_t device[128];
    uint8_t iface[128];

    const uct_device_addr_t *device_addr() const
    {
        return reinterpret_cast<const uct_device_addr_t *>(device);
    }

    const uct_iface_addr_t *iface_addr() const
    {
        return reinterpret_cast<const uct_iface_addr_t *>(iface);
    }
};

/* Throws Error if the transport's component is not loaded. */
uct_component_h component();

/* Must outlive the operations that it was given to. */
struct Completion : uct_completion_t {
    explicit Completion(int operations = 1);
    Completion(const Completion &)            = delete;
    Completion &operator=(const Completion &) = delete;

    /* Progresses until the callback has run, and returns the status. */
    ucs_status_t wait(Pollable &worker) const;

    int calls = 0;
    std::function<void()> then; /* if set, runs inside the callback */
};

/* The two answers to a put, get or flush that was accepted. */
testing::AssertionResult posted(ucs_status_t status);

/* A memory domain, for any number of threads. */
class Md
{
public:
    Md();
    ~Md();
    Md(const Md &)            = delete;
    Md &operator=(const Md &) = delete;

    /* The caller deregisters these. */
    uct_mem_h reg(void *address, size_t length) const;
    uct_mem_h reg(const Buffer &buffer) const;
    void dereg(uct_mem_h memh) const;

    /* Deregisters with the invalidate flag, and checks that it completed. */
    void invalidate(uct_mem_h memh) const;

    /* Packs for an exact range, as UCP does. UCP asks for `invalidatable` keys
     * in peer error mode. */
    Key pack(uct_mem_h memh, void *address, size_t length,
             bool invalidatable = false) const;

    /* Closes the domain and deregisters nothing first. */
    void close();

    uct_md_h handle    = nullptr;
    uct_md_attr_t attr = {};
};

/* An unpacked key. It needs no domain, and may outlive them all. */
class Rkey
{
public:
    /* The first throws unless it unpacks; the second leaves that to `status`.
     */
    explicit Rkey(const Key &key);
    Rkey(const Key &key, std::nothrow_t);
    ~Rkey();
    Rkey(const Rkey &)            = delete;
    Rkey &operator=(const Rkey &) = delete;

    /* uct_rkey_ptr() for an offset into the key's range. */
    void *ptr(size_t offset = 0);

    /* uct_rkey_compare(): negative, zero or positive. */
    int compare(const Rkey &other) const;

    void release();

    const uint64_t address;
    uct_rkey_bundle_t bundle = {};
    const ucs_status_t status;

private:
    uct_component_h m_component; /* null once released */
};

/* An interface on a worker of its own, with progress enabled. */
class Iface : public Pollable
{
public:
    explicit Iface(const Md &md);
    ~Iface() override;
    Iface(const Iface &)            = delete;
    Iface &operator=(const Iface &) = delete;

    unsigned progress() override;
    UctAddress address() const;
    bool can_reach(const UctAddress &remote) const;

    /* Polls uct_iface_flush() until it is no longer in progress. */
    ucs_status_t flush();

    ucs_status_t arm() const;

    /* Whether the event descriptor becomes readable within the time. */
    bool signalled(double seconds = WAIT_LIMIT) const;

    /* Closes the interface, even if it has endpoints. */
    void close();

    /* Destroys the worker; close() comes first, unless that is the test. */
    void destroy_worker();

    uct_worker_h worker   = nullptr;
    uct_iface_h handle    = nullptr;
    uct_iface_attr_t attr = {};

private:
    ucs_async_context_t *m_async = nullptr;
};

/* A piece of a local buffer; the whole of it by default. */
struct Span : uct_iov_t {
    Span(const Buffer &buffer);
    Span(const Buffer &buffer, size_t offset, size_t length);
};

/* An endpoint. One that outlives its interface is not destroyed. */
class Ep
{
public:
    Ep(Iface &iface, const UctAddress &remote);
    ~Ep();
    Ep(const Ep &)            = delete;
    Ep &operator=(const Ep &) = delete;

    /* Posts and returns. `offset` is into the key's range:
     *     ep.put(buffer, rkey);
     *     ep.get({buffer, 8, 100}, rkey, 4096, &done);
     *     ep.putv({{a, 0, 10}, {b, 5, 20}}, rkey); */
    ucs_status_t put(const Span &local, const Rkey &rkey, size_t offset = 0,
                     Completion *done = nullptr) const;
    ucs_status_t get(const Span &local, const Rkey &rkey, size_t offset = 0,
                     Completion *done = nullptr) const;
    ucs_status_t putv(const std::vector<Span> &local, const Rkey &rkey,
                      size_t offset = 0, Completion *done = nullptr) const;
    ucs_status_t getv(const std::vector<Span> &local, const Rkey &rkey,
                      size_t offset = 0, Completion *done = nullptr) const;

    /* Posts, progresses until that operation ends, and returns how it ended. */
    ucs_status_t put_sync(const Span &local, const Rkey &rkey,
                          size_t offset = 0) const;
    ucs_status_t get_sync(const Span &local, const Rkey &rkey,
                          size_t offset = 0) const;

    /* Flushes with a completion, waits, and returns how it ended. For the other
     * forms, call uct_ep_flush(ep.handle, ...). */
    ucs_status_t flush() const;

    bool is_connected_to(const UctAddress &remote) const;
    void close();

    uct_ep_h handle = nullptr;

private:
    Iface &m_iface;
};

} // namespace cis_test

#endif
