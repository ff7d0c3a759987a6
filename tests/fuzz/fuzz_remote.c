/* A provider's replies. The first byte picks what is asked; the rest is what each connection in
 * turn answers, with SEPARATOR between them. Whatever they are, the server gets whole frames. */
#include <signal.h>
#include <sys/socket.h>

#include "fuzz.h"
#include "remote/adapter.h"
#include "remote/clerk.h"

#define SEPARATOR "\n--\n"
#define INPUT_SIZE_MAX (16 * KIB) /* so that no socket's buffer fills */
#define CONNECTIONS_MAX 8
#define CLERKS_ORDERS 4

static const char *const ORDERS[] = {
    "{'op':'create','template':'t','seconds':5,'mark':'m','cpus':1,'memory_mb':64}",
    "{'op':'inspect','sandbox_id':'i1','allow':['a.example']}",
    "{'op':'renew','sandbox_id':'i1','seconds':5}",
    "{'op':'destroy','mark':'m'}",
    "{'op':'exec','argv':['true'],'cwd':'/'}",
    "{'op':'get','directory':'/','names':['o']}",
    "{'op':'list','path':'/','depth':1}",
    "{'op':'read','path':'a'}",
    "{'op':'put','directory':'/'}",
    "{'op':'write','path':'a'}",
};

static Cursor replies;
static int far_fds[CONNECTIONS_MAX];
static size_t connection_count;

static int dial_replies(GError **error)
{
    int ends[2];

    if (cursor_is_empty(&replies) || connection_count == CONNECTIONS_MAX)
        return fail_fd(error, ERR_CLOSED, "no more replies");
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), ==, 0);
    g_assert_true(fd_write_all(ends[1], cursor_take_field(&replies, SEPARATOR), NULL));
    shutdown(ends[1], SHUT_WR);
    far_fds[connection_count++] = ends[1];
    return ends[0];
}

static void ask_clerk(Provider *provider, const json_t *order)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *reply = clerk_serve(provider, order, &error);

    g_assert_true(!reply != !error);
    g_assert_null(strstr(error ? error->message : "", provider->credential));
    if (field_get(reply, "sandbox_id"))
        g_assert_true(remote_id_is_valid(json_to_string(field_get(reply, "sandbox_id"))));
}

/* Closing the writing side would count as hanging up, so the requests come from a file. */
static void ask_adapter(Provider *provider, const json_t *order)
{
    Stream *file = fuzz_stream((const uint8_t *)"", 0);
    int fd = stream_fd(file);

    g_assert_true(frame_send_json(file, order, wait_unbounded(), NULL) &&
                  frame_send(file, FRAME_END, (Cursor){0}, wait_unbounded(), NULL));
    off_t asked = lseek(fd, 0, SEEK_CUR);
    lseek(fd, 0, SEEK_SET);
    adapter_serve(provider, file);

    lseek(fd, asked, SEEK_SET);
    g_assert_true(stream_fill(file, 1, wait_unbounded(), NULL));
    while (stream_fill(file, 1, wait_unbounded(), NULL)) {
        g_auto(Frame) frame = {0};
        g_autoptr(GError) error = NULL;

        if (!frame_receive(file, GUEST_ENTRY_SIZE_MAX, wait_unbounded(), &frame, &error)) {
            g_assert_false(error_is(error, ERR_CLOSED));
            break;
        }
    }
    stream_free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t choice = 0;

    replies = cursor_from(data, MIN(size, INPUT_SIZE_MAX));
    if (!cursor_take_u8(&replies, &choice))
        return 0;

    size_t index = (uint8_t)(choice - 'a') % G_N_ELEMENTS(ORDERS);
    g_autofree char *text = g_strdelimit(g_strdup(ORDERS[index]), "'", '"');
    json_auto_t *order = json_parse_object(cursor_from_string(text), NULL);
    Provider provider = {"p",
                         "p",
                         "",
                         NULL,
                         index < CLERKS_ORDERS ? NULL : "i1",
                         "e2b_Secret",
                         dial_replies,
                         PTHREAD_MUTEX_INITIALIZER};

    (void)signal(SIGPIPE, SIG_IGN);
    (provider.sandbox_id ? ask_adapter : ask_clerk)(&provider, order);
    for (size_t i = 0; i < IDLE_CONNECTIONS_MAX; i++)
        g_clear_pointer(&provider.idle[i].stream, stream_free);
    while (connection_count > 0)
        fd_close(&far_fds[--connection_count]);
    return 0;
}
