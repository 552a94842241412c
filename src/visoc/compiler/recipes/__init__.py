"""Recipe files: our own, and those of vendors' toolchains."""
