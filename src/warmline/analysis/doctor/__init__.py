"""Whether warmline works, and whether the user's set-up is kind to the cache."""
