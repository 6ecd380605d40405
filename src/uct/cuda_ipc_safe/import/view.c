/* SPDX-License-Identifier: BSD-3-Clause
 * An rkey's whole range at one run of our addresses.
 */

#include "view.h"

#include "cuda/ctx_list.h"
#include "cuda/memory.h"
#include "cuda/vmm.h"
#include "resolve.h"

#include <ucs/sys/math.h>

#include <stdlib.h>

struct cis_view {
    cis_rkey_t *rkey; /* NULL once that is released. */
    cis_id_t process;
    int device;
    uint64_t shift;
    cis_mirror_t *mirror; /* NULL unless its parts are aliases. */
    cis_slots_t parts;    /* Pinned. */
    uint64_t missing;     /* Bytes of the range that no part has. */
    unsigned lists;       /* That will be put. */
    bool has_pointer;
    bool is_abandoned;
    ucs_list_link_t key_link;
    ucs_list_link_t link;
};

/* It guards all views, and is taken before the lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(views);

/* Takes the caller's pin, also if it fails. */
static bool add_part(cis_view_t *view, cis_mapping_t *part)
{
    const cis_rkey_t *rkey = view->rkey;

    if (!cis_slots_insert(&view->parts, part)) {
        cis_mapping_unpin(part);
        return false;
    }

    cis_mapping_count_lasting(part, 1);
    view->missing -=
        ucs_min(cis_region_end(&part->region), rkey->base + rkey->size) -
        ucs_max(part->region.base, rkey->base);
    return true;
}

static void drop_parts(cis_view_t *view, uint64_t start, uint64_t end)
{
    cis_mapping_t *part;

    while ((part = cis_slots_find(&view->parts, view->device, start, end)) !=
           NULL) {
        cis_slots_remove(&view->parts, part);
        view->missing += part->region.size;
        cis_mapping_count_lasting(part, -1);
        cis_mapping_unpin(part);
    }
}

static void make_empty(cis_view_t *view)
{
    /* From the last, so that no other has to move. */
    while (view->parts.count > 0) {
        drop_parts(view, view->parts.at[view->parts.count - 1]->region.base,
                   UINT64_MAX);
    }

    if (view->mirror != NULL) {
        cis_mirror_put(view->mirror);
        view->mirror = NULL;
    }
}

/* Unpins what nothing can use any more, and may free the view. */
static void settle(cis_view_t *view)
{
    if ((view->lists > 0) || view->has_pointer) {
        return;
    }

    for (size_t i = view->parts.count; (i > 0) && (view->rkey == NULL); --i) {
        const cis_mapping_t *part = view->parts.at[i - 1];
        bool is_valid;

        cis_lock();
        is_valid = cis_mapping_is_valid(part);
        cis_unlock();
        if (!is_valid) {
            drop_parts(view, part->region.base, part->region.base + 1);
        }
    }

    if (!view->is_abandoned || (view->parts.count == 0)) {
        make_empty(view);
        ucs_list_del(&view->key_link);
        ucs_list_del(&view->link);
        free((void *)view->parts.at);
        free(view);
    }
}

static bool add_alias(cis_view_t *view, const cis_mapping_t *source)
{
    const cis_region_t *chunk = &source->region;
    const cis_rkey_t *rkey    = view->rkey;
    cis_local_map_t map =
        cis_mirror_place(view->mirror, chunk->base - rkey->base, chunk->size);
    cis_mapping_t *alias = NULL;

    if (cis_range_holds(rkey->base, rkey->size, chunk->base, chunk->size) &&
        (cis_mirror_alias(source->map.base, &map) == CUDA_SUCCESS)) {
        cis_lock();
        alias = cis_mapping_create_alias(source, &map);
        cis_unlock();
        if (alias == NULL) {
            cis_local_map_close(CIS_KIND_VMM, &map, NULL);
        }
    }

    return (alias != NULL) && add_part(view, alias);
}

/* The aliases from start to end adjoin, so one call gives access to them. */
static bool give_access(cis_view_t *view, uint64_t start, uint64_t end)
{
    if ((start == end) ||
        (cis_mirror_give_access(start + view->shift, end - start,
                                view->device) == CUDA_SUCCESS)) {
        return true;
    }

    drop_parts(view, start, end);
    return false;
}

static bool add_aliases(cis_view_t *view)
{
    uint64_t at = view->rkey->base, end = at + view->rkey->size;
    uint64_t run_start = at, run_end = at;
    bool is_added = true;
    cis_mapping_t *pin;

    while (is_added && ((pin = cis_rkey_pin_slot(view->rkey, at, end,
                                                 view->device)) != NULL)) {
        at = cis_region_end(&pin->region);
        if (cis_slots_find(&view->parts, view->device, pin->region.base, at) ==
            NULL) {
            if (pin->region.base != run_end) {
                is_added  = give_access(view, run_start, run_end);
                run_start = run_end = pin->region.base;
            }

            is_added = is_added && add_alias(view, pin);
            run_end  = is_added ? at : run_end;
        }

        cis_mapping_unpin(pin);
    }

    return give_access(view, run_start, run_end) && is_added;
}

/* Uses the rkey's own mappings, if they cover its range in order. */
static bool add_in_place(cis_view_t *view)
{
    cis_rkey_t *rkey = view->rkey;
    cis_mapping_t *pin;

    for (uint64_t at = rkey->base; view->missing > 0;
         at          = cis_region_end(&pin->region)) {
        pin = cis_rkey_pin(rkey, at, view->device);
        if ((pin == NULL) || !add_part(view, pin) ||
            (pin->map.private_data != view->parts.at[0]->map.private_data)) {
            make_empty(view);
            view->missing = rkey->size;
            return false;
        }

        view->shift = pin->shift;
    }

    return true;
}

static bool build(cis_view_t *view)
{
    const cis_rkey_t *rkey = view->rkey;

    if (view->mirror == NULL) {
        if (add_in_place(view)) {
            return true;
        }

        if ((rkey->key.region.kind != CIS_KIND_VMM) ||
            (cis_mirror_create(rkey->size, &view->mirror) != CUDA_SUCCESS)) {
            return false;
        }

        view->shift = cis_mirror_place(view->mirror, 0, 0).base - rkey->base;
    }

    return add_aliases(view);
}

/* Whether no part between start and end has lost its memory or its context. */
static bool is_current(const cis_view_t *view, uint64_t start, uint64_t end)
{
    const cis_mapping_t *part;

    for (; (part = cis_slots_find(&view->parts, view->device, start, end)) !=
           NULL;
         start = cis_region_end(&part->region)) {
        if ((cis_mapping_validity(part, view->rkey->key.registration) !=
             CIS_VALID) ||
            ((part->ctx != NULL) &&
             (cis_ctx_probe(part->ctx) == CUDA_ERROR_CONTEXT_IS_DESTROYED))) {
            return false;
        }
    }

    return true;
}

static cis_view_t *find(const cis_rkey_t *rkey, int device, uint64_t start,
                        uint64_t end)
{
    cis_view_t *view;

    ucs_list_for_each (view, &rkey->views, key_link) {
        if ((view->device == device) && is_current(view, start, end)) {
            return view;
        }
    }

    return NULL;
}

static cis_view_t *create(cis_rkey_t *rkey, int device)
{
    cis_view_t *view = malloc(sizeof(*view));

    if (view != NULL) {
        *view          = (cis_view_t){.rkey    = rkey,
                                      .process = rkey->key.owner.process,
                                      .device  = device,
                                      .missing = rkey->size};
        rkey->had_view = true;
        ucs_list_add_head(&rkey->views, &view->key_link);
        ucs_list_add_tail(&views, &view->link);
    }

    return view;
}

static bool covers(const cis_view_t *view, uint64_t start, uint64_t end)
{
    return (view->missing == 0) ||
           (((start + 1) == end) &&
            (cis_slots_find(&view->parts, view->device, start, end) != NULL));
}

/* With the mutex held: yields a view that has one byte, or the whole range. A
 * view with holes gains the chunks that have been mapped there since. */
static cis_view_t *view_for(cis_rkey_t *rkey, cis_ctx_t *ctx, uint64_t start,
                            uint64_t end)
{
    cis_view_t *view = find(rkey, ctx->device, start, end);

    cis_reason_t reason;
    bool is_built;

    if ((view != NULL) && (view->missing == 0)) {
        return view;
    }

    pthread_mutex_unlock(&mutex);
    reason = cis_resolve_all(rkey, ctx);
    pthread_mutex_lock(&mutex);

    view = find(rkey, ctx->device, start, end);
    if ((view == NULL) && (reason == CIS_USABLE)) {
        view = create(rkey, ctx->device);
    }

    if (view == NULL) {
        return NULL;
    }

    is_built = (reason == CIS_USABLE) && ((view->missing == 0) || build(view));

    /* A pointer that was given once is not refused later. */
    if ((is_built || view->has_pointer) && covers(view, start, end)) {
        return view;
    }

    settle(view);
    return NULL;
}

/* The thread's context, or else one on the rkey's device, or else any. */
static cis_ctx_t *pick_ctx(const cis_rkey_t *rkey)
{
    CUdevice device;
    cis_ctx_t *ctx = cis_ctx_pick(
        (CIS_CU(CtxGetDevice, &device) == CUDA_SUCCESS) ? device : rkey->device,
        NULL);

    return (ctx != NULL) ? ctx : cis_ctx_pick(CIS_ANY_DEVICE, NULL);
}

static ucs_status_t use_view(cis_rkey_t *rkey, uint64_t start, uint64_t end,
                             cis_view_t **list_p, uint64_t *shift_p)
{
    cis_ctx_t *ctx = pick_ctx(rkey);
    cis_view_t *view;

    if (ctx == NULL) {
        return UCS_ERR_IO_ERROR;
    }

    pthread_mutex_lock(&mutex);
    view = view_for(rkey, ctx, start, end);
    if (view != NULL) {
        *shift_p = view->shift;
        if (list_p == NULL) {
            view->has_pointer = true;
        } else {
            ++view->lists;
            *list_p = view;
        }
    }

    pthread_mutex_unlock(&mutex);
    cis_ctx_put(ctx);
    return (view != NULL) ? UCS_OK : UCS_ERR_UNREACHABLE;
}

ucs_status_t cis_view_pointer(cis_rkey_t *rkey, uint64_t remote, void **local_p)
{
    ucs_status_t status;
    uint64_t shift;

    if ((rkey == NULL) || cis_is_forked()) {
        return (rkey == NULL) ? UCS_ERR_INVALID_PARAM : UCS_ERR_IO_ERROR;
    }

    status = cis_range_holds(rkey->base, rkey->size, remote, 1)
                 ? use_view(rkey, remote, remote + 1, NULL, &shift)
                 : UCS_ERR_INVALID_ADDR;
    if (status == UCS_OK) {
        *local_p = (void *)(remote + shift);
    }

    return status;
}

ucs_status_t cis_view_get(cis_rkey_t *rkey, cis_view_t **view_p,
                          uint64_t *shift_p)
{
    return use_view(rkey, rkey->base, rkey->base + rkey->size, view_p, shift_p);
}

void cis_view_put(cis_view_t *view, bool abandon)
{
    pthread_mutex_lock(&mutex);
    --view->lists;
    view->is_abandoned |= abandon;
    settle(view);
    pthread_mutex_unlock(&mutex);
}

void cis_views_let_go(const cis_id_t *process)
{
    cis_view_t *view, *next;

    pthread_mutex_lock(&mutex);
    ucs_list_for_each_safe (view, next, &views, link) {
        if ((process == NULL) || cis_id_equal(process, &view->process)) {
            view->is_abandoned = false;
            settle(view);
        }
    }
    pthread_mutex_unlock(&mutex);
}

void cis_views_end_key(cis_rkey_t *rkey)
{
    cis_view_t *view, *next;

    pthread_mutex_lock(&mutex);
    ucs_list_for_each_safe (view, next, &rkey->views, key_link) {
        ucs_list_del(&view->key_link);
        ucs_list_head_init(&view->key_link);
        view->rkey        = NULL;
        view->has_pointer = false;
        settle(view);
    }

    pthread_mutex_unlock(&mutex);
}

/* Releases the mutex. */
static bool collect(void)
{
    cis_view_t *view, *next;
    bool any = false;

    ucs_list_for_each_safe (view, next, &views, link) {
        any |= view->is_abandoned;
        settle(view);
    }

    pthread_mutex_unlock(&mutex);
    return any;
}

bool cis_views_collect(void)
{
    pthread_mutex_lock(&mutex);
    return collect();
}

bool cis_views_try_collect(void)
{
    if (pthread_mutex_trylock(&mutex) != 0) {
        return false;
    }

    collect();
    return true;
}

void cis_views_end(const cis_ctx_t *ctx)
{
    cis_view_t *view, *next;

    pthread_mutex_lock(&mutex);
    ucs_list_for_each_safe (view, next, &views, link) {
        if ((ctx == NULL) ||
            ((view->parts.count > 0) && (view->parts.at[0]->ctx == ctx))) {
            make_empty(view);
            view->has_pointer = view->is_abandoned = false;
            settle(view);
        }
    }

    pthread_mutex_unlock(&mutex);
}
