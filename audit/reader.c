#include "audit/reader.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define CHUNK (1 << 17)
#define LONGEST_LINE ((size_t)64 << 20)
#define UTF8_MARK "\xef\xbb\xbf"
#define PCAPNG_START "\n\r\r\n" /* would pass for empty lines */

G_DEFINE_QUARK(hg_log_error, hg_log_error)

typedef struct {
    HgLogReader *log;
    HgLineVisitor visit;
    void *data;
    const char *encoding; /* NULL for UTF-8 */
    GString *undecoded;
    GString *line;     /* the start of one that spans chunks */
    bool after_return; /* so a line feed is the second half of a CRLF */
} Reading;

static bool fail(const HgLogReader *log, const char *cause, const char *advice, GError **error)
{
    g_set_error(error, HG_LOG_ERROR, 0, "cannot read %s: %s. %s", log->name, cause, advice);
    return false;
}

static bool fail_to_open(const HgLogReader *log, int cause, GError **error)
{
    return fail(log, g_strerror(cause), "Give --audit the files that `serve --audit` wrote.", error);
}

int hg_temporary_file(void)
{
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), "hms-guard-XXXXXX", NULL);
    int fd = g_mkstemp(path);
    if (fd >= 0)
        unlink(path);
    return fd;
}

static bool fail_to_copy(const HgLogReader *log, int cause, GError **error)
{
    g_autofree char *folder = hg_printable(g_get_tmp_dir());
    g_autofree char *text = g_strdup_printf("it needs a temporary copy in %s: %s", folder, g_strerror(cause));
    return fail(log, text, "Set TMPDIR, or name the files.", error);
}

static bool keep_copy(HgLogReader *log, int from, GError **error)
{
    log->copy = hg_temporary_file();
    if (log->copy < 0)
        return fail_to_copy(log, errno, error);
    g_autofree char *chunk = g_malloc(CHUNK);
    ssize_t got;
    while ((got = read(from, chunk, CHUNK)) > 0) {
        if (write(log->copy, chunk, (size_t)got) != got)
            return fail_to_copy(log, ENOSPC, error);
    }
    return got == 0 || fail_to_open(log, errno, error);
}

HgLogReader *hg_log_reader_open(const char *path, GError **error)
{
    bool piped = g_str_equal(path, "-");
    g_autoptr(HgLogReader) log = g_new(HgLogReader, 1);
    *log = (HgLogReader){g_strdup(path), hg_printable(piped ? "standard input" : path), .copy = -1};
    if (piped)
        return keep_copy(log, STDIN_FILENO, error) ? g_steal_pointer(&log) : NULL;

    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    bool opened = (fd >= 0 && fstat(fd, &status) == 0) || fail_to_open(log, errno, error);
    if (opened && S_ISCHR(status.st_mode) && !g_str_equal(path, "/dev/stdin") &&
        !g_str_equal(path, "/dev/null"))
        opened = fail(log, "it is a device", "Name a file, or - for standard input.", error);
    if (opened && !S_ISREG(status.st_mode))
        opened = keep_copy(log, fd, error);
    if (fd >= 0)
        close(fd);
    return opened ? g_steal_pointer(&log) : NULL;
}

void hg_log_reader_free(HgLogReader *log)
{
    if (log->copy >= 0)
        close(log->copy);
    g_free(log->path);
    g_free(log->name);
    g_free(log);
}

static bool end_line(Reading *reading, HgSlice line, GError **error)
{
    line = hg_slice_trim(hg_slice_after(line, hg_slice_has_prefix(line, UTF8_MARK) ? strlen(UTF8_MARK) : 0));
    bool going = !line.len || reading->visit(line, reading->data, error);
    g_string_truncate(reading->line, 0);
    return going;
}

/* `text` is followed by a NUL. One within it ends a record too, though not the line: a crash, or a rotation
 * by truncating, leaves a run of them in the place of what was lost. */
static bool split(Reading *reading, HgSlice text, GError **error)
{
    while (text.len) {
        HgSlice line = {text.data, strcspn(text.data, "\r\n")};
        char end = text.data[line.len];
        bool ends = line.len < text.len;
        bool second_half = reading->after_return && line.len == 0 && end == '\n';
        reading->after_return = end == '\r';
        text = hg_slice_after(text, line.len + ends);
        if (!ends || reading->line->len) {
            g_string_append_len(reading->line, line.data, (gssize)line.len);
            line = hg_slice_of_string(reading->line);
        }
        if (line.len > LONGEST_LINE)
            return fail(reading->log, "it has a line of over 64 MiB", "Is it an audit log?", error);
        if (ends && line.len && !end_line(reading, line, error))
            return false;
        reading->log->number += end && !second_half;
    }
    return true;
}

static bool decode(Reading *reading, HgSlice bytes, GError **error)
{
    if (!reading->encoding)
        return split(reading, bytes, error);
    GString *undecoded = g_string_append_len(reading->undecoded, bytes.data, (gssize)bytes.len);
    gsize used = 0;
    gsize len = 0;
    g_autofree char *text =
        g_convert(undecoded->str, (gssize)undecoded->len, "UTF-8", reading->encoding, &used, &len, NULL);
    if (!text)
        return fail(reading->log, "it starts as UTF-16, but does not go on so", "Is it an audit log?", error);
    g_string_erase(undecoded, 0, (gssize)used);
    return split(reading, (HgSlice){text, len}, error);
}

static bool read_all(Reading *reading, gzFile file, GError **error)
{
    HgLogReader *log = reading->log;
    g_autofree char *chunk = g_malloc(CHUNK + 1);
    int got;
    for (bool first = true; (got = gzread(file, chunk, CHUNK)) > 0; first = false) {
        HgSlice bytes = {chunk, (size_t)got};
        chunk[got] = '\0';
        if (first && hg_slice_has_prefix(bytes, PCAPNG_START))
            return fail(log, "it is a packet capture", "Give it to `hms-guard replay`.", error);
        if (first)
            reading->encoding = hg_utf16_encoding(bytes);
        if (!decode(reading, bytes, error))
            return false;
    }
    int cause = errno;
    int status = Z_OK;
    gzerror(file, &status);
    if (status == Z_ERRNO)
        return fail_to_open(log, cause, error);
    log->cut_after = status == Z_BUF_ERROR ? log->number - 1 : 0;
    if (status != Z_OK && !log->cut_after)
        return fail(log, "its gzip data are damaged", "Pipe zcat into --audit - for what is left.", error);
    return end_line(reading, hg_slice_of_string(reading->line), error);
}

bool hg_log_reader_read(HgLogReader *log, HgLineVisitor visit, void *data, GError **error)
{
    bool copied = log->copy >= 0 && lseek(log->copy, 0, SEEK_SET) == 0;
    gzFile file = copied ? gzdopen(dup(log->copy), "rb") : gzopen(log->path, "rbe");
    if (!file)
        return fail_to_open(log, errno, error);
    g_autoptr(GString) undecoded = g_string_new(NULL);
    g_autoptr(GString) line = g_string_new(NULL);
    log->number = 1;
    bool done = read_all(&(Reading){log, visit, data, .undecoded = undecoded, .line = line}, file, error);
    gzclose(file);
    return done;
}
