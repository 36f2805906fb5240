/* What a capture held for each server port, and which of those ports are a metastore's. */
#pragma once

#include "thrift/message.h"

typedef struct {
    uint64_t connections;
    uint64_t joined_late; /* connections that began before the capture */
    uint64_t encrypted;   /* connections */
    uint64_t unreadable;  /* connections that could not be parsed */
    uint64_t too_new;     /* connections that a guard captured in a later format */
    uint64_t calls;
    uint64_t replies;
    uint64_t gaps;
    uint64_t missing_bytes; /* in the gaps */
    uint64_t skipped_bytes; /* captured, between a gap or a late start and the next call */
} HgTraffic;

typedef struct HgPorts HgPorts;

HgPorts *hg_ports_new(void);
void hg_ports_free(HgPorts *ports);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgPorts, hg_ports_free)

/* Whether a call shows that its server is a metastore, rather than another Thrift service. */
bool hg_call_is_for_metastore(const HgHeader *call);

void hg_ports_mark(HgPorts *ports, uint16_t port);
bool hg_ports_is_marked(const HgPorts *ports, uint16_t port);

/* Adds one connection's counts. `problem` says why it was encrypted or unreadable, or is NULL. */
void hg_ports_add(HgPorts *ports, uint16_t port, const HgTraffic *traffic, const char *problem);

/* The sum over the metastore's ports, or over all others. */
HgTraffic hg_ports_total(const HgPorts *ports, bool marked);

/* The first such problem of an encrypted, or of an unreadable connection among them; NULL if there is none.
 */
const char *hg_ports_problem(const HgPorts *ports, bool marked, bool encrypted);

/* Those ports as text, busiest first, such as "9083, 443 and 12 more"; NULL if there is none. */
char *hg_ports_list(const HgPorts *ports, bool marked);
