#include "proxy/cluster/cluster.h"

#include "base/log.h"
#include "base/text.h"
#include "net/timer.h"
#include "proxy/cluster/roster.h"
#include "proxy/cluster/zk_session.h"

/* A guard that is unsure of the leader passes a connection to any member, which may pass it on once more. */
#define HOPS_MAX 2

/* A leader that refuses connections is probably draining. They wait this long for its successor, since reads
 * that a standby serves itself are not fenced. */
#define HAND_OVER_PATIENCE HG_MILLISECONDS(2000)

/* After a hand-over no write is in flight, but the standbys may still have such reads. */
#define HAND_OVER_GRACE HG_MILLISECONDS(250)

/* How long a call may go on through a guard that no longer leads, which may be frozen. */
#define EVICTION_DELAY HG_MILLISECONDS(2000)

struct HgCluster {
    HgLoop *loop;
    HgClusterHooks hooks;
    HgConfig *config;
    bool handed_over; /* it is stopping, and has given up its place */
    char *self;
    HgZkSession *zookeeper;
    const HgClusterView *view;
    HgTimer timer;
    HgPool *others; /* the other members, in their order */

    HgStore *store; /* NULL until it is shared, and after the hand-over */
    HgJournal *journal;
    HgProgress progress;
    uint64_t gaps;
    uint64_t stalls;

    HgRole role;  /* as last reviewed */
    char *leader; /* the last that was known */
    uint64_t leader_changes;
    uint64_t term;
    int64_t joining_until;
    int64_t grace_end;
    int64_t leader_changed_at; /* HG_NEVER once the former leader's connections have been cut */
    int64_t unreachable_since; /* 0 while the route works */
    bool has_stand_ins;        /* sessions that are served here only because the route did not */
};

const char *hg_role_name(HgRole role)
{
    static const char *const names[HG_ROLE_COUNT] = {
        [HG_ROLE_LEADERLESS] = "leaderless",
        [HG_ROLE_STANDBY] = "standby",
        [HG_ROLE_ELECTED] = "elected",
        [HG_ROLE_LEADER] = "leader",
    };
    return names[role];
}

static const char *first_member(const HgCluster *cluster)
{
    return cluster->view->members->len > 0 ? cluster->view->members->pdata[0] : NULL;
}

/* It reads the clock itself, since the process may have been paused since the tick began. */
static HgRole present_role(const HgCluster *cluster)
{
    const HgClusterView *view = cluster->view;
    const char *first = first_member(cluster);

    if (view->term && !cluster->handed_over && hg_lease_clock() < view->lease)
        return g_get_monotonic_time() < cluster->grace_end || view->informed != view->term ? HG_ROLE_ELECTED
                                                                                           : HG_ROLE_LEADER;
    /* A first node with this guard's own address is one that it left behind, and ZooKeeper will expire. */
    if (view->connected && first && strcmp(first, cluster->self) != 0)
        return HG_ROLE_STANDBY;
    return HG_ROLE_LEADERLESS;
}

static bool leads(HgRole role)
{
    return role == HG_ROLE_ELECTED || role == HG_ROLE_LEADER;
}

/* Whether changes that nobody waits for any longer are still to be published. */
static bool is_behind(const HgCluster *cluster)
{
    return cluster->progress.published < cluster->progress.given_up;
}

bool hg_cluster_may_write(const HgCluster *cluster)
{
    HgRole role = present_role(cluster);
    bool alone = role == HG_ROLE_LEADERLESS || (role == HG_ROLE_STANDBY && cluster->unreachable_since);

    if (role == HG_ROLE_LEADER)
        return !is_behind(cluster);
    return alone && cluster->config->cluster_judge_alone && !cluster->handed_over;
}

GPtrArray *hg_cluster_route(HgCluster *cluster, unsigned hops)
{
    guint others = hg_pool_upstreams(cluster->others)->len;
    HgRole role = present_role(cluster);
    bool unsure = role == HG_ROLE_LEADERLESS && (!cluster->view->connected || cluster->view->term);

    if (others > 0 && role == HG_ROLE_STANDBY && hops < HOPS_MAX)
        return hg_pool_first(cluster->others, 1);
    if (others > 0 && unsure && hops == 0)
        return hg_pool_first(cluster->others, others);
    cluster->has_stand_ins |= !leads(role);
    return NULL;
}

bool hg_cluster_note_route(HgCluster *cluster, bool reached)
{
    int64_t now = cluster->loop->now.steady;

    if (reached) {
        cluster->unreachable_since = 0;
        return false;
    }
    if (!cluster->unreachable_since)
        cluster->unreachable_since = now;
    if (now - cluster->unreachable_since < HAND_OVER_PATIENCE)
        return true;
    cluster->has_stand_ins = true;
    return false;
}

GBytes *hg_cluster_peer_token(const HgCluster *cluster, unsigned hops)
{
    return hg_peer_token_make(hg_slice_of_bytes(cluster->view->secret), (uint8_t)(hops + 1));
}

unsigned hg_cluster_admit(const HgCluster *cluster, HgSlice token)
{
    return hg_peer_token_read(hg_slice_of_bytes(cluster->view->secret), token);
}

bool hg_cluster_can_admit(const HgCluster *cluster)
{
    return cluster->view->secret != NULL;
}

static void report(const HgCluster *cluster, HgClusterEvent event)
{
    cluster->hooks.happened(event, cluster->hooks.data);
}

static void change_role(HgCluster *cluster, HgRole role, const char *leader)
{
    bool led = leads(cluster->role);
    g_autofree char *shown = hg_printable(leader ? leader : "not known");

    g_message("cluster: this guard is %s; the leader is %s", hg_role_name(role), shown);
    cluster->role = role;
    cluster->unreachable_since = 0;
    if (leader && g_strcmp0(leader, cluster->leader) != 0) {
        g_free(cluster->leader);
        cluster->leader = g_strdup(leader);
        cluster->leader_changes++;
    }
    if (leader && !(led && leads(role))) {
        report(cluster, HG_CLUSTER_LEADER_CHANGED);
        cluster->leader_changed_at = cluster->loop->now.steady;
    }
    if (role == HG_ROLE_STANDBY) {
        report(cluster, HG_CLUSTER_STANDING_BY);
        cluster->has_stand_ins = true;
    } else if (led && !leads(role)) {
        report(cluster, HG_CLUSTER_LEASE_LOST);
    }
}

static void on_leader_reached(void *cluster)
{
    hg_cluster_note_route(cluster, true);
}

/* A standby serves nothing itself for longer than it must. */
static void relieve_stand_ins(HgCluster *cluster)
{
    const GPtrArray *others = hg_pool_upstreams(cluster->others);

    if (cluster->unreachable_since && others->len > 0)
        hg_upstream_check(others->pdata[0], on_leader_reached, cluster);
    if (cluster->has_stand_ins && !cluster->unreachable_since) {
        cluster->has_stand_ins = false;
        report(cluster, HG_CLUSTER_LEADER_REACHABLE);
        cluster->progress.last_override = 0; /* none that was announced will be sent */
    }
}

/* Holds writes back for `duration` from now, and for no longer than the grace period. */
static void begin_grace(HgCluster *cluster, int64_t duration)
{
    cluster->grace_end =
        MAX(cluster->grace_end, cluster->loop->now.steady + MIN(duration, cluster->config->cluster_grace));
}

/* A leader that has handed over is alive, and may finish its reads. */
static int64_t eviction_time(const HgCluster *cluster)
{
    if (cluster->leader_changed_at == HG_NEVER)
        return HG_NEVER;
    return cluster->leader_changed_at +
           MAX(EVICTION_DELAY, cluster->view->handed_over ? cluster->config->drain_timeout : 0);
}

/* A silent ZooKeeper ends the lease before this. One that only refuses the changes does not. */
static int64_t stall_time(const HgCluster *cluster)
{
    const HgProgress *progress = &cluster->progress;

    if (progress->published >= progress->last_urgent)
        return HG_NEVER;
    int64_t since = progress->awaited_since;
    return hg_time_after(since, cluster->config->cluster_session_timeout);
}

static void give_up_if_stalled(HgCluster *cluster)
{
    if (!leads(cluster->role) || cluster->loop->now.steady >= stall_time(cluster))
        cluster->progress.given_up = cluster->progress.last_urgent;
}

static void schedule_review(HgCluster *cluster)
{
    int64_t now = cluster->loop->now.steady;
    int64_t next = eviction_time(cluster);

    if (stall_time(cluster) > now)
        next = MIN(next, stall_time(cluster));
    if (cluster->role == HG_ROLE_ELECTED && cluster->grace_end > now)
        next = MIN(next, cluster->grace_end);
    if (leads(cluster->role))
        next = MIN(next, now + cluster->view->lease - hg_lease_clock());
    hg_timer_set(&cluster->timer, next);
}

/* Brings the role up to date with the view and the clock, and reports what has changed. */
static void review(void *data)
{
    HgCluster *cluster = data;
    const HgClusterView *view = cluster->view;
    int64_t now = cluster->loop->now.steady;
    bool wrote = cluster->role == HG_ROLE_LEADER && !is_behind(cluster);

    if (view->term && view->term != cluster->term) {
        cluster->term = view->term;
        begin_grace(cluster, view->handed_over ? HAND_OVER_GRACE : HG_NEVER);
        report(cluster, HG_CLUSTER_TERM_BEGAN);
    } else if (!leads(cluster->role) && leads(present_role(cluster))) {
        /* The lease is back. Other members serve the connections that came meanwhile, with unfenced reads. */
        begin_grace(cluster, EVICTION_DELAY + HAND_OVER_GRACE);
    }
    HgRole role = present_role(cluster);
    const char *leader = role == HG_ROLE_LEADERLESS ? NULL : first_member(cluster);
    if (role != cluster->role || (leader && g_strcmp0(leader, cluster->leader) != 0))
        change_role(cluster, role, leader);
    if (role == HG_ROLE_STANDBY)
        relieve_stand_ins(cluster);
    if (now >= eviction_time(cluster)) {
        cluster->leader_changed_at = HG_NEVER;
        report(cluster, HG_CLUSTER_OLD_LEADER_OVERDUE);
    }
    give_up_if_stalled(cluster);
    if (wrote && !cluster->handed_over && is_behind(cluster)) {
        cluster->stalls++;
        hg_log_failure(NULL, "cluster: ZooKeeper has not taken this leader's changes, so writes pause");
    }
    report(cluster, HG_CLUSTER_REVIEWED);
    schedule_review(cluster);
}

static void take_changes(HgCluster *cluster)
{
    HgProgress *progress = &cluster->progress;
    HgJournalPosition before = progress->position;
    g_autoptr(GPtrArray) records = hg_journal_collect(cluster->journal, progress, cluster->loop->now.steady);

    if (!cluster->store)
        return;
    for (guint i = 0; i < records->len; i++) {
        HgSlice record = hg_slice_of_bytes(records->pdata[i]);
        if (record.len > 0 && hg_store_apply(cluster->store, record, HG_NO_SLICE))
            continue;
        hg_store_mark_gap(cluster->store);
        /* A store that has no position was in no cluster, so its gap is no news. */
        if (before.epoch) {
            cluster->gaps++;
            hg_log_failure(NULL, "cluster: this guard has missed some of the leader's changes, so it forgets "
                                 "the commits from before them, and cannot restore those");
        }
    }
    if (memcmp(&before, &progress->position, sizeof before) != 0)
        hg_store_apply(cluster->store, HG_NO_SLICE, (HgSlice){(char *)&progress->position, sizeof before});
    if (records->len == 0)
        return;
    report(cluster, HG_CLUSTER_STORE_CHANGED);
    /* The journal publishes nothing while records wait to be collected. */
    if (cluster->view->term)
        hg_zk_session_exchange(cluster->zookeeper);
}

static void take_addresses(HgCluster *cluster)
{
    g_autoptr(GArray) others = hg_roster_endpoints(cluster->view->members, cluster->self);

    hg_pool_set(cluster->others, others);
    if (cluster->unreachable_since)
        hg_pool_resolve(cluster->others);
    if (cluster->view->discovered) {
        g_autoptr(GArray) found = hg_roster_endpoints(cluster->view->discovered, cluster->self);
        cluster->hooks.discovered(found, cluster->hooks.data);
    }
}

/* The view comes first, so that all the changes which it counts on are taken. */
static void on_news(void *data)
{
    HgCluster *cluster = data;
    uint64_t refreshes = cluster->view->refreshes;

    cluster->view = hg_zk_session_read(cluster->zookeeper);
    take_changes(cluster);
    if (cluster->view->refreshes != refreshes)
        take_addresses(cluster);
    review(cluster);
}

char *hg_own_address(const HgConfig *config, HgEndpoint listen)
{
    if (config->cluster_advertise.host)
        return hg_endpoint_text(&config->cluster_advertise);
    if (!listen.host)
        return NULL;
    if (g_str_equal(listen.host, "0.0.0.0") || g_str_equal(listen.host, "::"))
        listen.host = (char *)g_get_host_name();
    return hg_endpoint_text(&listen);
}

void hg_cluster_configure(HgCluster *cluster, HgConfig *config)
{
    G_GNUC_UNUSED g_autoptr(HgConfig) old = cluster->config;

    cluster->config = hg_config_ref(config);
    /* Members get the client's own bytes, so no TLS is added. */
    hg_pool_configure(cluster->others, config, NULL, NULL);
}

HgCluster *hg_cluster_start(HgLoop *loop, HgConfig *config, char **passwords, const HgAddress *bound,
                            const HgClusterHooks *hooks)
{
    HgCluster *cluster = g_new0(HgCluster, 1);
    char ip[HG_ADDRESS_TEXT_MAX];

    hg_address_ip_text(bound, ip);
    cluster->loop = loop;
    cluster->hooks = *hooks;
    cluster->self = hg_own_address(config, (HgEndpoint){ip, bound->port});
    cluster->others = hg_pool_new(loop->base, "cluster: member");
    hg_cluster_configure(cluster, config);
    cluster->leader_changed_at = HG_NEVER;
    hg_timer_init_ticking(&cluster->timer, loop, review, cluster);
    cluster->journal = hg_journal_new();
    cluster->zookeeper = hg_zk_session_start(loop, cluster->config, passwords, cluster->self,
                                             cluster->journal, on_news, cluster);
    cluster->view = hg_zk_session_read(cluster->zookeeper);
    cluster->joining_until = cluster->loop->now.steady + HAND_OVER_PATIENCE;
    return cluster;
}

void hg_cluster_share(HgCluster *cluster, HgStore *store)
{
    if (cluster->store || cluster->handed_over)
        return;
    HgSlice position = hg_store_position(store);
    if (position.len == sizeof cluster->progress.position)
        memcpy(&cluster->progress.position, position.data, position.len);
    cluster->store = store;
    hg_journal_start(cluster->journal, cluster->progress.position);
    hg_zk_session_exchange(cluster->zookeeper);
}

void hg_cluster_publish(HgCluster *cluster, HgSlice change, unsigned flags)
{
    bool leading = leads(cluster->role);

    if (cluster->handed_over || (!leading && !(flags & HG_CHANGE_URGENT)) ||
        !hg_journal_add(cluster->journal, &cluster->progress, change, flags, cluster->loop->now.steady))
        return;
    give_up_if_stalled(cluster);
    if (leading) {
        hg_zk_session_exchange(cluster->zookeeper);
        schedule_review(cluster);
    }
}

HgPublication hg_cluster_publication(const HgCluster *cluster, uint64_t *mark)
{
    const HgProgress *progress = &cluster->progress;

    if (!*mark && progress->last_urgent > progress->published)
        *mark = progress->last_urgent;
    if (!*mark || (*mark > progress->dropped && *mark <= progress->published))
        return HG_PUBLICATION_DONE;
    if (*mark > MAX(progress->dropped, progress->given_up))
        return HG_PUBLICATION_PENDING;
    return cluster->config->cluster_judge_alone && !leads(cluster->role) ? HG_PUBLICATION_DONE
                                                                         : HG_PUBLICATION_FAILED;
}

bool hg_cluster_may_acknowledge(const HgCluster *cluster)
{
    return cluster->config->cluster_judge_alone || leads(present_role(cluster));
}

bool hg_cluster_is_joining(const HgCluster *cluster)
{
    return !cluster->view->secret && cluster->loop->now.steady < cluster->joining_until;
}

void hg_cluster_begin_leaving(HgCluster *cluster)
{
    hg_zk_session_leave(cluster->zookeeper, HG_WITHDRAWN);
}

static void give_up_place(HgCluster *cluster, bool drained)
{
    /* A leader that is still in its own grace period cannot vouch for its predecessor's calls. */
    bool vouches = drained && present_role(cluster) == HG_ROLE_LEADER;

    hg_zk_session_leave(cluster->zookeeper, vouches ? HG_DRAINED : HG_HANDED_OVER);
    cluster->handed_over = true;
    cluster->store = NULL;
}

void hg_cluster_hand_over(HgCluster *cluster)
{
    give_up_place(cluster, true);
}

void hg_cluster_free(HgCluster *cluster, bool drained)
{
    hg_timer_clear(&cluster->timer);
    give_up_place(cluster, drained);
    hg_zk_session_stop(cluster->zookeeper);
    hg_config_unref(cluster->config);
    hg_pool_free(cluster->others);
    g_free(cluster->leader);
    g_free(cluster->self);
    g_free(cluster);
}

const char *hg_cluster_last_leader(const HgCluster *cluster)
{
    return cluster->leader;
}

HgClusterStatus hg_cluster_status(const HgCluster *cluster)
{
    HgRole role = present_role(cluster);

    return (HgClusterStatus){
        .role = role,
        .connected = cluster->view->connected,
        .self = cluster->self,
        .leader = role == HG_ROLE_LEADERLESS ? NULL : first_member(cluster),
        .members = cluster->view->members,
        .leader_changes = cluster->leader_changes,
        .position = cluster->progress.position.offset,
        .gaps = cluster->gaps,
        .stalls = cluster->stalls,
        .left_out = cluster->progress.left_out,
    };
}
