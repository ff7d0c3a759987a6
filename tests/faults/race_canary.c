/* Two threads change one container, built as the server is for the race check. With "locked" they
 * hold a GMutex, and nothing may be reported; without it, a race must be. */
#include <glib.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

static GHashTable *table;
static json_t *array;
static GMutex mutex;
static bool is_locked;
static atomic_int done; /* relaxed, so it orders nothing */

static void change(void)
{
    if (is_locked)
        g_mutex_lock(&mutex);
    if (table)
        g_hash_table_remove(table, "absent");
    else
        json_array_append_new(array, NULL);
    if (is_locked)
        g_mutex_unlock(&mutex);
}

static void *change_first(G_GNUC_UNUSED void *argument)
{
    change();
    atomic_store_explicit(&done, 1, memory_order_relaxed);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread = 0;

    if (argc != 3)
        return EXIT_FAILURE;
    table = g_str_equal(argv[1], "table") ? g_hash_table_new(g_str_hash, g_str_equal) : NULL;
    array = json_array();
    is_locked = g_str_equal(argv[2], "locked");
    if (pthread_create(&thread, NULL, change_first, NULL) != 0)
        return EXIT_FAILURE;
    while (!atomic_load_explicit(&done, memory_order_relaxed))
        continue;
    change();
    return pthread_join(thread, NULL);
}
