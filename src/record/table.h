/* Inside src/record: a table of a report. Its rows and cells are bounded, whatever is put in. */
#pragma once

#include "base/fields.h"

typedef struct {
    /* From a key to a row: an object from a column's heading to text, or to a number. */
    json_t *rows;
    int64_t left_out; /* events for which there was no room */
} Table;

/* The row for `key`, which is consumed, or NULL if the table is full. A new one is empty. */
json_t *table_row(Table *table, json_t *key);
/* Consumes `key`. */
void table_remove_row(Table *table, json_t *key);

bool row_is_new(const json_t *row);
/* Adds to a number, which neither falls nor overflows. */
void row_add(json_t *object, const char *name, int64_t amount);
/* Each adds lines to a cell. An array gets a line for each item. */
void row_put_text(json_t *row, const char *column, const char *text);
void row_put_value(json_t *row, const char *column, const char *label, const json_t *value);
