"""Playing trained students on test suites and on users' levels."""
