/* SPDX-License-Identifier: BSD-3-Clause
 * Random names for processes and pools. Any thread may call these.
 */
#ifndef CIS_ID_H
#define CIS_ID_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/random.h>

/* Too wide to repeat. */
typedef struct {
    uint64_t word[2];
} cis_id_t;

static inline bool cis_id_generate(cis_id_t *id)
{
    ssize_t length;

    do {
        length = getrandom(id, sizeof(*id), 0);
    } while ((length < 0) && (errno == EINTR));

    return length == (ssize_t)sizeof(*id);
}

static inline bool cis_id_equal(const cis_id_t *a, const cis_id_t *b)
{
    return ((a->word[0] ^ b->word[0]) | (a->word[1] ^ b->word[1])) == 0;
}

/* Adds a word to a digest. It is one to one in each argument. */
static inline uint64_t cis_mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9e3779b97f4a7c15U;
    return (digest << 32) | (digest >> 32);
}

#endif
