"""Real packages, each with a job that does real work. `scripts/field` runs and counts them."""
