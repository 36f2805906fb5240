/* The pointers that no longer fit in a table's lineage, as hashes. The table has left all of them behind, so
 * they tell a stale copy from a new commit however many commits ago it was made. */
#pragma once

#include "rules/pointer.h"

/* As `other_previous`: the pointer may have had any previous one. No real pointer is even. */
#define HG_ANY_POINTER ((HgPointer)2)

typedef struct {
    HgPointer pointer;
    HgPointer previous; /* these three as in HgLineageEntry */
    HgPointer other_previous;
    bool abandoned;
    int64_t time; /* when it joined the trail */
} HgTrailEntry;

/* Zeroed, it is empty. Entries never change: they are added at the end, and expire at the front. */
typedef struct {
    uint64_t expired; /* how many ever have, which is also the number of the oldest one left */
    GArray *entries;
    guint first;       /* the entries before this one have expired */
    GHashTable *index; /* each pointer to the low bits of its newest entry's number */
} HgTrail;

void hg_trail_clear(HgTrail *trail);

/* The number that the next entry will get. */
uint64_t hg_trail_end(const HgTrail *trail);

/* Makes it that number. A trail has no holes, so if it was another, the entries so far are dropped. */
void hg_trail_continue_at(HgTrail *trail, uint64_t number);

/* The entry with this number. Addresses hold until the trail is next changed. */
HgTrailEntry *hg_trail_at(const HgTrail *trail, uint64_t number);

/* The newest entry with this pointer, or NULL. */
const HgTrailEntry *hg_trail_find(const HgTrail *trail, HgPointer pointer);

void hg_trail_add(HgTrail *trail, const HgTrailEntry *entry);

/* Drops the entries that joined before `time`. */
void hg_trail_expire(HgTrail *trail, int64_t time);

/* The memory that it takes, beyond the struct. */
size_t hg_trail_size(const HgTrail *trail);
