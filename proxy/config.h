/* All that a running guard was told. Built once, then shared and never changed; a reload swaps it whole. */
#pragma once

#include "base/endpoint.h"
#include "net/tls/tls.h"
#include "rules/policy.h"

typedef struct HgConfig HgConfig;

/* Sizes are bytes and durations microseconds. Strings and endpoint hosts are NULL where unset. */
struct HgConfig {
    void (*clear)(HgConfig *config);
    HgPolicy *policy;

    HgEndpoint listen;
    GArray *upstreams; /* HgEndpoint; never NULL */
    HgEndpoint admin;
    char **admin_hosts;
    GArray *proxy_protocol_from; /* HgNetwork; never NULL */
    bool allow_unguarded;        /* relay connections that cannot be read, rather than refuse them */

    char *audit; /* NULL for standard output */
    size_t audit_buffer;
    int64_t audit_wait; /* how long a reply waits for its record to reach the file */
    char *capture;
    size_t capture_size;
    unsigned capture_files;

    char *state_dir; /* NULL for the default place */
    size_t state_size;

    HgTlsSettings tls;
    char *kerberos_keytab;

    size_t max_message;
    size_t max_held;
    unsigned max_depth;
    unsigned max_connections;
    int64_t stall_timeout; /* a half-sent call or an unfinished handshake */
    int64_t keepalive;
    int64_t connect_timeout;
    int64_t health_interval; /* between health checks, which also resolve names anew */
    int64_t slow_call;
    int64_t drain_timeout;

    char *cluster; /* ZooKeeper's connection string */
    char *cluster_password_file;
    char *cluster_path;
    HgEndpoint cluster_advertise; /* where other guards and discovering clients reach this one */
    int64_t cluster_session_timeout;
    int64_t cluster_grace;
    bool cluster_judge_alone; /* with no leader, judge locally rather than hold writes back */
    char *discover_namespace; /* where Hive's servers register */
    char *register_namespace; /* where the guard registers in the same form */
};

/* Zeroed, but for a default policy. `clear` frees the strings and arrays that the caller puts in. */
HgConfig *hg_config_new(void (*clear)(HgConfig *config));
HgConfig *hg_config_ref(HgConfig *config);
void hg_config_unref(HgConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgConfig, hg_config_unref)

/* Whether it lists any upstream, or has a cluster in which to discover them. */
static inline bool hg_config_names_metastore(const HgConfig *config)
{
    return config->upstreams->len > 0 || (config->cluster && config->discover_namespace);
}
