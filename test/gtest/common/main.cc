/* SPDX-License-Identifier: BSD-3-Clause
 * The test program's entry, as the test process and as a rank. */

#include "process.h"

namespace
{

class TestCleaner : public testing::EmptyTestEventListener
{
public:
    void OnTestEnd(const testing::TestInfo & /* test */) override
    {
        cis_test::end_test();
    }
};

} // namespace

int main(int argc, char **argv)
{
    testing::InitGoogleTest(&argc, argv);

    testing::TestEventListeners &listeners =
        testing::UnitTest::GetInstance()->listeners();

    if (cis_test::Identity::self().rank < 0) {
        listeners.Append(new TestCleaner);
        return RUN_ALL_TESTS();
    }

    /* A rank exits from inside its job, so this does not return. */
    delete listeners.Release(listeners.default_result_printer());
    const int status = RUN_ALL_TESTS();
    fprintf(stderr, "the test ended (%d) without reaching this rank's job\n",
            status);
    return EXIT_FAILURE;
}
