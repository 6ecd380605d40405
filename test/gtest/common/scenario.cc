/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter and importer of run_importer(). */

#include "scenario.h"

namespace cis_test
{

static constexpr uint64_t LOCAL_SEED  = 0x10ca1;
static constexpr uint64_t REMOTE_SEED = 0xfa2;

Importer::Importer(Rank &rank, size_t size)
    : Uct(rank), rank(rank), local(size), key(rank.recv<Key>(0)), rkey(key),
      local_model(pattern(LOCAL_SEED, size)),
      remote_model(pattern(REMOTE_SEED, size))
{
    local.write(0, local_model);
}

void Importer::model_put(size_t offset, size_t length, size_t remote_offset)
{
    remote_model.replace(remote_offset, length, local_model, offset, length);
}

void Importer::model_get(size_t offset, size_t length, size_t remote_offset)
{
    local_model.replace(offset, length, remote_model, remote_offset, length);
}

void Importer::put(size_t offset, size_t length, size_t remote_offset,
                   Completion *done)
{
    EXPECT_TRUE(
        posted(ep.put({local, offset, length}, rkey, remote_offset, done)));
    model_put(offset, length, remote_offset);
}

void Importer::get(size_t offset, size_t length, size_t remote_offset,
                   Completion *done)
{
    EXPECT_TRUE(
        posted(ep.get({local, offset, length}, rkey, remote_offset, done)));
    model_get(offset, length, remote_offset);
}

Bytes Importer::remote_bytes()
{
    rank.send(0, true);
    return rank.recv_bytes(0);
}

bool run_importer(size_t size, const ImporterBody &body)
{
    Job job;

    return run_importer(job, size, body);
}

bool run_importer(Job &job, size_t size, const ImporterBody &body, Memory kind,
                  size_t chunks)
{
    job.add([=](Rank &r) {
        const Buffer buffer(size, kind, chunks);
        Uct uct(r);

        buffer.fill(REMOTE_SEED);
        r.send(1, uct.md.share(buffer));
        while (r.recv<bool>(1)) {
            r.send_bytes(1, buffer.read());
        }
    });
    job.add([=](Rank &r) {
        {
            Importer importer(r, size);

            body(importer);
            EXPECT_TRUE(importer.local.equals(importer.local_model));
            EXPECT_TRUE(
                same_bytes(importer.remote_model, importer.remote_bytes()));
        }
        r.send(0, false);
    });
    return job.run();
}

} // namespace cis_test
