#include "broker/job_record.h"

#include "support/test.h"

static bool unpack_json(const char *text, kiln_job_record *record)
{
    json_t *map = json_loads(text, 0, NULL);
    kiln_buffer bytes = {0};
    kiln_message_pack(map, &bytes);
    bool is_whole = kiln_job_record_unpack(kiln_buffer_bytes(&bytes), record);
    kiln_buffer_free(&bytes);
    json_decref(map);
    return is_whole;
}

/* Every byte that comes back as 0 is padding, the sequence or the end of a text. So a field that
 * has no row in the table shows. */
TEST(every_field_survives)
{
    kiln_job_record sent, received;
    memset(&sent, 1, sizeof sent);
    char *ends[] = {
#define END(text) &sent.text[sizeof sent.text - 1]
        END(id.text), END(worker.text),   END(failed_worker.text), END(submitter.key.text),
        END(name),    END(weights.text),  END(submitter.name),     END(owner.text),
        END(key),     END(platform.text), END(precision),          END(device),
        END(verdict), END(target),
    };
    for (size_t i = 0; i < KILN_COUNT(ends); i++)
        *ends[i] = '\0';
    sent.sequence = 0;
    sent.priority = -100;
    kiln_buffer bytes = {0};
    kiln_job_record_pack(&sent, &bytes);
    assert_true(kiln_job_record_unpack(kiln_buffer_bytes(&bytes), &received));
    assert_memory_equal(&sent, &received, offsetof(kiln_job_record, name) + sizeof sent.name);

    for (size_t size_bytes = 0; size_bytes < bytes.size_bytes; size_bytes++)
        assert_false(
            kiln_job_record_unpack((kiln_bytes){(uint8_t *)bytes.data, size_bytes}, &received));
    kiln_buffer_free(&bytes);
}

TEST(later_fields_are_ignored_and_misfits_refused)
{
    kiln_job_record record;
    assert_true(unpack_json("{\"version\": 7, \"later\": {\"a\": [1]}, \"name\": \"m\"}", &record));
    assert_int_equal(record.version, 7);
    assert_string_equal(record.name, "m");
    assert_false(unpack_json("{\"state\": 256}", &record));
    assert_false(unpack_json("{\"lease\": -1}", &record));
    assert_false(unpack_json("{\"priority\": 40000}", &record));
    assert_false(unpack_json("{\"device\": \"12345678\"}", &record));
    assert_false(unpack_json("{\"name\": 1}", &record));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_survives),
        cmocka_unit_test(later_fields_are_ignored_and_misfits_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
