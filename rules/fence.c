#include "rules/fence.h"

#include <stdlib.h>

/* Bounds on what is kept and searched for suspects, so that a crowd at one table costs no call more. */
#define ENDED_MAX 64
#define PRESENT_MAX 256

#define TRACES 1024

typedef struct Place Place;

/* A call that has left the server. */
typedef struct {
    HgOrigin origin;
    uint64_t at;
} Ended;

/* The writes of one kind at a table. A read overlapped one if `begun` is not what it noted as it began. */
typedef struct {
    uint64_t begun;
    size_t active;
} Writes;

/* The fence at one table. It exists while any claim names the table. */
typedef struct {
    HgName *name;
    size_t claims;
    size_t writers;     /* among those claims */
    size_t writing;     /* among those writers: their write is in the server */
    uint64_t disturbed; /* when a write last began or ended, or a change was seen */
    Writes changes;     /* restores too */
    Writes edits;       /* only clients' changes */
    size_t reading;     /* reads in the server that may fire a listener */
    size_t stragglers;  /* among those */
    bool unchecked;
    Place *writer; /* has the write lock */
    bool closed;   /* that writer drains the table, so new readers wait */
    GQueue next_writers;
    GQueue next_readers;
    GQueue readers; /* have a read lock; the youngest last */
    GQueue present; /* the calls that have gone to the server */
    GQueue ended;   /* Ended: the last of those that left while there was a writer */
} Gate;

/* A claim at one gate. */
struct Place {
    HgClaim *claim;
    Gate *gate;
    GQueue *queue; /* the one of the gate's first three that `in_queue` is in, or NULL */
    GList in_queue;
    GList in_present;
    int64_t granted; /* a read lock, by the steady clock */
    uint64_t changes_before;
    uint64_t edits_before;
};

struct HgClaim {
    HgFence *fence;
    void *owner;
    HgOrigin origin;
    HgClaimKind kind;
    bool present;
    HgActivity activity;
    bool straggler;
    bool outdated;
    uint64_t entered;
    uint64_t began;
    size_t locked;  /* the places before this one have got their lock */
    size_t drained; /* and those before this one a closed gate with no readers */
    size_t count;
    Place places[]; /* in the order of their names */
};

struct HgFence {
    GHashTable *gates;
    const HgTime *now;
    HgFenceWake wake;
    uint64_t stragglers;
    uint64_t clock;          /* counts events; the unsigned times in this file are its readings */
    size_t locks[2];         /* by HgClaimKind */
    uint64_t traces[TRACES]; /* by a name's hash: the latest `disturbed` of the gates that are gone */
};

HgFence *hg_fence_new(const HgTime *now, HgFenceWake wake)
{
    HgFence *fence = g_new0(HgFence, 1);
    fence->gates = g_hash_table_new(hg_name_hash, hg_name_equal);
    fence->now = now;
    fence->wake = wake;
    return fence;
}

void hg_fence_free(HgFence *fence)
{
    g_assert(g_hash_table_size(fence->gates) == 0);
    g_hash_table_unref(fence->gates);
    g_free(fence);
}

size_t hg_fence_locks(const HgFence *fence, HgClaimKind kind)
{
    return fence->locks[kind];
}

uint64_t hg_fence_stragglers(const HgFence *fence)
{
    return fence->stragglers;
}

uint64_t hg_fence_clock(const HgFence *fence)
{
    return fence->clock;
}

static int compare_places(const void *a, const void *b)
{
    return hg_name_compare(((const Place *)a)->gate->name, ((const Place *)b)->gate->name);
}

static Gate *find_gate(HgFence *fence, const HgName *name)
{
    Gate *gate = g_hash_table_lookup(fence->gates, name);
    if (!gate) {
        gate = g_new(Gate, 1);
        *gate = (Gate){.name = hg_name_ref(name)};
        g_hash_table_insert(fence->gates, gate->name, gate);
    }
    return gate;
}

HgClaim *hg_claim_new(HgFence *fence, HgClaimKind kind, HgName *const *names, size_t count,
                      const HgOrigin *origin, void *owner)
{
    HgClaim *claim = g_malloc(sizeof *claim + count * sizeof(Place));
    *claim = (HgClaim){fence, owner, hg_origin_copy(origin), .kind = kind, .entered = ++fence->clock};
    for (size_t i = 0; i < count; i++)
        claim->places[i].gate = find_gate(fence, names[i]);
    if (count > 1)
        qsort(claim->places, count, sizeof(Place), compare_places);

    for (size_t i = 0; i < count; i++) {
        Gate *gate = claim->places[i].gate;
        if (claim->count && claim->places[claim->count - 1].gate == gate)
            continue;
        Place *place = &claim->places[claim->count++];
        *place = (Place){claim, gate, .in_queue.data = place, .in_present.data = place};
        gate->claims++;
        gate->writers += kind == HG_CLAIM_WRITE;
    }
    return claim;
}

static int compare_name_to_place(const void *name, const void *place)
{
    const HgName *own = ((const Place *)place)->gate->name;
    return name == own ? 0 : hg_name_compare(name, own);
}

static const Place *find_place(const HgClaim *claim, const HgName *name)
{
    return bsearch(name, claim->places, claim->count, sizeof(Place), compare_name_to_place);
}

static void move_to(Place *place, GQueue *queue)
{
    if (place->queue == queue)
        return;
    if (place->queue)
        g_queue_unlink(place->queue, &place->in_queue);
    if (queue)
        g_queue_push_tail_link(queue, &place->in_queue);
    place->queue = queue;
}

static void grant(Place *place)
{
    HgClaim *claim = place->claim;
    /* Locks are taken in the order of the names, which is why nothing deadlocks. */
    g_assert(place == &claim->places[claim->locked]);
    if (claim->kind == HG_CLAIM_WRITE) {
        g_assert(!place->gate->writer);
        place->gate->writer = place;
    }
    move_to(place, claim->kind == HG_CLAIM_READ ? &place->gate->readers : NULL);
    place->granted = claim->fence->now->steady;
    /* A reader that pushes through counts as the oldest, or a stream of them would starve the writer. */
    if (claim->kind == HG_CLAIM_READ && place->gate->closed) {
        g_queue_unlink(place->queue, &place->in_queue);
        g_queue_push_head_link(place->queue, &place->in_queue);
        place->granted = INT64_MIN;
    }
    claim->locked++;
    claim->fence->locks[claim->kind]++;
}

static void wake(const Place *place)
{
    if (place->claim->owner)
        place->claim->fence->wake(place->claim->owner);
}

void hg_claim_disown(HgClaim *claim)
{
    claim->owner = NULL;
}

bool hg_claim_lock(HgClaim *claim)
{
    bool writes = claim->kind == HG_CLAIM_WRITE;
    while (claim->locked < claim->count) {
        Place *place = &claim->places[claim->locked];
        if (writes ? place->gate->writer != NULL : place->gate->closed) {
            move_to(place, writes ? &place->gate->next_writers : &place->gate->next_readers);
            return false;
        }
        grant(place);
    }
    return true;
}

bool hg_claim_has_write_locks(const HgClaim *claim)
{
    return claim->kind == HG_CLAIM_WRITE && claim->count && claim->locked == claim->count;
}

void hg_claim_close(HgClaim *claim)
{
    g_assert(claim->kind == HG_CLAIM_WRITE);
    for (size_t i = 0; i < claim->locked; i++)
        claim->places[i].gate->closed = true;
}

int64_t hg_claim_drain(HgClaim *claim, int64_t patience)
{
    g_assert(claim->kind == HG_CLAIM_WRITE && claim->locked == claim->count);
    int64_t oldest = claim->fence->now->steady - patience;
    for (; claim->drained < claim->locked; claim->drained++) {
        Gate *gate = claim->places[claim->drained].gate;
        const Place *youngest = g_queue_peek_tail(&gate->readers);
        gate->closed = true;
        if (youngest && youngest->granted > oldest)
            return youngest->granted - oldest;
    }
    return 0;
}

const HgOrigin *hg_claim_blocker(const HgClaim *claim)
{
    const Place *blocker = claim->locked < claim->count
                               ? claim->places[claim->locked].gate->writer
                               : claim->places[claim->drained].gate->readers.tail->data;
    return &blocker->claim->origin;
}

void hg_claim_push_through(HgClaim *claim)
{
    while (claim->kind == HG_CLAIM_READ && claim->locked < claim->count)
        grant(&claim->places[claim->locked]);
    if (claim->locked < claim->count)
        move_to(&claim->places[claim->locked], NULL);
}

static void open_gate(Gate *gate)
{
    gate->closed = false;
    for (Place *reader; (reader = g_queue_peek_head(&gate->next_readers));) {
        grant(reader);
        wake(reader);
    }
}

static void end_read_lock(Place *place)
{
    Gate *gate = place->gate;
    bool youngest = gate->readers.tail == &place->in_queue;
    move_to(place, NULL);
    place->claim->fence->locks[HG_CLAIM_READ]--;
    /* Only a writer that is still draining this gate waits for it. */
    const HgClaim *writer = gate->closed && youngest ? gate->writer->claim : NULL;
    if (writer && gate->writer == &writer->places[writer->drained])
        wake(gate->writer);
}

static void begin_at(Place *place, HgActivity activity)
{
    Gate *gate = place->gate;
    if (activity == HG_ACTIVITY_READ) {
        place->changes_before = gate->changes.begun - (gate->changes.active > 0);
        place->edits_before = gate->edits.begun - (gate->edits.active > 0);
        gate->reading++;
        gate->stragglers += gate->changes.active > 0;
        return;
    }
    gate->writing++;
    gate->disturbed = ++place->claim->fence->clock;
    if (activity >= HG_ACTIVITY_RESTORE) {
        gate->changes = (Writes){gate->changes.begun + 1, gate->changes.active + 1};
        gate->stragglers = gate->reading;
    }
    if (activity == HG_ACTIVITY_CHANGE)
        gate->edits = (Writes){gate->edits.begun + 1, gate->edits.active + 1};
}

static void end_at(Place *place, HgActivity activity)
{
    HgClaim *claim = place->claim;
    Gate *gate = place->gate;
    if (activity != HG_ACTIVITY_READ) {
        gate->writing--;
        gate->changes.active -= activity >= HG_ACTIVITY_RESTORE;
        gate->edits.active -= activity == HG_ACTIVITY_CHANGE;
        gate->disturbed = ++claim->fence->clock;
        return;
    }
    gate->reading--;
    if (place->changes_before == gate->changes.begun)
        return;
    g_assert(gate->stragglers > 0);
    gate->stragglers--;
    gate->unchecked = true;
    claim->fence->stragglers += !claim->straggler;
    claim->straggler = true;
    claim->outdated |= place->edits_before != gate->edits.begun;
    /* The reads under way may have missed what it wrote. A write in the server disturbs them anyway. */
    if (!gate->writing)
        gate->disturbed = ++claim->fence->clock;
}

static void set_activity(HgClaim *claim, HgActivity activity)
{
    for (size_t i = 0; activity != claim->activity && i < claim->count; i++) {
        if (claim->activity != HG_ACTIVITY_LOOK)
            end_at(&claim->places[i], claim->activity);
        if (activity != HG_ACTIVITY_LOOK)
            begin_at(&claim->places[i], activity);
    }
    claim->activity = activity;
}

void hg_claim_release(HgClaim *claim)
{
    set_activity(claim, HG_ACTIVITY_LOOK);
    for (size_t i = 0; i < claim->locked; i++) {
        if (claim->kind == HG_CLAIM_WRITE)
            open_gate(claim->places[i].gate);
        else
            end_read_lock(&claim->places[i]);
    }
    if (claim->kind == HG_CLAIM_READ)
        claim->locked = 0;
    claim->drained = 0;
}

void hg_claim_begin(HgClaim *claim, HgActivity activity)
{
    set_activity(claim, activity);
    claim->began = ++claim->fence->clock;
    claim->straggler = claim->outdated = false;
    /* A writer's check fires no listener, so it makes nobody a suspect. */
    if (claim->present || (claim->kind == HG_CLAIM_WRITE && activity == HG_ACTIVITY_LOOK))
        return;
    claim->present = true;
    for (size_t i = 0; i < claim->count; i++)
        g_queue_push_tail_link(&claim->places[i].gate->present, &claim->places[i].in_present);
}

void hg_claim_begin_check(HgClaim *claim, const HgName *name)
{
    hg_claim_begin(claim, HG_ACTIVITY_LOOK);
    find_place(claim, name)->gate->unchecked = false;
}

bool hg_claim_is_reading(const HgClaim *claim)
{
    return claim->activity == HG_ACTIVITY_READ;
}

bool hg_claim_is_straggler(const HgClaim *claim)
{
    return claim->straggler;
}

bool hg_claim_is_outdated(const HgClaim *claim)
{
    return claim->outdated;
}

HgGateView hg_claim_view(const HgClaim *claim, const HgName *name)
{
    const Place *place = find_place(claim, name);
    if (!place)
        return (HgGateView){0};
    const Gate *gate = place->gate;
    return (HgGateView){gate->writer, gate->reading, gate->unchecked, gate->unchecked || gate->stragglers};
}

bool hg_claim_is_undisturbed(const HgClaim *claim, const HgName *name)
{
    const Place *place = find_place(claim, name);
    return place && place->gate->writing == (claim->activity >= HG_ACTIVITY_WRITE) &&
           place->gate->disturbed < claim->began;
}

bool hg_claim_is_undisturbed_since(const HgClaim *claim, const HgName *name, uint64_t clock)
{
    const Gate *gate = find_place(claim, name)->gate;
    return !gate->writing && !gate->stragglers && !gate->unchecked &&
           MAX(gate->disturbed, claim->fence->traces[name->hash % TRACES]) <= clock;
}

void hg_claim_disturb(HgClaim *claim, const HgName *name)
{
    const Place *place = find_place(claim, name);
    if (place)
        place->gate->disturbed = ++claim->fence->clock;
}

GArray *hg_claim_overlaps(const HgClaim *claim, const HgName *name)
{
    const Place *place = find_place(claim, name);
    if (!place)
        return NULL;
    /* Those that outlast the write come first: a stale copy that lands after it is most likely theirs. */
    GArray *suspects = NULL;
    const GList *link = place->gate->present.head;
    for (size_t i = 0; link && i < PRESENT_MAX; link = link->next, i++) {
        if (link->data != place)
            hg_suspects_add(&suspects, &((const Place *)link->data)->claim->origin);
    }
    for (link = place->gate->ended.tail; link; link = link->prev) {
        const Ended *ended = link->data;
        if (ended->at > claim->entered)
            hg_suspects_add(&suspects, &ended->origin);
    }
    return suspects;
}

static void free_ended(gpointer data)
{
    hg_origin_clear(&((Ended *)data)->origin);
    g_free(data);
}

static void note_end(Gate *gate, const HgClaim *claim)
{
    Ended *ended = g_new(Ended, 1);
    *ended = (Ended){hg_origin_copy(&claim->origin), ++claim->fence->clock};
    g_queue_push_tail(&gate->ended, ended);
    if (gate->ended.length > ENDED_MAX)
        free_ended(g_queue_pop_head(&gate->ended));
}

static void pass_write_lock(HgFence *fence, Gate *gate)
{
    gate->writer = NULL;
    fence->locks[HG_CLAIM_WRITE]--;
    Place *next = g_queue_peek_head(&gate->next_writers);
    if (next) {
        grant(next);
        wake(next);
    }
}

static void leave_gate(Place *place)
{
    const HgClaim *claim = place->claim;
    Gate *gate = place->gate;
    move_to(place, NULL);
    if (gate->writer == place)
        pass_write_lock(claim->fence, gate);
    if (claim->present)
        g_queue_unlink(&gate->present, &place->in_present);

    gate->writers -= claim->kind == HG_CLAIM_WRITE;
    if (gate->writers && claim->present)
        note_end(gate, claim);
    else if (!gate->writers && gate->ended.length)
        g_queue_clear_full(&gate->ended, free_ended);
    if (--gate->claims == 0) {
        uint64_t *trace = &claim->fence->traces[gate->name->hash % TRACES];
        if (gate->disturbed)
            *trace = MAX(*trace, gate->disturbed);
        g_hash_table_remove(claim->fence->gates, gate->name);
        hg_name_unref(gate->name);
        g_free(gate);
    }
}

void hg_claim_free(HgClaim *claim)
{
    hg_claim_release(claim);
    for (size_t i = 0; i < claim->count; i++)
        leave_gate(&claim->places[i]);
    hg_origin_clear(&claim->origin);
    g_free(claim);
}
