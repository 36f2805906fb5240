#include "cli/value.h"

#include "base/text.h"

#include <arpa/inet.h>

#define LONGEST_NAME 64
#define IPV4_PREFIX_BITS 96
#define HOST_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"

/* The first of a unit's names is the one to print. */
typedef struct {
    const char *names[6];
    uint64_t factor;
} Unit;

typedef struct {
    const char *noun;
    const char *examples;
    const Unit *units; /* descending; those with no first name are read but never printed */
    uint64_t most;
} Quantity;

static const Quantity sizes = {
    "a size",
    "4096, 512KiB, 64MiB or 2GiB",
    (const Unit[]){{{"TiB", "Ti", "T"}, 1ULL << 40},
                   {{NULL, "TB"}, 1000000000000},
                   {{"GiB", "Gi", "G"}, 1ULL << 30},
                   {{NULL, "GB"}, 1000000000},
                   {{"MiB", "Mi", "M"}, 1ULL << 20},
                   {{NULL, "MB"}, 1000000},
                   {{"KiB", "Ki", "K"}, 1ULL << 10},
                   {{NULL, "kB"}, 1000},
                   {{"", "B", "byte", "bytes"}, 1},
                   {{NULL}, 0}},
    SIZE_MAX / 4,
};

static const Quantity durations = {
    "a duration",
    "250ms, 30s, 5min or 1h",
    (const Unit[]){{{"d", "day", "days"}, G_TIME_SPAN_DAY},
                   {{"h", "hr", "hour", "hours"}, G_TIME_SPAN_HOUR},
                   {{"min", "m", "mins", "minute", "minutes"}, G_TIME_SPAN_MINUTE},
                   {{"s", "sec", "secs", "second", "seconds"}, G_TIME_SPAN_SECOND},
                   {{"ms", "msec", "millisecond", "milliseconds"}, G_TIME_SPAN_MILLISECOND},
                   {{"us"}, 1},
                   {{NULL}, 0}},
    3650 * G_TIME_SPAN_DAY,
};

bool hg_bad_value(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, format, arguments));
    va_end(arguments);
    return false;
}

bool hg_refuse(GError **error, const char *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *shown = hg_printable(text);

    return hg_bad_value(error, "'%s' %s", shown, problem);
}

bool hg_check_name(const char *text, GError **error)
{
    /* A path need not be UTF-8. */
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        if (g_unichar_iscntrl(g_utf8_get_char(at)))
            return hg_refuse(error, text, "holds a control character. Remove it.");
    }
    return true;
}

/* 0 unless `text` starts with a space, or with something invisible such as a byte order mark. */
static size_t space_length(const char *text)
{
    gunichar first = g_utf8_get_char_validated(text, -1);
    bool is_space = g_unichar_isspace(first) || g_unichar_type(first) == G_UNICODE_FORMAT;

    return is_space ? (size_t)g_unichar_to_utf8(first, NULL) : 0;
}

char *hg_trim(const char *text)
{
    while (space_length(text))
        text += space_length(text);

    const char *end = text;
    for (const char *at = text; *at;) {
        size_t space = space_length(at);
        at += space ? space : 1;
        if (!space)
            end = at;
    }
    return g_strndup(text, end - text);
}

GStrv hg_split_list(const char *text)
{
    g_auto(GStrv) parts = g_strsplit_set(text, ",;\n", -1);
    g_autoptr(GStrvBuilder) items = g_strv_builder_new();

    for (char **part = parts; *part; part++) {
        g_autofree char *item = hg_trim(*part);
        if (*item)
            g_strv_builder_add(items, item);
    }
    return g_strv_builder_end(items);
}

/* Insertions, deletions, substitutions and swaps of neighbours. */
static unsigned edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
    unsigned cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};

    for (size_t i = 0; i <= a_len; i++) {
        for (size_t j = 0; j <= b_len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (unsigned)(i + j);
                continue;
            }
            unsigned best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_len][b_len];
}

const char *hg_nearest_name(const char *text, const char *const *names)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);
    size_t len = strlen(lower);
    if (len > LONGEST_NAME)
        return NULL;

    const char *nearest = NULL;
    unsigned least = (unsigned)MIN(len / 3, 4) + 1;
    for (const char *const *name = names; *name; name++) {
        unsigned distance = edit_distance(lower, len, *name, MIN(strlen(*name), LONGEST_NAME));
        if (distance < least) {
            least = distance;
            nearest = *name;
        }
    }
    /* A name that was cut short, or lost its prefix. */
    for (const char *const *name = names; *name && !nearest && len >= 4; name++) {
        if (g_str_has_prefix(*name, lower) || g_str_has_suffix(*name, lower))
            nearest = *name;
    }
    return nearest;
}

int hg_parse_choice(const char *text, const char *const *choices, GError **error)
{
    g_autofree char *word = g_strdelimit(hg_trim(text), "_", '-');
    g_autoptr(GString) list = g_string_new(NULL);

    for (int i = 0; choices[i]; i++) {
        if (g_ascii_strcasecmp(word, choices[i]) == 0)
            return i;
        if (i > 0)
            g_string_append(list, choices[i + 1] ? ", " : " or ");
        g_string_append(list, choices[i]);
    }
    hg_refuse(error, text, "is not a choice. Use %s.", list->str);
    return -1;
}

bool hg_parse_switch(const char *text, bool *on, GError **error)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    int index = hg_parse_choice(text, words, NULL);

    if (index < 0)
        return hg_refuse(error, text, "is neither true nor false.");
    *on = index % 2;
    return true;
}

bool hg_parse_count(const char *text, unsigned least, unsigned most, unsigned *count, GError **error)
{
    g_autofree char *digits = hg_trim(text);
    guint64 number = 0;

    if (!g_ascii_string_to_unsigned(digits, 10, least, most, &number, NULL))
        return hg_refuse(error, text, "is not a whole number from %u to %u, in digits alone.", least, most);
    *count = (unsigned)number;
    return true;
}

static char *quantity_text(const Quantity *quantity, uint64_t amount)
{
    for (const Unit *unit = quantity->units; amount && unit->factor; unit++) {
        if (unit->names[0] && amount % unit->factor == 0)
            return g_strdup_printf("%" G_GUINT64_FORMAT "%s", amount / unit->factor, unit->names[0]);
    }
    return g_strdup("0");
}

static uint64_t factor_of(const Quantity *quantity, const char *name)
{
    for (const Unit *unit = quantity->units; unit->factor; unit++) {
        for (size_t i = 0; i < G_N_ELEMENTS(unit->names); i++) {
            if (unit->names[i] && g_ascii_strcasecmp(name, unit->names[i]) == 0)
                return unit->factor;
        }
    }
    return 0;
}

static bool parse_quantity(const Quantity *quantity, const char *text, int64_t *amount, GError **error)
{
    g_autofree char *trimmed = hg_trim(text);
    g_autofree char *digits = g_strndup(trimmed, strspn(trimmed, "0123456789."));
    g_autofree char *unit = hg_trim(trimmed + strlen(digits));
    char *end = NULL;
    double number = g_ascii_strtod(digits, &end);
    bool is_number = *digits && !*end;
    uint64_t factor = number == 0 && !*unit ? 1 : factor_of(quantity, unit);

    if (is_number && !factor && !*unit)
        return hg_refuse(error, text, "needs a unit, as in %s.", quantity->examples);
    if (!is_number || !factor)
        return hg_refuse(error, text, "is not %s. Write it like %s.", quantity->noun, quantity->examples);
    if (factor == 1 && strchr(digits, '.') && number != 0)
        return hg_refuse(error, text, "cannot have a fraction. Write it like %s.", quantity->examples);
    if (number * (double)factor > (double)quantity->most)
        return hg_refuse(error, text, "is too large.");
    double rounded = number * (double)factor + 0.5;
    *amount = (int64_t)rounded;
    return true;
}

bool hg_parse_size(const char *text, size_t *size, GError **error)
{
    int64_t amount = 0;
    bool is_size = parse_quantity(&sizes, text, &amount, error);

    *size = (size_t)amount;
    return is_size;
}

bool hg_parse_duration(const char *text, int64_t *duration, GError **error)
{
    return parse_quantity(&durations, text, duration, error);
}

char *hg_size_text(size_t size)
{
    return quantity_text(&sizes, size);
}

char *hg_duration_text(int64_t duration)
{
    return quantity_text(&durations, (uint64_t)duration);
}

static bool is_ipv6(const char *host)
{
    g_autofree char *without_zone = g_strndup(host, strcspn(host, "%"));
    const char *zone = host + strlen(without_zone);
    struct in6_addr address;

    return inet_pton(AF_INET6, without_zone, &address) == 1 && !zone[strspn(zone, "%" HOST_CHARACTERS)];
}

static bool is_host(const char *host)
{
    struct in_addr address;

    if (!host[strspn(host, "0123456789.")])
        return inet_pton(AF_INET, host, &address) == 1;
    return !host[strspn(host, HOST_CHARACTERS)];
}

/* Cuts `text` in place. Returns what is wrong with it, or NULL. GIO's parser would take ::1:9083, 9083 and
 * a:1 b:2 for hosts, and a:http for a port. */
static const char *split_endpoint(char *text, const char **host, const char **port)
{
    if (g_ascii_strncasecmp(text, "thrift://", strlen("thrift://")) == 0)
        text += strlen("thrift://");
    if (strstr(text, "://"))
        return "the only scheme is thrift://";
    if (g_str_has_suffix(text, "/"))
        text[strlen(text) - 1] = '\0';

    char *close = strchr(text, ']');
    if (text[0] == '[' && close && (close[1] == ':' || !close[1])) {
        *close = '\0';
        *host = text + 1;
        *port = close[1] ? close + 2 : NULL;
        return is_ipv6(*host) ? NULL : "only an IPv6 address goes in brackets";
    }
    if (strpbrk(text, " \t,"))
        return "it holds a space or comma. Commas separate the items of a list";
    char *colon = strchr(text, ':');
    if (colon != strrchr(text, ':'))
        return "it has several colons. IPv6 goes in brackets, as in [::1]:9083";
    if (colon)
        *colon = '\0';
    bool only_port = !colon && *text && !text[strspn(text, G_CSET_DIGITS)];
    *host = only_port ? "" : text;
    *port = only_port ? text : NULL;
    if (colon)
        *port = colon + 1;
    if (g_str_equal(*host, "*"))
        *host = "0.0.0.0";
    return !**host || is_host(*host) ? NULL : "its host is no name or IP address";
}

bool hg_parse_endpoint(const char *text, const char *default_host, uint16_t default_port,
                       HgEndpoint *endpoint, GError **error)
{
    g_autofree char *copy = hg_trim(text);
    const char *host = "";
    const char *port = NULL;
    const char *problem = split_endpoint(copy, &host, &port);
    unsigned number = default_port;

    if (!problem && !*host && !default_host)
        problem = "it needs a host, as in metastore:9083";
    if (!problem && !port && !default_port)
        problem = "it needs a port, as in 127.0.0.1:9085";
    /* Port 0 lets the kernel choose, which only makes sense for listening. */
    if (!problem && port && !hg_parse_count(port, default_host ? 0 : 1, UINT16_MAX, &number, NULL))
        problem = "the port must be a number from 1 to 65535";
    if (problem)
        return hg_refuse(error, text, "is not an address: %s.", problem);
    *endpoint = (HgEndpoint){g_strdup(*host ? host : default_host), (uint16_t)number};
    return true;
}

GArray *hg_parse_endpoints(const char *text, GError **error)
{
    g_auto(GStrv) items = hg_split_list(text);
    g_autoptr(GArray) endpoints = hg_endpoints_new();

    if (!items[0]) {
        hg_bad_value(error, "no address is given. Write it like metastore:9083.");
        return NULL;
    }
    for (char **item = items; *item; item++) {
        HgEndpoint endpoint = {NULL, 0};
        if (!hg_parse_endpoint(*item, NULL, HG_METASTORE_PORT, &endpoint, error))
            return NULL;
        if (hg_endpoints_contain(endpoints, &endpoint))
            g_free(endpoint.host);
        else
            g_array_append_val(endpoints, endpoint);
    }
    return g_steal_pointer(&endpoints);
}

GArray *hg_parse_networks(const char *text, GError **error)
{
    g_auto(GStrv) items = hg_split_list(text);
    g_autoptr(GArray) networks = g_array_new(FALSE, TRUE, sizeof(HgNetwork));

    for (char **item = items; *item; item++) {
        HgNetwork network;
        if (!hg_network_parse(*item, &network)) {
            hg_refuse(error, *item, "is not a network. Write it like 10.1.0.0/16, 10.1.2.3 or fd00::/8.");
            return NULL;
        }
        g_array_append_val(networks, network);
    }
    return g_steal_pointer(&networks);
}

char *hg_networks_text(const GArray *networks)
{
    GString *out = g_string_new(NULL);

    for (guint i = 0; networks && i < networks->len; i++) {
        const HgNetwork *network = &g_array_index(networks, HgNetwork, i);
        HgAddress address = hg_address_of_ip(network->ip, sizeof(network->ip), 0);
        char text[HG_ADDRESS_TEXT_MAX];
        g_string_append_printf(out, "%s%s/%u", i ? ", " : "", hg_address_ip_text(&address, text),
                               network->bits - (hg_address_is_ipv4(&address) ? IPV4_PREFIX_BITS : 0));
    }
    return g_string_free(out, FALSE);
}
