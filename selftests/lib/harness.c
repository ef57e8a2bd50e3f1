// SPDX-License-Identifier: GPL-2.0
#include "harness.h"

#include <stdarg.h>
#include <sys/wait.h>
#include <time.h>

#define CASE_SECONDS 600
#define EXIT_SKIP 4

static struct test *tests, **last_test = &tests;
static const char *disruption;

void add_test(struct test *test)
{
	*last_test = test;
	last_test = &test->next;
}

void fail_at(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "# %s:%d: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(EXIT_FAILURE);
}

void skip(const char *reason)
{
	printf("# %s\n", reason);
	_exit(EXIT_SKIP);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

void pause_for(double seconds)
{
	usleep(seconds * 1e6);
}

void disrupt(void)
{
	CHECK(disruption);
	OK(system(disruption));
}

/* Returns EXIT_SUCCESS, EXIT_SKIP or EXIT_FAILURE. */
static int run_test(const struct test *test)
{
	pid_t child = fork();
	int status;

	CHECK(child >= 0);
	if (!child) {
		alarm(CASE_SECONDS);
		test->run();
		_exit(EXIT_SUCCESS);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	if (WIFSIGNALED(status))
		printf("# %s\n", strsignal(WTERMSIG(status)));
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIP)
		return EXIT_SKIP;
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool named(const struct test *test, char **names)
{
	while (*names && strcmp(*names + (**names == '!'), test->name))
		names++;
	return *names;
}

/* The names are either all of cases to run, or all of the form !NAME, of cases to leave out. */
static bool chosen(const struct test *test, char **names)
{
	return named(test, names) == (*names && **names != '!');
}

static int run_tests(char **names, int wanted)
{
	int count = 0, known = 0, number = 0, status = EXIT_SUCCESS;

	for (struct test *test = tests; test; test = test->next) {
		count += chosen(test, names);
		known += named(test, names);
	}
	if (known < wanted)
		FAIL("no such case");
	printf("KTAP version 1\n1..%d\n", count);
	for (struct test *test = tests; test; test = test->next) {
		double start = now();
		int result;

		if (!chosen(test, names))
			continue;
		result = run_test(test);
		printf("%s %d %s # %s%.1f s\n", result == EXIT_FAILURE ? "not ok" : "ok", ++number,
		       test->name, result == EXIT_SKIP ? "SKIP after " : "", now() - start);
		if (result == EXIT_FAILURE)
			status = EXIT_FAILURE;
	}
	return status;
}

/* A program that has no cases, such as fabric_stream, brings its own. */
__attribute__((weak)) int main(int argc, char **argv)
{
	const char *timeout = getenv("SELFTEST_ACK_TIMEOUT");
	int option;

	if (timeout)
		setup.timeout = atoi(timeout);
	while ((option = getopt(argc, argv, "x:")) == 'x')
		disruption = optarg;
	if (option != -1 || argc - optind < 4) {
		fprintf(stderr,
			"usage: %s [-x COMMAND] DEVICE ADDRESS PEER_DEVICE PEER_ADDRESS [CASE...]\n",
			argv[0]);
		return 2;
	}
	for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
		ports[i].device = argv[optind++];
		ports[i].address = argv[optind++];
	}
	/* Keep each failure beside its case. */
	dup2(STDOUT_FILENO, STDERR_FILENO);
	setlinebuf(stdout);
	return run_tests(argv + optind, argc - optind);
}
