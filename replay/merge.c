#include "replay/merge.h"

#include <sys/stat.h>

/* A file's samples are its first segments with data, and then one a second in each direction. */
#define FIRST_SAMPLES 64
#define SAMPLE_INTERVAL 1000000000

/* A smaller difference is the packets' time on the way. */
#define MIN_CORRECTION 1000000
#define MAX_CORRECTION ((int64_t)7 * 24 * 3600 * 1000000000)

typedef struct {
    const char *path;
    int64_t size; /* -1 for a pipe, which can be read only once */
    uint16_t number;
    HgSource *source; /* NULL while the file is not open */
    HgPacket packet;  /* the last that was read */
    bool pending;     /* that packet is yet to be handed out */
    int64_t first_time;

    int64_t correction; /* nanoseconds to add to its times */
    uint64_t segments;  /* with data */
    GArray *matches;
    bool aligned;
} File;

typedef struct {
    uint64_t fingerprint; /* first, as the table's key */
    int64_t time;
    File *file;
} Sample;

/* A packet that another file has too. */
typedef struct {
    File *other;
    int64_t lead; /* its time here, less its time there */
    bool direction;
} Match;

struct HgMerge {
    GQueue files; /* those that have not ended, by the time of their packet */
    HgNotes *warnings;
    unsigned cut_off;
    int64_t total; /* bytes; -1 if unknown */
    int64_t done;  /* in the files that have ended */
};

/* Reads up to `limit` segments with data: looks for each among the samples, and adds some to them. */
static void scan(File *file, GHashTable *samples, uint64_t limit)
{
    g_autoptr(HgSource) source = hg_source_open(file->path, NULL);
    int64_t due[2] = {0};
    HgPacket packet;
    HgSegment segment;
    file->segments = 0;
    while (source && file->segments < limit && hg_source_next(source, &packet, NULL)) {
        if (hg_segment_parse(packet.link, packet.frame, packet.length, &segment) != HG_SKIP_NONE)
            continue;
        if (segment.kind != HG_SEGMENT_NETWORK)
            return; /* a guard makes up its packets, so no other capture has them */
        if (segment.payload.len == 0)
            continue;
        file->segments++;
        /* Addresses could not tell the direction, since NAT changes them. */
        bool direction = segment.sequence < segment.acknowledged;
        Sample sample = {hg_segment_fingerprint(&segment), packet.time, file};
        const Sample *known = g_hash_table_lookup(samples, &sample);
        if (known && known->file != file && ABS(sample.time - known->time) <= MAX_CORRECTION) {
            int64_t lead = sample.time - known->time;
            g_array_append_vals(file->matches, &(Match){known->file, lead, direction}, 1);
            g_array_append_vals(known->file->matches, &(Match){file, -lead, direction}, 1);
        } else if (!known && (file->segments <= FIRST_SAMPLES || sample.time >= due[direction])) {
            g_hash_table_add(samples, g_memdup2(&sample, sizeof sample));
            due[direction] = sample.time + SAMPLE_INTERVAL;
        }
    }
}

static int by_file_and_lead(gconstpointer a, gconstpointer b)
{
    const Match *one = a;
    const Match *other = b;
    if (one->other != other->other)
        return one->other < other->other ? -1 : 1;
    return (one->lead > other->lead) - (one->lead < other->lead);
}

/* Aligns the files that share packets with `file`, by the median lead, and queues them. Matches in only one
 * direction may be retransmissions in the next of one host's rotated files. */
static void align_neighbours(File *file, GQueue *queue)
{
    g_array_sort(file->matches, by_file_and_lead);
    const Match *matches = (const Match *)file->matches->data;
    for (guint start = 0, end = 0; start < file->matches->len; start = end) {
        File *other = matches[start].other;
        bool both_directions = false;
        for (; end < file->matches->len && matches[end].other == other; end++)
            both_directions = both_directions || matches[end].direction != matches[start].direction;
        if (other->aligned || !both_directions)
            continue;
        int64_t correction = file->correction + matches[(start + end) / 2].lead;
        if (ABS(correction) >= MIN_CORRECTION && ABS(correction) <= MAX_CORRECTION)
            other->correction = correction;
        other->aligned = true;
        g_queue_push_tail(queue, other);
    }
}

static int largest_first(gconstpointer a, gconstpointer b)
{
    uint64_t one = (*(File *const *)a)->segments;
    uint64_t other = (*(File *const *)b)->segments;
    return (one < other) - (one > other);
}

/* Finds how far apart the clocks are, from the packets that two files hold. Without that, a connection that a
 * second host captured too would take effect too early or too late among the others. Among files that share
 * packets, the one with the most keeps its times. Errors are left to the reading that follows. */
static void align_clocks(HgMerge *merge)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    for (const GList *link = merge->files.head; link; link = link->next) {
        if (((const File *)link->data)->size >= 0)
            g_ptr_array_add(files, link->data);
    }
    if (files->len < 2)
        return;
    /* A file finds only samples that were taken before it is read, so every file's start is sampled first. */
    g_autoptr(GHashTable) samples = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    for (guint i = 0; i < files->len; i++)
        scan(files->pdata[i], samples, FIRST_SAMPLES);
    for (guint i = 0; i < files->len; i++)
        scan(files->pdata[i], samples, UINT64_MAX);

    g_ptr_array_sort(files, largest_first);
    for (guint i = 0; i < files->len; i++) {
        GQueue queue = G_QUEUE_INIT;
        for (File *file = files->pdata[i]; file; file = g_queue_pop_head(&queue)) {
            file->aligned = true;
            align_neighbours(file, &queue);
        }
    }
}

static void free_file(gpointer data)
{
    File *file = data;
    g_clear_pointer(&file->source, hg_source_free);
    g_array_unref(file->matches);
    g_free(file);
}

void hg_merge_free(HgMerge *merge)
{
    g_queue_clear_full(&merge->files, free_file);
    g_free(merge);
}

/* Of packets with the same time, first the one in the file that began first. */
static int by_time(gconstpointer a, gconstpointer b, G_GNUC_UNUSED gpointer data)
{
    const File *one = a;
    const File *other = b;
    if (one->packet.time != other->packet.time)
        return one->packet.time < other->packet.time ? -1 : 1;
    if (one->first_time != other->first_time)
        return one->first_time < other->first_time ? -1 : 1;
    return strverscmp(one->path, other->path);
}

/* Reads the file's next packet, opening it if need be. At its end or on an error, frees it instead. */
static bool read_packet(HgMerge *merge, File *file, GError **error)
{
    if (!file->source)
        file->source = hg_source_open(file->path, error);
    if (file->source && hg_source_next(file->source, &file->packet, error)) {
        file->packet.time = MAX(file->packet.time + file->correction, 0);
        file->packet.origin += (uint32_t)file->number << 16;
        file->pending = true;
        return true;
    }
    if (!*error && hg_source_is_cut_off(file->source)) {
        g_autofree char *name = hg_source_name(file->path);
        hg_notes_add(merge->warnings, "The last packet of %s is cut off.", name);
        merge->cut_off++;
    }
    merge->done += file->size;
    free_file(file);
    return false;
}

static void add_file(HgMerge *merge, const char *path, GError **error)
{
    struct stat status;
    bool regular = !g_str_equal(path, "-") && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    File *file = g_new(File, 1);
    *file = (File){path, regular ? status.st_size : -1, (uint16_t)merge->files.length,
                   .matches = g_array_new(false, false, sizeof(Match))};
    merge->total = merge->total >= 0 && regular ? merge->total + file->size : -1;
    if (!read_packet(merge, file, error))
        return;
    file->first_time = file->packet.time;
    g_queue_push_tail(&merge->files, file);
    /* It is opened again when its time has come. */
    if (regular) {
        file->pending = false;
        g_clear_pointer(&file->source, hg_source_free);
    }
}

HgMerge *hg_merge_open(char *const *paths, HgNotes *warnings, GError **error)
{
    g_autoptr(HgMerge) merge = g_new0(HgMerge, 1);
    merge->warnings = warnings;
    for (; *paths; paths++) {
        add_file(merge, *paths, error);
        if (*error)
            return NULL;
    }
    g_queue_sort(&merge->files, by_time, NULL);
    align_clocks(merge);
    for (const GList *link = merge->files.head; link; link = link->next) {
        File *file = link->data;
        g_autofree char *name = hg_source_name(file->path);
        file->first_time += file->correction;
        file->packet.time = file->first_time;
        if (file->correction != 0)
            hg_notes_add(warnings,
                         "The times of %s were moved by %+.3f s, to fit another file that has some of the "
                         "same packets.",
                         name, (double)file->correction / 1e9);
    }
    g_queue_sort(&merge->files, by_time, NULL);
    return g_steal_pointer(&merge);
}

const HgPacket *hg_merge_next(HgMerge *merge, GError **error)
{
    for (File *file; !*error && (file = g_queue_peek_head(&merge->files));) {
        if (file->pending) {
            file->pending = false;
            return &file->packet;
        }
        if (read_packet(merge, g_queue_pop_head(&merge->files), error))
            g_queue_insert_sorted(&merge->files, file, by_time, NULL);
    }
    return NULL;
}

unsigned hg_merge_cut_off(const HgMerge *merge)
{
    return merge->cut_off;
}

double hg_merge_progress(const HgMerge *merge)
{
    if (merge->total <= 0)
        return -1;
    int64_t done = merge->done;
    for (const GList *link = merge->files.head; link; link = link->next) {
        const File *file = link->data;
        done += file->source ? hg_source_offset(file->source) : 0;
    }
    return MIN((double)done / (double)merge->total, 1);
}
