/* The numbers and strings that the store's formats are made of. A coder either writes or reads, so that one
 * function describes a format in both directions: each hg_code_ call writes its argument and returns it, or
 * ignores it and returns what it has read. */
#pragma once

#include "base/slice.h"

/* Of the store's tables, and of all that a coder writes. */
#define HG_STORE_FORMAT 1

typedef struct {
    GString *out; /* NULL if it reads */
    HgSlice rest;
    bool failed; /* what it reads is malformed. From then on all is 0 or empty */
} HgCoder;

/* A writer. hg_coder_seal ends it, and gives its bytes between the format's number and a checksum. */
HgCoder hg_coder_new(void);
GBytes *hg_coder_seal(HgCoder *coder);
uint64_t hg_coder_checksum(HgSlice sealed);

/* A reader of sealed bytes, which it borrows. It has failed already if they do not check. */
HgCoder hg_coder_open(HgSlice sealed);

/* Whether a reader has read all, and found no fault. */
bool hg_coder_is_done(const HgCoder *coder);

uint64_t hg_code_number(HgCoder *coder, uint64_t number);
uint64_t hg_code_hash(HgCoder *coder, uint64_t hash);
HgSlice hg_code_slice(HgCoder *coder, HgSlice bytes);

/* A number that is at most `most`. */
uint64_t hg_code_choice(HgCoder *coder, uint64_t number, uint64_t most);

/* The number of items that follow, each of a byte at least. */
size_t hg_code_count(HgCoder *coder, size_t count);
