/* A descriptor's number can pass from one connection to the next before a request is read. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

#include "broker/keyless.h"
#include "support/test.h"

static void report_ending(void *reporter, int fd)
{
    uint8_t frame[6] = {0};
    memcpy(frame, &(uint16_t){ZMQ_EVENT_DISCONNECTED}, 2);
    memcpy(frame + 2, &fd, sizeof fd);
    zmq_send(reporter, frame, sizeof frame, ZMQ_SNDMORE);
    zmq_send(reporter, "", 0, 0);
}

TEST(a_request_is_not_credited_to_the_next_connection_on_its_descriptor)
{
    void *context = zmq_ctx_new(), *reporter = zmq_socket(context, ZMQ_PAIR);
    kiln_keyless keyless = {.endings = zmq_socket(context, ZMQ_PAIR)};
    zmq_bind(reporter, "inproc://endings");
    zmq_connect(keyless.endings, "inproc://endings");
    int ours[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ours), 0);

    uint64_t earlier = kiln_keyless_number(&keyless);
    report_ending(reporter, ours[0]);
    expect_error(kiln_keyless_check(&keyless, earlier, ours[0], &test_error), KILN_ERR_UNAVAILABLE,
                 "has ended");
    uint64_t later = kiln_keyless_number(&keyless);
    expect_ok(kiln_keyless_check(&keyless, later, ours[0], &test_error));
    expect_error(kiln_keyless_check(&keyless, earlier, ours[0], &test_error), KILN_ERR_UNAVAILABLE,
                 "has ended");

    close(ours[0]);
    close(ours[1]);
    free(keyless.descriptors.items);
    zmq_close(keyless.endings);
    zmq_close(reporter);
    zmq_ctx_term(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_not_credited_to_the_next_connection_on_its_descriptor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
