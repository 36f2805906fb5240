#include "proxy/systemd.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKETS_MAX 64

static guint64 number_in(const char *variable, guint64 most)
{
    const char *text = g_getenv(variable);
    guint64 number = 0;

    return text && g_ascii_string_to_unsigned(text, 10, 0, most, &number, NULL) ? number : 0;
}

int hg_systemd_socket_count(void)
{
    return number_in("LISTEN_PID", G_MAXINT) == (guint64)getpid() ? (int)number_in("LISTEN_FDS", SOCKETS_MAX)
                                                                  : 0;
}

int64_t hg_systemd_watchdog(void)
{
    bool for_another = g_getenv("WATCHDOG_PID") && number_in("WATCHDOG_PID", G_MAXINT) != (guint64)getpid();

    return for_another ? 0 : (int64_t)number_in("WATCHDOG_USEC", G_MAXINT64);
}

void hg_systemd_notify(const char *state)
{
    const char *path = g_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t len = path ? g_strlcpy(address.sun_path, path, sizeof address.sun_path) : 0;

    if (len == 0 || len >= sizeof address.sun_path)
        return;
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, state, strlen(state), MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len));
    close(fd);
}
