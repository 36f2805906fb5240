#include "replay/tally.h"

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

void hg_tally_init(HgTally *tally, uint16_t port)
{
    *tally = (HgTally){port, .by_port = g_hash_table_new_full(g_int_hash, g_int_equal, free_port, NULL)};
    tally->is_metastore[port] = port != 0;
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

void hg_tally_add(HgTally *tally, uint16_t port, const HgTraffic *traffic, const char *problem)
{
    Port key = {.number = port};
    if (!g_hash_table_contains(tally->by_port, &key))
        g_hash_table_add(tally->by_port, g_memdup2(&key, sizeof key));
    Port *sum = g_hash_table_lookup(tally->by_port, &key);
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

static Ports sum_ports(const HgTally *tally, bool of_metastore)
{
    g_autoptr(GList) all = g_list_sort(g_hash_table_get_keys(tally->by_port), busiest_first);
    Ports sum = {0};
    char *end = sum.list;
    for (const GList *link = all; link; link = link->next) {
        const Port *port = link->data;
        if (tally->is_metastore[port->number] != of_metastore)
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

static void add_counts(const HgTally *tally, const HgTraffic *traffic, HgSummary *summary)
{
    hg_summary_count(summary, "packets", tally->packets);
    hg_summary_count(summary, "skipped packets",
                     tally->packets - tally->skipped[HG_SKIP_NONE] + tally->other_ports);
    hg_summary_count(summary, "repeated packets", tally->repeats.segments);
    hg_summary_count(summary, "connections", traffic->connections);
    hg_summary_count(summary, "joined late", traffic->joined_late);
    hg_summary_count(summary, "calls", traffic->calls);
    hg_summary_count(summary, "gaps", traffic->gaps);
    hg_summary_count(summary, "short packets", tally->cut_packets);
    hg_summary_count(summary, "cut-off files", tally->cut_files);
    hg_summary_count(summary, "unreadable connections", traffic->unreadable);
    hg_summary_count(summary, "encrypted connections", traffic->encrypted);
}

static void warn_of_packets(const HgTally *tally, const Ports *others, HgNotes *warnings)
{
    g_autoptr(GString) kinds = g_string_new(NULL);
    for (HgSkip skip = HG_SKIP_NONE + 1; skip < HG_SKIP_COUNT; skip++) {
        if (tally->skipped[skip] == 0)
            continue;
        g_string_append_printf(kinds, ", %" PRIu64 " %s", tally->skipped[skip], hg_skip_name(skip));
        if (skip == HG_SKIP_LINK)
            g_string_append_printf(kinds, " %d or another that cannot be read", tally->unknown_link);
    }
    if (tally->other_ports > 0)
        g_string_append_printf(kinds, ", %" PRIu64 " TCP on other ports", tally->other_ports);
    if (kinds->len > 0)
        hg_notes_add(warnings, "Skipped packets:%s.", kinds->str + 1);
    if (others->count > 0)
        hg_notes_add(warnings, "Skipped %" PRIu64 " connection%s to ports that got no metastore's call: %s.",
                     others->traffic.connections, hg_plural(others->traffic.connections), others->list);
    if (tally->repeats.lag > HARMLESS_LAG_NANOSECONDS)
        hg_notes_add(warnings,
                     "Connections were captured twice, up to %.3f s apart. Each counts once, but calls on "
                     "different ones may be out of order. Give each host's capture as a file of its own, so "
                     "that their clocks can be aligned.",
                     (double)tally->repeats.lag / 1e9);
    if (tally->cut_packets > 0)
        hg_notes_add(warnings,
                     "A snap length of %zu bytes cut %" PRIu64 " packet%s short. Capture with -s 0.",
                     tally->snap_length, tally->cut_packets, hg_plural(tally->cut_packets));
}

static void warn_of_calls(const HgTally *tally, const Ports *metastore, HgNotes *warnings)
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
    if (tally->jumps > 0)
        hg_notes_add(warnings,
                     "%" PRIu64 " unchecked alter%s moved a table to a pointer of unknown descent. Either "
                     "the capture lacks commits, or the table went back by more than ledger-states. To tell "
                     "which, pipe --format json into hms-guard history.",
                     tally->jumps, hg_plural(tally->jumps));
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

static char *explain_no_calls(const HgTally *tally, const Ports *metastore, const Ports *others)
{
    bool has_tcp = tally->skipped[HG_SKIP_NONE] > 0;
    if (tally->cut_packets > 0 && (!has_tcp || metastore->traffic.gaps + others->traffic.gaps > 0))
        return g_strdup_printf("no call could be read: a snap length of %zu bytes cut the packets short. "
                               "Capture with -s 0.",
                               tally->snap_length);
    if (!has_tcp)
        return g_strdup_printf("no metastore traffic: the capture holds no %s. Check the interface and the "
                               "filter.",
                               tally->packets ? "TCP" : "packets");
    if (metastore->problems[false])
        return g_strdup_printf("no metastore traffic could be read: on the connection %s.",
                               metastore->problems[false]);
    if (metastore->count > 0)
        return g_strdup("no metastore traffic: no connection to its port shows the start of a call. They "
                        "were idle, or encrypted by SASL before the capture began.");
    if (tally->port)
        return g_strdup_printf("no metastore traffic on port %u. Leave out --port to have it found.",
                               tally->port);
    if (others->traffic.encrypted > 0)
        return explain_encryption("no metastore traffic could be read: ", others);
    return g_strdup_printf("no metastore traffic: no connection carries a metastore's calls (ports seen: "
                           "%s). Check the interface and the filter, or name the port with --port.",
                           others->count ? others->list : "none");
}

char *hg_tally_finish(HgTally *tally, HgSummary *summary)
{
    Ports metastore = sum_ports(tally, true);
    Ports others = sum_ports(tally, false);
    G_GNUC_UNUSED g_autoptr(GHashTable) owner = g_steal_pointer(&tally->by_port);
    add_counts(tally, &metastore.traffic, summary);
    warn_of_packets(tally, &others, &summary->warnings);
    warn_of_calls(tally, &metastore, &summary->warnings);

    if (tally->too_new)
        return g_strdup("a later hms-guard wrote a capture, in a format that version " HG_VERSION
                        " cannot read. Use the one that wrote it, or a later one.");
    if (metastore.traffic.encrypted > 0)
        return explain_encryption("", &metastore);
    if (metastore.traffic.calls == 0)
        return explain_no_calls(tally, &metastore, &others);
    if (metastore.traffic.replies > 0)
        return NULL;
    return g_strdup_printf("the capture has calls but no whole reply, and a call is judged at its reply. %s",
                           tally->cut_packets ? "Capture with -s 0."
                                              : "Capture both directions: filter by port, not by dst port.");
}
