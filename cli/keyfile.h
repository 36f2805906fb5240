/* The lines of a key file. GKeyFile does not serve here: it keeps no line numbers, stops at the first
 * mistake, and lets a repeated key or section silently replace the earlier one. */
#pragma once

#include "base/slice.h"

/* All lines of a small text file, trimmed. It takes UTF-8 or UTF-16, and any line ending. Else it gives NULL,
 * with a G_FILE_ERROR that calls the file `what`. */
GStrv hg_keyfile_read(const char *path, const char *what, GError **error);

/* Reads a line that is neither blank nor a comment. For `name = value` it sets both, with the name in lower
 * case and dashes for its underscores. For `[name]` it sets only that. The caller frees them in any case. */
bool hg_keyfile_parse(const char *line, char **name, char **value, GError **error);

/* `value` as it must be written to be read back. */
char *hg_keyfile_escape(const char *value);
