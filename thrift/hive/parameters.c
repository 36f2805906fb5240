#include "thrift/hive/parameters.h"

#include <stdlib.h>

int hg_parameter_compare(const void *a, const void *b)
{
    return hg_slice_compare(((const HgParameter *)a)->key, ((const HgParameter *)b)->key);
}

HgParameters hg_parameters_read(HgValue map)
{
    HgCursor cursor = hg_value_elements(map);
    if (map.type != HG_TYPE_MAP || cursor.types[0] != HG_TYPE_STRING || cursor.types[1] != HG_TYPE_STRING)
        return (HgParameters){0};
    GArray *all = g_array_sized_new(FALSE, FALSE, sizeof(HgParameter), cursor.left / 2);
    for (HgValue key, value; hg_cursor_next(&cursor, &key) && hg_cursor_next(&cursor, &value);) {
        HgParameter parameter = {hg_value_string(key), hg_value_string(value)};
        g_array_append_val(all, parameter);
    }
    /* The sort is stable, so the last of equal keys is the one that was sent last. */
    g_array_sort(all, hg_parameter_compare);
    size_t sent = all->len;
    HgParameters parameters = {(void *)g_array_free(all, FALSE), 0};
    for (size_t i = 0; i < sent; i++) {
        if (i + 1 == sent || hg_parameter_compare(&parameters.items[i], &parameters.items[i + 1]) != 0)
            parameters.items[parameters.count++] = parameters.items[i];
    }
    return parameters;
}

void hg_parameters_clear(HgParameters *parameters)
{
    g_free(parameters->items);
    *parameters = (HgParameters){0};
}

HgSlice hg_parameters_get(const HgParameters *parameters, HgSlice key)
{
    if (!parameters->count)
        return HG_NO_SLICE;
    const HgParameter wanted = {.key = key};
    const HgParameter *found =
        bsearch(&wanted, parameters->items, parameters->count, sizeof wanted, hg_parameter_compare);
    return found ? found->value : HG_NO_SLICE;
}
