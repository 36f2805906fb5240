/* The event loop, and what everything on it shares. A tick is one callback of the loop that can affect a
 * call. All that happens in a tick sees the same time. */
#pragma once

#include "base/time.h"
#include "net/outbox.h"

typedef struct {
    struct event_base *base;
    HgTime now; /* of the present tick, or the last */
    HgOutbox *outbox;
    bool in_tick;

    /* What runs at both ends of each tick. They must be set before the first. */
    void (*tick_begins)(void *data);
    void (*tick_ends)(void *data);
    void *data;
} HgLoop;

HgLoop *hg_loop_new(void);
void hg_loop_free(HgLoop *loop);

/* Ticks do not nest. */
void hg_loop_begin_tick(HgLoop *loop);
void hg_loop_end_tick(HgLoop *loop);

/* How another thread wakes the loop: it writes to an eventfd, and `woken` runs in a tick of its own. */
typedef struct {
    HgLoop *loop;
    struct event *event;
    void (*woken)(void *data);
    void *data;
} HgWakeup;

void hg_wakeup_init(HgWakeup *wakeup, HgLoop *loop, int fd, void (*woken)(void *data), void *data);
void hg_wakeup_clear(HgWakeup *wakeup);
