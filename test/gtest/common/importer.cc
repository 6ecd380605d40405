/* SPDX-License-Identifier: BSD-3-Clause
 * An importer with its models, and a window of puts. */

#include "importer.h"

#include <algorithm>

namespace cis_test
{

static constexpr uint64_t LOCAL_SEED = 0x10ca1;

Importer::Importer(const Remote &exporter, size_t size, Memory kind,
                   size_t chunks)
    : Actor(exporter.rank), exporter(exporter),
      theirs(exporter.offer(kind, size, chunks)), ep(Actor::ep(theirs)),
      local(size), rkey(theirs.key), local_model(pattern(LOCAL_SEED, size)),
      remote_model(pattern(theirs.seed, size))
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

Bytes Importer::remote_bytes() const
{
    return exporter.contents(theirs);
}

void Importer::verify() const
{
    EXPECT_TRUE(local.equals(local_model));
    EXPECT_TRUE(same_bytes(remote_model, remote_bytes()));
}

bool Stage::play(size_t size, const std::function<void(Importer &)> &script,
                 size_t chunks)
{
    return play([&](const Remote &exporter) {
        Importer importer(exporter, size, m_kind, chunks);

        script(importer);
        importer.verify();
    });
}

Window::Window(const Ep &ep, const Buffer &local, const Rkey &rkey,
               size_t count, size_t start)
    : m_start(start)
{
    for (size_t i = 0; i < count; ++i) {
        Completion &done    = m_done.emplace_back();
        const size_t offset = start + span(i);
        const ucs_status_t status =
            ep.put({local, offset, PIECE}, rkey, offset, &done);

        if (status != UCS_INPROGRESS) {
            done.status = status;
            done.calls += 1;
        }
    }
}

size_t Window::ended() const
{
    return std::count_if(m_done.begin(), m_done.end(),
                         [](const auto &done) { return done.calls != 0; });
}

size_t Window::failed() const
{
    return std::count_if(m_done.begin(), m_done.end(), [](const auto &done) {
        return done.status != UCS_OK;
    });
}

void Window::wait(Pollable &worker) const
{
    wait_until(
        "the puts to end", [this] { return ended() == m_done.size(); },
        &worker);
    worker.progress();
    for (const Completion &done : m_done) {
        EXPECT_EQ(1, done.calls);
    }
}

void Window::model(const Bytes &local, Bytes &remote) const
{
    for (size_t i = 0; i < m_done.size(); ++i) {
        const size_t offset = m_start + span(i);

        if (m_done[i].status == UCS_OK) {
            remote.replace(offset, PIECE, local, offset, PIECE);
        }
    }
}

} // namespace cis_test
