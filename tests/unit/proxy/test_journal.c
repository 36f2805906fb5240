/* What becomes of changes on their way to ZooKeeper. */
#include "base/time.h"
#include "proxy/cluster/batch.h"
#include "proxy/cluster/journal.h"
#include "rules/ledger/change.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NOW (1000 * G_TIME_SPAN_SECOND)

static char bytes[HG_RECORD_MAX];

static HgSlice record_of(size_t size)
{
    return (HgSlice){bytes + size % 7, size};
}

static GPtrArray *batches_of(const size_t *sizes, size_t count)
{
    GPtrArray *batches = g_ptr_array_new_with_free_func((GDestroyNotify)g_byte_array_unref);

    for (size_t i = 0; i < count; i++)
        hg_batch_add(batches, record_of(sizes[i]));
    return batches;
}

static void assert_reads_as(const GPtrArray *batches, const size_t *sizes, size_t count)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    GByteArray *partial = NULL;

    for (guint i = 0; i < batches->len; i++) {
        assert_in_range(hg_slice_of_array(batches->pdata[i]).len, 1, HG_BATCH_MAX);
        hg_batch_read(hg_slice_of_array(batches->pdata[i]), &partial, records);
    }
    assert_null(partial);
    assert_int_equal(records->len, count);
    for (size_t i = 0; i < count; i++)
        assert_true(hg_slice_equal(hg_slice_of_bytes(records->pdata[i]), record_of(sizes[i])));
}

static void records_of_any_size_arrive_as_they_were(void **state G_GNUC_UNUSED)
{
    const size_t sizes[] = {1, 0, HG_BATCH_MAX - 5, HG_BATCH_MAX - 4, HG_BATCH_MAX - 3, 9, 5 * HG_BATCH_MAX,
                            0};
    g_autoptr(GPtrArray) batches = batches_of(sizes, G_N_ELEMENTS(sizes));

    assert_reads_as(batches, sizes, G_N_ELEMENTS(sizes));
}

static void a_record_without_its_start_or_its_end_is_left_out(void **state G_GNUC_UNUSED)
{
    const size_t sizes[] = {2 * HG_BATCH_MAX, 9};
    g_autoptr(GPtrArray) headless = batches_of(sizes, 2);
    g_autoptr(GPtrArray) cut = batches_of(sizes, 1);

    g_ptr_array_remove_index(headless, 0);
    assert_reads_as(headless, &sizes[1], 1);
    g_ptr_array_set_size(cut, 1);
    g_ptr_array_extend_and_steal(cut, batches_of(&sizes[1], 1));
    assert_reads_as(cut, &sizes[1], 1);
}

static void a_malformed_batch_is_a_gap(void **state G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) batches = batches_of(NULL, 0);

    g_ptr_array_add(batches, g_byte_array_append(g_byte_array_new(), (const guint8 *)"\xc0\0\0\x09short", 9));
    g_ptr_array_add(batches, g_byte_array_append(g_byte_array_new(), (const guint8 *)"\xc0", 1));
    assert_reads_as(batches, (size_t[]){0, 0}, 2);
}

static HgJournal *journal;
static HgProgress progress;

static int set_up(void **state G_GNUC_UNUSED)
{
    journal = hg_journal_new();
    progress = (HgProgress){0};
    return 0;
}

static int tear_down(void **state G_GNUC_UNUSED)
{
    hg_journal_free(journal);
    return 0;
}

/* A record's number is the bytes that were queued up to its end, and each fragment has a header of 4. */
static uint64_t add_urgent(size_t size, unsigned flags)
{
    uint64_t before = progress.last_urgent;

    assert_true(hg_journal_add(journal, &progress, record_of(size), HG_CHANGE_URGENT | flags, NOW));
    return progress.last_urgent - before;
}

static void at_most_one_batch_of_reads_is_ahead_of_a_commit(void **state G_GNUC_UNUSED)
{
    for (uint64_t i = 1; i <= 1000; i++)
        hg_journal_add(journal, &progress, record_of(2000), 0, NOW);
    assert_int_equal(progress.last_urgent, 0);
    assert_in_range(add_urgent(2000, 0) - 2004, HG_BATCH_MAX - 2004, HG_BATCH_MAX);
    assert_int_equal(progress.last_urgent, (1001 - progress.left_out) * 2004);
}

static void a_queue_that_overflows_becomes_a_gap(void **state G_GNUC_UNUSED)
{
    add_urgent(HG_RECORD_MAX / 3 + 1, 0);
    add_urgent(HG_RECORD_MAX / 3 + 1, 0);
    assert_int_equal(add_urgent(HG_RECORD_MAX / 3 + 1, 0), 4);
    /* Only that gap is left, so all the rest is room. */
    assert_true(add_urgent(HG_RECORD_MAX - 7, 0) > HG_RECORD_MAX);
}

/* In place of the library's: a journal that another leader has just made. */
int zoo_get(zhandle_t *zh G_GNUC_UNUSED, const char *path G_GNUC_UNUSED, int watch G_GNUC_UNUSED,
            char *buffer G_GNUC_UNUSED, int *buffer_len G_GNUC_UNUSED, struct Stat *stat)
{
    *stat = (struct Stat){.czxid = 1};
    return ZOK;
}

static void an_override_whose_announcement_was_dropped_waits_for_a_gap(void **state G_GNUC_UNUSED)
{
    add_urgent(9, HG_CHANGE_OVERRIDE);
    assert_int_equal(progress.given_up, 0);
    hg_journal_start(journal, (HgJournalPosition){0});
    assert_int_equal(hg_journal_follow(journal, &(HgZkTree){0}), ZOK);
    g_autoptr(GPtrArray) records = hg_journal_collect(journal, &progress, NOW);
    assert_int_equal(records->len, 1);
    assert_int_equal(progress.dropped, 4 + 9);
    assert_int_equal(progress.published, 4 + 9);
    assert_int_equal(progress.given_up, 4 + 9 + 4);
}

#define JOURNAL_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_of_any_size_arrive_as_they_were),
        cmocka_unit_test(a_record_without_its_start_or_its_end_is_left_out),
        cmocka_unit_test(a_malformed_batch_is_a_gap),
        JOURNAL_TEST(at_most_one_batch_of_reads_is_ahead_of_a_commit),
        JOURNAL_TEST(a_queue_that_overflows_becomes_a_gap),
        JOURNAL_TEST(an_override_whose_announcement_was_dropped_waits_for_a_gap),
    };

    for (size_t i = 0; i < 6 * HG_BATCH_MAX; i++)
        bytes[i] = (char)(i % 251);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
