#include "rules/scheduler.h"

#define BACK_OFFS 1021

typedef struct {
    uint64_t key;
    int64_t until;
} BackOff;

/* It wakes a waiter, or frees a claim that lingers. */
typedef struct {
    int64_t at;
    uint64_t order; /* of timers that are due together, the one that was set first fires first */
    HgWaiter *waiter;
    HgClaim *claim;
} Timer;

struct HgScheduler {
    const HgTime *now;
    GSequence *timers;
    uint64_t timers_set;
    int64_t deadline; /* that of the first timer */
    GQueue woken;
    GQueue awaiting_retry;
    GQueue paused;
    size_t waiting;
    BackOff back_offs[BACK_OFFS];
};

static gint compare_timers(gconstpointer left, gconstpointer right, gpointer unused G_GNUC_UNUSED)
{
    const Timer *a = left;
    const Timer *b = right;
    if (a->at != b->at)
        return a->at < b->at ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static GSequenceIter *set_timer(HgScheduler *scheduler, int64_t after, HgWaiter *waiter, HgClaim *claim)
{
    Timer *timer = g_new(Timer, 1);
    *timer = (Timer){hg_time_after(scheduler->now->steady, after), ++scheduler->timers_set, waiter, claim};
    scheduler->deadline = MIN(scheduler->deadline, timer->at);
    return g_sequence_insert_sorted(scheduler->timers, timer, compare_timers, NULL);
}

static void remove_timer(HgScheduler *scheduler, GSequenceIter *timer)
{
    g_sequence_remove(timer);
    GSequenceIter *first = g_sequence_get_begin_iter(scheduler->timers);
    scheduler->deadline = g_sequence_iter_is_end(first) ? HG_NEVER : ((Timer *)g_sequence_get(first))->at;
}

static void fire_first_timer(HgScheduler *scheduler)
{
    GSequenceIter *first = g_sequence_get_begin_iter(scheduler->timers);
    Timer timer = *(Timer *)g_sequence_get(first);
    if (timer.waiter) {
        hg_waiter_wake(timer.waiter);
    } else {
        remove_timer(scheduler, first);
        hg_claim_free(timer.claim);
    }
}

static void move_to(HgWaiter *waiter, GQueue *queue)
{
    if (waiter->queue)
        g_queue_unlink(waiter->queue, &waiter->link);
    waiter->queue = queue;
    waiter->link.data = waiter;
    if (queue)
        g_queue_push_tail_link(queue, &waiter->link);
}

HgScheduler *hg_scheduler_new(const HgTime *now)
{
    HgScheduler *scheduler = g_new(HgScheduler, 1);
    *scheduler = (HgScheduler){.now = now, .timers = g_sequence_new(g_free), .deadline = HG_NEVER};
    return scheduler;
}

void hg_scheduler_free(HgScheduler *scheduler)
{
    while (!g_sequence_is_empty(scheduler->timers))
        fire_first_timer(scheduler);
    g_sequence_free(scheduler->timers);
    g_free(scheduler);
}

void hg_scheduler_run(HgScheduler *scheduler)
{
    while (scheduler->deadline != HG_NEVER && scheduler->deadline <= scheduler->now->steady)
        fire_first_timer(scheduler);
}

int64_t hg_scheduler_deadline(const HgScheduler *scheduler)
{
    return scheduler->deadline;
}

size_t hg_scheduler_waiting(const HgScheduler *scheduler)
{
    return scheduler->waiting;
}

void *hg_scheduler_next_woken(HgScheduler *scheduler)
{
    HgWaiter *waiter = g_queue_peek_head(&scheduler->woken);
    if (!waiter)
        return NULL;
    move_to(waiter, NULL);
    return waiter->owner;
}

void hg_scheduler_linger(HgScheduler *scheduler, HgClaim *claim, int64_t duration)
{
    hg_claim_disown(claim);
    if (duration > 0)
        set_timer(scheduler, duration, NULL, claim);
    else
        hg_claim_free(claim);
}

void hg_scheduler_back_off(HgScheduler *scheduler, uint64_t key, int64_t duration)
{
    scheduler->back_offs[key % BACK_OFFS] = (BackOff){key, scheduler->now->steady + duration};
}

bool hg_scheduler_is_backing_off(const HgScheduler *scheduler, uint64_t key)
{
    const BackOff *slot = &scheduler->back_offs[key % BACK_OFFS];
    return slot->key == key && scheduler->now->steady < slot->until;
}

bool hg_waiter_wait(HgWaiter *waiter, int64_t limit)
{
    g_assert(!waiter->timer);
    if (waiter->waited >= limit)
        return false;
    waiter->timer = set_timer(waiter->scheduler, limit - waiter->waited, waiter, NULL);
    waiter->since = waiter->scheduler->now->steady;
    waiter->scheduler->waiting++;
    return true;
}

void hg_waiter_wake(void *data)
{
    HgWaiter *waiter = data;
    if (!waiter->timer)
        return;
    hg_waiter_cancel(waiter);
    move_to(waiter, &waiter->scheduler->woken);
}

void hg_waiter_cancel(HgWaiter *waiter)
{
    move_to(waiter, NULL);
    if (!waiter->timer)
        return;
    waiter->waited = hg_waiter_total(waiter);
    remove_timer(waiter->scheduler, g_steal_pointer(&waiter->timer));
    waiter->scheduler->waiting--;
}

int64_t hg_waiter_total(const HgWaiter *waiter)
{
    return waiter->waited + (waiter->timer ? waiter->scheduler->now->steady - waiter->since : 0);
}

void hg_waiter_await_retry(HgWaiter *waiter)
{
    move_to(waiter, &waiter->scheduler->awaiting_retry);
}

void hg_scheduler_retry(HgScheduler *scheduler)
{
    for (HgWaiter *waiter; (waiter = g_queue_peek_head(&scheduler->awaiting_retry));) {
        move_to(waiter, NULL);
        hg_waiter_wake(waiter);
    }
}

void hg_waiter_pause(HgWaiter *waiter)
{
    move_to(waiter, &waiter->scheduler->paused);
}

void hg_scheduler_resume(HgScheduler *scheduler)
{
    for (HgWaiter *waiter; (waiter = g_queue_peek_head(&scheduler->paused));)
        move_to(waiter, &scheduler->woken);
}
