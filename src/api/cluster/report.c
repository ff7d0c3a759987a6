/* The cluster's report. Each node verifies its own chain and writes its own page, in which all
 * guest text is escaped. This binds those pages into one, under a verdict on them all. */
#include "record/report.h"
#include "api/cluster/routers.h"

typedef struct {
    Cursor head, body;
    bool is_verified;
} Page;

static bool take_page(const Answer *answer, Page *ret_page)
{
    Cursor rest = answer_is_good(answer) ? cursor_from_array(answer->content) : (Cursor){0};
    Cursor state = {0};
    Page page = {0};

    if (!cursor_take_until(&rest, "<body class=\"", &page.head) ||
        !cursor_take_until(&rest, "\">", &state) ||
        !cursor_take_until(&rest, "</body>", &page.body))
        return false;
    page.is_verified = cursor_equals(state, "verified");
    *ret_page = page;
    return true;
}

/* Every page has the same anchors, and a quotation mark in text is escaped. */
static void append_section(GString *html, guint number, const char *name, const Page *page)
{
    g_autoptr(GString) body =
        g_string_new_len((const char *)page->body.data, (gssize)page->body.size);
    g_autofree char *id = g_strdup_printf(" id=\"node%u-", number);
    g_autofree char *link = g_strdup_printf(" href=\"#node%u-", number);
    g_autofree char *title = g_strdup_printf("<h1>Node %s</h1>", name);

    g_string_replace(body, " id=\"", id, 0);
    g_string_replace(body, " href=\"#", link, 0);
    g_string_replace(body, "<h1>Audit report</h1>", title, 1);
    g_string_append_printf(html,
                           "<section id=\"node%u\" class=\"%s\" style=\"break-before: page; "
                           "margin-top: 4em\">%s</section>\n",
                           number, page->is_verified ? "verified" : "broken", body->str);
}

static char *bind_pages(const GArray *answers, bool knows_all)
{
    g_autoptr(GString) findings = g_string_new(NULL), sections = g_string_new(NULL);
    bool is_whole = knows_all, is_verified = true;
    Cursor head = {0};

    for (guint i = 0; i < answers->len; i++) {
        const Answer *answer = &g_array_index(answers, Answer, i);
        g_autofree char *name = g_markup_escape_text(answer->peer.name, -1);
        Page page = {0};

        if (!take_page(answer, &page)) {
            is_whole = false;
            g_string_append_printf(findings, "<li>%s did not answer.</li>", name);
            continue;
        }
        head = answer->peer.is_self ? page.head : head;
        is_verified = is_verified && page.is_verified;
        g_string_append_printf(findings, "<li><a href=\"#node%u\">%s</a> %s verification.</li>", i,
                               name, page.is_verified ? "passed" : "FAILED");
        append_section(sections, i, name, &page);
    }
    return g_strdup_printf(
        "%.*s%s\n<header><h1>Audit report</h1><p>Covers a cluster. Each node keeps its own chain, "
        "and has its own part below.</p></header>\n<div class=\"verdict\"><p><b>%s</b></p>"
        "<ul>%s</ul></div>\n%s</body>\n</html>\n",
        (int)head.size, head.data ? (const char *)head.data : "",
        !is_verified ? "<body class=\"broken\">"
        : is_whole   ? REPORT_VERIFIED_MARK
                     : REPORT_INCOMPLETE_MARK,
        !is_verified ? "A node's record FAILED verification. Do not rely on this report."
        : is_whole   ? "Every node's record passed verification."
                     : "This report is INCOMPLETE: not every node answered.",
        findings->str, sections->str);
}

Routed view_report(const Trip *trip, GError **error)
{
    HttpExchange *exchange = trip->call->exchange;
    Question question = trip_question(trip, trip->request->target);
    Routed routed = ROUTED_FAILED;

    question.wait.deadline = now_ms() + RECORD_WAIT_MS;
    g_autoptr(GArray) answers = view_gather(trip, &question, &routed, error);
    if (!answers)
        return routed;

    g_autofree char *html = bind_pages(answers, cluster_is_known(trip->cluster, NULL));
    http_exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
    return routed_away_if(http_exchange_respond(exchange, 200, "text/html; charset=utf-8",
                                                cursor_from_string(html), error));
}
