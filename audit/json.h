/* The JSON form of a record. */
#pragma once

#include "rules/record.h"

#include <jansson.h>

/* The `schema` member. It rises only when a member goes or changes its meaning; new members and new names of
 * rules, verdicts and outcomes leave it alone. */
#define HG_AUDIT_SCHEMA 1

/* Appends the record as one line of the audit log, newline included. */
void hg_record_append_line(const HgRecord *record, GString *out);

/* A new JSON string in RFC 3339, from microseconds since 1970. */
json_t *hg_json_time(int64_t time);

/* Appends `value` as JSON in printable ASCII. `flags` are Jansson's. */
void hg_json_append(GString *out, const json_t *value, size_t flags);

/* Appends text from the wire as a JSON string; null if it is absent. Invalid bytes become U+FFFD, as they do
 * in the metastore. Whatever could steer a terminal is written as a \u escape. */
void hg_json_append_text(GString *out, HgSlice text);

/* Opens an object, as the next item of an open list. */
void hg_json_begin_item(GString *out);

/* These append a member to an open object. */
void hg_json_append_member(GString *out, const char *key, HgSlice text);
void hg_json_append_word(GString *out, const char *key, const char *word);
void hg_json_append_list(GString *out, const char *key, const HgSlice *items, size_t count);

/* These go after its first member. They leave out unknown snapshots, and a count of 0 partitions. */
void hg_json_append_suspects(GString *out, const HgSuspect *suspects, size_t count);
void hg_json_append_snapshot(GString *out, HgSnapshot snapshot);
void hg_json_append_lost(GString *out, const HgSlice *locations, const HgSnapshot *snapshots, size_t count);
void hg_json_append_partitions(GString *out, const HgSlice *names, size_t listed, uint64_t count);
