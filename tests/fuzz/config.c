/* Settings. The first byte says whether the rest is a file, a variable or flag, or one value for each parser.
 * A configuration that is accepted must print as a file that gives it again. */
#include "cli/load.h"
#include "cli/value.h"
#include "tests/fuzz/support.h"

static void load(const HgConfigSources *sources)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(HgConfig) config = hg_config_load(sources, &error);

    if (!config) {
        fuzz_assert_printable(hg_slice_of(error->message));
        return;
    }
    /* A flag's relative path starts at the working directory, which no file can say. */
    if (!sources->file)
        return;
    g_autofree char *text = hg_config_text(config);
    g_autoptr(HgConfig) again =
        hg_config_load(&(HgConfigSources){.file = fuzz_file(hg_slice_of(text))}, &error);
    g_assert_no_error(error);
    g_autofree char *text_again = hg_config_text(again);
    g_assert_cmpstr(text, ==, text_again);
}

static void read_value(const char *text)
{
    size_t size[2];
    int64_t duration[2];
    HgAddress address[2] = {0};
    HgNetwork network;

    if (hg_parse_size(text, &size[0], NULL)) {
        g_autofree char *shown = hg_size_text(size[0]);
        g_assert_true(hg_parse_size(shown, &size[1], NULL) && size[0] == size[1]);
    }
    if (hg_parse_duration(text, &duration[0], NULL)) {
        g_autofree char *shown = hg_duration_text(duration[0]);
        g_assert_true(hg_parse_duration(shown, &duration[1], NULL) && duration[0] == duration[1]);
    }
    if (hg_address_parse_ip(text, &address[0])) {
        char shown[HG_ADDRESS_TEXT_MAX];
        g_assert_true(hg_address_parse_ip(hg_address_ip_text(&address[0], shown), &address[1]));
        g_assert_true(hg_network_parse(shown, &network) && hg_network_contains(&network, &address[1]));
    }
    hg_network_parse(text, &network);
    g_autoptr(GArray) endpoints = hg_parse_endpoints(text, NULL);
    for (guint i = 0; endpoints && i < endpoints->len; i++) {
        g_autofree char *shown = hg_endpoint_text(&g_array_index(endpoints, HgEndpoint, i));
        g_autoptr(GArray) again = hg_parse_endpoints(shown, NULL);
        g_assert_true(again && hg_endpoints_contain(again, &g_array_index(endpoints, HgEndpoint, i)));
    }
}

void fuzz_one(HgSlice input)
{
    uint8_t source = fuzz_next_byte(&input) % 4;
    g_autofree char *text = g_strndup(input.data, input.len);

    if (source == 0)
        load(&(HgConfigSources){.file = fuzz_file(input)});
    else if (source == 1)
        load(&(HgConfigSources){.environment = (char *[]){text, NULL}});
    else if (source == 2)
        load(&(HgConfigSources){.flags = (char *[]){text, text, NULL}});
    else
        read_value(text);
}
