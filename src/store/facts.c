/* A variable's items are "write", which is new each time, and either "value" or "parcel". */
#include "store/facts.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "base/random.h"
#include "store/parcel.h"

#define LAYOUT "v1" /* in every path */
#define FRESH_FOR_MS (15 * SECOND_MS)
#define FACT_SIZE_MAX (64 * MIB)
#define TRIES_MAX 40
#define RETRY_STEP_US 20
#define HASHED_NAME_LENGTH 40

Facts *facts_new(const FactsSettings *settings, GError **error)
{
    Facts facts = {.nomad = nomad_new(&settings->nomad, error)};

    if (!facts.nomad) {
        g_prefix_error(error, "cluster.nomad.address: ");
        return NULL;
    }
    if (settings->storage && !(facts.storage = s3_new(settings->storage, error))) {
        g_prefix_error(error, "cluster.storage.endpoint: ");
        return NULL;
    }
    facts.cluster = g_strdup(settings->cluster);
    facts.node = g_strdup(settings->node);
    return g_memdup2(&facts, sizeof facts);
}

bool facts_are_fresh(const Facts *facts, GError **error)
{
    int64_t heard_at = facts->heard_at;

    return (heard_at && now_ms() - heard_at <= FRESH_FOR_MS) ||
           fail(error, ERR_UNAVAILABLE,
                "this needs the cluster's shared state, and Nomad is unavailable to the node %s; "
                "sandboxes that are running go on",
                facts->node);
}

void fact_clear(Fact *fact)
{
    g_free(fact->name);
    json_decref(fact->value);
    json_decref(fact->receipt);
    *fact = (Fact){0};
}

static char *path_of(const Facts *facts, const char *name)
{
    return g_strconcat(facts->cluster, "/" LAYOUT "/", name, NULL);
}

static json_t *parse(Cursor text, const char *name, GError **error)
{
    return json_parse_object(text, NULL)
               ?: fail_null(error, ERR_FAILED, "Nomad's variable %s is damaged", name);
}

static json_t *fetch_value(Facts *facts, const Fact *fact, GError **error)
{
    auto_fd int fd = memfd_create("fact", MFD_CLOEXEC);

    if (fd < 0)
        return fail_errno_null(error, "cannot make a file in memory");

    g_autoptr(GByteArray) text = parcel_fetch(facts->storage, fact->receipt, fd, error)
                                     ? fd_read_all(fd, FACT_SIZE_MAX, error)
                                     : NULL;
    return text ? parse(cursor_from_array(text), fact->name, error) : NULL;
}

static bool read_once(Facts *facts, const char *name, Fact *fact, GError **error)
{
    g_autofree char *path = path_of(facts, name);
    json_auto_t *items = nomad_variable_get(facts->nomad, path, &fact->version, error);

    fact->name = g_strdup(name);
    if (!items || fact->version == 0)
        return items != NULL;
    if (!field_get(items, "parcel"))
        return (fact->value = parse(json_to_cursor(field_get(items, "value")), name, error));
    return (fact->receipt = parse(json_to_cursor(field_get(items, "parcel")), name, error)) &&
           (fact->value = fetch_value(facts, fact, error));
}

/* A parcel goes as soon as its fact changes, which is no damage. */
bool fact_read(Facts *facts, const char *name, Fact *ret_fact, GError **error)
{
    for (int64_t failed_version = 0, tries = 1;; tries++) {
        g_autoptr(GError) problem = NULL;
        g_auto(Fact) fact = {0};

        if (read_once(facts, name, &fact, &problem)) {
            *ret_fact = fact;
            fact = (Fact){0};
            return true;
        }
        if (!fact.receipt || fact.version == failed_version || tries == TRIES_MAX) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return false;
        }
        failed_version = fact.version;
    }
}

static json_t *send_value(Facts *facts, const char *text, GError **error)
{
    if (!facts->storage || strlen(text) > FACT_SIZE_MAX)
        return fail_null(error, ERR_TOO_LARGE, "a cluster%s can share up to %zu KiB of this",
                         facts->storage ? "" : " without cluster.storage",
                         (facts->storage ? FACT_SIZE_MAX : VARIABLE_SIZE_MAX) / KIB);

    auto_fd int fd = memfd_create("fact", MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno_null(error, "cannot make a file in memory");
    return fd_write_all(fd, cursor_from_string(text), error)
               ? parcel_send(facts->storage, fd, error)
               : NULL;
}

/* libcurl and Nomad each send a request again when a connection breaks, so a write can lose the
 * race to itself. */
static bool has_landed(Facts *facts, const char *path, const json_t *items)
{
    int64_t version = 0;
    json_auto_t *present = nomad_variable_get(facts->nomad, path, &version, NULL);

    return json_equal(present, items);
}

static bool put(Facts *facts, const char *path, int64_t version, const json_t *value,
                GError **error)
{
    g_autofree char *text = json_to_text(value), *write = random_id();
    bool is_large = strlen(text) > VARIABLE_SIZE_MAX;
    json_auto_t *receipt = is_large ? send_value(facts, text, error) : NULL;
    g_autoptr(GError) problem = NULL;

    if (is_large && !receipt)
        return false;

    g_autofree char *receipt_text = receipt ? json_to_text(receipt) : NULL;
    json_auto_t *items =
        json_pack("{ss ss}", "write", write, is_large ? "parcel" : "value", receipt_text ?: text);
    if (nomad_variable_put(facts->nomad, path, items, version, &problem) ||
        (error_is(problem, ERR_CONFLICT) && has_landed(facts, path, items)))
        return true;
    if (error_is(problem, ERR_CONFLICT))
        parcel_discard(facts->storage, receipt);
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

bool fact_replace(Facts *facts, const Fact *read, const json_t *value, GError **error)
{
    g_autofree char *path = path_of(facts, read->name);

    if (value ? !put(facts, path, read->version, value, error)
              : read->version && !nomad_variable_remove(facts->nomad, path, read->version, error))
        return false;
    parcel_discard(facts->storage, read->receipt);
    return true;
}

bool fact_race_goes_on(int *tries, GError **problem)
{
    uint8_t jitter = 0;

    if (!error_is(*problem, ERR_CONFLICT) || ++*tries >= TRIES_MAX)
        return false;
    g_clear_error(problem);
    random_bytes(&jitter, sizeof jitter);
    g_usleep((gulong)*tries * jitter * RETRY_STEP_US);
    return true;
}

bool fact_update(Facts *facts, const char *name, FactEdit edit, void *context, GError **error)
{
    g_autoptr(GError) problem = NULL;
    int tries = 0;

    do {
        g_auto(Fact) fact = {0};

        if (!fact_read(facts, name, &fact, error))
            return false;

        json_auto_t *value = json_deep_copy(fact.value);
        if (!edit(&value, context, error))
            return false;
        if (json_equal(value, fact.value) || fact_replace(facts, &fact, value, &problem))
            return true;
    } while (fact_race_goes_on(&tries, &problem));
    return fail(error, error_is(problem, ERR_CONFLICT) ? ERR_BUSY : problem->code, "%s",
                problem->message);
}

static bool fill_in(json_t **value, void *first, G_GNUC_UNUSED GError **error)
{
    *value = *value ?: json_deep_copy(first);
    return true;
}

bool fact_add(Facts *facts, const char *name, const json_t *value, GError **error)
{
    return fact_update(facts, name, fill_in, (json_t *)value, error);
}

static bool take_away(json_t **value, G_GNUC_UNUSED void *context, G_GNUC_UNUSED GError **error)
{
    json_decref(g_steal_pointer(value));
    return true;
}

bool fact_remove(Facts *facts, const char *name, GError **error)
{
    return fact_update(facts, name, take_away, NULL, error);
}

json_t *facts_list(Facts *facts, const char *prefix, GError **error)
{
    g_autofree char *path = path_of(facts, prefix);

    return nomad_variable_list(facts->nomad, path, error);
}

char *fact_name_for(const char *prefix, const char *text)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    return g_strdup_printf("%s%.*s", prefix, HASHED_NAME_LENGTH, hash);
}
