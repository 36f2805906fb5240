/* The signatures or the encryption of a connection with auth-int or auth-conf. On the socket there are
 * tokens, and above the seal there are the frames that the connection would have with auth. A token can be
 * opened only whole, and Java puts a message of any size into one, so a large one is opened on another
 * thread. */
#pragma once

#include "net/kerberos/context.h"
#include "thrift/budget.h"

typedef struct HgSeal HgSeal;

/* The connection below. */
typedef struct {
    struct event_base *base;
    size_t (*write)(void *owner, HgSlice bytes); /* returns how much the socket took */
    void (*woken)(void *owner);                  /* from the loop, when the seal is no longer busy */
    void *owner;
} HgSealHooks;

/* Takes over `kerberos`. `max_token` is the peer's limit. Tokens that are gathered count in `budget`. */
HgSeal *hg_seal_new(HgKerberos *kerberos, bool encrypts, uint32_t max_token, HgBudget *budget,
                    const HgSealHooks *hooks);
void hg_seal_free(HgSeal *seal);

/* While another thread opens a token, nothing is read or written. */
bool hg_seal_is_busy(const HgSeal *seal);

/* Whether only more bytes from the socket can help. Only then may it be fed. */
bool hg_seal_wants_bytes(const HgSeal *seal);
void hg_seal_feed(HgSeal *seal, HgSlice bytes);

/* Fills `out` with up to `room` bytes of frames, and returns how many. A token may give several frames. */
size_t hg_seal_read(HgSeal *seal, char *out, size_t room);

/* Writes the next bytes of a stream of frames, and returns how many have left. Offer the rest again. */
size_t hg_seal_write(HgSeal *seal, HgSlice bytes);

/* Why it can go no further, as a printable clause; NULL while all is well. */
const char *hg_seal_problem(const HgSeal *seal);
