#include "base/fd.h"
#include "base/home.h"
#include "build/templates.h"

#define UPLOAD_SIZE_MAX ((int64_t)(16 * GIB))
#define UPLOAD_NAME_LENGTH_MAX 128
#define TICKET_LIFETIME_MS HOUR_MS
#define TICKETS_PER_OWNER_MAX 4096

struct Upload {
    Service *service;
    Grant *grant;
    char *name, *key_id, *address;
    int64_t expires; /* as a ticket */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *tickets; /* the hash of each, to its Upload */

static char *key_for(const Grant *grant, const char *name)
{
    return cache_key(json_pack("[s s? s]", "upload", grant->user, name));
}

Upload *upload_new(Service *service, const Client *client, Ask whose, const char *name,
                   GError **error)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-");

    if (length == 0 || length > UPLOAD_NAME_LENGTH_MAX || name[length])
        return fail_null(error, ERR_INVALID,
                         "an upload's name is up to %d letters, digits, \"_\" and \"-\"",
                         UPLOAD_NAME_LENGTH_MAX);

    whose.action = ACTION_CHANGE_TEMPLATES;
    Grant *grant = service_decide(service, client, &whose, NULL, "template.upload", NULL, error);
    if (!grant)
        return NULL;

    Upload *upload = g_new(Upload, 1);
    *upload = (Upload){service, grant, g_strdup(name), g_strdup(client->caller.key_id),
                       g_strdup(client->address)};
    return upload;
}

void upload_free(Upload *upload)
{
    grant_free(upload->grant);
    g_free(upload->name);
    g_free(upload->key_id);
    g_free(upload->address);
    g_free(upload);
}

int upload_open(const Grant *grant, const char *name, GError **error)
{
    g_autofree char *key = key_for(grant, name);
    int fd = cache_open(grant->agent, key);

    return fd >= 0 ? fd
                   : fail_fd(error, ERR_INVALID, "the files \"%.128s\" were not uploaded", name);
}

bool upload_is_present(const Upload *upload)
{
    auto_fd int fd = upload_open(upload->grant, upload->name, NULL);
    return fd >= 0;
}

bool upload_receive(const Upload *upload, HttpExchange *body, GError **error)
{
    const Grant *grant = upload->grant;
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree char *key = key_for(grant, upload->name);
    g_auto(Spool) spool = SPOOL_NONE;
    Cursor bytes = {0};

    if (!spool_open(&spool, UPLOAD_SIZE_MAX, error))
        return false;
    do {
        if (!http_exchange_read(body, &bytes, error) || !spool_write(&spool, bytes, error))
            return false;
        g_checksum_update(hash, bytes.data, (gssize)bytes.size);
    } while (!cursor_is_empty(&bytes));

    Actor actor = {grant->agent, grant->user, grant->user_source, .key_id = upload->key_id,
                   .client = upload->address};
    json_auto_t *details = json_pack("{ss sI ss}", "upload", upload->name, "size",
                                     (json_int_t)spool.size, "sha256", g_checksum_get_string(hash));
    return record_request(upload->service->record, &actor, "template.upload", details, NULL,
                          error) &&
           cache_store(grant->agent, key, &spool, error);
}

/* Clients ask for tickets that they turn out not to need, so the oldest gives way. */
static void make_room_for(const Upload *fresh)
{
    const char *hash = NULL, *oldest = NULL;
    int64_t soonest = NO_DEADLINE;
    Upload *other = NULL;
    GHashTableIter each;
    size_t count = 0;

    g_hash_table_iter_init(&each, tickets);
    while (g_hash_table_iter_next(&each, (void **)&hash, (void **)&other)) {
        if (other->expires < now_ms()) {
            g_hash_table_iter_remove(&each);
        } else if (g_str_equal(other->grant->agent, fresh->grant->agent)) {
            count++;
            oldest = other->expires < soonest ? hash : oldest;
            soonest = MIN(soonest, other->expires);
        }
    }
    if (count >= TICKETS_PER_OWNER_MAX)
        g_hash_table_remove(tickets, oldest);
}

char *upload_to_ticket(Upload *upload)
{
    g_autofree char *one = random_id(), *other = random_homed_id();
    char *ticket = g_strconcat(one, other, NULL);
    HOLD(&mutex);

    if (!tickets)
        tickets =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)upload_free);
    make_room_for(upload);
    upload->expires = now_ms() + TICKET_LIFETIME_MS;
    g_hash_table_insert(tickets, g_compute_checksum_for_string(G_CHECKSUM_SHA256, ticket, -1),
                        upload);
    return ticket;
}

Upload *upload_redeem(const char *ticket, GError **error)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, ticket, -1);
    g_autoptr(Upload) upload = NULL;
    g_autofree char *stored = NULL;
    HOLD(&mutex);

    if (tickets && g_hash_table_steal_extended(tickets, hash, (void **)&stored, (void **)&upload) &&
        upload->expires >= now_ms())
        return g_steal_pointer(&upload);
    return fail_null(error, ERR_DENIED,
                     "this upload URL is wrong, used or expired; ask for another");
}
