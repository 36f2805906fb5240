#include "audit/report/summary.h"

#include "base/text.h"

#include <inttypes.h>

#define KEPT_NOTES 100

static char *printable(const char *text)
{
    GString *out = g_string_new(NULL);
    hg_text_append(out, hg_slice_of(text));
    return g_string_free(out, false);
}

HgSummary *hg_summary_new(const char *command, const char *subject)
{
    HgSummary *summary = g_new(HgSummary, 1);
    *summary = (HgSummary){
        .command = command,
        .subject = printable(subject),
        .counts = g_array_new(false, false, sizeof(HgCount)),
        .warnings.kept = g_ptr_array_new_with_free_func(g_free),
        .differences.kept = g_ptr_array_new_with_free_func(g_free),
        .errors.kept = g_ptr_array_new_with_free_func(g_free),
        .chains = g_ptr_array_new(),
    };
    return summary;
}

void hg_summary_free(HgSummary *summary)
{
    g_free(summary->subject);
    g_array_unref(summary->counts);
    g_ptr_array_unref(summary->warnings.kept);
    g_ptr_array_unref(summary->errors.kept);
    g_ptr_array_unref(summary->differences.kept);
    g_ptr_array_unref(summary->chains);
    g_clear_pointer(&summary->tables, hg_tables_free);
    g_free(summary);
}

void hg_summary_count(HgSummary *summary, const char *name, uint64_t value)
{
    g_array_append_val(summary->counts, ((HgCount){name, value}));
}

char *hg_summary_headline(const HgSummary *summary)
{
    GString *text = g_string_new(summary->errors.total ? "Incomplete: " : NULL);
    guint count = summary->chains->len;
    if (summary->lists_damage && !count)
        g_string_append(text, "The logs show no damaged table");
    else if (summary->lists_damage)
        g_string_append_printf(text, "%u damaged table%s", count, hg_plural(count));
    else if (summary->findings)
        g_string_append_printf(text, "%" PRIu64 " finding%s", summary->findings,
                               hg_plural(summary->findings));
    else
        g_string_append(text, summary->errors.total ? "the input could not be judged" : "No findings");
    if (summary->findings && summary->findings <= summary->allowed)
        g_string_append_printf(text, ", within the %" PRIu64 " allowed", summary->allowed);

    guint states[HG_STATE_DROPPED + 1] = {0};
    for (guint i = 0; i < count; i++)
        states[((HgChain *)summary->chains->pdata[i])->state]++;
    for (HgTableState state = HG_STATE_FORKED; state <= HG_STATE_REGRESSED; state++) {
        if (states[state])
            g_string_append_printf(text, "; %u table%s %s", states[state],
                                   states[state] == 1 ? " has" : "s have", hg_table_state_name(state));
    }
    g_string_append_c(text, '.');
    return g_string_free(text, false);
}

void hg_notes_add(HgNotes *notes, const char *format, ...)
{
    if (++notes->total > KEPT_NOTES) {
        g_ptr_array_set_size(notes->kept, KEPT_NOTES);
        g_ptr_array_add(notes->kept, g_strdup_printf("and %" PRIu64 " more", notes->total - KEPT_NOTES));
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(notes->kept, printable(text));
}

void hg_markup_printf(GString *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *markup = g_markup_vprintf_escaped(format, arguments);
    va_end(arguments);
    g_string_append(out, markup);
}

void hg_output_drain(GString *text, FILE *out)
{
    (void)fwrite(text->str, 1, text->len, out);
    g_string_truncate(text, 0);
}
