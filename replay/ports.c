#include "replay/ports.h"

#define MAX_LISTED 5

typedef struct {
    uint16_t number;
    bool marked;
    HgTraffic traffic;
    char *problems[2]; /* by whether the connection was encrypted */
} Port;

struct HgPorts {
    GPtrArray *list; /* in the order of their appearance */
    Port *by_number[UINT16_MAX + 1];
};

static void free_port(gpointer data)
{
    Port *port = data;
    g_free(port->problems[false]);
    g_free(port->problems[true]);
    g_free(port);
}

HgPorts *hg_ports_new(void)
{
    HgPorts *ports = g_new0(HgPorts, 1);
    ports->list = g_ptr_array_new_with_free_func(free_port);
    return ports;
}

void hg_ports_free(HgPorts *ports)
{
    if (!ports)
        return;
    g_ptr_array_unref(ports->list);
    g_free(ports);
}

bool hg_call_is_for_metastore(const HgHeader *call)
{
    /* The rest of the catalogue, such as shutdown and getOption, is common to many services. */
    return hg_method_is_known(call->method) &&
           (call->method->kind != HG_METHOD_OTHER || strchr(call->method->name, '_'));
}

static Port *get_port(HgPorts *ports, uint16_t number)
{
    if (!ports->by_number[number]) {
        ports->by_number[number] = g_new0(Port, 1);
        ports->by_number[number]->number = number;
        g_ptr_array_add(ports->list, ports->by_number[number]);
    }
    return ports->by_number[number];
}

void hg_ports_mark(HgPorts *ports, uint16_t port)
{
    get_port(ports, port)->marked = true;
}

bool hg_ports_is_marked(const HgPorts *ports, uint16_t port)
{
    return ports->by_number[port] && ports->by_number[port]->marked;
}

static void add_traffic(HgTraffic *sum, const HgTraffic *more)
{
    sum->connections += more->connections;
    sum->joined_late += more->joined_late;
    sum->encrypted += more->encrypted;
    sum->unreadable += more->unreadable;
    sum->too_new += more->too_new;
    sum->calls += more->calls;
    sum->replies += more->replies;
    sum->gaps += more->gaps;
    sum->missing_bytes += more->missing_bytes;
    sum->skipped_bytes += more->skipped_bytes;
}

void hg_ports_add(HgPorts *ports, uint16_t port, const HgTraffic *traffic, const char *problem)
{
    Port *entry = get_port(ports, port);
    add_traffic(&entry->traffic, traffic);
    if (!entry->problems[traffic->encrypted > 0])
        entry->problems[traffic->encrypted > 0] = g_strdup(problem);
}

HgTraffic hg_ports_total(const HgPorts *ports, bool marked)
{
    HgTraffic sum = {0};
    for (guint i = 0; i < ports->list->len; i++) {
        const Port *port = ports->list->pdata[i];
        if (port->marked == marked)
            add_traffic(&sum, &port->traffic);
    }
    return sum;
}

const char *hg_ports_problem(const HgPorts *ports, bool marked, bool encrypted)
{
    for (guint i = 0; i < ports->list->len; i++) {
        const Port *port = ports->list->pdata[i];
        if (port->marked == marked && port->problems[encrypted])
            return port->problems[encrypted];
    }
    return NULL;
}

static int busiest_first(gconstpointer a, gconstpointer b)
{
    uint64_t one = (*(Port *const *)a)->traffic.connections;
    uint64_t other = (*(Port *const *)b)->traffic.connections;
    return (one < other) - (one > other);
}

char *hg_ports_list(const HgPorts *ports, bool marked)
{
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    for (guint i = 0; i < ports->list->len; i++) {
        Port *port = ports->list->pdata[i];
        if (port->marked == marked && port->traffic.connections > 0)
            g_ptr_array_add(chosen, port);
    }
    if (chosen->len == 0)
        return NULL;
    g_ptr_array_sort(chosen, busiest_first);
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < MIN(chosen->len, MAX_LISTED); i++)
        g_string_append_printf(text, "%s%u", i ? ", " : "", ((const Port *)chosen->pdata[i])->number);
    if (chosen->len > MAX_LISTED)
        g_string_append_printf(text, " and %u more", chosen->len - MAX_LISTED);
    return g_string_free(text, FALSE);
}
