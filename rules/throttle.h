/* max-calls-per-second: when each call of a greedy address may go on. Its memory is fixed. When it is full,
 * it forgets the addresses that are least behind. */
#pragma once

#include "rules/policy.h"
#include "thrift/message.h"

typedef struct HgThrottle HgThrottle;

/* A call's place among those of its address. */
typedef struct {
    int64_t until; /* the steady time at which it may go on; 0 for at once */
    uint64_t key;
    unsigned rate;
} HgDelay;

/* For g_free. */
HgThrottle *hg_throttle_new(void);

/* Counts a call that has fully arrived. Its `names` are as the server understands them. */
HgDelay hg_throttle_admit(HgThrottle *throttle, const HgPolicy *policy, const HgAddress *source,
                          const HgMessage *call, int64_t now);

/* Gives back the place of a call that was dropped, so that a client which gives up and tries again does not
 * fall ever further behind. */
void hg_throttle_cancel(HgThrottle *throttle, HgDelay delay);
