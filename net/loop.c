#include "net/loop.h"

#include "net/connection.h"

#include <sys/eventfd.h>

static HgTime read_clocks(void)
{
    return (HgTime){.wall = g_get_real_time(), .steady = g_get_monotonic_time()};
}

HgLoop *hg_loop_new(void)
{
    HgLoop *loop = g_new0(HgLoop, 1);

    loop->base = event_base_new();
    loop->now = read_clocks();
    loop->outbox = hg_connection_outbox_new(loop->base);
    return loop;
}

void hg_loop_free(HgLoop *loop)
{
    hg_outbox_free(loop->outbox);
    event_base_free(loop->base);
    g_free(loop);
}

void hg_loop_begin_tick(HgLoop *loop)
{
    g_assert(!loop->in_tick);
    loop->in_tick = true;
    loop->now = read_clocks();
    loop->tick_begins(loop->data);
}

void hg_loop_end_tick(HgLoop *loop)
{
    loop->tick_ends(loop->data);
    loop->in_tick = false;
}

static void on_wakeup(evutil_socket_t fd, short what G_GNUC_UNUSED, void *data)
{
    const HgWakeup *wakeup = data;

    eventfd_read(fd, &(eventfd_t){0});
    hg_loop_begin_tick(wakeup->loop);
    wakeup->woken(wakeup->data);
    hg_loop_end_tick(wakeup->loop);
}

void hg_wakeup_init(HgWakeup *wakeup, HgLoop *loop, int fd, void (*woken)(void *data), void *data)
{
    *wakeup =
        (HgWakeup){loop, event_new(loop->base, fd, EV_READ | EV_PERSIST, on_wakeup, wakeup), woken, data};
    event_add(wakeup->event, NULL);
}

void hg_wakeup_clear(HgWakeup *wakeup)
{
    g_clear_pointer(&wakeup->event, event_free);
}
