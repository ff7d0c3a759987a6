#include "sandbox/cargo.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "engine/microvm.h"
#include "engine/restore.h"
#include "engine/saved_folder.h"
#include "store/parcel.h"
#include "template/shared_images.h"
#include "wire/message.h"

#define CARGO_FORMAT 1
#define LAUNCHER_WAIT_MS MINUTE_MS

static json_t *read_manifest(int folder_fd, GError **error)
{
    auto_fd int fd = open_beneath(folder_fd, MANIFEST_NAME, O_RDONLY, 0, error);
    g_autoptr(GByteArray) text = fd < 0 ? NULL : fd_read_all(fd, MANIFEST_SIZE_MAX, error);

    return text ? manifest_parse(cursor_from_array(text), error) : NULL;
}

json_t *cargo_send(Service *service, const Snapshot *snapshot, GError **error)
{
    g_autofree char *path = g_build_filename(SAVED_DIR, snapshot->id, NULL);
    auto_fd int folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_auto_t *manifest = folder_fd < 0 ? fail_errno_null(error, "data/saved/%s", snapshot->id)
                                          : read_manifest(folder_fd, error);
    const char *name = NULL;
    json_t *checksum = NULL;

    if (!manifest)
        return NULL;

    json_auto_t *cargo =
        json_pack("{si sO s{}}", "format", CARGO_FORMAT, "manifest", manifest, "parts");
    /* Its guest has seen this processor, as has one on KVM, whose manifest says so already. */
    if (g_str_equal(snapshot->owner.boundary, BOUNDARY_NAMES[BOUNDARY_GVISOR]))
        json_object_set_new(cargo, "processor", processor_features());
    json_object_foreach(field_get(manifest, "parts"), name, checksum) {
        auto_fd int fd = open_beneath(folder_fd, name, O_RDONLY, 0, error);
        json_t *receipt = fd < 0 ? NULL : parcel_send(service->facts->storage, fd, error);

        if (!receipt) {
            cargo_discard(service, cargo);
            return NULL;
        }
        json_object_set_new(field_get(cargo, "parts"), name, receipt);
    }
    return g_steal_pointer(&cargo);
}

void cargo_discard(Service *service, const json_t *cargo)
{
    const char *name = NULL;
    json_t *receipt = NULL;

    json_object_foreach(field_get(cargo, "parts"), name, receipt)
        parcel_discard(service->facts->storage, receipt);
}

static bool check_host(const Service *service, const json_t *description, const json_t *cargo,
                       GError **error)
{
    const char *tier = field_text(field_get(description, "terms"), "boundary") ?: "";
    json_auto_t *manifest = json_copy(field_get(cargo, "manifest"));
    Boundary boundary = BOUNDARY_GVISOR;

    if (json_integer_value(field_get(cargo, "format")) != CARGO_FORMAT ||
        json_integer_value(field_get(manifest, "format")) > SAVED_FORMAT ||
        !boundary_parse(tier, &boundary, NULL))
        return fail(error, ERR_UNAVAILABLE, "a later release of fumehood saved it");
    if (service->host.lacks[boundary])
        return fail(error, ERR_UNAVAILABLE, "it needs the %s tier: %s", tier,
                    service->host.lacks[boundary]);
    if (field_get(cargo, "processor"))
        json_object_set(manifest, "processor", field_get(cargo, "processor"));

    const char *obstacle = boundary_saves_memory(boundary)
                               ? restore_find_obstacle(&(Saved){.manifest = manifest}, boundary)
                               : NULL;
    return !obstacle || fail(error, ERR_UNAVAILABLE, "%s", obstacle);
}

/* Puts the name of root's own copy of the engine in the manifest. */
static bool adopt_own_engine(const Service *service, json_t *manifest, GError **error)
{
    const char *engine = field_text(manifest, "engine"), *init = field_text(manifest, "init");

    if (!engine)
        return true;

    g_autofree char *name = g_strndup(engine, strcspn(engine, "-"));
    json_auto_t *request = json_pack("{ss ss ss*}", "op", "own_engine", "name", name, "init", init);
    auto_fd int our_fd = -1, their_fd = -1;
    Wait wait = wait_for(LAUNCHER_WAIT_MS);
    g_auto(Message) reply = {0};

    if (!message_channel(&our_fd, &their_fd, error) ||
        !message_send(service->launcher_fd, request, &their_fd, 1, wait, error))
        return false;
    fd_close(&their_fd);
    if (!message_receive(our_fd, wait, &reply, error))
        return false;
    if (!json_equal(field_get(reply.body, "engine_version"), field_get(manifest, "engine_version")))
        return fail(error, ERR_UNAVAILABLE, "it needs \"%s\", and this node has \"%s\"",
                    field_text(manifest, "engine_version") ?: name,
                    field_text(reply.body, "engine_version") ?: "none");
    if (init && !json_is_true(field_get(reply.body, "has_init")))
        return fail(error, ERR_UNAVAILABLE,
                    "it needs the build of fumehood %s that started it, and this node has another",
                    field_text(manifest, "fumehood") ?: "");
    json_object_set(manifest, "engine", field_get(reply.body, "engine"));
    return true;
}

/* The checksum is the one from the save, so this also finds damage from before the part was sent.
 */
static bool fetch_part(const Service *service, const json_t *cargo, const char *name, int fd,
                       GError **error)
{
    if (fd < 0 || !parcel_fetch(service->facts->storage, field_get(field_get(cargo, "parts"), name),
                                fd, error))
        return false;

    g_autofree char *checksum = part_checksum(fd, -1, error);
    const json_t *expected = field_get(field_get(field_get(cargo, "manifest"), "parts"), name);
    return checksum && (cursor_equals(json_to_cursor(expected), checksum) ||
                        fail(error, ERR_FAILED,
                             "its copy in storage is damaged: the part \"%s\" differs", name));
}

static json_t *fetch_notes(const Service *service, const json_t *cargo, GError **error)
{
    auto_fd int fd = memfd_create("notes", MFD_CLOEXEC);

    if (fd < 0)
        return fail_errno_null(error, "cannot make a file in memory");
    if (!fetch_part(service, cargo, PART_NOTES, fd, error))
        return NULL;

    g_autoptr(GMappedFile) text = g_mapped_file_new_from_fd(fd, false, NULL);
    json_t *notes = text ? json_loadb(g_mapped_file_get_contents(text),
                                      g_mapped_file_get_length(text), JSON_ALLOW_NUL, NULL)
                         : NULL;
    return notes ?: fail_null(error, ERR_FAILED, "its notes cannot be read");
}

static bool fill_folder(const Service *service, const char *id, int draft_fd, const json_t *cargo,
                        json_t *manifest, GError **error)
{
    const char *name = NULL;
    json_t *checksum = NULL;

    json_object_foreach(field_get(manifest, "parts"), name, checksum) {
        if (g_str_equal(name, PART_NOTES))
            continue;

        auto_fd int fd = open_beneath(draft_fd, name, O_RDWR | O_CREAT | O_EXCL, 0644, error);
        if (!fetch_part(service, cargo, name, fd, error))
            return false;
    }

    json_auto_t *notes = fetch_notes(service, cargo, error);
    return notes && saved_commit(id, draft_fd, manifest, notes, error);
}

Template *cargo_receive(Service *service, json_t *description, const json_t *cargo, GError **error)
{
    const char *id = field_text(description, "id") ?: "";
    const char *name = field_text(field_get(description, "terms"), "template") ?: "";
    json_auto_t *manifest = json_deep_copy(field_get(cargo, "manifest"));

    if (!check_host(service, description, cargo, error) ||
        !adopt_own_engine(service, manifest, error))
        return NULL;
    image_localize(field_get(description, "template"));

    g_autoptr(Template) template =
        catalog_describe(service->catalog, name, field_get(description, "template"), error);
    if (!template || !image_fetch(service->facts, service->launcher_fd, template, error))
        return NULL;

    auto_fd int draft_fd = saved_begin(id, error);
    if (draft_fd >= 0 && fill_folder(service, id, draft_fd, cargo, manifest, error))
        return g_steal_pointer(&template);
    if (draft_fd >= 0)
        saved_discard(id);
    return NULL;
}
