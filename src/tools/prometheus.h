/* SPDX-License-Identifier: BSD-3-Clause
 * Prints the figures of running processes in Prometheus's text format. */
#ifndef CIS_TOOLS_PROMETHEUS_H
#define CIS_TOOLS_PROMETHEUS_H

#include "survey.h"

void cis_prometheus_print(const cis_survey_t *survey);

#endif
