/* SPDX-License-Identifier: BSD-3-Clause */
#include "import/rkey.h"
