#include "cli/persistence.h"

#include "base/log.h"
#include "base/text.h"
#include "net/timer.h"
#include "rules/ledger/ledger.h"

/* A hung disk delays the start by this much, or by audit-wait if that is longer. */
#define START_PATIENCE HG_MILLISECONDS(1500)
#define CLOSE_TIMEOUT HG_MILLISECONDS(5000)

struct HgPersistence {
    HgSessionContext *context;
    HgSessions *sessions;
    HgLedger *ledger;
    HgStore *store;
    char *folder; /* printable */
    HgWakeup progress;
    HgTimer stall_timer;
    HgTimer linger_timer;
    HgStoreState state;
    int64_t writes_from; /* a steady time, or HG_NEVER */
    bool handed_over;
};

/* systemd may give a guard its sockets in another order, and for all of a host's addresses in another family.
 */
static char *name_of(const GArray *addresses)
{
    char *first = NULL;

    for (guint i = 0; i < addresses->len; i++) {
        const HgAddress *address = &g_array_index(addresses, HgAddress, i);
        char ip[HG_ADDRESS_TEXT_MAX];
        hg_address_ip_text(address, ip);
        bool any = g_str_equal(ip, "0.0.0.0") || g_str_equal(ip, "::");
        g_autofree char *name = g_strdup_printf("%s-%u", any ? "any" : ip, address->port);
        if (!first || strcmp(name, first) < 0) {
            g_free(first);
            first = g_steal_pointer(&name);
        }
    }
    return first;
}

/* Hosts may share a home folder, and all listen on 0.0.0.0. */
static char *choose_folder(const HgConfig *config, const GArray *addresses)
{
    g_autofree char *name = name_of(addresses);
    const char *listed = g_getenv("STATE_DIRECTORY");
    g_autofree char *systemd = listed ? g_strndup(listed, strcspn(listed, ":")) : NULL;

    if (config->state_dir || (systemd && *systemd))
        return g_build_filename(config->state_dir ? config->state_dir : systemd, name, NULL);
    return g_build_filename(g_get_user_state_dir(), "hms-guard", g_get_host_name(), name, NULL);
}

/* A timer that is too early does no harm, and moving it for each job would cost more. */
static void watch_for_stall(HgPersistence *persistence)
{
    int64_t due =
        hg_time_after(hg_store_awaited_since(persistence->store), persistence->context->config->audit_wait);

    hg_timer_set(&persistence->stall_timer, MIN(due, persistence->stall_timer.deadline));
}

static uint64_t save(GBytes *change, unsigned flags, void *data)
{
    HgPersistence *persistence = data;
    uint64_t sequence = hg_store_save(persistence->store, change);

    if (persistence->context->cluster)
        hg_cluster_publish(persistence->context->cluster, hg_slice_of_bytes(change), flags);
    watch_for_stall(persistence);
    return sequence;
}

static uint64_t load(const HgName *name, void *data)
{
    HgPersistence *persistence = data;
    uint64_t sequence = hg_store_load(persistence->store, name);

    watch_for_stall(persistence);
    return sequence;
}

static bool is_settled(uint64_t sequence, void *data)
{
    return hg_store_is_settled(((HgPersistence *)data)->store, sequence);
}

static bool is_shared(uint64_t *mark, void *data)
{
    const HgCluster *cluster = ((HgPersistence *)data)->context->cluster;

    return !cluster || hg_cluster_publication(cluster, mark) != HG_PUBLICATION_PENDING;
}

static void on_loaded(uint64_t sequence, GBytes *loaded, void *data)
{
    const HgPersistence *persistence = data;

    if (!hg_ledger_take_loaded(persistence->ledger, sequence, loaded))
        hg_log_failure(NULL, "the store in %s has a corrupt row, which counts as forgotten",
                       persistence->folder);
}

static void open_for_writes(void *data)
{
    HgPersistence *persistence = data;

    persistence->writes_from = 0;
    hg_engine_retry_writes(persistence->context->engine);
}

/* 0 is at once. */
static void let_writes_begin(HgPersistence *persistence, int64_t time)
{
    persistence->writes_from = time;
    hg_timer_set(&persistence->linger_timer, time);
}

static int64_t end_of_linger(const HgPersistence *persistence)
{
    int64_t duration = persistence->context->config->policy->fence_linger;

    return duration ? hg_time_after(g_get_monotonic_time(), duration) : 0;
}

/* Without a store, nothing says how the last guard stopped. */
static void follow_state(HgPersistence *persistence)
{
    HgStoreStatus status = hg_store_status(persistence->store);
    HgStoreState before = persistence->state;

    persistence->state = status.state;
    if (status.state == before || persistence->handed_over)
        return;
    if (status.state == HG_STORE_WAITING) {
        g_message("another guard owns the store in %s, so writes wait until it has stopped",
                  persistence->folder);
        let_writes_begin(persistence, HG_NEVER);
        return;
    }
    if (status.state == HG_STORE_OPEN && before != HG_STORE_STARTING)
        g_message("this guard now owns the store in %s", persistence->folder);
    if (before == HG_STORE_OPEN || before == HG_STORE_FAILED)
        return;
    if (status.state == HG_STORE_OPEN && !status.follows_orderly_stop)
        g_message("the last guard did not stop in good order, so writes wait for fence-linger");
    let_writes_begin(persistence, status.follows_orderly_stop ? 0 : end_of_linger(persistence));
}

/* While another guard owns the store, nobody knows how far that will have followed the leader. */
void hg_persistence_join_cluster(HgPersistence *persistence)
{
    if (persistence->context->cluster && persistence->state != HG_STORE_WAITING)
        hg_cluster_share(persistence->context->cluster, persistence->store);
}

void hg_persistence_resume(HgPersistence *persistence)
{
    hg_engine_resume_calls(persistence->context->engine);
    hg_sessions_resume_deliveries(persistence->sessions);
}

static void on_progress(void *data)
{
    HgPersistence *persistence = data;
    const HgSessionContext *context = persistence->context;

    hg_store_collect(persistence->store);
    follow_state(persistence);
    hg_persistence_join_cluster(persistence);
    if (context->loop->now.steady >=
        hg_time_after(hg_store_awaited_since(persistence->store), context->config->audit_wait))
        hg_store_set_stalled(persistence->store, true);
    watch_for_stall(persistence);
    hg_persistence_resume(persistence);
}

/* Returns false if the guard must not start. */
static bool meet_failure(const HgPersistence *persistence, const GError *failure, GError **error)
{
    bool newer = failure->code == HG_STORE_ERROR_NEWER;

    if (newer || (persistence->context->config->state_dir && failure->code != HG_STORE_ERROR_FULL)) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED, "cannot open the store in %s: %s. %s.",
                    persistence->folder, failure->message,
                    newer ? "Run that version, or move the folder away to start with an empty store"
                          : "Set state-dir to a directory that this user may write");
        return false;
    }
    g_warning("the store in %s cannot be opened: %s. The guard remembers only in memory, and writes wait for "
              "fence-linger after each start. Set state-dir to a directory that has room and can be written",
              persistence->folder, failure->message);
    return true;
}

HgPersistence *hg_persistence_start(HgSessionContext *context, HgSessions *sessions, const GArray *addresses,
                                    GError **error)
{
    const HgConfig *config = context->config;
    g_autofree char *folder = choose_folder(config, addresses);
    HgPersistence *persistence = g_new(HgPersistence, 1);

    *persistence = (HgPersistence){context, sessions, hg_engine_ledger(context->engine),
                                   hg_store_new(folder, config->state_size, on_loaded, persistence),
                                   .folder = hg_printable(folder)};
    hg_wakeup_init(&persistence->progress, context->loop, hg_store_progress_fd(persistence->store),
                   on_progress, persistence);
    hg_timer_init_ticking(&persistence->stall_timer, context->loop, on_progress, persistence);
    hg_timer_init_ticking(&persistence->linger_timer, context->loop, open_for_writes, persistence);
    hg_ledger_attach(persistence->ledger, &(HgBacking){save, load, is_settled, is_shared, persistence});

    g_autoptr(GError) failure =
        hg_store_await_start(persistence->store, MAX(START_PATIENCE, config->audit_wait));
    if (failure && !meet_failure(persistence, failure, error)) {
        hg_persistence_free(persistence, false);
        return NULL;
    }
    let_writes_begin(persistence, end_of_linger(persistence));
    follow_state(persistence);
    if (persistence->state == HG_STORE_STARTING)
        g_warning("the store in %s has not opened yet, so the guard starts without it. Is its disk stalled?",
                  persistence->folder);
    return persistence;
}

HgStore *hg_persistence_store(const HgPersistence *persistence)
{
    return persistence->store;
}

bool hg_persistence_may_write(const HgPersistence *persistence)
{
    return !persistence->handed_over && persistence->writes_from == 0;
}

void hg_persistence_hand_over(HgPersistence *persistence, bool orderly)
{
    hg_ledger_save(persistence->ledger);
    /* What an earlier guard left in a server may still be there. */
    hg_store_hand_over(persistence->store, orderly && hg_persistence_may_write(persistence));
    persistence->handed_over = true;
}

void hg_persistence_free(HgPersistence *persistence, bool orderly)
{
    hg_persistence_hand_over(persistence, orderly);
    hg_wakeup_clear(&persistence->progress);
    hg_timer_clear(&persistence->stall_timer);
    hg_timer_clear(&persistence->linger_timer);
    hg_store_free(persistence->store, CLOSE_TIMEOUT);
    g_free(persistence->folder);
    g_free(persistence);
}
