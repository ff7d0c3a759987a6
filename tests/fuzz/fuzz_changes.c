/* What the reader of a microVM's disk sends, on its way into the record. */
#include "sandbox/changes.c" /* NOLINT(bugprone-suspicious-include): the parser is static */
#include "stand_ins.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Stream) reader = fuzz_stream(data, size);
    g_autoptr(GError) error = NULL;
    json_auto_t *changes = json_array();
    bool whole = receive_changes(reader, wait_unbounded(), changes, &error);

    g_assert_true(whole == !error);
    g_assert_true(record_changes(NULL, &(Actor){0}, changes, error ? error->message : NULL, NULL));
    return 0;
}
