/* Shows ThreadSanitizer what it cannot see in GLib and Jansson, which are not built with it. Each
 * function here replaces its namesake, through the linker's --wrap (meson.build lists them).
 *
 * GLib's locks and reference counts are bare futexes and atomics, so they are declared as the
 * ordering that they are. A call on a table, array or JSON value is declared as a read or a write
 * of it, so that two threads on one container without a lock are reported. */
#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

void declare_acquire(const volatile void *address) __asm__("__tsan_acquire");
void declare_release(const void *address) __asm__("__tsan_release");
void declare_read(const void *address) __asm__("__tsan_read1");
void declare_write(const void *address) __asm__("__tsan_write1");

/* Past a JSON value's type and count, which threads may share. */
#define CONTENT(json) ((json) ? (const json_t *)(json) + 1 : NULL)

static void reads(const void *container)
{
    if (container)
        declare_read(container);
}

static void writes(const void *container)
{
    if (container)
        declare_write(container);
}

/* clang-format off */
#define DECLARE(name) \
    __typeof__(name) real_##name __asm__("__real_" #name); \
    __typeof__(name) wrap_##name __asm__("__wrap_" #name);
#define WRAP(type, name, parameters, arguments, before) \
    DECLARE(name) type wrap_##name parameters { before; return real_##name arguments; }
#define AROUND(name, parameters, arguments, before, after) \
    DECLARE(name) void wrap_##name parameters { before; real_##name arguments; after; }

AROUND(g_mutex_lock, (GMutex *m), (m), , declare_acquire(m))
AROUND(g_mutex_unlock, (GMutex *m), (m), declare_release(m), )
AROUND(g_cond_wait, (GCond *c, GMutex *m), (c, m), declare_release(m), declare_acquire(m))
AROUND(json_delete, (json_t *j), (j), declare_acquire(&j->refcount), )

WRAP(gboolean, g_hash_table_insert, (GHashTable *t, void *k, void *v), (t, k, v), writes(t))
WRAP(gboolean, g_hash_table_replace, (GHashTable *t, void *k, void *v), (t, k, v), writes(t))
WRAP(gboolean, g_hash_table_add, (GHashTable *t, void *k), (t, k), writes(t))
WRAP(gboolean, g_hash_table_remove, (GHashTable *t, const void *k), (t, k), writes(t))
WRAP(gboolean, g_hash_table_steal, (GHashTable *t, const void *k), (t, k), writes(t))
WRAP(gboolean, g_hash_table_contains, (GHashTable *t, const void *k), (t, k), reads(t))
WRAP(void *, g_hash_table_lookup, (GHashTable *t, const void *k), (t, k), reads(t))
WRAP(guint, g_hash_table_size, (GHashTable *t), (t), reads(t))
AROUND(g_hash_table_iter_init, (GHashTableIter *i, GHashTable *t), (i, t), reads(t), )

AROUND(g_ptr_array_add, (GPtrArray *a, void *v), (a, v), writes(&a->len), )
WRAP(gboolean, g_ptr_array_remove, (GPtrArray *a, void *v), (a, v), writes(&a->len))
WRAP(gboolean, g_ptr_array_remove_fast, (GPtrArray *a, void *v), (a, v), writes(&a->len))
WRAP(GArray *, g_array_append_vals, (GArray *a, const void *v, guint n), (a, v, n), writes(&a->len))
AROUND(g_queue_push_head, (GQueue *q, void *v), (q, v), writes(&q->length), )
AROUND(g_queue_push_tail, (GQueue *q, void *v), (q, v), writes(&q->length), )
WRAP(void *, g_queue_pop_head, (GQueue *q), (q), writes(&q->length))

WRAP(int, json_object_set_new, (json_t *j, const char *k, json_t *v), (j, k, v), writes(CONTENT(j)))
WRAP(int, json_object_del, (json_t *j, const char *k), (j, k), writes(CONTENT(j)))
WRAP(int, json_object_update, (json_t *j, json_t *o), (j, o), writes(CONTENT(j)); reads(CONTENT(o)))
WRAP(int, json_array_append_new, (json_t *j, json_t *v), (j, v), writes(CONTENT(j)))
WRAP(json_t *, json_object_get, (const json_t *j, const char *k), (j, k),
     reads(json_is_object(j) ? CONTENT(j) : NULL))
WRAP(json_t *, json_array_get, (const json_t *j, size_t i), (j, i),
     reads(json_is_array(j) ? CONTENT(j) : NULL))
WRAP(json_t *, json_deep_copy, (const json_t *j), (j),
     reads(json_is_object(j) || json_is_array(j) ? CONTENT(j) : NULL))

DECLARE(g_atomic_ref_count_dec)
/* clang-format on */

gboolean wrap_g_atomic_ref_count_dec(gatomicrefcount *count)
{
    declare_release(count);
    bool was_last = real_g_atomic_ref_count_dec(count);
    if (was_last)
        declare_acquire(count);
    return was_last;
}
