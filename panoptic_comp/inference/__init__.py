"""Running models, and the other sources of Evidence."""
