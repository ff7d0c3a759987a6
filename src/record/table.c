#include "record/table.h"

#include "base/text.h"

#define ROWS_MAX 200
#define VALUE_SIZE_MAX 600
#define CELL_SIZE_MAX 2400
#define MORE "\n[and more, in the event]"

/* Consumes `key`. */
static char *row_name(json_t *key)
{
    g_autofree char *text = json_to_text(key);

    json_decref(key);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text ?: "", -1);
}

json_t *table_row(Table *table, json_t *key)
{
    g_autofree char *name = row_name(key);

    if (!json_object_get(table->rows, name) && json_object_size(table->rows) < ROWS_MAX)
        json_object_set_new(table->rows, name, json_object());

    json_t *row = json_object_get(table->rows, name);
    table->left_out += !row;
    return row;
}

void table_remove_row(Table *table, json_t *key)
{
    g_autofree char *name = row_name(key);

    json_object_del(table->rows, name);
}

bool row_is_new(const json_t *row)
{
    return row && json_object_size(row) == 0;
}

void row_add(json_t *object, const char *name, int64_t amount)
{
    int64_t before = json_integer_value(json_object_get(object, name));

    json_object_set_new(object, name, json_integer(before + CLAMP(amount, 0, INT64_MAX - before)));
}

/* Adds a line to a cell, cut short and with nothing invisible in it but line breaks. */
static void put_bytes(json_t *row, const char *column, const char *label, Cursor bytes)
{
    g_autoptr(GString) cell = g_string_new(json_string_value(json_object_get(row, column)));
    Cursor kept = cursor_take_at_most(&bytes, VALUE_SIZE_MAX);

    if (cursor_is_empty(&kept) || (cell->len > CELL_SIZE_MAX && g_str_has_suffix(cell->str, MORE)))
        return;
    if (cell->len > CELL_SIZE_MAX) {
        json_object_set_new(row, column, json_sprintf("%s" MORE, cell->str));
        return;
    }
    do {
        g_autofree char *line = text_for_terminal(cursor_take_field(&kept, "\n"));
        g_string_append_printf(cell, "%s%s%s", cell->len ? "\n" : "", label, line);
        label = "";
    } while (!cursor_is_empty(&kept));
    if (!cursor_is_empty(&bytes))
        g_string_append_printf(cell, " [%zu more bytes]", bytes.size);
    json_object_set_new(row, column, json_string(cell->str));
}

void row_put_text(json_t *row, const char *column, const char *text)
{
    put_bytes(row, column, "", cursor_from_string(text));
}

void row_put_value(json_t *row, const char *column, const char *label, const json_t *value)
{
    json_t *item = NULL;
    size_t index = 0;

    json_array_foreach(value, index, item)
        row_put_value(row, column, label, item);
    if (!value || json_is_array(value))
        return;

    g_autofree char *text = json_is_string(value) ? NULL : json_to_text(value);
    put_bytes(row, column, label, text ? cursor_from_string(text) : json_to_cursor(value));
}
