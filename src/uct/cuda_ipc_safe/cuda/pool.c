/* SPDX-License-Identifier: BSD-3-Clause
 * Allocations from stream-ordered pools: the pool is shared once, then each
 * pointer.
 *
 * Both sides keep a pool only while they have an allocation of it. Nothing
 * reports that a pool was destroyed, and an import would keep its memory.
 */
#include "base/id.h"
#include "base/table.h"
#include "ctx_list.h"
#include "kind.h"
#include "scope.h"

#include <ucs/algorithm/crc.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(CUmemPoolPtrExportData) == CIS_OPAQUE_SIZE,
               "fits a ticket");

/* One of our pools. Under the process lock. */
typedef struct cis_shared_pool {
    CUmemoryPool handle;
    uint64_t id;
    ucs_list_link_t members; /* cis_memory_t, newest first. */
    ucs_list_link_t link;
} cis_shared_pool_t;

/* A peer's pool. Under import_lock. */
typedef struct {
    CUmemoryPool handle;
    uint64_t id;
    unsigned pointers;
    ucs_list_link_t link;
} cis_imported_pool_t;

/* Importing an allocation twice gives one pointer, which the first free ends.
 * So all maps share one, whichever export or device they are for. */
typedef struct cis_imported_pointer {
    struct cis_imported_pointer *same_hash;
    CUmemPoolPtrExportData data;
    CUdeviceptr base;
    unsigned maps;
    cis_imported_pool_t *pool;
} cis_imported_pointer_t;

static UCS_LIST_HEAD(shared_pools);
static UCS_LIST_HEAD(imported_pools);
static cis_table_t imported_pointers; /* Chains, by a hash of their data. */

/* Held across pool calls, none of which waits for the GPU. Taken before the
 * process lock. */
static pthread_mutex_t import_lock = PTHREAD_MUTEX_INITIALIZER;

/* With the lock held. The newest record comes first. */
static cis_shared_pool_t *find_shared(CUmemoryPool handle)
{
    cis_shared_pool_t *pool;

    ucs_list_for_each (pool, &shared_pools, link) {
        if (pool->handle == handle) {
            return pool;
        }
    }

    return NULL;
}

/* A new pool can have an old one's handle. A member that is still there proves
 * that this is the old one. Returns its id, or 0. */
static uint64_t proven_id(CUmemoryPool handle)
{
    unsigned long long buffer_id, member_id = 0;
    CUdeviceptr member_base = 0;
    cis_shared_pool_t *pool;
    uint64_t id = 0;

    cis_lock();
    pool = find_shared(handle);
    if (pool != NULL) {
        const cis_memory_t *member =
            ucs_list_head(&pool->members, cis_memory_t, pool.link);

        id          = pool->id;
        member_base = member->base;
        member_id   = member->buffer_id;
    }
    cis_unlock();

    return ((id != 0) &&
            (cis_driver_buffer_id(member_base, &buffer_id) == CUDA_SUCCESS) &&
            (buffer_id == member_id))
               ? id
               : 0;
}

/* With the lock held. */
static cis_shared_pool_t *create_shared(CUmemoryPool handle)
{
    cis_shared_pool_t *pool = malloc(sizeof(*pool));
    cis_id_t id;

    if ((pool == NULL) || !cis_id_generate(&id)) {
        free(pool);
        return NULL;
    }

    pool->handle = handle;
    pool->id     = id.word[0] | 1;
    ucs_list_head_init(&pool->members);
    ucs_list_add_head(&shared_pools, &pool->link);
    return pool;
}

static bool join_pool(cis_memory_t *memory, uint64_t *id)
{
    cis_shared_pool_t *pool;

    *id = proven_id(memory->pool.handle);

    cis_lock();
    pool = find_shared(memory->pool.handle);
    if ((pool == NULL) || (pool->id != *id)) {
        pool = create_shared(memory->pool.handle);
    }

    if (pool != NULL) {
        ucs_list_add_head(&pool->members, &memory->pool.link);
        memory->pool.record = pool;
        *id                 = pool->id;
    }
    cis_unlock();
    return pool != NULL;
}

static void pool_forget(cis_memory_t *memory)
{
    cis_shared_pool_t *pool = memory->pool.record;

    ucs_list_del(&memory->pool.link);
    if (ucs_list_is_empty(&pool->members)) {
        ucs_list_del(&pool->link);
        free(pool);
    }
}

static CUresult pool_share(const cis_memory_t *memory,
                           CUmemAllocationHandleType type, void *out)
{
    return CIS_CU(MemPoolExportToShareableHandle, out, memory->pool.handle,
                  type, 0);
}

/* CUDA's guide exports a pool before its pointers, and a driver may insist. A
 * pool with a fabric handle has just been exported. */
static CUresult export_pointer(const cis_memory_t *memory,
                               CUmemPoolPtrExportData *pointer)
{
    if (!(memory->handle_types & CIS_HANDLE_FABRIC) &&
        (proven_id(memory->pool.handle) == 0)) {
        bool deferred = cis_fork_defer();
        int fd;

        if (pool_share(memory, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, &fd) ==
            CUDA_SUCCESS) {
            close(fd);
        }

        cis_fork_allow(deferred);
    }

    return CIS_CU(MemPoolExportPointer, pointer, memory->base);
}

static cis_reason_t pool_describe(cis_memory_t *memory, cis_ticket_t *ticket)
{
    CUmemPoolPtrExportData pointer = {{0}};

    if (memory->handle_types == 0) {
        return CIS_REASON_POOL_NOT_EXPORTABLE;
    }

    if ((memory->handle_types & CIS_HANDLE_FABRIC) &&
        (pool_share(memory, CU_MEM_HANDLE_TYPE_FABRIC, ticket->handle) !=
         CUDA_SUCCESS)) {
        memset(ticket->handle, 0, sizeof(ticket->handle));
        memory->handle_types &= ~CIS_HANDLE_FABRIC;
    }

    if ((memory->handle_types == 0) ||
        (export_pointer(memory, &pointer) != CUDA_SUCCESS) ||
        !join_pool(memory, &ticket->pool.id)) {
        return CIS_REASON_EXPORT_FAILED;
    }

    memcpy(ticket->pool.pointer, &pointer, sizeof(pointer));
    return CIS_USABLE;
}

static cis_imported_pool_t *find_imported(uint64_t id)
{
    cis_imported_pool_t *pool;

    ucs_list_for_each (pool, &imported_pools, link) {
        if (pool->id == id) {
            return pool;
        }
    }

    return NULL;
}

bool cis_pool_is_imported(uint64_t id)
{
    bool is_imported;

    pthread_mutex_lock(&import_lock);
    is_imported = find_imported(id) != NULL;
    pthread_mutex_unlock(&import_lock);
    return is_imported;
}

static CUresult import_pool(uint64_t id, const cis_handle_t *handle,
                            cis_imported_pool_t **pool_p)
{
    cis_imported_pool_t *pool, *known;
    CUresult result;

    *pool_p = find_imported(id);
    if ((*pool_p != NULL) || (handle->type == CIS_HANDLE_NONE)) {
        return (*pool_p != NULL) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    }

    pool = malloc(sizeof(*pool));
    if (pool == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    result = CIS_CU(MemPoolImportFromShareableHandle, &pool->handle,
                    cis_handle_for_driver(handle),
                    cis_handle_driver_type(handle->type), 0);
    if (result != CUDA_SUCCESS) {
        free(pool);
        return result;
    }

    /* An exporter names a pool anew once it has no export in it. The driver
     * then gives us the same handle again, and no second reference. */
    ucs_list_for_each (known, &imported_pools, link) {
        if (known->handle == pool->handle) {
            known->id = id;
            *pool_p   = known;
            free(pool);
            return CUDA_SUCCESS;
        }
    }

    pool->id       = id;
    pool->pointers = 0;
    ucs_list_add_head(&imported_pools, &pool->link);
    *pool_p = pool;
    return CUDA_SUCCESS;
}

static void drop_pool_if_unused(cis_imported_pool_t *pool)
{
    if (pool->pointers == 0) {
        CIS_CU_RELEASE(MemPoolDestroy, pool->handle);
        ucs_list_del(&pool->link);
        free(pool);
    }
}

static uint64_t hash_of(const void *data)
{
    return ucs_crc32(0, data, sizeof(CUmemPoolPtrExportData));
}

static void forget_pointer(cis_imported_pointer_t *pointer)
{
    cis_table_unchain(&imported_pointers, hash_of(&pointer->data), pointer);
    --pointer->pool->pointers;
    free(pointer);
    if (kh_size(&imported_pointers) == 0) {
        cis_table_clear(&imported_pointers);
    }
}

static CUresult import_pointer(cis_imported_pool_t *pool, const void *data,
                               cis_imported_pointer_t **pointer_p)
{
    uint64_t hash                   = hash_of(data);
    cis_imported_pointer_t *first   = cis_table_get(&imported_pointers, hash);
    cis_imported_pointer_t *pointer = first;
    CUresult result;

    while ((pointer != NULL) &&
           ((pointer->pool != pool) ||
            (memcmp(&pointer->data, data, sizeof(pointer->data)) != 0))) {
        pointer = pointer->same_hash;
    }

    if (pointer == NULL) {
        pointer = calloc(1, sizeof(*pointer));
        if ((pointer == NULL) ||
            !cis_table_set(&imported_pointers, hash, pointer)) {
            free(pointer);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }

        memcpy(&pointer->data, data, sizeof(pointer->data));
        pointer->pool      = pool;
        pointer->same_hash = first;
        ++pool->pointers;
        result = CIS_CU(MemPoolImportPointer, &pointer->base, pool->handle,
                        &pointer->data);
        if (result != CUDA_SUCCESS) {
            forget_pointer(pointer);
            return result;
        }
    }

    ++pointer->maps;
    *pointer_p = pointer;
    return CUDA_SUCCESS;
}

static CUresult pool_open(const cis_ticket_t *ticket,
                          const cis_handle_t *handle, int device,
                          cis_local_map_t *map)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags    = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cis_imported_pointer_t *pointer = NULL;
    cis_imported_pool_t *pool;
    CUresult result;

    pthread_mutex_lock(&import_lock);
    result = import_pool(ticket->pool.id, handle, &pool);
    if (result == CUDA_SUCCESS) {
        /* An imported pool inherits no access rights. */
        result = CIS_CU(MemPoolSetAccess, pool->handle, &access, 1);
        if (result == CUDA_SUCCESS) {
            result = import_pointer(pool, ticket->pool.pointer, &pointer);
        }

        drop_pool_if_unused(pool);
    }

    if (result == CUDA_SUCCESS) {
        map->base         = pointer->base;
        map->private_data = pointer;
    }
    pthread_mutex_unlock(&import_lock);
    return result;
}

static void release_pointer(cis_imported_pointer_t *pointer)
{
    pthread_mutex_lock(&import_lock);
    if (--pointer->maps == 0) {
        cis_imported_pool_t *pool = pointer->pool;

        CIS_CU_RELEASE(MemFree, pointer->base);
        forget_pointer(pointer);
        drop_pool_if_unused(pool);
    }
    pthread_mutex_unlock(&import_lock);
}

static void pool_close(const cis_local_map_t *map, bool in_context)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_ctx_t *ctx;

    /* The pointer outlived its context, but cuMemFree wants one. */
    ctx = in_context ? NULL : cis_ctx_pick(CIS_ANY_DEVICE, NULL);
    if (ctx != NULL) {
        cis_scope_enter(&scope, ctx);
    }

    release_pointer(map->private_data);
    cis_scope_leave(&scope);
    if (ctx != NULL) {
        cis_ctx_put(ctx);
    }
}

const cis_kind_t cis_kind_pool = {.describe = pool_describe,
                                  .forget   = pool_forget,
                                  .share    = pool_share,
                                  .open     = pool_open,
                                  .close    = pool_close};
