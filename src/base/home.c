#include "base/home.h"

#include <glib.h>
#include <string.h>

static Hint home;

Hint node_hint(const char *name)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, name, -1);
    Hint hint = {0};

    g_strlcpy(hint.text, digest, sizeof hint.text);
    return hint;
}

void ids_set_home(const char *node_name)
{
    home = node_hint(node_name);
}

char *random_homed_id(void)
{
    g_autofree char *id = random_id();

    return g_strconcat(id, home.text, NULL);
}

const char *id_home(const char *id)
{
    return id_is_valid(id) && strlen(id) == ID_LENGTH + HINT_LENGTH ? id + ID_LENGTH : NULL;
}
