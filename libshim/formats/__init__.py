"""Every format that libshim stores: its records, its number and its migrations."""
