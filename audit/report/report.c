#include "audit/report/report.h"

#include "audit/json.h"
#include "audit/report/html/page.h"
#include "audit/report/prose.h"
#include "base/text.h"
#include "base/time.h"

#include <errno.h>
#include <inttypes.h>

struct HgReport {
    HgFormat format;
    FILE *out;
    FILE *aside;
    HgSummary *summary;
    GPtrArray *cases; /* JUnit's, as the XML before and after the word that says whether they fail */
    GString *text;
    uint64_t records;
    uint64_t unchecked;
};

bool hg_format_parse(const char *name, HgFormat *format, GError **error)
{
    static const char *const names[] = {
        [HG_FORMAT_TEXT] = "text",
        [HG_FORMAT_JSON] = "json",
        [HG_FORMAT_JUNIT] = "junit",
        [HG_FORMAT_HTML] = "html",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (g_ascii_strcasecmp(name, names[i]) == 0) {
            *format = (HgFormat)i;
            return true;
        }
    }
    g_autofree char *shown = hg_printable(name);
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                "there is no format '%s'. Choose text, json, junit or html.", shown);
    return false;
}

HgReport *hg_report_new(HgFormat format, const char *subject, unsigned depth, FILE *out, FILE *aside)
{
    HgReport *report = g_new(HgReport, 1);
    *report = (HgReport){format,
                         out,
                         aside,
                         hg_summary_new("replay", subject),
                         g_ptr_array_new_with_free_func(g_free),
                         .text = g_string_new(NULL)};
    report->summary->tables = hg_tables_new(depth, NULL);
    return report;
}

void hg_report_free(HgReport *report)
{
    hg_summary_free(report->summary);
    g_ptr_array_unref(report->cases);
    g_string_free(report->text, true);
    g_free(report);
}

/* All are printable. The number keeps names apart, or CI servers would merge findings of one millisecond. */
static void add_case(GPtrArray *cases, const char *table, const char *name, const char *message,
                     const char *body)
{
    g_ptr_array_add(cases, g_markup_printf_escaped("<testcase classname=\"%s\" name=\"%s (#%u)\">", table,
                                                   name, cases->len / 2 + 1));
    g_ptr_array_add(cases, g_markup_printf_escaped(" message=\"%s\">%s", message, body));
}

static void add_finding_case(GPtrArray *cases, const HgRecord *finding)
{
    g_autoptr(HgName) name = hg_record_name(finding);
    g_autofree char *table = hg_name_printable(name);
    g_autofree char *title =
        g_strconcat(hg_rule_name(finding->rule), " at ", hg_time_text(finding->time).text, NULL);
    g_autoptr(GString) message = g_string_new(NULL);
    hg_text_append(message, finding->reason);
    g_autoptr(GString) body = g_string_new(NULL);
    hg_prose_finding(body, finding);
    add_case(cases, table, title, message->str, body->str);
}

static void append_lines(GString *out, const HgNotes *notes)
{
    for (guint i = 0; i < notes->kept->len; i++)
        hg_markup_printf(out, "%s\n", (const char *)notes->kept->pdata[i]);
}

/* A test case for the run as a whole, and one for each finding. */
static void write_junit(const HgReport *report)
{
    const HgSummary *summary = report->summary;
    GString *out = report->text;
    guint findings = report->cases->len / 2;
    bool failed = summary->findings > summary->allowed;
    g_autofree char *totals = g_strdup_printf("tests=\"%u\" failures=\"%u\" errors=\"%d\"", findings + 1,
                                              failed ? findings : 0, summary->errors.total > 0);
    g_string_append_printf(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites %s>\n"
        "<testsuite name=\"hms-guard replay\" %s skipped=\"%u\" time=\"0\">\n<properties>\n",
        totals, totals, failed ? 0 : findings);
    for (guint i = 0; i < summary->counts->len; i++) {
        const HgCount *count = &g_array_index(summary->counts, HgCount, i);
        hg_markup_printf(out, "<property name=\"%s\" value=\"%" PRIu64 "\"/>\n", count->name, count->value);
    }
    g_string_append(out,
                    "</properties>\n<testcase classname=\"hms-guard\" name=\"the traffic could be judged\">");
    if (summary->errors.total) {
        hg_markup_printf(out, "<error message=\"%s\">", (const char *)summary->errors.kept->pdata[0]);
        append_lines(out, &summary->errors);
        g_string_append(out, "</error>");
    }
    g_string_append(out, "</testcase>\n");
    const char *element = failed ? "failure" : "skipped";
    for (char **part = (char **)report->cases->pdata; findings > 0; findings--, part += 2) {
        g_string_append_printf(out, "%s<%s%s</%s></testcase>\n", part[0], element, part[1], element);
        hg_output_drain(out, report->out);
    }
    g_autofree char *headline = hg_summary_headline(summary);
    hg_markup_printf(out, "<system-out>%s: %s</system-out>\n<system-err>", summary->subject, headline);
    append_lines(out, &summary->warnings);
    hg_output_drain(g_string_append(out, "</system-err>\n</testsuite>\n</testsuites>\n"), report->out);
}

void hg_report_add(const HgRecord *record, void *data)
{
    HgReport *report = data;
    bool finding = hg_record_is_finding(record);
    report->records++;
    report->unchecked += record->rule == HG_RULE_UNCHECKED;
    report->summary->findings += finding;
    hg_tables_add(report->summary->tables, record, hg_slice_of(hg_rule_name(record->rule)));
    if (report->format == HG_FORMAT_JSON)
        hg_record_append_line(record, report->text);
    else if (finding && report->format == HG_FORMAT_TEXT)
        hg_prose_finding(report->text, record);
    else if (finding && report->format == HG_FORMAT_JUNIT)
        add_finding_case(report->cases, record);
    hg_output_drain(report->text, report->out);
}

void hg_report_difference(HgReport *report, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *sentence = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(GString) text = g_string_new(NULL);
    hg_text_append(text, hg_slice_of(sentence));
    report->summary->findings++;
    if (report->format == HG_FORMAT_JUNIT) {
        add_case(report->cases, "hms-guard", "a call's outcome is as captured", text->str, text->str);
    } else if (report->format == HG_FORMAT_HTML) {
        g_ptr_array_add(report->summary->differences.kept, g_strdup(text->str));
        report->summary->differences.total++;
    } else {
        g_string_append_c(text, '\n');
        hg_output_drain(text, report->format == HG_FORMAT_TEXT ? report->out : report->aside);
    }
}

uint64_t hg_report_findings(const HgReport *report)
{
    return report->summary->findings;
}

HgSummary *hg_report_summary(HgReport *report)
{
    return report->summary;
}

bool hg_report_finish(HgReport *report, uint64_t max_findings, GError **error)
{
    HgSummary *summary = report->summary;
    summary->allowed = max_findings;
    hg_tables_list(summary->tables, false, summary->chains);
    hg_summary_count(summary, "records", report->records);
    hg_summary_count(summary, "unchecked", report->unchecked);
    hg_summary_count(summary, "findings", summary->findings);
    if (report->format == HG_FORMAT_TEXT)
        hg_prose_write_summary(summary, report->out);
    else if (report->format == HG_FORMAT_JUNIT)
        write_junit(report);
    else if (report->format == HG_FORMAT_HTML)
        hg_page_write(summary, report->out);
    int cause = fflush(report->out) == 0 ? EIO : errno;
    bool written = !ferror(report->out);
    if (!written)
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause),
                    "cannot write the report: %s. Is the disk full, or the pipe closed?", g_strerror(cause));
    if (report->format == HG_FORMAT_JSON)
        hg_prose_write_summary(summary, report->aside);
    return written;
}
