/* SPDX-License-Identifier: BSD-3-Clause
 * What we assume about loading the driver, and about its devices. */

#include "gpu.h"
#include "nvml_client.h"
#include "used_calls.h"

#include <sys/wait.h>
#include <unistd.h>

using namespace contract;

TEST(Loading, CallsBeforeInitFail)
{
    run_alone([] {
        int count, version = 0;

        EXPECT_CU(ERROR_NOT_INITIALIZED, cuDeviceGetCount(&count));
        CU(cuDriverGetVersion(&version));
        EXPECT_GE(version, 12000);
        EXPECT_NE(nullptr, entry_point("cuInit", 2000));
    });
}

TEST(Loading, MissingFunctionIsSuccessAndNull)
{
    run_alone([] {
        CUdriverProcAddressQueryResult result;
        void *function = &result;

        CU(cuGetProcAddress("cuNoSuchCall", &function, 12000, 0, &result));
        EXPECT_EQ(nullptr, function);
        EXPECT_EQ(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, result);

        CU(cuGetProcAddress("cuCtxGetId", &function, 11000, 0, &result));
        EXPECT_EQ(nullptr, function);
        EXPECT_EQ(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT, result);
    });
}

/* So a caller that must have one signature checks the driver's version. */
TEST(Loading, VersionAboveTheDriversIsRefusedOrGivesTheNewest)
{
    run_alone([] {
        void *function = nullptr;
        int version;

        CU(cuDriverGetVersion(&version));
        const CUresult status = cuGetProcAddress("cuCtxGetDevice", &function,
                                                 version + 1000, 0, nullptr);

        observe("lookup above the driver's version", text(status));
        if (status == CUDA_SUCCESS) {
            EXPECT_EQ(entry_point("cuCtxGetDevice", version), function);
        } else {
            EXPECT_CU(ERROR_INVALID_VALUE, status);
        }
    });
}

static std::string symbol_at(void *function)
{
    Dl_info info;

    return (function == nullptr)                         ? "missing"
           : (dladdr(function, &info) && info.dli_sname) ? info.dli_sname
                                                         : "unexported";
}

/* That also lets UCM, which patches the exported symbols, catch our calls. */
TEST(Loading, EachCallThatWeUseIsTheSymbolThatWeMean)
{
    run_alone([] {
        int version;

        CU(cuDriverGetVersion(&version));
        for (const used_call_t *list : {module_calls, probe_calls}) {
            for (const used_call_t *call = list; call->name; call++) {
                void *found = entry_point(call->name, call->version);

                if (call->version <= version) {
                    EXPECT_NE(nullptr, found) << call->name;
                    EXPECT_EQ(dlsym(RTLD_DEFAULT, call->symbol), found)
                        << call->symbol << " is " << symbol_at(found);
                }
            }
        }
    });
}

TEST(Loading, PerThreadLookupGivesOtherSymbols)
{
    run_alone([] {
        for (const std::string name :
             {"cuMemFreeAsync", "cuMemAllocAsync", "cuMemAllocFromPoolAsync"}) {
            void *function = nullptr;

            CU(cuGetProcAddress(name.c_str(), &function, 12000,
                                CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                                nullptr));
            EXPECT_NE(entry_point(name.c_str(), 12000), function);
            observe("per-thread " + name, symbol_at(function));
        }
    });
}

TEST(Loading, WithoutADevice)
{
    run_alone([] {
        CUdeviceptr address = 0;
        CUcontext ctx;
        int count;

        setenv("CUDA_VISIBLE_DEVICES", "", 1);
        observe("cuInit without a device", text(cuInit(0)));
        observe("then cuDeviceGetCount", text(cuDeviceGetCount(&count)));
        observe("then cuCtxGetCurrent", text(cuCtxGetCurrent(&ctx)));
        observe("then cuMemAlloc", text(cuMemAlloc(&address, 1)));
        observe("then cuMemFree(0)", text(cuMemFree(0)));
    });
}

TEST(Loading, VersionSelectsTheSignature)
{
    run_alone([] {
        CUcontext ctx   = use_device();
        void *newer     = entry_point("cuCtxGetDevice", 13000);
        CUdevice device = -1;

        if (newer == nullptr) {
            skip("needs a CUDA 13 driver");
        }

        EXPECT_NE(newer, entry_point("cuCtxGetDevice", 2000));
        CU(cuCtxSetCurrent(nullptr));
        CU(reinterpret_cast<CUresult (*)(CUdevice *, CUcontext)>(newer)(&device,
                                                                        ctx));
        EXPECT_EQ(0, device);
    });
}

TEST(Loading, ForkedChildCannotUseTheDriver)
{
    run_alone([] {
        CUdeviceptr address;
        int status;

        use_device();
        allow_misuse();
        const pid_t child = fork();
        if (child == 0) {
            _exit(cuMemAlloc(&address, 1) != CUDA_SUCCESS);
        }

        ASSERT_EQ(child, waitpid(child, &status, 0));
        EXPECT_NE(0, status);
        EXPECT_TRUE(holds(allocate(64, 1), 64, 1));
    });
}

TEST(Devices, NoneVisibleMeansNoDevice)
{
    run_alone([] {
        setenv("CUDA_VISIBLE_DEVICES", "", 1);
        EXPECT_CU(ERROR_NO_DEVICE, cuInit(0));
    });
}

TEST(Devices, AreDescribedWithoutAContext)
{
    run_alone([] {
        int major = 0, bus = -1, fabric = -1, reaches_itself = 1;
        char bus_id[32];

        CU(cuInit(0));
        CU(cuDeviceGetAttribute(
            &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
        CU(cuDeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0));
        CU(cuDeviceGetAttribute(
            &fabric, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0));
        CU(cuDeviceGetPCIBusId(bus_id, sizeof(bus_id), 0));
        CU(cuDeviceCanAccessPeer(&reaches_itself, 0, 0));
        EXPECT_GT(major, 0);
        EXPECT_EQ(bus, strtol(strchr(bus_id, ':') + 1, nullptr, 16));
        EXPECT_EQ(0, reaches_itself);
        EXPECT_FALSE(primary_is_active());
        observe_detail("fabric handles are supported", yes_no(fabric != 0));
    });
}

TEST(Devices, UuidsOutliveOrdinals)
{
    run({[](const Peer &peer) {
             use_device(1);
             peer.send(uuid_text(1));
             EXPECT_NE(uuid_text(0), uuid_text(1));
         },
         [](const Peer &peer) {
             const auto uuid = peer.receive<UuidText>();
             int count;

             setenv("CUDA_VISIBLE_DEVICES", uuid.data(), 1);
             CU(cuInit(0));
             CU(cuDeviceGetCount(&count));
             EXPECT_EQ(1, count);
             EXPECT_EQ(uuid, uuid_text(0));
         }});
}

TEST(Devices, NvmlFindsThemByUuid)
{
    run_alone([] {
        CU(cuInit(0));
        const Nvml nvml;

        EXPECT_NE(nullptr, nvml.device(0));
        observe_detail("fabric cluster and clique", nvml.fabric(0));
    });
}
