/* What one node of a cluster reads from another: a request's origin, and a status. */
#include "cluster/origin.h"
#include "cluster/placement.h"
#include "fuzz.h"

static void read_origin(const char *text)
{
    g_autoptr(GError) error = NULL;
    Origin origin = {0}, again = {0};

    if (!origin_parse(text, &origin, &error)) {
        g_assert_nonnull(error);
        return;
    }

    g_autofree char *written = origin_format(&origin);
    g_assert_true(origin_parse(written, &again, NULL));
    g_assert_cmpstr(again.address, ==, origin.address);
    g_assert_cmpint(again.uid, ==, origin.uid);
}

static void read_status(const json_t *object)
{
    g_autoptr(GArray) peers = g_array_new(false, false, sizeof(Peer));
    Peer peer = {.name = "node", .has_answered = true};

    if (!status_parse(object, &peer.status, NULL))
        return;
    json_decref(status_to_json(&peer.status));
    g_array_append_val(peers, peer);
    if (placement_choose(peers, &(Need){BOUNDARY_GVISOR, "base", {1, 1, 1}}, NULL))
        g_assert_true(peer.status.takes_new && peer.status.runs[BOUNDARY_GVISOR]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = cursor_to_string(cursor_from(data, size));
    json_auto_t *object = json_parse_object(cursor_from(data, size), NULL);

    read_origin(text);
    read_status(object);
    return 0;
}
