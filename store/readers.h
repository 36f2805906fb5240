/* What is known of one table's use: its latest readers, the sum of the others, and when it was written. */
#pragma once

#include "base/address.h"

#define HG_READERS_MAX 16

typedef struct {
    HgSlice user; /* borrowed; empty if it is not known */
    HgAddress address;
    uint64_t reads;
    int64_t last_read;
} HgReader;

/* Times are microseconds since 1970, and 0 for never. It starts zeroed. */
typedef struct {
    int64_t first_use;
    int64_t created;
    int64_t last_write;
    HgReader others; /* nobody in particular. With a time and no reads: it may have been read until then */
    size_t count;
    HgReader readers[HG_READERS_MAX]; /* the most recent first */
} HgTableUse;

void hg_reader_add(HgReader *sum, const HgReader *more);

/* Adds to the reader with that user and address, or else makes room by summing the least recent one. */
void hg_table_use_add_reader(HgTableUse *use, HgReader reader);
void hg_table_use_add(HgTableUse *use, const HgTableUse *more);

/* The sum of all its readers. */
HgReader hg_table_use_total(const HgTableUse *use);

/* The time of its last read or write. */
int64_t hg_table_use_latest(const HgTableUse *use);

/* Decoding borrows the bytes, and fails if they are corrupt. */
GBytes *hg_table_use_encode(const HgTableUse *use);
bool hg_table_use_decode(HgSlice bytes, HgTableUse *use);
