/* SPDX-License-Identifier: BSD-3-Clause
 * libcudart: the runtime calls that UCX, PyTorch and simple programs make.
 *
 * NVIDIA's runtime needs private driver interfaces, so this one is preloaded
 * in its place. That puts it in every process, shells included: it needs only
 * libc, and opens the driver on first use. The runtime's error numbers equal
 * the driver's for everything here, and its handles are the driver's. */

#include <cuda.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#ifndef RUNTIME_MAJOR
#define RUNTIME_MAJOR 13
#endif

#define MAX_DEVICES 16
#define IGNORED     __attribute__((unused))

/* clang-format off */
#define DRIVER_CALLS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
    X(cuDevicePrimaryCtxReset) X(cuCtxGetCurrent) X(cuCtxSetCurrent) \
    X(cuCtxGetDevice) X(cuCtxSynchronize) X(cuMemAlloc) X(cuMemAllocManaged) \
    X(cuMemAllocAsync) X(cuMemFree) X(cuMemFreeAsync) X(cuMemHostAlloc) \
    X(cuMemFreeHost) X(cuMemHostGetDevicePointer) X(cuMemHostRegister) \
    X(cuMemHostUnregister) X(cuMemGetInfo) X(cuMemcpy) X(cuMemcpyAsync) \
    X(cuMemsetD8) X(cuMemsetD8Async) X(cuStreamCreate) X(cuStreamDestroy) \
    X(cuStreamQuery) X(cuStreamSynchronize) X(cuEventCreate) \
    X(cuEventDestroy) X(cuEventQuery) X(cuEventRecord) X(cuEventSynchronize) \
    X(cuPointerGetAttributes) X(cuGetErrorName) X(cuGetProcAddress) \
    X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDeviceGetPCIBusId) \
    X(cuDeviceTotalMem) X(cuDeviceCanAccessPeer) \
    X(cuCtxGetStreamPriorityRange) X(cuStreamCreateWithPriority) \
    X(cuStreamIsCapturing) X(cuStreamWaitEvent) \
    X(cuThreadExchangeStreamCaptureMode)
/* clang-format on */

/* cuda.h turns each name into its versioned symbol, in all three places. */
#define QUOTE(symbol) #symbol
#define FIELD(name)   __typeof__ (&(name))(name);
#define LOAD(name)                                                             \
    driver.name = (__typeof__(&(name)))dlsym(library, QUOTE(name));

/* The runtime's headers need a compiler's, so each call declares itself. */
#define RUNTIME(type, name, ...)                                               \
    type name(__VA_ARGS__);                                                    \
    type name(__VA_ARGS__)

/* Runs a driver call in the thread's context, and keeps its error. */
#define FORWARD(call) keep(bind_context() ?: driver.call)

static struct {
    DRIVER_CALLS(FIELD)
} driver;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static CUresult init_status     = CUDA_ERROR_NO_DEVICE;
static _Atomic(CUcontext) primaries[MAX_DEVICES];
static _Thread_local CUresult last_error;

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    if (library != NULL) {
        DRIVER_CALLS(LOAD)
        init_status = driver.cuInit(0);
    }
}

static CUresult init(void)
{
    pthread_once(&load_once, load);
    return init_status;
}

static int keep(CUresult status)
{
    if ((status != CUDA_SUCCESS) && (status != CUDA_ERROR_NOT_READY)) {
        last_error = status;
    }

    return (int)status;
}

static CUresult use_device(int device)
{
    CUcontext ctx;
    CUresult status;

    if ((device < 0) || (device >= MAX_DEVICES)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }

    /* The runtime keeps one reference, and takes another after a reset. */
    ctx = primaries[device];
    if ((ctx != NULL) && !driver.cuCtxSetCurrent(ctx) &&
        !driver.cuCtxGetDevice(&(CUdevice){0})) {
        return CUDA_SUCCESS;
    }

    status = driver.cuDevicePrimaryCtxRetain(&ctx, device);
    if (status != CUDA_SUCCESS) {
        return status;
    }

    primaries[device] = ctx;
    return driver.cuCtxSetCurrent(ctx);
}

static CUresult bind_context(void)
{
    CUresult status = init();
    CUcontext ctx   = NULL;
    CUdevice device;

    if (status != CUDA_SUCCESS) {
        return status;
    }

    status = driver.cuCtxGetDevice(&device);
    if (status == CUDA_ERROR_INVALID_CONTEXT) {
        return use_device(0);
    }

    if ((status == CUDA_ERROR_CONTEXT_IS_DESTROYED) &&
        !driver.cuCtxGetCurrent(&ctx)) {
        for (device = 0; device < MAX_DEVICES; device++) {
            if (primaries[device] == ctx) {
                return use_device(device);
            }
        }
    }

    return status;
}

/* NOLINTBEGIN(misc-use-internal-linkage): these are the exports */

RUNTIME(int, cudaPeekAtLastError, void)
{
    return (int)last_error;
}

RUNTIME(int, cudaGetLastError, void)
{
    CUresult error = last_error;

    last_error = CUDA_SUCCESS;
    return (int)error;
}

RUNTIME(const char *, cudaGetErrorString, int error)
{
    const char *text = NULL;

    init();
    if (driver.cuGetErrorString != NULL) {
        driver.cuGetErrorString((CUresult)error, &text);
    }

    return text ? text : "unknown error";
}

RUNTIME(const char *, cudaGetErrorName, int error)
{
    const char *name = NULL;

    init();
    if (driver.cuGetErrorName != NULL) {
        driver.cuGetErrorName((CUresult)error, &name);
    }

    return name ? name : "unknown error";
}

RUNTIME(int, cudaRuntimeGetVersion, int *version)
{
    *version = RUNTIME_MAJOR * 1000;
    return 0;
}

RUNTIME(int, cudaDriverGetVersion, int *version)
{
    return keep(init() ?: driver.cuDriverGetVersion(version));
}

RUNTIME(int, cudaGetDeviceCount, int *count)
{
    *count = 0;
    return keep(init() ?: driver.cuDeviceGetCount(count));
}

RUNTIME(int, cudaDeviceGetAttribute, int *value, int attribute, int device)
{
    return keep(init()
                    ?: driver.cuDeviceGetAttribute(value, attribute, device));
}

RUNTIME(int, cudaDeviceGetPCIBusId, char *id, int length, int device)
{
    return keep(init() ?: driver.cuDeviceGetPCIBusId(id, length, device));
}

RUNTIME(int, cudaDeviceCanAccessPeer, int *can, int device, int peer)
{
    return keep(init() ?: driver.cuDeviceCanAccessPeer(can, device, peer));
}

RUNTIME(int, cudaGetDriverEntryPointByVersion, const char *name,
        void **function, unsigned version, unsigned long long flags,
        CUdriverProcAddressQueryResult *found)
{
    return keep(init()
                    ?: driver.cuGetProcAddress(name, function, (int)version,
                                               flags, found));
}

#if RUNTIME_MAJOR == 13
/* The runtime's cudaDeviceProp, whose layout changes with each major version.
 * What is not named here reads as zero. */
typedef struct {
    char name[256];
    CUuuid uuid;
    char before_memory[16];
    size_t memory;
    char before_capability[64];
    int major, minor;
    char before_pci[200];
    int pci_bus;
    char rest[436];
} properties_t;

_Static_assert(sizeof(properties_t) == 1008, "the size in CUDA 13");

RUNTIME(int, cudaGetDeviceProperties, properties_t *out, int device)
{
    const struct {
        int *value;
        CUdevice_attribute name;
    } attributes[] = {
        {&out->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&out->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&out->pci_bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID}};
    CUresult status = init();

    memset(out, 0, sizeof(*out));
    status = status ?: driver.cuDeviceGetName(out->name, 256, device);
    status = status ?: driver.cuDeviceGetUuid(&out->uuid, device);
    status = status ?: driver.cuDeviceTotalMem(&out->memory, device);
    for (size_t i = 0; !status && (i < 3); i++) {
        status = driver.cuDeviceGetAttribute(attributes[i].value,
                                             attributes[i].name, device);
    }

    return keep(status);
}
#endif

RUNTIME(int, cudaSetDevice, int device)
{
    return keep(init() ?: use_device(device));
}

RUNTIME(int, cudaDeviceReset, void)
{
    CUdevice device = 0;

    return FORWARD(cuCtxGetDevice(&device))
               ?: keep(driver.cuDevicePrimaryCtxReset(device));
}

/* The start of the runtime's cudaPointerAttributes. */
typedef struct {
    enum {
        UNREGISTERED,
        HOST,
        DEVICE,
        MANAGED
    } type;
    int device;
    void *device_pointer, *host_pointer;
} pointer_attributes_t;

RUNTIME(int, cudaPointerGetAttributes, pointer_attributes_t *out,
        CUdeviceptr ptr)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    unsigned type = 0, managed = 0;
    void *values[] = {&type, &managed, &out->device,
                      (void *)&out->device_pointer, (void *)&out->host_pointer};
    int status =
        keep(init() ?: driver.cuPointerGetAttributes(5, names, values, ptr));

    out->type = managed                          ? MANAGED
                : (type == CU_MEMORYTYPE_DEVICE) ? DEVICE
                : (type == CU_MEMORYTYPE_HOST)   ? HOST
                                                 : UNREGISTERED;
    return status;
}

#define WRAP(name, call, ...)                                                  \
    RUNTIME(int, name, __VA_ARGS__)                                            \
    {                                                                          \
        return FORWARD(call);                                                  \
    }

/* clang-format off */
WRAP(cudaGetDevice, cuCtxGetDevice(device), int *device)
WRAP(cudaDeviceSynchronize, cuCtxSynchronize(), void)
WRAP(cudaMalloc, cuMemAlloc(ptr, size), CUdeviceptr *ptr, size_t size)
WRAP(cudaMallocManaged, cuMemAllocManaged(ptr, size, flags),
     CUdeviceptr *ptr, size_t size, unsigned flags)
WRAP(cudaMallocAsync, cuMemAllocAsync(ptr, size, stream),
     CUdeviceptr *ptr, size_t size, CUstream stream)
WRAP(cudaFree, cuMemFree(ptr), CUdeviceptr ptr)
WRAP(cudaFreeAsync, cuMemFreeAsync(ptr, stream),
     CUdeviceptr ptr, CUstream stream)
WRAP(cudaMallocHost, cuMemHostAlloc(ptr, size, 0), void **ptr, size_t size)
WRAP(cudaHostAlloc, cuMemHostAlloc(ptr, size, flags),
     void **ptr, size_t size, unsigned flags)
WRAP(cudaFreeHost, cuMemFreeHost(ptr), void *ptr)
WRAP(cudaHostGetDevicePointer, cuMemHostGetDevicePointer(ptr, host, flags),
     CUdeviceptr *ptr, void *host, unsigned flags)
WRAP(cudaHostRegister, cuMemHostRegister(ptr, size, flags),
     void *ptr, size_t size, unsigned flags)
WRAP(cudaHostUnregister, cuMemHostUnregister(ptr), void *ptr)
WRAP(cudaMemGetInfo, cuMemGetInfo(unused, total), size_t *unused, size_t *total)
WRAP(cudaMemcpy, cuMemcpy(dst, src, size),
     CUdeviceptr dst, CUdeviceptr src, size_t size, IGNORED int kind)
WRAP(cudaMemcpyAsync, cuMemcpyAsync(dst, src, size, stream), CUdeviceptr dst,
     CUdeviceptr src, size_t size, IGNORED int kind, CUstream stream)
WRAP(cudaMemset, cuMemsetD8(dst, (unsigned char)value, size),
     CUdeviceptr dst, int value, size_t size)
WRAP(cudaMemsetAsync, cuMemsetD8Async(dst, (unsigned char)value, size, stream),
     CUdeviceptr dst, int value, size_t size, CUstream stream)
WRAP(cudaStreamCreate, cuStreamCreate(stream, 0), CUstream *stream)
WRAP(cudaStreamCreateWithFlags, cuStreamCreate(stream, flags),
     CUstream *stream, unsigned flags)
WRAP(cudaStreamCreateWithPriority,
     cuStreamCreateWithPriority(stream, flags, priority),
     CUstream *stream, unsigned flags, int priority)
WRAP(cudaDeviceGetStreamPriorityRange,
     cuCtxGetStreamPriorityRange(least, greatest), int *least, int *greatest)
WRAP(cudaStreamWaitEvent, cuStreamWaitEvent(stream, event, flags),
     CUstream stream, CUevent event, unsigned flags)
WRAP(cudaStreamIsCapturing, cuStreamIsCapturing(stream, status),
     CUstream stream, CUstreamCaptureStatus *status)
/* Its other results are valid only in a capture, which it cannot begin. */
WRAP(cudaStreamGetCaptureInfo, cuStreamIsCapturing(stream, status),
     CUstream stream, CUstreamCaptureStatus *status)
WRAP(cudaThreadExchangeStreamCaptureMode,
     cuThreadExchangeStreamCaptureMode(mode), CUstreamCaptureMode *mode)
WRAP(cudaStreamDestroy, cuStreamDestroy(stream), CUstream stream)
WRAP(cudaStreamQuery, cuStreamQuery(stream), CUstream stream)
WRAP(cudaStreamSynchronize, cuStreamSynchronize(stream), CUstream stream)
WRAP(cudaEventCreate, cuEventCreate(event, 0), CUevent *event)
WRAP(cudaEventCreateWithFlags, cuEventCreate(event, flags),
     CUevent *event, unsigned flags)
WRAP(cudaEventDestroy, cuEventDestroy(event), CUevent event)
WRAP(cudaEventQuery, cuEventQuery(event), CUevent event)
WRAP(cudaEventRecord, cuEventRecord(event, stream),
     CUevent event, CUstream stream)
WRAP(cudaEventRecordWithFlags, cuEventRecord(event, stream),
     CUevent event, CUstream stream, IGNORED unsigned flags)
WRAP(cudaEventSynchronize, cuEventSynchronize(event), CUevent event)

/* Programs with kernels load and register them, but no kernel can run. The
 * arguments are left out, which the calling convention allows. */
#define REFUSE(name) \
    RUNTIME(int, name, void) { return keep(CUDA_ERROR_NOT_SUPPORTED); }
#define ACCEPT(name) RUNTIME(void *, name, void) { return NULL; }

REFUSE(cudaLaunchKernel)
REFUSE(__cudaLaunchKernel)
REFUSE(__cudaGetKernel)
REFUSE(cudaGetSymbolAddress)
REFUSE(cudaGetSymbolSize)
ACCEPT(__cudaPushCallConfiguration)
ACCEPT(__cudaPopCallConfiguration)
ACCEPT(__cudaRegisterFatBinary)
ACCEPT(__cudaRegisterFatBinaryEnd)
ACCEPT(__cudaRegisterFunction)
ACCEPT(__cudaRegisterVar)
ACCEPT(__cudaUnregisterFatBinary)

/* PyTorch links these, but needs none to allocate and copy tensors. */
REFUSE(cudaDeviceEnablePeerAccess) REFUSE(cudaDeviceGetDefaultMemPool)
REFUSE(cudaDeviceGetGraphMemAttribute) REFUSE(cudaDeviceSetGraphMemAttribute)
REFUSE(cudaEventElapsedTime) REFUSE(cudaFuncGetAttributes)
REFUSE(cudaFuncSetAttribute) REFUSE(cudaGraphAddNode)
REFUSE(cudaGraphConditionalHandleCreate) REFUSE(cudaGraphDestroy)
REFUSE(cudaGraphExecDestroy) REFUSE(cudaGraphGetNodes)
REFUSE(cudaGraphInstantiate) REFUSE(cudaGraphInstantiateWithFlags)
REFUSE(cudaGraphLaunch) REFUSE(cudaGraphNodeGetDependencies)
REFUSE(cudaGraphRetainUserObject) REFUSE(cudaIpcCloseMemHandle)
REFUSE(cudaIpcGetEventHandle) REFUSE(cudaIpcGetMemHandle)
REFUSE(cudaIpcOpenEventHandle) REFUSE(cudaIpcOpenMemHandle)
REFUSE(cudaKernelSetAttributeForDevice) REFUSE(cudaLaunchCooperativeKernel)
REFUSE(cudaLaunchHostFunc) REFUSE(cudaLaunchKernelExC)
REFUSE(cudaLibraryGetGlobal) REFUSE(cudaLibraryGetKernel)
REFUSE(cudaLibraryGetKernelCount) REFUSE(cudaLibraryGetManaged)
REFUSE(cudaLibraryGetUnifiedFunction) REFUSE(cudaLibraryLoadData)
REFUSE(cudaLibraryLoadFromFile) REFUSE(cudaLibraryUnload)
REFUSE(cudaMemPoolGetAttribute) REFUSE(cudaMemPoolSetAccess)
REFUSE(cudaMemPoolSetAttribute) REFUSE(cudaMemPoolTrimTo)
REFUSE(cudaMemcpyPeerAsync) REFUSE(cudaMemcpyToSymbol)
REFUSE(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
REFUSE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)
REFUSE(cudaProfilerStart) REFUSE(cudaProfilerStop) REFUSE(cudaStreamAddCallback)
REFUSE(cudaStreamBeginCapture) REFUSE(cudaStreamBeginCaptureToGraph)
REFUSE(cudaStreamEndCapture) REFUSE(cudaStreamGetPriority)
REFUSE(cudaStreamUpdateCaptureDependencies) REFUSE(cudaUserObjectCreate)
REFUSE(cudaUserObjectRelease)
    /* clang-format on */

    /* NOLINTEND(misc-use-internal-linkage) */
