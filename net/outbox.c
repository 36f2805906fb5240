#include "net/outbox.h"

enum {
    PARCEL_MAX = 16 * 1024,
    /* So that the peers have work while the loop serves the rest of a crowd. */
    PARCELS_MAX = 64,
    CAPACITY = 256 * 1024,
};

struct HgOutbox {
    struct event *due;
    HgOutboxSend send;
    GQueue parcels; /* their links hold the senders */
    size_t read;    /* how much of each of these two the parcels may lie in */
    size_t copied;
    char reads[CAPACITY + HG_CONNECTION_READ_MAX];
    char copies[CAPACITY];
};

static void send_all(HgOutbox *outbox)
{
    while (outbox->parcels.head)
        outbox->send(outbox->parcels.head->data);
    outbox->read = outbox->copied = 0;
}

static void on_due(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *outbox)
{
    send_all(outbox);
}

HgOutbox *hg_outbox_new(struct event_base *base, HgOutboxSend send)
{
    HgOutbox *outbox = g_new0(HgOutbox, 1);

    outbox->due = event_new(base, -1, 0, on_due, outbox);
    outbox->send = send;
    return outbox;
}

void hg_outbox_free(HgOutbox *outbox)
{
    event_free(outbox->due);
    g_free(outbox);
}

char *hg_outbox_scratch(HgOutbox *outbox)
{
    return outbox->reads + outbox->read;
}

bool hg_outbox_add(HgOutbox *outbox, HgParcel *parcel, HgSlice bytes, void *sender)
{
    uintptr_t offset = (uintptr_t)bytes.data - (uintptr_t)outbox->reads;
    bool in_place = offset < sizeof outbox->reads;
    bool fits = bytes.len <= PARCEL_MAX && (in_place ? offset : outbox->copied) + bytes.len <= CAPACITY;

    /* What is small does not wait behind what is large. */
    if (!fits || outbox->parcels.length == PARCELS_MAX)
        send_all(outbox);
    if (!fits)
        return false;
    if (!outbox->read && !outbox->copied) {
        if (event_base_get_num_events(event_get_base(outbox->due), EVENT_BASE_COUNT_ACTIVE) == 0)
            return false;
        /* libevent runs its active events in order, and all of them before it polls again. */
        event_active(outbox->due, 0, 0);
    }
    if (in_place) {
        outbox->read = MAX(outbox->read, offset + bytes.len);
    } else {
        bytes.data = memcpy(outbox->copies + outbox->copied, bytes.data, bytes.len);
        outbox->copied += bytes.len;
    }
    *parcel = (HgParcel){outbox, bytes, {.data = sender}};
    g_queue_push_tail_link(&outbox->parcels, &parcel->link);
    return true;
}

HgSlice hg_parcel_take(HgParcel *parcel)
{
    g_queue_unlink(&parcel->outbox->parcels, &parcel->link);
    parcel->outbox = NULL;
    return parcel->bytes;
}
