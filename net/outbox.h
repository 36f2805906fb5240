/* Holds small sends back until the loop has served all the sockets that are ready, and then makes them in a
 * row. A peer that the first one wakes then finds the others, where it would else fall asleep and be woken
 * for each. Under load, waking them takes a tenth of the loop's time. */
#pragma once

#include "base/slice.h"

#include <event2/event.h>

/* The most that one connection reads in a tick, which is the size of a scratch buffer. */
#define HG_CONNECTION_READ_MAX ((size_t)256 * 1024)

typedef struct HgOutbox HgOutbox;

/* One sender's place in the outbox. Zeroed, it is empty. */
typedef struct {
    HgOutbox *outbox; /* while it waits there */
    HgSlice bytes;
    GList link;
} HgParcel;

/* Takes the sender's parcel out, and sends it. It can be called within hg_outbox_add. */
typedef void (*HgOutboxSend)(void *sender);

HgOutbox *hg_outbox_new(struct event_base *base, HgOutboxSend send);

/* It must be empty. */
void hg_outbox_free(HgOutbox *outbox);

/* Where the next read should land, so that its bytes can be added without a copy. */
char *hg_outbox_scratch(HgOutbox *outbox);

/* Puts `bytes` into an empty parcel. Returns false if they should be sent at once instead: they are many, or
 * no other send is in prospect. */
bool hg_outbox_add(HgOutbox *outbox, HgParcel *parcel, HgSlice bytes, void *sender);

/* Takes a parcel that waits out of its outbox. The bytes last until the next read or addition. */
HgSlice hg_parcel_take(HgParcel *parcel);
