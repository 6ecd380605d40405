/* SPDX-License-Identifier: BSD-3-Clause
 * Opens NVML at run time, as transports do. It needs no nvml.h. */

#ifndef CONTRACT_NVML_CLIENT_H
#define CONTRACT_NVML_CLIENT_H

#include "gpu.h"

#include <array>

namespace contract
{

using UuidText = std::array<char, 41>;

inline UuidText uuid_text(CUdevice device)
{
    UuidText result = {"GPU"};
    char *end       = result.data() + 3;
    CUuuid uuid;

    CU(cuDeviceGetUuid(&uuid, device));
    for (int i = 0; i < 16; i++) {
        const bool dash = (0x551 >> i) & 1; /* Before bytes 0, 4, 6, 8, 10 */

        end +=
            snprintf(end, 4, dash ? "-%02x" : "%02x", uint8_t(uuid.bytes[i]));
    }

    return result;
}

class Nvml
{
public:
    Nvml() : m_library(dlopen("libnvidia-ml.so.1", RTLD_NOW))
    {
        if (m_library == nullptr) {
            skip("needs NVML");
        }

        EXPECT_EQ(0, call("nvmlInit_v2"));
    }

    Nvml(const Nvml &)            = delete;
    Nvml &operator=(const Nvml &) = delete;

    ~Nvml()
    {
        EXPECT_EQ(0, call("nvmlShutdown"));
    }

    template <typename... Args> int call(const char *name, Args... args) const
    {
        void *function = dlsym(m_library, name);

        return function ? reinterpret_cast<int (*)(Args...)>(function)(args...)
                        : -1;
    }

    void *device(CUdevice ordinal) const
    {
        void *handle = nullptr;

        call("nvmlDeviceGetHandleByUUID", uuid_text(ordinal).data(), &handle);
        return handle;
    }

    /* The first word of the cluster's UUID, the clique and the state. */
    std::string fabric(CUdevice ordinal) const
    {
        struct {
            unsigned version, cluster[4], status, clique, state, health;
        } info = {};

        info.version = sizeof(info) | (2U << 24);
        const int error =
            call("nvmlDeviceGetGpuFabricInfoV", device(ordinal), &info);
        return error ? ("error " + std::to_string(error))
                     : (std::to_string(info.cluster[0]) + " " +
                        std::to_string(info.clique) + " in state " +
                        std::to_string(info.state & 0xff));
    }

private:
    void *m_library;
};

} // namespace contract

#endif
