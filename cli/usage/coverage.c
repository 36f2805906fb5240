#include "cli/usage/coverage.h"

#include "base/text.h"
#include "base/time.h"
#include "cli/value.h"

/* The longest are named. */
#define GAPS_NAMED 20

typedef struct {
    int64_t began;
    int64_t ended;
    const char *cause;
    const char *folder; /* NULL if it is no one store's */
} Gap;

typedef struct {
    int64_t now;
    guint stores;
    GArray *periods; /* of all stores */
    GArray *gaps;
    int64_t first_count;
    int64_t replaced; /* when the last store that took a corrupt one's place began */
    int64_t last_ends[HG_PERIOD_KINDS];
} Coverage;

void hg_preface_add(GPtrArray *sentences, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_ptr_array_add(sentences, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

static bool is_counting(const HgPeriod *period)
{
    return period->kind == HG_PERIOD_ALONE || period->kind == HG_PERIOD_LEADING;
}

static void add_gap(Coverage *coverage, Gap gap)
{
    gap.ended = MIN(gap.ended, coverage->now);
    if (gap.began < gap.ended)
        g_array_append_val(coverage->gaps, gap);
}

/* Only one member of a cluster leads, so the others' periods show what a silent one has missed. A guard on
 * its own may have served reads at any time after its last counts, unless it stopped in good order. */
static void add_store(Coverage *coverage, const HgUsageFile *file, GPtrArray *notes)
{
    static const char *const troubles[HG_PERIOD_KINDS] = {
        [HG_PERIOD_UNREADABLE] = "the guard relayed connections that it could not read",
        [HG_PERIOD_DROPPED] = "the store was full or too slow, and counts were dropped",
    };
    static const char silent[] =
        "the guard was killed or could not write its store, or this is an older copy";
    const GArray *periods = file->periods;
    int64_t counted_until = HG_NEVER;

    hg_preface_add(notes, "Store: %s", file->name);
    if (file->is_successor) {
        int64_t began = periods->len ? g_array_index(periods, HgPeriod, 0).began : coverage->now;
        coverage->replaced = MAX(coverage->replaced, began);
        hg_preface_add(notes, "A corrupt store was set aside in %s, with its counts.", file->name);
    }
    g_array_append_vals(coverage->periods, periods->data, periods->len);
    for (guint i = 0; i < periods->len; i++) {
        const HgPeriod *period = &g_array_index(periods, HgPeriod, i);
        coverage->last_ends[period->kind] = MAX(coverage->last_ends[period->kind], period->ended);
        if (is_counting(period))
            coverage->first_count = MIN(coverage->first_count, period->began);
        if (troubles[period->kind])
            add_gap(coverage, (Gap){period->began, period->ended, troubles[period->kind], file->name});
        if (period->kind <= HG_PERIOD_STOPPED || period->kind == HG_PERIOD_DROPPED) {
            add_gap(coverage, (Gap){counted_until, period->began, silent, file->name});
            counted_until = period->kind == HG_PERIOD_ALONE ? period->ended : HG_NEVER;
        }
    }
    add_gap(coverage, (Gap){counted_until, coverage->now, silent, file->name});
}

static int by_start(gconstpointer a, gconstpointer b)
{
    int64_t one = ((const HgPeriod *)a)->began;
    int64_t other = ((const HgPeriod *)b)->began;

    return (one > other) - (one < other);
}

static int longest_first(gconstpointer a, gconstpointer b)
{
    int64_t one = ((const Gap *)a)->ended - ((const Gap *)a)->began;
    int64_t other = ((const Gap *)b)->ended - ((const Gap *)b)->began;

    return (one < other) - (one > other);
}

/* Adds a gap that no store has named already. */
static void add_silence(Coverage *coverage, guint named, int64_t began, int64_t ended)
{
    for (guint i = 0; i < named && began < ended; i++) {
        const Gap *gap = &g_array_index(coverage->gaps, Gap, i);
        if (gap->began <= began && gap->ended >= ended)
            return;
    }
    bool cluster = coverage->last_ends[HG_PERIOD_FOLLOWING] > 0;
    const char *cause = cluster ? "no guard of these stores led the cluster" : "no guard was running";
    add_gap(coverage, (Gap){began, ended, cause, NULL});
}

static void find_silences(Coverage *coverage, int64_t since)
{
    guint named = coverage->gaps->len;

    g_array_sort(coverage->periods, by_start);
    for (guint i = 0; i < coverage->periods->len; i++) {
        const HgPeriod *period = &g_array_index(coverage->periods, HgPeriod, i);
        if (is_counting(period) && period->began > since)
            add_silence(coverage, named, since, period->began);
        since = is_counting(period) ? MAX(since, period->ended) : since;
    }
    add_silence(coverage, named, since, coverage->now);
}

/* Rounded down to whole units, of which it has at least two. */
static char *rough_duration(int64_t duration)
{
    static const int64_t units[] = {G_TIME_SPAN_DAY, G_TIME_SPAN_HOUR, G_TIME_SPAN_MINUTE, G_TIME_SPAN_SECOND,
                                    G_TIME_SPAN_MILLISECOND};
    size_t i = 0;

    while (i + 1 < G_N_ELEMENTS(units) && duration < 2 * units[i])
        i++;
    return hg_duration_text(duration - duration % units[i]);
}

/* Returns how many reach past `from`. */
static guint name_gaps(Coverage *coverage, int64_t from, GPtrArray *notes)
{
    guint count = 0;

    g_array_sort(coverage->gaps, longest_first);
    for (guint i = 0; i < coverage->gaps->len; i++) {
        const Gap *gap = &g_array_index(coverage->gaps, Gap, i);
        if (gap->ended <= from || count++ >= GAPS_NAMED)
            continue;
        g_autofree char *length = rough_duration(gap->ended - gap->began);
        bool names_store = gap->folder && coverage->stores > 1;
        hg_preface_add(notes, "A gap of %s, from %s to %s: %s%s%s.", length, hg_time_text(gap->began).text,
                       hg_time_text(gap->ended).text, gap->cause, names_store ? ", in " : "",
                       names_store ? gap->folder : "");
    }
    if (count > GAPS_NAMED)
        hg_preface_add(notes, "Shorter gaps: %u more.", count - GAPS_NAMED);
    return count;
}

static void warn_of_members(const Coverage *coverage, int64_t from, GPtrArray *warnings)
{
    unsigned members = 0;

    for (guint i = 0; i < coverage->periods->len; i++) {
        const HgPeriod *period = &g_array_index(coverage->periods, HgPeriod, i);
        members = period->ended > from ? MAX(members, period->members) : members;
    }
    if (members > coverage->stores)
        hg_preface_add(warnings,
                       "The cluster had %u members, and the stores of only %u were "
                       "read. Give --state-dir those of all.",
                       members, coverage->stores);
}

int64_t hg_coverage_explain(const GPtrArray *files, int64_t now, int64_t unread_for, HgPreface *preface)
{
    g_autoptr(GArray) periods = g_array_new(FALSE, FALSE, sizeof(HgPeriod));
    g_autoptr(GArray) all_gaps = g_array_new(FALSE, FALSE, sizeof(Gap));
    Coverage coverage = {now, files->len, periods, all_gaps, .first_count = now};

    for (guint i = 0; i < files->len; i++)
        add_store(&coverage, files->pdata[i], preface->notes);
    int64_t forgotten = coverage.last_ends[HG_PERIOD_FORGOTTEN];
    int64_t bypassed = coverage.last_ends[HG_PERIOD_BYPASSED];
    int64_t since = CLAMP(MAX(forgotten, coverage.replaced), coverage.first_count, now);
    int64_t from = unread_for < 0 ? since : MAX(since, now - unread_for);
    g_autofree char *watched = rough_duration(now - since);
    const char *removed = since == forgotten ? " Older counts were removed. The limit is state-size." : "";
    hg_preface_add(preface->notes, "Watched since %s, for %s.%s", hg_time_text(since).text, watched, removed);
    find_silences(&coverage, since);
    guint gaps = name_gaps(&coverage, from, preface->notes);

    if (unread_for > now - since)
        hg_preface_add(preface->warnings,
                       "The guard has watched for only %s, which is shorter than --unread-for. "
                       "These tables may have been read before.",
                       watched);
    if (unread_for >= 0 && gaps)
        hg_preface_add(preface->warnings,
                       "There %s %u gap%s within --unread-for, in which these "
                       "tables may have been read.",
                       gaps == 1 ? "is" : "are", gaps, hg_plural(gaps));
    warn_of_members(&coverage, from, preface->warnings);
    if (bypassed)
        hg_preface_add(preface->warnings,
                       "Writers went round the guard, last at about %s, so readers may too. The "
                       "audit log has them under the rule bypassed.",
                       hg_time_text(bypassed).text);
    return since;
}
