#include "replay/totals.h"

#include "base/text.h"

#include <inttypes.h>

#define LISTED_PORTS 5

/* Copies that are closer together hardly change the order of calls. */
#define HARMLESS_LAG_NANOSECONDS 10000000

typedef struct {
    int number; /* first, as the table's key */
    HgTraffic traffic;
    char *problems[2]; /* the first, by whether its connection was encrypted */
} Port;

/* The metastore's ports, or all others. */
typedef struct {
    HgTraffic traffic;
    const char *problems[2];
    unsigned count;
    char list[sizeof "65535, " * LISTED_PORTS + sizeof " and 65535 more"]; /* the busiest first */
} Ports;

static void free_port(gpointer data)
{
    Port *port = data;
    g_free(port->problems[false]);
    g_free(port->problems[true]);
    g_free(port);
}

void hg_totals_init(HgTotals *totals, uint16_t port)
{
    *totals = (HgTotals){port, .by_port = g_hash_table_new_full(g_int_hash, g_int_equal, free_port, NULL)};
    totals->is_metastore[port] = port != 0;
}

static void add_traffic(HgTraffic *sum, const HgTraffic *more)
{
    sum->connections += more->connections;
    sum->joined_late += more->joined_late;
    sum->encrypted += more->encrypted;
    sum->unreadable += more->unreadable;
    sum->calls += more->calls;
    sum->replies += more->replies;
    sum->gaps += more->gaps;
    sum->missing_bytes += more->missing_bytes;
    sum->skipped_bytes += more->skipped_bytes;
}

void hg_totals_add(HgTotals *totals, uint16_t port, const HgTraffic *traffic, const char *problem)
{
    Port key = {.number = port};
    if (!g_hash_table_contains(totals->by_port, &key))
        g_hash_table_add(totals->by_port, g_memdup2(&key, sizeof key));
    Port *sum = g_hash_table_lookup(totals->by_port, &key);
    add_traffic(&sum->traffic, traffic);
    if (!sum->problems[traffic->encrypted])
        sum->problems[traffic->encrypted] = g_strdup(problem);
}

static int busiest_first(gconstpointer a, gconstpointer b)
{
    const Port *one = a;
    const Port *other = b;
    if (one->traffic.connections != other->traffic.connections)
        return one->traffic.connections > other->traffic.connections ? -1 : 1;
    return one->number - other->number;
}

static Ports sum_ports(const HgTotals *totals, bool of_metastore)
{
    g_autoptr(GList) all = g_list_sort(g_hash_table_get_keys(totals->by_port), busiest_first);
    Ports sum = {0};
    char *end = sum.list;
    for (const GList *link = all; link; link = link->next) {
        const Port *port = link->data;
        if (totals->is_metastore[port->number] != of_metastore)
            continue;
        add_traffic(&sum.traffic, &port->traffic);
        for (int i = 0; i < 2; i++)
            sum.problems[i] = sum.problems[i] ? sum.problems[i] : port->problems[i];
        if (sum.count++ < LISTED_PORTS)
            end += g_snprintf(end, sizeof ", 65535", "%s%d", sum.count > 1 ? ", " : "", port->number);
    }
    if (sum.count > LISTED_PORTS)
        g_snprintf(end, sizeof " and 65535 more", " and %u more", sum.count - LISTED_PORTS);
    return sum;
}

static void add_counts(const HgTotals *totals, const HgTraffic *traffic, HgSummary *summary)
{
    hg_summary_count(summary, "packets", totals->packets);
    hg_summary_count(summary, "skipped packets",
                     totals->packets - totals->skipped[HG_SKIP_NONE] + totals->other_ports);
    hg_summary_count(summary, "repeated packets", totals->repeats.segments);
    hg_summary_count(summary, "connections", traffic->connections);
    hg_summary_count(summary, "joined late", traffic->joined_late);
    hg_summary_count(summary, "calls", traffic->calls);
    hg_summary_count(summary, "gaps", traffic->gaps);
    hg_summary_count(summary, "short packets", totals->cut_packets);
    hg_summary_count(summary, "cut-off files", totals->cut_files);
    hg_summary_count(summary, "unreadable connections", traffic->unreadable);
    hg_summary_count(summary, "encrypted connections", traffic->encrypted);
}

static void warn_of_packets(const HgTotals *totals, const Ports *others, HgNotes *warnings)
{
    g_autoptr(GString) kinds = g_string_new(NULL);
    for (HgSkip skip = HG_SKIP_NONE + 1; skip < HG_SKIP_COUNT; skip++) {
        if (totals->skipped[skip] == 0)
            continue;
        g_string_append_printf(kinds, ", %" PRIu64 " %s", totals->skipped[skip], hg_skip_name(skip));
        if (skip == HG_SKIP_LINK)
            g_string_append_printf(kinds, " %d or another that cannot be read", totals->unknown_link);
    }
    if (totals->other_ports > 0)
        g_string_append_printf(kinds, ", %" PRIu64 " TCP on other ports", totals->other_ports);
    if (kinds->len > 0)
        hg_notes_add(warnings, "Skipped packets:%s.", kinds->str + 1);
    if (others->count > 0)
        hg_notes_add(warnings, "Skipped %" PRIu64 " connection%s to ports that got no metastore's call: %s.",
                     others->traffic.connections, hg_plural(others->traffic.connections), others->list);
    if (totals->repeats.lag > HARMLESS_LAG_NANOSECONDS)
        hg_notes_add(warnings,
                     "Connections were captured twice, up to %.3f s apart. Each counts once, but calls on "
                     "different ones may be out of order. Give each host's capture as a file of its own, so "
                     "that their clocks can be aligned.",
                     (double)totals->repeats.lag / 1e9);
    if (totals->cut_packets > 0)
        hg_notes_add(warnings,
                     "A snap length of %zu bytes cut %" PRIu64 " packet%s short. Capture with -s 0.",
                     totals->snap_length, totals->cut_packets, hg_plural(totals->cut_packets));
}

static void warn_of_calls(const HgTotals *totals, const Ports *metastore, HgNotes *warnings)
{
    const HgTraffic *traffic = &metastore->traffic;
    if (traffic->gaps > 0)
        hg_notes_add(warnings,
                     "The capture lacks %" PRIu64 " bytes in %" PRIu64 " gap%s. The calls in a gap are not "
                     "judged, and alters that follow one may be unchecked.",
                     traffic->missing_bytes, traffic->gaps, hg_plural(traffic->gaps));
    if (traffic->skipped_bytes > 0)
        hg_notes_add(warnings, "%" PRIu64 " bytes were skipped, since the start of their call is missing.",
                     traffic->skipped_bytes);
    if (totals->jumps > 0)
        hg_notes_add(warnings,
                     "%" PRIu64 " unchecked alter%s moved a table to a pointer of unknown descent. Either "
                     "the capture lacks commits, or the table went back by more than ledger-states. To tell "
                     "which, pipe --format json into hms-guard history.",
                     totals->jumps, hg_plural(totals->jumps));
    if (traffic->unreadable > 0)
        hg_notes_add(warnings, "%" PRIu64 " connection%s could not be read to the end. On the first, %s.",
                     traffic->unreadable, hg_plural(traffic->unreadable), metastore->problems[false]);
    if (metastore->count > 1)
        hg_notes_add(warnings, "The ports %s were judged as one metastore. Choose one with --port.",
                     metastore->list);
}

static char *explain_encryption(const char *preamble, const Ports *ports)
{
    uint64_t count = ports->traffic.encrypted;
    return g_strdup_printf("%s%" PRIu64 " connection%s encrypted, and cannot be judged. On the first, %s. "
                           "For TLS, let a guard end it, and record with serve --capture.",
                           preamble, count, count == 1 ? " is" : "s are", ports->problems[true]);
}

static char *explain_no_calls(const HgTotals *totals, const Ports *metastore, const Ports *others)
{
    bool has_tcp = totals->skipped[HG_SKIP_NONE] > 0;
    if (totals->cut_packets > 0 && (!has_tcp || metastore->traffic.gaps + others->traffic.gaps > 0))
        return g_strdup_printf("no call could be read: a snap length of %zu bytes cut the packets short. "
                               "Capture with -s 0.",
                               totals->snap_length);
    if (!has_tcp)
        return g_strdup_printf("no metastore traffic: the capture holds no %s. Check the interface and the "
                               "filter.",
                               totals->packets ? "TCP" : "packets");
    if (metastore->problems[false])
        return g_strdup_printf("no metastore traffic could be read: on the connection %s.",
                               metastore->problems[false]);
    if (metastore->count > 0)
        return g_strdup("no metastore traffic: no connection to its port shows the start of a call. They "
                        "were idle, or encrypted by SASL before the capture began.");
    if (totals->port)
        return g_strdup_printf("no metastore traffic on port %u. Leave out --port to have it found.",
                               totals->port);
    if (others->traffic.encrypted > 0)
        return explain_encryption("no metastore traffic could be read: ", others);
    return g_strdup_printf("no metastore traffic: no connection carries a metastore's calls (ports seen: "
                           "%s). Check the interface and the filter, or name the port with --port.",
                           others->count ? others->list : "none");
}

char *hg_totals_finish(HgTotals *totals, HgSummary *summary)
{
    Ports metastore = sum_ports(totals, true);
    Ports others = sum_ports(totals, false);
    G_GNUC_UNUSED g_autoptr(GHashTable) owner = g_steal_pointer(&totals->by_port);
    add_counts(totals, &metastore.traffic, summary);
    warn_of_packets(totals, &others, &summary->warnings);
    warn_of_calls(totals, &metastore, &summary->warnings);

    if (totals->too_new)
        return g_strdup("a later hms-guard wrote a capture, in a format that version " HG_VERSION
                        " cannot read. Use the one that wrote it, or a later one.");
    if (metastore.traffic.encrypted > 0)
        return explain_encryption("", &metastore);
    if (metastore.traffic.calls == 0)
        return explain_no_calls(totals, &metastore, &others);
    if (metastore.traffic.replies > 0)
        return NULL;
    return g_strdup_printf("the capture has calls but no whole reply, and a call is judged at its reply. %s",
                           totals->cut_packets ? "Capture with -s 0."
                                               : "Capture both directions: filter by port, not by dst port.");
}
