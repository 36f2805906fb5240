/* The line is scanned in place. Jansson builds a tree first, which makes reading a log ten times slower. */
#include "audit/entry.h"

typedef struct {
    const char *at;
    const char *end;
    char *spare; /* for strings with escapes; NULL if the line has none */
    bool bad;    /* from then on, all containers end and all values are absent */
} Scan;

static HgSlice fail(Scan *scan)
{
    scan->bad = true;
    scan->at = scan->end;
    return HG_NO_SLICE;
}

/* The next character that is no space, or NUL at the end. */
static char peek(Scan *scan)
{
    while (scan->at < scan->end && (uint8_t)*scan->at <= ' ')
        scan->at++;
    return (char)(scan->at < scan->end ? *scan->at : 0);
}

static bool take(Scan *scan, char wanted)
{
    bool found = peek(scan) == wanted;
    scan->at += found;
    return found;
}

/* Reads a \uXXXX, or returns a negative number. */
static int read_unit(const char *at, const char *end)
{
    int unit = end - at >= 6 && at[0] == '\\' && at[1] == 'u' ? 0 : -1;
    for (int i = 2; i < 6 && unit >= 0; i++)
        unit = g_ascii_isxdigit(at[i]) ? unit * 16 + g_ascii_xdigit_value(at[i]) : -1;
    return unit;
}

static bool unescape(Scan *scan)
{
    static const char letters[] = "\"\\/bfnrt";
    const char *letter = scan->end - scan->at > 1 ? memchr(letters, scan->at[1], sizeof letters - 1) : NULL;
    if (letter) {
        *scan->spare++ = "\"\\/\b\f\n\r\t"[letter - letters];
        scan->at += 2;
        return true;
    }
    int code = read_unit(scan->at, scan->end);
    if (code < 0)
        return false;
    scan->at += 6;
    int low = code >> 10 == 0xd800 >> 10 ? read_unit(scan->at, scan->end) : -1;
    if (low >= 0xdc00 && low <= 0xdfff) {
        code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
        scan->at += 6;
    }
    scan->spare +=
        g_unichar_to_utf8(g_unichar_validate((gunichar)code) ? (gunichar)code : 0xfffd, scan->spare);
    return true;
}

/* From after its opening quote. */
static HgSlice read_string(Scan *scan)
{
    const char *start = scan->at;
    const char *quote = memchr(start, '"', (size_t)(scan->end - start));
    if (!quote)
        return fail(scan);
    if (!scan->spare || !memchr(start, '\\', (size_t)(quote - start))) {
        scan->at = quote + 1;
        return (HgSlice){start, (size_t)(quote - start)};
    }
    for (start = scan->spare; scan->at < scan->end && *scan->at != '"';) {
        if (*scan->at != '\\')
            *scan->spare++ = *scan->at++;
        else if (!unescape(scan))
            return fail(scan);
    }
    return take(scan, '"') ? (HgSlice){start, (size_t)(scan->spare - start)} : fail(scan);
}

static HgSlice skip_container(Scan *scan)
{
    size_t depth = 0;
    do {
        char next = peek(scan);
        if (!next)
            return fail(scan);
        scan->at++;
        if (next == '"')
            read_string(scan);
        depth += next == '{' || next == '[';
        depth -= next == '}' || next == ']';
    } while (depth);
    return HG_NO_SLICE;
}

/* A string's content, or a number or truth value as written. Anything else is absent. */
static HgSlice read_value(Scan *scan)
{
    if (take(scan, '"'))
        return read_string(scan);
    if (peek(scan) == '{' || peek(scan) == '[')
        return skip_container(scan);
    const char *start = scan->at;
    while (scan->at < scan->end &&
           (g_ascii_isalnum(*scan->at) || *scan->at == '-' || *scan->at == '+' || *scan->at == '.'))
        scan->at++;
    HgSlice word = {start, (size_t)(scan->at - start)};
    if (!word.len)
        return fail(scan);
    return hg_slice_equal(word, HG_LITERAL("null")) ? HG_NO_SLICE : word;
}

/* Goes to the first item of the next value, if that has these brackets and any items. Else skips it. */
static bool enter(Scan *scan, const char *brackets)
{
    if (take(scan, brackets[0]))
        return !take(scan, brackets[1]);
    read_value(scan);
    return false;
}

/* Goes to the container's next item, or else leaves it. */
static bool advance(Scan *scan, char closing)
{
    if (take(scan, ','))
        return true;
    if (!take(scan, closing))
        fail(scan);
    return false;
}

/* The members of a record, a suspect or a lost snapshot, as text. A list is kept as the place where it is. */
typedef struct {
    HgRecord record;
    HgSlice time, schema, mode, source_port, connection, verdict, rule, outcome, delivered;
    HgSlice location, snapshot_id, added_rows, flink_checkpoint_id;
    HgSlice changes, lost_locations, lost_snapshots, suspects;
    HgSlice partitions, partition_count;
} Members;

// clang-format off
#define OPENING(name) {"\"" #name "\":", sizeof #name + 2}
#define OWN(name) {OPENING(name), offsetof(Members, name), false}
#define LIST(name) {OPENING(name), offsetof(Members, name), true}
#define RECORD(name) {OPENING(name), offsetof(Members, record.name), false}
// clang-format on

/* In the order in which most records have them, so that the search for the next one is short. */
static const struct {
    HgSlice opening;
    size_t offset;
    bool is_list;
} keys[] = {
    OWN(time),
    OWN(schema),
    OWN(mode),
    RECORD(source_ip),
    OWN(source_port),
    RECORD(user),
    RECORD(certificate),
    OWN(connection),
    RECORD(method),
    RECORD(catalog),
    RECORD(database),
    RECORD(table),
    RECORD(renamed_database),
    RECORD(renamed_table),
    OWN(verdict),
    OWN(rule),
    RECORD(reason),
    RECORD(stored_location),
    RECORD(sent_location),
    RECORD(previous_location),
    OWN(snapshot_id),
    OWN(added_rows),
    OWN(flink_checkpoint_id),
    LIST(changes),
    OWN(outcome),
    OWN(delivered),
    LIST(lost_locations),
    LIST(lost_snapshots),
    LIST(suspects),
    LIST(partitions),
    OWN(partition_count),
    OWN(location),
};

/* Reads a key and its colon. Returns its row, or the number of rows. */
static size_t read_key(Scan *scan, size_t likely)
{
    HgSlice expected = keys[likely % G_N_ELEMENTS(keys)].opening;
    if ((size_t)(scan->end - scan->at) >= expected.len &&
        memcmp(scan->at, expected.data, expected.len) == 0) {
        scan->at += expected.len;
        return likely % G_N_ELEMENTS(keys);
    }
    HgSlice key = take(scan, '"') ? read_string(scan) : fail(scan);
    if (!take(scan, ':'))
        fail(scan);
    for (size_t tried = 0; tried < G_N_ELEMENTS(keys); tried++) {
        size_t row = (likely + tried) % G_N_ELEMENTS(keys);
        if (hg_slice_equal(key, (HgSlice){keys[row].opening.data + 1, keys[row].opening.len - 3}))
            return row;
    }
    return G_N_ELEMENTS(keys);
}

static void read_object(Scan *scan, Members *members)
{
    *members = (Members){0};
    size_t row = 0;
    for (bool more = enter(scan, "{}"); more; more = advance(scan, '}'), row++) {
        row = read_key(scan, row);
        const Scan before = *scan;
        HgSlice value = read_value(scan);
        if (row == G_N_ELEMENTS(keys))
            continue;
        if (keys[row].is_list) {
            value = (HgSlice){before.at, (size_t)(scan->at - before.at)};
            scan->spare = before.spare; /* its strings will be read again */
        }
        G_STRUCT_MEMBER(HgSlice, members, keys[row].offset) = value;
    }
}

/* Log pipelines turn integers into reals or strings, so only the leading digits count. */
static int64_t number(HgSlice text)
{
    int64_t value = 0;
    for (size_t i = 0; i < MIN(text.len, 18) && g_ascii_isdigit(text.data[i]); i++)
        value = value * 10 + (text.data[i] - '0');
    return value;
}

/* The time of day in what is written as the guard writes it; else -1. */
static int64_t time_of_day(HgSlice text)
{
    static const char form[] = "0000-00-00T00:00:00.000Z";
    if (text.len != sizeof form - 1)
        return -1;
    for (size_t i = 0; i < text.len; i++) {
        if (form[i] == '0' ? !g_ascii_isdigit(text.data[i]) : text.data[i] != form[i])
            return -1;
    }
    return number(hg_slice_after(text, 11)) * G_TIME_SPAN_HOUR +
           number(hg_slice_after(text, 14)) * G_TIME_SPAN_MINUTE +
           number(hg_slice_after(text, 17)) * G_TIME_SPAN_SECOND +
           number(hg_slice_after(text, 20)) * G_TIME_SPAN_MILLISECOND;
}

/* GLib takes longer for a time than the rest of the line takes, so it is asked once for each day. */
static bool parse_time(HgEntry *entry, HgSlice text, int64_t *time)
{
    int64_t since_midnight = time_of_day(text);
    if (since_midnight >= 0 && memcmp(text.data, entry->date, sizeof entry->date) == 0) {
        *time = entry->midnight + since_midnight;
        return true;
    }
    g_autofree char *copy = g_strndup(text.data, text.len);
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) parsed = copy ? g_date_time_new_from_iso8601(copy, utc) : NULL;
    if (!parsed)
        return false;
    /* GLib reads the seconds as a double, which can fall a microsecond short. */
    int64_t milliseconds = (g_date_time_get_microsecond(parsed) + 1) / 1000;
    *time = g_date_time_to_unix(parsed) * G_USEC_PER_SEC + milliseconds * 1000;
    if (since_midnight >= 0 && g_date_time_get_second(parsed) < 59) { /* not a leap second */
        memcpy(entry->date, text.data, sizeof entry->date);
        entry->midnight = *time - since_midnight;
    }
    return true;
}

static bool is(HgSlice text, const char *name)
{
    return text.len && text.data[0] == name[0] && hg_slice_equal(text, hg_slice_of(name));
}

static void parse_names(HgRecord *record, const Members *members)
{
    record->mode = HG_MODE_SHADOW;
    for (HgMode value = 0; value < HG_MODE_COUNT; value++)
        record->mode = is(members->mode, hg_mode_name(value)) ? value : record->mode;
    record->verdict = HG_VERDICT_ALERT;
    for (HgVerdict value = 0; value < HG_VERDICT_COUNT; value++)
        record->verdict = is(members->verdict, hg_verdict_name(value)) ? value : record->verdict;
    record->rule = HG_RULE_PLAIN;
    for (HgRule value = 0; value < HG_RULE_COUNT; value++)
        record->rule = is(members->rule, hg_rule_name(value)) ? value : record->rule;
    record->outcome = HG_OUTCOME_UNKNOWN;
    for (HgOutcome value = 0; value < HG_OUTCOME_COUNT; value++)
        record->outcome = is(members->outcome, hg_outcome_name(value)) ? value : record->outcome;
}

/* Goes back to a list, and empties the array for its items. */
static bool enter_list(Scan *scan, HgSlice list, GArray *items)
{
    if (items->len)
        g_array_set_size(items, 0);
    if (!list.data)
        return false;
    *scan = (Scan){list.data, list.data + list.len, .spare = scan->spare};
    return enter(scan, "[]");
}

static const HgSlice *parse_texts(Scan *scan, HgSlice list, GArray *texts, size_t *count)
{
    for (bool more = enter_list(scan, list, texts); more; more = advance(scan, ']')) {
        HgSlice item = read_value(scan);
        if (item.data)
            g_array_append_val(texts, item);
    }
    *count = texts->len;
    return (const void *)texts->data;
}

static HgSnapshot snapshot_of(const Members *members)
{
    return hg_snapshot_parse(members->snapshot_id, members->added_rows, members->flink_checkpoint_id);
}

/* They are in the order of the lost files, but not each file has one. */
static void parse_lost_snapshots(HgRecord *record, Scan *scan, HgSlice list, GArray *snapshots)
{
    size_t i = 0;
    for (bool more = enter_list(scan, list, snapshots); more; more = advance(scan, ']')) {
        Members item;
        read_object(scan, &item);
        while (i < record->lost_count && !hg_slice_equal(record->lost_locations[i], item.location))
            i++;
        record->lost_snapshots = (void *)g_array_set_size(snapshots, (guint)record->lost_count)->data;
        if (i < record->lost_count)
            g_array_index(snapshots, HgSnapshot, i) = snapshot_of(&item);
    }
}

static void parse_suspects(HgEntry *entry, Scan *scan, HgSlice list)
{
    for (bool more = enter_list(scan, list, entry->suspects); more; more = advance(scan, ']')) {
        Members item;
        read_object(scan, &item);
        HgSuspect suspect = {item.record.source_ip, item.record.user, item.record.method, entry->record.time};
        parse_time(entry, item.time, &suspect.time);
        if (suspect.source_ip.data || suspect.user.data)
            g_array_append_val(entry->suspects, suspect);
    }
    entry->record.suspects = (const void *)entry->suspects->data;
    entry->record.suspect_count = entry->suspects->len;
}

static void parse_members(HgEntry *entry, Scan *scan, const Members *members)
{
    HgRecord *record = &entry->record;
    parse_names(record, members);
    record->source_port = (uint16_t)number(members->source_port);
    record->connection = (uint64_t)number(members->connection);
    record->delivered = !is(members->delivered, "false");
    record->snapshot = snapshot_of(members);
    record->lost_locations = parse_texts(scan, members->lost_locations, entry->lost, &record->lost_count);
    parse_lost_snapshots(record, scan, members->lost_snapshots, entry->lost_snapshots);
    parse_suspects(entry, scan, members->suspects);
    record->partitions =
        parse_texts(scan, members->partitions, entry->partitions, &record->partitions_listed);
    record->partition_count = MAX((uint64_t)number(members->partition_count), record->partitions_listed);
}

const char *hg_entry_parse(HgEntry *entry, HgSlice line)
{
    if (!entry->spare) {
        entry->spare = g_string_new(NULL);
        entry->lost = g_array_new(false, false, sizeof(HgSlice));
        entry->lost_snapshots = g_array_new(false, true, sizeof(HgSnapshot));
        entry->partitions = g_array_new(false, false, sizeof(HgSlice));
        entry->suspects = g_array_new(false, false, sizeof(HgSuspect));
    }
    entry->schema = 0;
    entry->whole = false;
    const char *start = memchr(line.data, '{', line.len);
    if (!start)
        return "it is not a JSON object";
    Scan scan = {.at = start, .end = line.data + line.len};
    /* No escape is shorter than what it stands for. */
    if (memchr(line.data, '\\', line.len))
        scan.spare = g_string_set_size(entry->spare, line.len)->str;
    Members members;
    read_object(&scan, &members);
    entry->whole = !scan.bad && !peek(&scan);
    if (!entry->whole)
        return "it is not a whole JSON object";
    entry->record = members.record;
    entry->rule = members.rule;
    entry->schema = members.time.data ? number(members.schema) : 0;
    if (!members.rule.data || !members.verdict.data)
        return "it has no \"verdict\" and \"rule\"";
    if (!parse_time(entry, members.time, &entry->record.time))
        return "its \"time\" is not as in RFC 3339";
    parse_members(entry, &scan, &members);
    return NULL;
}

void hg_entry_clear(HgEntry *entry)
{
    if (!entry->spare)
        return;
    g_string_free(g_steal_pointer(&entry->spare), true);
    g_array_unref(entry->lost);
    g_array_unref(entry->lost_snapshots);
    g_array_unref(entry->suspects);
    g_array_unref(entry->partitions);
}
