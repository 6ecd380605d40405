/* SPDX-License-Identifier: BSD-3-Clause
 * Wrappers of UCP's objects. */

#include "ucp.h"

#include "hold.h"

#include <cstring>
#include <poll.h>
#include <utility>

namespace cis_test
{
namespace
{

constexpr unsigned AM_ID                = 1;
const ucp_request_param_t NO_PARAMETERS = {};

ucs_status_t keep_active_message(void *queue, const void * /* header */,
                                 size_t /* header_length */, void *data,
                                 size_t /* length */,
                                 const ucp_am_recv_param_t * /* param */)
{
    static_cast<std::deque<void *> *>(queue)->push_back(data);
    return UCS_INPROGRESS;
}

std::string exchange(Rank &rank, int peer, Ucp &ucp)
{
    rank.send_bytes(peer, ucp.address());
    return rank.recv_bytes(peer, &ucp);
}

} // namespace

Ucp::Ucp(uint64_t features) : m_features(features), m_owns_context(true)
{
    const char *modified = getenv("CIS_TEST_MODIFY");
    ucp_params_t params  = {};
    ucp_config_t *config = nullptr;

    /* NAME=VALUE, for a setting that the program makes itself. */
    CHECK_UCS(ucp_config_read(nullptr, nullptr, &config));
    if (modified != nullptr) {
        const auto words = split(modified, '=');

        CHECK_UCS(ucp_config_modify(config, words.at(0).c_str(),
                                    words.at(1).c_str()));
    }

    params.field_mask =
        UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features          = features;
    params.mt_workers_shared = 1;
    /* The oldest series that this program may be run on. */
    const ucs_status_t init =
        ucp_init_version(1, 16, &params, config, &context);
    ucp_config_release(config);
    CHECK_UCS(init);
    watch_module_streams();
    create_worker();
}

Ucp::Ucp(const Ucp *owner)
    : context(owner->context), m_features(owner->m_features),
      m_owns_context(false)
{
    create_worker();
}

Ucp::~Ucp()
{
    close();
}

void Ucp::create_worker()
{
    ucp_worker_params_t params     = {};
    ucp_am_handler_param_t handler = {};

    params.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    const ucs_status_t worker_create =
        ucp_worker_create(context, &params, &worker);
    if (worker_create != UCS_OK) {
        close();
    }

    CHECK_UCS(worker_create);
    if ((m_features & UCP_FEATURE_AM) != 0) {
        handler.field_mask =
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.id    = AM_ID;
        handler.flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;
        handler.cb    = keep_active_message;
        handler.arg   = &m_active_messages;
        CHECK_UCS(ucp_worker_set_am_recv_handler(worker, &handler));
    }
}

unsigned Ucp::progress()
{
    return ucp_worker_progress(worker);
}

std::string Ucp::address() const
{
    ucp_address_t *packed = nullptr;
    size_t length         = 0;

    CHECK_UCS(ucp_worker_get_address(worker, &packed, &length));
    std::string bytes(reinterpret_cast<const char *>(packed), length);
    ucp_worker_release_address(worker, packed);
    return bytes;
}

void Ucp::sleep_until_event() const
{
    const ucs_status_t arm = ucp_worker_arm(worker);
    pollfd event           = {-1, POLLIN, 0};

    if (arm == UCS_ERR_BUSY) {
        return;
    }

    CHECK_UCS(arm);
    CHECK_UCS(ucp_worker_get_efd(worker, &event.fd));
    if (poll(&event, 1, int(scaled(WAIT_LIMIT) * 1000)) == 0) {
        throw Error("the worker was never woken");
    }
}

ucs_status_t Ucp::wait(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    const auto done = [request] {
        return ucp_request_check_status(request) != UCS_INPROGRESS;
    };

    if ((m_features & UCP_FEATURE_WAKEUP) == 0) {
        wait_until("a UCP request", done, this);
    }

    while (!done()) {
        if ((progress() == 0) && !done()) {
            sleep_until_event();
        }
    }

    const ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

ucs_status_t Ucp::wait_all(const std::vector<ucs_status_ptr_t> &requests)
{
    ucs_status_t first_error = UCS_OK;

    for (ucs_status_ptr_t request : requests) {
        const ucs_status_t status = wait(request);

        first_error = (first_error == UCS_OK) ? status : first_error;
    }

    return first_error;
}

ucs_status_ptr_t Ucp::tag_recv(void *address, size_t length,
                               ucp_tag_t tag) const
{
    return ucp_tag_recv_nbx(worker, address, length, tag, ~ucp_tag_t(0),
                            &NO_PARAMETERS);
}

ucs_status_ptr_t Ucp::am_recv(void *address, size_t length)
{
    wait_until(
        "an active message", [this] { return !m_active_messages.empty(); },
        this);

    void *data = m_active_messages.front();
    m_active_messages.pop_front();
    return ucp_am_recv_data_nbx(worker, data, address, length, &NO_PARAMETERS);
}

ucs_status_t Ucp::flush()
{
    return wait(ucp_worker_flush_nbx(worker, &NO_PARAMETERS));
}

void Ucp::close()
{
    if (worker != nullptr) {
        ucp_worker_destroy(worker);
    }

    if (m_owns_context && (context != nullptr)) {
        ucp_cleanup(context);
    }

    worker  = nullptr;
    context = nullptr;
}

UcpMemory::UcpMemory(const Ucp &ucp, const Buffer &buffer)
    : UcpMemory(ucp, buffer.ptr(), buffer.size())
{
}

UcpMemory::UcpMemory(const Ucp &ucp, void *address, size_t length)
    : m_ucp(ucp), m_address(uint64_t(address))
{
    ucp_mem_map_params_t params = {};

    params.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = address;
    params.length  = length;
    CHECK_UCS(ucp_mem_map(ucp.context, &params, &handle));
}

UcpMemory::~UcpMemory()
{
    unmap();
}

std::string UcpMemory::pack() const
{
    std::string bytes(reinterpret_cast<const char *>(&m_address),
                      sizeof(m_address));
    void *packed  = nullptr;
    size_t length = 0;

    CHECK_UCS(ucp_rkey_pack(m_ucp.context, handle, &packed, &length));
    bytes.append(static_cast<const char *>(packed), length);
    ucp_rkey_buffer_release(packed);
    return bytes;
}

void UcpMemory::unmap()
{
    if ((handle != nullptr) && (m_ucp.context != nullptr)) {
        EXPECT_EQ(UCS_OK, ucp_mem_unmap(m_ucp.context, handle));
    }

    handle = nullptr;
}

UcpEp::UcpEp(Ucp &ucp, Rank &rank, int peer, ucp_err_handling_mode_t mode)
    : UcpEp(ucp, exchange(rank, peer, ucp), mode)
{
}

UcpEp::UcpEp(Ucp &ucp, const std::string &address, ucp_err_handling_mode_t mode)
    : m_ucp(ucp)
{
    ucp_ep_params_t params = {};

    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address    = reinterpret_cast<const ucp_address_t *>(address.data());
    params.err_mode   = mode;
    if (mode != UCP_ERR_HANDLING_MODE_NONE) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_handler.arg = &ucp.ep_errors;
        params.err_handler.cb  = [](void *errors, ucp_ep_h,
                                    ucs_status_t status) {
            static_cast<std::vector<ucs_status_t> *>(errors)->push_back(status);
        };
    }

    CHECK_UCS(ucp_ep_create(ucp.worker, &params, &handle));
}

ucs_status_ptr_t UcpEp::tag_send(const void *address, size_t length,
                                 ucp_tag_t tag) const
{
    return ucp_tag_send_nbx(handle, address, length, tag, &NO_PARAMETERS);
}

ucs_status_ptr_t UcpEp::am_send(const void *address, size_t length) const
{
    return ucp_am_send_nbx(handle, AM_ID, nullptr, 0, address, length,
                           &NO_PARAMETERS);
}

ucs_status_ptr_t UcpEp::put(const void *address, size_t length,
                            const UcpRkey &rkey, size_t offset) const
{
    return ucp_put_nbx(handle, address, length, rkey.address + offset,
                       rkey.handle, &NO_PARAMETERS);
}

ucs_status_ptr_t UcpEp::get(void *address, size_t length, const UcpRkey &rkey,
                            size_t offset) const
{
    return ucp_get_nbx(handle, address, length, rkey.address + offset,
                       rkey.handle, &NO_PARAMETERS);
}

ucs_status_t UcpEp::flush() const
{
    return m_ucp.wait(ucp_ep_flush_nbx(handle, &NO_PARAMETERS));
}

ucs_status_t UcpEp::close(uint32_t flags)
{
    ucp_request_param_t params = {};

    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags        = flags;
    return m_ucp.wait(
        ucp_ep_close_nbx(std::exchange(handle, nullptr), &params));
}

UcpRkey::UcpRkey(const UcpEp &ep, const std::string &packed)
{
    memcpy(&address, packed.data(), sizeof(address));
    CHECK_UCS(ucp_ep_rkey_unpack(ep.handle, packed.data() + sizeof(address),
                                 &handle));
}

UcpRkey::~UcpRkey()
{
    destroy();
}

void UcpRkey::destroy()
{
    if (handle != nullptr) {
        ucp_rkey_destroy(std::exchange(handle, nullptr));
    }
}

unsigned ucx_minor()
{
    unsigned version[3];

    ucp_get_version(&version[0], &version[1], &version[2]);
    return version[1];
}

} // namespace cis_test
