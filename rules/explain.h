/* A write's verdict in words, for its client and for the audit log. No text holds a parameter's value, other
 * than a pointer. */
#pragma once

#include "rules/table_write.h"

/* What a blocked client is told: what was refused, why, and how to go on. */
char *hg_explain_block(const HgTableWrite *write);

/* Writes the record, and any alert. */
void hg_explain_write(const HgTableWrite *write, HgDelivery delivery);
