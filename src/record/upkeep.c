#include "record/upkeep.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/fd.h"
#include "record/files.h"
#include "record/index.h"
#include "record/prune.h"
#include "record/signer.h"
#include "record/spare_room.h"

#define TICK_MS SECOND_MS
#define LOW_SPACE_MAX (2 * GIB)
#define LOW_SPACE_DIVISOR 10
#define INDEX_FILE "record-index.db"
#define BOOKMARK_VERSION 1

struct Upkeep {
    int private_fd;
    int64_t retention_ms;
    pthread_t threads[2];
    size_t thread_count;
    _Atomic int64_t signed_sequence; /* so that metrics never wait for a sync */
    _Atomic int64_t indexed_sequence;
    atomic_bool stopping, keeps_spare_room;
    pthread_mutex_t lock;
    pthread_cond_t stopped;
};

/* False when it is time to stop. */
static bool await_tick(Upkeep *upkeep)
{
    int64_t deadline = now_ms() + TICK_MS;
    HOLD(&upkeep->lock);

    while (!upkeep->stopping && condition_wait_until(&upkeep->stopped, &upkeep->lock, deadline))
        ;
    return !upkeep->stopping;
}

static bool is_low_on_space(const Record *record, int64_t *ret_free_bytes)
{
    struct statvfs disk = {0};

    if (fstatvfs(record->dir_fd, &disk) < 0)
        return false;
    *ret_free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
    return (uint64_t)*ret_free_bytes <
           MIN(LOW_SPACE_MAX, disk.f_blocks * disk.f_frsize / LOW_SPACE_DIVISOR);
}

char *record_space_warning(const Record *record)
{
    int64_t free_bytes = 0;

    if (!is_low_on_space(record, &free_bytes))
        return NULL;

    g_autofree char *size = g_format_size_full((uint64_t)free_bytes, G_FORMAT_SIZE_IEC_UNITS);
    return g_strdup_printf("the record's disk has only %s free; when it is full, no new work is "
                           "taken. Free some space, or shorten record.retention",
                           size);
}

static bool sign(Record *record, GError **error)
{
    if (!signer_sign(record->signer, record, 0, error))
        return fail_prefix(error, "the record cannot be signed: ");
    record->upkeep->signed_sequence = signer_latest(record->signer, NULL).head.sequence;
    return true;
}

/* Each trouble is logged when it begins, not at every tick. */
static void *keep_signed(void *argument)
{
    Record *record = argument;
    bool was_low = false, was_failing = false;

    do {
        g_autoptr(GError) error = NULL;
        g_autofree char *warning = record_space_warning(record);
        bool failing = !sign(record, &error);

        if (failing && !was_failing)
            log_line("%s", error->message);
        if (warning && !was_low)
            log_line("%s", warning);
        was_failing = failing;
        was_low = warning != NULL;
    } while (await_tick(record->upkeep));
    return NULL;
}

/* One in the private directory, and one beside the record if that has a disk of its own. */
static void take_spare_room(const Record *record)
{
    struct stat own = {0}, private = {0};

    spare_room_take_back(record->upkeep->private_fd);
    if (fstat(record->dir_fd, &own) == 0 && fstat(record->upkeep->private_fd, &private) == 0 &&
        own.st_dev != private.st_dev)
        spare_room_take_back(record->dir_fd);
}

void record_give_spare_room(int dir_fd, const char *private_dir)
{
    auto_fd int private_fd = open(private_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    spare_room_give_if_short(private_fd);
    spare_room_give_if_short(dir_fd);
}

void record_keep_spare_room(Record *record)
{
    take_spare_room(record);
    record->upkeep->keeps_spare_room = true;
}

static void prune_if_due(Record *record)
{
    Upkeep *upkeep = record->upkeep;
    g_autoptr(GError) error = NULL;

    if (!prune_is_due(record, upkeep->retention_ms))
        return;
    spare_room_give_if_short(upkeep->private_fd);
    spare_room_give_if_short(record->dir_fd);
    if (!prune(record, upkeep->retention_ms, &upkeep->stopping, &error))
        log_line("the record was not pruned: %s", error->message);
}

static void *keep_tidy(void *argument)
{
    Record *record = argument;
    Upkeep *upkeep = record->upkeep;
    int64_t prune_at = 0;

    do {
        RecordPlace end = 0;

        if (upkeep->keeps_spare_room)
            take_spare_room(record);

        /* The index never runs ahead of the disk. */
        Checkpoint latest = signer_latest(record->signer, &end);
        while (!upkeep->stopping && index_advance(record->index, end))
            ;
        upkeep->indexed_sequence = index_end(record->index) >= end ? latest.head.sequence : 0;
        if (upkeep->retention_ms == 0 || now_ms() < prune_at)
            continue;
        prune_if_due(record);
        prune_at = now_ms() + record->segment_life_ms;
    } while (await_tick(upkeep));
    return NULL;
}

static bool start_thread(Record *record, void *(*body)(void *), GError **error)
{
    Upkeep *upkeep = record->upkeep;

    if (!thread_start(body, record, &upkeep->threads[upkeep->thread_count], error))
        return false;
    upkeep->thread_count++;
    return true;
}

bool record_keep(Record *record, const RecordKeeping *keeping, GError **error)
{
    g_autofree char *index_path = g_build_filename(keeping->private_dir, INDEX_FILE, NULL);
    auto_fd int private_fd = open(keeping->private_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (private_fd < 0)
        return fail_errno(error, "cannot open %s", keeping->private_dir);
    record->syncs_appends = keeping->sync;
    record->segment_life_ms = MIN(keeping->retention_ms ?: DAY_MS, DAY_MS);
    if (!(record->signer = signer_open(record, private_fd, error)))
        return fail_prefix(error, "the record: ");

    record->index = index_new(index_path, record->dir_fd);
    record->upkeep = g_new0(Upkeep, 1);
    record->upkeep->private_fd = g_steal_fd(&private_fd);
    record->upkeep->retention_ms = keeping->retention_ms;
    pthread_mutex_init(&record->upkeep->lock, NULL);
    pthread_cond_init(&record->upkeep->stopped, NULL);
    return start_thread(record, keep_signed, error) && start_thread(record, keep_tidy, error);
}

static void announce_stop(Upkeep *upkeep)
{
    HOLD(&upkeep->lock);

    upkeep->stopping = true;
    pthread_cond_broadcast(&upkeep->stopped);
}

void record_stop_keeping(Record *record)
{
    g_autofree Upkeep *upkeep = record->upkeep;

    if (!upkeep)
        return;
    announce_stop(upkeep);
    for (size_t i = 0; i < upkeep->thread_count; i++)
        pthread_join(upkeep->threads[i], NULL);
    sign(record, NULL); /* or else the next start does, and says so */
    record->upkeep = NULL;
    g_clear_pointer(&record->index, index_free);
    g_clear_pointer(&record->signer, signer_free);
    pthread_cond_destroy(&upkeep->stopped);
    pthread_mutex_destroy(&upkeep->lock);
    fd_close(&upkeep->private_fd);
}

json_t *record_checkpoint(Record *record, GError **error)
{
    if (!sign(record, error))
        return NULL;

    Checkpoint latest = signer_latest(record->signer, NULL);
    return checkpoint_sign(&latest, record->signer->key, error);
}

char *record_public_key(const Record *record)
{
    return public_key_to_pem(record->signer->key);
}

int record_directory(const Record *record)
{
    return record->dir_fd;
}

RecordHealth record_health(Record *record)
{
    RecordHealth health = {.signed_sequence = record->upkeep->signed_sequence,
                           .indexed_sequence = record->upkeep->indexed_sequence};

    health.is_low_on_space = is_low_on_space(record, &health.free_bytes);
    HOLD(&record->lock);
    health.sequence = record->head.sequence;
    health.failures = record->failures;
    health.counts = json_deep_copy(record->counts);
    return health;
}

RecordPlace record_bookmark_load(Record *record, const char *name, GError **error)
{
    g_autoptr(GByteArray) text = small_file_read(record->upkeep->private_fd, name, NULL);
    json_auto_t *mark = text ? json_parse_object(cursor_from_array(text), NULL) : NULL;
    Checkpoint latest = signer_latest(record->signer, NULL);
    RecordPlace end = record_end(record);
    const char *chain_id = NULL;
    json_int_t place = 0;
    int version = 0;

    if (field_number(mark, "version") > BOOKMARK_VERSION)
        return fail_fd(error, ERR_UNAVAILABLE,
                       "data/%s is from a later release of fumehood; use that release, or remove "
                       "the file to skip the events that wait",
                       name);
    if (json_unpack(mark, "{si ss sI}", "version", &version, "chain", &chain_id, "place", &place) ||
        version != BOOKMARK_VERSION || !g_str_equal(chain_id, latest.head.chain_id))
        return end;
    return CLAMP(place, 0, end);
}

bool record_bookmark_store(Record *record, const char *name, RecordPlace place, GError **error)
{
    RecordPlace signed_end = 0;
    Checkpoint latest = signer_latest(record->signer, &signed_end);
    /* After a power cut, a place beyond what was synced could lie inside another line. */
    json_auto_t *mark =
        json_pack("{si ss sI}", "version", BOOKMARK_VERSION, "chain", latest.head.chain_id, "place",
                  (json_int_t)MIN(place, signed_end));
    g_autofree char *text = json_to_text(mark);

    return small_file_replace(record->upkeep->private_fd, name, cursor_from_string(text), error);
}
