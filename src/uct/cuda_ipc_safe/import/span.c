/* SPDX-License-Identifier: BSD-3-Clause
 * An rkey to a span of a peer's segment.
 */
#include "span.h"
#include "cuda/ctx_list.h"
#include "import.h"
#include "open.h"
#include "pin.h"
#include "request.h"

#include <stdlib.h>

/* A chunk may be replaced again between its opening and its pinning. */
#define CIS_PIN_TRIES 3

typedef struct {
    cis_binding_t handle;
    cis_span_key_t key; /* Constant. */
    /* It guards the slots, and is taken after the process lock. */
    pthread_mutex_t mutex;
    cis_binding_t **slots; /* By device, then address. None overlap. */
    size_t count;
    size_t capacity;
    atomic_bool saw_revocation;
} cis_span_t;

/* One search for the chunks of a range. */
typedef struct {
    cis_span_t *span;
    cis_ctx_t *ctx;
    unsigned how; /* For cis_binding_open. */
    uint64_t start;
    uint64_t end;
    unsigned chunks; /* Bound, as far as we have got. */
    uint64_t bytes;  /* Of the range, in those. */
    bool was_open;
} cis_search_t;

static cis_span_t *span_of(const cis_binding_t *rkey)
{
    return ucs_container_of(rkey, cis_span_t, handle);
}

const cis_span_key_t *cis_span_key(const cis_binding_t *rkey)
{
    return &span_of(rkey)->key;
}

static uint64_t end_of(const cis_binding_t *binding)
{
    return binding->window.base + binding->window.size;
}

/* With the mutex held: the first slot on the device that ends after address, or
 * where that would be. */
static size_t slot_after(const cis_span_t *span, int device, uint64_t address)
{
    size_t low = 0, high = span->count;

    while (low < high) {
        size_t middle             = (low + high) / 2;
        const cis_binding_t *slot = span->slots[middle];

        if ((slot->window.device < device) ||
            ((slot->window.device == device) && (end_of(slot) <= address))) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    return low;
}

/* With the mutex held: slot at, if it is on the device and starts before end.
 */
static cis_binding_t *slot_before(const cis_span_t *span, size_t at, int device,
                                  uint64_t end)
{
    return ((at < span->count) && (span->slots[at]->window.device == device) &&
            (span->slots[at]->window.base < end))
               ? span->slots[at]
               : NULL;
}

cis_binding_t *cis_span_try_pin(cis_binding_t *rkey, uint64_t remote,
                                size_t length, int device)
{
    cis_binding_t *pin = NULL, *last = NULL, *slot;
    uint64_t at = remote, end = remote + length;
    cis_span_t *span = span_of(rkey);

    pthread_mutex_lock(&span->mutex);
    for (size_t i = slot_after(span, device, remote);
         (at < end) && ((slot = slot_before(span, i, device, at + 1)) != NULL);
         ++i) {
        if (!cis_binding_pin(slot)) {
            break;
        }

        if (last == NULL) {
            pin = slot;
        } else {
            last->following = slot;
        }

        last = slot;
        at   = end_of(slot);
    }
    pthread_mutex_unlock(&span->mutex);

    /* A revocation that is still unread may have a replacement behind it. */
    if ((pin != NULL) &&
        ((at < end) || (cis_pin_state(pin, end) & CIS_BINDING_REVOKED))) {
        cis_pin_release(pin, (at < end) ? at : end);
        return NULL;
    }

    return pin;
}

/* With the mutex held. */
static bool make_room(cis_span_t *span)
{
    size_t capacity = (2 * span->capacity) + 4;
    cis_binding_t **slots;

    if (span->count < span->capacity) {
        return true;
    }

    slots = (cis_binding_t **)realloc((void *)span->slots,
                                      capacity * sizeof(*slots));
    if (slots != NULL) {
        span->slots    = slots;
        span->capacity = capacity;
    }

    return slots != NULL;
}

/* With the mutex held: whether another thread has bound this chunk, or the one
 * that has replaced it. */
static bool is_overtaken(const cis_span_t *span, size_t at,
                         const cis_binding_t *binding)
{
    const cis_binding_t *slot;

    while ((slot = slot_before(span, at++, binding->window.device,
                               end_of(binding))) != NULL) {
        if (!(slot->state & CIS_BINDING_RETIRED) &&
            ((slot->mapping == binding->mapping) ||
             (binding->state & CIS_BINDING_RETIRED))) {
            return true;
        }
    }

    return false;
}

/* Takes the binding, in the place of those that it overlaps. If another thread
 * was faster its slot stays, since pins may be chained through it. */
static bool add_slot(cis_span_t *span, cis_binding_t *binding)
{
    int device         = binding->window.device;
    cis_binding_t *old = binding, *slot;
    size_t first, next;
    bool is_there;

    cis_lock();
    pthread_mutex_lock(&span->mutex);
    first = next = slot_after(span, device, binding->window.base);
    slot         = slot_before(span, first, device, end_of(binding));
    is_there     = is_overtaken(span, first, binding);
    if (!is_there && make_room(span)) {
        for (old  = NULL; slot != NULL;
             slot = slot_before(span, ++next, device, end_of(binding))) {
            /* A pointer's hold outlasts the binding that took it. */
            if (slot->mapping == binding->mapping) {
                binding->state |= slot->state & CIS_BINDING_POINTER;
            }

            slot->next = old;
            old        = slot;
        }

        memmove((void *)&span->slots[first + 1], (void *)&span->slots[next],
                (span->count - next) * sizeof(*span->slots));
        span->slots[first] = binding;
        span->count        = span->count + 1 - (next - first);
        is_there           = true;
    }
    pthread_mutex_unlock(&span->mutex);

    cis_bindings_end_unlocking(old);
    cis_unlock();
    return is_there;
}

/* Whether the chunk has a binding that takes pins. */
static bool is_bound(cis_span_t *span, int device, const cis_key_body_t *chunk)
{
    const cis_binding_t *slot;
    bool is_live;

    pthread_mutex_lock(&span->mutex);
    slot = slot_before(span, slot_after(span, device, chunk->base), device,
                       chunk->base + 1);
    is_live =
        (slot != NULL) && !(slot->state & CIS_BINDING_RETIRED) &&
        cis_id_equal(&cis_binding_set(slot)->key.export_id, &chunk->export_id);
    pthread_mutex_unlock(&span->mutex);
    return is_live;
}

/* A chunk that has gone meanwhile is a hole like any other. */
static cis_reason_t bind_chunk(cis_search_t *search, const cis_key_t *chunk)
{
    uint64_t start = chunk->body.base, end = start + chunk->body.size;
    cis_binding_t *binding;
    cis_reason_t reason;
    bool was_open;

    if (!is_bound(search->span, search->ctx->device, &chunk->body)) {
        reason = cis_binding_open(chunk, search->ctx, search->how, &binding,
                                  &was_open);
        if (reason != CIS_USABLE) {
            return (reason == CIS_REASON_STALE_KEY) ? CIS_USABLE : reason;
        }

        search->was_open &= was_open;
        if (!add_slot(search->span, binding)) {
            return CIS_REASON_OUT_OF_MEMORY;
        }
    }

    ++search->chunks;
    search->bytes += ((end < search->end) ? end : search->end) -
                     ((start > search->start) ? start : search->start);
    return CIS_USABLE;
}

static cis_reason_t bind_cached(cis_search_t *search)
{
    const cis_span_key_t *key = &search->span->key;
    cis_key_t chunk           = {
        .tail = {.registration = key->registration, .flags = key->flags}};
    cis_reason_t reason = CIS_USABLE;

    for (uint64_t at = search->start;
         (at < search->end) && (reason == CIS_USABLE);
         at = chunk.body.base + chunk.body.size) {
        bool found;

        cis_lock();
        found =
            cis_import_next_chunk_unlocking(key, at, search->end, &chunk.body);
        cis_unlock();
        if (!found) {
            break;
        }

        reason = bind_chunk(search, &chunk);
    }

    return reason;
}

static cis_reason_t bind_reply(cis_search_t *search, const cis_packet_t *reply)
{
    const cis_span_key_t *key = &search->span->key;
    bool registration_is_live = reply->head.registration != 0;
    cis_reason_t reason       = CIS_USABLE;

    for (unsigned i = 0; (i < reply->head.count) && (reason == CIS_USABLE);
         ++i) {
        cis_chunk_info_t info;
        cis_key_t chunk;

        memcpy(&info, reply->handles[i].fabric, sizeof(info));
        if (!cis_span_key_of_chunk(key, &info, &chunk)) {
            return CIS_REASON_PEER_UNREACHABLE;
        }

        if ((registration_is_live || (info.serial <= key->serial)) &&
            (info.base < search->end) &&
            ((info.base + info.size) > search->start)) {
            reason = bind_chunk(search, &chunk);
        }
    }

    return reason;
}

static cis_reason_t bind_listed(cis_search_t *search)
{
    const cis_span_key_t *key = &search->span->key;
    cis_message_t request     = cis_message_make(CIS_MESSAGE_LIST, 0);
    cis_reason_t reason       = CIS_USABLE;
    cis_msg_with_fds_t reply;
    cis_key_t owner;

    cis_span_key_of_chunk(key, &key->first, &owner);
    request.version      = CIS_SPAN_VERSION;
    request.export_id    = key->segment.id;
    request.registration = key->registration;
    request.first        = (search->start - key->segment.base) / CIS_LIST_UNIT;
    request.count =
        (search->end - key->segment.base + CIS_LIST_UNIT - 1) / CIS_LIST_UNIT;

    search->chunks = 0;
    search->bytes  = 0;
    while ((request.first < request.count) && (reason == CIS_USABLE)) {
        cis_lock();
        reason = cis_peer_list_unlocking(&owner, request, &reply);
        cis_unlock();
        if (reason == CIS_USABLE) {
            request.first = reply.packet.head.first;
            reason        = bind_reply(search, &reply.packet);
        }
    }

    return reason;
}

static bool is_complete(const cis_search_t *search)
{
    const cis_span_key_t *key = &search->span->key;

    return (search->bytes == (search->end - search->start)) ||
           (!(search->how & CIS_OPEN_IN_USE) &&
            (search->chunks >= key->chunk_count));
}

/* Whether the key's own chunk may be opened on its word alone. */
static bool may_use_first(cis_span_t *span)
{
    bool may = span->key.chunk_count == 1;

    pthread_mutex_lock(&span->mutex);
    for (size_t i = 0; may && (i < span->count); ++i) {
        span->saw_revocation = span->saw_revocation ||
                               (span->slots[i]->state & CIS_BINDING_REVOKED);
    }
    pthread_mutex_unlock(&span->mutex);
    return may && !span->saw_revocation;
}

/* Asks the owner only for what neither the key nor the cache has. */
static cis_reason_t find_chunks(cis_search_t *search)
{
    const cis_span_key_t *key = &search->span->key;
    cis_reason_t reason       = CIS_USABLE;
    cis_key_t first;

    if (!may_use_first(search->span)) {
        reason = bind_cached(search);
    } else if ((key->first.base < search->end) &&
               ((key->first.base + key->first.size) > search->start)) {
        cis_span_key_of_chunk(key, &key->first, &first);
        cis_lock();
        cis_imports_catch_up_unlocking(cis_peer_find(&key->process));
        cis_unlock();
        reason = bind_chunk(search, &first);
    }

    if ((reason == CIS_USABLE) && !is_complete(search)) {
        search->was_open = false;
        reason           = bind_listed(search);
    }

    return ((reason == CIS_USABLE) && (search->chunks == 0))
               ? CIS_REASON_STALE_KEY
               : reason;
}

cis_binding_t *cis_span_dissolve(cis_binding_t *rkey)
{
    cis_span_t *span     = span_of(rkey);
    cis_binding_t *chain = NULL;

    while (span->count > 0) {
        span->slots[--span->count]->next = chain;
        chain                            = span->slots[span->count];
    }

    free((void *)span->slots);
    free(span);
    return chain;
}

cis_reason_t cis_span_create(const cis_span_key_t *key, cis_ctx_t *ctx,
                             cis_binding_t **rkey_p, bool *was_open)
{
    cis_span_t *span    = malloc(sizeof(*span));
    cis_search_t search = {.span     = span,
                           .ctx      = ctx,
                           .start    = key->start,
                           .end      = key->end,
                           .was_open = true};
    cis_reason_t reason;

    if (span == NULL) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    *span = (cis_span_t){.handle = {.window = {.base   = key->start,
                                               .size   = key->end - key->start,
                                               .device = ctx->device},
                                    .registration = key->registration,
                                    .key_flags    = key->flags},
                         .key    = *key,
                         .mutex  = PTHREAD_MUTEX_INITIALIZER};

    reason = cis_id_equal(&key->process, &cis_process.id)
                 ? CIS_REASON_OWN_PROCESS
                 : find_chunks(&search);
    if (reason != CIS_USABLE) {
        cis_lock();
        cis_bindings_end_unlocking(cis_span_dissolve(&span->handle));
        cis_unlock();
        return reason;
    }

    *rkey_p   = &span->handle;
    *was_open = search.was_open;
    return CIS_USABLE;
}

static cis_reason_t open_in_use(cis_span_t *span, cis_ctx_t *ctx,
                                uint64_t remote, size_t length)
{
    cis_search_t search = {.span  = span,
                           .ctx   = ctx,
                           .how   = CIS_OPEN_IN_USE,
                           .start = remote,
                           .end   = remote + length};
    cis_reason_t reason;

    cis_lock();
    cis_imports_retire_dead();
    cis_unlock();

    reason = find_chunks(&search);
    return ((reason == CIS_USABLE) && !is_complete(&search))
               ? CIS_REASON_VMM_HOLE
               : reason;
}

/* UCS_ERR_NO_ELEM if it is not all open, in a live context, on the device. */
static ucs_status_t pin_existing(cis_binding_t *rkey, uint64_t remote,
                                 size_t length, int device, cis_scope_t *scope,
                                 cis_binding_t **pin_p)
{
    CUresult result;

    *pin_p = cis_span_try_pin(rkey, remote, length, device);
    if (*pin_p == NULL) {
        return UCS_ERR_NO_ELEM;
    }

    result = cis_scope_prove(scope, (*pin_p)->window.ctx);
    if (result == CUDA_SUCCESS) {
        return UCS_OK;
    }

    cis_pin_release(*pin_p, remote + length);
    return (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) ? UCS_ERR_NO_ELEM
                                                       : UCS_ERR_IO_ERROR;
}

ucs_status_t cis_span_pin(cis_binding_t *rkey, uint64_t remote, size_t length,
                          int device, CUcontext owner, cis_scope_t *scope,
                          cis_binding_t **pin_p)
{
    int first_device = rkey->window.device;
    int chosen       = (device == CIS_ANY_DEVICE) ? first_device : device;
    ucs_status_t status =
        pin_existing(rkey, remote, length, chosen, scope, pin_p);
    cis_reason_t reason = CIS_USABLE;

    for (int tries = 0; (status == UCS_ERR_NO_ELEM) && (reason == CIS_USABLE) &&
                        (tries < CIS_PIN_TRIES);
         ++tries) {
        cis_ctx_t *ctx = cis_ctx_pick(chosen, owner);

        if ((ctx == NULL) && (device == CIS_ANY_DEVICE)) {
            ctx = cis_ctx_pick(device, NULL);
        }

        if (ctx == NULL) {
            return UCS_ERR_IO_ERROR;
        }

        chosen = ctx->device;
        reason = open_in_use(span_of(rkey), ctx, remote, length);
        cis_ctx_put(ctx);
        status = pin_existing(rkey, remote, length, chosen, scope, pin_p);
    }

    /* It is too late to fall back. The driver can reach cuMemAlloc memory from
     * any device's context, if only slowly. */
    if ((status == UCS_ERR_NO_ELEM) && (owner != NULL)) {
        status = pin_existing(rkey, remote, length, first_device, scope, pin_p);
    }

    return (status == UCS_ERR_NO_ELEM) ? UCS_ERR_UNREACHABLE : status;
}

/* Moves *at past what earlier pointers hold, and returns where the next such
 * chunk starts, or the key ends. */
static uint64_t next_gap(cis_span_t *span, int device, uint64_t *at)
{
    uint64_t end = span->key.end;
    const cis_binding_t *slot;

    pthread_mutex_lock(&span->mutex);
    for (size_t i = slot_after(span, device, *at);
         (slot = slot_before(span, i, device, end)) != NULL; ++i) {
        if (!(slot->state & CIS_BINDING_POINTER)) {
            continue;
        }

        if (slot->window.base > *at) {
            end = slot->window.base;
        } else {
            *at = end_of(slot);
        }
    }
    pthread_mutex_unlock(&span->mutex);
    return end;
}

/* An earlier pointer is in the way of its chunks' replacements, so those are
 * not asked for. */
static bool open_gaps(cis_binding_t *rkey, cis_ctx_t *ctx)
{
    cis_span_t *span = span_of(rkey);
    bool is_open     = true;

    for (uint64_t at = span->key.start, end;
         (end = next_gap(span, ctx->device, &at)) > at; at = end) {
        cis_binding_t *pin = cis_span_try_pin(rkey, at, end - at, ctx->device);
        cis_reason_t reason;

        if (pin != NULL) {
            cis_pin_release(pin, end);
        } else {
            /* A gap that is all hole looks like a stale key. */
            reason = open_in_use(span, ctx, at, end - at);
            is_open &= (reason == CIS_USABLE) ||
                       (reason == CIS_REASON_VMM_HOLE) ||
                       (reason == CIS_REASON_STALE_KEY);
        }
    }

    return is_open;
}

ucs_status_t cis_span_pin_for_pointer(cis_binding_t *rkey,
                                      const cis_binding_t *pin)
{
    cis_span_t *span = span_of(rkey);
    int device       = pin->window.device;
    cis_binding_t *slot;

    /* A pointer that was given once is not refused later. */
    if ((!open_gaps(rkey, pin->window.ctx) ||
         (pin->state & CIS_BINDING_REVOKED)) &&
        !(pin->state & CIS_BINDING_POINTER)) {
        return UCS_ERR_UNREACHABLE;
    }

    cis_lock();
    pthread_mutex_lock(&span->mutex);
    for (size_t i = slot_after(span, device, 0);
         (slot = slot_before(span, i, device, UINT64_MAX)) != NULL; ++i) {
        if ((slot == pin) || !(slot->state & CIS_BINDING_RETIRED)) {
            slot->state |= CIS_BINDING_POINTER;
        }
    }
    pthread_mutex_unlock(&span->mutex);
    cis_unlock();
    return UCS_OK;
}
