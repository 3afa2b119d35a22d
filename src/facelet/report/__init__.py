"""Tables and pages, from typed results."""
