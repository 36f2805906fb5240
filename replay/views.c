#include "replay/views.h"

#include <xxhash.h>

#define MARKS 16384

/* Has no padding, so that it can be hashed and compared as bytes. The lower address comes first. */
typedef struct {
    uint64_t tag;
    HgAddress ends[2];
    uint32_t zero;
} Key;

/* Reference-counted: one until it is forgotten, and one for each mark. */
typedef struct {
    HgView base; /* first, so that a pointer to it is one to this */
    Key key;
    bool has_sent[2];         /* whether each end has sent data */
    uint32_t acknowledged[2]; /* by its last data */
    uint64_t turns;           /* how often an end has begun to send data, as for a call or a reply */
    uint64_t last_turn;       /* the fingerprint of the segment that began the last of them */
} View;

/* A recent SYN, or the first segment of a turn. A newer one can take its slot; then the next turn's mark
 * finds the copy. */
typedef struct {
    uint64_t fingerprint;
    View *view;
    uint32_t origin;
    int end; /* the sender */
} Mark;

struct HgViews {
    GHashTable *by_key;
    Mark marks[MARKS];
};

static guint hash_key(gconstpointer key)
{
    return (guint)XXH3_64bits(key, sizeof(Key));
}

static gboolean equal_keys(gconstpointer a, gconstpointer b)
{
    return memcmp(a, b, sizeof(Key)) == 0;
}

HgViews *hg_views_new(void)
{
    HgViews *views = g_new0(HgViews, 1);
    views->by_key = g_hash_table_new(hash_key, equal_keys);
    return views;
}

void hg_views_free(HgViews *views)
{
    for (size_t i = 0; i < MARKS; i++)
        g_clear_pointer(&views->marks[i].view, g_rc_box_release);
    g_hash_table_unref(views->by_key);
    g_free(views);
}

static int sending_end(const HgSegment *segment)
{
    int order = memcmp(&segment->source, &segment->destination, sizeof(HgAddress));
    return order == 0 ? segment->kind == HG_SEGMENT_SERVER : order > 0;
}

static Key key_of(const HgSegment *segment, int end)
{
    Key key = {.tag = segment->tag};
    key.ends[end] = segment->source;
    key.ends[!end] = segment->destination;
    return key;
}

HgView *hg_views_find(const HgViews *views, const HgSegment *segment, int *side)
{
    int end = sending_end(segment);
    Key key = key_of(segment, end);
    HgView *view = g_hash_table_lookup(views->by_key, &key);
    *side = view && view->swapped ? !end : end;
    return view;
}

HgView *hg_views_add(HgViews *views, const HgSegment *segment, void *connection, int *side)
{
    View *view = g_rc_box_new0(View);
    *side = sending_end(segment);
    view->key = key_of(segment, *side);
    view->base.connection = connection;
    g_hash_table_replace(views->by_key, &view->key, view);
    return &view->base;
}

void hg_views_forget(HgViews *views, HgView *view)
{
    const Key *key = &((View *)view)->key;
    if (g_hash_table_lookup(views->by_key, key) == view)
        g_hash_table_remove(views->by_key, key);
    view->connection = NULL;
    g_rc_box_release(view);
}

/* Whether a segment with the mark's fingerprint is that very packet. With a TCP timestamp, at least 64 random
 * bits agree. Without one, a SYN has only 32, and a tool that makes up packets may number all its connections
 * alike; so the segment must also turn up where only a copy would. */
static bool is_copy(const Mark *mark, const View *view, const HgSegment *segment)
{
    const View *twin = mark->view;
    if (segment->timestamp != 0)
        return true;
    if (segment->payload.len == 0)
        return !(segment->flags & HG_TCP_ACK) &&
               memcmp(&segment->source, &twin->key.ends[mark->end], sizeof(HgAddress)) == 0;
    bool is_unanswered = twin->last_turn == mark->fingerprint;
    return segment->origin != mark->origin || (is_unanswered && MIN(view->turns, twin->turns) == 1);
}

void *hg_views_note(HgViews *views, HgView *view, const HgSegment *segment, int *twin_side)
{
    View *own = (View *)view;
    int end = sending_end(segment);
    /* Offloading cuts a turn's bytes differently at each place, but they begin alike. */
    bool begins_turn =
        segment->payload.len > 0 && (!own->has_sent[end] || own->acknowledged[end] != segment->acknowledged);
    if (segment->tag != 0 || !(begins_turn || (segment->flags & HG_TCP_SYN)))
        return NULL;
    uint64_t fingerprint = hg_segment_fingerprint(segment);
    if (begins_turn) {
        own->has_sent[end] = true;
        own->acknowledged[end] = segment->acknowledged;
        own->turns++;
        own->last_turn = fingerprint;
    }

    Mark *mark = &views->marks[fingerprint % MARKS];
    View *twin = mark->view;
    if (twin && mark->fingerprint == fingerprint && twin->base.connection &&
        twin->base.connection != view->connection && !equal_keys(&twin->key, &own->key) &&
        is_copy(mark, own, segment)) {
        *twin_side = mark->end ^ twin->base.swapped;
        return twin->base.connection;
    }
    *mark = (Mark){fingerprint, g_rc_box_acquire(own), segment->origin, end};
    g_clear_pointer(&twin, g_rc_box_release);
    return NULL;
}
