#include "thrift/scanner.h"

/* Fewer bytes are as quickly scanned as compared. */
#define COLUMNS_MIN 64

/* What the inner loop keeps in registers. */
typedef struct {
    HgInput in;
    HgScanFrame *top;
    HgSlice columns; /* the last long run of flat structs in this input, and how many they are */
    uint32_t column_count;
} Position;

void hg_scanner_start(HgScanner *scanner, HgProtocol protocol, HgType type, HgScanFrame *frames,
                      unsigned max_depth)
{
    *scanner =
        (HgScanner){.frames = frames, .max_depth = max_depth, .compact = protocol == HG_PROTOCOL_COMPACT};
    /* The value is the one element of an imagined list, so that it needs no case of its own. */
    frames[0] = (HgScanFrame){.left = 1, .types = {type, type}};
}

void hg_scanner_show(HgScanner *scanner, const HgVisitor *visitor, void *data)
{
    scanner->visitor = visitor;
    scanner->data = data;
    scanner->shown = 1;
}

void hg_scanner_deepen(HgScanner *scanner, HgScanFrame *frames, unsigned max_depth)
{
    memcpy(frames, scanner->frames, (scanner->depth + 1) * sizeof *frames);
    scanner->frames = frames;
    scanner->max_depth = max_depth;
}

HG_INLINE bool is_container(HgType type)
{
    return type == HG_TYPE_MAP || type == HG_TYPE_SET || type == HG_TYPE_LIST;
}

/* Reads all of the next value but a string's text and the members of a struct or container. At the end of a
 * struct, the item has no type. */
HG_INLINE HgToken read_item(HgInput *in, bool compact, const HgScanFrame *frame, HgScanItem *item)
{
    item->is_field = frame->is_struct;
    if (frame->is_struct) {
        HgFieldHead head;
        HgToken token = hg_token_field(in, compact, frame->last_id, &head);
        item->id = head.id;
        item->type = head.type;
        item->number = head.truth;
        if (token != HG_TOKEN_OK || head.type == HG_TYPE_NONE || (compact && head.type == HG_TYPE_BOOL))
            return token;
    } else {
        item->type = (HgType)frame->types[frame->left & 1];
    }
    if (item->type == HG_TYPE_STRING) {
        uint32_t size;
        HgToken token = hg_token_size(in, compact, &size);
        item->number = size;
        return token;
    }
    if (item->type == HG_TYPE_STRUCT)
        return HG_TOKEN_OK;
    if (is_container(item->type))
        return hg_token_container(in, compact, item->type, &item->items);
    return hg_token_scalar(in, compact, item->type, &item->number);
}

/* Passes as much of a string's `size` bytes as is there. Returns whether that was all. */
HG_INLINE bool pass_text(HgScanner *scanner, HgInput *in, uint32_t size, bool shown)
{
    size_t here = MIN(size, hg_input_left(in));
    if (shown)
        scanner->visitor->text(scanner->data, (HgSlice){(const char *)in->at, here});
    in->at += here;
    if (G_LIKELY(here == size))
        return true;
    scanner->text_left = size - (uint32_t)here;
    scanner->text_shown = shown;
    return false;
}

/* Most of what a metastore sends is strings in a row: parameters, names, the fields of a column. These
 * pass the ones that are all there, and leave anything else to the general step. */
HG_INLINE bool pass_string(HgInput *in, bool compact)
{
    uint32_t size;
    if (hg_token_size(in, compact, &size) != HG_TOKEN_OK || size > hg_input_left(in))
        return false;
    in->at += size;
    return true;
}

/* Leaves `in` at the first field that is no string, or at the struct's end. */
HG_INLINE void pass_string_fields(HgInput *in, bool compact)
{
    HgInput ahead = *in;
    HgFieldHead head;
    while (hg_token_field(&ahead, compact, 0, &head) == HG_TOKEN_OK && head.type == HG_TYPE_STRING &&
           pass_string(&ahead, compact))
        *in = ahead;
}

/* A struct of strings alone, such as a column, needs no frame. */
HG_INLINE bool pass_flat_struct(HgInput *in, bool compact)
{
    pass_string_fields(in, compact);
    return in->at != in->end && *in->at++ == 0;
}

/* Takes how many are `left`, and returns that. Each partition of a list repeats its table's columns, which
 * are most of its bytes. So they are compared with the last ones, and scanned only if they differ. */
HG_INLINE uint32_t pass_flat_structs(Position *now, bool compact, uint32_t left)
{
    HgSlice rest = hg_input_rest(&now->in);
    if (left == now->column_count && hg_slice_equal(hg_slice_up_to(rest, now->columns.len), now->columns)) {
        now->in.at += now->columns.len;
        return 0;
    }
    uint32_t count = left;
    for (HgInput ahead = now->in; left && pass_flat_struct(&ahead, compact); left--)
        now->in = ahead;
    size_t passed = rest.len - hg_input_left(&now->in);
    if (passed >= COLUMNS_MIN) {
        now->columns = hg_slice_up_to(rest, passed);
        now->column_count = count - left;
    }
    return left;
}

HG_INLINE void pass_strings(Position *now, bool compact, bool may_open)
{
    HgScanFrame *frame = now->top;
    if (frame->is_struct) {
        pass_string_fields(&now->in, compact);
    } else if (frame->types[0] == HG_TYPE_STRING && frame->types[1] == HG_TYPE_STRING) {
        uint32_t left = frame->left;
        for (HgInput ahead = now->in; left && pass_string(&ahead, compact); left--)
            now->in = ahead;
        frame->left = left;
    } else if (frame->types[0] == HG_TYPE_STRUCT && frame->types[1] == HG_TYPE_STRUCT && may_open) {
        frame->left = pass_flat_structs(now, compact, frame->left);
    }
}

HG_INLINE bool close_frame(HgScanner *scanner, Position *now, bool shown, HgScan *outcome)
{
    if (now->top == scanner->frames) {
        *outcome = HG_SCAN_DONE;
        return false;
    }
    now->top--;
    if (shown && !scanner->visitor->end(scanner->data, --scanner->shown - 1)) {
        *outcome = HG_SCAN_STOPPED;
        return false;
    }
    return true;
}

/* Takes one item, or closes one frame, or else changes nothing. Returns whether to go on; if not, `outcome`
 * says why, unless that is the end of the input. Field ids are tracked only in frames that are `shown`. */
HG_INLINE bool step(HgScanner *scanner, Position *now, bool compact, bool shown, HgScan *outcome)
{
    HgScanFrame *frame = now->top;
    if (!shown)
        pass_strings(now, compact, frame != scanner->frames + scanner->max_depth);
    if (!frame->is_struct && frame->left == 0)
        return close_frame(scanner, now, shown, outcome);

    HgInput ahead = now->in;
    HgScanItem item = {.depth = shown ? scanner->shown - 1 : 0};
    HgToken token = read_item(&ahead, compact, frame, &item);
    if (G_UNLIKELY(token != HG_TOKEN_OK)) {
        scanner->fault = token;
        *outcome = token == HG_TOKEN_SHORT ? HG_SCAN_MORE : HG_SCAN_BAD;
        return false;
    }
    bool opens = item.type == HG_TYPE_STRUCT || is_container(item.type);
    if (G_UNLIKELY(opens && frame == scanner->frames + scanner->max_depth)) {
        *outcome = HG_SCAN_DEEP;
        return false;
    }
    now->in = ahead;
    if (item.type == HG_TYPE_NONE)
        return close_frame(scanner, now, shown, outcome);
    if (!item.is_field)
        frame->left--;

    HgScanAction action = HG_SCAN_ACTION_PASS;
    if (shown) {
        frame->last_id = item.id;
        action = scanner->visitor->begin(scanner->data, &item);
    }
    if (action == HG_SCAN_ACTION_STOP) {
        *outcome = HG_SCAN_STOPPED;
        return false;
    }
    if (opens) {
        *++now->top = (HgScanFrame){.left = item.items.count,
                                    .types = {item.items.types[0], item.items.types[1]},
                                    .is_struct = item.type == HG_TYPE_STRUCT};
        if (action == HG_SCAN_ACTION_ENTER)
            scanner->shown++;
    }
    return item.type != HG_TYPE_STRING ||
           pass_text(scanner, &now->in, (uint32_t)item.number, action == HG_SCAN_ACTION_ENTER);
}

HG_INLINE HgScan run_in(HgScanner *scanner, HgInput *in, bool compact)
{
    Position now = {.in = *in, .top = scanner->frames + scanner->depth};
    HgScan outcome = HG_SCAN_MORE;
    uint32_t text_left = scanner->text_left;
    scanner->text_left = 0;
    bool going = !text_left || pass_text(scanner, &now.in, text_left, scanner->text_shown);
    while (going) {
        const HgScanFrame *hidden = scanner->frames + scanner->shown;
        if (scanner->visitor && now.top < hidden)
            going = step(scanner, &now, compact, true, &outcome);
        else
            do
                going = step(scanner, &now, compact, false, &outcome);
            while (going && now.top >= hidden);
    }
    *in = now.in;
    scanner->depth = (unsigned)(now.top - scanner->frames);
    return outcome;
}

/* Takes whole steps, and returns how many bytes they covered. */
static size_t run(HgScanner *scanner, HgSlice input, HgScan *outcome)
{
    HgInput in = hg_input_of(input);
    *outcome = scanner->compact ? run_in(scanner, &in, true) : run_in(scanner, &in, false);
    return input.len - hg_input_left(&in);
}

/* Completes the carried step from `input`, and returns how many bytes of that it took. */
static size_t run_carry(HgScanner *scanner, HgSlice input, HgScan *outcome)
{
    size_t carried = scanner->carried;
    size_t added = MIN(input.len, HG_SCAN_CARRY - carried);
    memcpy(scanner->carry + carried, input.data, added);
    size_t covered = run(scanner, (HgSlice){scanner->carry, carried + added}, outcome);
    if (covered) {
        scanner->carried = 0;
        return covered - carried;
    }
    if (*outcome != HG_SCAN_MORE)
        return 0;
    scanner->carried += added;
    return added;
}

HgScan hg_scanner_feed(HgScanner *scanner, HgSlice input, size_t *used)
{
    HgScan outcome = HG_SCAN_MORE;
    *used = scanner->carried ? run_carry(scanner, input, &outcome) : 0;
    if (outcome != HG_SCAN_MORE || scanner->carried)
        return outcome;
    *used += run(scanner, hg_slice_after(input, *used), &outcome);
    if (outcome == HG_SCAN_MORE) {
        scanner->carried = (uint8_t)(input.len - *used);
        memcpy(scanner->carry, input.data + *used, scanner->carried);
        *used = input.len;
    }
    return outcome;
}

uint64_t hg_scanner_owed(const HgScanner *scanner)
{
    /* An element that is partly carried is still counted in `left`, and still lacks a byte. */
    uint64_t owed = scanner->text_left;
    for (unsigned i = 0; i <= scanner->depth; i++)
        owed += scanner->frames[i].is_struct ? 1 : scanner->frames[i].left;
    return owed;
}

size_t hg_scan_value(HgValue value, const HgVisitor *visitor, void *data)
{
    if (!value.bytes.data)
        return 0;
    HgScanFrame frames[HG_DEPTH_MAX + 1];
    HgScanner scanner;
    hg_scanner_start(&scanner, value.protocol, value.type, frames, HG_DEPTH_MAX);
    if (visitor)
        hg_scanner_show(&scanner, visitor, data);
    HgScan outcome;
    size_t size = run(&scanner, value.bytes, &outcome);
    return outcome == HG_SCAN_DONE ? size : 0;
}
