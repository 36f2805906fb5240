/* The process round a guard: its flags, its signals, its log, and what it tells systemd. */
#include "base/log.h"
#include "cli/command.h"
#include "cli/load.h"
#include "cli/settings.h"
#include "cli/stop.h"
#include "net/timer.h"

#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static const struct {
    const char *name;
    const char *title;
    const char *help;
} topics[HG_TOPIC_COUNT] = {
    [HG_TOPIC_MAIN] = {"main", "", ""},
    [HG_TOPIC_RULES] = {"rules", "Rules:", "Show the settings of the rules, the fence and the ledger"},
    [HG_TOPIC_CONNECTIONS] = {"connections", "Connections:", "Show the limits and time-outs"},
    [HG_TOPIC_LOGS] = {"logs", "Logs:", "Show the settings of the logs and captures"},
    [HG_TOPIC_TLS] = {"tls", "TLS:", "Show the TLS settings"},
    [HG_TOPIC_CLUSTER] = {"cluster", "Cluster:", "Show the cluster's settings"},
};

typedef struct {
    const HgConfigSources *sources;
    HgGuard *guard;
    HgStop *stop; /* once it has begun */
    HgTimer watchdog_timer;
    HgTimer log_timer;
} Daemon;

static bool names_a_metastore(const HgConfig *config, GError **error)
{
    if (hg_config_names_metastore(config))
        return true;
    hg_command_misuse(&hg_serve_command, error, "no metastore is named. Give --upstream HOST:PORT");
    return false;
}

/* The logs are reopened whatever the configuration says, or a typo in it would break their rotation. */
static void reload(const Daemon *daemon)
{
    HgGuard *guard = daemon->guard;
    g_autoptr(HgConfig) running = hg_config_ref(guard->parts.config);
    g_autoptr(GError) error = NULL;

    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" G_GINT64_FORMAT, guard->parts.loop->now.steady);
    hg_spool_reopen(guard->parts.audit);
    if (guard->parts.capture)
        hg_capture_reopen(guard->parts.capture);

    g_autoptr(HgConfig) config = hg_config_reload(daemon->sources, running, &error);
    if (config && names_a_metastore(config, &error) && hg_guard_configure(guard, config, &error)) {
        g_autofree char *changes = hg_config_changes(running, config);
        guard->reloads++;
        g_message("reloaded the configuration, and changed %s", *changes ? changes : "no setting");
    } else {
        g_auto(GStrv) problems = g_strsplit(error->message, "\n", -1);
        guard->failed_reloads++;
        for (char **problem = problems; *problem; problem++)
            g_warning("reload failed, and the configuration is unchanged: %s", *problem);
    }
    sd_notify(false, "READY=1");
}

static void on_signal(evutil_socket_t number, short what G_GNUC_UNUSED, void *data)
{
    Daemon *daemon = data;
    HgGuard *guard = daemon->guard;
    HgLoop *loop = guard->parts.loop;

    hg_loop_begin_tick(loop);
    if (number == SIGHUP && !guard->draining) {
        reload(daemon);
    } else if (!guard->draining) {
        sd_notify(false, "STOPPING=1");
        daemon->stop = hg_stop_begin(guard);
    } else if (number == SIGINT) {
        event_base_loopbreak(loop->base);
    }
    hg_loop_end_tick(loop);
}

/* From the loop, so that it stops when that hangs. */
static void feed_watchdog(void *timer)
{
    uint64_t patience = 0;

    if (sd_watchdog_enabled(false, &patience) <= 0)
        return;
    sd_notify(false, "WATCHDOG=1");
    hg_timer_set_after(timer, (int64_t)(patience / 3));
}

static void log_counts(void *timer)
{
    hg_log_counts();
    hg_timer_set_after(timer, HG_LOG_COUNT_INTERVAL);
}

static void raise_file_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Until SIGTERM or SIGINT, and the calls in flight have drained. Returns false if it could not start. */
static bool serve(Daemon *daemon, GError **error)
{
    struct event_base *base = daemon->guard->parts.loop->base;
    struct event *signals[] = {evsignal_new(base, SIGHUP, on_signal, daemon),
                               evsignal_new(base, SIGINT, on_signal, daemon),
                               evsignal_new(base, SIGTERM, on_signal, daemon)};

    hg_timer_init(&daemon->watchdog_timer, base, feed_watchdog, &daemon->watchdog_timer);
    hg_timer_init(&daemon->log_timer, base, log_counts, &daemon->log_timer);
    /* libevent puts this back when it lets go, as it does for SIGHUP. So only SIGINT can cut the last flush
     * short. */
    (void)signal(SIGTERM, SIG_IGN);
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        evsignal_add(signals[i], NULL);
    bool started = hg_guard_start(daemon->guard, error);
    if (started) {
        sd_notify(false, "READY=1");
        feed_watchdog(&daemon->watchdog_timer);
        log_counts(&daemon->log_timer);
        event_base_dispatch(base);
    }
    g_clear_pointer(&daemon->stop, hg_stop_free);
    hg_timer_clear(&daemon->watchdog_timer);
    hg_timer_clear(&daemon->log_timer);
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        event_free(signals[i]);
    return started;
}

static HgExit run_daemon(const HgConfigSources *sources, GError **error)
{
    g_autoptr(HgConfig) config = hg_config_load(sources, error);

    if (!config || !names_a_metastore(config, error))
        return HG_EXIT_TROUBLE;
    if (!config->listen.host && sd_listen_fds(false) <= 0)
        return hg_command_misuse(&hg_serve_command, error,
                                 "there is nowhere to listen. Give --listen HOST:PORT");
    (void)signal(SIGHUP, SIG_IGN);
    /* These two become plain write errors, on every thread. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    raise_file_limit();

    hg_log_start();
    Daemon daemon = {.sources = sources, .guard = hg_guard_new(config, error)};
    bool served = daemon.guard && serve(&daemon, error);
    g_clear_pointer(&daemon.guard, hg_guard_free);
    hg_log_stop();
    return served ? HG_EXIT_OK : HG_EXIT_TROUBLE;
}

static HgExit run(int argc, char **argv, GError **error)
{
    g_autofree char *file = NULL;
    const GOptionEntry options[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, (void *)&file,
         "Read settings from this file; variables and flags override it", "FILE"},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GStrvBuilder) given = g_strv_builder_new();
    GOptionGroup *groups[HG_TOPIC_COUNT];
    for (HgTopic topic = 0; topic < HG_TOPIC_COUNT; topic++)
        groups[topic] =
            g_option_group_new(topics[topic].name, topics[topic].title, topics[topic].help, given, NULL);
    for (const HgSetting *setting = hg_settings(); setting->name; setting++)
        hg_setting_add_flag(setting, groups[setting->topic]);
    g_option_group_add_entries(groups[HG_TOPIC_MAIN], options);

    g_auto(GStrv) operands =
        hg_command_parse_groups(&hg_serve_command, groups, HG_TOPIC_COUNT, argc, argv, error);
    if (!operands)
        return HG_EXIT_TROUBLE;
    if (operands[0])
        return hg_command_misuse(
            &hg_serve_command, error,
            "'%s' belongs to no option. A file goes after --config, and a list takes commas", operands[0]);
    g_auto(GStrv) flags = g_strv_builder_end(given);
    return run_daemon(&(HgConfigSources){hg_config_path(file, environ), environ, flags}, error);
}

const HgCommand hg_serve_command = {
    .name = "serve",
    .usage = "--listen HOST:PORT --upstream HOST:PORT[,...]",
    .summary = "Guard a metastore: relay its calls, and stop those that would undo a commit.",
    .examples = "  hms-guard serve --listen 0.0.0.0:9084 --upstream metastore:9083 --audit audit.jsonl\n"
                "  hms-guard serve --listen :9084 --upstream thrift://a:9083,thrift://b:9083 --mode shadow\n"
                "  hms-guard serve --config hms-guard.conf --upstream-tls --restore=false\n"
                "  HMS_GUARD_ADMIN=9085 hms-guard serve --config /etc/hms-guard/hms-guard.conf\n",
    .run = run,
};
