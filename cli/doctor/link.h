/* Typed calls: the generated client, with a remote as its transport. Thrift C GLib has no time-outs, trusts
 * declared lengths and recurses, so it is handed only whole replies that the guard's own decoder has
 * accepted, and no exceptions. Its calls need no GError, since the link says how each has gone. */
#pragma once

#include "cli/remote.h"

#include <hms_metastore.h>

typedef struct {
    ThriftTransport parent;
    HmsMetastoreIf *client;
    GError *failure;        /* of the connection. No call is sent after it */
    const HgMessage *reply; /* to the last call; NULL after a failure */
    GString *problem;       /* why the last call failed, if it did */

    const HgRemote *remote;
    GByteArray *call;
    HgSlice unread; /* of the reply */
} HgDoctorLink;

HgDoctorLink *hg_link_open(const HgRemote *remote);
void hg_link_close(HgDoctorLink *link);
