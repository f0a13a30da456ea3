"""The checks of the repair loop. Each returns `Feedback`, or None if the plan may go on."""
