/* The protocols of systemd that the guard speaks: socket activation, readiness and the watchdog. */
#pragma once

#include <stdint.h>

#define HG_SYSTEMD_FIRST_SOCKET 3

/* How many listening sockets this process was handed. */
int hg_systemd_socket_count(void);

/* How many microseconds may pass without "WATCHDOG=1" before this process is killed. 0 if any may. */
int64_t hg_systemd_watchdog(void);

/* Tells the service manager a state such as "READY=1", if there is one. */
void hg_systemd_notify(const char *state);
