/* One running guard: makes its parts, connects them to each other, and takes them down in order. */
#pragma once

#include "cli/persistence.h"
#include "net/listener.h"
#include "proxy/admin/admin.h"
#include "proxy/session/session.h"
#include "proxy/usage/meter.h"

typedef struct {
    HgSessionContext parts; /* it owns them */
    HgSessions *sessions;
    HgPersistence *persistence; /* NULL until it starts, and so before any call */
    HgMeter *meter;             /* likewise */
    HgListener *listener;       /* NULL unless it accepts connections */
    GArray *listening;          /* HgAddress */
    GStrv passwords;            /* the cluster's */
    HgAdmin *admin;             /* or NULL */

    HgTime started;
    bool draining;
    uint64_t slow_calls;
    uint64_t reloads;
    uint64_t failed_reloads;
} HgGuard;

/* Opens the audit log, the capture and the TLS files. It listens on nothing yet. */
HgGuard *hg_guard_new(HgConfig *config, GError **error);

/* Cuts the sessions that are left, leaves the cluster, and flushes the audit log and the capture. */
void hg_guard_free(HgGuard *guard);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgGuard, hg_guard_free)

/* Opens the admin port, listens on systemd's sockets or else on the configured address, opens the
 * store, and joins the cluster. */
bool hg_guard_start(HgGuard *guard, GError **error);

/* Swaps in a new configuration. On an error nothing has changed. */
bool hg_guard_configure(HgGuard *guard, HgConfig *config, GError **error);
