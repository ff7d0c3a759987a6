#include "cluster/survey.h"

#include "cluster/forward.h"
#include "sandbox/keys.h"

#define ASKERS_MAX 32
#define CONTENT_SIZE_MAX (256 * MIB)

typedef struct {
    const Question *question;
    const HttpHead *request;
    GArray *answers;
    atomic_uint next;
} Round;

static HttpHead *new_request(const Question *question)
{
    HttpHead *request = http_request_new("GET", question->target);
    const char *authorization = http_header_get(question->credentials, "Authorization");
    const char *e2b_key = http_header_get(question->credentials, "X-API-Key");
    const char *user_token = http_header_get(question->credentials, USER_TOKEN_HEADER);
    g_autofree char *bearer = question->is_e2b ? g_strconcat("Bearer ", e2b_key, NULL) : NULL;
    Origin origin = question->origin;

    origin.is_survey = true;
    g_autofree char *word = origin_format(&origin);
    const char *const headers[][2] = {{"Host", "node"},
                                      {ORIGIN_HEADER, word},
                                      {"Authorization", bearer ?: authorization},
                                      {"X-API-Key", e2b_key},
                                      {USER_TOKEN_HEADER, user_token}};
    for (size_t i = 0; i < G_N_ELEMENTS(headers); i++)
        if (headers[i][1])
            http_header_add(request, headers[i][0], headers[i][1]);
    return request;
}

static void ask(const Round *round, Answer *answer)
{
    const Peer *peer = &answer->peer;
    Wait wait = round->question->wait;
    g_autoptr(Stream) link =
        peer->silent_since && !peer->is_self ? NULL : links_take(peer->links, NULL);
    g_autoptr(HttpHead) reply = NULL;

    if (!link || !http_head_write(link, round->request, wait, NULL) ||
        !link_await_reply(peer->member, link, wait, NULL) ||
        !(reply = http_read_response(link, wait, NULL)))
        return;
    answer->reader = http_body_reader(link, http_response_framing(reply, "GET"));
    if (round->question->streams && reply->status == 200)
        answer->link = g_steal_pointer(&link);
    else if (!(answer->content = http_body_read_all(&answer->reader, CONTENT_SIZE_MAX, wait, NULL)))
        return;
    else if (http_keeps_alive(reply))
        links_keep(peer->links, g_steal_pointer(&link));
    answer->reply = g_steal_pointer(&reply);
}

static void *ask_others(void *argument)
{
    Round *round = argument;

    for (guint i = 0; (i = round->next++) < round->answers->len;)
        if (!g_array_index(round->answers, Answer, i).peer.is_self)
            ask(round, &g_array_index(round->answers, Answer, i));
    return NULL;
}

static void answer_clear(void *pointer)
{
    Answer *answer = pointer;

    g_clear_pointer(&answer->reply, http_head_free);
    g_clear_pointer(&answer->content, g_byte_array_unref);
    g_clear_pointer(&answer->link, stream_free);
}

GArray *survey(Cluster *cluster, const Question *question, const Answer **ret_own)
{
    g_autoptr(GArray) peers = cluster_peers(cluster);
    g_autoptr(HttpHead) request = new_request(question);
    Round round = {question, request, g_array_new(false, true, sizeof(Answer))};
    pthread_t askers[ASKERS_MAX];
    size_t started = 0;
    Answer *own = NULL;

    g_array_set_clear_func(round.answers, answer_clear);
    g_array_set_size(round.answers, peers->len);
    for (guint i = 0; i < peers->len; i++) {
        Answer *answer = &g_array_index(round.answers, Answer, i);

        answer->peer = g_array_index(peers, Peer, i);
        own = answer->peer.is_self ? answer : own;
    }
    g_assert(own);
    ask(&round, own);
    *ret_own = own;
    if (!answer_is_good(own))
        return round.answers;

    while (started + 2 < MIN(peers->len, ASKERS_MAX) &&
           thread_start(ask_others, &round, &askers[started], NULL))
        started++;
    ask_others(&round);
    while (started > 0)
        pthread_join(askers[--started], NULL);
    return round.answers;
}

bool answer_is_good(const Answer *answer)
{
    return answer->reply && answer->reply->status == 200;
}

json_t *answer_json(const Answer *answer)
{
    return answer_is_good(answer) && answer->content
               ? json_loadb((const char *)answer->content->data, answer->content->len,
                            JSON_ALLOW_NUL, NULL)
               : NULL;
}

json_t *survey_gaps(const GArray *answers)
{
    json_t *names = json_array();

    for (guint i = 0; i < answers->len; i++) {
        const Answer *answer = &g_array_index(answers, Answer, i);

        if (!answer_is_good(answer))
            json_array_append_new(names, json_from_text(answer->peer.name));
    }
    return names;
}
