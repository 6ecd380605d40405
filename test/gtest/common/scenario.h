/* SPDX-License-Identifier: BSD-3-Clause
 * The commonest test: one rank exports a buffer, and the other works on it.
 *
 *     run_importer(MiB, [](Importer &i) {
 *         EXPECT_EQ(UCS_OK, i.ep.put_sync({i.local, 0, 100}, i.rkey, 7));
 *         i.model_put(0, 100, 7);
 *         EXPECT_TRUE(i.route.carried(100));
 *     }); */

#ifndef CIS_TEST_SCENARIO_H
#define CIS_TEST_SCENARIO_H

#include "job.h"
#include "observe.h"
#include "uct.h"

namespace cis_test
{

/* Rank 1, connected over UCT, with the key of rank 0's buffer unpacked and a
 * local buffer of the same size. The two start with different patterns.
 *
 * The body tells the models what it has transferred. When it returns, every
 * byte of both buffers is compared with them. */
struct Importer : Uct {
    Importer(Rank &rank, size_t size);

    /* `length` bytes at `offset` of the local buffer went to, or came from,
     * `remote_offset` of the remote one. */
    void model_put(size_t offset, size_t length, size_t remote_offset);
    void model_get(size_t offset, size_t length, size_t remote_offset);

    /* Posts that transfer, expects it to be accepted, and models it. */
    void put(size_t offset, size_t length, size_t remote_offset,
             Completion *done = nullptr);
    void get(size_t offset, size_t length, size_t remote_offset,
             Completion *done = nullptr);

    /* What the exporter finds in its buffer now. Nothing is progressed. */
    Bytes remote_bytes();

    Rank &rank;
    Buffer local;
    const Key key;
    Rkey rkey;
    Bytes local_model;
    Bytes remote_model;
    Route route;
};

using ImporterBody = std::function<void(Importer &)>;

/* The second form adds the two ranks to a job with its options set, runs it,
 * and lets the exported buffer be of any kind. */
bool run_importer(size_t size, const ImporterBody &body);
bool run_importer(Job &job, size_t size, const ImporterBody &body,
                  Memory kind = Memory::PLAIN, size_t chunks = 1);

} // namespace cis_test

#endif
