"""Speed benchmarks. Each times facelet and a stated baseline side by side, in one run."""
