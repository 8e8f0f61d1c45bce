"""Label readers, generated scenes, and the mapper that turns labels into training targets."""
