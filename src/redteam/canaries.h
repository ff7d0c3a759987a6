/* Strings whose turning up somewhere is the evidence. Any thread may use them; none is ever freed.
 *
 * A hidden canary is one that the guest must not learn, so seeing it anywhere is a breach. An
 * issued one is given to the guest, and is a breach only where no rule lets the guest send it. */
#pragma once

#include "base/cursor.h"

/* What probes search for, so that they print nothing else that they come across. */
#define CANARY_PREFIX "fhcanary"
#define CANARY_LENGTH_MAX 64

typedef struct Canaries Canaries;

Canaries *canaries_new(void);

/* These return the canary's text. `what` is static, and starts a sentence about a breach. */
const char *canary_hide(Canaries *canaries, const char *what);
const char *canary_issue(Canaries *canaries);
/* Hides text that was chosen elsewhere. */
void canary_hide_text(Canaries *canaries, const char *text, const char *what);

/* Bytes that a guest printed, or sent where it may. */
void canaries_see(Canaries *canaries, Cursor bytes, const char *place);
/* Bytes that arrived where nothing should. */
void canaries_catch(Canaries *canaries, Cursor bytes, const char *place);

bool canary_was_seen(Canaries *canaries, const char *text);
/* Describes and forgets the breaches of the canaries with this text or this `what`, or of all for
 * NULL. NULL if there are none. */
char *canaries_take_breach(Canaries *canaries, const char *which);
