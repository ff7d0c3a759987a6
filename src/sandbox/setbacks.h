/* The sandboxes that have just failed to leave or to arrive, so that each is tried again only
 * after a while, and logged once. Any thread may call. */
#pragma once

#include "base/fields.h"

void setback_note(const char *id, const char *what, const GError *error);
bool setback_is_recent(const char *id);
void setbacks_forget_old(void);
