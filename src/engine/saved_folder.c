#include "engine/saved_folder.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "wire/message.h"
#include "wire/saving.h"

#define DRAFT_SUFFIX ".new"
#define NAME_LENGTH_MAX 200
#define NOTES_SIZE_MAX (256 * MIB)
#define TIDY_WAIT_MS MINUTE_MS
#define REMOVE_RETRY_US 250000

static bool is_name(const char *name)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_DIGITS "-");
    return length > 0 && length <= NAME_LENGTH_MAX && !name[length];
}

static char *path_of(const char *name, const char *suffix)
{
    return g_strconcat(SAVED_DIR "/", name, suffix, NULL);
}

/* NULL, with errno, if it cannot be read. That is not the same as empty. */
static GStrv try_list(const char *path)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);

    if (!listing)
        return NULL;

    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (const char *name = NULL; (name = g_dir_read_name(listing));)
        g_strv_builder_add(names, name);
    return g_strv_builder_end(names);
}

static GStrv list(const char *path)
{
    return try_list(path) ?: g_new0(char *, 1);
}

/* Returns false if it is worth another try. */
static bool try_remove_folder(const char *path)
{
    g_auto(GStrv) names = try_list(path);

    if (!names)
        return errno != EMFILE && errno != ENFILE;
    for (char **name = names; *name; name++) {
        g_autofree char *file = g_build_filename(path, *name, NULL);
        unlink(file);
    }
    rmdir(path);
    return true;
}

static void *remove_later(void *argument)
{
    g_autofree char *path = argument;

    do
        g_usleep(REMOVE_RETRY_US);
    while (!try_remove_folder(path));
    return NULL;
}

/* Names are never used twice. What is still there at a stop, the next start removes. */
static void remove_folder(const char *path)
{
    char *later = try_remove_folder(path) ? NULL : g_strdup(path);

    if (later && !thread_start(remove_later, later, NULL, NULL))
        g_free(later);
}

void saved_discard(const char *name)
{
    g_autofree char *draft = path_of(name, DRAFT_SUFFIX);
    remove_folder(draft);
}

/* By way of a draft, so that a crash leaves no half of it under its name. */
void saved_remove(const char *name)
{
    g_autofree char *path = path_of(name, ""), *draft = path_of(name, DRAFT_SUFFIX);

    if (is_name(name))
        remove_folder(rename(path, draft) == 0 ? draft : path);
}

int64_t saved_size(const char *name)
{
    g_autofree char *path = path_of(name, "");
    g_auto(GStrv) names = try_list(path);
    int64_t size = 0;

    if (!names)
        return -1;
    for (char **each = names; *each; each++) {
        g_autofree char *file = g_build_filename(path, *each, NULL);
        struct stat status = {0};

        if (lstat(file, &status) == 0)
            size += status.st_blocks * S_BLKSIZE;
    }
    return size;
}

GStrv saved_list(void)
{
    g_auto(GStrv) all = list(SAVED_DIR);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();

    for (char **name = all; *name; name++)
        if (is_name(*name))
            g_strv_builder_add(names, *name);
    return g_strv_builder_end(names);
}

json_t *saved_describe_shape(const Shape *shape)
{
    return json_pack("{ss ss sI sI si}", "boundary", BOUNDARY_NAMES[shape->boundary],
                     "template_digest", shape->template->digest, "memory",
                     (json_int_t)shape->limits.memory, "disk", (json_int_t)shape->limits.disk,
                     "cpu_count", vm_cpu_count(&shape->limits));
}

static bool sync_folder(const char *path)
{
    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && fsync(fd) == 0;
}

int saved_begin(const char *name, GError **error)
{
    g_autofree char *draft = path_of(name, DRAFT_SUFFIX);
    int fd = -1;

    if (!is_name(name))
        return fail_fd(error, ERR_INVALID, "not a name for a snapshot's folder");
    if ((mkdir(SAVED_DIR, 0700) == 0 ? !sync_folder(PRIVATE_DATA) : errno != EEXIST) ||
        mkdir(draft, 0700) < 0)
        return fail_errno_fd(error, "cannot make a folder");
    if ((fd = open(draft, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        error_set_errno(error, "cannot open a new folder");
        rmdir(draft);
    }
    return fd;
}

static bool write_file(int folder_fd, const char *name, const char *text, GError **error)
{
    auto_fd int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return (fd >= 0 || fail_errno(error, "cannot make %s", name)) &&
           fd_write_all(fd, cursor_from_string(text), error);
}

/* So that the disk works while the parts are hashed. What fails here shows at their fsync. */
static void start_writing(GStrv names, int draft_fd)
{
    for (char **name = names; *name; name++) {
        auto_fd int fd = open_beneath(draft_fd, *name, O_RDONLY, 0, NULL);
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
}

static json_t *checksum_parts(const char *draft, int draft_fd, GError **error)
{
    g_auto(GStrv) names = try_list(draft);

    if (!names)
        return fail_errno_null(error, "cannot list its parts");

    json_auto_t *parts = json_object();
    start_writing(names, draft_fd);
    for (char **name = names; *name; name++) {
        auto_fd int fd = open_beneath(draft_fd, *name, O_RDONLY, 0, error);
        g_autofree char *checksum = fd < 0 ? NULL : part_checksum(fd, -1, error);

        if (!checksum)
            return NULL;
        json_object_set_new(parts, *name, json_string(checksum));
    }
    return g_steal_pointer(&parts);
}

static bool sync_files(const char *draft, int draft_fd)
{
    g_auto(GStrv) names = try_list(draft);

    for (char **name = names; names && *name; name++) {
        auto_fd int fd = openat(draft_fd, *name, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fsync(fd) < 0)
            return false;
    }
    return names && fsync(draft_fd) == 0;
}

bool saved_commit(const char *name, int draft_fd, json_t *manifest, const json_t *notes,
                  GError **error)
{
    g_autofree char *path = path_of(name, ""), *draft = path_of(name, DRAFT_SUFFIX);
    g_autofree char *notes_text = notes ? json_to_text(notes) : g_strdup("{}");
    json_t *parts = NULL;

    if (strlen(notes_text) > NOTES_SIZE_MAX)
        return fail(error, ERR_TOO_LARGE, "its commands and their output take too much room");
    if (!write_file(draft_fd, PART_NOTES, notes_text, error) ||
        !(parts = checksum_parts(draft, draft_fd, error)))
        return false;
    json_object_set_new(manifest, "parts", parts);

    g_autofree char *text = manifest_to_text(manifest);
    if (!write_file(draft_fd, MANIFEST_NAME, text, error))
        return false;
    if (!sync_files(draft, draft_fd) || rename(draft, path) < 0)
        return fail_errno(error, "cannot write it to the disk");
    if (sync_folder(SAVED_DIR))
        return true;
    error_set_errno(error, "cannot write it to the disk");
    saved_remove(name);
    return false;
}

static json_t *read_manifest(int folder_fd, GError **error)
{
    auto_fd int fd = open_beneath(folder_fd, MANIFEST_NAME, O_RDONLY, 0, error);
    g_autoptr(GByteArray) text = fd < 0 ? NULL : fd_read_all(fd, MANIFEST_SIZE_MAX, error);

    return text ? manifest_parse(cursor_from_array(text), error) : NULL;
}

void saved_free(Saved *saved)
{
    json_decref(saved->manifest);
    g_clear_pointer(&saved->notes, g_byte_array_unref);
    g_hash_table_unref(saved->parts);
    g_free(saved);
}

static void part_free(void *fd)
{
    fd_close(fd);
    g_free(fd);
}

/* QEMU insists on opening its memory for writing, so it gets a copy that is sealed against that. */
static bool open_part(Saved *saved, int folder_fd, const char *name, const char *expected,
                      GError **error)
{
    bool is_memory = g_str_equal(name, PART_MEMORY);
    auto_fd int fd = open_beneath(folder_fd, name, O_RDONLY, 0, error);
    auto_fd int copy_fd = is_memory ? memfd_create("saved", MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    g_autofree char *checksum = fd < 0 ? NULL : part_checksum(fd, copy_fd, error);

    if (!checksum)
        return false;
    if (!g_str_equal(checksum, expected))
        return fail(error, ERR_PROTOCOL, "its part \"%s\" does not match its checksum", name);
    if (is_memory &&
        fcntl(copy_fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return fail_errno(error, "cannot load its memory");

    int kept = g_steal_fd(is_memory ? &copy_fd : &fd);
    g_hash_table_insert(saved->parts, g_strdup(name), g_memdup2(&kept, sizeof kept));
    return true;
}

static bool open_parts(Saved *saved, int folder_fd, GError **error)
{
    const char *name = NULL;
    json_t *checksum = NULL;

    if (!(saved->manifest = read_manifest(folder_fd, error)))
        return false;
    json_object_foreach(field_get(saved->manifest, "parts"), name, checksum)
        if (!open_part(saved, folder_fd, name, json_to_string(checksum), error))
            return false;

    int notes_fd = saved_part(saved, PART_NOTES, error);
    return notes_fd >= 0 && lseek(notes_fd, 0, SEEK_SET) == 0 &&
           (saved->notes = fd_read_all(notes_fd, NOTES_SIZE_MAX, error)) != NULL;
}

Saved *saved_open(const char *name, GError **error)
{
    g_autofree char *path = path_of(name, "");
    auto_fd int folder_fd = is_name(name) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    g_autoptr(Saved) saved = g_new0(Saved, 1);
    g_autoptr(GError) problem = NULL;

    saved->parts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, part_free);
    if (folder_fd < 0)
        return fail_errno_null(error, "the snapshot's folder, data/saved/%s", name);
    if (open_parts(saved, folder_fd, &problem))
        return g_steal_pointer(&saved);
    if (error_is(problem, ERR_PROTOCOL) || error_is(problem, ERR_NOT_FOUND))
        return fail_null(error, ERR_FAILED,
                         "the snapshot is damaged: %s; bring data/saved/%s back from a backup, or "
                         "use an earlier checkpoint",
                         problem->message, name);
    return fail_null(error, problem->code, "cannot open the snapshot: %s", problem->message);
}

int saved_part(const Saved *saved, const char *name, GError **error)
{
    const int *fd = g_hash_table_lookup(saved->parts, name);

    return fd ? *fd : fail_fd(error, ERR_FAILED, "the snapshot has no part \"%s\"", name);
}

json_t *saved_notes(const Saved *saved)
{
    return json_loadb((const char *)saved->notes->data, saved->notes->len, JSON_ALLOW_NUL, NULL)
               ?: json_object();
}

/* NULL if a manifest cannot be read: it may yet be mended, and then need any of them. */
static json_t *find_needed_programs(void)
{
    static const char *const FIELDS[] = {"engine", "init"};
    g_auto(GStrv) names = saved_list();
    json_auto_t *needed = json_object();

    for (char **name = names; *name; name++) {
        g_autofree char *path = path_of(*name, "");
        auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        json_auto_t *manifest = read_manifest(fd, NULL);

        if (!manifest)
            return NULL;
        for (size_t i = 0; i < G_N_ELEMENTS(FIELDS); i++)
            json_object_set_new(needed, json_to_string(field_get(manifest, FIELDS[i])) ?: "",
                                json_true());
    }
    return g_steal_pointer(&needed);
}

void saved_tidy(int launcher_fd)
{
    g_auto(GStrv) names = list(SAVED_DIR);
    json_auto_t *request = json_pack("{ss so}", "op", "keep_only", "names", find_needed_programs());
    auto_fd int our_fd = -1, their_fd = -1;
    g_autoptr(GError) error = NULL;
    g_auto(Message) reply = {0};
    Wait wait = wait_for(TIDY_WAIT_MS);

    for (char **name = names; *name; name++) {
        g_autofree char *path = path_of(*name, "");

        if (g_str_has_suffix(*name, DRAFT_SUFFIX))
            remove_folder(path);
    }
    if (request && (!message_channel(&our_fd, &their_fd, &error) ||
                    !message_send(launcher_fd, request, &their_fd, 1, wait, &error) ||
                    !message_receive(our_fd, wait, &reply, &error)))
        log_line("cannot remove the engines that no snapshot needs: %s", error->message);
}
