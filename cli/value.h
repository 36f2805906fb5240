/* Values as people write them, in flags, variables and the configuration file. Spaces round a value and the
 * case of words do not count. An error quotes the value and says what would do; the caller prefixes the name
 * of the option, with g_prefix_error. */
#pragma once

#include "base/address.h"
#include "base/endpoint.h"

#define HG_METASTORE_PORT 9083

/* Sets an error in the domain G_OPTION_ERROR, and returns false. */
bool hg_bad_value(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The same for a message that begins with `text`, printable and in quotes. */
bool hg_refuse(GError **error, const char *text, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Refuses a name or path with a control character: it would end up in logs, and no file could give it. */
bool hg_check_name(const char *text, GError **error);

/* A copy without the spaces round it, counting those that come from pasting out of a web page. */
char *hg_trim(const char *text);

/* One address: HOST:PORT, [IPV6]:PORT, HOST or thrift://HOST:PORT. With a `default_host`, also PORT or :PORT.
 * With no `default_port` (0), the port must be given. On success the caller frees `endpoint->host`. */
bool hg_parse_endpoint(const char *text, const char *default_host, uint16_t default_port,
                       HgEndpoint *endpoint, GError **error);

/* One or more metastores, as in hive.metastore.uris, each once. Returns an array like hg_endpoints_new's, or
 * NULL. */
GArray *hg_parse_endpoints(const char *text, GError **error);

/* A list of networks as an array of HgNetwork, or NULL on an error; and the way back. */
GArray *hg_parse_networks(const char *text, GError **error);
char *hg_networks_text(const GArray *networks);

/* The index of `text` among `choices`, which ends with NULL, or -1. */
int hg_parse_choice(const char *text, const char *const *choices, GError **error);

/* A whole number from `least` to `most`. */
bool hg_parse_count(const char *text, unsigned least, unsigned most, unsigned *count, GError **error);

/* Bytes, from such as 4096, 64MiB, 1.5 GB or 512k. */
bool hg_parse_size(const char *text, size_t *size, GError **error);

/* Microseconds, from such as 250ms, 30s, 5 min or 1h. Only 0 needs no unit. */
bool hg_parse_duration(const char *text, int64_t *duration, GError **error);

/* The shortest exact forms that the two above read back. */
char *hg_size_text(size_t size);
char *hg_duration_text(int64_t duration);

/* true, yes, on or 1, and their opposites. */
bool hg_parse_switch(const char *text, bool *on, GError **error);

/* The items of a list, which commas, semicolons or line breaks separate, trimmed and without empty ones. */
GStrv hg_split_list(const char *text);

/* The one of `names` that `text` is most likely a slip for, or NULL if none is close. */
const char *hg_nearest_name(const char *text, const char *const *names);
