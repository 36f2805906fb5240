/* An orderly stop. It takes at most drain-timeout, and has three phases:
 *
 * 1. While a client holds a Hive lock, the guard accepts connections and leaves that client's open, since a
 *    client can lock, alter and unlock on different ones. A lock that is left behind stops its table.
 * 2. It accepts no more, and closes each connection between two calls.
 * 3. When its writes have ended it hands over, and the reads that still run finish. */
#pragma once

#include "cli/guard.h"

typedef struct HgStop HgStop;

/* In a tick. It breaks the loop once the sessions have ended, or the time is up. */
HgStop *hg_stop_begin(HgGuard *guard);
void hg_stop_free(HgStop *stop);
