/* An audit log as lines, however it was saved: gzipped or not, UTF-8 or UTF-16, with any line ending. */
#pragma once

#include "base/slice.h"

#define HG_LOG_ERROR (hg_log_error_quark())
GQuark hg_log_error_quark(void);

typedef struct {
    char *path;
    char *name;         /* printable */
    int copy;           /* the temporary file, or -1 */
    uint64_t number;    /* of the line that is being read */
    uint64_t cut_after; /* the last whole line, if the gzip data turned out to be cut off; else 0 */
} HgLogReader;

/* `line` is trimmed and not empty. Returns false to stop with `error`. */
typedef bool (*HgLineVisitor)(HgSlice line, void *data, GError **error);

/* "-" is standard input. What cannot be read twice is copied to a temporary file. */
HgLogReader *hg_log_reader_open(const char *path, GError **error);
void hg_log_reader_free(HgLogReader *log);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgLogReader, hg_log_reader_free)

/* Visits every line, from the start each time. */
bool hg_log_reader_read(HgLogReader *log, HgLineVisitor visit, void *data, GError **error);

/* Opens a nameless file in TMPDIR, or returns -1 and sets errno. */
int hg_temporary_file(void);
