/* SPDX-License-Identifier: BSD-3-Clause
 * The layouts, constants and symbols that UCX needs from a transport but does
 * not install.
 *
 * Everything here bears UCX's own name, because contrib/check-abi finds its
 * counterpart in the library's debug information by that name. It checks all
 * that this file declares, so constants are enumerators, never macros, and
 * each symbol is declared "extern". Nothing private is declared elsewhere.
 * Where the installed headers have the name too, ours begins with "cis_own_".
 */
#ifndef CIS_ABI_LAYOUT_H
#define CIS_ABI_LAYOUT_H

#include <ucm/api/ucm.h>
#include <ucs/config/parser.h>
#include <ucs/stats/stats_fwd.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>
#include <uct/api/version.h>

/* The series to describe, which need not be that of the headers. */
#ifndef CIS_UCX_MINOR
#define CIS_UCX_MINOR UCT_VERNO_MINOR
#endif

#define CIS_UCX_SINCE(minor) (CIS_UCX_MINOR >= (minor))

/* The branch of 1.22 gained this after its first release, and kept its version
 * number; NIXL 1.4.1 ships it. The longer table serves both. */
#ifndef CIS_UCX_HAS_ELEMENT_RELEASE
#define CIS_UCX_HAS_ELEMENT_RELEASE CIS_UCX_SINCE(22)
#endif

BEGIN_C_DECLS

/* A slot that we refuse whatever its arguments. Only its place is checked. */
typedef ucs_status_t (*cis_abi_unused_slot_t)(void);

/* Modules and settings */

extern void ucs_load_modules(const char *framework, const char *modules,
                             void *init_once, unsigned flags);

typedef struct {
    int (*read)(const char *text, void *value, const void *arg);
    int (*write)(char *text, size_t max, const void *value, const void *arg);
    ucs_status_t (*clone)(const void *value, void *copy, const void *arg);
    void (*release)(void *value, const void *arg);
    void (*help)(char *text, size_t max, const void *arg);
#if CIS_UCX_SINCE(17)
    void (*doc)(void *text, const void *arg);
#endif
    const void *arg;
} cis_own_ucs_config_parser_t;

typedef struct {
    const char *name;
    const char *dfl_value;
    const char *doc;
    size_t offset;
    cis_own_ucs_config_parser_t parser;
} cis_own_ucs_config_field_t;

/* Hooks */

extern ucs_status_t ucm_bistro_patch(void *function, void *hook,
                                     const char *name, void **original_p,
                                     void *restore_p);

typedef struct {
    ucs_log_level_t log_level;
    int enable_events;
    ucm_mmap_hook_mode_t mmap_hook_mode;
    int enable_malloc_hooks;
    int enable_malloc_reloc;
#if CIS_UCX_SINCE(18)
    uint64_t cuda_hook_modes;
#else
    int cuda_hook_modes;
#endif
    int enable_dynamic_mmap_thresh;
    size_t alloc_alignment;
    int dlopen_process_rpath;
    int module_unload_prevent_mode;
    int bistro_force_far_jump;
#if CIS_UCX_SINCE(21)
    double bistro_grace_duration;
#endif
} cis_own_ucm_global_config_t;

/* Memory domains */

enum {
    UCT_MD_FLAG_INVALIDATE_RMA = UCS_BIT(11),
#if CIS_UCX_SINCE(19)
    UCT_MD_FLAG_MEMTYPE_COPY = UCS_BIT(13)
#endif
};

typedef struct {
    uint64_t field_mask;
    uint64_t max_alloc;
    size_t max_reg;
    uint64_t flags;
    uint64_t reg_mem_types;
    uint64_t reg_nonblock_mem_types;
    uint64_t cache_mem_types;
#if CIS_UCX_SINCE(18)
    uint64_t gva_mem_types;
#endif
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
    uint64_t dmabuf_mem_types;
    ucs_linear_func_t reg_cost;
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
    size_t exported_mkey_packed_size;
    char global_id[UCT_MD_GLOBAL_ID_MAX];
    size_t reg_alignment;
#if CIS_UCX_SINCE(22)
    uint8_t required_mem_flags;
#endif
} uct_md_attr_v2_t;

enum {
    UCT_MD_MEM_REG_FIELD_FLAGS = UCS_BIT(0)
};

typedef struct {
    uint64_t field_mask;
    uint64_t flags;
    int dmabuf_fd;
    size_t dmabuf_offset;
#if CIS_UCX_SINCE(22)
    ucs_memory_type_t mem_type;
#endif
} uct_md_mem_reg_params_t;

enum {
    UCT_MD_MEM_DEREG_FIELD_MEMH       = UCS_BIT(0),
    UCT_MD_MEM_DEREG_FIELD_FLAGS      = UCS_BIT(1),
    UCT_MD_MEM_DEREG_FIELD_COMPLETION = UCS_BIT(2)
};

enum {
    UCT_MD_MEM_DEREG_FLAG_INVALIDATE = UCS_BIT(0)
};

typedef struct {
    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t *comp;
} uct_md_mem_dereg_params_t;

enum {
    UCT_MD_MKEY_PACK_FIELD_FLAGS = UCS_BIT(0)
};

enum {
    UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA = UCS_BIT(0),
    UCT_MD_MKEY_PACK_FLAG_EXPORT         = UCS_BIT(2)
};

typedef struct {
    uint64_t field_mask;
    unsigned flags;
} uct_md_mkey_pack_params_t;

struct uct_md_ops {
    void (*close)(uct_md_h md);
    ucs_status_t (*query)(uct_md_h md, uct_md_attr_v2_t *attr);
    cis_abi_unused_slot_t mem_alloc;
    cis_abi_unused_slot_t mem_free;
    cis_abi_unused_slot_t mem_advise;
    ucs_status_t (*mem_reg)(uct_md_h md, void *address, size_t length,
                            const uct_md_mem_reg_params_t *params,
                            uct_mem_h *memh_p);
    ucs_status_t (*mem_dereg)(uct_md_h md,
                              const uct_md_mem_dereg_params_t *params);
    cis_abi_unused_slot_t mem_query;
    ucs_status_t (*mkey_pack)(uct_md_h md, uct_mem_h memh, void *address,
                              size_t length,
                              const uct_md_mkey_pack_params_t *params,
                              void *packed);
    cis_abi_unused_slot_t mem_attach;
    cis_abi_unused_slot_t detect_memory_type;
#if CIS_UCX_HAS_ELEMENT_RELEASE
    ucs_status_t (*mem_elem_pack)(uct_md_h md, uct_mem_h memh, uct_rkey_t rkey,
                                  void *element, void **handle_p);
    void (*mem_elem_release)(uct_md_h md, void *handle);
#elif CIS_UCX_SINCE(21)
    ucs_status_t (*mem_elem_pack)(uct_md_h md, uct_mem_h memh, uct_rkey_t rkey,
                                  void *element);
#endif
};

struct uct_md {
    uct_md_ops_t *ops;
    uct_component_h component;
};

/* Components */

#if CIS_UCX_SINCE(19)
enum {
    UCT_RKEY_UNPACK_FIELD_SYS_DEVICE = UCS_BIT(0)
};

typedef struct {
    uint64_t field_mask;
    ucs_sys_device_t sys_device;
} uct_rkey_unpack_params_t;
#endif

typedef struct {
    uint64_t field_mask;
} uct_rkey_compare_params_t;

struct uct_component {
    char name[UCT_COMPONENT_NAME_MAX];
    ucs_status_t (*query_md_resources)(uct_component_h component,
                                       uct_md_resource_desc_t **resources_p,
                                       unsigned *count_p);
    ucs_status_t (*md_open)(uct_component_h component, const char *name,
                            const uct_md_config_t *config, uct_md_h *md_p);
    cis_abi_unused_slot_t cm_open;
    ucs_status_t (*rkey_unpack)(uct_component_h component, const void *packed,
#if CIS_UCX_SINCE(19)
                                const uct_rkey_unpack_params_t *params,
#endif
                                uct_rkey_t *rkey_p, void **handle_p);
    ucs_status_t (*rkey_ptr)(uct_component_h component, uct_rkey_t rkey,
                             void *handle, uint64_t remote, void **local_p);
    ucs_status_t (*rkey_release)(uct_component_h component, uct_rkey_t rkey,
                                 void *handle);
    ucs_status_t (*rkey_compare)(uct_component_h component, uct_rkey_t left,
                                 uct_rkey_t right,
                                 const uct_rkey_compare_params_t *params,
                                 int *order_p);
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    uint64_t flags;
    void (*md_vfs_init)(uct_md_h md);
};

/* Performance estimates */

typedef enum {
    UCT_EP_OP_PUT_ZCOPY = 5,
    UCT_EP_OP_GET_ZCOPY = 8
} uct_ep_operation_t;

enum {
    UCT_PERF_ATTR_FIELD_OPERATION          = UCS_BIT(0),
    UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE  = UCS_BIT(1),
    UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE = UCS_BIT(2),
    UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD  = UCS_BIT(5),
    UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD = UCS_BIT(6),
    UCT_PERF_ATTR_FIELD_RECV_OVERHEAD      = UCS_BIT(7),
    UCT_PERF_ATTR_FIELD_BANDWIDTH          = UCS_BIT(8),
#if CIS_UCX_SINCE(19)
    UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH = UCS_BIT(9),
    UCT_PERF_ATTR_FIELD_LATENCY        = UCS_BIT(10)
#else
    UCT_PERF_ATTR_FIELD_LATENCY = UCS_BIT(9)
#endif
};

typedef struct {
    uint64_t field_mask;
    uct_ep_operation_t operation;
    ucs_memory_type_t local_memory_type;
    ucs_memory_type_t remote_memory_type;
    ucs_sys_device_t local_sys_device;
    ucs_sys_device_t remote_sys_device;
    double send_pre_overhead;
    double send_post_overhead;
    double recv_overhead;
    uct_ppn_bandwidth_t bandwidth;
#if CIS_UCX_SINCE(19)
    uct_ppn_bandwidth_t path_bandwidth;
#endif
    ucs_linear_func_t latency;
    size_t max_inflight_eps;
#if CIS_UCX_SINCE(17)
    uint64_t flags;
#endif
} uct_perf_attr_t;

/* Reachability */

enum {
    UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR        = UCS_BIT(0),
    UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR         = UCS_BIT(1),
    UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING        = UCS_BIT(2),
    UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING_LENGTH = UCS_BIT(3),
    UCT_IFACE_IS_REACHABLE_FIELD_SCOPE              = UCS_BIT(4),
#if CIS_UCX_SINCE(18)
    UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH = UCS_BIT(5),
    UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH  = UCS_BIT(6)
#endif
};

typedef enum {
    UCT_IFACE_REACHABILITY_SCOPE_DEVICE = 0
} uct_iface_reachability_scope_t;

typedef struct {
    uint64_t field_mask;
    const uct_device_addr_t *device_addr;
    const uct_iface_addr_t *iface_addr;
    char *info_string;
    size_t info_string_length;
    uct_iface_reachability_scope_t scope;
#if CIS_UCX_SINCE(18)
    size_t device_addr_length;
    size_t iface_addr_length;
#endif
} uct_iface_is_reachable_params_t;

enum {
    UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR = UCS_BIT(0),
    UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR  = UCS_BIT(1)
};

typedef struct {
    uint64_t field_mask;
    const uct_device_addr_t *device_addr;
    const uct_iface_addr_t *iface_addr;
    const uct_ep_addr_t *ep_addr;
} uct_ep_is_connected_params_t;

/* Interfaces and transports */

#define CIS_UCX_HAS_IFACE_QUERY_V2 (CIS_UCX_MINOR == 20 || CIS_UCX_SINCE(22))

#if CIS_UCX_MINOR == 20
enum {
    UCT_IFACE_ATTR_FIELD_DEVICE_MEM_ELEMENT_SIZE = UCS_BIT(0)
};

typedef struct {
    uint64_t field_mask;
    size_t device_mem_element_size;
} uct_iface_attr_v2_t;
#elif CIS_UCX_SINCE(22)
enum {
    UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT = UCS_BIT(0),
#if CIS_UCX_SINCE(23)
    UCT_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT = UCS_BIT(1),
    UCT_IFACE_ATTR_FIELD_CAP_FLAGS               = UCS_BIT(2)
#else
    UCT_IFACE_ATTR_FIELD_CAP_FLAGS = UCS_BIT(1)
#endif
};

typedef struct {
    uint64_t field_mask;
    size_t max_put_sgl_zcopy_count;
#if CIS_UCX_SINCE(23)
    size_t max_get_sgl_zcopy_count;
#endif
    uint64_t opaque[5]; /* It begins with cap.flags. */
} uct_iface_attr_v2_t;

typedef ucs_status_t (*uct_ep_put_sgl_zcopy_func_t)(
    uct_ep_h ep, void *const *buffers, const size_t *lengths,
    const uct_mem_h *memhs, const uint64_t *remotes, const uct_rkey_t *rkeys,
    const size_t *counts, const size_t *strides, size_t count,
    uct_completion_t *comp);
#endif

typedef struct {
#if CIS_UCX_HAS_IFACE_QUERY_V2
    ucs_status_t (*iface_query_v2)(uct_iface_h iface, void *attr);
#endif
    ucs_status_t (*iface_estimate_perf)(uct_iface_h iface,
                                        uct_perf_attr_t *attr);
    void (*iface_vfs_refresh)(uct_iface_h iface);
#if CIS_UCX_MINOR == 20
    ucs_status_t (*iface_mem_element_pack)(uct_iface_h iface, uct_mem_h memh,
                                           uct_rkey_t rkey, void *element);
#endif
    cis_abi_unused_slot_t ep_query;
    cis_abi_unused_slot_t ep_invalidate;
    cis_abi_unused_slot_t ep_connect_to_ep_v2;
    int (*iface_is_reachable_v2)(uct_iface_h iface,
                                 const uct_iface_is_reachable_params_t *params);
    int (*ep_is_connected)(uct_ep_h ep,
                           const uct_ep_is_connected_params_t *params);
#if CIS_UCX_SINCE(20)
    ucs_status_t (*ep_get_device_ep)(uct_ep_h ep, void *device_ep_p);
#endif
#if CIS_UCX_SINCE(22)
    uct_ep_put_sgl_zcopy_func_t ep_put_sgl_zcopy;
#endif
#if CIS_UCX_SINCE(23)
    uct_ep_put_sgl_zcopy_func_t ep_get_sgl_zcopy;
    cis_abi_unused_slot_t ep_outstanding_purge;
#endif
} uct_iface_internal_ops_t;

/* A field called "opaque" must be at least as large as all that UCX keeps from
 * there on. This one has room for the pointer that statistics add. */
typedef struct {
    uct_iface_t super;
    uct_iface_internal_ops_t *internal_ops;
    uint64_t opaque[110];
} uct_base_iface_t;

struct uct_iface_config {
    uint64_t opaque[4];
};

typedef struct {
    char name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t type;
    ucs_sys_device_t sys_device;
} uct_tl_device_resource_t;

typedef struct {
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*query_devices)(uct_md_h md,
                                  uct_tl_device_resource_t **devices_p,
                                  unsigned *count_p);
    ucs_status_t (*iface_open)(uct_md_h md, uct_worker_h worker,
                               const uct_iface_params_t *params,
                               const uct_iface_config_t *config,
                               uct_iface_h *iface_p);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t list;
} uct_tl_t;

/* What libuct exports for transports */

extern ucs_list_link_t uct_components_list;
extern ucs_config_field_t uct_iface_config_table[];
extern ucs_class_t uct_base_iface_t_class;

extern void uct_component_register(uct_component_h component);
extern void uct_tl_register(uct_component_h component, uct_tl_t *tl);

/* Only a UCX built with statistics reads the last two arguments. */
extern ucs_status_t
uct_base_iface_t_init(uct_base_iface_t *iface, ucs_class_t *cls,
                      int *init_count, uct_iface_ops_t *ops,
                      uct_iface_internal_ops_t *internal_ops, uct_md_h md,
                      uct_worker_h worker, const uct_iface_params_t *params,
                      const uct_iface_config_t *config,
                      ucs_stats_node_t *stats_parent, const char *stats_name);

/* Clears attr, then sets max_num_eps and dev_num_paths. */
extern void uct_base_iface_query(uct_base_iface_t *iface,
                                 uct_iface_attr_t *attr);

extern ucs_status_t uct_base_iface_estimate_perf(uct_iface_h iface,
                                                 uct_perf_attr_t *attr);

/* Runs the error handler that the iface was opened with, if any. */
extern ucs_status_t uct_iface_handle_ep_err(uct_iface_h iface, uct_ep_h ep,
                                            ucs_status_t status);

#if CIS_UCX_HAS_IFACE_QUERY_V2
extern ucs_status_t uct_iface_base_query_v2(uct_iface_h iface, void *attr);
#endif

/* Ready-made members of uct_iface_ops_t. The first asks iface_is_reachable_v2;
 * the others add iface_progress to the worker's queue, and remove it. */
extern int uct_base_iface_is_reachable(uct_iface_h iface,
                                       const uct_device_addr_t *device_addr,
                                       const uct_iface_addr_t *iface_addr);
extern void uct_base_iface_progress_enable(uct_iface_h iface, unsigned flags);
extern void uct_base_iface_progress_disable(uct_iface_h iface, unsigned flags);

extern ucs_status_t
uct_md_query_single_md_resource(uct_component_h component,
                                uct_md_resource_desc_t **resources_p,
                                unsigned *count_p);
extern ucs_status_t
uct_single_device_resource(uct_md_h md, const char *name,
                           uct_device_type_t type, ucs_sys_device_t sys_device,
                           uct_tl_device_resource_t **devices_p,
                           unsigned *count_p);

/* What libuct exports for UCP, whose part the tests play */

extern ucs_status_t uct_md_query_v2(uct_md_h md, uct_md_attr_v2_t *attr);
extern ucs_status_t
uct_md_mem_dereg_v2(uct_md_h md, const uct_md_mem_dereg_params_t *params);
extern ucs_status_t uct_md_mkey_pack_v2(uct_md_h md, uct_mem_h memh,
                                        void *address, size_t length,
                                        const uct_md_mkey_pack_params_t *params,
                                        void *packed);
extern ucs_status_t uct_rkey_compare(uct_component_h component, uct_rkey_t left,
                                     uct_rkey_t right,
                                     const uct_rkey_compare_params_t *params,
                                     int *order_p);
#if CIS_UCX_SINCE(22)
extern ucs_status_t
uct_ep_put_sgl_zcopy(uct_ep_h ep, void *const *buffers, const size_t *lengths,
                     const uct_mem_h *memhs, const uint64_t *remotes,
                     const uct_rkey_t *rkeys, const size_t *counts,
                     const size_t *strides, size_t count,
                     uct_completion_t *comp);
#endif
extern ucs_status_t uct_iface_estimate_perf(uct_iface_h iface,
                                            uct_perf_attr_t *attr);
extern int
uct_iface_is_reachable_v2(uct_iface_h iface,
                          const uct_iface_is_reachable_params_t *params);
extern int uct_ep_is_connected(uct_ep_h ep,
                               const uct_ep_is_connected_params_t *params);

END_C_DECLS

#endif
