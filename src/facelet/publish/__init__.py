"""Keep the zoo, its model cards and the published tables up to date. For work on this repository."""
