"""Statistics: which state a metric keeps, and which steps update and merge it. No arithmetic happens here."""
