/* SPDX-License-Identifier: BSD-3-Clause
 * Scatter-gather lists: all elements, or none. */

#include "common/fixture.h"

#include <abi/layout.h>

using namespace cis_test;

#if CIS_UCX_SINCE(22)

namespace
{

using Post = decltype(&uct_ep_put_sgl_zcopy);

/* Older series lack these calls, and one program runs on all. */
Post find_post(const char *name)
{
    return reinterpret_cast<Post>(dlsym(RTLD_DEFAULT, name));
}

/* Copies between an importer's buffer and its key. */
struct List {
    explicit List(Importer &importer,
                  Post call = find_post("uct_ep_put_sgl_zcopy"))
        : i(importer), call(call)
    {
    }

    void add(size_t offset, size_t length, size_t remote_offset)
    {
        buffers.push_back(i.local.ptr(offset));
        lengths.push_back(length);
        remotes.push_back(i.rkey.address + remote_offset);
        rkeys.push_back(i.rkey.bundle.rkey);
    }

    void add_and_model(size_t offset, size_t length, size_t remote_offset)
    {
        add(offset, length, remote_offset);
        i.model_put(offset, length, remote_offset);
    }

    ucs_status_t post(Completion *done, const size_t *counts = nullptr) const
    {
        return call(i.ep.handle, buffers.data(), lengths.data(), nullptr,
                    remotes.data(), rkeys.data(), counts, nullptr,
                    buffers.size(), done);
    }

    Importer &i;
    const Post call;
    std::vector<void *> buffers;
    std::vector<size_t> lengths;
    std::vector<uint64_t> remotes;
    std::vector<uct_rkey_t> rkeys;
};

FOR_NODE_KINDS(Lists);

} // namespace

TEST_P(Lists, OfManyPiecesTakeFewBatchesAndCompleteOnce)
{
    SKIP_ON_STOCK();
    Stage(GetParam())
        .without_timer()
        .play(
            4 * MiB,
            [](Importer &i) {
                Completion done;
                size_t total = 0;
                List list(i);

                for (size_t n = 0; n < 2048; ++n) {
                    list.add_and_model((n * 2000) + 1, n % 1500,
                                       (2047 - n) * 2001);
                    total += n % 1500;
                }

                EXPECT_EQ(UCS_INPROGRESS, list.post(&done));
                EXPECT_EQ(UCS_OK, done.wait(i.iface));
                EXPECT_EQ(UCS_OK, i.ep.flush());
                EXPECT_EQ(1, done.calls);
                EXPECT_EQ(1U, counter("put_ops"));
                EXPECT_LE(counter("batches"), 16U);
                EXPECT_TRUE(i.route.carried(total));
            },
            2);
}

TEST(List, KeepsToABatchLimitThatIsSet)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.without_timer();
    stage.setting("BATCH_MAX", "10");
    stage.play(MiB, [](Importer &i) {
        List list(i);

        for (size_t n = 0; n < 50; ++n) {
            list.add_and_model(n * KiB, 100, n * KiB);
        }
        EXPECT_EQ(UCS_INPROGRESS, list.post(nullptr));
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_EQ(5U, counter("batches"));
        EXPECT_TRUE(i.route.carried(5000));
    });
}

/* No headers have this call yet, which takes the arguments of the put. */
TEST(ListCompat, GetsWhereUcxCan)
{
    SKIP_ON_STOCK();
    const auto get = find_post("uct_ep_get_sgl_zcopy");

    if (get == nullptr) {
        GTEST_SKIP() << "this UCX cannot get a list";
    }

    Stage().without_timer().play(MiB, [=](Importer &i) {
        Completion done;
        List list(i, get);

        for (size_t n = 0; n < 600; ++n) {
            list.add((n * KiB) + 1, 100, (599 - n) * KiB);
            i.model_get((n * KiB) + 1, 100, (599 - n) * KiB);
        }
        EXPECT_EQ(UCS_INPROGRESS, list.post(&done));
        EXPECT_EQ(UCS_OK, done.wait(i.iface));
        EXPECT_EQ(1U, counter("get_ops"));
        EXPECT_TRUE(i.route.carried(60000));
    });
}

TEST(List, AnElementThatOverlapsAnEarlierOneWins)
{
    SKIP_ON_STOCK();
    Stage().without_timer().play(MiB, [](Importer &i) {
        List list(i);

        EXPECT_EQ(UCS_OK, list.post(nullptr)) << "empty";
        for (size_t n = 0; n < 20; ++n) {
            list.add_and_model(n * KiB, 100, n * 50);
        }
        EXPECT_EQ(UCS_INPROGRESS, list.post(nullptr));
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(2000));
    });
}

TEST(List, NothingStartsIfItsLastElementIsBad)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.without_timer();
    stage.allow_log("cuda_safe: ");
    stage.play(MiB, [](Importer &i) {
        const Offer freed = i.exporter.offer();
        const Rkey dead(freed.key);
        const auto answer_to = [&](const std::function<void(List &)> &spoil) {
            Completion done;
            List list(i);

            for (size_t n = 0; n < 600; ++n) {
                list.add(n * KiB, 100, n * KiB);
            }
            spoil(list);
            const ucs_status_t status = list.post(&done);
            EXPECT_EQ(UCS_OK, i.ep.flush());
            EXPECT_EQ(0, done.calls);
            return status;
        };

        i.exporter.free(freed);
        EXPECT_EQ(UCS_ERR_INVALID_ADDR,
                  answer_to([](List &l) { l.add(0, 2, MiB - 1); }));
        EXPECT_EQ(UCS_ERR_INVALID_ADDR,
                  answer_to([&](List &l) { l.buffers.back() = nullptr; }));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM, answer_to([](List &l) {
                      l.add(0, 3, 0);
                      l.rkeys.back() = UCT_INVALID_RKEY;
                  }));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, answer_to([&](List &l) {
                      l.rkeys.back()   = dead.bundle.rkey;
                      l.remotes.back() = dead.address;
                  }));

        const size_t twice = 2;
        List repeated(i);
        repeated.add(0, 8, 0);
        EXPECT_EQ(UCS_ERR_UNSUPPORTED, repeated.post(nullptr, &twice));
        EXPECT_EQ(0U, counter("batches"));
    });
}

TEST(List, UcpPutsOneAcrossKeys)
{
    SKIP_ON_STOCK();
    Job().run(2, [](Rank &r) {
        Traffic traffic(r, {});
        const Buffer first(MiB), second(MiB);
        const UcpMemory one(traffic.ucp, first), two(traffic.ucp, second);

        first.fill(10 + r.id());
        second.fill(20 + r.id());
        CHECK_UCS(traffic.ep.flush());
        r.send_bytes(r.peer(), one.pack());
        r.send_bytes(r.peer(), two.pack());
        const UcpRkey a(traffic.ep, r.recv_bytes(r.peer(), &traffic.ucp));
        const UcpRkey b(traffic.ep, r.recv_bytes(r.peer(), &traffic.ucp));

        if (r.id() == 0) {
            void *buffers[]            = {second.ptr(), first.ptr()};
            const size_t lengths[]     = {MiB, MiB};
            const uint64_t remotes[]   = {a.address, b.address};
            ucp_rkey_h rkeys[]         = {a.handle, b.handle};
            ucp_dt_local_sgl_t local   = {};
            ucp_dt_remote_sgl_t remote = {};
            ucp_request_param_t param  = {};
            const Route route;

            local.field_mask =
                UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
            local.buffers = buffers;
            local.lengths = remote.lengths = lengths;
            remote.field_mask   = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                  UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                  UCP_DT_REMOTE_SGL_FIELD_RKEYS;
            remote.remote_addrs = remotes;
            remote.rkeys        = rkeys;
            param.op_attr_mask =
                UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT;
            param.datatype = param.remote_datatype = ucp_dt_make_sgl();
            param.remote                           = &remote;
            param.remote_count                     = 2;
            EXPECT_EQ(UCS_OK,
                      traffic.ucp.wait(ucp_put_nbx(traffic.ep.handle, &local, 2,
                                                   UCP_REMOTE_ADDR_INVALID,
                                                   UCP_RKEY_INVALID, &param)));
            EXPECT_EQ(UCS_OK, traffic.ep.flush());
            EXPECT_TRUE(route.carried(2 * MiB));
            EXPECT_EQ(1U, counter("put_ops"));
        }

        r.barrier(&traffic.ucp);
        EXPECT_TRUE(first.holds((r.id() == 0) ? 10 : 20));
        EXPECT_TRUE(second.holds((r.id() == 0) ? 20 : 10));
    });
}

#endif
