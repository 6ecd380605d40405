/* SPDX-License-Identifier: BSD-3-Clause
 * Wrappers of UCT's objects. */

#include "uct.h"

#include "hold.h"

#include <abi/layout.h>
#include <cerrno>
#include <cstring>
#include <poll.h>

namespace cis_test
{
namespace
{

uct_component_h find_component()
{
    uct_component_h *components = nullptr;
    uct_component_h found       = nullptr;
    unsigned count              = 0;

    CHECK_UCS(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {};

        attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        if ((uct_component_query(components[i], &attr) == UCS_OK) &&
            (strcmp(attr.name, component_name()) == 0)) {
            found = components[i];
        }
    }

    uct_release_component_list(components);
    if (found == nullptr) {
        throw Error(std::string("UCX has not loaded ") + component_name() +
                    "; is UCX_PLUGIN_PATH set?");
    }

    return found;
}

/* UCP always lists the resources first, and a component may rely on that. */
void require_resource()
{
    uct_component_attr_t attr = {};

    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    CHECK_UCS(uct_component_query(component(), &attr));
    if (attr.md_resource_count == 0) {
        throw Error(std::string(component_name()) + " has no memory domain");
    }
}

ucs_status_t finish(ucs_status_t status, const Completion &done, Iface &iface)
{
    return (status == UCS_INPROGRESS) ? done.wait(iface) : status;
}

} // namespace

uct_component_h component()
{
    static const uct_component_h found = find_component();

    return found;
}

Completion::Completion(int operations) : uct_completion_t()
{
    count  = operations;
    status = UCS_OK;
    func   = [](uct_completion_t *base) {
        auto *self = static_cast<Completion *>(base);

        ++self->calls;
        if (self->then) {
            self->then();
        }
    };
}

ucs_status_t Completion::wait(Pollable &worker) const
{
    wait_until("a completion", [this] { return calls != 0; }, &worker);
    return status;
}

testing::AssertionResult posted(ucs_status_t status)
{
    if ((status == UCS_OK) || (status == UCS_INPROGRESS)) {
        return testing::AssertionSuccess();
    }

    return testing::AssertionFailure() << ucs_status_string(status);
}

Md::Md()
{
    uct_md_config_t *config = nullptr;

    require_resource();
    CHECK_UCS(uct_md_config_read(component(), nullptr, nullptr, &config));
    const ucs_status_t md_open =
        uct_md_open(component(), component_name(), config, &handle);
    uct_config_release(config);
    CHECK_UCS(md_open);
    CHECK_UCS(uct_md_query(handle, &attr));
    watch_module_streams();
}

Md::~Md()
{
    close();
}

uct_mem_h Md::reg(void *address, size_t length) const
{
    uct_mem_h memh = nullptr;

    CHECK_UCS(
        uct_md_mem_reg(handle, address, length, UCT_MD_MEM_ACCESS_RMA, &memh));
    return memh;
}

uct_mem_h Md::reg(const Buffer &buffer) const
{
    return reg(buffer.ptr(), buffer.size());
}

void Md::dereg(uct_mem_h memh) const
{
    CHECK_UCS(uct_md_mem_dereg(handle, memh));
}

void Md::invalidate(uct_mem_h memh) const
{
    Completion done;
    const uct_md_mem_dereg_params_t params = {
        UCT_MD_MEM_DEREG_FIELD_MEMH | UCT_MD_MEM_DEREG_FIELD_FLAGS |
            UCT_MD_MEM_DEREG_FIELD_COMPLETION,
        UCT_MD_MEM_DEREG_FLAG_INVALIDATE, memh, &done};

    CHECK_UCS(uct_md_mem_dereg_v2(handle, &params));
    EXPECT_EQ(1, done.calls) << "UCP needs the completion before the return";
    CHECK_UCS(done.status);
}

Key Md::pack(uct_mem_h memh, void *address, size_t length,
             bool invalidatable) const
{
    Key key = {uint64_t(address), length, attr.rkey_packed_size, {}};
    uct_md_mkey_pack_params_t params = {UCT_MD_MKEY_PACK_FIELD_FLAGS, 0};

    if (invalidatable) {
        params.flags = UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA;
    }

    CHECK_UCS(uct_md_mkey_pack_v2(handle, memh, address, length, &params,
                                  key.packed));
    return key;
}

void Md::close()
{
    if (handle != nullptr) {
        uct_md_close(handle);
    }

    handle = nullptr;
}

Rkey::Rkey(const Key &key) : Rkey(key, std::nothrow)
{
    check_ucs(status, "uct_rkey_unpack", __FILE__, __LINE__);
}

Rkey::Rkey(const Key &key, std::nothrow_t /* tag */)
    : address(key.address),
      status(uct_rkey_unpack(component(), key.packed, &bundle)),
      m_component((status == UCS_OK) ? component() : nullptr)
{
}

Rkey::~Rkey()
{
    release();
}

void *Rkey::ptr(size_t offset)
{
    void *local = nullptr;

    CHECK_UCS(uct_rkey_ptr(component(), &bundle, address + offset, &local));
    return local;
}

int Rkey::compare(const Rkey &other) const
{
    const uct_rkey_compare_params_t params = {};
    int result                             = 0;

    CHECK_UCS(uct_rkey_compare(component(), bundle.rkey, other.bundle.rkey,
                               &params, &result));
    return result;
}

void Rkey::release()
{
    if (m_component != nullptr) {
        EXPECT_EQ(UCS_OK, uct_rkey_release(m_component, &bundle));
        m_component = nullptr;
    }
}

Iface::Iface(const Md &md)
{
    uct_iface_config_t *config = nullptr;
    uct_iface_params_t params  = {};

    params.field_mask =
        UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode            = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device.tl_name  = transport_name();
    params.mode.device.dev_name = "cuda";

    CHECK_UCS(uct_md_iface_config_read(md.handle, transport_name(), nullptr,
                                       nullptr, &config));
    ucs_status_t iface_open =
        ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &m_async);
    if (iface_open == UCS_OK) {
        iface_open =
            uct_worker_create(m_async, UCS_THREAD_MODE_SERIALIZED, &worker);
    }

    if (iface_open == UCS_OK) {
        iface_open =
            uct_iface_open(md.handle, worker, &params, config, &handle);
    }

    uct_config_release(config);
    if (iface_open != UCS_OK) {
        destroy_worker();
    }

    CHECK_UCS(iface_open);
    CHECK_UCS(uct_iface_query(handle, &attr));
    uct_iface_progress_enable(handle, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

Iface::~Iface()
{
    close();
    destroy_worker();
}

unsigned Iface::progress()
{
    return uct_worker_progress(worker);
}

UctAddress Iface::address() const
{
    UctAddress own = {attr.device_addr_len, attr.iface_addr_len, {}, {}};

    if ((own.device_length > sizeof(own.device)) ||
        (own.iface_length > sizeof(own.iface))) {
        throw Error("the address does not fit UctAddress");
    }

    CHECK_UCS(uct_iface_get_device_address(
        handle, reinterpret_cast<uct_device_addr_t *>(own.device)));
    CHECK_UCS(uct_iface_get_address(
        handle, reinterpret_cast<uct_iface_addr_t *>(own.iface)));
    return own;
}

bool Iface::can_reach(const UctAddress &remote) const
{
    uct_iface_is_reachable_params_t params = {};

    params.field_mask  = UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR |
                         UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR;
    params.device_addr = remote.device_addr();
    params.iface_addr  = remote.iface_addr();
#if CIS_UCX_SINCE(18)
    params.field_mask |= UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH |
                         UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH;
    params.device_addr_length = remote.device_length;
    params.iface_addr_length  = remote.iface_length;
#endif
    return uct_iface_is_reachable_v2(handle, &params) != 0;
}

ucs_status_t Iface::flush()
{
    ucs_status_t status = UCS_INPROGRESS;

    wait_until(
        "uct_iface_flush",
        [&] {
            status = uct_iface_flush(handle, 0, nullptr);
            return status != UCS_INPROGRESS;
        },
        this);
    return status;
}

ucs_status_t Iface::arm() const
{
    return uct_iface_event_arm(handle, UCT_EVENT_SEND_COMP);
}

bool Iface::signalled(double seconds) const
{
    pollfd event = {-1, POLLIN, 0};
    int ready    = 0;

    CHECK_UCS(uct_iface_event_fd_get(handle, &event.fd));
    do {
        ready = poll(&event, 1, int(scaled(seconds) * 1000));
    } while ((ready < 0) && (errno == EINTR));

    return (event.revents & POLLIN) != 0;
}

void Iface::close()
{
    if (handle != nullptr) {
        uct_iface_close(handle);
        handle = nullptr;
    }
}

void Iface::destroy_worker()
{
    if (worker != nullptr) {
        uct_worker_destroy(worker);
        worker = nullptr;
    }

    if (m_async != nullptr) {
        ucs_async_context_destroy(m_async);
        m_async = nullptr;
    }
}

Span::Span(const Buffer &buffer) : Span(buffer, 0, buffer.size())
{
}

Span::Span(const Buffer &buffer, size_t offset, size_t length)
    : uct_iov_t{buffer.ptr(offset), length, UCT_MEM_HANDLE_NULL, 0, 1}
{
    static_assert(sizeof(Span) == sizeof(uct_iov_t), "arrays must convert");
}

Ep::Ep(Iface &iface, const UctAddress &remote) : m_iface(iface)
{
    uct_ep_params_t params = {};

    params.field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                        UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.iface      = iface.handle;
    params.dev_addr   = remote.device_addr();
    params.iface_addr = remote.iface_addr();
    CHECK_UCS(uct_ep_create(&params, &handle));
}

Ep::~Ep()
{
    close();
}

ucs_status_t Ep::put(const Span &local, const Rkey &rkey, size_t offset,
                     Completion *done) const
{
    return uct_ep_put_zcopy(handle, &local, 1, rkey.address + offset,
                            rkey.bundle.rkey, done);
}

ucs_status_t Ep::get(const Span &local, const Rkey &rkey, size_t offset,
                     Completion *done) const
{
    return uct_ep_get_zcopy(handle, &local, 1, rkey.address + offset,
                            rkey.bundle.rkey, done);
}

ucs_status_t Ep::putv(const std::vector<Span> &local, const Rkey &rkey,
                      size_t offset, Completion *done) const
{
    return uct_ep_put_zcopy(handle, local.data(), local.size(),
                            rkey.address + offset, rkey.bundle.rkey, done);
}

ucs_status_t Ep::getv(const std::vector<Span> &local, const Rkey &rkey,
                      size_t offset, Completion *done) const
{
    return uct_ep_get_zcopy(handle, local.data(), local.size(),
                            rkey.address + offset, rkey.bundle.rkey, done);
}

ucs_status_t Ep::put_sync(const Span &local, const Rkey &rkey,
                          size_t offset) const
{
    Completion done;

    return finish(put(local, rkey, offset, &done), done, m_iface);
}

ucs_status_t Ep::get_sync(const Span &local, const Rkey &rkey,
                          size_t offset) const
{
    Completion done;

    return finish(get(local, rkey, offset, &done), done, m_iface);
}

ucs_status_t Ep::flush() const
{
    Completion done;

    return finish(uct_ep_flush(handle, 0, &done), done, m_iface);
}

bool Ep::is_connected_to(const UctAddress &remote) const
{
    const uct_ep_is_connected_params_t params = {
        UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR |
            UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR,
        remote.device_addr(), remote.iface_addr(), nullptr};

    return uct_ep_is_connected(handle, &params) != 0;
}

void Ep::close()
{
    if ((handle != nullptr) && (m_iface.handle != nullptr)) {
        uct_ep_destroy(handle);
    }

    handle = nullptr;
}

} // namespace cis_test
