/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel, answered by exporters that break its
 * rules. The test plays the exporter, with a key to a follower's memory. */

#include "line.h"

#include <unistd.h>

using namespace cis_test;

namespace
{

/* An honest answer with one grant. */
struct Reply {
    cis_answer_t answer;
    cis_grant_t grant;
};

using Answer = std::function<void(const Line &, Reply reply)>;

Reply reply_to(const cis_question_msg_t &question, const Key &key)
{
    const cis_region_t region = contents(key).region;

    return {{cis_head(CIS_MESSAGE_ANSWER), question.sequence, question.end, 1,
             CIS_USABLE, 0, 0},
            {region, uint64_t(region.handle_types & CIS_HANDLE_FD), {}}};
}

/* Runs `unpack` while `answer` deals with its first question about the key. */
std::unique_ptr<Line> converse(const Listener &listener, const Key &key,
                               const std::function<void()> &unpack,
                               const Answer &answer)
{
    CUcontext context = current_context();
    std::unique_ptr<Line> line;

    in_threads(2, [&](int thread) {
        if (thread == 0) {
            const PushContext scope(context);

            unpack();
        } else {
            line = listener.accept();
            listener.welcome(*line);
            answer(*line, reply_to(line->receive().question, key));
        }
    });
    return line;
}

/* Has `me` keep a key that it got by an honest exchange. */
std::unique_ptr<Line> import_from(const Listener &listener, Actor &me,
                                  const Offer &offer, Rkey **rkey)
{
    return converse(
        listener, offer.key, [&] { *rkey = &me.keep(offer); },
        [](const Line &line, Reply reply) { line.send(bytes_of(reply)); });
}

cis_revoke_t revocation_of(const Key &key)
{
    const cis_region_t region = contents(key).region;

    return {cis_head(CIS_MESSAGE_REVOKE), region.id, region.base, 1};
}

/* Sends the reply with these descriptors, after a change. */
Answer sending(const std::vector<int> &fds, void (*change)(Reply &) = nullptr)
{
    return [=](const Line &line, Reply reply) {
        if (change != nullptr) {
            change(reply);
        }
        line.send(bytes_of(reply), fds);
    };
}

} // namespace

TEST(Exporters, OfAnotherUserAreToldNothing)
{
    Stage stage;

    stage.allow_log("peer_unreachable").allow_log("no channel to a peer");
    stage.play([](Actor &me, const Remote &exporter) {
        std::optional<Listener> listener;
        Offer plain = exporter.offer();

        as_another_user([&] { listener.emplace(); });
        EXPECT_TRUE(
            falls_back(listener->claim(exporter.offer(Memory::VMM_FD).key),
                       "peer_unreachable"));
        EXPECT_EQ(0U, counter("opens"));

        /* Plain memory needs no channel. */
        plain.key = listener->claim(plain.key);
        EXPECT_TRUE(me.reads(plain));
        EXPECT_TRUE(listener->accept()->hangs_up_in_silence());
    });
}

TEST(ExporterThreads, BadAnswersFallBackAndLeakNothing)
{
    NEEDS_SIM();
    const int fd           = STDOUT_FILENO;
    const Answer answers[] = {
        [](const Line &line, Reply) { line.send("x"); },
        [](const Line &line, Reply reply) {
            line.send(bytes_of(reply) + Bytes(64 * KiB, 'x'), {fd});
        },
        [](const Line &line, Reply reply) {
            reply.answer.reason = CIS_REASON_LAST;
            reply.answer.count  = 0;
            for (int tries = 0; tries < 2; ++tries, ++reply.answer.sequence) {
                line.send(reply.answer);
                EXPECT_TRUE((tries == 1) ||
                            (line.receive().head.type == CIS_MESSAGE_QUESTION));
            }
        },
        sending({fd}, [](Reply &r) { ++r.answer.head.version; }),
        sending({fd}, [](Reply &r) { r.answer.head.type = CIS_MESSAGE_HELLO; }),
        sending({fd}, [](Reply &r) { ++r.answer.count; }),
        sending({fd}, [](Reply &r) { r.answer.next = 0; }),
        sending({},
                [](Reply &r) {
                    r.answer.count = 0;
                    r.answer.bytes = sizeof(r.grant);
                }),
        sending({fd}, [](Reply &r) { r.grant.handle_type = 3; }),
        sending({fd}, [](Reply &r) { r.grant.region.size = 0; }),
        sending({fd}, [](Reply &r) { r.grant.region.size = UINT64_MAX; }),
        sending({fd}, [](Reply &r) { r.grant.region.base += UNIT; }),
        sending({fd}, [](Reply &r) { r.grant.region.kind = CIS_KIND_POOL; }),
        sending({fd}, [](Reply &r) { ++r.grant.region.id; }),
        sending({}),
        sending({fd, fd}),
        sending(std::vector<int>(253, fd)),
        [](const Line &line, Reply reply) {
            line.send(bytes_of(reply), {fd}); /* The driver refuses it. */
            reply.answer.sequence = line.receive().question.sequence;
            line.send(bytes_of(reply), {fd});
        }};
    Stage stage;

    stage.allow_log("falling back");
    stage.play([&](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD);
        const Rkey honest(offer.key);
        const size_t descriptors = open_descriptors();

        for (const Answer &answer : answers) {
            const Listener listener;

            converse(
                listener, offer.key,
                [&] {
                    EXPECT_EQ(
                        UCS_ERR_UNREACHABLE,
                        Rkey(listener.claim(offer.key), std::nothrow).status)
                        << "answer " << (&answer - answers);
                },
                answer);
        }

        EXPECT_EQ(std::size(answers), counter("fallbacks"));
        EXPECT_TRUE(reaches("peers", 1));
        EXPECT_TRUE(
            eventually([&] { return open_descriptors() == descriptors; }));
        EXPECT_EQ(1U, sim().counter(CUDASIM_VMM_RESERVATIONS));
        EXPECT_TRUE(me.reads(offer, honest));
    });
}

TEST(ExporterThreads, WithAFullSocketAreAskedAgain)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Listener listener;
        Offer offer = exporter.offer();

        offer.key = listener.claim(offer.key);
        converse(
            listener, offer.key, [&] { EXPECT_TRUE(me.reads(offer)); },
            [&](const Line &line, Reply reply) {
                reply.answer.ask_again = 1;
                reply.answer.count     = 0;
                line.send(reply.answer);
                line.send(
                    bytes_of(reply_to(line.receive().question, offer.key)));
            });
    });
}

TEST(ExporterThreads, CanRevokeOnlyTheirOwn)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Listener listener;
        const Offer others = exporter.offer();
        const Rkey others_rkey(others.key);
        Offer own  = exporter.offer();
        Rkey *rkey = nullptr;

        own.key         = listener.claim(own.key);
        const auto line = import_from(listener, me, own, &rkey);

        line->send(revocation_of(others.key));
        EXPECT_EQ(0U, line->receive().closed.took_close);
        line->send(cis_drain_t{cis_head(CIS_MESSAGE_DRAIN), 1});
        EXPECT_EQ(CIS_MESSAGE_DRAINED, line->receive().head.type);
        EXPECT_TRUE(me.reads(others, others_rkey));
        EXPECT_TRUE(me.reads(own, *rkey));

        line->send(revocation_of(own.key));
        EXPECT_EQ(1U, line->receive().closed.took_close);
        EXPECT_EQ(1U, counter("closes"));
    });
}

/* Each REVOKE earns it a CLOSED, which it never reads. */
TEST(ExporterThreads, ThatFloodAreDropped)
{
    constexpr size_t FLOOD = 400000;

    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer honest = exporter.offer();
        const Rkey honest_rkey(honest.key);
        const Listener listener;
        Offer offer = exporter.offer();
        Rkey *rkey  = nullptr;
        size_t sent = 0;

        offer.key       = listener.claim(offer.key);
        const auto line = import_from(listener, me, offer, &rkey);

        while ((sent < FLOOD) && line->send(revocation_of(honest.key))) {
            ++sent;
        }

        EXPECT_TRUE(line->has_hung_up()) << "after " << sent;
        EXPECT_TRUE(reaches("mappings", 1));
        EXPECT_TRUE(me.reads(honest, honest_rkey));
    });
}

/* An owner's reset can end the region between its answer and our open. */
TEST(ExporterThreads, ScratchMemoryThatHasEndedIsNotTouched)
{
    NEEDS_SIM();
    Stage stage;

    stage.sim("NVLINKS", "0");
    stage.rank(1).device(1);
    stage.play([](Actor &me, const Remote &exporter) {
        const Listener listener;
        Offer offer = exporter.offer();
        Rkey *rkey  = nullptr;

        offer.key       = listener.claim(offer.key);
        const auto line = converse(
            listener, offer.key, [&] { rkey = &me.keep(offer); },
            [&](const Line &line, Reply reply) {
                reply.answer.next = reply.grant.region.base;
                ++reply.grant.region.id;
                line.send(bytes_of(reply));
                line.send(
                    bytes_of(reply_to(line.receive().question, offer.key)));
            });

        EXPECT_TRUE(me.reads(offer, *rkey));
        EXPECT_EQ(1U, counter("opens"));
    });
}
