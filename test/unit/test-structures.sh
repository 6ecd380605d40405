#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The module's data structures against plain models.
exec "$CIS_BUILD_DIR/test/unit/structures"
