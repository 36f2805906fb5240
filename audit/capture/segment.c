#include "audit/capture/segment.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <xxhash.h>

enum {
    ETHERTYPE_NOTE = 0x88b5,
    ETHERTYPE_QINQ = 0x88a8,
    ETHERTYPE_OLD_QINQ = 0x9100,
    ETHERTYPE_BRIDGED = 0x6558, /* an Ethernet frame follows */
    PORT_VXLAN = 4789,
    PORT_LINUX_VXLAN = 8472,
    PORT_GENEVE = 6081,
    UDP_SIZE = 8,
    TUNNEL_SIZE = 8,        /* VXLAN's header, and Geneve's before its options */
    FINGERPRINT_SIZE = 512, /* no path cuts segments smaller */
    VLAN_TAG_SIZE = 4,
    IPV4_SIZE = 20,
    IPV6_SIZE = 40,
    TCP_SIZE = 20,
    NO_ETHERTYPE = -1,
    CLIENT_MAC_PREFIX = 0x06,
};

/* Both addresses are locally administered. */
static const uint8_t SERVER_MAC[ETH_ALEN] = {0x02, 'h', 'm', 's', 'g', 'd'};

typedef struct {
    int link;
    int ethertype_at; /* where there is none, the IP header's version decides */
    size_t size;
} Link;

static const Link LINKS[] = {
    {HG_LINK_ETHERNET, 12, ETH_HLEN},
    {113, 14, 16},          /* -i any */
    {276, 0, 20},           /* its second version */
    {0, NO_ETHERTYPE, 4},   /* BSD's loopback */
    {108, NO_ETHERTYPE, 4}, /* OpenBSD's */
    {101, NO_ETHERTYPE, 0}, /* raw IP */
    {12, NO_ETHERTYPE, 0},  /* the same in old files */
    {228, NO_ETHERTYPE, 0}, /* raw IPv4 */
    {229, NO_ETHERTYPE, 0}, /* raw IPv6 */
};

static const char *const SKIP_NAMES[HG_SKIP_COUNT] = {
    [HG_SKIP_LINK] = "of the link type",
    [HG_SKIP_NOT_IP] = "not IP (such as ARP)",
    [HG_SKIP_FRAGMENT] = "fragmented",
    [HG_SKIP_ICMP] = "ICMP",
    [HG_SKIP_UDP] = "UDP (no VXLAN or Geneve on their usual ports)",
    [HG_SKIP_GRE] = "GRE",
    [HG_SKIP_IPSEC] = "IPsec",
    [HG_SKIP_PROTOCOL] = "of another IP protocol",
    [HG_SKIP_HEADER] = "with a cut or damaged header",
};

/* The part of a packet that is still to be read. */
typedef struct {
    const uint8_t *at;
    size_t captured;
    size_t length; /* on the wire; at least `captured` */
} Rest;

static uint64_t read_number(const uint8_t *at, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | at[i];
    return number;
}

static bool skip(Rest *rest, size_t size)
{
    if (size > rest->captured)
        return false;
    *rest = (Rest){rest->at + size, rest->captured - size, rest->length - size};
    return true;
}

/* Cuts off the link's padding. With segmentation offload the length can be 0, which stands for all. */
static void limit(Rest *rest, size_t length)
{
    if (length == 0)
        return;
    rest->length = length;
    rest->captured = MIN(rest->captured, length);
}

static const Link *find_link(int link)
{
    for (size_t i = 0; i < G_N_ELEMENTS(LINKS); i++)
        if (LINKS[i].link == link)
            return &LINKS[i];
    return NULL;
}

bool hg_segment_reads_link(int link)
{
    return find_link(link) != NULL;
}

const char *hg_skip_name(HgSkip skip)
{
    return SKIP_NAMES[skip];
}

static void read_kind(const uint8_t *frame, HgSegment *segment)
{
    bool to_server = memcmp(frame, SERVER_MAC, ETH_ALEN) == 0;
    if (!to_server && memcmp(frame + ETH_ALEN, SERVER_MAC, ETH_ALEN) != 0)
        return;
    segment->kind = to_server ? HG_SEGMENT_CLIENT : HG_SEGMENT_SERVER;
    segment->tag = read_number(frame + (to_server ? ETH_ALEN : 0), ETH_ALEN);
}

static HgSkip expect_ip(uint64_t ethertype)
{
    return ethertype == ETHERTYPE_IP || ethertype == ETHERTYPE_IPV6 ? HG_SKIP_NONE : HG_SKIP_NOT_IP;
}

static HgSkip read_link(const Link *link, Rest *rest, HgSegment *segment)
{
    const uint8_t *frame = rest->at;
    if (!skip(rest, link->size))
        return HG_SKIP_HEADER;
    if (link->ethertype_at == NO_ETHERTYPE)
        return HG_SKIP_NONE;

    uint64_t type = read_number(frame + link->ethertype_at, 2);
    while (type == ETHERTYPE_VLAN || type == ETHERTYPE_QINQ || type == ETHERTYPE_OLD_QINQ) {
        if (!skip(rest, VLAN_TAG_SIZE))
            return HG_SKIP_HEADER;
        type = read_number(rest->at - 2, 2);
    }
    if (type == ETHERTYPE_NOTE && segment->kind == HG_SEGMENT_CLIENT) {
        segment->kind = HG_SEGMENT_NOTE;
        return HG_SKIP_NONE;
    }
    return expect_ip(type);
}

/* Fragments after the first have no TCP header. They are left out, and so show as a gap. */
static HgSkip read_ipv4(Rest *rest, HgSegment *segment, uint8_t *protocol)
{
    const uint8_t *ip = rest->at;
    if (rest->captured < IPV4_SIZE)
        return HG_SKIP_HEADER;
    if ((read_number(ip + 6, 2) & 0x1fff) != 0)
        return HG_SKIP_FRAGMENT;
    segment->hop_limit = ip[8];
    *protocol = ip[9];
    segment->source = hg_address_of_ip(ip + 12, 4, 0);
    segment->destination = hg_address_of_ip(ip + 16, 4, 0);
    limit(rest, read_number(ip + 2, 2));
    size_t size = (size_t)(ip[0] & 0x0f) * 4;
    return size >= IPV4_SIZE && skip(rest, size) ? HG_SKIP_NONE : HG_SKIP_HEADER;
}

/* The size of an IPv6 extension header, or 0 if `type` is none. */
static size_t extension_size(uint8_t type, const uint8_t *header)
{
    switch (type) {
    case IPPROTO_HOPOPTS:
    case IPPROTO_ROUTING:
    case IPPROTO_DSTOPTS:
    case IPPROTO_MH:
        return ((size_t)header[1] + 1) * 8;
    case IPPROTO_AH:
        return ((size_t)header[1] + 2) * 4;
    case IPPROTO_FRAGMENT:
        return 8;
    default:
        return 0;
    }
}

static HgSkip read_ipv6(Rest *rest, HgSegment *segment, uint8_t *protocol)
{
    const uint8_t *ip = rest->at;
    if (!skip(rest, IPV6_SIZE))
        return HG_SKIP_HEADER;
    *protocol = ip[6];
    segment->hop_limit = ip[7];
    segment->source = hg_address_of_ip(ip + 8, 16, 0);
    segment->destination = hg_address_of_ip(ip + 24, 16, 0);
    limit(rest, read_number(ip + 4, 2));
    for (size_t size; rest->captured >= 8 && (size = extension_size(*protocol, rest->at)) > 0;) {
        if (*protocol == IPPROTO_FRAGMENT && (read_number(rest->at + 2, 2) & 0xfff8) != 0)
            return HG_SKIP_FRAGMENT;
        *protocol = rest->at[0];
        if (!skip(rest, size))
            return HG_SKIP_HEADER;
    }
    return HG_SKIP_NONE;
}

/* Moves on to the IP packet inside VXLAN or Geneve. The network's number is ignored: some networks put the
 * sender's identity there, so it differs between a connection's directions. */
static HgSkip read_udp_tunnel(Rest *rest, HgSegment *segment)
{
    if (!skip(rest, UDP_SIZE))
        return HG_SKIP_HEADER;
    uint64_t port = read_number(rest->at - UDP_SIZE + 2, 2);
    if (port != PORT_VXLAN && port != PORT_LINUX_VXLAN && port != PORT_GENEVE)
        return HG_SKIP_UDP;
    const uint8_t *header = rest->at;
    if (!skip(rest, TUNNEL_SIZE) || (port == PORT_GENEVE && !skip(rest, (size_t)(header[0] & 0x3f) * 4)))
        return HG_SKIP_HEADER;
    uint64_t type = port == PORT_GENEVE ? read_number(header + 2, 2) : ETHERTYPE_BRIDGED;
    return type == ETHERTYPE_BRIDGED ? read_link(find_link(HG_LINK_ETHERNET), rest, segment)
                                     : expect_ip(type);
}

/* Moves on to the IP packet inside one of this protocol. */
static HgSkip read_tunnel(uint8_t protocol, Rest *rest, HgSegment *segment)
{
    switch (protocol) {
    case IPPROTO_IPIP:
    case IPPROTO_IPV6:
        return HG_SKIP_NONE;
    case IPPROTO_UDP:
        return read_udp_tunnel(rest, segment);
    case IPPROTO_ICMP:
    case IPPROTO_ICMPV6:
        return HG_SKIP_ICMP;
    case IPPROTO_GRE:
        return HG_SKIP_GRE;
    case IPPROTO_ESP:
    case IPPROTO_AH:
        return HG_SKIP_IPSEC;
    default:
        return HG_SKIP_PROTOCOL;
    }
}

static uint32_t read_timestamp(const uint8_t *options, size_t size)
{
    for (size_t at = 0; at + TCPOLEN_TIMESTAMP <= size && options[at] != TCPOPT_EOL;) {
        if (options[at] == TCPOPT_TIMESTAMP)
            return (uint32_t)read_number(options + at + 2, 4);
        at += options[at] == TCPOPT_NOP ? 1 : MAX(options[at + 1], 2);
    }
    return 0;
}

static HgSkip read_tcp(Rest *rest, HgSegment *segment)
{
    const uint8_t *tcp = rest->at;
    if (rest->captured < TCP_SIZE)
        return HG_SKIP_HEADER;
    size_t size = (size_t)(tcp[12] >> 4) * 4;
    if (size < TCP_SIZE || size > rest->length)
        return HG_SKIP_HEADER;
    segment->source.port = (uint16_t)read_number(tcp, 2);
    segment->destination.port = (uint16_t)read_number(tcp + 2, 2);
    segment->sequence = (uint32_t)read_number(tcp + 4, 4);
    segment->acknowledged = (uint32_t)read_number(tcp + 8, 4);
    segment->flags = tcp[13];
    size_t start = MIN(size, rest->captured);
    segment->timestamp = read_timestamp(tcp + TCP_SIZE, start - TCP_SIZE);
    segment->payload = (HgSlice){(const char *)tcp + start, rest->captured - start};
    segment->missing = rest->length - size - segment->payload.len;
    return HG_SKIP_NONE;
}

static HgSkip read_ip(Rest *rest, HgSegment *segment, uint8_t *protocol)
{
    if (rest->captured == 0)
        return HG_SKIP_HEADER;
    int version = rest->at[0] >> 4;
    if (version == 4)
        return read_ipv4(rest, segment, protocol);
    return version == 6 ? read_ipv6(rest, segment, protocol) : HG_SKIP_NOT_IP;
}

HgSkip hg_segment_parse(int link, HgSlice frame, size_t length, HgSegment *segment)
{
    const Link *known = find_link(link);
    Rest rest = {(const uint8_t *)frame.data, frame.len, MAX(length, frame.len)};
    *segment = (HgSegment){0};
    if (link == HG_LINK_ETHERNET && frame.len >= ETH_HLEN)
        read_kind(rest.at, segment);
    HgSkip skipped = known ? read_link(known, &rest, segment) : HG_SKIP_LINK;
    while (skipped == HG_SKIP_NONE) {
        uint8_t protocol = 0;
        skipped = read_ip(&rest, segment, &protocol);
        if (skipped != HG_SKIP_NONE)
            break;
        if (protocol == IPPROTO_TCP)
            return read_tcp(&rest, segment);
        skipped = read_tunnel(protocol, &rest, segment);
    }
    return skipped;
}

uint64_t hg_segment_fingerprint(const HgSegment *segment)
{
    const uint32_t numbers[] = {segment->sequence, segment->acknowledged, segment->timestamp};
    return XXH3_64bits_withSeed(segment->payload.data, MIN(segment->payload.len, FINGERPRINT_SIZE),
                                XXH3_64bits(numbers, sizeof numbers));
}

static void append_ipv4(const HgSegment *segment, uint16_t size, GByteArray *out)
{
    struct iphdr ip = {.version = 4,
                       .ihl = IPV4_SIZE / 4,
                       .tot_len = htons(IPV4_SIZE + size),
                       .frag_off = htons(IP_DF),
                       .ttl = IPDEFTTL,
                       .protocol = IPPROTO_TCP};
    memcpy(&ip.saddr, segment->source.ip + 12, sizeof ip.saddr);
    memcpy(&ip.daddr, segment->destination.ip + 12, sizeof ip.daddr);
    uint16_t words[IPV4_SIZE / 2]; /* the checksum comes out right in either byte order */
    memcpy(words, &ip, sizeof words);
    uint32_t sum = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        sum += words[i];
    ip.check = (uint16_t)(0xffff - sum % 0xffff);
    g_byte_array_append(out, (const guint8 *)&ip, sizeof ip);
}

static void append_ipv6(const HgSegment *segment, uint16_t size, GByteArray *out)
{
    struct ip6_hdr ip = {.ip6_ctlun.ip6_un1 = {htonl(6 << 28), htons(size), IPPROTO_TCP, IPDEFTTL}};
    memcpy(&ip.ip6_src, segment->source.ip, sizeof ip.ip6_src);
    memcpy(&ip.ip6_dst, segment->destination.ip, sizeof ip.ip6_dst);
    g_byte_array_append(out, (const guint8 *)&ip, sizeof ip);
}

void hg_segment_append_frame(const HgSegment *segment, GByteArray *out)
{
    bool from_server = segment->kind == HG_SEGMENT_SERVER;
    bool ipv4 = hg_address_is_ipv4(&segment->source) && hg_address_is_ipv4(&segment->destination);
    uint16_t ip_type = ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6;
    struct ether_header ether = {.ether_type =
                                     htons(segment->kind == HG_SEGMENT_NOTE ? ETHERTYPE_NOTE : ip_type)};
    uint64_t client_mac = GUINT64_TO_BE((uint64_t)CLIENT_MAC_PREFIX << 56 | segment->tag << 24 >> 8);
    memcpy(from_server ? ether.ether_dhost : ether.ether_shost, &client_mac, ETH_ALEN);
    memcpy(from_server ? ether.ether_shost : ether.ether_dhost, SERVER_MAC, ETH_ALEN);
    g_byte_array_append(out, (const guint8 *)&ether, sizeof ether);
    (ipv4 ? append_ipv4 : append_ipv6)(segment, (uint16_t)(TCP_SIZE + segment->payload.len), out);

    /* The checksum stays 0, as in a capture on a host that offloads it. */
    const struct tcphdr tcp = {
        .th_sport = htons(segment->source.port),
        .th_dport = htons(segment->destination.port),
        .th_seq = htonl(segment->sequence),
        .th_ack = htonl(segment->acknowledged),
        .th_off = TCP_SIZE / 4,
        .th_flags = (uint8_t)segment->flags,
        .th_win = UINT16_MAX,
    };
    g_byte_array_append(out, (const guint8 *)&tcp, sizeof tcp);
    hg_bytes_append(out, segment->payload);
}
