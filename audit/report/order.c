/* Lines are sorted by time in batches. Past the first they go to a temporary file, as a row of sorted runs
 * that are merged as they are read; input that is in order makes one run. A window then mends what the clocks
 * got wrong. */
#include "audit/report/order.h"

#include "audit/entry.h"
#include "audit/reader.h"
#include "thrift/value.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define BATCH_SIZE ((size_t)2 << 20)
#define BLOCK_SIZE ((size_t)64 << 10)

/* How far apart two guards' clocks may be, in time and in lines, and still leave commits in order. */
#define CLOCK_SKEW (10 * G_TIME_SPAN_MINUTE)
#define MOST_LINES 4096

#define LIVES 4096

typedef struct {
    int64_t time;
    int64_t log_start;
    uint64_t index;
} Place;

/* In memory and in the file, it is padded to a multiple of 8 bytes. */
typedef struct {
    Place place;
    HgPointer commits;   /* the pointer that it stored, or 0 */
    HgPointer builds_on; /* the pointer that was there before, or 0 */
    uint64_t digest;
    guint table;    /* its name's hash */
    uint8_t effect; /* HgEffect, if it was applied */
    bool unchecked; /* so it may be a stale copy, and not the commit that brought its pointer */
    bool overrides;
    bool taken;
    size_t len;
    char text[];
} Line;

typedef struct {
    off_t start, next, end;
    GByteArray *block;
    guint at; /* where its present line is in the block */
} Run;

/* One table's, within one log. */
typedef struct {
    int64_t time; /* of the last line that showed a pointer */
    HgPointer pointer;
    int64_t floor; /* the time that the clock went back from */
} Clock;

struct HgOrder {
    bool one_table;
    GHashTable *clocks; /* a name's hash to its Clock */
    int64_t log_start;
    uint64_t count;
    GPtrArray *batch; /* Line */
    size_t batch_size;
    GArray *runs;
    Place last; /* in the file */
    FILE *file; /* or NULL */
    char buffer[BLOCK_SIZE];
};

/* A table can get a pointer a second time after an override, or when it is dropped and made again. Each of
 * those begins a new life. Tables that share an entry only get more lives than they need. */
typedef struct {
    uint64_t number;
    bool dropped;
} Life;

/* The lines that are next by time. Their pointers are mixed with the table and its life, so that they match
 * no other's. */
typedef struct {
    GQueue lines;
    GHashTable *digests;
    GHashTable *committers; /* a pointer to the first Line that commits it */
    GPtrArray *due;
    Life lives[LIVES];
    HgEntry entry;
    HgTables *tables;
} Window;

static int compare_places(const Place *a, const Place *b)
{
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    if (a->log_start != b->log_start)
        return a->log_start < b->log_start ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static int compare_lines(const void *a, const void *b)
{
    return compare_places(&(*(Line *const *)a)->place, &(*(Line *const *)b)->place);
}

static size_t size_of(size_t len)
{
    return (sizeof(Line) + len + 7) / 8 * 8;
}

HgOrder *hg_order_new(bool one_table)
{
    HgOrder *order = g_new0(HgOrder, 1);
    order->one_table = one_table;
    order->clocks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    order->batch = g_ptr_array_new_with_free_func(g_free);
    order->runs = g_array_new(false, false, sizeof(Run));
    return order;
}

void hg_order_free(HgOrder *order)
{
    if (order->file)
        (void)fclose(order->file);
    for (guint i = 0; i < order->runs->len; i++)
        g_byte_array_unref(g_array_index(order->runs, Run, i).block);
    g_array_unref(order->runs);
    g_ptr_array_unref(order->batch);
    g_hash_table_unref(order->clocks);
    g_free(order);
}

static bool fail(int cause, GError **error)
{
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED,
                "cannot sort the records in %s: %s. Set TMPDIR to a folder with room for the logs.",
                g_get_tmp_dir(), g_strerror(cause));
    return false;
}

static bool spill(HgOrder *order, GError **error)
{
    if (!order->file) {
        int fd = hg_temporary_file();
        order->file = fd < 0 ? NULL : fdopen(fd, "w");
        if (!order->file)
            return fail(errno, error);
        (void)setvbuf(order->file, order->buffer, _IOFBF, sizeof order->buffer);
    }
    g_ptr_array_sort(order->batch, compare_lines);
    if (!order->runs->len || compare_places(&order->last, &((Line *)order->batch->pdata[0])->place) > 0)
        g_array_append_val(order->runs, ((Run){.start = ftello(order->file), .block = g_byte_array_new()}));
    for (guint i = 0; i < order->batch->len; i++) {
        const Line *line = order->batch->pdata[i];
        if (fwrite(line, size_of(line->len), 1, order->file) != 1)
            return fail(errno, error);
        order->last = line->place;
    }
    g_array_index(order->runs, Run, order->runs->len - 1).end = ftello(order->file);
    g_ptr_array_set_size(order->batch, 0);
    order->batch_size = 0;
    return fflush(order->file) == 0 || fail(errno, error);
}

static const Line *present_line(const Run *run)
{
    return (const void *)(run->block->data + run->at);
}

static int compare_runs(const void *a, const void *b, void *data G_GNUC_UNUSED)
{
    return compare_places(&present_line(a)->place, &present_line(b)->place);
}

/* Reads until the block holds the run's present line whole, or the run is over. */
static bool fill(const HgOrder *order, Run *run, GError **error)
{
    GByteArray *block = run->block;
    while (run->next < run->end &&
           (block->len - run->at < sizeof(Line) || block->len - run->at < size_of(present_line(run)->len))) {
        guint kept = g_byte_array_remove_range(block, 0, run->at)->len;
        size_t wanted = MIN(BLOCK_SIZE, (size_t)(run->end - run->next));
        g_byte_array_set_size(block, kept + (guint)wanted);
        ssize_t got = pread(fileno(order->file), block->data + kept, wanted, run->next);
        if (got != (ssize_t)wanted)
            return fail(got < 0 ? errno : EIO, error);
        run->next += got;
        run->at = 0;
    }
    return true;
}

/* Visits all lines by time. They are either all in the batch, or all in runs. */
static bool visit_lines(HgOrder *order, void (*visit)(const Line *, void *), void *data, GError **error)
{
    if (order->file && order->batch->len && !spill(order, error))
        return false;
    g_ptr_array_sort(order->batch, compare_lines);
    for (guint i = 0; i < order->batch->len; i++)
        visit(order->batch->pdata[i], data);

    g_autoptr(GSequence) runs = g_sequence_new(NULL);
    for (guint i = 0; i < order->runs->len; i++) {
        Run *run = &g_array_index(order->runs, Run, i);
        run->next = run->start;
        if (!fill(order, run, error))
            return false;
        g_sequence_insert_sorted(runs, run, compare_runs, NULL);
    }
    while (!g_sequence_is_empty(runs)) {
        GSequenceIter *first = g_sequence_get_begin_iter(runs);
        Run *run = g_sequence_get(first);
        visit(present_line(run), data);
        run->at += (guint)size_of(present_line(run)->len);
        if (!fill(order, run, error))
            return false;
        if (run->at == run->block->len)
            g_sequence_remove(first);
        else
            g_sequence_sort_changed(first, compare_runs, NULL);
    }
    return true;
}

void hg_order_begin_log(HgOrder *order, int64_t start)
{
    g_hash_table_remove_all(order->clocks);
    order->log_start = start;
}

/* A record that builds on the line before it and has an earlier time shows that the clock was set back. Until
 * the clock has caught up, the order is that of the lines. */
static void follow_clock(HgOrder *order, Line *line)
{
    HgPointer pointer = line->commits ? line->commits : line->builds_on;
    Clock *clock = g_hash_table_lookup(order->clocks, GUINT_TO_POINTER(line->table));
    if (clock) {
        if (line->place.time < clock->time && line->builds_on == clock->pointer)
            clock->floor = clock->time;
        line->place.time = MAX(line->place.time, clock->floor);
    } else if (pointer) {
        clock = g_memdup2(&(Clock){.floor = INT64_MIN}, sizeof *clock);
        g_hash_table_insert(order->clocks, GUINT_TO_POINTER(line->table), clock);
    }
    if (pointer)
        *clock = (Clock){line->place.time, pointer, clock->floor};
}

bool hg_order_add(HgOrder *order, HgSlice text, const HgRecord *record, const HgName *name, GError **error)
{
    HgEffect effect = record->outcome == HG_OUTCOME_APPLIED ? hg_record_effect(record) : HG_EFFECT_NONE;
    bool is_commit =
        record->verdict == HG_VERDICT_PASS && effect != HG_EFFECT_NONE &&
        (record->rule == HG_RULE_COMMIT || record->rule == HG_RULE_UNCHECKED || effect == HG_EFFECT_CREATE);
    bool names_base = is_commit && record->previous_location.len &&
                      !hg_mirror_advances(record->stored_location, record->sent_location);
    Line *line = g_malloc0(size_of(text.len));
    *line = (Line){
        .place = {record->time, order->log_start, order->count++},
        .commits = is_commit ? hg_pointer_of(record->sent_location) : 0,
        .builds_on = hg_pointer_of(names_base ? record->previous_location : record->stored_location),
        .digest = hg_string_hash(text),
        .table = order->one_table ? 0 : name->hash,
        .effect = (uint8_t)effect,
        .unchecked = record->rule == HG_RULE_UNCHECKED,
        .overrides = record->rule == HG_RULE_DELIBERATE,
        .len = text.len,
    };
    memcpy(line->text, text.data, text.len);
    follow_clock(order, line);
    g_ptr_array_add(order->batch, line);
    order->batch_size += size_of(text.len);
    return order->batch_size < BATCH_SIZE || spill(order, error);
}

/* The line that committed what `line` builds on, or NULL. Within one log no clock is off, so an unchecked
 * write that comes later there has put the pointer back. */
static Line *find_committer(const Window *window, const Line *line)
{
    Line *found = g_hash_table_lookup(window->committers, &line->builds_on);
    bool put_back = found && found->unchecked && found->place.log_start == line->place.log_start;
    return put_back || found == line ? NULL : found;
}

/* Feeds the first line, after any later ones that it builds on. */
static void feed_first(Window *window)
{
    GPtrArray *due = window->due;
    Line *first = g_queue_pop_head(&window->lines);
    Line *line = first;
    for (; line && !line->taken; line = find_committer(window, line)) {
        line->taken = true;
        g_ptr_array_add(due, line);
    }
    /* A circle shows that one of them went back to an old pointer. */
    for (bool circle = line && g_ptr_array_find(due, line, NULL); circle && due->len > 1;)
        ((Line *)g_ptr_array_steal_index(due, due->len - 1))->taken = false;
    while (due->len) {
        line = g_ptr_array_steal_index(due, due->len - 1);
        if (!hg_entry_parse(&window->entry, (HgSlice){line->text, line->len}))
            hg_tables_add(window->tables, &window->entry.record, window->entry.rule);
    }
    if (g_hash_table_lookup(window->committers, &first->commits) == first)
        g_hash_table_remove(window->committers, &first->commits);
    g_hash_table_remove(window->digests, &first->digest);
    g_free(first);
}

static void mix_pointers(Window *window, Line *line)
{
    Life *life = &window->lives[line->table % LIVES];
    if (line->effect == HG_EFFECT_CREATE && life->dropped)
        *life = (Life){life->number + 1, false};
    uint64_t salt = life->number << 33 ^ (uint64_t)line->table << 1;
    line->commits ^= line->commits ? salt : 0;
    line->builds_on ^= line->builds_on ? salt : 0;
    life->number += line->overrides;
    life->dropped |= line->effect == HG_EFFECT_DROP || line->effect == HG_EFFECT_DROP_DATABASE;
}

static void take_line(const Line *next, void *data)
{
    Window *window = data;
    /* A log and its rotated copy overlap. */
    if (g_hash_table_contains(window->digests, &next->digest))
        return;
    while (window->lines.length >= MOST_LINES ||
           (window->lines.length &&
            ((Line *)window->lines.head->data)->place.time + CLOCK_SKEW < next->place.time))
        feed_first(window);

    Line *line = g_memdup2(next, size_of(next->len));
    mix_pointers(window, line);
    g_queue_push_tail(&window->lines, line);
    g_hash_table_add(window->digests, &line->digest);
    if (line->commits && !g_hash_table_contains(window->committers, &line->commits))
        g_hash_table_insert(window->committers, &line->commits, line);
}

static void recall_line(const Line *line, void *tables)
{
    hg_tables_recall(tables, line->commits, line->place.time);
    hg_tables_recall(tables, line->builds_on, line->place.time);
}

bool hg_order_feed(HgOrder *order, HgTables *tables, GError **error)
{
    g_autoptr(GHashTable) digests = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) committers = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GPtrArray) due = g_ptr_array_new();
    Window window = {.digests = digests, .committers = committers, .due = due, .tables = tables};
    bool done = visit_lines(order, take_line, &window, error);
    while (window.lines.length)
        feed_first(&window);
    hg_entry_clear(&window.entry);
    return done && (!hg_tables_have_doubts(tables) || visit_lines(order, recall_line, tables, error));
}
