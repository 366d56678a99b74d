"""Named metrics and collections: options, task inference, and the state that they accumulate."""
