/* Puts captured segments back into the two byte streams of each TCP connection, in bounded memory.
 *
 * Events come in the order in which they must have happened: bytes come before any that acknowledge them,
 * even where the capture has them the other way round. For that, they trail the input by up to
 * HG_TCP_LOOKAHEAD segments. A hole is a gap once the receiver has acknowledged past it; until then a
 * retransmission may still fill it.
 *
 * A connection that was captured more than once, also under other addresses, is one connection here. */
#pragma once

#include "audit/capture/segment.h"

#define HG_TCP_LOOKAHEAD 512

#define HG_SIDE_UNKNOWN (-1)

typedef struct HgTcp HgTcp;

/* A side is an index into `ends`. It names the stream that this end sends. */
typedef struct {
    HgAddress ends[2]; /* each as that end knows itself, if the capture shows it before NAT */
    int client;        /* a side, or HG_SIDE_UNKNOWN */
    bool from_start;   /* the capture has the handshake */
    bool by_guard;     /* it is in a guard's own capture */
} HgTcpPeers;

/* `connection` is what `open` returned. Each one is closed exactly once. */
typedef struct {
    void (*tick)(void *data, int64_t time); /* the time of the events that follow */
    void *(*open)(void *data, const HgTcpPeers *peers);
    void (*bytes)(void *connection, int side, HgSlice bytes);
    void (*gap)(void *connection, int side, uint64_t size); /* `size` is 0 if it is unknown */
    void (*note)(void *connection, HgSlice text);
    void (*hang_up)(void *connection, int side); /* FIN or RST */
    void (*close)(void *connection);
    /* A segment from nearer to that side has shown its address, which may be one from before NAT. */
    void (*readdress)(void *connection, int side, const HgAddress *address);
} HgTcpHooks;

/* What the capture held more than once. */
typedef struct {
    uint64_t segments; /* with data that another had brought: copies and retransmissions */
    int64_t lag;       /* the longest that a copy of a handshake came after the connection's start */
} HgTcpRepeats;

/* `hooks` must outlive the result. */
HgTcp *hg_tcp_new(const HgTcpHooks *hooks, void *data);

/* Takes the capture's next segment. */
void hg_tcp_add(HgTcp *tcp, const HgSegment *segment);

/* Whether the segments that have been read ahead show that some connection's next bytes are missing, where
 * `matters` says so of that stream. Hooks may call this. */
bool hg_tcp_foresees_gap(const HgTcp *tcp, bool (*matters)(void *connection, int side));

/* The capture is over: delivers what is left, closes all connections, and frees. */
HgTcpRepeats hg_tcp_finish(HgTcp *tcp);
