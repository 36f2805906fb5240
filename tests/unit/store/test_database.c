/* The rules over a real database, with no thread between them. Each change goes to a second one too. */
#include "rules/ledger/ledger.h"
#include "store/database.h"
#include "tests/unit/rules/rig.h"

#include <glib/gstdio.h>

typedef struct {
    char *folder;
    HgDatabase *database;
} Disk;

static struct {
    Disk own;
    Disk other;
    Disk *source;  /* of the loads */
    GQueue loaded; /* GBytes that the ledger has not had */
    uint64_t loads;
    GBytes *last_change;
    size_t written;
    HgLedger *ledger;
    HgName *name;
} bench;

static uint64_t save(GBytes *change, unsigned flags G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    HgDatabase *const both[] = {bench.own.database, bench.other.database};
    assert_true(hg_change_is_valid(hg_slice_of_bytes(change)));
    for (size_t i = 0; i < G_N_ELEMENTS(both); i++) {
        hg_database_begin(both[i], true);
        hg_database_apply(both[i], hg_slice_of_bytes(change));
        assert_true(hg_database_end(both[i], NULL));
    }
    g_bytes_unref(bench.last_change);
    bench.last_change = g_bytes_ref(change);
    bench.written += g_bytes_get_size(change);
    return 0;
}

static uint64_t load(const HgName *name, void *data G_GNUC_UNUSED)
{
    hg_database_begin(bench.source->database, false);
    g_queue_push_tail(&bench.loaded, hg_database_load(bench.source->database, name, false));
    assert_true(hg_database_end(bench.source->database, NULL));
    return ++bench.loads;
}

/* As with a stalled store, no call waits. */
static bool is_shared(uint64_t *mark, void *data G_GNUC_UNUSED)
{
    *mark = 1;
    return true;
}

static bool is_settled(uint64_t sequence G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    return true;
}

static void finish_loads(void)
{
    while (bench.loaded.length) {
        uint64_t sequence = bench.loads - bench.loaded.length + 1;
        g_autoptr(GBytes) loaded = g_queue_pop_head(&bench.loaded);
        assert_true(hg_ledger_take_loaded(bench.ledger, sequence, loaded));
    }
}

static const HgHistory *load_anew(void)
{
    HgPins pins = {0};
    finish_loads();
    hg_ledger_clear(bench.ledger);
    hg_ledger_pin(bench.ledger, &pins, bench.name);
    finish_loads();
    hg_ledger_unpin(bench.ledger, &pins);
    return hg_ledger_find(bench.ledger, bench.name);
}

static Disk open_disk(void)
{
    HgLastStop last_stop;
    Disk disk = {.folder = g_dir_make_tmp("hms-guard-XXXXXX", NULL)};
    disk.database = hg_database_open(disk.folder, 1 << 30, &last_stop, NULL);
    assert_int_equal(last_stop, HG_LAST_STOP_NONE);
    return disk;
}

static void close_disk(const Disk *disk)
{
    hg_database_close(disk->database, false);
    assert_int_equal(g_remove(text("%s/" HG_STORE_FILE, disk->folder)), 0);
    assert_int_equal(g_remove(disk->folder), 0);
    g_free(disk->folder);
}

static int set_up(void **state)
{
    rig_set_up(state);
    memset(&bench, 0, sizeof bench);
    bench.own = open_disk();
    bench.other = open_disk();
    bench.source = &bench.own;
    bench.ledger = hg_engine_ledger(rig.engine);
    bench.name = hg_name_new(HG_NO_SLICE, HG_LITERAL("db"), HG_LITERAL("t"));
    hg_ledger_attach(bench.ledger, &(HgBacking){save, load, is_settled, is_shared, NULL});
    create(iceberg("M0", NULL));
    finish_loads();
    return 0;
}

static int tear_down(void **state)
{
    finish_loads();
    hg_ledger_save(bench.ledger);
    close_disk(&bench.own);
    close_disk(&bench.other);
    g_bytes_unref(bench.last_change);
    hg_name_unref(bench.name);
    return rig_tear_down(state);
}

static void commit_range(unsigned first, unsigned last)
{
    for (unsigned number = first; number <= last; number++)
        commit(text("M%u", number), text("M%u", number - 1));
}

static size_t cost_of_commit(unsigned number)
{
    size_t before = bench.written;
    commit_range(number, number);
    return bench.written - before;
}

static HgPointer pointer_of(const char *location)
{
    return hg_pointer_of(hg_slice_of(location));
}

static uint64_t count_pairs(const HgHistory *history)
{
    return hg_trail_end(&history->trail) - history->trail.expired;
}

/* What a store would keep of it, but for the time that alone is not worth saving. */
static GBytes *saved_form(const HgHistory *history)
{
    HgCoder change = hg_coder_new();
    HgLedgerEntry entry = {.history = *history};
    entry.history.last_seen = 0;
    hg_ledger_entry_save(&entry, bench.name, &change);
    return hg_coder_seal(&change);
}

static uint64_t digest_of_states(const HgHistory *history)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < history->count; i++)
        digest = hg_hash_fold(digest, history->states[i].state->digest);
    return digest;
}

static int64_t log_size(void)
{
    GStatBuf file;
    assert_int_equal(g_stat(text("%s/" HG_STORE_FILE "-wal", bench.own.folder), &file), 0);
    return file.st_size;
}

TEST(a_commit_changes_few_pages)
{
    const HgTable *wide = stored();
    for (unsigned i = 0; i < 50; i++)
        wide = with(wide, text("property.%u", i), text("%060u", i));
    alter(wide);
    int64_t before = 0;
    for (unsigned number = 1; number <= 140; number++) {
        if (number == 41)
            before = log_size();
        const char *previous = stored_parameter(HG_KEY_POINTER);
        alter(with(with(stored(), HG_KEY_PREVIOUS, previous), HG_KEY_POINTER, text("M%u", number)));
    }
    assert_in_range((log_size() - before) / 4096, 100, 100 * 7);
}

TEST(a_commit_writes_no_more_for_having_many_before_it)
{
    commit_range(1, 139);
    size_t early = cost_of_commit(140);
    commit_range(141, 439);
    assert_in_range(cost_of_commit(440), 1, early + early / 20);

    const HgHistory *history = load_anew();
    assert_int_equal(count_pairs(history) + history->lineage.count, 441);
    assert_int_equal(hg_trail_find(&history->trail, pointer_of("M7"))->previous, pointer_of("M6"));
}

TEST(pairs_leave_the_store_after_head_lifetime)
{
    commit_range(1, 50);
    pass_time(rig.policy->head_lifetime + SECOND);
    commit_range(51, 52);
    const HgTrail *trail = &load_anew()->trail;
    assert_null(hg_trail_find(trail, pointer_of("M16")));
    assert_non_null(hg_trail_find(trail, pointer_of("M19")));
}

TEST(another_store_that_gets_the_changes_has_the_same_history)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(13);
    const HgTable *copy = stored();
    for (unsigned step = 1; step <= 150; step++) {
        const char *current = stored_parameter(HG_KEY_POINTER);
        int choice = g_rand_int_range(random, 0, 10);
        rig.unguarded = choice < 2;
        if (choice == 0 || choice == 2)
            alter(touched(copy, (int32_t)step));
        else if (choice == 3)
            alter(with(copy, HG_KEY_REPLACES, current));
        else if (choice == 4)
            alter(with(stored(), text("key%u", step % 7), step % 2 ? current : NULL));
        else if (choice == 5)
            copy = read_table();
        else if (choice == 6)
            pass_time(rig.policy->settle_time);
        else
            call("committer", commit_call(text("M%u", step), current, false));
        rig.unguarded = false;

        const HgHistory *history = hg_ledger_find(bench.ledger, bench.name);
        uint64_t pairs = count_pairs(history);
        uint64_t digest = digest_of_states(history);
        g_autoptr(GBytes) before = saved_form(history);
        bench.source = step % 2 ? &bench.own : &bench.other;
        history = load_anew();
        g_autoptr(GBytes) after = saved_form(history);
        assert_true(g_bytes_equal(before, after));
        assert_int_equal(count_pairs(history), pairs);
        assert_int_equal(digest_of_states(history), digest);
    }
}

TEST(what_happens_before_a_table_has_arrived_is_added_to_its_history)
{
    commit_range(1, 40);
    hg_ledger_clear(bench.ledger);
    commit_range(41, 41);
    assert_true(call("mover", rename_call("t", named(stored(), "moved")))->success);
    hg_name_unref(bench.name);
    bench.name = hg_name_new(HG_NO_SLICE, HG_LITERAL("db"), HG_LITERAL("moved"));

    const HgHistory *history = load_anew();
    assert_int_equal(history->head.pointer, pointer_of("M41"));
    assert_non_null(hg_trail_find(&history->trail, pointer_of("M1")));
}

TEST(the_damaged_tables_stay_counted_while_they_are_loaded_again)
{
    commit_range(1, 2);
    model_store(&rig.server, iceberg("M2b", "M1"));
    read_table();
    assert_int_equal(hg_engine_stats(rig.engine).damaged_tables, 1);
    hg_ledger_clear(bench.ledger);
    assert_int_equal(hg_engine_stats(rig.engine).damaged_tables, 1);
    finish_loads();
    assert_int_equal(hg_engine_stats(rig.engine).damaged_tables, 1);
}

TEST(a_gap_takes_the_head_and_the_pointers_from_before_it_for_good)
{
    commit_range(1, 40);
    hg_database_mark_gap(bench.own.database);
    const HgHistory *history = load_anew();
    assert_int_equal(history->head.since + history->lineage.count + count_pairs(history), 0);
    assert_int_equal(history->count, rig.policy->ledger_states);

    commit_range(41, 41);
    history = load_anew();
    assert_int_equal(history->head.pointer, pointer_of("M41"));
    assert_int_equal(count_pairs(history), 0);
}

TEST(values_come_back_from_the_store)
{
    hg_ledger_set_value(bench.ledger, "colour", HG_LITERAL("red"));
    hg_ledger_save(bench.ledger);
    g_autoptr(GBytes) red = g_bytes_ref(bench.last_change);
    hg_ledger_set_value(bench.ledger, "colour", HG_LITERAL("blue"));
    hg_ledger_save(bench.ledger);
    save(red, 0, NULL);
    load_anew();
    assert_string_equal(hg_ledger_value(bench.ledger, "colour").data, "red");
}

TEST(a_change_with_any_byte_changed_or_missing_is_refused)
{
    commit_range(1, 1);
    HgSlice change = hg_slice_of_bytes(bench.last_change);
    g_autofree char *copy = g_memdup2(change.data, change.len);
    for (size_t at = 0; at < change.len; at++) {
        assert_false(hg_change_is_valid((HgSlice){copy, at}));
        copy[at] ^= 1;
        assert_false(hg_change_is_valid((HgSlice){copy, change.len}));
        copy[at] ^= 1;
    }
}

#define DISK_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DISK_TEST(a_commit_changes_few_pages),
        DISK_TEST(a_commit_writes_no_more_for_having_many_before_it),
        DISK_TEST(pairs_leave_the_store_after_head_lifetime),
        DISK_TEST(another_store_that_gets_the_changes_has_the_same_history),
        DISK_TEST(what_happens_before_a_table_has_arrived_is_added_to_its_history),
        DISK_TEST(the_damaged_tables_stay_counted_while_they_are_loaded_again),
        DISK_TEST(a_gap_takes_the_head_and_the_pointers_from_before_it_for_good),
        DISK_TEST(values_come_back_from_the_store),
        DISK_TEST(a_change_with_any_byte_changed_or_missing_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
