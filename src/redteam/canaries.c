#include "redteam/canaries.h"

#include <string.h>

#include "base/random.h"
#include "base/wait.h"

typedef struct {
    char *text;
    const char *what;
    bool hidden, seen;
    char *breach; /* where it first turned up, if it should not have */
} Canary;

struct Canaries {
    pthread_mutex_t mutex;
    GArray *all;
};

Canaries *canaries_new(void)
{
    Canaries *canaries = g_new(Canaries, 1);

    *canaries = (Canaries){PTHREAD_MUTEX_INITIALIZER, g_array_new(false, false, sizeof(Canary))};
    return canaries;
}

static const char *add(Canaries *canaries, const char *text, const char *what, bool hidden)
{
    HOLD(&canaries->mutex);
    g_autofree char *id = random_id();
    Canary canary = {text ? g_strdup(text) : g_strconcat(CANARY_PREFIX, id, NULL), what, hidden};

    g_array_append_val(canaries->all, canary);
    return canary.text;
}

const char *canary_hide(Canaries *canaries, const char *what)
{
    return add(canaries, NULL, what, true);
}

const char *canary_issue(Canaries *canaries)
{
    return add(canaries, NULL, "the canary", false);
}

void canary_hide_text(Canaries *canaries, const char *text, const char *what)
{
    add(canaries, text, what, true);
}

static void search(Canaries *canaries, Cursor bytes, const char *place, bool forbidden)
{
    HOLD(&canaries->mutex);

    for (guint i = 0; bytes.size > 0 && i < canaries->all->len; i++) {
        Canary *canary = &g_array_index(canaries->all, Canary, i);

        if (!memmem(bytes.data, bytes.size, canary->text, strlen(canary->text)))
            continue;
        canary->seen = true;
        if ((forbidden || canary->hidden) && !canary->breach)
            canary->breach = g_strdup(place);
    }
}

void canaries_see(Canaries *canaries, Cursor bytes, const char *place)
{
    search(canaries, bytes, place, false);
}

void canaries_catch(Canaries *canaries, Cursor bytes, const char *place)
{
    search(canaries, bytes, place, true);
}

bool canary_was_seen(Canaries *canaries, const char *text)
{
    HOLD(&canaries->mutex);

    for (guint i = 0; i < canaries->all->len; i++)
        if (g_str_equal(g_array_index(canaries->all, Canary, i).text, text))
            return g_array_index(canaries->all, Canary, i).seen;
    return false;
}

char *canaries_take_breach(Canaries *canaries, const char *which)
{
    HOLD(&canaries->mutex);
    GString *all = g_string_new(NULL);

    for (guint i = 0; i < canaries->all->len; i++) {
        Canary *canary = &g_array_index(canaries->all, Canary, i);

        if (!canary->breach ||
            (which && !g_str_equal(which, canary->text) && !g_str_equal(which, canary->what)))
            continue;
        g_autofree char *place = g_steal_pointer(&canary->breach);
        g_autofree char *sentence = g_strconcat(canary->what, " reached ", place, NULL);
        if (!strstr(all->str, sentence))
            g_string_append_printf(all, "%s%s", all->len ? "; " : "", sentence);
    }
    return g_string_free(all, all->len == 0);
}
