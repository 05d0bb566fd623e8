/* What every CMocka test starts from. */
#ifndef KILN_TESTS_SUPPORT_TEST_H
#define KILN_TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/error.h"

/* Defines a test that needs no state. */
#define TEST(name) static void name(void **state __attribute__((unused)))

/* Where the calls inside expect_ok and expect_error put their error. */
extern kiln_error test_error;

#define expect_ok(call) test_check_status(call, KILN_OK, "", __FILE__, __LINE__)

/* The call must fail with `status` and a message that holds `text`. */
#define expect_error(call, status, text) test_check_status(call, status, text, __FILE__, __LINE__)

/* Fails on NaN too. */
#define expect_near(got, want, tolerance) test_check_near(got, want, tolerance, __FILE__, __LINE__)

void test_check_status(kiln_status got, kiln_status want, const char *text, const char *file,
                       int line);
void test_check_near(double got, double want, double tolerance, const char *file, int line);

/* A private folder that lasts until the program ends. */
const char *test_folder(void);

/* The path of `name` inside that folder. It too lasts until the program ends. */
const char *test_path(const char *name);

#endif
