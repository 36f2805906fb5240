/* A command's connection to a metastore, or to a guard in front of one, and its options for that. */
#pragma once

#include "cli/command.h"
#include "net/client.h"
#include "proxy/config.h"
#include "thrift/writer.h"

/* It starts zeroed. */
typedef struct {
    HgConfig *config;
    HgTls *tls;
    char *principal;
    HgClientLimits limits;

    /* Of the last attempt to connect. */
    char *address;         /* HOST:PORT */
    HgDialOptions options; /* they have TLS if the server speaks that, also after an error */
    HgDialect dialect;
    HgClient *client;
} HgRemote;

void hg_remote_clear(HgRemote *remote);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HgRemote, hg_remote_clear)

/* As hg_command_parse. Beside `options`, it takes --timeout, --kerberos-principal and serve's settings whose
 * names begin with "upstream-tls-"; with `upstream`, that setting too. */
GStrv hg_remote_parse(HgRemote *remote, const HgCommand *command, const GOptionEntry *options, bool upstream,
                      int argc, char **argv, GError **error);

/* Leaves the last server, and finds out what this one speaks. From here on, errors are HgClient's. Make no
 * call after one: it would go on a new connection, perhaps to another peer, and without the user. */
bool hg_remote_connect(HgRemote *remote, const HgEndpoint *endpoint, GError **error);

/* Takes a bare `message` over. Returns the reply, which may be an exception and lasts until the next call, or
 * NULL. */
const HgMessage *hg_remote_call(const HgRemote *remote, GBytes *message, GError **error);

/* A call whose arguments are written next, and ended by hg_write_end. */
HgWriter hg_remote_begin_call(const HgRemote *remote, const char *method);

/* Names the operator, to the server and the audit log. A server that takes no such call acts as itself. */
bool hg_remote_introduce(const HgRemote *remote, GError **error);

/* Calls for tables in the database of `name` as they are stored, in the form that the server has. */
const HgMessage *hg_remote_read_tables(const HgRemote *remote, const HgName *name, const HgSlice *tables,
                                       size_t count, GError **error);
