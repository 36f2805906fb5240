#include "proxy/cluster/zk_session.h"

#include "base/log.h"
#include "proxy/cluster/discovery.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RENEWALS_PER_TIMEOUT 6
#define RETRY_DELAY (100 * G_TIME_SPAN_MILLISECOND)
#define DIGEST_USER "hms-guard"
#define COMPLAINT "cluster: ZooKeeper at "

/* A call to a silent ZooKeeper lasts most of the session's time-out, and one that waits for DNS has no end.
 */
#define STOP_PATIENCE (3 * G_TIME_SPAN_SECOND)

/* What the thread has to do. Each includes those before it. */
typedef enum {
    WORK_NONE,
    WORK_PUBLISH,
    WORK_FOLLOW,
    WORK_REFRESH,
} Work;

struct HgZkSession {
    HgConfig *config;
    char **passwords;
    char *self;
    HgJournal *journal;
    GThread *thread;
    int news;
    HgWakeup wakeup;
    HgClusterView read; /* the loop's own */

    GMutex lock; /* for the members down to `published` */
    GCond changed;
    Work wanted;
    HgLeaving leaving;
    bool stopping;
    bool has_ended;
    int64_t unread_since; /* when the oldest view that the loop has not read was published; or 0 */
    bool loop_hangs;      /* until it reads again */
    HgClusterView published;

    /* The thread's own. */
    HgElection election;
    int64_t last_contact;
    int64_t twin_due;        /* when another member with this guard's address is worth a warning; or 0 */
    int64_t refused_at;      /* when ZooKeeper last closed the session for want of SASL; 0 once it has not */
    uint64_t namespace_term; /* the last term in which register-namespace was locked */
    bool has_complained;
    int journal_result; /* of the last exchange */
};

static void clear_view(HgClusterView *view)
{
    g_clear_pointer(&view->members, g_ptr_array_unref);
    g_clear_pointer(&view->discovered, g_ptr_array_unref);
    g_clear_pointer(&view->secret, g_bytes_unref);
}

static void copy_view(HgClusterView *to, const HgClusterView *from)
{
    clear_view(to);
    *to = *from;
    g_ptr_array_ref(to->members);
    if (to->discovered)
        g_ptr_array_ref(to->discovered);
    if (to->secret)
        g_bytes_ref(to->secret);
}

/* Under the lock. */
static void wake(HgZkSession *session, Work work)
{
    session->wanted = MAX(session->wanted, work);
    g_cond_broadcast(&session->changed);
}

static void on_zookeeper_event(zhandle_t *handle G_GNUC_UNUSED, int type, int state G_GNUC_UNUSED,
                               const char *path, void *data)
{
    HgZkSession *session = data;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);
    bool journal_moved = type != ZOO_DELETED_EVENT && g_strcmp0(path, session->election.tree.changes) == 0;

    wake(session, journal_moved ? WORK_FOLLOW : WORK_REFRESH);
}

/* The client library logs each attempt to connect. `complain` says what matters, once. */
static void on_zookeeper_message(const char *message G_GNUC_UNUSED)
{
}

/* The thread logs under the lock and not after a stop, since it may outlive the log. */
static void complain(HgZkSession *session, const char *problem)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);

    if (session->stopping)
        return;
    if (problem) {
        hg_log_failure(NULL, COMPLAINT "%s: %s", session->config->cluster, problem);
    } else if (session->has_complained) {
        hg_log_recovered(COMPLAINT);
        g_message(COMPLAINT "%s answers again", session->config->cluster);
    }
    session->has_complained = problem != NULL;
}

/* The server may grant a shorter session than was asked for. */
static int64_t session_timeout(const HgZkSession *session)
{
    const HgElection *election = &session->election;
    int64_t granted = election->prefix ? (int64_t)zoo_recv_timeout(election->tree.session) * 1000 : 0;

    return granted > 0 ? granted : session->config->cluster_session_timeout;
}

/* A node that an earlier run of this guard left behind expires. One that stays is another guard's. */
static void look_for_twin(HgZkSession *session)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);
    const GPtrArray *members = session->election.view.members;
    unsigned alike = 0;

    for (guint i = 0; i < members->len; i++)
        alike += strcmp(members->pdata[i], session->self) == 0;
    if (alike < 2 || !session->twin_due) {
        session->twin_due = hg_lease_clock() + 2 * session_timeout(session);
    } else if (!session->stopping && hg_lease_clock() > session->twin_due) {
        session->twin_due = HG_NEVER;
        g_warning("cluster: another member has this guard's address, %s, so neither can relay to the other. "
                  "Give each its own with cluster-advertise",
                  session->self);
    }
}

/* Hive's settings name a namespace without its leading slash. */
static char *path_of(const char *name)
{
    return name ? g_canonicalize_filename(name, "/") : NULL;
}

static int refresh_discovery(HgZkSession *session, bool standing)
{
    g_autofree char *theirs = path_of(session->config->discover_namespace);
    g_autofree char *ours = path_of(session->config->register_namespace);
    zhandle_t *handle = session->election.tree.session;
    HgClusterView *view = &session->election.view;
    int result = theirs ? hg_discovery_list(handle, theirs, &view->discovered) : ZOK;

    if (result == ZOK && ours)
        result = hg_discovery_register(handle, ours, session->self, standing);
    if (result != ZOK || !ours || !standing || view->term <= session->namespace_term)
        return result;
    result = hg_discovery_lock(handle, ours, view->members);
    if (result == ZOK)
        session->namespace_term = view->term;
    return result;
}

/* The problem with a call on the nodes that `place` names, or NULL. */
static char *describe(int result, const char *place)
{
    switch (result) {
    case ZOK:
        return NULL;
    case ZCONNECTIONLOSS:
    case ZOPERATIONTIMEOUT:
        return g_strdup("no connection");
    case ZNOAUTH:
        return g_strdup_printf(
            "an ACL keeps the guard out of %s. Either cluster-password-file has none of the "
            "other guards' passwords, or that node or its parent is someone else's",
            place);
    case ZSESSIONCLOSEDREQUIRESASLAUTH:
        return g_strdup("it requires SASL, and the guard has only a password. Add digest to its "
                        "enforce.auth.schemes");
    case HG_ZK_EVICTING:
        return g_strdup_printf(
            "%s has members that joined with no password. The guard waits for them to leave, "
            "for up to a session time-out. Stop any guard of 0.1.0",
            place);
    case HG_ZK_SHARED:
        return g_strdup("register-namespace lists a server that is no member, so it stays open to anyone");
    default:
        return g_strdup_printf("cannot use %s: %s", place, zerror(result));
    }
}

static zhandle_t *begin_session(HgZkSession *session)
{
    int timeout = (int)MIN(session->config->cluster_session_timeout / 1000, G_MAXINT);

    session->last_contact = hg_lease_clock();
    session->twin_due = 0;
    zhandle_t *handle = zookeeper_init2(session->config->cluster, on_zookeeper_event, timeout, NULL, session,
                                        0, on_zookeeper_message);
    if (!handle) {
        complain(session, errno == EINVAL ? "this is not a list of HOST:PORT" : "cannot resolve its names");
        return NULL;
    }
    /* By default the library resolves its servers before each request, so slow DNS would cost the lease. It
     * still does before it connects. */
    zoo_set_servers_resolution_delay(handle, -1);
    for (char **password = session->passwords; *password; password++) {
        g_autofree char *login = g_strconcat(DIGEST_USER ":", *password, NULL);
        zoo_add_auth(handle, "digest", login, (int)strlen(login), NULL, NULL);
    }
    return handle;
}

/* Begins a session if there is none, and returns whether it can be used now. */
static bool reach(HgZkSession *session)
{
    HgElection *election = &session->election;
    HgZkTree *tree = &election->tree;
    int64_t timeout = session->config->cluster_session_timeout;
    int64_t now = hg_lease_clock();

    /* A server that has lost its data never tells the session that it has expired: it only refuses it. */
    if (tree->session &&
        (is_unrecoverable(tree->session) ||
         (zoo_state(tree->session) != ZOO_CONNECTED_STATE && now - session->last_contact > 5 * timeout))) {
        if (election->prefix && !session->refused_at)
            complain(session, "the session has expired");
        hg_election_end(election);
    }
    if (!tree->session &&
        (!session->refused_at || now - session->refused_at >= timeout / RENEWALS_PER_TIMEOUT))
        tree->session = begin_session(session);
    if (!tree->session)
        return false;
    if (zoo_state(tree->session) == ZOO_CONNECTED_STATE)
        return true;
    if (!session->refused_at && (election->prefix || hg_lease_clock() - session->last_contact > timeout / 2))
        complain(session, "no connection");
    return false;
}

/* One round of work on the journal. A leader that has read it to the end is its only writer. */
static int exchange(HgZkSession *session, bool follow)
{
    HgClusterView *view = &session->election.view;
    int result = ZOK;

    if (follow || session->journal_result < 0 || !view->term || view->informed != view->term)
        result = hg_journal_follow(session->journal, &session->election.tree);
    if (result == ZOK && view->term) {
        view->informed = view->term;
        result = hg_journal_publish(session->journal, &session->election);
    }
    return session->journal_result = result;
}

static int step_down(HgZkSession *session, HgLeaving leaving)
{
    while (session->election.view.term && exchange(session, false) == HG_ZK_MORE)
        continue;
    return hg_election_leave(&session->election, leaving == HG_DRAINED);
}

static void refresh(HgZkSession *session, HgLeaving leaving)
{
    HgElection *election = &session->election;

    election->view.refreshes++;
    election->view.connected = false;
    if (!reach(session))
        return;
    session->last_contact = hg_lease_clock();
    if (!election->prefix)
        hg_election_begin(election, session->self);

    const char *place = NULL;
    int result = hg_zk_tree_secure(&election->tree, &place);
    if (result == ZOK && leaving >= HG_HANDED_OVER)
        result = step_down(session, leaving);
    if (result == ZOK)
        result = hg_election_refresh(election, leaving == HG_STAYING);
    if (result == ZOK) {
        election->view.connected = true;
        look_for_twin(session);
        place = "the discovery namespaces";
        result = refresh_discovery(session, leaving == HG_STAYING);
    }
    if (result == ZOK && session->journal_result < 0 && exchange(session, true) < 0) {
        place = election->tree.changes;
        result = session->journal_result;
    }
    if (result == ZCONNECTIONLOSS && session->refused_at)
        return;
    session->refused_at = 0;
    if (result == ZSESSIONCLOSEDREQUIRESASLAUTH) {
        /* The library would connect again at once, and be refused again. */
        hg_election_end(election);
        session->refused_at = hg_lease_clock();
    }
    g_autofree char *problem = describe(result, place);
    complain(session, problem);
}

/* Closing does not wait for the server, so the node is deleted first, for the successor to start at once. */
static void leave(HgZkSession *session, HgLeaving leaving)
{
    if (session->election.view.connected)
        step_down(session, leaving);
    session->election.view.connected = false;
    hg_election_end(&session->election);
}

/* The library keeps the session alive from threads of its own, so ZooKeeper cannot see that the loop hangs.
 * After a whole time-out, the lease that the loop last read has run out. The published one is taken back
 * here, under the lock and before the node goes, so that the loop has none whenever it wakes. */
static bool loop_hangs(HgZkSession *session)
{
    if (session->unread_since && hg_lease_clock() - session->unread_since > session_timeout(session)) {
        session->loop_hangs = true;
        session->published.term = 0;
        session->published.connected = false;
    }
    return session->loop_hangs;
}

/* It logs last, since the loop may hang with the log's lock. */
static void resign(HgZkSession *session)
{
    if (!session->election.tree.session)
        return;
    leave(session, HG_HANDED_OVER);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);
    if (!session->stopping)
        g_warning("cluster: the event loop has not run for a session time-out, so this guard has left the "
                  "cluster. It joins again if the loop wakes; restart it to free its own clients");
}

/* One round, which gives up the lock meanwhile. Returns when the next refresh is due. */
static int64_t work(HgZkSession *session, int64_t due)
{
    HgLeaving leaving = session->leaving;
    bool hangs = loop_hangs(session);
    Work wanted = g_get_monotonic_time() >= due ? WORK_REFRESH : session->wanted;

    session->wanted = WORK_NONE;
    g_mutex_unlock(&session->lock);
    if (hangs)
        resign(session);
    else if (wanted == WORK_REFRESH)
        refresh(session, leaving);
    if (wanted == WORK_REFRESH)
        due = g_get_monotonic_time() + session_timeout(session) / RENEWALS_PER_TIMEOUT;
    int result = session->election.view.connected ? exchange(session, wanted >= WORK_FOLLOW) : ZOK;
    /* A node has gone, or the term has. A refresh finds out which. */
    if (result == ZNONODE || result == ZBADVERSION)
        due = MIN(due, g_get_monotonic_time() + RETRY_DELAY);
    g_mutex_lock(&session->lock);
    if (result == HG_ZK_MORE)
        wake(session, WORK_PUBLISH);
    return due;
}

static gpointer run(gpointer data)
{
    HgZkSession *session = data;

    g_mutex_lock(&session->lock);
    for (int64_t due = 0; !session->stopping;) {
        due = work(session, due);
        copy_view(&session->published, &session->election.view);
        if (!session->unread_since)
            session->unread_since = hg_lease_clock();
        eventfd_write(session->news, 1);
        while (!session->wanted && g_cond_wait_until(&session->changed, &session->lock, due))
            continue;
    }
    HgLeaving leaving = session->leaving;
    g_mutex_unlock(&session->lock);

    leave(session, leaving);

    g_mutex_lock(&session->lock);
    session->has_ended = true;
    g_cond_broadcast(&session->changed);
    g_mutex_unlock(&session->lock);
    return NULL;
}

HgZkSession *hg_zk_session_start(HgLoop *loop, HgConfig *config, char **passwords, const char *self,
                                 HgJournal *journal, void (*on_news)(void *data), void *data)
{
    HgZkSession *session = g_new0(HgZkSession, 1);
    g_autofree char *root = path_of(config->cluster_path);

    session->config = hg_config_ref(config);
    session->passwords = g_strdupv(passwords);
    session->self = g_strdup(self);
    session->journal = journal;
    session->news = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    hg_wakeup_init(&session->wakeup, loop, session->news, on_news, data);
    g_mutex_init(&session->lock);
    g_cond_init(&session->changed);
    hg_zk_tree_init(&session->election.tree, root);
    session->election.view.members = g_ptr_array_new();
    copy_view(&session->published, &session->election.view);
    session->thread = g_thread_new("zookeeper", run, session);
    return session;
}

const HgClusterView *hg_zk_session_read(HgZkSession *session)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);

    copy_view(&session->read, &session->published);
    session->unread_since = 0;
    if (session->loop_hangs)
        wake(session, WORK_REFRESH);
    session->loop_hangs = false;
    return &session->read;
}

void hg_zk_session_exchange(HgZkSession *session)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);

    wake(session, WORK_PUBLISH);
}

void hg_zk_session_leave(HgZkSession *session, HgLeaving leaving)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);

    session->leaving = MAX(session->leaving, leaving);
    wake(session, WORK_REFRESH);
}

static bool ends_in_time(HgZkSession *session)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&session->lock);
    int64_t deadline = g_get_monotonic_time() + STOP_PATIENCE;

    session->stopping = true;
    wake(session, WORK_REFRESH);
    while (!session->has_ended && g_cond_wait_until(&session->changed, &session->lock, deadline))
        continue;
    return session->has_ended;
}

void hg_zk_session_stop(HgZkSession *session)
{
    hg_wakeup_clear(&session->wakeup);
    if (!ends_in_time(session)) {
        g_warning("cluster: ZooKeeper at %s does not answer, so this guard stays a member until its session "
                  "expires",
                  session->config->cluster);
        g_thread_unref(session->thread);
        return;
    }
    g_thread_join(session->thread);
    clear_view(&session->election.view);
    clear_view(&session->published);
    clear_view(&session->read);
    g_mutex_clear(&session->lock);
    g_cond_clear(&session->changed);
    close(session->news);
    hg_journal_free(session->journal);
    hg_zk_tree_clear(&session->election.tree);
    g_strfreev(session->passwords);
    g_free(session->self);
    hg_config_unref(session->config);
    g_free(session);
}
