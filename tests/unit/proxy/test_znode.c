/* Calls on a ZooKeeper session, with a scripted server that ends it at a known moment. */
#include "proxy/cluster/znode.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

static void note_expiry(zhandle_t *session G_GNUC_UNUSED, int type G_GNUC_UNUSED, int state,
                        const char *path G_GNUC_UNUSED, void *expiries)
{
    if (state == ZOO_EXPIRED_SESSION_STATE)
        g_async_queue_push(expiries, expiries);
}

static void a_transaction_on_an_expired_session_fails_and_frees_no_path(void **state G_GNUC_UNUSED)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    g_autofree char *server = g_strdup_printf("127.0.0.1:%d", ntohs(address.sin_port));
    g_autoptr(GAsyncQueue) expiries = g_async_queue_new();
    zhandle_t *session =
        zookeeper_init(server, note_expiry, 600000, &(clientid_t){.client_id = 1}, expiries, 0);

    /* After its length, all of the reply is 0. So is the session's id, which says that it has expired. */
    const char reply[41] = {[3] = sizeof reply - 4};
    int client = accept(listener, NULL, NULL);
    assert_int_equal(read(client, &(char){0}, 1), 1);
    assert_int_equal(write(client, reply, sizeof reply), sizeof reply);
    g_async_queue_pop(expiries);

    g_autofree char *first = g_strdup("/first");
    g_autofree char *second = g_strdup("/second");
    zoo_op_t steps[2];
    zoo_check_op_init(&steps[0], first, -1);
    zoo_check_op_init(&steps[1], second, -1);
    assert_int_equal(hg_znode_transact(session, steps, G_N_ELEMENTS(steps)), ZCONNECTIONLOSS);
    assert_string_equal(first, "/first");
    zookeeper_close(session);
    close(client);
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transaction_on_an_expired_session_fails_and_frees_no_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
