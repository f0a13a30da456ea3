"""Text that several commands show: the result first, one screen, and last what to type next."""
