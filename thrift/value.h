/* Values inside a message that is buffered whole. They are byte ranges of it, and nothing is copied. */
#pragma once

#include "thrift/types.h"

typedef struct {
    int16_t id;
    HgValue value;
} HgField;

/* A position among a struct's fields or a container's elements. */
typedef struct {
    HgProtocol protocol;
    HgSlice rest;
    HgType types[2]; /* containers: of the keys and the values, or twice of the elements */
    uint32_t left;   /* containers: elements to come, keys and values counted singly */
    int16_t last_id;
} HgCursor;

/* Visits a struct's fields as they were sent, repeated ones too. */
HgCursor hg_value_fields(HgValue structure);
bool hg_cursor_next_field(HgCursor *cursor, HgField *field);

/* Visits the elements of a list or set, or a map's keys and values in turn. */
HgCursor hg_value_elements(HgValue container);
bool hg_cursor_next(HgCursor *cursor, HgValue *element);

/* The field that the server would read: the last with this id and type. */
HgValue hg_value_field(HgValue structure, int16_t id, HgType type);

/* The content of a string. */
HgSlice hg_value_string(HgValue value);

/* An integer of any width, or a bool as 0 or 1. Anything else is 0. */
int64_t hg_value_integer(HgValue value);

/* A string field's content, and an integer or bool field's number. */
HgSlice hg_value_string_field(HgValue structure, int16_t id);
int64_t hg_value_integer_field(HgValue structure, int16_t id, HgType type);

/* A hash of what the value means. The protocol does not count, nor the order of fields, map entries and set
 * members at any depth. An absent value hashes to 0. */
uint64_t hg_value_hash(HgValue value);

/* The hash of a string value with this content. An absent slice hashes to 0. */
uint64_t hg_string_hash(HgSlice text);
