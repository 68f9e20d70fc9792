"""Running attempts: workers, owners, steps and questions."""
