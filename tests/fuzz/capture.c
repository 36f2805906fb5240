/* A capture file through packets, reassembly, the observer and a report. The first byte chooses the report's
 * format, whether the port is given, and tight limits. */
#include "replay/replay.h"
#include "tests/fuzz/support.h"

void fuzz_one(HgSlice input)
{
    uint8_t options = fuzz_next_byte(&input);
    g_autofree char *path = g_strdup(fuzz_file(input));
    g_autoptr(GError) error = NULL;
    HgFormat format = options & 3;
    g_autoptr(HgPolicy) policy = hg_policy_new();
    HgReplaySetup setup = {.policy = policy,
                           .budget = {options & 8 ? 400 : 1 << 20, 1 << 24, 24, 0},
                           .port = options & 4 ? 9083 : 0};
    g_auto(FuzzOutput) out = {0};
    g_auto(FuzzOutput) aside = {0};
    fuzz_output_open(&out);
    fuzz_output_open(&aside);
    g_autoptr(HgReport) report =
        hg_report_new(format, "input", policy->ledger_states, out.stream, aside.stream);
    g_autoptr(HgMerge) packets =
        hg_merge_open((char *[]){path, NULL}, &hg_report_summary(report)->warnings, &error);

    if (packets) {
        bool done = hg_replay(packets, &setup, report, &error);
        g_assert_true(done == !error);
        g_assert_true(hg_report_finish(report, 0, NULL));
        fuzz_output_text(&aside);
        HgSlice text = fuzz_output_text(&out);
        if (format == HG_FORMAT_JSON)
            fuzz_assert_json_lines(text);
    }
    if (error)
        fuzz_assert_printable(hg_slice_of(error->message));
}
