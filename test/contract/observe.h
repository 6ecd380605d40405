/* SPDX-License-Identifier: BSD-3-Clause
 * Says what the driver did, where nothing says what it must do.
 *
 * Each observation is printed. If CIS_OBSERVATIONS names a file, it is also
 * added there as a line of JSON, with the test, the card and the driver. Call
 * these in a body, and ask each question once in a test. */

#ifndef CONTRACT_OBSERVE_H
#define CONTRACT_OBSERVE_H

#include <string>
#include <vector>

namespace contract
{

/* The same in every run, so the simulator is held to it: see recordings.py. */
void observe(const std::string &question, const std::string &answer);

/* Depends on the site or on chance. */
void observe_detail(const std::string &question, const std::string &detail);

/* Gives the median and the 99th percentile. */
void observe_cost(const std::string &what, std::vector<double> microseconds);

/* Notes the card while the driver still answers. use_device() calls it. */
void remember_card(int count);

} // namespace contract

#endif
