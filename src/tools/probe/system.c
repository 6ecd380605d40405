/* SPDX-License-Identifier: BSD-3-Clause
 * The checks that one process can make: UCX, driver, GPUs, module and hooks. */
#include "system.h"
#include "../measure/gpu.h"
#include "probe.h"

#include "abi/run.h"
#include "cuda/hook_table.h"

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/config/parser.h>
#include <uct/api/uct.h>

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER_FIX                                                             \
    "run this on a GPU node, with an NVIDIA driver for CUDA 12.0 or later"

#define HOOKS_FIX "use a newer UCX; before 1.18.1 it cannot hook driver 575"

typedef enum {
    COMPONENT_ABSENT,
    COMPONENT_IDLE, /* Loaded, but it offers no memory domain */
    COMPONENT_MISCONFIGURED,
    COMPONENT_READY
} component_state_t;

/* Set by check_module(), if it can open a domain. */
static uct_component_h our_component;

static component_state_t state_of(uct_component_h component, unsigned domains)
{
    uct_md_config_t *config;

    if (uct_md_config_read(component, NULL, NULL, &config) != UCS_OK) {
        return COMPONENT_MISCONFIGURED;
    }
    uct_config_release(config);
    return (domains == 0) ? COMPONENT_IDLE : COMPONENT_READY;
}

/* The first call makes UCX load its modules. */
static component_state_t find_component(const char *name,
                                        uct_component_h *ready)
{
    component_state_t state = COMPONENT_ABSENT;
    uct_component_h *components;
    unsigned count;

    if (uct_query_components(&components, &count) != UCS_OK) {
        return state;
    }

    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {
            .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                          UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};

        if (uct_component_query(components[i], &attr) == UCS_OK &&
            strcmp(attr.name, name) == 0) {
            state = state_of(components[i], attr.md_resource_count);
            if (state == COMPONENT_READY && ready != NULL) {
                *ready = components[i];
            }
        }
    }

    uct_release_component_list(components);
    return state;
}

static bool check_ucx(bool have_driver)
{
    Dl_info library = {.dli_fname = "?"};
    unsigned major, minor, patch;

    ucp_get_version(&major, &minor, &patch);
    dladdr(ucp_get_version_string(), &library);

    if (major != 1 || minor < CIS_UCX_OLDEST || minor > CIS_UCX_NEWEST) {
        cis_probe_row("ucx", CIS_FAIL, "use one of those series",
                      "%u.%u.%u in %s, but the module knows 1.%d to 1.%d",
                      major, minor, patch, library.dli_fname, CIS_UCX_OLDEST,
                      CIS_UCX_NEWEST);
        return false;
    }

    /* UCX's CUDA module links with the driver, so it needs one to load. */
    if (have_driver && find_component("cuda_cpy", NULL) == COMPONENT_ABSENT) {
        cis_probe_row("ucx", CIS_FAIL,
                      "use a UCX built --with-cuda; UCX_MODULE_LOG_LEVEL=debug "
                      "UCX_LOG_LEVEL=debug ucx_info -d says why libuct_cuda "
                      "does not load",
                      "%u.%u.%u in %s, without cuda_copy", major, minor, patch,
                      library.dli_fname);
    } else {
        cis_probe_row("ucx", CIS_OK, "", "%u.%u.%u in %s", major, minor, patch,
                      library.dli_fname);
    }
    return true;
}

static bool check_driver(const char *load_error)
{
    CUresult result;
    int version = 0;

    if (load_error != NULL) {
        cis_probe_row("driver", CIS_FAIL, DRIVER_FIX, "%s", load_error);
        return false;
    }

    result = cis_gpu.Init(0);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE) {
        cis_probe_row("driver", CIS_FAIL,
                      "get nvidia-smi to work here, and keep the toolkit's "
                      "stubs directory out of LD_LIBRARY_PATH",
                      "cuInit: %s", cis_gpu_error(result));
        return false;
    }

    cis_gpu.DriverGetVersion(&version);
    cis_probe_row("driver", CIS_OK, "", "CUDA %d.%d", version / 1000,
                  version % 1000 / 10);
    return true;
}

static int count_pairs_without_access(int count)
{
    int pairs = 0;

    for (int a = 0; a < count; ++a) {
        for (int b = a + 1; b < count; ++b) {
            CUdevice from = 0, to = 0;
            int can = 0;

            cis_gpu.DeviceGet(&from, a);
            cis_gpu.DeviceGet(&to, b);
            cis_gpu.DeviceCanAccessPeer(&can, from, to);
            pairs += !can;
        }
    }
    return pairs;
}

/* On success the first GPU's context is current. */
static bool check_gpus(void)
{
    char name[128] = "";
    int count      = 0, isolated;
    CUdevice first = 0;
    CUresult result;

    if (cis_gpu.DeviceGetCount(&count) != CUDA_SUCCESS || count == 0) {
        cis_probe_row("gpus", CIS_FAIL,
                      "ask the scheduler or container for a GPU, and check "
                      "CUDA_VISIBLE_DEVICES",
                      "none is visible");
        return false;
    }

    result = cis_gpu_enter(0);
    if (result != CUDA_SUCCESS) {
        cis_probe_row("gpus", CIS_FAIL,
                      "see in nvidia-smi whether it is full or taken",
                      "cannot use GPU 0: %s", cis_gpu_error(result));
        return false;
    }

    cis_gpu.DeviceGet(&first, 0);
    cis_gpu.DeviceGetName(name, sizeof(name), first);
    isolated = count_pairs_without_access(count);
    if (isolated > 0) {
        cis_probe_row("gpus", CIS_WARN,
                      "place ranks on GPUs that `nvidia-smi topo -p2p r` lists "
                      "as OK",
                      "%d visible (%s); no peer access in %d of %d pairs",
                      count, name, isolated, count * (count - 1) / 2);
    } else {
        cis_probe_row("gpus", CIS_OK, "", "%d visible (%s)", count, name);
    }
    return true;
}

static void check_module(bool have_gpu)
{
    const char *path        = getenv("CIS_PROBE_MODULE");
    component_state_t state = find_component("cuda_ipc_safe", &our_component);
    char message[CIS_PROBE_TEXT_MAX];

    cis_probe_take_message(message);
    if (state == COMPONENT_READY || (state == COMPONENT_IDLE && !have_gpu)) {
        cis_probe_row("module", CIS_OK, "", "%s", path);
    } else if (state == COMPONENT_MISCONFIGURED ||
               (state == COMPONENT_IDLE && *message != '\0')) {
        cis_probe_row("module", CIS_FAIL,
                      "correct it; `ucx-cuda-safe run -- ucx_info -c -f` "
                      "describes every setting",
                      "%s", message);
    } else if (state == COMPONENT_IDLE) {
        cis_probe_row("module", CIS_FAIL,
                      "UCX_LOG_LEVEL=debug ucx-cuda-safe doctor --verbose says "
                      "why",
                      "it loads, but cannot use this driver");
        /* NOLINTNEXTLINE(*GenericTaint): the doctor names its own module. */
    } else if (dlopen(path, RTLD_NOW) == NULL) {
        cis_probe_row("module", CIS_FAIL, "install it again", "%s", dlerror());
    } else {
        cis_probe_row("module", CIS_FAIL,
                      "do not exclude cudaipcsafe in UCX_MODULES", "%s",
                      (*message != '\0') ? message : "UCX did not load it");
    }
}

/* Opens the module's domain, which is when it sets its hooks and looks at its
 * channel. */
static void open_domain(void)
{
    uct_md_config_t *config;
    uct_md_h md;

    if (our_component != NULL &&
        uct_md_config_read(our_component, NULL, NULL, &config) == UCS_OK) {
        if (uct_md_open(our_component, "cuda_ipc_safe", config, &md) ==
            UCS_OK) {
            uct_md_close(md);
        }
        uct_config_release(config);
    }
}

/* NULL unless the module has tried to set its hooks. */
static const cis_hook_table_t *find_hooks(void)
{
    /* NOLINTNEXTLINE(*GenericTaint): the doctor names its own module. */
    void *module = dlopen(getenv("CIS_PROBE_MODULE"), RTLD_LAZY | RTLD_NOLOAD);
    const cis_hook_table_t *table =
        (module == NULL) ? NULL : dlsym(module, CIS_HOOK_TABLE_NAME);

    return ((table != NULL) && (table->state != CIS_HOOKS_UNTRIED)) ? table
                                                                    : NULL;
}

static void note_free(ucm_event_type_t type, ucm_event_t *event, void *seen)
{
    atomic_store((atomic_bool *)seen, true);
}

/* Subscribing succeeds even when the hooks are off, so free something. */
static void check_hooks(void)
{
    static atomic_bool seen;
    const cis_hook_table_t *hooks = find_hooks();
    cis_buffer_t buffer;
    CUresult result;

    ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, 0, note_free, &seen);
    result = cis_buffer_alloc(CIS_KIND_PLAIN, &buffer);
    cis_buffer_free(&buffer);
    ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, note_free, &seen);

    if (hooks == NULL) {
        cis_probe_row("hooks", CIS_SKIP, "", "not tried");
    } else if (hooks->state != CIS_HOOKS_SET) {
        cis_probe_row("hooks", CIS_WARN,
                      (hooks->state == CIS_HOOKS_TURNED_OFF)
                          ? "unset UCX_MEM_EVENTS and UCX_MEM_CUDA_HOOK_MODE"
                          : HOOKS_FIX,
                      "%s, so small copies are not batched and freed memory "
                      "comes back late",
                      hooks->failure);
    } else if (result != CUDA_SUCCESS) {
        cis_probe_row("hooks", CIS_SKIP, "", "cannot allocate: %s",
                      cis_gpu_error(result));
    } else if (atomic_load(&seen)) {
        cis_probe_row("hooks", CIS_OK, "",
                      "frees and the ends of contexts are seen");
    } else {
        cis_probe_row("hooks", CIS_WARN, HOOKS_FIX,
                      "this UCX cannot hook this driver's cuMemFree, so freed "
                      "memory comes back late");
    }
}

/* message is what opening a domain has logged. */
static void check_channel(const char *message)
{
    char *setting = cis_probe_setting("CUDA_IPC_SAFE_CHANNEL");
    int on        = 1;

    ucs_config_sscanf_bool(setting, &on, NULL);

    if (!on) {
        cis_probe_row("channel", CIS_WARN, "unset UCX_CUDA_IPC_SAFE_CHANNEL",
                      "off: freed memory comes back late, most VMM and pool "
                      "memory is staged, and status shows nothing");
    } else if (strstr(message, "UCX_CUDA_IPC_SAFE_CHANNEL") != NULL) {
        cis_probe_row("channel", CIS_WARN, "correct that setting", "%s",
                      message);
    } else {
        cis_probe_row("channel", CIS_OK, "", "on");
    }
    free(setting);
}

/* The module adopts the others: abi/stock.c. */
static void check_stock_settings(void)
{
    static const char *const names[] = {
        "CUDA_IPC_MAX_EVENTS", "CUDA_IPC_MAX_POLL", "CUDA_IPC_MAX_STREAMS"};
    char *ignored = NULL;

    for (size_t i = 0; i < CIS_COUNT(names); ++i) {
        char *value = cis_probe_setting(names[i]);
        char *item  = cis_format("UCX_%s=%s", names[i], value);

        if (*value != '\0') {
            cis_list_add(&ignored, " ", item);
        }
        free(item);
        free(value);
    }

    if (ignored == NULL) {
        cis_probe_row("stock", CIS_OK, "", "none of its settings is ignored");
    } else {
        cis_probe_row("stock", CIS_WARN,
                      "they tune stock's queues; ours begin with "
                      "UCX_CUDA_IPC_SAFE_",
                      "cuda_safe ignores %s", ignored);
    }
    free(ignored);
}

void cis_probe_system(void)
{
    const char *error = cis_gpu_load();
    /* The loader's text lasts only until its next call. */
    char *load_error = (error == NULL) ? NULL : cis_format("%s", error);
    bool right_ucx   = check_ucx(load_error == NULL);
    bool have_gpu    = false;
    char message[CIS_PROBE_TEXT_MAX];

    if (check_driver(load_error)) {
        have_gpu = check_gpus();
    } else {
        cis_probe_row("gpus", CIS_SKIP, "", "not tried");
    }

    if (right_ucx) {
        check_module(have_gpu);
        cis_probe_take_message(message);
        open_domain();
        cis_probe_take_message(message);
    } else {
        cis_probe_row("module", CIS_SKIP, "", "not tried");
    }

    if (right_ucx && have_gpu) {
        check_hooks();
    } else {
        cis_probe_row("hooks", CIS_SKIP, "", "not tried");
    }

    if (right_ucx) {
        check_channel(message);
        check_stock_settings();
    } else {
        cis_probe_row("channel", CIS_SKIP, "", "not tried");
        cis_probe_row("stock", CIS_SKIP, "", "not tried");
    }

    if (have_gpu) {
        cis_gpu_leave();
    }
    free(load_error);
}
