#include "proxy/pool.h"

#include "base/log.h"
#include "net/timer.h"

/* These count in health intervals. The back-off starts at a quarter of one, and doubles. */
enum {
    BACK_OFF_MAX = 6,
    /* A server that wants credentials logs each connection that brings none. */
    SECURED_PERIOD = 12,
};

#define STRIKES_MAX 5

struct HgPool {
    struct event_base *base;
    const char *noun;
    HgDialOptions options;
    GPtrArray *upstreams;
    bool may_call; /* shadow mode sends no call of its own */
    HgTimer check_timer;
    int64_t check_interval; /* 0 without a schedule */
    int64_t next_resolve;
    bool health_shown;
};

struct HgFailover {
    HgConnection *connection;
    GPtrArray *candidates;
    HgUpstream *upstream; /* the one being tried. It counts the connection already, so that a burst spreads */
    HgDial *dial;
    char *problem;
};

static void clear_upstream(gpointer data)
{
    HgUpstream *upstream = data;

    g_assert(upstream->connections == 0);
    g_clear_pointer(&upstream->check, hg_client_free);
    g_clear_pointer(&upstream->probe, hg_client_free);
    g_clear_pointer(&upstream->knock, hg_client_free);
    hg_host_unref(upstream->host);
    g_free(upstream->text);
}

static void unref_upstream(gpointer upstream)
{
    g_rc_box_release_full(upstream, clear_upstream);
}

void hg_upstream_release(HgUpstream *upstream)
{
    upstream->connections--;
    unref_upstream(upstream);
}

static bool is_checked(const HgPool *pool)
{
    return pool->check_interval && (pool->upstreams->len > 1 || pool->health_shown);
}

static bool takes_calls_from_anyone(HgDialect dialect)
{
    HgEnvelope envelope = dialect.envelope;

    return envelope != HG_ENVELOPE_SASL && envelope != HG_ENVELOPE_HTTP && envelope != HG_ENVELOPE_TLS;
}

static void check_at(HgUpstream *upstream, int64_t time)
{
    HgPool *pool = upstream->pool;

    upstream->next_check = time;
    if (is_checked(pool))
        hg_timer_set(&pool->check_timer, MIN(time, pool->check_timer.deadline));
}

static void check_in_due_course(HgUpstream *upstream)
{
    int64_t period = takes_calls_from_anyone(upstream->dialect) ? 1 : SECURED_PERIOD;

    check_at(upstream, g_get_monotonic_time() + period * upstream->pool->check_interval);
}

/* Counts a strike, and returns how long to leave the server alone. While all are down the guard is not ready,
 * and may get no client that would find one back. */
static int64_t back_off(HgUpstream *upstream)
{
    const HgPool *pool = upstream->pool;
    int64_t longest = pool->check_interval * (hg_pool_is_healthy(pool) ? BACK_OFF_MAX : 1);
    int64_t delay = pool->check_interval / 4 << upstream->strikes;

    upstream->strikes = MIN(upstream->strikes + 1, STRIKES_MAX);
    return MIN(delay, longest);
}

static void set_up(HgUpstream *upstream)
{
    if (!upstream->healthy) {
        g_autofree char *kinds = g_strdup_printf("%s %s is down", upstream->pool->noun, upstream->text);
        hg_log_recovered(kinds);
        g_message("%s %s is up", upstream->pool->noun, upstream->text);
    }
    upstream->healthy = true;
    upstream->doubted = false;
    check_in_due_course(upstream);
}

static void set_down(HgUpstream *upstream, const char *problem)
{
    hg_log_failure(NULL, "%s %s is down: %s", upstream->pool->noun, upstream->text, problem);
    upstream->failures++;
    upstream->sasl_offer = 0; /* it may come back with another */
    /* A crowd of clients that fail together is one strike. */
    bool strikes = upstream->healthy || upstream->next_check == HG_NEVER;
    upstream->healthy = false;
    if (strikes)
        check_at(upstream, g_get_monotonic_time() + back_off(upstream));
}

void hg_upstream_note_answer(HgUpstream *upstream, HgSlice start)
{
    HgSniff sniff;

    if (hg_sniff(HG_TO_CLIENT, start, &sniff) && sniff.dialect.envelope == HG_ENVELOPE_UNKNOWN) {
        hg_upstream_doubt(upstream);
        return;
    }
    /* This decides the next check, and a session may not be able to read such a connection. */
    if (!takes_calls_from_anyone(sniff.dialect))
        upstream->dialect = sniff.dialect;
    g_clear_pointer(&upstream->knock, hg_client_free);
    upstream->strikes = 0;
    set_up(upstream);
}

void hg_upstream_doubt(HgUpstream *upstream)
{
    if (!upstream->healthy || upstream->doubted || !is_checked(upstream->pool))
        return;
    upstream->doubted = true;
    check_at(upstream, MAX(g_get_monotonic_time(), upstream->next_doubt));
    upstream->next_doubt = upstream->next_check + back_off(upstream);
}

static HgClient *new_checker(HgUpstream *upstream, HgClientDone done)
{
    const HgPool *pool = upstream->pool;
    HgClientLimits limits = {.timeout = pool->options.timeout};

    return hg_client_new(pool->base, upstream->host, &pool->options, limits, done, upstream);
}

/* Returns whether the check has failed, and then notes that. */
static bool note_failure(HgUpstream *upstream, const GError *error)
{
    if (g_error_matches(error, HG_CLIENT_ERROR, HG_CLIENT_ERROR_NO_SOCKET))
        check_in_due_course(upstream);
    else if (error)
        set_down(upstream, error->message);
    return error != NULL;
}

static void on_dialled(const GError *error, void *data)
{
    HgUpstream *upstream = data;

    if (!note_failure(upstream, error)) {
        set_up(upstream);
        upstream->reached(upstream->reached_data);
    }
    g_clear_pointer(&upstream->check, hg_client_free);
}

void hg_upstream_check(HgUpstream *upstream, void (*reached)(void *data), void *data)
{
    if (upstream->check)
        return;
    upstream->reached = reached;
    upstream->reached_data = data;
    upstream->check = new_checker(upstream, on_dialled);
    hg_client_connect(upstream->check);
}

static void on_probed(const GError *error, void *data)
{
    HgUpstream *upstream = data;

    upstream->dialect = hg_client_dialect(upstream->probe);
    upstream->dialect_time = g_get_monotonic_time();
    if (!note_failure(upstream, error)) {
        upstream->strikes = 0;
        set_up(upstream);
    }
    g_clear_pointer(&upstream->probe, hg_client_free);
}

void hg_upstream_probe(HgUpstream *upstream)
{
    g_clear_pointer(&upstream->knock, hg_client_free);
    upstream->next_check = HG_NEVER;
    if (upstream->probe)
        return;
    upstream->probe = new_checker(upstream, on_probed);
    hg_client_probe(upstream->probe, upstream->dialect);
}

/* A knock shows less than an answer. So it keeps the strikes, and outweighs no trouble that came meanwhile.
 */
static void on_knocked(const GError *error, void *data)
{
    HgUpstream *upstream = data;

    if (!note_failure(upstream, error) && upstream->next_check == HG_NEVER)
        set_up(upstream);
    g_clear_pointer(&upstream->knock, hg_client_free);
}

/* The first check is a knock. By the next a client has usually shown the dialect, which spares the server's
 * log the wrong tries of a probe. */
static void start_check(HgUpstream *upstream)
{
    if (upstream->pool->may_call && upstream->next_check && takes_calls_from_anyone(upstream->dialect)) {
        hg_upstream_probe(upstream);
        return;
    }
    upstream->next_check = HG_NEVER;
    if (upstream->knock)
        return;
    upstream->knock = new_checker(upstream, on_knocked);
    hg_client_knock(upstream->knock);
}

static void start_due_checks(void *data)
{
    HgPool *pool = data;
    int64_t now = g_get_monotonic_time();

    if (now >= pool->next_resolve) {
        hg_pool_resolve(pool);
        pool->next_resolve = now + pool->check_interval;
    }
    int64_t next = pool->next_resolve;
    for (guint i = 0; i < pool->upstreams->len && is_checked(pool); i++) {
        HgUpstream *upstream = pool->upstreams->pdata[i];
        if (now >= upstream->next_check)
            start_check(upstream);
        next = MIN(next, upstream->next_check);
    }
    hg_timer_set(&pool->check_timer, next);
}

HgPool *hg_pool_new(struct event_base *base, const char *noun)
{
    HgPool *pool = g_new0(HgPool, 1);

    pool->base = base;
    pool->noun = noun;
    pool->upstreams = g_ptr_array_new_with_free_func(unref_upstream);
    hg_timer_init(&pool->check_timer, base, start_due_checks, pool);
    return pool;
}

void hg_pool_free(HgPool *pool)
{
    hg_timer_clear(&pool->check_timer);
    g_ptr_array_unref(pool->upstreams);
    g_free(pool);
}

void hg_pool_configure(HgPool *pool, const HgConfig *config, const HgTls *tls, const GArray *own_addresses)
{
    pool->options = (HgDialOptions){
        .tls = tls,
        .timeout = config->connect_timeout,
        .timeout_name = "connect-timeout",
        .keepalive = config->keepalive,
        .own_addresses = own_addresses,
    };
    pool->may_call = config->policy->mode == HG_MODE_ENFORCE;
}

void hg_pool_schedule_checks(HgPool *pool, int64_t interval, bool shown)
{
    int64_t latest = g_get_monotonic_time() + interval;

    pool->check_interval = interval;
    pool->health_shown = shown;
    pool->next_resolve = 0;
    for (guint i = 0; i < pool->upstreams->len; i++) {
        HgUpstream *upstream = pool->upstreams->pdata[i];
        upstream->next_check = MIN(upstream->next_check, latest);
    }
    hg_timer_set_after(&pool->check_timer, 0);
}

static gboolean is_at(gconstpointer upstream, gconstpointer text)
{
    return g_ascii_strcasecmp(((const HgUpstream *)upstream)->text, text) == 0;
}

static HgUpstream *new_upstream(HgPool *pool, const HgEndpoint *endpoint)
{
    HgUpstream *upstream = g_rc_box_new0(HgUpstream);

    upstream->pool = pool;
    upstream->host = hg_host_new(endpoint->host, endpoint->port);
    upstream->text = hg_endpoint_text(endpoint);
    upstream->healthy = true;
    return upstream;
}

void hg_pool_set(HgPool *pool, const GArray *endpoints)
{
    g_autoptr(GPtrArray) old = pool->upstreams;

    pool->upstreams = g_ptr_array_new_with_free_func(unref_upstream);
    for (guint i = 0; i < endpoints->len; i++) {
        const HgEndpoint *endpoint = &g_array_index(endpoints, HgEndpoint, i);
        g_autofree char *text = hg_endpoint_text(endpoint);
        guint kept = 0;

        if (g_ptr_array_find_with_equal_func(old, text, is_at, &kept))
            g_ptr_array_add(pool->upstreams, g_ptr_array_steal_index(old, kept));
        else if (!g_ptr_array_find_with_equal_func(pool->upstreams, text, is_at, NULL))
            g_ptr_array_add(pool->upstreams, new_upstream(pool, endpoint));
    }
}

void hg_pool_resolve(HgPool *pool)
{
    for (guint i = 0; i < pool->upstreams->len; i++)
        hg_host_resolve(((HgUpstream *)pool->upstreams->pdata[i])->host);
}

const GPtrArray *hg_pool_upstreams(const HgPool *pool)
{
    return pool->upstreams;
}

static int compare_fitness(gconstpointer left, gconstpointer right)
{
    const HgUpstream *a = *(HgUpstream *const *)left;
    const HgUpstream *b = *(HgUpstream *const *)right;

    if (a->healthy != b->healthy)
        return a->healthy ? -1 : 1;
    if (a->healthy && a->doubted != b->doubted)
        return a->doubted ? 1 : -1;
    return (a->connections > b->connections) - (a->connections < b->connections);
}

GPtrArray *hg_pool_first(const HgPool *pool, guint count)
{
    GPtrArray *first = g_ptr_array_new_full(count, unref_upstream);

    for (guint i = 0; i < count; i++)
        g_ptr_array_add(first, g_rc_box_acquire(pool->upstreams->pdata[i]));
    return first;
}

GPtrArray *hg_pool_candidates(const HgPool *pool)
{
    GPtrArray *candidates = hg_pool_first(pool, pool->upstreams->len);

    g_ptr_array_sort(candidates, compare_fitness);
    return candidates;
}

bool hg_pool_is_healthy(const HgPool *pool)
{
    for (guint i = 0; i < pool->upstreams->len; i++) {
        if (((const HgUpstream *)pool->upstreams->pdata[i])->healthy)
            return true;
    }
    return false;
}

HgFailover *hg_failover_new(HgConnection *connection, GPtrArray *candidates)
{
    HgFailover *failover = g_new(HgFailover, 1);

    *failover = (HgFailover){.connection = connection, .candidates = candidates};
    return failover;
}

static void end_attempt(HgFailover *failover)
{
    g_clear_pointer(&failover->dial, hg_dial_free);
    g_clear_pointer(&failover->upstream, hg_upstream_release);
}

void hg_failover_free(HgFailover *failover)
{
    end_attempt(failover);
    g_ptr_array_unref(failover->candidates);
    g_free(failover->problem);
    g_free(failover);
}

HgDialResult hg_failover_continue(HgFailover *failover, HgUpstream **upstream)
{
    while (failover->dial || failover->candidates->len > 0) {
        if (!failover->dial) {
            HgUpstream *next = failover->upstream = g_ptr_array_steal_index(failover->candidates, 0);
            next->connections++;
            failover->dial =
                hg_dial_new(next->pool->base, failover->connection, next->host, &next->pool->options);
        }
        HgDialResult result = hg_dial_continue(failover->dial);
        if (result == HG_DIAL_CONNECTED) {
            *upstream = g_steal_pointer(&failover->upstream);
            if (!(*upstream)->pool->check_interval)
                set_up(*upstream);
        }
        if (result == HG_DIAL_CONNECTED || result == HG_DIAL_PENDING)
            return result;

        const char *problem = hg_dial_problem(failover->dial);
        if (result == HG_DIAL_FAILED)
            set_down(failover->upstream, problem);
        g_autofree char *earlier = failover->problem;
        failover->problem = g_strconcat(earlier ? earlier : "", earlier ? "; " : "", failover->upstream->text,
                                        ": ", problem, NULL);
        end_attempt(failover);
    }
    return HG_DIAL_FAILED;
}

const char *hg_failover_problem(const HgFailover *failover)
{
    return failover->problem ? failover->problem : "none is configured or discovered";
}
