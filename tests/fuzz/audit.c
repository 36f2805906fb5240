/* An audit log through its reader, the chain of db.t and those of all tables, and each form of its history.
 */
#include "audit/report/excerpt.h"
#include "audit/report/history.h"
#include "tests/fuzz/support.h"

static void report(const char *table, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(HgSummary) history = hg_excerpt_read(table, (const char *[]){path, NULL}, &error);

    if (!history) {
        fuzz_assert_printable(hg_slice_of(error->message));
        return;
    }
    g_auto(FuzzOutput) out = {0};
    fuzz_output_open(&out);
    hg_history_write(history, HG_FORMAT_JSON, out.stream);
    hg_history_write(history, HG_FORMAT_TEXT, out.stream);
    size_t page_start = fuzz_output_text(&out).len;

    hg_history_write(history, HG_FORMAT_HTML, out.stream);
    HgSlice page = hg_slice_after(fuzz_output_text(&out), page_start);
    g_assert_null(strstr(page.data, "<script"));
}

void fuzz_one(HgSlice input)
{
    const char *path = fuzz_file(input);

    report("db.t", path);
    report(NULL, path);
}
