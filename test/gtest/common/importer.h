/* SPDX-License-Identifier: BSD-3-Clause
 * An actor that works on one buffer of an exporter, and knows what both ends
 * must hold:
 *
 *     Stage().play(MiB, [](Importer &i) {
 *         i.put(0, 100, 7);
 *         EXPECT_EQ(UCS_OK, i.ep.flush());
 *         EXPECT_TRUE(i.route.carried(100));
 *     }); */

#ifndef CIS_TEST_IMPORTER_H
#define CIS_TEST_IMPORTER_H

#include "stage.h"

namespace cis_test
{

/* The two buffers have the same size, and start with different patterns. */
struct Importer : Actor {
    Importer(const Remote &exporter, size_t size, Memory kind = Memory::PLAIN,
             size_t chunks = 1);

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
    Bytes remote_bytes() const;

    /* Compares every byte of both buffers with the models. */
    void verify() const;

    const Remote &exporter;
    const Offer theirs;
    Ep &ep;
    Buffer local;
    Rkey rkey;
    Bytes local_model;
    Bytes remote_model;
    Route route;
};

/* Posts puts of PIECE bytes to every second piece of the key, so that none can
 * be merged. Each has its own completion. */
class Window
{
public:
    static constexpr size_t PIECE = 512;

    static constexpr size_t span(size_t count)
    {
        return 2 * PIECE * count;
    }

    Window(const Ep &ep, const Buffer &local, const Rkey &rkey, size_t count,
           size_t start = 0);

    /* Those that the post refused count as ended, and as failed. */
    size_t ended() const;
    size_t failed() const;

    /* Progresses until all have ended, and checks that each did so once. */
    void wait(Pollable &worker) const;

    /* Copies the pieces that did not fail from `local` into `remote`. */
    void model(const Bytes &local, Bytes &remote) const;

private:
    std::deque<Completion> m_done;
    size_t m_start;
};

} // namespace cis_test

#endif
