#include "thrift/decoder.h"

#include "base/text.h"
#include "thrift/hidden_call.h"
#include "thrift/hive/arguments.h"

/* Enough for every message of Hive's. A deeper one gets its frames from the heap. */
#define USUAL_DEPTH 11

/* The longest head of a field: in the compact protocol, a type and a padded id. */
#define FIELD_HEAD_MAX 6

typedef enum {
    STATE_HEADER,
    STATE_BODY,
    STATE_ENDED,
    STATE_FAILED
} State;

typedef enum {
    KEEP_NOTHING,
    KEEP_WHOLE,
    KEEP_PARTS,
    KEEP_TOO_BIG, /* what was gathered can be taken until the next feed */
} Keep;

/* Gathered bytes, and how many of them are charged to the budget. */
typedef struct {
    HgBudget *budget;
    size_t charged;
    size_t len;
    size_t capacity;
    char data[];
} Buffer;

struct HgDecoder {
    HgBudget *budget;
    bool calls;
    State state;
    Keep keep;
    bool only_if_small;
    bool owes_header; /* it is gathered with the body's first piece, so one buffer fits most messages */
    uint64_t size;    /* of the message so far */
    Buffer *buffer;
    HgSlice lent;
    HgArguments *arguments;
    HgScanFrame *deep_frames;
    char *problem;
    HgHeader header;
    HgScanner scanner;
    HgHiddenCallSearch hidden_calls;
    HgScanFrame frames[USUAL_DEPTH + 1];
    char start[HG_HEADER_MAX + FIELD_HEAD_MAX]; /* the message's first bytes */
};

static void buffer_free(gpointer data)
{
    Buffer *buffer = data;
    if (buffer->charged) {
        g_assert(buffer->charged <= buffer->budget->buffered);
        buffer->budget->buffered -= buffer->charged;
    }
    g_free(buffer);
}

static void gather(HgDecoder *decoder, HgSlice bytes)
{
    Buffer *buffer = decoder->buffer;
    size_t header = decoder->owes_header ? decoder->header.size : 0;
    size_t len = (buffer ? buffer->len : header) + bytes.len;
    if (!buffer || len > buffer->capacity) {
        size_t capacity = MAX(len, buffer ? buffer->capacity + buffer->capacity / 2 : 0);
        buffer = g_realloc(buffer, sizeof *buffer + capacity);
        if (!decoder->buffer)
            *buffer = (Buffer){.budget = decoder->budget};
        buffer->capacity = capacity;
        decoder->buffer = buffer;
    }
    memcpy(buffer->data, decoder->start, header);
    memcpy(buffer->data + len - bytes.len, bytes.data, bytes.len);
    buffer->len = len;
    decoder->owes_header = false;
    if (decoder->keep == KEEP_WHOLE) {
        buffer->charged += header + bytes.len;
        decoder->budget->buffered += header + bytes.len;
    }
}

static GBytes *take_buffer(HgDecoder *decoder)
{
    Buffer *buffer = g_steal_pointer(&decoder->buffer);
    if (!buffer)
        return NULL;
    if (buffer->capacity > buffer->len)
        buffer = g_realloc(buffer, sizeof *buffer + buffer->len);
    return g_bytes_new_with_free_func(buffer->data, buffer->len, buffer_free, buffer);
}

static void forget_message(HgDecoder *decoder)
{
    g_clear_pointer(&decoder->buffer, buffer_free);
    g_clear_pointer(&decoder->arguments, hg_arguments_free);
    g_clear_pointer(&decoder->deep_frames, g_free);
    decoder->keep = KEEP_NOTHING;
    decoder->owes_header = false;
    decoder->lent = HG_NO_SLICE;
    decoder->size = 0;
}

HgDecoder *hg_decoder_new(HgBudget *budget, bool calls)
{
    HgDecoder *decoder = g_new(HgDecoder, 1);
    *decoder = (HgDecoder){.budget = budget, .calls = calls};
    return decoder;
}

void hg_decoder_free(HgDecoder *decoder)
{
    if (!decoder)
        return;
    forget_message(decoder);
    g_free(decoder->problem);
    g_free(decoder);
}

/* Sets the problem to a clause about the present message: "the call get_table ...". */
G_GNUC_PRINTF(2, 3)
static void describe(HgDecoder *decoder, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *rest = g_strdup_vprintf(format, values);
    va_end(values);
    g_autofree char *method = hg_text_printable(hg_header_name(&decoder->header));
    g_free(decoder->problem);
    decoder->problem = g_strdup_printf("the %s %s %s", decoder->calls ? "call" : "reply to", method, rest);
}

static HgEvent fail(HgDecoder *decoder)
{
    forget_message(decoder);
    decoder->state = STATE_FAILED;
    return HG_EVENT_ERROR;
}

static HgEvent fail_header(HgDecoder *decoder, HgHeaderResult result)
{
    g_free(decoder->problem);
    /* Only the first byte is shown, since foreign bytes can be anything, credentials too. */
    decoder->problem =
        result == HG_HEADER_BAD_NAME
            ? g_strdup_printf("a method's name is empty, or its length is negative or over %d bytes",
                              HG_METHOD_NAME_MAX)
            : g_strdup_printf("the bytes are not a Thrift message (the first is 0x%02x)",
                              (uint8_t)decoder->start[0]);
    return fail(decoder);
}

/* Keeps as much of `input`, which follows what was fed before, as falls among the first `limit` bytes. */
static size_t keep_start(HgDecoder *decoder, HgSlice input, size_t limit)
{
    if (decoder->size >= limit)
        return 0;
    size_t count = MIN(input.len, limit - decoder->size);
    memcpy(decoder->start + decoder->size, input.data, count);
    return count;
}

static unsigned max_depth(const HgDecoder *decoder)
{
    return MIN(decoder->budget->max_depth, HG_DEPTH_MAX);
}

/* Whether the search has found a `hidden` call. If so, sets the problem. */
static bool hides_call(HgDecoder *decoder, const HgMethod *hidden)
{
    if (hidden)
        describe(decoder,
                 "cannot be read safely: it holds the start of another call, %s, which the server could run "
                 "unjudged",
                 hidden->name);
    return hidden;
}

static HgEvent feed_header(HgDecoder *decoder, HgSlice input, size_t *used)
{
    HgHeader *header = &decoder->header;
    size_t added = keep_start(decoder, input, HG_HEADER_MAX);
    HgSlice start = {decoder->start, decoder->size + added};
    HgHeaderResult result = hg_header_parse(start, header);
    if (result != HG_HEADER_FOUND && result != HG_HEADER_PARTIAL)
        return fail_header(decoder, result);
    *used = result == HG_HEADER_FOUND ? decoder->header.size - decoder->size : added;
    decoder->size += *used;
    if (result == HG_HEADER_PARTIAL)
        return HG_EVENT_MORE;
    if (!decoder->calls && header->type != HG_MESSAGE_REPLY && header->type != HG_MESSAGE_EXCEPTION) {
        describe(decoder, "has the message type of a call");
        return fail(decoder);
    }
    if (decoder->calls && hides_call(decoder, hg_hidden_call_start(&decoder->hidden_calls, header->protocol,
                                                                   hg_slice_up_to(start, header->size))))
        return fail(decoder);
    hg_scanner_start(&decoder->scanner, header->protocol, HG_TYPE_STRUCT, decoder->frames,
                     MIN(max_depth(decoder), USUAL_DEPTH));
    if (decoder->calls)
        decoder->arguments = hg_arguments_new(header->method, &decoder->scanner);
    decoder->state = STATE_BODY;
    return HG_EVENT_HEADER;
}

static HgScan scan(HgDecoder *decoder, HgSlice input, size_t *used)
{
    HgScan outcome = hg_scanner_feed(&decoder->scanner, input, used);
    if (outcome != HG_SCAN_DEEP || decoder->deep_frames || max_depth(decoder) <= decoder->scanner.max_depth)
        return outcome;
    decoder->deep_frames = g_new(HgScanFrame, max_depth(decoder) + 1);
    hg_scanner_deepen(&decoder->scanner, decoder->deep_frames, max_depth(decoder));
    size_t more;
    outcome = hg_scanner_feed(&decoder->scanner, hg_slice_after(input, *used), &more);
    *used += more;
    return outcome;
}

static uint64_t room_under(uint64_t limit, uint64_t taken)
{
    return limit > taken ? limit - taken : 0;
}

static size_t message_limit(const HgDecoder *decoder)
{
    return MIN(decoder->budget->max_message, decoder->only_if_small ? HG_SMALL_MESSAGE_MAX : SIZE_MAX);
}

/* How many more bytes a message that is buffered whole may have. */
static uint64_t room(const HgDecoder *decoder)
{
    const HgBudget *budget = decoder->budget;
    size_t total_limit = decoder->only_if_small ? budget->max_held / 2 : budget->max_held;
    size_t buffered = budget->buffered + (decoder->owes_header ? decoder->header.size : 0);
    return MIN(room_under(message_limit(decoder), decoder->size), room_under(total_limit, buffered));
}

static HgEvent check_room(HgDecoder *decoder)
{
    uint64_t owed = hg_scanner_owed(&decoder->scanner);
    if (owed <= room(decoder))
        return HG_EVENT_MORE;
    const HgBudget *budget = decoder->budget;
    if (decoder->size + owed > budget->max_message)
        describe(decoder, "has at least %" G_GUINT64_FORMAT " bytes, and max-message allows %zu",
                 decoder->size + owed, budget->max_message);
    else if (decoder->size + owed > message_limit(decoder))
        describe(decoder, "is over %zu bytes, so it is only relayed", HG_SMALL_MESSAGE_MAX);
    else
        describe(decoder,
                 "does not fit among the messages that are held, for which max-held allows %zu bytes",
                 budget->max_held);
    decoder->keep = KEEP_TOO_BIG;
    return HG_EVENT_TOO_BIG;
}

static HgEvent feed_body(HgDecoder *decoder, HgSlice input, size_t *used)
{
    if (decoder->keep == KEEP_TOO_BIG) {
        g_clear_pointer(&decoder->buffer, buffer_free);
        decoder->keep = KEEP_NOTHING;
    }
    if (decoder->keep == KEEP_WHOLE)
        input.len = MIN(input.len, room(decoder));
    HgScan outcome = scan(decoder, input, used);
    input.len = *used;
    if (decoder->calls && hides_call(decoder, hg_hidden_call_search(&decoder->hidden_calls, input)))
        return fail(decoder);
    keep_start(decoder, input, decoder->header.size + FIELD_HEAD_MAX);
    decoder->size += input.len;
    if (outcome == HG_SCAN_DONE && decoder->only_if_small && decoder->owes_header)
        decoder->lent = input;
    else if (decoder->keep != KEEP_NOTHING)
        gather(decoder, input);

    switch (outcome) {
    case HG_SCAN_MORE:
        return decoder->keep == KEEP_WHOLE ? check_room(decoder) : HG_EVENT_MORE;
    case HG_SCAN_DONE:
        decoder->state = STATE_ENDED;
        return HG_EVENT_END;
    case HG_SCAN_DEEP:
        describe(decoder, "is nested deeper than the %u levels that max-depth allows",
                 decoder->scanner.max_depth);
        break;
    case HG_SCAN_BAD:
        describe(decoder, "is malformed: %s", hg_token_problem(decoder->scanner.fault));
        break;
    case HG_SCAN_STOPPED:
        describe(decoder, "cannot be read safely: %s", hg_arguments_problem(decoder->arguments));
        break;
    }
    return fail(decoder);
}

HgEvent hg_decoder_feed(HgDecoder *decoder, HgSlice input, size_t *used)
{
    *used = 0;
    if (decoder->state == STATE_FAILED)
        return HG_EVENT_ERROR;
    if (decoder->state == STATE_ENDED)
        return HG_EVENT_END;
    if (!input.len)
        return HG_EVENT_MORE;
    return decoder->state == STATE_HEADER ? feed_header(decoder, input, used)
                                          : feed_body(decoder, input, used);
}

bool hg_decoder_at_rest(const HgDecoder *decoder)
{
    return decoder->state == STATE_ENDED || (decoder->state == STATE_HEADER && decoder->size == 0);
}

const HgHeader *hg_decoder_header(const HgDecoder *decoder)
{
    return &decoder->header;
}

void hg_decoder_gather(HgDecoder *decoder, HgGather how)
{
    bool resumed = decoder->keep != KEEP_NOTHING;
    g_return_if_fail(decoder->state == STATE_BODY);
    g_return_if_fail(resumed ? how == HG_GATHER_PARTS : decoder->size == decoder->header.size);
    decoder->keep = how == HG_GATHER_PARTS ? KEEP_PARTS : KEEP_WHOLE;
    decoder->only_if_small = how == HG_GATHER_IF_SMALL;
    decoder->owes_header |= !resumed;
}

void hg_decoder_keep(HgDecoder *decoder)
{
    if (decoder->lent.data)
        gather(decoder, decoder->lent);
    decoder->lent = HG_NO_SLICE;
}

size_t hg_decoder_gathered(const HgDecoder *decoder)
{
    return decoder->buffer ? decoder->buffer->len : 0;
}

GBytes *hg_decoder_take_part(HgDecoder *decoder)
{
    return decoder->buffer ? take_buffer(decoder) : g_bytes_new(NULL, 0);
}

static int first_field_id(const HgDecoder *decoder)
{
    HgSlice start = {decoder->start + decoder->header.size,
                     MIN(decoder->size - decoder->header.size, FIELD_HEAD_MAX)};
    HgInput in = hg_input_of(start);
    HgFieldHead head;
    hg_token_field(&in, decoder->scanner.compact, 0, &head);
    return head.id;
}

void hg_decoder_take_message(HgDecoder *decoder, HgMessage *message)
{
    g_return_if_fail(decoder->state == STATE_ENDED || decoder->keep == KEEP_TOO_BIG);
    bool whole = decoder->state == STATE_ENDED &&
                 (decoder->lent.data || hg_decoder_gathered(decoder) == decoder->size);
    *message = (HgMessage){
        .header = decoder->header,
        .size = decoder->size,
        .bytes = take_buffer(decoder),
        .whole = whole,
        .lent = decoder->lent,
        .names = decoder->arguments ? hg_arguments_take_names(decoder->arguments) : NULL,
        .partitions = decoder->arguments ? hg_arguments_take_partitions(decoder->arguments) : NULL,
        .result_field = decoder->calls ? 0 : first_field_id(decoder),
    };
    forget_message(decoder);
    decoder->state = STATE_HEADER;
}

const char *hg_decoder_problem(const HgDecoder *decoder)
{
    return decoder->problem;
}
