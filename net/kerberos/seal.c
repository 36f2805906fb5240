#include "net/kerberos/seal.h"

#define LENGTH_SIZE sizeof(uint32_t)

/* The loop opens such a token in about 2 ms. */
#define SMALL_TOKEN_MAX ((size_t)256 * 1024)

/* Of a token that is sent. */
#define CONTENT_MAX ((size_t)32 * 1024)

/* A job has a reference, since it may outlive the connection. */
struct HgSeal {
    HgKerberos *kerberos;
    bool encrypts;
    HgSealHooks hooks;
    HgBudget *budget;
    HgJob *job; /* until it is over, the loop touches nothing that open_token does */
    GError *error;

    GByteArray *received; /* tokens, each after its length; NULL if there are none */
    size_t opened;        /* how much of that has been opened */
    size_t charged;       /* and how much counts in the budget */
    HgSlice content;      /* what is unread of the last token that was opened; absent if nothing is */
    bool frame_begun;     /* the first byte of the next frame has been read */

    size_t content_max;
    uint32_t frame_left;  /* of the frame that is being written, once its length is whole */
    unsigned length_left; /* bytes of that length which are still to come */
    GByteArray *token;    /* that the socket has not taken all of, or NULL */
    size_t token_sent;
    size_t token_covers; /* bytes of the frame */
};

HgSeal *hg_seal_new(HgKerberos *kerberos, bool encrypts, uint32_t max_token, HgBudget *budget,
                    const HgSealHooks *hooks)
{
    HgSeal *seal = g_atomic_rc_box_new(HgSeal);
    size_t capacity = hg_kerberos_capacity(kerberos, encrypts, max_token);

    *seal = (HgSeal){.kerberos = kerberos, .encrypts = encrypts, .hooks = *hooks, .budget = budget};
    /* A peer whose limit nothing fits has not stated one. */
    seal->content_max = capacity ? MIN(capacity, CONTENT_MAX) : CONTENT_MAX;
    seal->length_left = LENGTH_SIZE;
    return seal;
}

static void clear_seal(gpointer data)
{
    HgSeal *seal = data;

    hg_kerberos_free(seal->kerberos);
    g_clear_error(&seal->error);
    g_clear_pointer(&seal->received, g_byte_array_unref);
    g_clear_pointer(&seal->token, g_byte_array_unref);
}

static void release(void *seal)
{
    g_atomic_rc_box_release_full(seal, clear_seal);
}

static void charge(HgSeal *seal, size_t size)
{
    seal->budget->sealed += size - seal->charged;
    seal->charged = size;
}

void hg_seal_free(HgSeal *seal)
{
    charge(seal, 0);
    g_clear_pointer(&seal->job, hg_job_free);
    release(seal);
}

bool hg_seal_is_busy(const HgSeal *seal)
{
    return seal->job && !hg_job_result(seal->job);
}

const char *hg_seal_problem(const HgSeal *seal)
{
    return !hg_seal_is_busy(seal) && seal->error ? seal->error->message : NULL;
}

static HgSlice unopened(const HgSeal *seal)
{
    return seal->received ? hg_slice_after(hg_slice_of_array(seal->received), seal->opened) : HG_NO_SLICE;
}

/* That of the next token, or 0 until it is known. */
static size_t next_length(const HgSeal *seal)
{
    HgSlice rest = unopened(seal);
    uint32_t length = 0;

    if (rest.len >= LENGTH_SIZE)
        memcpy(&length, rest.data, LENGTH_SIZE);
    return GUINT32_FROM_BE(length);
}

static bool has_whole_token(const HgSeal *seal)
{
    return unopened(seal).len >= LENGTH_SIZE + next_length(seal);
}

bool hg_seal_wants_bytes(const HgSeal *seal)
{
    return !seal->job && !seal->content.data && !has_whole_token(seal);
}

void hg_seal_feed(HgSeal *seal, HgSlice bytes)
{
    g_assert(hg_seal_wants_bytes(seal));
    if (bytes.len == 0)
        return;
    if (!seal->received)
        seal->received = g_byte_array_new();
    hg_bytes_append(seal->received, bytes);
    charge(seal, seal->received->len);
}

static void open_token(void *data)
{
    HgSeal *seal = data;
    size_t length = next_length(seal);

    seal->content =
        hg_kerberos_unwrap(seal->kerberos, seal->encrypts, seal->received->data + seal->opened + LENGTH_SIZE,
                           length, &seal->error);
    seal->opened += LENGTH_SIZE + length;
    g_prefix_error(&seal->error, "a protected message cannot be opened: ");
}

static void drop_opened(HgSeal *seal)
{
    HgSlice rest = unopened(seal);
    g_autoptr(GByteArray) old = g_steal_pointer(&seal->received);

    if (rest.len > 0)
        hg_bytes_append(seal->received = g_byte_array_new(), rest);
    seal->opened = 0;
    charge(seal, rest.len);
}

/* Small tokens always pass, so that a few large ones cannot cut other connections. A reply has the size that
 * the data gives it, so only the other messages count against it. */
static void meet_large_token(HgSeal *seal)
{
    static const HgJobKind opening = {open_token, release, false};
    const HgBudget *budget = seal->budget;
    bool is_reply = !hg_kerberos_client(seal->kerberos);
    size_t needed = is_reply ? budget->sealed - seal->charged : MAX(budget->sealed, next_length(seal));

    if (next_length(seal) > INT32_MAX || needed > budget->max_held)
        g_set_error(&seal->error, HG_KERBEROS_ERROR, HG_KERBEROS_ERROR_FAILED,
                    "a protected message of %zu bytes can be opened only whole, and max-held allows %zu for "
                    "all such messages",
                    next_length(seal), budget->max_held);
    else if (has_whole_token(seal))
        seal->job = hg_job_start(seal->hooks.base, &opening, g_atomic_rc_box_acquire(seal), seal->hooks.woken,
                                 seal->hooks.owner);
}

static size_t read_frame(HgSeal *seal, char *out, size_t room)
{
    HgSlice piece = hg_slice_up_to(seal->content, room - LENGTH_SIZE);
    uint32_t length = GUINT32_TO_BE((uint32_t)piece.len);
    size_t head = LENGTH_SIZE - seal->frame_begun;

    memcpy(out, (const char *)&length + seal->frame_begun, head);
    memcpy(out + head, piece.data, piece.len);
    seal->frame_begun = false;
    seal->content = piece.len < seal->content.len ? hg_slice_after(seal->content, piece.len) : HG_NO_SLICE;
    return head + piece.len;
}

size_t hg_seal_read(HgSeal *seal, char *out, size_t room)
{
    size_t filled = 0;

    g_assert(room > LENGTH_SIZE && room < 1 << 24);
    if (hg_seal_is_busy(seal))
        return 0;
    g_clear_pointer(&seal->job, hg_job_free);
    while (!seal->error && room - filled > LENGTH_SIZE) {
        if (seal->content.data)
            filled += read_frame(seal, out + filled, room - filled);
        else if (has_whole_token(seal) && next_length(seal) <= SMALL_TOKEN_MAX)
            open_token(seal);
        else
            break;
    }
    if (seal->error || seal->content.data)
        return filled;
    if (seal->opened > 0)
        drop_opened(seal);
    /* The reader must see that a message has begun, to time a stall and not to close as if at rest. No frame
     * from here has 16 MiB, so the first byte of its length is known. */
    if (seal->received && !seal->frame_begun && filled < room) {
        out[filled++] = 0;
        seal->frame_begun = true;
    }
    if (next_length(seal) > SMALL_TOKEN_MAX)
        meet_large_token(seal);
    return filled;
}

/* Returns whether the socket has taken all of the token that `bytes` begin. */
static bool write_token(HgSeal *seal, HgSlice bytes)
{
    if (!seal->token) {
        HgSlice content = hg_slice_up_to(bytes, MIN(seal->frame_left, seal->content_max));
        seal->token = g_byte_array_new();
        seal->token_sent = 0;
        seal->token_covers = content.len;
        if (!hg_kerberos_wrap(seal->kerberos, seal->encrypts, content, seal->token, &seal->error))
            return false;
    }
    seal->token_sent += seal->hooks.write(seal->hooks.owner,
                                          hg_slice_after(hg_slice_of_array(seal->token), seal->token_sent));
    if (seal->token_sent < seal->token->len)
        return false;
    g_clear_pointer(&seal->token, g_byte_array_unref);
    return true;
}

size_t hg_seal_write(HgSeal *seal, HgSlice bytes)
{
    size_t taken = 0;

    if (hg_seal_is_busy(seal) || seal->error)
        return 0;
    while (taken < bytes.len) {
        if (seal->length_left > 0) {
            seal->frame_left = seal->frame_left << 8 | (uint8_t)bytes.data[taken++];
            seal->length_left--;
        } else if (write_token(seal, hg_slice_after(bytes, taken))) {
            taken += seal->token_covers;
            seal->frame_left -= (uint32_t)seal->token_covers;
        } else {
            break;
        }
        if (seal->length_left == 0 && seal->frame_left == 0)
            seal->length_left = LENGTH_SIZE;
    }
    return taken;
}
