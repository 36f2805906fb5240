#include "base/spool.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define PATIENCE (30 * G_TIME_SPAN_SECOND)
#define ROOMY ((size_t)1 << 20)

static char *directory;
static char *path;
static GAsyncQueue *diagnostics;

static void note(const char *domain G_GNUC_UNUSED, GLogLevelFlags level G_GNUC_UNUSED, const char *message,
                 void *data G_GNUC_UNUSED)
{
    g_async_queue_push(diagnostics, g_strdup(message));
}

/* Past this size a write is cut short and the next one fails, just as on a full disk. */
static void limit_files(rlim_t size)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = MIN(size, limit.rlim_max);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static int set_up(void **state G_GNUC_UNUSED)
{
    directory = g_dir_make_tmp("hms-guard-XXXXXX", NULL);
    path = g_build_filename(directory, "log", NULL);
    diagnostics = g_async_queue_new_full(g_free);
    g_log_set_default_handler(note, NULL);
    return 0;
}

static int tear_down(void **state G_GNUC_UNUSED)
{
    limit_files(RLIM_INFINITY);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(directory, name, NULL);
        g_remove(file);
    }
    g_rmdir(directory);
    g_free(directory);
    g_free(path);
    g_async_queue_unref(diagnostics);
    return 0;
}

static void await_diagnostic(const char *part)
{
    for (;;) {
        g_autofree char *message = g_async_queue_timeout_pop(diagnostics, PATIENCE);
        if (!message)
            fail_msg("no diagnostic with '%s'", part);
        else if (strstr(message, part))
            return;
    }
}

static void await_readable(int fd)
{
    struct pollfd watched = {fd, POLLIN, 0};
    assert_int_equal(poll(&watched, 1, PATIENCE / 1000), 1);
}

static void await_entry(HgSpool *spool, uint64_t sequence)
{
    while (!hg_spool_settled(spool, sequence)) {
        eventfd_t count;
        await_readable(hg_spool_progress_fd(spool));
        eventfd_read(hg_spool_progress_fd(spool), &count);
    }
}

static void put(HgSpool *spool, const char *entry)
{
    await_entry(spool, hg_spool_add(spool, hg_slice_of(entry)));
}

static void assert_file(const char *suffix, const char *expected)
{
    g_autofree char *name = g_strconcat(path, suffix, NULL);
    g_autofree char *content = NULL;
    assert_int_equal(g_file_get_contents(name, &content, NULL, NULL), expected != NULL);
    if (expected)
        assert_string_equal(content, expected);
}

static HgSpool *open_log(size_t capacity)
{
    HgSpool *spool = hg_spool_open("audit log", path, 0600, capacity, NULL);
    assert_non_null(spool);
    return spool;
}

static void a_settled_entry_is_in_the_file(void **state G_GNUC_UNUSED)
{
    HgSpool *spool = open_log(ROOMY);
    g_autoptr(GString) expected = g_string_new(NULL);
    for (unsigned i = 1; i <= 3000; i++) {
        g_autofree char *line = g_strdup_printf("%u\n", i);
        g_string_append(expected, line);
        assert_int_equal(hg_spool_add(spool, hg_slice_of(line)), i);
    }
    await_entry(spool, 3000);
    assert_file("", expected->str);
    hg_spool_close(spool, PATIENCE);
}

static void a_full_disk_tears_no_line_and_loses_only_what_overflows(void **state G_GNUC_UNUSED)
{
    HgSpool *spool = open_log(14);
    limit_files(10);
    put(spool, "first.\n");
    put(spool, "second\n");
    await_diagnostic("cannot be written");
    put(spool, "third.\n");
    put(spool, "fourth\n");
    await_diagnostic("entries are being dropped");
    limit_files(RLIM_INFINITY);
    await_diagnostic("again; 1 entries were dropped");
    assert_file("", "first.\nsecond\nthird.\n");
    assert_int_equal(hg_spool_dropped(spool), 1);
    hg_spool_close(spool, PATIENCE);
}

static void closing_on_a_full_disk_leaves_whole_lines(void **state G_GNUC_UNUSED)
{
    HgSpool *spool = open_log(ROOMY);
    limit_files(10);
    put(spool, "first.\n");
    put(spool, "second\n");
    hg_spool_close(spool, PATIENCE);
    await_diagnostic("caught up; 1 entries were dropped");
    assert_file("", "first.\n");
}

static void an_unfinished_last_line_is_ended_and_kept(void **state G_GNUC_UNUSED)
{
    const char *const cases[][2] = {
        {"{}\n{\"time\":\"20", "{}\n{\"time\":\"20\n{}\n"}, {"{'not': 'ours'}", "{'not': 'ours'}\n{}\n"},
        {"{\"a\":1}{\"b\":2}", "{\"a\":1}{\"b\":2}\n{}\n"}, {"{}\n", "{}\n{}\n"},
        {"{\"whole\":1}", "{\"whole\":1}\n{}\n"},           {"someone's notes", "someone's notes\n{}\n"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_true(g_file_set_contents(path, cases[i][0], -1, NULL));
        HgSpool *spool = open_log(ROOMY);
        put(spool, "{}\n");
        hg_spool_close(spool, PATIENCE);
        assert_file("", cases[i][1]);
    }
    await_diagnostic("ended in the middle of a line");
}

static void a_stalled_pipe_holds_up_neither_the_caller_nor_the_close(void **state G_GNUC_UNUSED)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    HgSpool *spool = hg_spool_adopt("audit log", ends[1], ROOMY);
    /* Larger than the pipe, so the writer blocks within the call itself. */
    g_autofree char *huge = g_strnfill(ROOMY, 'x');
    uint64_t sequence = hg_spool_add(spool, hg_slice_of(huge));
    await_readable(ends[0]);
    assert_false(hg_spool_settled(spool, sequence));
    hg_spool_give_up_waiting(spool);
    assert_true(hg_spool_settled(spool, sequence));
    put(spool, "overflow\n");
    hg_spool_close(spool, 0);
    await_diagnostic("2 entries were dropped");
    close(ends[0]);
    close(ends[1]);
}

static void a_fifo_gets_the_backlog_when_its_reader_comes(void **state G_GNUC_UNUSED)
{
    assert_int_equal(mkfifo(path, 0600), 0);
    HgSpool *spool = open_log(ROOMY);
    put(spool, "early\n");
    await_diagnostic("Broken pipe");
    int reader = open(path, O_RDONLY | O_NONBLOCK);
    char got[16] = "";
    await_readable(reader);
    assert_int_equal(read(reader, got, sizeof got - 1), 6);
    assert_string_equal(got, "early\n");
    hg_spool_close(spool, PATIENCE);
    close(reader);
}

static void reopening_rescues_what_a_full_file_could_not_take(void **state G_GNUC_UNUSED)
{
    HgSpool *spool = open_log(ROOMY);
    limit_files(10);
    put(spool, "first.\n");
    put(spool, "second\n");
    g_autofree char *aside = g_strconcat(path, ".1", NULL);
    assert_int_equal(g_rename(path, aside), 0);
    hg_spool_reopen(spool);
    await_diagnostic("again; 0 entries");
    hg_spool_close(spool, PATIENCE);
    assert_file(".1", "first.\n");
    assert_file("", "second\n");
}

static void rotation_falls_between_entries_and_keeps_the_newest_files(void **state G_GNUC_UNUSED)
{
    assert_true(g_file_set_contents_full(path, "", 0, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
    HgSpool *spool = open_log(ROOMY);
    hg_spool_stop_at_first_loss(spool);
    hg_spool_rotate(spool, 3);
    put(spool, "a");
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    for (const char *entry = "bcd"; *entry; entry++) {
        hg_spool_rotate(spool, 3);
        hg_spool_add(spool, (HgSlice){entry, 1});
    }
    hg_spool_close(spool, PATIENCE);
    assert_file("", "d");
    assert_file(".1", "c");
    assert_file(".2", "b");
    assert_file(".3", NULL);
}

static void a_capture_stops_at_its_first_loss_until_it_is_rotated(void **state G_GNUC_UNUSED)
{
    HgSpool *spool = open_log(ROOMY);
    hg_spool_stop_at_first_loss(spool);
    limit_files(10);
    put(spool, "header");
    put(spool, "packet");
    assert_true(hg_spool_stopped(spool));
    put(spool, "x");
    hg_spool_rotate(spool, 2);
    put(spool, "anew");
    hg_spool_close(spool, PATIENCE);
    assert_file(".1", "header");
    assert_file("", "anew");
}

static void a_missing_directory_is_named(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *nowhere = g_build_filename(path, "below", NULL);
    assert_null(hg_spool_open("audit log", nowhere, 0600, ROOMY, &error));
    assert_non_null(strstr(error->message, nowhere));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_settled_entry_is_in_the_file),
        TEST(a_full_disk_tears_no_line_and_loses_only_what_overflows),
        TEST(closing_on_a_full_disk_leaves_whole_lines),
        TEST(an_unfinished_last_line_is_ended_and_kept),
        TEST(a_stalled_pipe_holds_up_neither_the_caller_nor_the_close),
        TEST(a_fifo_gets_the_backlog_when_its_reader_comes),
        TEST(reopening_rescues_what_a_full_file_could_not_take),
        TEST(rotation_falls_between_entries_and_keeps_the_newest_files),
        TEST(a_capture_stops_at_its_first_loss_until_it_is_rotated),
        TEST(a_missing_directory_is_named),
    };

    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
