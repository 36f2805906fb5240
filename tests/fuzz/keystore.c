/* Certificate and key files. The first byte's bits say whether the key is wanted and whether the password is
 * withheld. The script's first piece is the password file, and its second the file to read. */
#include "net/tls/keystore.h"

#include "net/tls/problem.h"
#include "tests/fuzz/support.h"

#include <openssl/err.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WANTS_KEY = 1,
    NO_PASSWORD = 2,
};

static void describe(const X509 *certificate)
{
    g_autofree char *subject = hg_x509_name_text(X509_get_subject_name(certificate));
    g_autofree char *lapse = hg_x509_lapse(certificate);

    fuzz_assert_printable(hg_slice_of(subject));
    if (lapse)
        fuzz_assert_printable(hg_slice_of(lapse));
    g_assert_null(strchr(subject, '\n'));
}

void fuzz_one(HgSlice input)
{
    uint8_t options = fuzz_next_byte(&input);
    FuzzPiece password;
    FuzzPiece file;

    if (!fuzz_next_piece(&input, &password) || !fuzz_next_piece(&input, &file))
        return;
    int fd = memfd_create("password", MFD_CLOEXEC);
    g_assert_cmpint(write(fd, password.bytes.data, password.bytes.len), ==, password.bytes.len);
    g_autofree char *password_path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_auto(HgKeystore) store = {.path = fuzz_file(file.bytes),
                                .side = "tls",
                                .setting = "certificate",
                                .password_path = options & NO_PASSWORD ? NULL : password_path,
                                .wants_key = options & WANTS_KEY};
    g_autoptr(GError) error = NULL;

    gboolean done = hg_keystore_read(&store, &error);
    close(fd);
    g_assert_true(done ? !error : error != NULL);
    g_assert_cmpuint(ERR_peek_error(), ==, 0);
    if (error)
        fuzz_assert_printable(hg_slice_of(error->message));
    for (int i = 0; i < sk_X509_num(store.certificates); i++)
        describe(sk_X509_value(store.certificates, i));
}
