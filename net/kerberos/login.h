/* A client's side of the SASL handshake with Kerberos. It leaves the connection ready for frames. */
#pragma once

#include "net/connection.h"

/* It starts zeroed but for `kerberos`, and then takes the strongest protection on offer. A login for a client
 * also starts with what that was `shown`, and its `choice`. It fails if the server no longer offers that, or
 * now offers more protection, which the client might have chosen. */
typedef struct {
    HgKerberos *kerberos; /* a client's part, until the connection takes it over */
    unsigned shown;       /* HgProtection bits */
    HgTerms choice;       /* of one protection */
    HgTerms offer;        /* the server's */
    unsigned due;
} HgLogin;

/* Call at the start, and whenever the connection's `ready` is called, until it returns true or sets the
 * error. The caller receives the input, and watches for a close and the time. `budget` is for the
 * connection's seal. */
bool hg_login_continue(HgLogin *login, HgConnection *connection, HgBudget *budget, GError **error);

void hg_login_clear(HgLogin *login);
