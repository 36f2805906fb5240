#include "cli/usage/census.h"

/* A rename or a drop. */
typedef struct {
    int64_t time;
    const HgUsageFile *file;
    HgName *name;       /* a table's or a database's */
    HgName *new_name;   /* or NULL */
    const HgName *fate; /* the table's name today; NULL if it was dropped, then or later */
} End;

typedef struct {
    const HgCensusOptions *options;
    GPtrArray *ends;
    GHashTable *ends_by_name; /* arrays of End, the latest first */
    GHashTable *index;        /* HgName to HgCensusTable */
    GPtrArray *tables;
} Census;

static void free_end(void *data)
{
    End *end = data;

    hg_name_unref(end->name);
    hg_name_unref(end->new_name);
    g_free(end);
}

static void free_table(void *data)
{
    HgCensusTable *table = data;

    hg_name_unref(table->name);
    g_bytes_unref(table->use);
    g_free(table);
}

static HgName *name_in(const Census *census, const HgUsageRow *row, HgSlice database, HgSlice table)
{
    return hg_name_new(census->options->one_catalog ? HG_NO_SLICE : row->catalog, database,
                       table.len ? table : HG_NO_SLICE);
}

static void read_end(const HgUsageRow *row, void *data)
{
    Census *census = data;
    End *end = g_new(End, 1);

    *end = (End){row->ended, row->file, .name = name_in(census, row, row->database, row->table)};
    if (row->new_table.len)
        end->new_name = name_in(census, row, row->new_database, row->new_table);
    g_ptr_array_add(census->ends, end);
}

static const End *first_end_of(const Census *census, const HgName *name, int64_t from)
{
    const GPtrArray *ends = g_hash_table_lookup(census->ends_by_name, name);
    guint later = 0;

    for (guint earlier = ends ? ends->len : 0; later < earlier;) {
        guint middle = later + (earlier - later) / 2;
        if (((const End *)ends->pdata[middle])->time >= from)
            later = middle + 1;
        else
            earlier = middle;
    }
    return later ? ends->pdata[later - 1] : NULL;
}

/* The first end of the table or of its database that is not before `from`. */
static const End *next_end(const Census *census, const HgName *name, int64_t from)
{
    if (!census->ends->len)
        return NULL;
    g_autoptr(HgName) database = hg_name_new(name->catalog, name->database, HG_NO_SLICE);
    const End *own = first_end_of(census, name, from);
    const End *shared = first_end_of(census, database, from);
    return !shared || (own && own->time <= shared->time) ? own : shared;
}

static int latest_first(gconstpointer a, gconstpointer b)
{
    int64_t one = (*(const End *const *)a)->time;
    int64_t other = (*(const End *const *)b)->time;

    return (one < other) - (one > other);
}

static void follow_ends(Census *census)
{
    g_ptr_array_sort(census->ends, latest_first);
    for (guint i = 0; i < census->ends->len; i++) {
        End *end = census->ends->pdata[i];
        const End *next = end->new_name ? next_end(census, end->new_name, end->time) : NULL;
        end->fate = next ? next->fate : end->new_name;
        if (!g_hash_table_contains(census->ends_by_name, end->name))
            g_hash_table_insert(census->ends_by_name, end->name, g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(census->ends_by_name, end->name), end);
    }
}

/* Adds the table if it is new. */
static HgCensusTable *find_table(Census *census, const HgName *name)
{
    HgCensusTable *table = g_hash_table_lookup(census->index, name);

    if (table)
        return table;
    table = g_new0(HgCensusTable, 1);
    table->name = hg_name_ref(name);
    g_hash_table_insert(census->index, table->name, table);
    g_ptr_array_add(census->tables, table);
    return table;
}

static void add_use(Census *census, const HgName *name, const HgTableUse *more)
{
    HgCensusTable *table = find_table(census, name);
    g_autoptr(GBytes) before = table->use;
    HgTableUse sum;

    hg_table_use_decode(hg_slice_of_bytes(before), &sum);
    hg_table_use_add(&sum, more);
    table->use = hg_table_use_encode(&sum);
    table->created = sum.created;
    table->last_read = hg_table_use_total(&sum).last_read;
}

static bool is_ignored(const HgCensusOptions *options, const HgReader *reader)
{
    for (char **user = options->ignored_users; *user; user++) {
        if (hg_slice_equal(reader->user, hg_slice_of(*user)))
            return true;
    }
    for (guint i = 0; i < options->ignored_sources->len; i++) {
        if (hg_network_contains(&g_array_index(options->ignored_sources, HgNetwork, i), &reader->address))
            return true;
    }
    return false;
}

/* Takes out what happened up to `time`. Whoever read the name later may also have read it until then. */
static HgTableUse take_until(HgTableUse *use, int64_t time)
{
    HgTableUse all = *use;
    HgTableUse earlier = {.first_use = use->first_use};

    *use = (HgTableUse){.first_use = time + 1};
    (all.created <= time ? &earlier : use)->created = all.created;
    (all.last_write <= time ? &earlier : use)->last_write = all.last_write;
    (all.others.last_read <= time ? &earlier : use)->others = all.others;
    for (size_t i = 0; i < all.count; i++)
        hg_table_use_add_reader(all.readers[i].last_read <= time ? &earlier : use, all.readers[i]);
    if (hg_table_use_total(use).last_read)
        earlier.others.last_read = time;
    return earlier;
}

static void read_use(const HgUsageRow *row, void *data)
{
    Census *census = data;
    HgTableUse use;

    if (!row->table.len)
        return;
    g_autoptr(HgName) name = name_in(census, row, row->database, row->table);
    if (!hg_table_use_decode(row->use, &use)) {
        g_autofree char *shown = hg_name_printable(name);
        g_warning("the counts of %s are corrupt, so it may have been read at any time", shown);
        int64_t until = row->ended ? row->ended : g_get_real_time();
        use = (HgTableUse){.first_use = until, .others.last_read = until};
    }
    int64_t latest = hg_table_use_latest(&use);
    size_t kept = 0;
    for (size_t i = 0; i < use.count; i++) {
        if (!is_ignored(census->options, &use.readers[i]))
            use.readers[kept++] = use.readers[i];
    }
    use.count = kept;

    for (int64_t from = MIN(use.first_use, latest); from <= latest;) {
        const End *end = next_end(census, name, from);
        if (!end) {
            add_use(census, name, &use);
            return;
        }
        from = end->time + 1;
        /* An open row follows all the ends in its own store, even if the clock was set back. */
        if (!row->ended && end->file == row->file) {
            latest = MAX(latest, from);
            continue;
        }
        HgTableUse earlier = take_until(&use, end->time);
        if (end->fate)
            add_use(census, end->fate, &earlier);
    }
}

static int by_name(gconstpointer a, gconstpointer b)
{
    return hg_name_compare((*(const HgCensusTable *const *)a)->name,
                           (*(const HgCensusTable *const *)b)->name);
}

GPtrArray *hg_census_take(const GPtrArray *files, const HgCensusOptions *options, GError **error)
{
    g_autoptr(GPtrArray) ends = g_ptr_array_new_with_free_func(free_end);
    g_autoptr(GHashTable) ends_by_name =
        g_hash_table_new_full(hg_name_hash, hg_name_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GPtrArray) tables = g_ptr_array_new_with_free_func(free_table);
    g_autoptr(GHashTable) index = g_hash_table_new(hg_name_hash, hg_name_equal);
    Census census = {options, ends, ends_by_name, index, tables};

    /* A table that one guard saw being read, another may have renamed. */
    for (guint i = 0; i < files->len; i++) {
        if (!hg_usage_file_visit(files->pdata[i], true, read_end, &census, error))
            return NULL;
    }
    follow_ends(&census);
    for (guint i = 0; i < files->len; i++) {
        if (!hg_usage_file_visit(files->pdata[i], false, read_use, &census, error))
            return NULL;
    }
    for (guint i = 0; i < options->existing->len; i++)
        find_table(&census, options->existing->pdata[i])->exists = true;
    g_ptr_array_sort(tables, by_name);
    return g_steal_pointer(&tables);
}
