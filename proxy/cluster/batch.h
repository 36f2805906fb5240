/* How records go into ZooKeeper's nodes, which take under 1 MiB. A record is cut into fragments, and a batch
 * is whole fragments in a row. Each has a big-endian header of 32 bits: whether it is its record's first,
 * whether its last, and its length. A record is a change of the ledger, or empty to say that changes are
 * missing. */
#pragma once

#include "base/slice.h"

#define HG_BATCH_MAX ((size_t)256 << 10)
#define HG_RECORD_MAX ((size_t)16 << 20)

/* Fills the last of `batches`, which are GByteArray, and adds others as needed. Returns by how many bytes. */
size_t hg_batch_add(GPtrArray *batches, HgSlice record);

/* Appends the records that end in `batch`, as GBytes. `partial` carries one from batch to batch, and is NULL
 * between records. One that lacks its start or its end is left out, and a malformed batch reads as a gap. */
void hg_batch_read(HgSlice batch, GByteArray **partial, GPtrArray *records);
