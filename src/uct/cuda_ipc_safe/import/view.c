/* SPDX-License-Identifier: BSD-3-Clause
 * An rkey's whole range at one run of our addresses.
 */

#include "view.h"

#include "cuda/ctx_list.h"
#include "cuda/memory.h"
#include "cuda/vmm.h"
#include "resolve.h"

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

static uint64_t end_of(const cis_mapping_t *mapping)
{
    return mapping->base + mapping->size;
}

/* Takes the caller's pin, also if it fails. */
static bool add_part(cis_view_t *view, cis_mapping_t *part)
{
    uint64_t start = view->rkey->base, end = start + view->rkey->size;

    if (!cis_slots_insert(&view->parts, part)) {
        cis_mapping_unpin(part);
        return false;
    }

    cis_mapping_count_lasting(part, 1);
    view->missing -= ((end_of(part) < end) ? end_of(part) : end) -
                     ((part->base > start) ? part->base : start);
    return true;
}

static void drop_part(cis_view_t *view, cis_mapping_t *part)
{
    cis_slots_remove(&view->parts, part);
    view->missing += part->size;
    cis_mapping_count_lasting(part, -1);
    cis_mapping_unpin(part);
}

static void drop_parts(cis_view_t *view)
{
    while (view->parts.count > 0) {
        drop_part(view, view->parts.at[view->parts.count - 1]);
    }
}

static void make_empty(cis_view_t *view)
{
    drop_parts(view);
    if (view->mirror != NULL) {
        cis_mirror_put(view->mirror);
        view->mirror = NULL;
    }
}

static bool is_taken_back(const cis_mapping_t *part)
{
    bool is_revoked;

    cis_lock();
    is_revoked = !cis_import_is_valid(part->import);
    cis_unlock();
    return is_revoked;
}

/* Unpins what nothing can use any more, and may free the view. */
static void settle(cis_view_t *view)
{
    if ((view->lists > 0) || view->has_pointer) {
        return;
    }

    if (view->is_abandoned && (view->rkey == NULL)) {
        for (size_t i = view->parts.count; i > 0; --i) {
            if (is_taken_back(view->parts.at[i - 1])) {
                drop_part(view, view->parts.at[i - 1]);
            }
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

/* Uses the rkey's own mappings, if they cover its range in order. */
static bool add_in_place(cis_view_t *view)
{
    cis_rkey_t *rkey = view->rkey;
    cis_mapping_t *pin;

    for (uint64_t at = rkey->base; view->missing > 0; at = end_of(pin)) {
        pin = cis_rkey_pin(rkey, at, view->device);
        if ((pin == NULL) || !add_part(view, pin) ||
            (pin->map.private_data != view->parts.at[0]->map.private_data)) {
            drop_parts(view);
            view->missing = rkey->size;
            return false;
        }

        view->shift = pin->shift;
    }

    return true;
}

/* Takes the pin of source. */
static bool add_alias(cis_view_t *view, cis_mapping_t *source)
{
    const cis_rkey_t *rkey = view->rkey;
    cis_local_map_t map =
        cis_mirror_place(view->mirror, source->base - rkey->base, source->size);
    cis_mapping_t *alias = NULL;

    if (cis_range_holds(rkey->base, rkey->size, source->base, source->size) &&
        (cis_mirror_alias(source->map.base, &map) == CUDA_SUCCESS)) {
        cis_lock();
        alias = cis_mapping_create_alias(source, &map);
        cis_unlock();
        if (alias == NULL) {
            cis_local_map_close(CIS_KIND_VMM, &map, NULL);
        }
    }

    cis_mapping_unpin(source);
    return (alias != NULL) && add_part(view, alias);
}

/* Adds aliases for the chunks that adjoin from *at, and moves that past them.
 */
static bool add_run(cis_view_t *view, uint64_t *at)
{
    uint64_t start = *at, end = view->rkey->base + view->rkey->size;
    bool is_added = true;
    cis_mapping_t *pin;

    while (is_added && (*at < end) &&
           ((pin = cis_rkey_pin(view->rkey, *at, view->device)) != NULL)) {
        uint64_t next = end_of(pin);

        if (cis_slots_find(&view->parts, view->device, pin->base, next) !=
            NULL) {
            cis_mapping_unpin(pin);
            break;
        }

        is_added = add_alias(view, pin);
        *at      = next;
    }

    if (is_added && ((*at == start) ||
                     (cis_mirror_give_access(start + view->shift, *at - start,
                                             view->device) == CUDA_SUCCESS))) {
        return true;
    }

    while ((pin = cis_slots_find(&view->parts, view->device, start, *at)) !=
           NULL) {
        drop_part(view, pin);
    }

    return false;
}

static bool add_aliases(cis_view_t *view)
{
    cis_rkey_t *rkey = view->rkey;
    uint64_t at      = rkey->base;

    if (view->mirror == NULL) {
        if ((rkey->key.region.kind != CIS_KIND_VMM) ||
            (cis_mirror_create(rkey->size, &view->mirror) != CUDA_SUCCESS)) {
            return false;
        }

        view->shift = cis_mirror_place(view->mirror, 0, 0).base - rkey->base;
    }

    while (at < (rkey->base + rkey->size)) {
        const cis_mapping_t *part =
            cis_slots_find(&view->parts, view->device, at, at + 1);
        uint64_t start = at;

        if (part != NULL) {
            at = end_of(part);
        } else if (!add_run(view, &at)) {
            return false;
        } else if (at == start) {
            cis_lock();
            at = cis_rkey_next_gap(rkey, view->device, &start);
            cis_unlock();
        }
    }

    return true;
}

/* Whether no part between start and end has lost its memory or its context. */
static bool is_current(const cis_view_t *view, uint64_t start, uint64_t end)
{
    const cis_mapping_t *part;

    for (; (start < end) && ((part = cis_slots_find(&view->parts, view->device,
                                                    start, end)) != NULL);
         start = end_of(part)) {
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

    is_built =
        (reason == CIS_USABLE) &&
        ((view->missing == 0) ||
         ((view->mirror == NULL) && add_in_place(view)) || add_aliases(view));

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
    uint64_t shift;
    ucs_status_t status = use_view(rkey, remote, remote + 1, NULL, &shift);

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

static void end_list(cis_view_t *view, bool abandon)
{
    pthread_mutex_lock(&mutex);
    --view->lists;
    view->is_abandoned |= abandon;
    settle(view);
    pthread_mutex_unlock(&mutex);
}

void cis_view_put(cis_view_t *view)
{
    end_list(view, false);
}

void cis_view_abandon(cis_view_t *view)
{
    end_list(view, true);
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
