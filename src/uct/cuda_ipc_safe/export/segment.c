/* SPDX-License-Identifier: BSD-3-Clause
 * VMM reservations, which are shared chunk by chunk.
 */
#include "segment.h"
#include "state.h"

#include <stdlib.h>

/* The driver's least granularity, and so the step across a hole. */
#define CIS_GRANULE ((uint64_t)2 << 20)

/* Nothing reports the end of a reservation, so it stays until another one takes
 * its addresses. */
typedef struct {
    cis_range_t range;
    cis_id_t id;
} cis_segment_t;

static void segment_free(cis_segment_t *segment)
{
    cis_ranges_remove(&cis_exporter.segments, &segment->range);
    cis_table_remove(&cis_exporter.segments_by_id, segment->id.word[0]);
    free(segment);
}

static bool describe(cis_extent_t reservation, cis_segment_info_t *info)
{
    uint64_t end           = reservation.base + reservation.size;
    cis_segment_t *segment = NULL;

    cis_ranges_for_each (range, &cis_exporter.segments, reservation.base, end) {
        if ((range->start == reservation.base) && (range->end == end)) {
            segment = (cis_segment_t *)range;
        } else {
            segment_free((cis_segment_t *)range);
        }
    }

    if (segment == NULL) {
        segment = malloc(sizeof(*segment));
        if ((segment == NULL) || !cis_id_generate(&segment->id) ||
            !cis_table_set(&cis_exporter.segments_by_id, segment->id.word[0],
                           segment)) {
            free(segment);
            return false;
        }

        cis_ranges_add(&cis_exporter.segments, &segment->range,
                       reservation.base, end);
    }

    *info =
        (cis_segment_info_t){segment->id, reservation.base, reservation.size};
    return true;
}

bool cis_segment_find(const cis_id_t *id, cis_extent_t *reservation)
{
    const cis_segment_t *segment =
        cis_table_get(&cis_exporter.segments_by_id, id->word[0]);

    if ((segment == NULL) || !cis_id_equal(&segment->id, id)) {
        return false;
    }

    *reservation = (cis_extent_t){segment->range.start,
                                  segment->range.end - segment->range.start};
    return true;
}

static cis_chunk_info_t info_of(const cis_export_t *export)
{
    const cis_key_body_t *key = &export->key;

    return (cis_chunk_info_t){key->export_id, key->serial, key->base, key->size,
                              key->handle_types};
}

static bool is_chunk(const cis_export_t *export)
{
    return (export->key.kind == CIS_KIND_VMM) && (export->key.chunk_count == 1);
}

static cis_export_t *next_exported(uint64_t *at, uint64_t end)
{
    cis_ranges_for_each (range, &cis_exporter.by_range, *at, end) {
        cis_export_t *export = ucs_container_of(range, cis_export_t, range);

        if (is_chunk(export)) {
            *at = range->end;
            return export;
        }
    }

    *at = end;
    return NULL;
}

/* The driver has just shown a hole, so what we have there went unnoticed. */
static void check_hole_unlocking(uint64_t at, uint64_t end)
{
    cis_export_t *export;

    while ((at < end) && ((export = next_exported(&at, end)) != NULL)) {
        cis_export_check_unlocking(export, 0, 1);
    }
}

/* Moves *at past the next chunk before end, and yields that or NULL. buffer_id
 * is that of *at, or 0 if the driver has yet to be asked. followed is the
 * reservation that an older key names, or NULL; CIS_REASON_STALE_KEY means that
 * the chunk at *at is not the application's in that one. */
static cis_reason_t next_chunk_unlocking(uint64_t *at, uint64_t end,
                                         unsigned long long buffer_id,
                                         const cis_extent_t *followed,
                                         cis_export_t **export_p)
{
    CUresult result = CUDA_SUCCESS;
    bool is_foreign = false;
    cis_reason_t reason;

    if ((buffer_id == 0) && (*at < end)) {
        uint64_t from = *at;

        cis_unlock();
        while ((*at < end) &&
               ((result = cis_driver_buffer_id(*at, &buffer_id)) ==
                CUDA_SUCCESS) &&
               (buffer_id == 0)) {
            *at = (*at | (CIS_GRANULE - 1)) + 1;
        }

        is_foreign = (buffer_id != 0) && (followed != NULL) &&
                     !cis_memory_is_in(*at, *followed);
        cis_lock();
        check_hole_unlocking(from, *at);
    }

    *export_p = NULL;
    if (is_foreign) {
        return CIS_REASON_STALE_KEY;
    }

    if (buffer_id == 0) {
        return (result == CUDA_SUCCESS) ? CIS_USABLE : CIS_REASON_EXPORT_FAILED;
    }

    reason = cis_export_for_unlocking(*at, 1, buffer_id, export_p);
    if (reason != CIS_USABLE) {
        return reason;
    }

    /* What we checked has been replaced meanwhile, so *at gets another look. */
    if ((followed != NULL) &&
        ((*export_p)->memory.chunks[0].buffer_id != buffer_id)) {
        *export_p = NULL;
        return CIS_USABLE;
    }

    *at = (*export_p)->key.base + (*export_p)->key.size;
    return is_chunk(*export_p) ? CIS_USABLE : CIS_REASON_NOT_DEVICE_MEMORY;
}

cis_reason_t cis_segment_pack_unlocking(cis_extent_t reservation,
                                        cis_extent_t range, uint64_t buffer_id,
                                        uint64_t md_bit, cis_span_key_t *key)
{
    uint64_t at = range.base;
    cis_export_t *export;
    cis_reason_t reason;

    *key =
        (cis_span_key_t){.start = range.base, .end = range.base + range.size};
    while (((reason = next_chunk_unlocking(&at, key->end, buffer_id, NULL,
                                           &export)) == CIS_USABLE) &&
           (export != NULL)) {
        buffer_id = 0;
        export->md_mask |= md_bit;
        cis_export_revive(export);
        key->end = (at > key->end) ? at : key->end;
        if (key->chunk_count++ == 0) {
            key->first = info_of(export);
            key->start =
                (export->key.base < key->start) ? export->key.base : key->start;
            key->network = export->key.network;
            memcpy(key->fabric, export->key.ticket.handle, sizeof(key->fabric));
        }
    }

    if ((reason != CIS_USABLE) || (key->chunk_count == 0)) {
        return (reason != CIS_USABLE) ? reason : CIS_REASON_VMM_HOLE;
    }

    key->process = cis_process.id;
    key->node    = cis_process.node;
    key->serial  = cis_exporter.last_serial;
    return describe(reservation, &key->segment) ? CIS_USABLE
                                                : CIS_REASON_EXPORT_FAILED;
}

cis_reason_t cis_segment_list_unlocking(cis_extent_t reservation, uint64_t *at,
                                        uint64_t end, uint64_t *md_bit,
                                        cis_packet_t *packet)
{
    while ((*at < end) && (packet->head.count < CIS_MAX_HANDLES)) {
        cis_reason_t reason = CIS_USABLE;
        cis_export_t *export;

        if (*md_bit == 0) {
            export = next_exported(at, end);
        } else {
            reason = next_chunk_unlocking(at, end, 0, &reservation, &export);
        }

        if (reason == CIS_REASON_STALE_KEY) {
            *md_bit = 0;
            continue;
        }

        if (reason != CIS_USABLE) {
            return reason;
        }

        if ((export != NULL) && (export->state != CIS_EXPORT_FREEING)) {
            cis_chunk_info_t info = info_of(export);

            export->md_mask |= *md_bit;
            memcpy(packet->handles[packet->head.count++].fabric, &info,
                   sizeof(info));
        }
    }

    return CIS_USABLE;
}

void cis_segments_free(void)
{
    while (cis_exporter.segments.root != NULL) {
        segment_free((cis_segment_t *)cis_exporter.segments.root);
    }

    cis_table_clear(&cis_exporter.segments_by_id);
}
